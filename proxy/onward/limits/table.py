"""The bundled windows of hosted models, for upstreams that do not state their own.

A name is reduced only in ways that keep it the same model: letter case, a provider's prefix, a date. A longer
name that merely starts like a known one is another model, and a local file or tag is loaded with whatever
window its owner chose. `scripts/window_table.py` writes the data.
"""

import json
import re
from functools import cache
from importlib.resources import files

_LOCAL = re.compile(r":|\.gguf$|^[/.~]|\\|^(ollama|ollama_chat|lm_studio|hosted_vllm)/")
_BEDROCK = re.compile(r"(?:[a-z-]{2,6}\.)?anthropic\.(claude-[\w-]+?)(?:-v\d(?::\d)?)?")
_DATE = re.compile(r"[-@](20\d\d-?[01]\d-?[0-3]\d|latest)$")


def lookup(model: str) -> tuple[int | None, int | None] | None:
    """The total window and the input limit of a hosted model, in tokens."""
    name = model.strip().lower()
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
    return windows.get(bare) or windows.get(_DATE.sub("", bare))


@cache
def _windows() -> dict[str, tuple[int | None, int | None]]:
    models = json.loads(files("onward.limits").joinpath("windows.json").read_bytes())["models"]
    return {name: (total, limit) for name, (total, limit) in models.items()}
