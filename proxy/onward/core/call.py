"""What a conversation is told of one call, and the settings that it decides by."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from onward.adapters.request import Request
from onward.agents.detection import Purpose
from onward.agents.profile import Profile
from onward.compaction.economics import CachePricing
from onward.compaction.recall.index import SearchIndex
from onward.core.budget import UNKNOWN, Window
from onward.core.model_state import ModelState
from onward.history.history import History
from onward.history.message import TokenCounter


@dataclass(frozen=True, slots=True)
class CompactionSettings:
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
    count_tokens: TokenCounter
    received_at: float  # seconds since the epoch, when it arrived
    request: Request | None = None  # None where only a log or sizes are known, and no view is rendered
    search_index: SearchIndex = field(default_factory=SearchIndex)
    tool_names: tuple[str, ...] | None = None  # the names of those on offer, where that is known
    fixed_tokens: int = 0  # of the system prompt and tools
    thread: Thread = field(default_factory=Thread)
    model: str = ""
    host: str = ""  # of the upstream
    model_state: ModelState = field(default_factory=ModelState)
    window: Window = UNKNOWN  # before anything learned from errors lowers it
    pricing: CachePricing | None = None  # the provider's prices; needed only under `save`
    max_output_tokens: int | None = None  # on output tokens
    client_limit: Callable[[int | None], int | None] = lambda window: None  # where the agent compacts by itself
    has_stated_limit: bool = False  # the client gave that itself
    credential: str = ""  # a salted hash
    is_guessed: bool = False  # the client named no session
    is_shared: bool = False  # other users' histories may be in the same session; see `guessing`
    focus: str | None = None  # not None: the client asks for a compaction now, and for a summary that dwells on this
    is_token_count: bool = False  # it asks only for a token count
    is_shadow: bool = False  # a view is planned and reported, but the client's own request is sent
