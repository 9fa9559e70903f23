"""A pytest plugin: which tests `--quick` runs, and the order of a whole run.

A pure test uses no socket, process or database. `--quick` leaves out the folders of tests that need them, and any
test that is async or has an async fixture. A test that reaches for one all the same is skipped at that moment.
"""

import gc
import importlib
import inspect
import socket
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest

IMPURE_FOLDERS = {Path(__file__).parents[1] / name for name in ("e2e", "store", "support", "server", "inspector")}
IMPURE_EVENTS = {"socket.bind", "socket.connect", "subprocess.Popen", "sqlite3.connect"}  # Python's audit events
_watching = False


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--quick", action="store_true", help="run only tests that use no socket, process or database")


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("quick"):
        importlib.import_module("urllib3")  # Its import binds a socket, which would skip every test that uses boto3.
        sys.addaudithook(_skip_if_impure)


def pytest_ignore_collect(collection_path: Path, config: pytest.Config) -> bool | None:
    return (config.getoption("quick") and collection_path in IMPURE_FOLDERS) or None


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Function]) -> None:
    if config.getoption("quick"):
        config.hook.pytest_deselected(items=[item for item in items if _is_async(item)])
        items[:] = [item for item in items if not _is_async(item)]
    # The slow kinds go first, so that no worker is left with one while the others stand idle.
    items.sort(key=lambda item: (item.path.parent.name != "e2e", not _is_async(item)))


def pytest_collection_finish() -> None:
    gc.freeze()  # or every full collection walks the SDKs' thousands of classes
    gc.set_threshold(50_000)  # the default of 700 allocations spends much of a run on collecting


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call() -> Iterator[None]:
    global _watching
    _watching = True
    try:
        return (yield)
    finally:
        _watching = False


def _is_async(item: pytest.Function) -> bool:
    fixtures = [inspect.unwrap(found[-1].func) for found in item._fixtureinfo.name2fixturedefs.values()]
    return any(inspect.iscoroutinefunction(f) or inspect.isasyncgenfunction(f) for f in (item.function, *fixtures))


def _skip_if_impure(event: str, arguments: tuple[object, ...]) -> None:
    if _watching and event in IMPURE_EVENTS and arguments[0] != ":memory:":  # recall's index is no database to set up
        if isinstance(arguments[0], socket.socket):
            arguments[0].close()  # Its owner does not expect a skip, and the leak would fail a later test.
        pytest.skip(f"not pure: {event}")
