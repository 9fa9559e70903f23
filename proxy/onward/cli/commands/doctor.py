"""`onward doctor`: checks whether the proxy would work with these settings. It calls no model and creates nothing."""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import os
import re
import shutil
import sqlite3
import threading
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import asdict, astuple, dataclass, field
from enum import StrEnum
from http import HTTPStatus
from pathlib import Path

from onward.adapters.unmanaged import suggest_remedy
from onward.agents import PROFILES
from onward.agents.detection import compaction_threshold
from onward.cli.commands.run.command import run_log_path
from onward.cli.commands.store_admin import LearnedLimitsInfo, describe_learned_limits, echo_learned_limits
from onward.cli.output import ExitCode, echo, echo_json, echo_table, pluralise
from onward.cli.providers import ANTHROPIC, ProviderRoute, find_routes
from onward.cli.store_access import NoStoreError, open_existing_store
from onward.compaction.recall.search import find_best_texts
from onward.core.view import CallWarning
from onward.engine.intake import BypassAction
from onward.engine.routes import check_not_own_upstream
from onward.errors import SettingError, StoreError
from onward.json_codec import get_list, get_str
from onward.limits.discovery import LimitSource
from onward.limits.registry import ModelRegistry
from onward.server.auth import check_exposure
from onward.server.path_token import redact_path_token
from onward.service.agents import WRITABLE_AGENTS, Connection, inspect_agent
from onward.service.changes import load_changes
from onward.service.paths import service_settings_path
from onward.service.probe import PortState, is_onward, local_address
from onward.service.settings_file import Service
from onward.settings import Settings, load_settings
from onward.store.backends.factory import create_database, is_postgres
from onward.store.errors import IncompatibleStoreError
from onward.store.models import IN_MEMORY, Event
from onward.store.queries.events import list_latest_calls
from onward.store.sql_store import SqlStore
from onward.tokenizer import load_vocabulary
from onward.upstream.address import Address
from onward.upstream.client import NETWORK_ERRORS, Target, Upstream, UpstreamError
from onward.upstream.headers import Headers, find_credentials, with_api_key
from onward.upstream.reply import read_json

TIMEOUT_SECONDS = 15  # This applies to the upstream, and to the download of the tokenizer's vocabulary.
MAX_REPORTED_MODELS = 20  # Finding the window of each model in a listing takes requests.
# An agent's own threshold is worth a mention below this share of the window. Above it, the reply's space limits a view.
MAX_NOTABLE_THRESHOLD_SHARE = 0.9
# The recent calls are the latest so many, within so long.
MAX_CHECKED_CALLS = 1000
RECENT_CALL_SECONDS = 7 * 24 * 3600

# The warnings which mean that a call was not kept inside the window.
_WARNING_REMEDIES: dict[str, str] = {
    CallWarning.NO_ROOM: "had a system prompt and tools that alone exceed the context window. "
    "Shorten them, or use a larger window.",
    CallWarning.TRUNCATED: (
        "had their prompt truncated by the upstream. "
        "Set the real context window with --context-window, or raise num_ctx on Ollama."
    ),
    CallWarning.INTERNAL: "went upstream unchanged because of a bug in Onward. Please report the logged error.",
}


class CheckStatus(StrEnum):
    """The result of a check. Only a failure changes the exit code."""

    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"


@dataclass(frozen=True, slots=True)
class CheckResult:
    """The result of one check, with the check's name and an explanation."""

    check: str
    status: CheckStatus
    detail: str


@dataclass(frozen=True, slots=True)
class ModelWindow:
    """The window that a model would get, and the source of that knowledge."""

    model: str
    upstream: str
    total: int | None
    input: int | None
    source: str


@dataclass(slots=True)
class Diagnosis:
    """Everything that the checks found. This is also the form of the JSON output."""

    checks: list[CheckResult] = field(default_factory=list)
    models: list[ModelWindow] = field(default_factory=list)
    learned: list[LearnedLimitsInfo] = field(default_factory=list)

    def add(self, check: str, status: CheckStatus, detail: str) -> None:
        """Record the result of a check. Within `onward run`, an upstream's URL has a token, which is hidden."""
        self.checks.append(CheckResult(check, status, redact_path_token(detail)))


