"""The message model that every API's wire format is read into.

An adapter flattens a wire message into a sequence of parts. A tool result becomes a TOOL_RESULT part followed by its
content, which is TEXT and IMAGE parts with the same `call_id`. Checkpoints refer to parts by position, so the order in
which an adapter lists them is a stored format.

A *hosted* tool is one that the provider runs. Its call is a TOOL_CALL part, and its result is a single TEXT part with
the same `call_id`, as a rule in the assistant's own message. Both can be read and quoted like any others. The provider
pairs them itself and may have signed or encrypted them, so a view shows them unchanged or not at all.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum

import msgspec

from onward.history.memo import Memo

# A function that returns the number of tokens in a text.
TokenCounter = Callable[[str], int]

# The `provides_id` of an unresolved `item_reference`. Only the provider knows which tool call or tool result it stands
# for.
ANY_STORED_ITEM = "*"
# In `cites` and `citable_as`, a source that is cited by its position among the sources in the request.
BY_POSITION = "#"

# The `name` of a REASONING part that is a whole message. Its `provides_id` is the item's id, if it has one.
REASONING_ITEM = "reasoning"
# The `name` of a PINNED part with the provider's own compaction. The provider may or may not read what precedes it.
PROVIDER_SUMMARY = "compaction"
# The `name` of a PINNED part with a compaction by the provider that failed, and so has no effect.
FAILED_COMPACTION = "failed_compaction"


class Role(StrEnum):
    """The role under which a message was sent. A USER message may also hold tool results; a TOOL message only those."""

    SYSTEM = "system"
    USER = "user"
    ASSISTANT = "assistant"
    TOOL = "tool"


class PartKind(StrEnum):
    """What a part of a message holds. The values go into stored hashes.

    Attributes:
        TEXT: Text that the message's author wrote, or the text of a tool result.
        IMAGE: An image or another attachment. The part's `label` says what it is, and a text document has `text`.
        TOOL_CALL: A tool call. The part's `text` is the arguments: JSON as a rule, and free text for some tools.
        TOOL_RESULT: The start of a tool result, whose content is in the parts that follow.
        REASONING: The model's reasoning.
        SIGNED_REASONING: Reasoning that is valid only behind the exact prefix that it was written after.
        OPAQUE: Content that Onward does not understand, and carries along.
        PINNED: Content that is never compacted, such as tool definitions or the provider's own compaction.
        CLOSING: An instruction to the provider that must come last in the request.
        RESET: Pinned content after which the provider ignores everything earlier.
        CONFIG: Content that takes effect from its position onward, such as a tool that a search found. The part's
            `provides_id` names what it sets.
    """

    TEXT = "text"
    IMAGE = "image"
    TOOL_CALL = "call"
    TOOL_RESULT = "result"
    REASONING = "thought"
    SIGNED_REASONING = "signed"
    OPAQUE = "opaque"
    PINNED = "pinned"
    CLOSING = "closing"
    RESET = "reset"
    CONFIG = "state"


class AttachmentKind(StrEnum):
    """What an attachment is. The values are the words that its label uses. FILE is a file of any other type."""

    IMAGE = "image"
    PDF = "PDF"
    DOCUMENT = "document"
    SEARCH_RESULT = "search result"
    AUDIO = "audio"
    VIDEO = "video"
    FILE = "file"


class Timing(StrEnum):
    """When a tool call must be answered, and when a tool result may arrive.

    Attributes:
        IMMEDIATE: The usual rule, which is exactly one result directly after the tool call.
        OPEN: A tool call that may stay unanswered, or a result that leaves its tool call open for more results.
        ANY_TIME: A result that may come at any time after its tool call, and more than once.
        UNSOLICITED: A result that needs no tool call.
    """

    IMMEDIATE = "prompt"
    OPEN = "open"
    ANY_TIME = "free"
    UNSOLICITED = "unasked"


@dataclass(frozen=True, slots=True)
class ConfigChange:
    """What a CONFIG part does to the configuration. Each key holds until a later part has the same key.

    Attributes:
        sets: The settings that the part sets, and the tools that it enables.
        revokes: The tools that the part disables.
        defines: The definitions that the part gives, which a later change may enable again by reference.
    """

    sets: frozenset[str] = frozenset()
    revokes: frozenset[str] = frozenset()
    defines: frozenset[str] = frozenset()


class Part(msgspec.Struct, frozen=True):
    """One text, image, tool call, tool result or piece of reasoning in a message.

    A history has very many parts, and a frozen dataclass with so many fields takes ten times as long to build.
    Copy a part with `msgspec.structs.replace`, since `dataclasses.replace` refuses it.

    Attributes:
        kind: What the part holds.
        text: The part's text, or a tool call's arguments.
        tokens: The part's size by Onward's own count.
        call_id: The id of the tool call that the part is, answers, or is result content for.
        name: The tool's name on a tool call, and on a tool result that may lack an id. The wire format's type on an
            OPAQUE or CONFIG part.
        failed: Whether this tool result is flagged as an error.
        wire_bytes: The size of an image on the wire.
        path: Where in the wire message the adapter found the part. Only that adapter can interpret it.
        timing: When this tool call must be answered, or when this tool result may arrive.
        sent_call_id: Set on a tool result that is a whole message and may be paired by order. It is the `call_id` that
            the adapter gave, which pairing may replace.
        provides_id: An id by which later parts may refer to this part. A tool call uses `call_id` instead.
        requires_id: The id of an earlier part without which this part is invalid. A tool result uses `call_id` instead.
        is_required: Whether only another image can replace this image, as with a computer tool's screenshot.
        change: What a CONFIG part does, if the client uses it to change the configuration.
        needs_reasoning: Whether the provider rejects this part without the reasoning items of the same reply.
        cites: The sources that the part cites, each a URL or BY_POSITION.
        citable_as: The sources that the part holds, in the same form as `cites`.
        is_hosted: Whether the part is the call or the result of a tool that the provider runs.
        is_reasoning_summary: Whether the text is the provider's summary of reasoning. Reasoning itself is not quoted.
        attachment_kind: What an attachment is, or None for any other part.
        label: What an attachment is and what it is called, such as `[PDF: lease.pdf]`.
    """

    kind: PartKind
    text: str = ""
    tokens: int = 0
    call_id: str | None = None
    name: str = ""
    failed: bool = False
    wire_bytes: int = 0
    path: tuple[str | int, ...] = ()
    timing: Timing = Timing.IMMEDIATE
    sent_call_id: str = ""
    provides_id: str = ""
    requires_id: str = ""
    is_required: bool = False
    change: ConfigChange | None = None
    needs_reasoning: bool = False
    cites: tuple[str, ...] = ()
    citable_as: tuple[str, ...] = ()
    is_hosted: bool = False
    is_reasoning_summary: bool = False
    attachment_kind: AttachmentKind | None = None
    label: str = ""

    @property
    def readable_text(self) -> str:
        """The part's text, under its label if it is an attachment."""
        if self.label and self.text:
            return f"{self.label}\n{self.text}"
        return self.label or self.text

    @property
    def is_document(self) -> bool:
        """Whether the part is an attachment that holds text, such as a text file or a search result."""
        return bool(self.label and self.text)

    @property
    def is_client_tool_call(self) -> bool:
        """Whether the part is a tool call that the client has to answer."""
        return self.kind is PartKind.TOOL_CALL and not self.is_hosted

    @property
    def hashed_outline(self) -> tuple[str, str | None, str]:
        """The kind, call id and text that stand for the part in a masked digest, which is a stored format.

        That format has hosted parts as opaque, and has no text for them, for documents or for tool results.
        """
        if self.is_hosted:
            return PartKind.OPAQUE.value, None, ""
        has_text = self.call_id is None and not self.label
        return self.kind.value, self.call_id, self.text if has_text else ""

    @property
    def dependency_id(self) -> str | None:
        """The id of the earlier part that this part needs, which for a tool result is its tool call."""
        return self.call_id if self.kind is PartKind.TOOL_RESULT else self.requires_id

    @property
    def is_attachment(self) -> bool:
        """Whether the part is an image, or a block of an unknown type, that is not inside a tool result."""
        return self.kind in (PartKind.IMAGE, PartKind.OPAQUE) and self.call_id is None


