"""Counting tokens locally with tiktoken.

The vocabulary takes a moment to load, and has to be downloaded on first use. The proxy loads it in the background, and
counts by estimate until it is ready, or for good if it cannot be had.
"""

from __future__ import annotations

import asyncio
import functools
import logging
import threading
import time

from onward.history.message import TokenCounter
from onward.history.tokens import SLICE_CHARACTERS, count_in_slices, estimate_tokens

log = logging.getLogger("onward")

MAX_WAIT_SECONDS = 3.0  # Loading from disk takes less than this. Calls do not wait for a slow download.
POLL_SECONDS = 0.01  # A waiting call checks this often whether the vocabulary is ready.


@functools.cache
def load_vocabulary() -> TokenCounter:
    """Return a counter for OpenAI's o200k vocabulary. This blocks, and raises if the vocabulary cannot be had."""
    import tiktoken
    from tiktoken_ext.openai_public import o200k_base

    vocabulary = o200k_base()
    encode = tiktoken.Encoding(**vocabulary).encode_ordinary
    vocabulary["mergeable_ranks"].clear()  # This frees 25 MB, of which the encoder has made its own copy.

    def count(text: str) -> int:
        if len(text) > SLICE_CHARACTERS:
            return count_in_slices(text, count)
        return len(encode(text))

    return count


def load_counter(kind: str) -> TokenCounter:
    """Return the counter that the setting `tokenizer` names, or the estimate if that fails. This blocks."""
    if kind == "estimate":
        return estimate_tokens
    try:
        return load_vocabulary()
    except Exception as error:
        log.warning("tiktoken's vocabulary did not load (%s), so token counts are estimated", type(error).__name__)
        return estimate_tokens


class Tokenizer:
    """The proxy's token counter, which changes from the estimate to tiktoken once the vocabulary has loaded.

    Attributes:
        count: The best counter that is available now.
        is_settled: Whether calls have stopped waiting for the vocabulary.
    """

    def __init__(self, kind: str) -> None:
        self.count: TokenCounter = estimate_tokens
        self.is_settled = kind == "estimate"
        self._deadline: float | None = None
        if self.is_settled:
            log.info("token counts are estimated, as configured")

    def start(self) -> None:
        """Begin to load the vocabulary in a worker thread, unless that has already begun."""
        if self._deadline is None and not self.is_settled:
            self._deadline = time.monotonic() + MAX_WAIT_SECONDS
            threading.Thread(target=self._load, name="vocabulary", daemon=True).start()

    async def wait_until_ready(self) -> None:
        """Wait for the vocabulary, but not past `MAX_WAIT_SECONDS` from when loading began."""
        self.start()
        while not self.is_settled and self._deadline:
            if time.monotonic() > self._deadline:
                log.warning("tiktoken's vocabulary is still loading, so token counts are estimated for now")
                self.is_settled = True
            await asyncio.sleep(POLL_SECONDS)

    def _load(self) -> None:
        self.count = load_counter("tiktoken")
        self.is_settled = True