def diagnose(options: argparse.Namespace) -> int:
    """Run every check and print the results."""
    diagnosis = asyncio.run(_run_checks(options))
    if options.json:
        echo_json(asdict(diagnosis))
    else:
        _echo_diagnosis(diagnosis)
    if any(result.status is CheckStatus.FAILED for result in diagnosis.checks):
        return ExitCode.FAILURE
    return ExitCode.OK


async def _run_checks(options: argparse.Namespace) -> Diagnosis:
    diagnosis = Diagnosis()
    try:
        settings = load_settings(vars(options), os.environ)
        check_exposure(settings)
        check_not_own_upstream(settings)
        os.environ.update(settings.environment)
        # The service gets none of the shell's base URLs.
        routes = find_routes(settings, {} if settings.file == service_settings_path() else os.environ)
    except SettingError as error:
        diagnosis.add("settings", CheckStatus.FAILED, str(error))
        return diagnosis
    if config_path := options.config or os.environ.get("ONWARD_CONFIG"):
        diagnosis.add("settings", CheckStatus.OK, f"read from flags, environment variables and {config_path}")
    else:
        diagnosis.add("settings", CheckStatus.OK, "read from flags and environment variables; no --config file")

    try:
        await _check_store(settings, diagnosis)
    except (StoreError, IncompatibleStoreError, SettingError) as error:
        diagnosis.add("store", CheckStatus.FAILED, str(error))
    diagnosis.add("log", CheckStatus.OK, f"`onward run` logs to {run_log_path()}")
    _check_search(diagnosis)
    await _check_tokenizer(settings, diagnosis)
    has_proxy = False
    if not (options.upstream or options.anthropic_upstream):
        has_proxy = await asyncio.to_thread(_check_service_and_agents, settings, diagnosis)
    await _check_routes(settings, options.model, diagnosis)
    if not (routes or has_proxy or settings.routes is not None):
        detail = "not set; pass your provider's base URL or name with --upstream, or run `onward service install`"
        diagnosis.add("upstream", CheckStatus.FAILED, detail)
    for route in routes:
        await _check_upstream(route, options.model, diagnosis)
    return diagnosis


def _check_service_and_agents(settings: Settings, diagnosis: Diagnosis) -> bool:
    """Report on the service and on where each agent's calls go. Return whether a proxy is installed or running."""
    try:
        service = Service.load()
    except SettingError as error:
        diagnosis.add("service", CheckStatus.FAILED, str(error))
        return True
    has_proxy = True
    if service and (port_state := service.probe()) is not PortState.SERVICE:
        remedy = "start it with" if port_state is PortState.NOTHING else "stop that proxy if you started it, and run"
        detail = f"{port_state.value} ({service.address.origin}); {remedy} `onward service install`"
        diagnosis.add("service", CheckStatus.FAILED, detail)
    elif service:
        diagnosis.add("service", CheckStatus.OK, f"running at {service.address.origin}")
    elif is_onward(address := local_address(settings.port)):
        diagnosis.add("service", CheckStatus.OK, f"not installed, but `onward serve` is running at {address.origin}")
    else:
        diagnosis.add("service", CheckStatus.OK, "not installed")
        has_proxy = False

    for agent in WRITABLE_AGENTS:
        state = inspect_agent(agent, service)
        status = CheckStatus.OK
        if state.connection is Connection.DEAD_PROXY:
            status = CheckStatus.FAILED
        elif state.connection in (Connection.DIRECT, Connection.UNKNOWN) and service and shutil.which(agent):
            status = CheckStatus.WARNING
        diagnosis.add(agent, status, state.detail)
        has_proxy = has_proxy or state.connection is Connection.OTHER_PROXY
    return has_proxy


