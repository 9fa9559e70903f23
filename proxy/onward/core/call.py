"""What a conversation is told of one call, and the settings that it decides by."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from onward.agents.profile import Profile
from onward.agents.recognition import Purpose
from onward.compaction.economy import Terms
from onward.core.model import KnownModel
from onward.core.window import UNKNOWN, Window
from onward.dialects.request import Request
from onward.recall.index import Index
from onward.transcript.history import History
from onward.transcript.message import Count


@dataclass(frozen=True, slots=True)
class Rules:
    """Each is the setting of its name."""

    policy: str = "fit"
    context_window: int | None = None
    max_context: int | None = None
    keep_recent: float = 0.1
    unasked_recall: bool = True
    summary: bool = True
    images_max_bytes: int | None = None
    images_max_count: int | None = None


@dataclass(frozen=True, slots=True)
class Thread:
    """One of a conversation's histories: the main one, a sub-agent's, or a side call's."""

    id: str = ""
    purpose: Purpose = Purpose.MAIN
    is_compaction: bool = False  # a side call in which the agent asks for its own summary

    @property
    def is_main(self) -> bool:
        return self.purpose is Purpose.MAIN


@dataclass(slots=True, eq=False, kw_only=True)
class Call:
    history: History
    profile: Profile
    count: Count
    at: float  # seconds since the epoch, when it arrived
    request: Request | None = None  # None where only a log or sizes are known, and no view is rendered
    index: Index = field(default_factory=Index)
    tools: tuple[str, ...] | None = None  # the names of those on offer, where that is known
    fixed_tokens: int = 0  # of the system prompt and tools
    thread: Thread = field(default_factory=Thread)
    model: str = ""
    host: str = ""  # of the upstream
    known: KnownModel = field(default_factory=KnownModel)
    window: Window = UNKNOWN  # before anything learned from errors lowers it
    terms: Terms | None = None  # the provider's prices; needed only under `save`
    cap: int | None = None  # on output tokens
    client_limit: Callable[[int | None], int | None] = lambda window: None  # where the agent compacts by itself
    has_stated_limit: bool = False  # the client gave that itself
    credential: str = ""  # a salted hash
    is_guessed: bool = False  # the client named no session
    is_shared: bool = False  # other users' histories may be in the same session; see `guessing`
    focus: str | None = None  # not None: the client asks for a compaction now, and for a summary that dwells on this
    counting: bool = False  # it asks only for a token count
    is_shadow: bool = False  # a view is planned and reported, but the client's own request is sent
