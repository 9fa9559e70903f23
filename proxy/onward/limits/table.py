"""The bundled table of hosted models' windows, for upstreams that do not state their own.

A name is reduced only in ways that keep it the same model: its letter case, a provider's prefix, a date and a routing
suffix are ignored. A version that is not listed takes the window of the latest version before it, as windows seldom
shrink. A longer name that merely starts like a known one is another model. A local file or tag is never looked up,
because it is loaded with whatever window its owner chose.

`scripts/window_table.py` writes the data, which is in `windows.json`. The windows of other vendors' models on Bedrock
come from the price table.
"""

from __future__ import annotations

import asyncio
import re
from functools import cache
from importlib.resources import files

from onward.json_codec import decode_json
from onward.upstream import bedrock_models

_LOCAL_MODEL = re.compile(r":|\.gguf$|^[/.~]|\\|^(ollama|ollama_chat|lm_studio|hosted_vllm)/")
_BEDROCK_MODEL = re.compile(r"(?:[a-z-]{2,6}\.)?anthropic\.(claude-[\w-]+?)(?:-v\d(?::\d)?)?")
_ROUTING_SUFFIX = re.compile(r"(?::(?:nitro|floor|exacto|online|thinking)|\[1m\])+$", re.IGNORECASE)
_DATE_SUFFIX = re.compile(r"[-@](20\d\d-?[01]\d-?[0-3]\d|latest|default)$")
_MODEL_VERSION = re.compile(r"(?<![\d.])(?P<major>\d{1,2})(?:[.-](?P<minor>\d{1,2}))?(?=-|$)")

_Version = tuple[int, ...]  # A major and a minor number, or nothing for a name without a version.
# A model's limits in tokens: on the prompt and the output together, and on the prompt alone.
ListedWindow = tuple[int | None, int | None]


def lookup_window(model: str) -> ListedWindow | None:
    """Return the limits of a hosted model, or None if the table does not know it."""
    if window := _window_at_maker(model):
        return window
    entry = bedrock_models.find_bedrock_model(model)
    return (entry.context_window, None) if entry and entry.context_window else None


async def lookup_window_async(model: str) -> ListedWindow | None:
    """Do the same as `lookup_window`, without blocking the event loop while the price table loads."""
    if bedrock_models.is_bedrock_id(model) and not bedrock_models.is_table_loaded() and not _window_at_maker(model):
        return await asyncio.to_thread(lookup_window, model)
    return lookup_window(model)


def _window_at_maker(model: str) -> ListedWindow | None:
    name = _hosted_model_name(model)
    if name is None:
        return None
    windows = _load_windows()
    undated = _DATE_SUFFIX.sub("", name)
    return windows.get(name) or windows.get(undated) or _window_of_earlier_version(undated)


def strip_routing_suffix(model: str) -> str:
    """Remove the suffixes that choose a provider or a feature, such as `:nitro`, which no listing shows."""
    return _ROUTING_SUFFIX.sub("", model)


def _hosted_model_name(model: str) -> str | None:
    """Return a model's name as its maker spells it, or None if the name is that of a local model."""
    full_name = strip_routing_suffix(model.strip().lower())
    name = full_name.rpartition("/")[2]
    if bedrock := _BEDROCK_MODEL.fullmatch(name):
        name = bedrock[1]
    elif name.startswith("ft:"):  # A fine-tune is named ft:BASE:OWNER:SUFFIX:ID.
        name = name.split(":")[1]
    elif _LOCAL_MODEL.search(full_name):
        return None
    if name.startswith("claude-"):  # Routers write Claude's version with a dot.
        return name.replace(".", "-")
    return name


def _window_of_earlier_version(name: str) -> ListedWindow | None:
    """Return the limits of the latest listed model of the same family that is not newer than `name`."""
    family, version = _split_version(name)
    listed = _versions_by_family().get(family, {})
    earlier = [listed_version for listed_version in listed if listed_version <= version]
    return listed[max(earlier)] if earlier else None


def _split_version(name: str) -> tuple[str, _Version]:
    """Split a name such as `gpt-5.4-mini` into its family, `gpt-#-mini`, and its version."""
    match = _MODEL_VERSION.search(name)
    if not match:
        return name, ()
    return _MODEL_VERSION.sub("#", name, count=1), (int(match["major"]), int(match["minor"] or 0))


@cache
def _versions_by_family() -> dict[str, dict[_Version, ListedWindow]]:
    families: dict[str, dict[_Version, ListedWindow]] = {}
    for name, window in sorted(_load_windows().items()):
        family, version = _split_version(name)
        families.setdefault(family, {})[version] = window
    return families


@cache
def _load_windows() -> dict[str, ListedWindow]:
    table = decode_json(files("onward.limits").joinpath("windows.json").read_bytes())
    return {name: (total, input_limit) for name, (total, input_limit) in table["models"].items()}
