"""Asking a server for the window with which it has loaded a model.

The model listing comes first, since most servers state the window there. Each other kind of server has a probe, which
recognises it by the shape of its replies, because many servers answer 200 to any path.

The length that a model was trained for is never taken for its window. A server may load a fraction of that length and
then truncate prompts in silence, so having no answer is better than having that one.
"""

from __future__ import annotations

import asyncio
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from urllib.parse import quote

from onward.json_codec import JsonObject, dig, get_count, get_list, get_object, get_objects, get_str
from onward.limits.table import strip_routing_suffix

# Takes a method, a path on the upstream's origin and a JSON body. Returns the parsed reply to a 200, or else None.
Fetch = Callable[[str, str, Mapping[str, object] | None], Awaitable[object | None]]


class LimitSource(StrEnum):
    """Where a discovered window was stated. The values are shown to the user."""

    NONE = ""
    LISTING = "model listing"
    VLLM = "vLLM"
    SGLANG = "SGLang"
    LLAMA_CPP = "llama.cpp"
    OLLAMA = "Ollama"
    LM_STUDIO = "LM Studio"
    LITELLM = "LiteLLM"
    TGI = "TGI"


@dataclass(frozen=True)
class OllamaCard:
    """What decides the window of a model that Ollama runs itself, besides the call and the server's own setting.

    Attributes:
        trained_length: The length in tokens to which Ollama lowers any larger window.
        num_ctx: The window that the Modelfile sets, if it does.
        weights: What the server says of the model's weights, by which it is found if it runs under another name.
    """

    trained_length: int
    num_ctx: int | None = None
    weights: tuple[str, ...] = ()


@dataclass(frozen=True)
class DiscoveredLimits:
    """What a server says about one model.

    Attributes:
        total: The window in tokens, for the prompt and the output together.
        input: The limit on the prompt alone, in tokens.
        slots: How many requests the server runs at once.
        source: The kind of server, or of reply, that stated this.
        is_settled: False while the answer may soon change, as it does when the model is first loaded.
        shares_buffer: Whether the slots draw on one window, so that all are aborted when it is full.
        is_local: Whether the server is self-hosted, so that the table of hosted models does not apply.
        ollama: Set if Ollama runs the model. Each call then has a window of its own, which `limits.ollama` finds.
    """

    total: int | None = None
    input: int | None = None
    slots: int | None = None
    source: LimitSource = LimitSource.NONE
    is_settled: bool = True
    shares_buffer: bool = False
    is_local: bool = False
    ollama: OllamaCard | None = None

    @property
    def has_limit(self) -> bool:
        """Whether the server stated either limit."""
        return bool(self.total or self.input)


# Without `-np`, llama-server runs this many slots on one shared buffer. Its routes do not say whether it was given.
LLAMA_CPP_DEFAULT_SLOTS = 4
# Outside this range lie the placeholders for "unknown" and "unlimited".
PLAUSIBLE_WINDOW_TOKENS = range(64, 1_000_000_000)

# A card is one model's entry in a listing. Of several limits in it the smallest holds, as a router may pick any route.
_TOTAL_FIELDS = (
    ("max_model_len",),  # vLLM, SGLang
    ("meta", "n_ctx"),  # llama.cpp
    ("context_length",),  # OpenRouter, Together
    ("top_provider", "context_length"),  # OpenRouter
    ("context_window",),  # Groq
    ("max_context_length",),  # Mistral
    ("capabilities", "limits", "max_context_window_tokens"),  # Copilot
)
_INPUT_FIELDS = (
    ("max_input_tokens",),  # Anthropic, LiteLLM
    ("capabilities", "limits", "max_prompt_tokens"),  # Copilot
    ("inputTokenLimit",),  # Gemini
)
_SERVERS_BY_OWNER = {"vllm": LimitSource.VLLM, "sglang": LimitSource.SGLANG, "llamacpp": LimitSource.LLAMA_CPP}
_SERVERS_THAT_IGNORE_MODEL_NAMES = (LimitSource.LLAMA_CPP, LimitSource.SGLANG)
_VERSION_SUFFIX = re.compile(r"/v\d+[a-z\d]*$")
_OLLAMA_NUM_CTX = re.compile(r"^num_ctx\s+(\d{1,9})\s*$", re.MULTILINE)
_OLLAMA_CLOUD_TAG = re.compile(r":(?:[^:/]*-)?cloud$")
_OLLAMA_DEFAULT_PREFIX = re.compile(r"^(?:registry\.ollama\.ai/)?(?:library/)?")  # Listings leave it out.