async def _check_routes(settings: Settings, models: list[str] | None, diagnosis: Diagnosis) -> None:
    """Check that the routes' upstreams answer. One that does not is a failure only if it leaves an agent with none."""
    unused_names: set[str] = set()
    if settings.file == service_settings_path():  # The service keeps a route after an undo, for open sessions.
        with contextlib.suppress(SettingError):  # The agents' checks report a damaged record.
            unused_names = set(settings.routes or ()) - {change.route for change in load_changes()}
    addresses = dict.fromkeys(address for route in (settings.routes or {}).values() for address in route.addresses)
    faults = {address: await _find_fault(address, settings, models or [], diagnosis) for address in addresses}
    blocking = set()
    for name, route in (settings.routes or {}).items():
        if name not in unused_names and all(faults[address] for address in route.addresses):
            blocking.update(route.addresses)
    for address, fault in faults.items():
        if fault:
            diagnosis.add("upstream", CheckStatus.FAILED if address in blocking else CheckStatus.WARNING, fault)
        else:
            diagnosis.add("upstream", CheckStatus.OK, f"{address} is reachable")


async def _find_fault(address: Address, settings: Settings, models: list[str], diagnosis: Diagnosis) -> str:
    """Return why a route's upstream does not answer, or else report the models' windows and return an empty string.

    The key is the agent's, so none is sent and any status will do.
    """
    upstream = Upstream(address, TIMEOUT_SECONDS)
    try:
        await _list_models(upstream, [])
        await _report_windows(upstream, [], settings, models, diagnosis)
    except UpstreamError as error:
        return str(error)
    finally:
        await upstream.close()
    return ""


async def _check_store(settings: Settings, diagnosis: Diagnosis) -> None:
    location = settings.store
    if location == IN_MEMORY:
        diagnosis.add("store", CheckStatus.OK, "in memory, so sessions are lost when the proxy stops")
        return
    description = create_database(location).description
    if settings.store_key:
        description += " (encrypted)"
    try:
        async with open_existing_store(settings) as store:
            [(session_count,)] = await store.fetch("SELECT count(*) FROM onward_sessions")
            diagnosis.learned = [describe_learned_limits(limits) for limits in await store.load_limits()]
            latest_calls = await list_latest_calls(store, MAX_CHECKED_CALLS)
            # This write changes nothing, and shows that the store is writable.
            await store.write([("UPDATE onward_meta SET value = value WHERE name = ?", [("salt",)])])
    except NoStoreError:
        if is_postgres(location) or _can_create_file(Path(location).expanduser().absolute()):
            diagnosis.add("store", CheckStatus.OK, f"{description} will be created when the proxy first starts")
        else:
            diagnosis.add("store", CheckStatus.FAILED, f"{description} cannot be created: its folder is not writable")
    else:
        diagnosis.add("store", CheckStatus.OK, f"{description}, with {pluralise(session_count, 'session')}")
        _check_protection(latest_calls, diagnosis)


def _check_protection(latest_calls: Sequence[Event], diagnosis: Diagnosis) -> None:
    """Report whether the recent model calls were protected, with the remedy for each kind that was not."""
    since = time.time() - RECENT_CALL_SECONDS
    # A relayed request that names no API, such as one for embeddings, is no call to a model.
    calls = [call for call in latest_calls if call.at >= since and (call.dialect or call.unmanaged)]
    problems = Counter(filter(None, map(_explain_lack_of_protection, calls)))
    total = pluralise(len(calls), "recent call")
    for problem, count in problems.most_common():
        diagnosis.add("protection", CheckStatus.WARNING, f"{count:,} of {total} {problem}")
    if not calls:
        diagnosis.add("protection", CheckStatus.OK, "no model call went through Onward in the last week")
    elif not problems:
        diagnosis.add("protection", CheckStatus.OK, f"{len(calls):,} of {total} could be compacted if needed")


def _explain_lack_of_protection(call: Event) -> str:
    """Return why a call was not protected and what to do, as the end of a sentence, or an empty string if it was."""
    if call.unmanaged:
        return f"went to {call.unmanaged}, which Onward cannot compact. {suggest_remedy(call.unmanaged)}"
    if call.action == BypassAction.OFF:
        return "turned compaction off. Remove the header `X-Onward-Compact: off`."
    if call.shadow:
        return "went upstream unchanged because of --shadow. Start Onward without that flag."
    return _WARNING_REMEDIES.get(call.warning, "")


