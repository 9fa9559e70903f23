"""Keeps the developer's own settings, and the network, out of a test run."""

import os
from pathlib import Path

VOCABULARY = Path(__file__).resolve().parents[3] / "shared" / "tiktoken"
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")


def isolate() -> None:
    for name in list(os.environ):
        if (
            name.startswith(("ONWARD_", "OPENAI_", "ANTHROPIC_", "OTEL_", "AWS_", "GOOGLE_", "GEMINI_"))
            or name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME")
            or name.upper() in _PROXIES
        ):
            del os.environ[name]
    # No SDK may look for real credentials, in files or at a metadata server.
    os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true", "BOTO_CONFIG": os.devnull}
    os.environ |= dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"), os.devnull)
    os.environ["XDG_CONFIG_HOME"] = os.devnull  # The developer may have the service installed.
    if VOCABULARY.is_dir():
        os.environ["TIKTOKEN_CACHE_DIR"] = str(VOCABULARY)
    else:
        os.environ["ONWARD_TOKENIZER"] = "estimate"  # or tiktoken would download the vocabulary
