"""Keeps the developer's own settings, and the network, out of a test run."""

import os
from pathlib import Path

VOCABULARY = Path(__file__).resolve().parents[3] / "shared" / "tiktoken"
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")


def isolate() -> None:
    for name in list(os.environ):
        if name.startswith(("ONWARD_", "OPENAI_", "ANTHROPIC_")) or name.upper() in _PROXIES:
            del os.environ[name]
    if VOCABULARY.is_dir():
        os.environ["TIKTOKEN_CACHE_DIR"] = str(VOCABULARY)
    else:
        os.environ["ONWARD_TOKENIZER"] = "estimate"  # or tiktoken would download the vocabulary
