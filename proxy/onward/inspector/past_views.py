"""Recovering the history and the system prompt of a past call, from which its view can be rebuilt.

A call's event stores only a position: the length and the hash of its history, and the digests of its system prompt and
volatile messages. The messages come from one of two places. The thread's latest request may still be in this process's
memory, and most past histories are prefixes of it. With the setting `record`, every message is also in the archive.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from onward.core.parse_cache import SentView
from onward.core.view import FallbackKind
from onward.history.history import History
from onward.history.message import Message
from onward.history.volatile import VolatileMessage
from onward.store.message_archive import MessageArchive
from onward.store.models import Event, HistoryPosition

# None of these actions changes a message.
_UNCHANGING_ACTIONS = frozenset({"pass", "cap", "retry"})


class PastRequest(NamedTuple):
    """What is known of a past call's request.

    Attributes:
        history: A history that begins with the call's own, and may go on past it.
        system_prompt: The call's system prompt, or None if it is not known.
        volatile: The call's volatile messages. One whose text is no longer known has no parts.
    """

    history: History
    system_prompt: str | None
    volatile: Sequence[VolatileMessage]


def was_sent_unchanged(call: Event) -> bool:
    """Return whether a call went upstream with the client's own messages."""
    if not call.attempts:
        return False
    if call.shadow or call.fallback == FallbackKind.ORIGINAL:
        return True
    return not call.checkpoint and _UNCHANGING_ACTIONS.issuperset(call.actions)


class PastRequestReader:
    """Reads the requests of one thread's calls. Call `load` first.

    If the calls are read newest first, each branch of the thread is parsed only once.

    Attributes:
        latest: The thread's latest view, if it is in memory.
    """

    def __init__(self, latest: SentView | None, archive: MessageArchive) -> None:
        self.latest = latest
        self._archive = archive
        self._latest_volatile = (
            {found.message.digest.hex(): found.message for found in latest.volatile} if latest else {}
        )
        self._last_archived: History | None = None

    async def load(self, calls: Iterable[Event]) -> None:
        """Fetch from the archive whatever these calls need that is not in memory. Raises StoreError."""
        positions = [call.position for call in calls if call.position and not self._is_in_memory(call.position)]
        if positions:
            prefix_hashes = [position.exact for position in positions]
            prompt_digests = [position.prompt for position in positions]
            volatile_digests = [ref.digest for position in positions for ref in position.volatile]
            await self._archive.load(prefix_hashes, [*prompt_digests, *volatile_digests])

    def read(self, call: Event) -> PastRequest | None:
        """Return a call's request, or None if its history is neither in memory nor in the archive."""
        if call.position is None:
            return None
        history = self._find_history(call.position, call.dialect)
        if history is None:
            return None
        return PastRequest(history, self._find_system_prompt(call.position), self._find_volatile(call))

    def count_unknown_prompts(self, calls: Iterable[Event]) -> int:
        """Return how many of the calls had a system prompt that is no longer known."""
        return sum(self._find_system_prompt(call.position) is None for call in calls if call.position)

    def count_unknown_volatile(self, calls: Iterable[Event]) -> int:
        """Return how many of the calls had a volatile message that is no longer known."""
        return sum(any(not found.message.parts for found in self._find_volatile(call)) for call in calls)

    def _find_volatile(self, call: Event) -> list[VolatileMessage]:
        volatile = []
        for ref in call.position.volatile if call.position else ():
            message = self._latest_volatile.get(ref.digest) or self._archive.read_message(call.dialect, ref.digest)
            if message is None:
                message = Message(role=ref.role, parts=(), digest=bytes.fromhex(ref.digest), tokens=0, wire_bytes=0)
            volatile.append(VolatileMessage(ref.index, message, b"", ref.has_placeholder))
        return volatile

    def _is_in_memory(self, position: HistoryPosition) -> bool:
        if any(ref.digest not in self._latest_volatile for ref in position.volatile):
            return False
        if self.latest is None or self.latest.system_prompt_digest != position.prompt:
            return False
        return self.latest.history.begins_with(position.length, position.exact)

    def _find_history(self, position: HistoryPosition, adapter_name: str) -> History | None:
        if self.latest and self.latest.history.begins_with(position.length, position.exact):
            return self.latest.history
        if self._last_archived is not None and self._last_archived.begins_with(position.length, position.exact):
            return self._last_archived
        history = self._archive.read_history(position.exact, adapter_name, self._last_archived or History())
        if history:
            self._last_archived = history
        return history

    def _find_system_prompt(self, position: HistoryPosition) -> str | None:
        if self.latest and self.latest.system_prompt_digest == position.prompt:
            return self.latest.system_prompt
        return self._archive.read_text(position.prompt)
