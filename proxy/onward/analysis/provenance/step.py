"""Classifies the messages of one step, by classifying each text part and combining the parts of each message."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

from onward.agents.profile import HarnessMarkers, Profile, search_any
from onward.analysis.provenance.model import (
    MAX_ANSWER_CHARACTERS,
    MAX_CONTEXT_CHARACTERS,
    MAX_REMINDER_CHARACTERS,
    PLAIN_OUTPUT,
    WITH_OUTPUT_LABEL,
    Authorship,
    PartProvenance,
    Provenance,
    describe_decision,
    quote_as_unclear,
    quote_untrusted,
)
from onward.analysis.provenance.notices import TOPIC_SEARCH_CHARACTERS, system_message_topic
from onward.analysis.provenance.tool_results import classify_tool_result
from onward.analysis.provenance.user_text import TextContext, classify_user_text
from onward.analysis.text.truncation import join_nonempty, keep_ends
from onward.history.memo import memoize
from onward.history.message import Message, Part, PartKind, Role

# The `name` of a text part that a sub-agent sent to its parent.
SUB_AGENT_REPORT = "report"
# The `name` of a part with the user's decision on a tool call. It has `failed` for a denial, and the reason as `text`.
APPROVAL_RESPONSE = "mcp_approval_response"


def classify_step(messages: Sequence[Message], profile: Profile, is_opening: bool) -> list[Provenance]:
    """Return the provenance of each message of a step, or of the *opening*: the messages before the first reply."""
    digests = tuple(message.digest for message in messages)
    return _classify_step(messages[-1], digests, profile, is_opening, messages=messages)


@memoize
def _classify_step(
    last_message: Message,
    digests: tuple[bytes, ...],
    profile: Profile,
    is_opening: bool,
    *,
    messages: Sequence[Message],
) -> list[Provenance]:
    """Classify a step. The result is cached on the step's last message, under the digests of all its messages."""
    tool_calls = {part.call_id: part for message in messages for part in message.parts_of(PartKind.TOOL_CALL)}
    neighbours = _iter_neighbouring_texts(messages)
    provenances = []
    follows_tool_message = False
    for message in messages:
        if message.role is Role.ASSISTANT:
            provenances.append(_classify_reply(message))
        elif message.role is Role.SYSTEM:
            provenances.append(_classify_system_message(message, profile.markers))
        else:
            parts = _classify_approval_response(message, messages)
            if not parts:
                parts = _classify_text_parts(message, tool_calls, neighbours, profile, is_opening)
            provenances.append(_combine_parts(message, parts, follows_tool_message))
        follows_tool_message = message.role is Role.TOOL
    return provenances


def _classify_reply(message: Message) -> Provenance:
    """Classify an assistant message. All of it is the assistant's, except the results of hosted tools."""
    outputs = [index for index, part in enumerate(message.parts) if part.is_hosted and part.kind is PartKind.TEXT]
    return _plain_output_provenance(tuple(outputs))


def _iter_neighbouring_texts(messages: Sequence[Message]) -> Iterator[tuple[str, str]]:
    """Yield the previous and the next text for each text part of the user and tool messages, in order."""
    client_messages = [message for message in messages if message.role in (Role.USER, Role.TOOL)]
    texts = [part.text for message in client_messages for part in message.parts_of(PartKind.TEXT)]
    return zip(["", *texts], [*texts[1:], ""], strict=False)


def _classify_system_message(message: Message, markers: HarnessMarkers) -> Provenance:
    """Classify a system message as notices. Some harnesses also use it for what a person typed during a turn."""
    typed_texts = []
    notices = {}
    for part in message.parts_of(PartKind.TEXT):
        text = part.text
        if not text.strip():
            continue
        if introduction := search_any(markers.relayed_user_text, text[:TOPIC_SEARCH_CHARACTERS]):
            typed_texts.append(text[introduction.end() :].strip())
        elif attachment := search_any(markers.attached_files, text):
            # Nothing shows where the file ends, and other notices may follow it, so all the rest is unclear.
            file_start = attachment.start()
            text = text[:file_start] + quote_as_unclear(text[file_start:], MAX_REMINDER_CHARACTERS)
            notices[text] = text
        else:
            notices[system_message_topic(text, markers)] = text
    authorship = Authorship.ASIDE if typed_texts else Authorship.NONE
    return Provenance("\n".join(typed_texts), authorship, notices)


