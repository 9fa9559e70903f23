"""How providers treat a model's reasoning when it is sent back.

Claude binds it to the prefix that it was written after, on whatever API a gateway carries it, so a changed view must
go without. Others that speak the Messages API demand it back, and bind it to nothing.
"""

from __future__ import annotations

import re
from typing import Any

from onward.json_codec import get_str

ONLY_THOUGHT = "[Reasoning left out.]"  # an assistant message may not be empty
_DEMANDING = re.compile(r"deepseek|kimi|moonshot|mimo", re.IGNORECASE)  # any other is learned from its refusal


def claude_seal(block: Any) -> str:
    """The signature, if this is Claude's thinking in a gateway's shape. Gemini's looks alike, and must be sent back."""
    kind, form = get_str(block, "type"), get_str(block, "format")
    if form.startswith("anthropic") or (kind in ("thinking", "redacted_thinking", "reasoning.text") and not form):
        return get_str(block, "signature") or get_str(block, "data") or get_str(block, "encrypted_content")
    return ""


def requires_reasoning(model: str, host: str) -> bool:
    """The host counts too, as these providers answer to Claude's model names with models of their own."""
    return bool(_DEMANDING.search(model) or _DEMANDING.search(host))
