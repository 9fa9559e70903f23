"""Who said what in a message. See docs/provenance.md.

Agents put far more than a person's words under the user role, and some of a person's words into tool results. Each
part is judged once, by its role, its place in its step, the tool that it answers and the agent's profile.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from onward.agents.profile import HarnessMarkers, Profile, search_any
from onward.analysis.provenance import notices
from onward.analysis.provenance.model import (
    CONTEXT_CHARACTERS,
    OUTPUT,
    UNCLEAR,
    WITH_OUTPUT,
    Authorship,
    Finding,
    foreign,
)
from onward.analysis.provenance.tool_results import (
    QUESTION_CHARACTERS,
    REMINDER_CHARACTERS,
    REPLY_CHARACTERS,
    of_result,
)
from onward.analysis.provenance.user_text import Place, of_text
from onward.analysis.text.truncation import keep_ends
from onward.history.message import Message, Part, PartKind, Role

# Names of parts whose author the wire format shows.
SUB_AGENT_REPORT = "report"  # a text that a sub-agent sent to its parent
VERDICT = "mcp_approval_response"  # the user's decision on a call: `failed` if it refuses, with the reason as `text`


@dataclass(frozen=True, slots=True)
class Provenance:
    words: str = ""  # the person's, verbatim, after any label that they need: a speaker, a question, a doubt
    authorship: Authorship = Authorship.NONE
    notices: Mapping[str, str] = field(default_factory=dict)  # standing text, by what it is about
    summary: str = ""  # the client's own compaction
    outputs: tuple[int, ...] = ()  # text parts that are the output of a tool
    kept: Mapping[int, str] = field(default_factory=dict)  # what each of those must still show when it is pruned
    template: str = ""  # what a slash command expanded to
    template_parts: tuple[int, ...] = ()  # those that hold nothing else

    @property
    def is_request(self) -> bool:
        """A turn of the person's own, rather than an aside."""
        return self.authorship is Authorship.REQUEST


NOBODY = Provenance()


def classify_step(messages: Sequence[Message], profile: Profile, is_opening: bool) -> list[Provenance]:
    """For a reply and all up to the next, or for the messages before the first."""
    key = (classify_step, profile, is_opening, *(message.digest for message in messages))
    if key not in messages[-1].memo:
        messages[-1].memo[key] = list(_of_step(messages, profile, is_opening))
    found: list[Provenance] = messages[-1].memo[key]
    return found


def _of_step(messages: Sequence[Message], profile: Profile, is_opening: bool) -> Iterator[Provenance]:
    calls = {part.call_id: part for message in messages for part in message.parts_of(PartKind.TOOL_CALL)}
    answers = [message for message in messages if message.role in (Role.USER, Role.TOOL)]
    texts = ["", *(part.text for message in answers for part in message.parts_of(PartKind.TEXT)), ""]
    neighbours = zip(texts, texts[2:], strict=False)
    follows_result = False
    for message in messages:
        if message.role is Role.ASSISTANT:
            yield NOBODY
        elif message.role is Role.SYSTEM:
            yield _of_system(message, profile.markers)
        elif verdict := next((part for part in message.parts_of(PartKind.OPAQUE) if part.name == VERDICT), None):
            asked = (
                part.text
                for each in messages
                for part in each.parts_of(PartKind.OPAQUE)
                if part.provides_id == verdict.requires_id
            )
            yield _combined(message, {0: _of_verdict(verdict, next(asked, verdict.requires_id))}, follows_result)
        else:
            findings = _findings(message, calls, neighbours, profile, is_opening)
            yield _combined(message, findings, follows_result)
        follows_result = message.role is Role.TOOL


def _of_system(message: Message, marks: HarnessMarkers) -> Provenance:
    """Notices, but for what a person typed while the agent worked, which some harnesses pass on in this role."""
    words, found = [], {}
    for text in (part.text for part in message.parts_of(PartKind.TEXT) if part.text.strip()):
        if relayed := search_any(marks.relayed_user_text, text[: notices.TOPIC_CHARACTERS]):
            words.append(text[relayed.end() :].strip())
        elif file := search_any(
            marks.attached_files, text
        ):  # nothing shows where the file ends, and other notices may follow
            text = text[: file.start()] + UNCLEAR + foreign(text[file.start() :], REMINDER_CHARACTERS)
            found[text] = text
        else:
            found[notices.system_topic(text, marks)] = text
    return Provenance("\n".join(words), Authorship.ASIDE if words else Authorship.NONE, found)


def _of_verdict(verdict: Part, about: str) -> Finding:
    """A bare approval is spent once the call has run."""
    said = f"(The user {'refused' if verdict.failed else 'allowed'} this call: {foreign(about, QUESTION_CHARACTERS)})"
    return Finding(Authorship.ASIDE, f"{said}\n{verdict.text}".strip()) if verdict.failed or verdict.text else Finding()


def _findings(
    message: Message,
    calls: dict[str | None, Part],
    neighbours: Iterator[tuple[str, str]],
    profile: Profile,
    is_opening: bool,
) -> dict[int, Finding]:
    found: dict[int, Finding] = {}
    is_flagged = follows_output = False
    for number, part in enumerate(message.parts):
        if part.kind is PartKind.TOOL_RESULT:
            is_flagged = part.failed
        if part.kind is not PartKind.TEXT:
            continue
        before, after = next(neighbours)
        if part.name == SUB_AGENT_REPORT:
            found[number] = Finding(quote=part.text, is_output=True)
        elif part.call_id is None and message.role is Role.USER:
            found[number] = of_text(part.text, Place(is_opening, before, after, follows_output), profile)
            follows_output = follows_output or found[number].is_output
        else:
            call = calls.get(part.call_id)
            found[number] = of_result(part.text, call, is_flagged, profile) if call else OUTPUT
    return found


def _combined(message: Message, findings: dict[int, Finding], follows_result: bool) -> Provenance:
    found = findings.values()
    outputs = tuple(number for number, each in findings.items() if each.is_output)
    voice = max((each.voice for each in found), default=Authorship.NONE)
    words = _words(message, list(found)) if voice else ""
    # In a format whose results cannot hold an image, a tool's comes in a user message straight after.
    has_image = any(part.kind is PartKind.IMAGE and part.call_id is None for part in message.parts)
    if has_image and not (outputs or message.parts_of(PartKind.TOOL_RESULT) or (follows_result and not words)):
        voice = Authorship.REQUEST
    return Provenance(
        words,
        voice,
        {topic: text for each in found for topic, text in each.notices},
        "\n".join(each.summary for each in found if each.summary),
        outputs,
        {number: kept for number in outputs if (kept := _kept(findings[number]))},
        "\n".join(each.template for each in found if each.template),
        tuple(number for number, each in findings.items() if each.template and not (each.voice or each.notices)),
    )


def _words(message: Message, found: list[Finding]) -> str:
    """Output that the words come with is quoted in brief, since they are often about it."""
    outputs = [each for each in found if each.is_output and each.quote and not each.voice]
    quotes = (foreign(each.quote, CONTEXT_CHARACTERS) if each in outputs else each.quote for each in found)
    speaker = f"({message.speaker} wrote:) " if message.speaker else ""
    return (WITH_OUTPUT if outputs else "") + speaker + "\n".join(filter(None, quotes))


def _kept(output: Finding) -> str:
    words = keep_ends(output.quote, REPLY_CHARACTERS) if output.voice else ""
    return "\n".join(filter(None, [words, *(text for _, text in output.notices)]))
