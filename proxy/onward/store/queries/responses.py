"""The JSON objects that describe sessions, threads, events and checkpoints.

Their keys are a public format, which docs/reference/api.md describes. In that format, a "conversation" is a thread and
a "dialect" is an adapter's name. Times are Unix seconds.
"""

from __future__ import annotations

from typing import NotRequired, TypedDict


class SessionInfo(TypedDict):
    """A session, as a row of a list.

    The fields from `model` to `window`, along with `suppressed`, `action` and `warning`, are those of the main thread's
    last call.

    Attributes:
        compacting: Whether a summary is being written.
        too_short: Whether that call's view had too little in it to compact.
        task: The start of the user's first request, if that is stored or in memory.
        text_shown: This is always True.
        other_conversations: The number of threads besides the main thread.
        failing: The outcome of the session's last call, if that call failed.
        explanation: That outcome in plain words.
        summary_failure: Why the last summary failed, if it did.
        pause: Why summaries are paused and until when, if they are.
        paused_by: The id of another session, if a summary of that session's began the pause.
        unmanaged: A name for the API, if the last call could only be relayed.
        title: A title from the user's first messages.
        match: The text that a search found.
    """

    id: str
    name: str
    created: float
    updated: float
    calls: int
    model: str
    dialect: str
    history_tokens: int
    view_tokens: int
    window: int | None
    shadow: bool
    compacting: bool
    compact_requested: bool
    too_short: bool
    warning: str | None
    suppressed: str | None
    agent: str | None
    task: str | None
    text_shown: bool
    action: str
    other_conversations: int
    unfinished_calls: int
    failed_calls: int
    failing: str | None
    explanation: str | None
    summary_failure: str | None
    pause: str | None
    paused_by: str | None
    unmanaged: str | None
    title: NotRequired[str | None]
    match: NotRequired[str]


class SessionPage(TypedDict):
    """A page of sessions, the most recently active first. A search adds whether it has found every match."""

    sessions: list[SessionInfo]
    next: str | None
    complete: NotRequired[bool]


class SessionTotals(TypedDict):
    """The public fields of `SessionStats`."""

    compactions: int
    prunes: int
    retries: int
    restored_calls: int
    failed_calls: int
    summaries: int
    failed_summaries: int


class ThreadInfo(TypedDict):
    """One thread of a session. The fields from `model` to `checkpoint` are those of its last call."""

    id: str
    role: str
    agent: str
    created: float
    updated: float
    calls: int
    failed_calls: int
    model: str
    history_tokens: int
    view_tokens: int
    checkpoint: str
    task: str | None


class EventFields(TypedDict):
    """The fields of an `Event`, which documents them, with whether it failed and an explanation of the failure."""

    kind: str
    at: float
    model: str
    dialect: str
    action: str
    trigger: str
    checkpoint: str
    outcome: str
    status: int
    warning: str
    suppressed: str
    shadow: bool
    restored: bool
    paused_at: float
    paused_until: float
    paused_by: str
    window: int
    budget: int
    is_clients_budget: bool
    client_limit: int
    history_tokens: int
    tokens_before: int
    view_tokens: int
    summary_characters: int
    form: str
    attempts: int
    seconds: float
    added_seconds: float
    waited_seconds: float
    prompt_tokens: int
    cached_tokens: int
    output_tokens: int
    written_tokens: int
    written_long_tokens: int
    reasoning_tokens: int
    service_tier: str
    stated_dollars: float | None
    upstream: str
    cache_seconds: int | None
    policy: str
    fixed_tokens: int
    scale: float
    fallback: str
    agent: str
    conversation: str
    role: str
    unmanaged: str
    unanswered: bool
    cause: str
    message: str
    explanation: str
    failed: bool


class EventInfo(EventFields):
    """A stored event, with its number in the store and its session's key and name."""

    number: int
    session: str
    name: str


class EventPage(TypedDict):
    """A page of a session's events, oldest first."""

    events: list[EventInfo]
    next: str | None


class CheckpointInfo(TypedDict):
    """When and why a checkpoint was made, without its text. `messages` is the length of the history that it read."""

    id: str
    created: float
    messages: int
    actions: list[str]
    trigger: str
    tokens_before: int
    tokens_after: int


class HandoffPartInfo(TypedDict):
    """One section of a handoff."""

    name: str
    tokens: int
    text: str


class HandoffInfo(TypedDict):
    """A handoff. The model saw the texts of its parts, with an empty line between each part and the next."""

    tokens: int
    images: int
    summarised_messages: int
    parts: list[HandoffPartInfo]


class MessageTreatmentInfo(TypedDict):
    """The fields of a `MessageTreatment`, which documents them, with the reference that recalls the message."""

    reference: str
    index: int
    treatment: str
    role: str
    tool: str
    subject: str
    tokens: int
    shown: int


class RecalledTextInfo(TypedDict):
    """Text that a recall added to the message that has this reference."""

    reference: str
    text: str


class CheckpointDetail(CheckpointInfo):
    """A checkpoint with its text. `handoff` is None until the first compaction."""

    budget: int | None
    folded_messages: int
    edited_messages: int
    handoff: HandoffInfo | None
    contents: list[MessageTreatmentInfo]
    recalled: list[RecalledTextInfo]


class SessionDetail(SessionInfo):
    """One session in full. The main thread comes first, and unfinished calls and checkpoints are oldest first."""

    totals: SessionTotals
    conversations: list[ThreadInfo]
    unfinished: list[EventFields]
    checkpoints: list[CheckpointInfo]
