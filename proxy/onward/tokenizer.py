"""The local token count. The vocabulary loads in the background, and an estimate serves without it."""

from __future__ import annotations

import asyncio
import functools
import logging
import threading
import time

from onward.history.message import TokenCounter
from onward.history.tokens import SLICE_CHARACTERS, count_in_slices, estimate_tokens

log = logging.getLogger("onward")
PATIENCE_SECONDS = 3.0  # after which a download is no longer waited for


@functools.cache
def load_vocabulary() -> TokenCounter:
    import tiktoken
    from tiktoken_ext.openai_public import o200k_base

    vocabulary = o200k_base()
    encode = tiktoken.Encoding(**vocabulary).encode_ordinary
    vocabulary["mergeable_ranks"].clear()  # 25 MB, of which the encoder has made its own copy

    def count(text: str) -> int:
        return len(encode(text)) if len(text) <= SLICE_CHARACTERS else count_in_slices(text, count)

    return count


def load_counter(kind: str) -> TokenCounter:
    """For the setting `tokenizer`. It blocks while the vocabulary loads."""
    try:
        return estimate_tokens if kind == "estimate" else load_vocabulary()
    except Exception as error:
        log.warning("the tiktoken vocabulary cannot be had (%s); counting tokens by estimate", type(error).__name__)
        return estimate_tokens


class Tokenizer:
    def __init__(self, kind: str) -> None:
        self.count: TokenCounter = estimate_tokens
        self.is_settled = kind == "estimate"
        self._deadline: float | None = None
        if self.is_settled:
            log.info("counting tokens by estimate, as configured")

    def start(self) -> None:
        if self._deadline is None and not self.is_settled:
            self._deadline = time.monotonic() + PATIENCE_SECONDS
            threading.Thread(target=self._load, name="vocabulary", daemon=True).start()

    async def wait_until_ready(self) -> None:
        """Waits for the vocabulary, briefly, and only ever once."""
        self.start()
        while not self.is_settled and self._deadline:
            if time.monotonic() > self._deadline:
                log.warning("the tiktoken vocabulary is slow to load; counting tokens by estimate meanwhile")
                self.is_settled = True
            await asyncio.sleep(0.01)

    def _load(self) -> None:
        self.count = load_counter("tiktoken")
        self.is_settled = True