def _can_create_file(path: Path) -> bool:
    nearest_existing = next(parent for parent in path.parents if parent.exists())
    return nearest_existing.is_dir() and os.access(nearest_existing, os.W_OK | os.X_OK)


def _check_search(diagnosis: Diagnosis) -> None:
    try:
        find_best_texts(["word"], "word", 1)
    except sqlite3.OperationalError:
        advice = "which compaction needs; install Python from python.org or with `uv python install`"
        diagnosis.add("search", CheckStatus.FAILED, f"this Python's SQLite lacks full-text search (FTS5), {advice}")
    else:
        diagnosis.add("search", CheckStatus.OK, f"SQLite {sqlite3.sqlite_version} has full-text search (FTS5)")


async def _check_tokenizer(settings: Settings, diagnosis: Diagnosis) -> None:
    if settings.tokenizer == "estimate":
        diagnosis.add("tokenizer", CheckStatus.OK, "token counts are estimated, as configured")
    elif fault := await _try_loading_vocabulary():
        advice = "token counts are estimated; set TIKTOKEN_CACHE_DIR to a folder that holds a copy"
        diagnosis.add("tokenizer", CheckStatus.WARNING, f"tiktoken's vocabulary did not load ({fault}), so {advice}")
    else:
        diagnosis.add("tokenizer", CheckStatus.OK, "tiktoken's vocabulary is loaded")


async def _try_loading_vocabulary() -> str | None:
    """Return a short name for whatever keeps the vocabulary from loading, or None if it loads."""
    fault: Future[str | None] = Future()

    def load() -> None:
        try:
            load_vocabulary()
        except Exception as error:
            fault.set_result(type(error).__name__)
        else:
            fault.set_result(None)

    threading.Thread(target=load, daemon=True).start()  # A download that hangs must not hold up the exit.
    try:
        return await asyncio.to_thread(fault.result, TIMEOUT_SECONDS)
    except TimeoutError:
        return "timed out"


async def _check_upstream(route: ProviderRoute, chosen_models: list[str] | None, diagnosis: Diagnosis) -> None:
    """Ask an upstream for its models, and find the windows of the chosen models or else of the first that it lists."""
    headers = _build_headers(route, os.environ)
    async with contextlib.AsyncExitStack() as stack:
        upstream = Upstream(route.address, TIMEOUT_SECONDS)
        stack.push_async_callback(upstream.close)
        try:
            status, listed_models = await _list_models(upstream, headers)
        except UpstreamError as error:
            diagnosis.add("upstream", CheckStatus.FAILED, str(error))
            return
        check_status, detail = _judge_listing(status, listed_models, headers, has_chosen_models=bool(chosen_models))
        diagnosis.add("upstream", check_status, f"{_describe_route(route)} {detail}")
        models = chosen_models or listed_models[:MAX_REPORTED_MODELS]
        await _report_windows(upstream, headers, route.settings, models, diagnosis)


async def _report_windows(
    upstream: Upstream, headers: Headers, settings: Settings, models: Sequence[str], diagnosis: Diagnosis
) -> None:
    # The registry needs a store only for learned limits, which play no part here, so the store is never opened.
    registry = ModelRegistry(settings.window_for, SqlStore(create_database(IN_MEMORY)))
    address = redact_path_token(str(upstream.address))
    for model in models:
        window = await registry.declared_window(Target(upstream, "", "", headers, model, model))
        diagnosis.models.append(ModelWindow(model, address, window.total, window.input, window.source))
        _check_agent_thresholds(model, window.prompt_limit, diagnosis)


def _build_headers(route: ProviderRoute, environment: Mapping[str, str]) -> Headers:
    headers: Headers = []
    if route.provider is ANTHROPIC:
        headers = [(b"anthropic-version", b"2023-06-01")]
    api_key = route.settings.api_key or _read_sdk_key(route, environment)
    if api_key and api_key.isprintable():
        return with_api_key(headers, api_key)
    return headers