async def discover_limits(fetch: Fetch, api_path: str, model: str, is_hosted: bool) -> DiscoveredLimits:
    """Find what a server says about `model`.

    `api_path` is the server's equivalent of /v1. A hosted API is asked about its models and nothing else.
    """
    api_path = api_path.rstrip("/")
    listing = await fetch("GET", f"{api_path}/models", None)
    listed = _read_listing(listing, model, is_hosted)
    root = _VERSION_SUFFIX.sub("", api_path)
    if listed.source is LimitSource.LLAMA_CPP:
        return await _complete_llama_cpp(fetch, root, model, listed)
    if listed.has_limit:
        return listed
    if is_hosted:
        return await _fetch_hosted_card(fetch, api_path, model, listing)
    # These are in order of trust, because some servers imitate Ollama's routes beside their own.
    probes = (_probe_llama_cpp, _probe_lm_studio, _probe_tgi, _probe_ollama, _probe_litellm)
    answers = [answer for answer in await asyncio.gather(*(probe(fetch, root, model) for probe in probes)) if answer]
    for answer in answers:
        if answer.has_limit:
            return answer
    return answers[0] if answers else listed


# The model listing


def _read_listing(listing: object, model: str, is_hosted: bool) -> DiscoveredLimits:
    """Read the model's card in a listing, and recognise a self-hosted server by the owner that it names."""
    cards = get_objects(listing) or get_objects(listing, "data") or get_objects(listing, "models")
    card = _find_card(cards, model, "id", "name", "aliases") or _find_card(cards, strip_routing_suffix(model), "id")
    server = None
    if cards and not is_hosted:
        server = _SERVERS_BY_OWNER.get(get_str(card or cards[0], "owned_by"))
    if server is None:
        return _read_card(card)
    if not card and server in _SERVERS_THAT_IGNORE_MODEL_NAMES and len(cards) == 1:
        card = cards[0]
    if card and server is LimitSource.VLLM and not card.get("max_model_len"):
        card = _find_card(cards, str(card.get("parent")), "id")  # A LoRA adapter has its base model's window.
    return replace(_read_card(card), source=server, is_local=True)


def _read_card(card: object) -> DiscoveredLimits:
    if dig(card, "compatibility_type"):  # In LM Studio's older listing, `max_context_length` is the trained length.
        return _lm_studio_limits(_smallest_window(dig(card, "loaded_context_length")))
    total = _smallest_window(*(dig(card, *path) for path in _TOTAL_FIELDS))
    input_limit = _smallest_window(*(dig(card, *path) for path in _INPUT_FIELDS))
    if not total and not input_limit:
        return DiscoveredLimits()
    return DiscoveredLimits(total, input_limit, source=LimitSource.LISTING)


async def _fetch_hosted_card(fetch: Fetch, api_path: str, model: str, listing: object) -> DiscoveredLimits:
    """Ask a paged API for the model's own card, which resolves an alias and reaches past the first page."""
    is_paged = dig(listing, "has_more") is not None
    if not is_paged or not model.strip("."):  # A name of dots alone would lead to another path.
        return DiscoveredLimits()
    return _read_card(await fetch("GET", f"{api_path}/models/{_quote_model(model)}", None))


# The probes. Each returns None unless the server is of its kind.


async def _complete_llama_cpp(fetch: Fetch, root: str, model: str, listed: DiscoveredLimits) -> DiscoveredLimits:
    """Add to llama.cpp's listing what only its /props route tells, such as the number of slots."""
    props = await _probe_llama_cpp(fetch, root, model)
    if props is None:
        return listed if listed.has_limit else replace(listed, is_settled=False)
    if not listed.has_limit:
        return props
    return replace(listed, slots=props.slots, shares_buffer=props.shares_buffer)


async def _probe_llama_cpp(fetch: Fetch, root: str, model: str) -> DiscoveredLimits | None:
    props = await fetch("GET", f"{root}/props", None)
    is_router = dig(props, "role") == "router"
    if is_router:  # A router's own figures describe no model, and asking about a model must not load it.
        props = await fetch("GET", f"{root}/props?model={_quote_model(model)}&autoload=false", None)
    settings = dig(props, "default_generation_settings")
    if not isinstance(settings, dict):
        return DiscoveredLimits(source=LimitSource.LLAMA_CPP, is_settled=False, is_local=True) if is_router else None
    total = _smallest_window(settings.get("n_ctx"))
    slots = get_count(props, "total_slots") or None
    return DiscoveredLimits(
        total,
        slots=slots,
        source=LimitSource.LLAMA_CPP,
        is_settled=bool(total),
        shares_buffer=slots == LLAMA_CPP_DEFAULT_SLOTS or dig(props, "kv_unified") is True,
        is_local=True,
    )


