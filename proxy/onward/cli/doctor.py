"""`onward doctor`: would the proxy work with these settings? It calls no model and creates nothing."""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import os
import re
import sqlite3
import threading
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from onward.agents import PROFILES
from onward.agents.detection import compaction_threshold
from onward.cli import limits, stored
from onward.cli.output import counted, say, say_json, say_table
from onward.cli.providers import ANTHROPIC, Route, routes
from onward.cli.run import log_path
from onward.compaction.recall.search import find_best_texts
from onward.errors import SettingError, StoreError
from onward.json_codec import get_list, get_str
from onward.limits.registry import ModelRegistry
from onward.server.auth import check_exposure
from onward.server.path_token import redact_path_token
from onward.settings import Settings, load_settings
from onward.store.backends.factory import create_database, is_postgres
from onward.store.errors import IncompatibleStoreError
from onward.store.models import IN_MEMORY
from onward.store.sql_store import SqlStore
from onward.tokenizer import load_vocabulary
from onward.upstream.client import NETWORK_ERRORS, Target, Upstream, UpstreamError
from onward.upstream.headers import Headers, find_credentials, with_api_key
from onward.upstream.reply import read_json

PATIENCE_SECONDS = 15  # for the upstream, and for the vocabulary
BINDING = 0.9  # of a window; above this, the space for a reply is the tighter limit
MOST_MODELS = 20  # of a listing; asking after each one takes requests


@dataclass
class Findings:
    checks: list[dict[str, str]] = field(default_factory=list)
    models: list[dict[str, Any]] = field(default_factory=list)
    learned: list[dict[str, Any]] = field(default_factory=list)

    def note(self, check: str, status: Literal["ok", "warning", "failed"], detail: str) -> None:
        self.checks.append({"check": check, "status": status, "detail": redact_path_token(detail)})


def main(options: argparse.Namespace) -> int:
    findings = Findings()
    asyncio.run(_examine(options, findings))
    if options.json:
        say_json(asdict(findings))
    else:
        _say_findings(findings)
    return int(any(check["status"] == "failed" for check in findings.checks))


async def _examine(options: argparse.Namespace, findings: Findings) -> None:
    try:
        settings = load_settings(vars(options), os.environ)
        check_exposure(settings)
        known = routes(settings, os.environ)
    except SettingError as error:
        findings.note("settings", "failed", str(error))
        return
    config = options.config or os.environ.get("ONWARD_CONFIG")
    findings.note("settings", "ok", f"read from flags, variables and {config}" if config else "no settings file given")
    await _check_store(settings, findings)
    findings.note("log", "ok", f"`onward run` writes {log_path()}")
    _check_search(findings)
    await _check_tokenizer(settings, findings)
    if not known:
        findings.note("upstream", "failed", "none is set; give --upstream the base URL that your agent used until now")
    for route in known:
        upstream = Upstream(route.address, PATIENCE_SECONDS)
        try:
            await _check_upstream(route, upstream, options.model, findings)
        finally:
            await upstream.close()


async def _check_store(settings: Settings, findings: Findings) -> None:
    location = settings.store
    try:
        description = create_database(location).description + (" (encrypted)" if settings.store_key else "")
        if location == IN_MEMORY:
            findings.note("store", "ok", "in memory; nothing outlasts the process")
        elif await stored.exists(location):
            async with stored.opened(settings) as store:
                [(sessions,)] = await store.fetch("SELECT count(*) FROM onward_sessions")
                findings.learned = [limits.described(each) for each in await store.load_limits()]
                await store.write([("UPDATE onward_meta SET value = value WHERE name = ?", [("salt",)])])
            findings.note("store", "ok", f"{description}, with {counted(sessions, 'session')}")
        elif is_postgres(location) or _can_create(Path(location).expanduser().absolute()):
            findings.note("store", "ok", f"{description} will be set up at the first start")
        else:
            findings.note("store", "failed", f"{description} cannot be created: its folder is not writable")
    except (StoreError, IncompatibleStoreError, SettingError) as error:
        findings.note("store", "failed", str(error))


def _can_create(path: Path) -> bool:
    folder = next(parent for parent in path.parents if parent.exists())
    return folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)


def _check_search(findings: Findings) -> None:
    try:
        find_best_texts(["word"], "word", 1)
        findings.note("search", "ok", f"SQLite {sqlite3.sqlite_version} has FTS5")
    except sqlite3.OperationalError:
        advice = "so no history can be compacted; use the Python of python.org or of `uv python install`"
        findings.note("search", "failed", f"this Python's SQLite lacks FTS5, {advice}")


