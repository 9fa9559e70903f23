"""How providers treat a model's reasoning when a client sends it back.

Claude signs its reasoning for the exact prefix that it followed, whichever API a gateway carries it on. A view that
changes the prefix must therefore go without it. Some other providers that speak the Messages API sign nothing, but
refuse a request from which the reasoning is missing.
"""

from __future__ import annotations

import re
from typing import Any

from onward.json_codec import get_str

# This fills an assistant message that held only reasoning, because a message may not be empty.
REASONING_PLACEHOLDER = "[Reasoning left out.]"

_CLAUDE_REASONING_TYPES = ("thinking", "redacted_thinking", "reasoning.text")
# These are known to require their reasoning back. Any other provider that does is learned from its error.
_REQUIRES_REASONING = re.compile(r"deepseek|kimi|moonshot|mimo", re.IGNORECASE)


def claude_signature(block: Any) -> str:
    """Return the signature of a block that holds Claude's reasoning in a gateway's shape, or an empty string.

    Gemini's reasoning looks alike but has to be sent back, and only the block's `format` tells the two apart.
    """
    if reasoning_format := get_str(block, "format"):
        is_claude = reasoning_format.startswith("anthropic")
    else:
        is_claude = get_str(block, "type") in _CLAUDE_REASONING_TYPES
    if not is_claude:
        return ""
    return get_str(block, "signature") or get_str(block, "data") or get_str(block, "encrypted_content")


def requires_reasoning(model: str, host: str) -> bool:
    """Return whether a provider is known to refuse requests without their reasoning.

    The host counts too, because these providers answer to Claude's model names with models of their own.
    """
    return bool(_REQUIRES_REASONING.search(model) or _REQUIRES_REASONING.search(host))