def _read_sdk_key(route: ProviderRoute, environment: Mapping[str, str]) -> str:
    """Return the key in the provider's own variable, but only if the provider's SDK would send it to this upstream."""
    provider = route.provider
    try:
        sdk_address = provider.read_address(environment) or provider.default_address
    except SettingError:
        return ""
    if sdk_address != route.address:
        return ""
    return environment.get(provider.key_variable, "").strip()


async def _list_models(upstream: Upstream, headers: Headers) -> tuple[int, list[str]]:
    """Return the HTTP status of the upstream's model listing, and the models in it. Raises `UpstreamError`."""
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            response = await upstream.send("GET", upstream.address.url("/v1/models"), headers, b"")
            async with contextlib.aclosing(response):
                listing = await read_json(response)
    except UpstreamError:
        raise
    except NETWORK_ERRORS as error:
        raise UpstreamError(upstream.address, error) from None
    entries = get_list(listing) or get_list(listing, "data") or get_list(listing, "models")
    names = [get_str(entry, "id") or get_str(entry, "name") for entry in entries]
    return response.status_code, [name for name in names if name]


def _judge_listing(
    status: int, models: Sequence[str], headers: Headers, *, has_chosen_models: bool
) -> tuple[CheckStatus, str]:
    """Return the result of the upstream's check, and the rest of a sentence about the upstream."""
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        if find_credentials(headers):
            return CheckStatus.FAILED, f"rejects the API key (HTTP {status})"
        return CheckStatus.WARNING, "is reachable, but needs an API key to list models; set ONWARD_API_KEY"
    if not models:
        check_status = CheckStatus.FAILED if status >= HTTPStatus.INTERNAL_SERVER_ERROR else CheckStatus.WARNING
        return check_status, f"lists no models (HTTP {status}); check the URL, or name models with --model"
    detail = f"lists {pluralise(len(models), 'model')}"
    if len(models) > MAX_REPORTED_MODELS and not has_chosen_models:
        detail += f"; the first {MAX_REPORTED_MODELS} are below, and --model selects others"
    return CheckStatus.OK, detail


def _describe_route(route: ProviderRoute) -> str:
    if route.is_from_environment:
        return f"{route.address} (from the environment, which only `onward run` reads)"
    return str(route.address)


def _check_agent_thresholds(model: str, window: int | None, diagnosis: Diagnosis) -> None:
    """Mention each agent that compacts this model's history by itself, well before the window is full."""
    if not window:
        return
    for agent, profile in PROFILES.items():
        compaction = profile.compaction
        if not (compaction and compaction.models and re.search(compaction.models, model)):
            continue
        threshold = compaction_threshold(compaction, model, window)
        if threshold and threshold < MAX_NOTABLE_THRESHOLD_SHARE * window:
            sizes = f"{threshold:,} of {window:,} tokens"
            detail = f"{agent} compacts by itself at {sizes} with {model}, so Onward keeps requests below that size"
            diagnosis.add("agent", CheckStatus.OK, detail)


def _echo_diagnosis(diagnosis: Diagnosis) -> None:
    echo_table(("Check", "Status", "Detail"), [astuple(result) for result in diagnosis.checks])
    if diagnosis.learned:
        echo()
        echo_learned_limits(diagnosis.learned)
    if not diagnosis.models:
        return
    echo()
    echo_table(
        ("Model", "Upstream", ">Context window", ">Input limit", "Source"),
        [astuple(model) for model in diagnosis.models],
    )
    unknown_sources = {model.source for model in diagnosis.models if not (model.total or model.input)}
    if LimitSource.OLLAMA in unknown_sources:
        echo("\nOllama sets the context window when it loads a model. Onward reads the size before the first call.")
    if unknown_sources - {LimitSource.OLLAMA}:
        echo("\nOnward learns an unknown context window when the provider first rejects a request as too long.")
        echo("To set the size yourself, use --context-window, or [windows] in the settings file.")
