"""The bundled windows of hosted models, for upstreams that do not state their own.

A name is reduced only in ways that keep it the same model: letter case, a provider's prefix, a date, a routing
suffix. A version that is not listed takes the window of the latest one before it, as windows seldom shrink. A longer
name that merely starts like a known one is another model, and a local file or tag is loaded with whatever
window its owner chose. `scripts/window_table.py` writes the data.
"""

import json
import re
from functools import cache
from importlib.resources import files

_LOCAL = re.compile(r":|\.gguf$|^[/.~]|\\|^(ollama|ollama_chat|lm_studio|hosted_vllm)/")
_BEDROCK = re.compile(r"(?:[a-z-]{2,6}\.)?anthropic\.(claude-[\w-]+?)(?:-v\d(?::\d)?)?")
_ROUTE = re.compile(r"(?::(?:nitro|floor|exacto|online|thinking)|\[1m\])+$", re.IGNORECASE)
_VERSION = re.compile(r"(?<![\d.])(\d{1,2})(?:[.-](\d{1,2}))?(?=-|$)")
_DATE = re.compile(r"[-@](20\d\d-?[01]\d-?[0-3]\d|latest|default)$")


def lookup_window(model: str) -> tuple[int | None, int | None] | None:
    """The total window and the input limit of a hosted model, in tokens."""
    name = without_route(model.strip().lower())
    bare = name.rpartition("/")[2]
    if bedrock := _BEDROCK.fullmatch(bare):
        bare = bedrock[1]
    elif bare.startswith("ft:"):  # a fine-tune is named ft:BASE:OWNER:SUFFIX:ID
        bare = bare.split(":")[1]
    elif _LOCAL.search(name):
        return None
    if bare.startswith("claude-"):  # routers write its version with a dot
        bare = bare.replace(".", "-")
    windows = _windows()
    return windows.get(bare) or windows.get(_DATE.sub("", bare)) or _of_family(_DATE.sub("", bare))


def without_route(model: str) -> str:
    """Less the suffixes that choose a provider or a feature, and that no listing has."""
    return _ROUTE.sub("", model)


def _of_family(name: str) -> tuple[int | None, int | None] | None:
    family, version = _split(name)
    earlier = [(its, each) for its, each in _families().get(family, ()) if its <= version]
    return _windows()[max(earlier)[1]] if earlier else None


def _split(name: str) -> tuple[str, tuple[int, ...]]:
    found = _VERSION.search(name)
    return (_VERSION.sub("#", name, count=1), (int(found[1]), int(found[2] or 0))) if found else (name, ())


@cache
def _families() -> dict[str, list[tuple[tuple[int, ...], str]]]:
    families: dict[str, list[tuple[tuple[int, ...], str]]] = {}
    for name in _windows():
        family, version = _split(name)
        families.setdefault(family, []).append((version, name))
    return families


@cache
def _windows() -> dict[str, tuple[int | None, int | None]]:
    models = json.loads(files("onward.limits").joinpath("windows.json").read_bytes())["models"]
    return {name: (total, limit) for name, (total, limit) in models.items()}
