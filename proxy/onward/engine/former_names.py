"""Finds a session that the first release stored under another name.

An unnamed session is named by a hash of its opening. That release hashed OpenAI's cache marks along with it, and
ended the opening at a message from another agent. Its name serves for as long as the store holds it.
"""

from __future__ import annotations

import hashlib
from itertools import takewhile

from onward.conversation.history import History
from onward.conversation.message import Role
from onward.store.database import StoreError
from onward.store.records import DERIVED, Identity
from onward.store.store import Store


class FormerNames:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def stored(self, scope: str, history: History) -> str | None:
        opening = [
            each
            for each in history.messages[: history.cuts[0] if history.cuts else None]
            if each.role is not Role.SYSTEM
        ]
        former = takewhile(lambda each: not (each.joins and each.speaker), opening)
        digests = [each.former_digest or each.digest for each in former]
        if not digests or digests == [each.digest for each in opening]:
            return None
        name = DERIVED + hashlib.sha256(b"".join(digests)).hexdigest()[:16]
        try:
            return name if (await self._store.session_row(Identity(scope, name), "")).calls else None
        except StoreError:
            return None
