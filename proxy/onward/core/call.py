"""Describes one call to the driver, and holds the settings that the driver plans by."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from onward.adapters.request import Request
from onward.agents.detection import Purpose
from onward.agents.profile import Profile
from onward.compaction.context import UNLIMITED
from onward.compaction.economics import CachePricing
from onward.compaction.recall.index import SearchIndex
from onward.core.budget import UNKNOWN_WINDOW, Window
from onward.core.model_state import ModelState
from onward.history.history import History
from onward.history.message import TokenCounter


@dataclass(frozen=True, slots=True)
class CompactionSettings:
    """The settings that affect planning. Each field is the setting of that name in docs/reference/configuration.md."""

    policy: str = "fit"
    context_window: int | None = None
    max_context: int | None = None
    keep_recent: float = 0.1
    unasked_recall: bool = True
    summary: bool = True
    images_max_bytes: int | None = None
    images_max_count: int | None = None

    @property
    def saves_money(self) -> bool:
        """Whether the policy is `save`, which compacts whenever that lowers the bill."""
        return self.policy == "save"


@dataclass(frozen=True, slots=True)
class Thread:
    """One line of messages within a session: the main agent's, a sub-agent's, or a side call such as writing a title.

    Attributes:
        id: A hash that all the thread's calls share.
        purpose: Which of those kinds the thread is.
        is_compaction: The thread is a side call in which the agent asks for its own summary.
    """

    id: str = ""
    purpose: Purpose = Purpose.MAIN
    is_compaction: bool = False

    @property
    def is_main(self) -> bool:
        """Whether this is the thread in which the user talks to the agent."""
        return self.purpose is Purpose.MAIN


def _no_client_limit(window: int | None) -> None:
    return None


@dataclass(slots=True, eq=False, kw_only=True)
class Call:
    """One request to a model, with all that the driver needs to know about its sender and its model.

    Attributes:
        history: The messages that the client sent, without the volatile ones.
        profile: What is known about the agent that sent them.
        count_tokens: The function with which the history was counted.
        received_at: When the call arrived, in seconds since the epoch.
        request: The parsed request. It is None in a simulation, where no view is rendered.
        search_index: The full-text index of the history, which the thread's calls share.
        tool_names: The tools that the request offers, or None if those are not known.
        fixed_tokens: The size of the system prompt, the tools and the volatile messages.
        stable_length: How many messages of the history the client is expected to repeat in its next call.
        thread: The thread of the session that the call belongs to.
        model: The model's name.
        model_key: The key under which the model's learned limits are stored.
        host: The upstream's host name.
        model_state: What earlier calls have shown about the model.
        window: The model's declared window, before any learned limit lowers it.
        pricing: The provider's prices. Only the policy `save` needs them.
        max_output_tokens: The client's cap on the reply.
        client_limit: Maps a window to the prompt size at which the agent compacts by itself, if it does.
        has_stated_limit: The client gave that size in a header.
        credential: A salted hash of the caller's credential.
        memory_bank: The bank of cross-session memories that the call uses, if any.
        is_guessed: The client named no session, so Onward derived a name from the opening messages.
        is_shared: Other users' histories may be in the same session. See `clients.guessed_sessions`.
        focus: Not None if the client asks for a compaction now. The text says what the summary should dwell on.
        is_token_count: The client asks only for a token count, so nothing is committed or learned.
        is_shadow: A view is planned and reported, but the client's own request is sent.
        settings: Replaces the session's settings for this call, whose route or credential may call for others.
    """

    history: History
    profile: Profile
    count_tokens: TokenCounter
    received_at: float
    request: Request | None = None
    search_index: SearchIndex = field(default_factory=SearchIndex)
    tool_names: tuple[str, ...] | None = None
    fixed_tokens: int = 0
    stable_length: int = UNLIMITED
    thread: Thread = field(default_factory=Thread)
    model: str = ""
    model_key: str = ""
    host: str = ""
    model_state: ModelState = field(default_factory=ModelState)
    window: Window = UNKNOWN_WINDOW
    pricing: CachePricing | None = None
    max_output_tokens: int | None = None
    client_limit: Callable[[int | None], int | None] = _no_client_limit
    has_stated_limit: bool = False
    credential: str = ""
    memory_bank: str = ""
    is_guessed: bool = False
    is_shared: bool = False
    focus: str | None = None
    is_token_count: bool = False
    is_shadow: bool = False
    settings: CompactionSettings | None = None

    @property
    def continues_main_thread(self) -> bool:
        """Whether the call is a real turn of the main thread, and not a sub-agent's, a side call or a token count."""
        return self.thread.is_main and not self.is_token_count

    def find_summary_length(self, focus: str | None) -> int:
        """Return how many messages a summary should cover: those that will last, or all if the user asked for it."""
        if focus is None and 0 < self.stable_length < len(self.history):
            return self.stable_length
        return len(self.history)
