"""Imports point inwards, and the core does no I/O."""

import ast
from pathlib import Path

import pytest

SOURCE = Path(__file__).parent.parent / "proxy"
MAY_IMPORT = {
    "core": set(),
    "dialects": {"core"},
    "upstream": {"core"},
    "store": {"core", "settings"},
    "engine": {"core", "dialects", "upstream", "store", "settings"},
    "web": {"core", "dialects", "upstream", "store", "settings", "engine"},
}


def imports(layer):
    for path in (SOURCE / layer).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom):
                yield from (f"{node.module}.{alias.name}" for alias in node.names)
            elif isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_a_layer_imports_only_those_inside_it(layer):
    used = {name.split(".")[1] for name in imports(layer) if name.startswith("proxy.")}
    assert used <= MAY_IMPORT[layer] | {layer}


def test_the_core_imports_nothing_that_does_io():
    forbidden = {"asyncio", "os", "socket", "sqlite3", "time", "logging", "httpx", "pathlib", "tiktoken", "random"}
    assert not {name.split(".")[0] for name in imports("core")} & forbidden
