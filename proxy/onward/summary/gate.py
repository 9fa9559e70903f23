"""Notices a provider that takes a credential from its own client only, and stops asking it for summaries.

Subscription tokens are like that. Onward does not imitate the client to get past such a check.
"""

from __future__ import annotations

import re
import time

from cachetools import TTLCache

from onward.logs import log
from onward.upstream.errors import ErrorKind, Refusal

MOST_REFUSED = 2  # summaries in a row, each after all its attempts and while the agent's own calls went through
CLOSED_SECONDS = 24 * 3600.0
_TURNED_AWAY = (ErrorKind.AUTH, ErrorKind.RATE_LIMIT, ErrorKind.OTHER)
_REAL_RATE = re.compile(r"\d|per (sec|min|hour|day)", re.IGNORECASE)  # a true rate limit names a figure or a period


class Gate:
    def __init__(self) -> None:
        self._refused: TTLCache[tuple[str, str], int] = TTLCache(4096, CLOSED_SECONDS, lambda: time.monotonic())

    def is_closed(self, credential: str, upstream: str) -> bool:
        return self._refused.get((credential, upstream), 0) >= MOST_REFUSED

    def note(self, credential: str, upstream: str, refusal: Refusal | None, retry_after: float) -> None:
        """Counts how a summary's last request ended. `refusal` is None after a success, which resets the count."""
        key = (credential, upstream)
        if refusal is None:
            self._refused.pop(key, None)
            return
        will_pass = refusal.kind is ErrorKind.RATE_LIMIT and (retry_after or _REAL_RATE.search(refusal.message))
        if refusal.kind in _TURNED_AWAY and not will_pass:
            self._refused[key] = self._refused.get(key, 0) + 1
            if self._refused[key] == MOST_REFUSED:
                log.warning(
                    "%s keeps refusing Onward's summary calls on this credential, so handoffs are made without them "
                    "for a day. To give summaries a key of their own, set ONWARD_SUMMARY_API_KEY (and "
                    "ONWARD_SUMMARY_UPSTREAM and ONWARD_SUMMARY_MODEL, for another provider).",
                    upstream,
                )