def _check_threshold(model: str, window: int | None, findings: Findings) -> None:
    for name, own in ((name, each.compaction) for name, each in PROFILES.items()):
        limit = (
            compaction_threshold(own, model, window) if own and own.models and re.search(own.models, model) else None
        )
        if limit and window and limit < BINDING * window:
            detail = (
                f"{name} compacts {model} by itself at {limit:,} of {window:,} tokens, so its views stay below that"
            )
            findings.note("agent", "ok", detail)


async def _check_tokenizer(settings: Settings, findings: Findings) -> None:
    if settings.tokenizer == "estimate":
        findings.note("tokenizer", "ok", "counts by estimate, as configured")
        return
    outcome: Future[str] = Future()

    def attempt() -> None:
        try:
            load_vocabulary()
            outcome.set_result("")
        except Exception as error:
            outcome.set_result(type(error).__name__)

    threading.Thread(target=attempt, daemon=True).start()  # a download that hangs must not hold up the exit
    try:
        fault = await asyncio.to_thread(outcome.result, PATIENCE_SECONDS)
    except TimeoutError:
        fault = "timed out"
    if fault:
        advice = "the estimate serves; TIKTOKEN_CACHE_DIR can name a folder that holds it"
        findings.note("tokenizer", "warning", f"the vocabulary cannot be had ({fault}), so {advice}")
    else:
        findings.note("tokenizer", "ok", "tiktoken's vocabulary is loaded")


def _headers(route: Route, environment: Mapping[str, str]) -> Headers:
    """A provider's own key variable is used only where its SDK would send it too."""
    provider, key = route.provider, route.settings.api_key
    with contextlib.suppress(SettingError):
        if not key and route.address == (provider.named_in(environment) or provider.home):
            key = environment.get(provider.key_variable, "").strip()
    headers = [(b"anthropic-version", b"2023-06-01")] if provider is ANTHROPIC else []
    return with_api_key(headers, key) if key and key.isprintable() else headers


async def _check_upstream(route: Route, upstream: Upstream, models: list[str] | None, findings: Findings) -> None:
    address, headers = route.address, _headers(route, os.environ)
    where = f"{address} (from the environment, which only `onward run` reads)" if route.is_inherited else str(address)
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            response = await upstream.send("GET", address.url("/v1/models"), headers, b"")
            async with contextlib.aclosing(response):
                status, listing = response.status_code, await read_json(response)
    except (UpstreamError, *NETWORK_ERRORS) as error:
        fault = error if isinstance(error, UpstreamError) else UpstreamError(address, error)
        findings.note("upstream", "failed", str(fault))
        return
    cards = get_list(listing) or get_list(listing, "data") or get_list(listing, "models")
    names = [name for card in cards if (name := get_str(card, "id") or get_str(card, "name"))]
    if status in (401, 403) and find_credentials(headers):
        findings.note("upstream", "failed", f"{where} refuses the key ({status})")
    elif status in (401, 403):
        findings.note("upstream", "warning", f"{where} answers, but lists models only for a key; set ONWARD_API_KEY")
    elif not names:
        detail = f"{where} lists no models ({status}); check the URL, and name models with --model"
        findings.note("upstream", "failed" if status >= 500 else "warning", detail)
    else:
        more = "; name others than those below with --model" if len(names) > MOST_MODELS and not models else ""
        findings.note("upstream", "ok", f"{where} lists {counted(len(names), 'model')}{more}")
    known = ModelRegistry(
        route.settings.window_for, SqlStore(create_database(IN_MEMORY))
    )  # a declared window needs no store
    for name in models or names[:MOST_MODELS]:
        window = await known.declared_window(Target(upstream, "", "", headers, name, name))
        findings.models.append({"model": name, "upstream": redact_path_token(str(address)), **asdict(window)})
        _check_threshold(name, window.prompt_limit, findings)


def _say_findings(findings: Findings) -> None:
    say_table(("Check", "Status", "Detail"), [[*check.values()] for check in findings.checks])
    if findings.learned:
        say()
        limits.say_learned(findings.learned)
    if not findings.models:
        return
    say()
    say_table(("Model", "Upstream", ">Window", ">Input limit", "From"), [[*each.values()] for each in findings.models])
    if any(not (each["total"] or each["input"]) for each in findings.models):
        say("\nAn unknown window is learned from the first context error. --context-window or [windows] states it.")
