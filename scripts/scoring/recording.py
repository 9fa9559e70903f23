"""A recorded conversation, in the one form that both replays play."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum
from urllib.parse import quote

from onward.json_codec import JsonObject


class NativeApi(StrEnum):
    """An API on which the timed replay can play a session. The values are the names of Onward's adapters."""

    MESSAGES = "messages"
    RESPONSES = "responses"


@dataclass(frozen=True, slots=True)
class RecordedCall:
    """One call, with the usage that the real provider reported.

    Attributes:
        index: The position of the call's reply among the recording's messages.
        second: The time of the call, counted from the session's first call.
        input: The tokens of the prompt, including those that were cached.
        cached: The tokens that the prompt cache served.
        output: The tokens of the reply.
    """

    index: int
    second: int
    input: int
    cached: int
    output: int


@dataclass(frozen=True, slots=True)
class Timeline:
    """What the timed replay needs to know about a session, besides its messages.

    Attributes:
        api: The API that the agent called.
        model: The model that the agent called.
        window: The context window that the agent worked in.
        cache_seconds: How long the provider kept a prompt in its cache.
        skew: The provider's tokens for each o200k token.
        unlogged_tokens: The size of the system prompt and tool descriptions that the log leaves out.
        calls: The calls before the agent first compacted its own history.
    """

    api: NativeApi
    model: str
    window: int
    cache_seconds: int
    skew: float
    unlogged_tokens: int
    calls: list[RecordedCall]


@dataclass(frozen=True, slots=True)
class Recording:
    """One conversation without branches. The agent made one call for each assistant message.

    Attributes:
        name: The name of the recording's row in a table of scores.
        messages: The messages in the Chat Completions format. An assistant message may also have `reasoning_content`,
            or the `signature_length` of reasoning that the provider hid.
        tools: The tool definitions, in the same format.
        user_indices: The positions of the messages that a person wrote. There is at least one.
        timeline: The times and the usage of the calls, or None if the source has none.
    """

    name: str
    messages: list[JsonObject]
    tools: list[JsonObject]
    user_indices: list[int]
    timeline: Timeline | None = None

    @property
    def session_id(self) -> str:
        """The name, in a form that a header can carry."""
        return quote(self.name, errors="replace")

    @property
    def reply_indices(self) -> list[int]:
        """The positions of the assistant's messages, from the user's first message onward."""
        positions = range(self.user_indices[0], len(self.messages))
        return [index for index in positions if self.messages[index]["role"] == "assistant"]