@dataclass(frozen=True, slots=True, eq=False)
class Message:
    """One message of a history.

    Attributes:
        role: The role under which the client sent the message.
        parts: The message's content, in the order that its adapter defines.
        digest: A hash of the message's content, which is a stored format.
        tokens: The message's size by Onward's own count, including its framing.
        wire_bytes: The message's size on the wire.
        continues_reply: Whether the message continues the assistant message before it, in an API that splits one
            reply into several items.
        cache_ttl_seconds: The lifetime that the message's prompt-cache breakpoint asks for, or 0 if it has none.
        speaker: Who wrote a user message, if the message says so: a member of a group chat, or another agent.
        declared_tools: The names of the tools that the message declares.
        release1_digest: The digest as release 1 computed it, or empty if that is the same as `digest`.
        reference_id: If the client sent only a reference to an item that the provider stores, that item's id. A view
            can show such a message or leave it out, but cannot edit it.
        memo: Values that `memoize` has cached on the message.
    """

    role: Role
    parts: tuple[Part, ...]
    digest: bytes = b""
    tokens: int = 0
    wire_bytes: int = 0
    continues_reply: bool = False
    cache_ttl_seconds: int = 0
    speaker: str = ""
    declared_tools: tuple[str, ...] = ()
    release1_digest: bytes = b""
    reference_id: str = ""
    memo: Memo = field(default_factory=dict, repr=False)

    def parts_of(self, kind: PartKind) -> list[Part]:
        """Return the parts of one kind, in order."""
        return [part for part in self.parts if part.kind is kind]

    @property
    def calls_client_tools(self) -> bool:
        """Whether the message has a tool call that the client has to answer."""
        return any(part.is_client_tool_call for part in self.parts)

    @property
    def text(self) -> str:
        """The text that the message's author wrote, without tool calls, tool results or reasoning."""
        return "\n".join(part.text for part in self.parts if part.kind is PartKind.TEXT and part.call_id is None)

    def result_text(self, call_id: str | None) -> str:
        """Return the text of this message's result for one tool call."""
        return "\n".join(part.text for part in self.parts if part.kind is PartKind.TEXT and part.call_id == call_id)
