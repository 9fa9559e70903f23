"""Asks a server for the window that it has loaded.

The model listing comes first, since most servers state the window there. The others are told apart by the
shape of their own routes' replies, because many answer 200 to any path. A trained maximum is never taken for
the window: a server may load a fraction of it and then truncate in silence. No answer is better than that one.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import quote

from onward.limits.table import without_route

# (method, path on the upstream's origin, JSON body) -> the parsed JSON of a 200, else None. It never raises.
Fetch = Callable[[str, str, Mapping[str, object] | None], Awaitable[object | None]]


@dataclass(frozen=True)
class DiscoveredLimits:
    total: int | None = None
    input: int | None = None
    slots: int | None = None
    source: str = ""
    is_settled: bool = True  # False while the answer may soon change, as before a model is loaded
    shares_buffer: bool = False  # its slots draw on one window, and all are aborted when that is full
    is_local: bool = False  # a self-hosted server, to which the table of hosted models does not apply


_DEFAULT_SLOTS = 4  # of llama-server without -np, when they share one buffer. Its routes do not say whether they do.
_WINDOW_TOKENS = range(64, 1_000_000_000)  # outside this lie placeholders for "unknown" and "unlimited"
_VERSION = re.compile(r"/v\d+[a-z\d]*$")

# Where a model's card states its limits. Of several the smallest holds: a router may pick that provider.
_TOTAL_FIELDS = (
    "max_model_len",  # vLLM, SGLang
    "meta.n_ctx",  # llama.cpp
    "context_length",  # OpenRouter, Together
    "top_provider.context_length",  # OpenRouter
    "context_window",  # Groq
    "max_context_length",  # Mistral
    "capabilities.limits.max_context_window_tokens",  # Copilot
)
_INPUT_FIELDS = (
    "max_input_tokens",  # Anthropic, LiteLLM
    "capabilities.limits.max_prompt_tokens",  # Copilot
    "inputTokenLimit",  # Gemini
)
_SELF_HOSTED_OWNERS = {"vllm": "vLLM", "sglang": "SGLang", "llamacpp": "llama.cpp"}


async def discover_limits(fetch: Fetch, api_path: str, model: str, hosted: bool) -> DiscoveredLimits:
    """`api_path` stands for /v1 at this upstream. A `hosted` API is asked about its models and nothing else."""
    api_path = api_path.rstrip("/")
    listing = await fetch("GET", f"{api_path}/models", None)
    listed = _from_listing(listing, model, hosted)
    if hosted:
        return listed if _has_limit(listed) else await _hosted_card(fetch, api_path, model, listing)
    root = _VERSION.sub("", api_path)
    if listed.source == "llama.cpp":  # only /props tells the number of slots
        props = await _llama_cpp(fetch, root, model) or replace(listed, is_settled=_has_limit(listed))
        return replace(listed, slots=props.slots, shares_buffer=props.shares_buffer) if _has_limit(listed) else props
    if _has_limit(listed):
        return listed
    answers = [found for found in await asyncio.gather(*(probe(fetch, root, model) for probe in _PROBES)) if found]
    return next(filter(_has_limit, answers), answers[0] if answers else listed)


def _from_listing(listing: object, model: str, hosted: bool) -> DiscoveredLimits:
    cards = _objects(listing) or _objects(_at(listing, "data")) or _objects(_at(listing, "models"))
    card = _named(cards, model, "id", "name", "aliases") or _named(cards, without_route(model), "id")
    owner = "" if hosted or not cards else _SELF_HOSTED_OWNERS.get(str((card or cards[0]).get("owned_by")), "")
    if not card and owner in ("llama.cpp", "SGLang") and len(cards) == 1:  # these answer to any model name
        card = cards[0]
    if owner == "vLLM" and card and not card.get("max_model_len"):  # an adapter has its base model's window
        card = _named(cards, str(card.get("parent")), "id")
    found = _from_card(card)
    return replace(found, source=owner, is_local=True) if owner else found


def _from_card(card: object) -> DiscoveredLimits:
    total = _smallest(*(_at(card, field) for field in _TOTAL_FIELDS))
    limit = _smallest(*(_at(card, field) for field in _INPUT_FIELDS))
    if _at(card, "compatibility_type"):  # LM Studio's older listing, where max_context_length is the trained one
        loaded = _smallest(_at(card, "loaded_context_length"))
        return DiscoveredLimits(loaded, source="LM Studio", is_settled=bool(loaded), is_local=True)
    return DiscoveredLimits(total, limit, source="model listing" if total or limit else "")


async def _hosted_card(fetch: Fetch, api_path: str, model: str, listing: object) -> DiscoveredLimits:
    """The model's own route resolves an alias, and reaches past a listing's first page."""
    if _at(listing, "has_more") is None or not model.strip("."):
        return DiscoveredLimits()
    return _from_card(await fetch("GET", f"{api_path}/models/{quote(model, safe='')}", None))


async def _llama_cpp(fetch: Fetch, root: str, model: str) -> DiscoveredLimits | None:
    props = await fetch("GET", f"{root}/props", None)
    if _at(props, "role") == "router":  # its own figures describe no model; asking must not load one
        props = await fetch("GET", f"{root}/props?model={quote(model, safe='')}&autoload=false", None)
        if not isinstance(_at(props, "default_generation_settings"), dict):
            return DiscoveredLimits(source="llama.cpp", is_settled=False, is_local=True)
    if not isinstance(_at(props, "default_generation_settings"), dict):
        return None
    total = _smallest(_at(props, "default_generation_settings.n_ctx"))
    slots = _at(props, "total_slots")
    slots = slots if type(slots) is int and slots > 0 else None
    is_shared = slots == _DEFAULT_SLOTS or _at(props, "kv_unified") is True
    return DiscoveredLimits(
        total, slots=slots, source="llama.cpp", is_settled=bool(total), shares_buffer=is_shared, is_local=True
    )


async def _ollama(fetch: Fetch, root: str, model: str) -> DiscoveredLimits | None:
    running = _at(await fetch("GET", f"{root}/api/ps", None), "models")
    if not isinstance(running, list):
        return None
    cards = _objects(running)
    loaded = _named(cards, model, "name", "model") or _named(cards, f"{model}:latest", "name", "model")
    if total := _smallest(_at(loaded, "context_length")):
        return DiscoveredLimits(total, source="Ollama", is_local=True)
    # The Modelfile's num_ctx is what will be loaded. Without one, that depends on the machine's memory.
    shown = await fetch("POST", f"{root}/api/show", {"model": model})
    configured = re.search(r"^num_ctx\s+(\d{1,9})\s*$", str(_at(shown, "parameters")), re.MULTILINE)
    if configured:
        trained = _at(shown, "model_info")
        ceilings = [v for k, v in trained.items() if k.endswith(".context_length")] if isinstance(trained, dict) else []
        total = _smallest(int(configured[1])) and _smallest(int(configured[1]), *ceilings)
    return DiscoveredLimits(total, source="Ollama", is_settled=loaded is not None, is_local=True)


async def _lm_studio(fetch: Fetch, root: str, model: str) -> DiscoveredLimits | None:
    listing = await fetch("GET", f"{root}/api/v1/models", None)
    cards = [card for card in _objects(_at(listing, "models")) if "loaded_instances" in card]
    if not cards:
        older = _objects(_at(await fetch("GET", f"{root}/api/v0/models", None), "data"))
        if not any("compatibility_type" in card for card in older):
            return None
        total = _smallest(_at(_named(older, model, "id"), "loaded_context_length"))
    else:
        instance = _named([each for card in cards for each in _objects(card["loaded_instances"])], model, "id")
        instances = [instance] if instance else _objects(_at(_named(cards, model, "key"), "loaded_instances"))
        total = _smallest(*(_at(each, "config.context_length") for each in instances))
    return DiscoveredLimits(total, source="LM Studio", is_settled=bool(total), is_local=True)


async def _litellm(fetch: Fetch, root: str, model: str) -> DiscoveredLimits | None:
    deployments = _objects(_at(await fetch("GET", f"{root}/model/info", None), "data"))
    limit = _smallest(*(_at(d, "model_info.max_input_tokens") for d in deployments if d.get("model_name") == model))
    return DiscoveredLimits(input=limit, source="LiteLLM") if limit else None


async def _tgi(fetch: Fetch, root: str, model: str) -> DiscoveredLimits | None:
    info = await fetch("GET", f"{root}/info", None)
    total = _smallest(_at(info, "max_total_tokens"))
    limit = _smallest(_at(info, "max_input_tokens"), _at(info, "max_input_length"))
    return DiscoveredLimits(total, limit, source="TGI", is_local=True) if total else None


# In order of trust: some servers imitate Ollama's routes beside their own.
_PROBES = (_llama_cpp, _lm_studio, _tgi, _ollama, _litellm)


def _has_limit(found: DiscoveredLimits) -> bool:
    return bool(found.total or found.input)


def _at(value: object, path: str) -> object:
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _objects(value: object) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _smallest(*values: object) -> int | None:
    return min((value for value in values if type(value) is int and value in _WINDOW_TOKENS), default=None)


def _named(cards: Sequence[dict[str, Any]], model: str, *fields: str) -> dict[str, Any] | None:
    """The card that bears the model's name. An earlier field wins, so that an alias never hides an id."""
    wanted = {model.lower(), f"models/{model.lower()}"}
    for field in fields:
        for card in cards:
            names = card[field] if isinstance(card.get(field), list) else [card.get(field)]
            if any(isinstance(name, str) and name.lower() in wanted for name in names):
                return card
    return None