async def _probe_ollama(fetch: Fetch, root: str, model: str) -> DiscoveredLimits | None:
    listing = await fetch("GET", f"{root}/api/ps", None)
    if not is_ollama_listing(listing):
        return None
    details = await fetch("POST", f"{root}/api/show", {"model": model})
    lengths = [value for key, value in get_object(details, "model_info").items() if key.endswith(".context_length")]
    trained_length = _smallest_window(*lengths)
    if dig(details, "remote_host") or _OLLAMA_CLOUD_TAG.search(model):  # Ollama's cloud runs it, at its full length.
        return DiscoveredLimits(trained_length, source=LimitSource.OLLAMA)

    stated = _OLLAMA_NUM_CTX.search(get_str(details, "parameters"))
    num_ctx = _smallest_window(int(stated[1])) if stated else None
    weights = _describe_weights(details)
    running = find_running_model(listing, model, weights)
    total = _smallest_window(num_ctx, trained_length) if num_ctx else _smallest_window(dig(running, "context_length"))
    return DiscoveredLimits(
        total,
        slots=1,  # That is the default, and no route shows OLLAMA_NUM_PARALLEL.
        source=LimitSource.OLLAMA,
        is_settled=bool(trained_length or running),
        is_local=True,
        ollama=OllamaCard(trained_length, num_ctx, weights) if trained_length else None,
    )


def is_ollama_listing(listing: object) -> bool:
    """Return whether a reply to /api/ps is a list of running models."""
    return isinstance(dig(listing, "models"), list)


def find_running_model(listing: object, model: str, weights: tuple[str, ...]) -> JsonObject | None:
    """Return a model's entry in Ollama's reply to /api/ps, or None if the model is not loaded.

    Models with the same weights, such as two tags of one, share an entry under the name that was loaded first.
    """
    cards = get_objects(listing, "models")
    name = _OLLAMA_DEFAULT_PREFIX.sub("", model)
    named = _find_card(cards, name, "name", "model") or _find_card(cards, f"{name}:latest", "name", "model")
    alike = [card for card in cards if weights and _describe_weights(card) == weights]
    return named or min(alike, key=lambda card: get_count(card, "context_length"), default=None)


def _describe_weights(card: object) -> tuple[str, ...]:
    description = tuple(get_str(card, "details", name) for name in ("family", "parameter_size", "quantization_level"))
    return description if all(description) else ()


async def _probe_lm_studio(fetch: Fetch, root: str, model: str) -> DiscoveredLimits | None:
    listing = await fetch("GET", f"{root}/api/v1/models", None)
    cards = [card for card in get_objects(listing, "models") if "loaded_instances" in card]
    if not cards:
        return await _probe_older_lm_studio(fetch, root, model)
    # The name is that of one loaded instance, or that of a model which may have several.
    all_instances = [instance for card in cards for instance in get_objects(card, "loaded_instances")]
    if named_instance := _find_card(all_instances, model, "id"):
        instances = [named_instance]
    else:
        instances = get_objects(_find_card(cards, model, "key"), "loaded_instances")
    return _lm_studio_limits(_smallest_window(*(dig(instance, "config", "context_length") for instance in instances)))


async def _probe_older_lm_studio(fetch: Fetch, root: str, model: str) -> DiscoveredLimits | None:
    cards = get_objects(await fetch("GET", f"{root}/api/v0/models", None), "data")
    if not any("compatibility_type" in card for card in cards):
        return None
    return _lm_studio_limits(_smallest_window(dig(_find_card(cards, model, "id"), "loaded_context_length")))


def _lm_studio_limits(loaded_window: int | None) -> DiscoveredLimits:
    return DiscoveredLimits(loaded_window, source=LimitSource.LM_STUDIO, is_settled=bool(loaded_window), is_local=True)


async def _probe_litellm(fetch: Fetch, root: str, model: str) -> DiscoveredLimits | None:
    deployments = get_objects(await fetch("GET", f"{root}/model/info", None), "data")
    matching = [deployment for deployment in deployments if deployment.get("model_name") == model]
    input_limit = _smallest_window(*(dig(deployment, "model_info", "max_input_tokens") for deployment in matching))
    if not input_limit:
        return None
    return DiscoveredLimits(input=input_limit, source=LimitSource.LITELLM)


async def _probe_tgi(fetch: Fetch, root: str, model: str) -> DiscoveredLimits | None:
    info = await fetch("GET", f"{root}/info", None)
    total = _smallest_window(dig(info, "max_total_tokens"))
    if not total:
        return None
    input_limit = _smallest_window(dig(info, "max_input_tokens"), dig(info, "max_input_length"))
    return DiscoveredLimits(total, input_limit, source=LimitSource.TGI, is_local=True)


def _smallest_window(*values: object) -> int | None:
    """Return the smallest of the values that is a plausible number of tokens."""
    return min((value for value in values if type(value) is int and value in PLAUSIBLE_WINDOW_TOKENS), default=None)


def _find_card(cards: Sequence[JsonObject], model: str, *name_fields: str) -> JsonObject | None:
    """Return the card that bears the model's name. An earlier field wins, so that an alias never hides an id."""
    wanted = {model.lower(), f"models/{model.lower()}"}
    for name_field in name_fields:
        for card in cards:
            names = get_list(card, name_field) or [card.get(name_field)]
            if any(isinstance(name, str) and name.lower() in wanted for name in names):
                return card
    return None


def _quote_model(model: str) -> str:
    return quote(model, safe="", errors="replace")
