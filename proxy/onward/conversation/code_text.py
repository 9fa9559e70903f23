"""Quoting text that the model may copy into a file."""

from __future__ import annotations

import re

from onward.conversation.control_tags import defuse

_SUMMARY_TAG = re.compile(r"(</?summary\b)")


def defuse_code(text: str) -> str:
    """Like `defuse`, but spares the tag that HTML and C# use, since an edit must quote a line exactly."""
    return "".join(piece if odd % 2 else defuse(piece) for odd, piece in enumerate(_SUMMARY_TAG.split(text)))
