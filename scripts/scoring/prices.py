"""The prices that both replays charge. Each is a multiple of the price of an uncached input token."""

from scoring.recording import NativeApi, Timeline

CACHE_READ_PRICE = 0.1
OUTPUT_PRICE = 5.0
SHORT_CACHE_SECONDS = 300
LONG_CACHE_SECONDS = 3600
# Anthropic charges this to write a token to its cache, by the entry's lifetime.
CACHE_WRITE_PRICES = {SHORT_CACHE_SECONDS: 1.25, LONG_CACHE_SECONDS: 2.0}


def new_input_price(timeline: Timeline) -> float:
    """Return what a session pays for a token that the cache does not have yet."""
    if timeline.api is NativeApi.RESPONSES:
        return 1.0
    if timeline.cache_seconds > SHORT_CACHE_SECONDS:
        return CACHE_WRITE_PRICES[LONG_CACHE_SECONDS]
    return CACHE_WRITE_PRICES[SHORT_CACHE_SECONDS]