def _classify_approval_response(message: Message, step: Sequence[Message]) -> dict[int, PartProvenance]:
    """Classify a message that holds the user's decision on a tool call. Return nothing for any other message."""
    response = next((part for part in message.parts_of(PartKind.OPAQUE) if part.name == APPROVAL_RESPONSE), None)
    if response is None:
        return {}
    if not response.failed and not response.text:
        return {0: PartProvenance()}  # A bare approval means nothing once the tool call has run.
    opaque_parts = (part for other in step for part in other.parts_of(PartKind.OPAQUE))
    approval_requests = (part.text for part in opaque_parts if part.provides_id == response.requires_id)
    label = describe_decision(next(approval_requests, response.requires_id), is_denied=response.failed)
    return {0: PartProvenance(Authorship.ASIDE, f"{label}\n{response.text}".strip())}


def _classify_text_parts(
    message: Message,
    tool_calls: dict[str | None, Part],
    neighbours: Iterator[tuple[str, str]],
    profile: Profile,
    is_opening: bool,
) -> dict[int, PartProvenance]:
    """Classify each text part of a user or tool message, by its index. One item of `neighbours` is used for each."""
    classified: dict[int, PartProvenance] = {}
    is_flagged = False
    follows_output = False
    for part_index, part in enumerate(message.parts):
        if part.kind is PartKind.TOOL_RESULT:
            is_flagged = part.failed
        if part.kind is not PartKind.TEXT:
            continue
        previous_text, next_text = next(neighbours)
        if part.name == SUB_AGENT_REPORT:
            provenance = PartProvenance(quote=part.text, is_output=True)
        elif part.call_id is None and message.role is Role.USER:
            context = TextContext(is_opening, previous_text, next_text, follows_output)
            provenance = classify_user_text(part.text, context, profile)
            follows_output = follows_output or provenance.is_output
        elif part.call_id in tool_calls and not part.is_hosted:
            provenance = classify_tool_result(part.text, tool_calls[part.call_id], is_flagged, profile)
        else:
            provenance = PLAIN_OUTPUT
        classified[part_index] = provenance
    return classified


def _combine_parts(message: Message, parts: dict[int, PartProvenance], follows_tool_message: bool) -> Provenance:
    if parts and all(part is PLAIN_OUTPUT for part in parts.values()):  # This is true of nearly every tool result.
        return _plain_output_provenance(tuple(parts))

    outputs = tuple(part_index for part_index, part in parts.items() if part.is_output)
    authorship = max((part.authorship for part in parts.values()), default=Authorship.NONE)
    user_text = _join_quotes(message, list(parts.values())) if authorship else ""

    if any(part.attachment_kind and part.call_id is None for part in message.parts):
        # In an API whose results cannot hold an image, a tool's image comes in a user message straight after.
        is_after_result = follows_tool_message and not user_text
        is_from_tool = outputs or message.parts_of(PartKind.TOOL_RESULT) or is_after_result
        if not is_from_tool:
            authorship = Authorship.REQUEST

    protected_texts = {part_index: _protected_text(parts[part_index]) for part_index in outputs}
    return Provenance(
        user_text=user_text,
        authorship=authorship,
        notices={topic: text for part in parts.values() for topic, text in part.notices},
        summary=join_nonempty("\n", (part.summary for part in parts.values())),
        outputs=outputs,
        protected_text={part_index: text for part_index, text in protected_texts.items() if text},
        template=join_nonempty("\n", (part.template for part in parts.values())),
        template_parts=tuple(part_index for part_index, part in parts.items() if _is_only_template(part)),
    )


@functools.lru_cache(maxsize=64)
def _plain_output_provenance(outputs: tuple[int, ...]) -> Provenance:
    return Provenance(outputs=outputs)


def _join_quotes(message: Message, parts: list[PartProvenance]) -> str:
    """Join the user's words in a message. Output that comes with them is quoted briefly, as they often refer to it."""
    label = ""
    quotes = []
    for part in parts:
        if part.is_output and part.quote and not part.authorship:
            label = WITH_OUTPUT_LABEL
            quotes.append(quote_untrusted(part.quote, MAX_CONTEXT_CHARACTERS))
        else:
            quotes.append(part.quote)
    if message.speaker:
        label += f"({message.speaker} wrote:) "
    return label + join_nonempty("\n", quotes)


def _protected_text(output: PartProvenance) -> str:
    user_text = keep_ends(output.quote, MAX_ANSWER_CHARACTERS) if output.authorship else ""
    return join_nonempty("\n", [user_text, *(text for _, text in output.notices)])


def _is_only_template(part: PartProvenance) -> bool:
    return bool(part.template) and not part.authorship and not part.notices
