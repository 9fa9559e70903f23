"""The JSON responses that this package builds itself. Their field names are a public format.

The types of sessions, events and checkpoints are in `store.queries.responses`, and those of bills are in `costs`. The
API's word for a thread is "conversation".
"""

from __future__ import annotations

from collections.abc import Mapping
from enum import StrEnum
from typing import Literal, NotRequired, TypedDict

from starlette.responses import Response

from onward.json_codec import encode_ascii


def json_response(content: Mapping[str, object], status: int = 200) -> Response:
    """Build a JSON response. It is in ASCII, which can hold the half surrogate pairs that a message may contain."""
    return Response(encode_ascii(content), status, media_type="application/json")


class ErrorDetail(TypedDict):
    """What went wrong, in words for the user."""

    message: str


class ErrorResponse(TypedDict):
    """The body of every error under /onward/."""

    error: ErrorDetail


class StatusResponse(TypedDict):
    """The reply to `GET status`.

    Attributes:
        signed_in: Whether the request bore the admin token.
        store: Whether the store can be used.
        fault: What is wrong with the store. This names the store, so only the admin is told.
    """

    signed_in: bool
    store: Literal["ok", "faulty"]
    fault: str | None


class UpstreamsResponse(TypedDict):
    """The reply to `GET upstreams`, which says where calls go. No URL has its query, which may hold a key.

    Attributes:
        upstream: The main upstream, if there is one.
        anthropic_upstream: The separate upstream for Anthropic's API, if there is one.
        routes: The upstream of each route, by name.
        policy: The policy for calls whose route sets none.
    """

    upstream: str | None
    anthropic_upstream: str | None
    routes: dict[str, str]
    policy: str


class ViewPassage(TypedDict):
    """One message of a view, or one section of its handoff, as text.

    Attributes:
        place: A message's reference, the name of a section of the handoff, "system", "restored" or empty.
        role: The role under which the model saw the text, or "hosted call" or "hosted result" for a provider's tool.
        tool: The names of the tools that the message calls or answers.
        treatment: A value of `Treatment`, "added" for text that is Onward's own, or "volatile".
        text: The text as the model saw it.
    """

    place: str
    role: str
    tool: str
    treatment: str
    text: str


class FullViewResponse(TypedDict):
    """The reply to `GET sessions/ID/view` when the call's history is in memory or recorded.

    Attributes:
        held: Always true, which tells this reply from a `PartialViewResponse`.
        at: When the call was made, in Unix seconds.
        unchanged: Whether the view was the client's own history.
        passages: The whole view, in order.
        records: The setting `record`.
    """

    held: Literal[True]
    at: float
    unchanged: bool
    passages: list[ViewPassage]
    records: bool


class PartialViewResponse(TypedDict):
    """The reply to `GET sessions/ID/view` when the view cannot be rebuilt.

    Attributes:
        held: Always false.
        is_temporary: Whether the call had no stored checkpoint. It is absent if the thread has made no call.
        stored: The passages that the call's checkpoint holds itself. It is absent in the same case.
        records: The setting `record`.
    """

    held: Literal[False]
    is_temporary: NotRequired[bool]
    stored: NotRequired[list[ViewPassage]]
    records: bool


class Visibility(StrEnum):
    """Whether the model could see a text on some call."""

    IN_VIEW = "in"
    OUT_OF_VIEW = "out"  # The history held the text, but the view did not.
    ABSENT = "absent"  # Not even the history held the text.
    UNKNOWN = "unknown"


class PassageMatch(TypedDict):
    """The first match of a text in one passage, whose `place` and `treatment` it repeats, with the text around it."""

    place: str
    treatment: str
    before: str
    match: str
    after: str


class CallSpan(TypedDict):
    """A run of consecutive calls on which a text had the same visibility.

    Attributes:
        state: That visibility.
        first: The number of the run's first call within its thread, counted from 1.
        last: The number of its last call.
        places: Where the text was in the view of the first call.
    """

    state: Visibility
    first: int
    last: int
    places: list[PassageMatch]


class UnsearchedContent(TypedDict):
    """Content that a search cannot read, such as a PDF, audio or encrypted reasoning.

    Attributes:
        name: What it is, in brackets, as a view's passage shows it.
        messages: The number of messages that hold content of this name.
        places: The references of the first few of them.
    """

    name: str
    messages: int
    places: list[str]


class SearchResponse(TypedDict):
    """The reply to `GET sessions/ID/search`.

    Attributes:
        spans: All the calls of the thread, oldest first.
        unsearched: The content of those calls that has no text to search.
        unknown_prompts: The number of calls whose system prompt could not be searched.
        unknown_volatile: The number of calls with a volatile message that could not be searched.
        records: The setting `record`.
    """

    spans: list[CallSpan]
    unsearched: list[UnsearchedContent]
    unknown_prompts: int
    unknown_volatile: int
    records: bool
