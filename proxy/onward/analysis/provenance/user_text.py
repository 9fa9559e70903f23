"""Classifies a text under the user role. It is the user's, unless the agent's profile knows it as the harness's.

A harness marks its own text in two ways: by how a whole text opens, or by wrapping a *block* in a known tag, such as
`<system-reminder>`. One text may mix such blocks with what the person typed.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from onward.agents.profile import HarnessMarkers, Profile, match_start, matches_end, search_any
from onward.analysis.provenance.model import MAX_CONTEXT_CHARACTERS, Authorship, PartProvenance, quote_untrusted
from onward.analysis.provenance.notices import TOPIC_SEARCH_CHARACTERS, is_short_lived, reminder_topic
from onward.analysis.provenance.returned_handoff import HANDOFF_OPENING, classify_returned_handoff
from onward.analysis.provenance.tool_results import classify_tool_result
from onward.analysis.text.truncation import join_nonempty
from onward.history.message import Part, PartKind

# A tag with at most this much indentation before it still begins its line.
MAX_INDENT_CHARACTERS = 40

# People type these to any agent to make it go on. They are kept, but never count as a new request.
_COMMON_NUDGES = (r"(?i:(?:please )?(?:continue|go on)\W{0,3}$)", r"继续\W?$")
_LINE_END_OR_TAG = re.compile(r"[ \t\r]{0,40}(?:\n|<|\Z)")


@dataclass(frozen=True, slots=True)
class TextContext:
    """Where a text stands among the texts between two replies.

    Attributes:
        is_opening: Whether it comes before the first reply. Nothing has happened by then, so any reminder is context.
        previous_text: The text before it, or "" if there is none.
        next_text: The text after it, or "" if there is none.
        follows_output: Whether an earlier part of the same message is a tool's output.
    """

    is_opening: bool
    previous_text: str
    next_text: str
    follows_output: bool


def classify_user_text(text: str, context: TextContext, profile: Profile) -> PartProvenance:
    """Classify one text part of a user message that is not part of a native tool result."""
    markers = profile.markers
    previous_text = context.previous_text
    if context.is_opening and text.startswith(HANDOFF_OPENING):
        return classify_returned_handoff(text)
    if context.follows_output:
        heading = match_start(markers.headings, previous_text)
        if heading and not previous_text[heading.end() :].strip():  # The heading has a part to itself.
            return _classify_result_under_heading(heading, text, text, profile)
    if heading := match_start(markers.headings, text):
        return _classify_result_under_heading(heading, text[heading.end() :], text, profile)
    if match_start(markers.user_replies, text):
        return _classify_mixed_text(text, context, markers)

    opens_with_block = bool(markers.opening_tag_pattern.match(text[:TOPIC_SEARCH_CHARACTERS].lstrip()))
    # A harness that marks a person's words among its results would have marked these.
    continues_output = context.follows_output and bool(markers.user_replies) and not opens_with_block
    if continues_output or match_start(markers.outputs, text) or matches_end(markers.output_ends, text):
        return PartProvenance(quote=text, is_output=True)
    if context.is_opening and match_start(markers.summaries, text):
        return PartProvenance(summary=text)
    if not opens_with_block and match_start(markers.expanded_commands, previous_text):
        return PartProvenance(template=text)
    if not opens_with_block and match_start(markers.skill_launches, previous_text):
        return PartProvenance(notices=((previous_text[:TOPIC_SEARCH_CHARACTERS], text),))
    if opening := match_start(markers.instructions, text):
        return _classify_instructions(opening[0].strip(), text, context, markers)
    return _classify_mixed_text(text, context, markers)


def _classify_result_under_heading(
    heading: re.Match[str], result: str, whole_text: str, profile: Profile
) -> PartProvenance:
    """Classify a tool result that the harness sends as text, under a heading that names the tool."""
    tool_name = heading[heading.lastindex] if heading.lastindex else ""
    tool_call = Part(PartKind.TOOL_CALL, "{}", name=tool_name)
    provenance = classify_tool_result(result, tool_call, is_flagged=False, profile=profile)
    if provenance.authorship is Authorship.NONE:
        return PartProvenance(quote=whole_text, is_output=True)
    if provenance.authorship is Authorship.REQUEST:
        return replace(provenance, quote=whole_text)
    return provenance


def _classify_instructions(topic: str, text: str, context: TextContext, markers: HarnessMarkers) -> PartProvenance:
    """Classify a text that opens with a project's instructions, after which the person's words may follow."""
    closing = search_any(markers.instructions_ends, text)
    end = closing.end() if closing else len(text)
    rest = _classify_mixed_text(text[end:], context, markers)
    return replace(rest, notices=((topic, text[:end]), *rest.notices))


def _classify_mixed_text(text: str, context: TextContext, markers: HarnessMarkers) -> PartProvenance:
    """Classify a text that may hold the harness's blocks among what the person typed."""
    blocks: list[PartProvenance] = []
    typed_pieces = []
    quoted_pieces = []
    position = 0
    for opening_tag, end in _find_blocks(text, markers):
        typed_before = text[position : opening_tag.start()]
        block = _classify_block(opening_tag, text[opening_tag.start() : end], context, markers)
        blocks.append(block)
        typed_pieces.append(typed_before)
        quoted_pieces += [typed_before, block.quote]
        position = end

    typed = text
    quote = text
    if blocks:
        typed = "".join([*typed_pieces, text[position:]])
        quote = "".join([*quoted_pieces, text[position:]]).strip()
    typed_authorship = _typed_authorship(_strip_query_tag(typed, markers), markers)
    return PartProvenance(
        authorship=max([typed_authorship, *(block.authorship for block in blocks)]),
        quote=_strip_query_tag(quote, markers) if quote.strip() else "",
        notices=tuple(notice for block in blocks for notice in block.notices),
        summary="".join(block.summary for block in blocks),
        template=join_nonempty("\n", (block.template for block in blocks)),
    )


def _typed_authorship(typed: str, markers: HarnessMarkers) -> Authorship:
    if not typed.strip() or match_start(markers.noise, typed):
        return Authorship.NONE
    if match_start((*_COMMON_NUDGES, *markers.nudges), typed):
        return Authorship.ASIDE
    return Authorship.REQUEST


def _strip_query_tag(text: str, markers: HarnessMarkers) -> str:
    """Return a text without the tag in which some harnesses wrap all that the person typed."""
    for tag in markers.query_tags:
        stripped = text.strip()
        if stripped.startswith(f"<{tag}>") and stripped.endswith(f"</{tag}>"):
            return stripped.removeprefix(f"<{tag}>").removesuffix(f"</{tag}>").strip()
    return text


def _classify_block(
    opening_tag: re.Match[str], block: str, context: TextContext, markers: HarnessMarkers
) -> PartProvenance:
    tag = opening_tag[1]
    content = block[len(opening_tag[0]) : -len(f"</{tag}>")]
    if tag in markers.command_tags:
        is_local = _is_local_command(opening_tag.string, context, markers)
        return PartProvenance(Authorship.NONE if is_local else Authorship.REQUEST, block)
    if tag in markers.argument_tags:
        return PartProvenance(Authorship.ASIDE if content.strip() else Authorship.NONE, block)
    if tag in markers.event_tags:
        return PartProvenance(quote=f"{opening_tag[0]}{quote_untrusted(content, MAX_CONTEXT_CHARACTERS)}</{tag}>")
    if tag in markers.template_tags:
        has_attributes = bool(opening_tag[2])
        if has_attributes:  # The tag names the command, and so stands for what the person typed.
            return PartProvenance(Authorship.REQUEST, opening_tag[0], template=block)
        return PartProvenance(template=block)
    if tag in markers.summary_tags:
        return PartProvenance(summary=content)
    if tag in markers.standing_tags:
        distinguishing_length = dict(markers.distinct_tags).get(tag, 0)
        return PartProvenance(notices=((opening_tag[0] + content[:distinguishing_length], block),))
    return _classify_reminder(block, content, context, markers)


def _is_local_command(text: str, context: TextContext, markers: HarnessMarkers) -> bool:
    """Return whether the slash command in a text is one that the harness runs itself, asking nothing of the model."""
    if match_start(markers.expanded_commands, text):
        return False
    if any(match_start(markers.local_commands, other) for other in (context.previous_text, context.next_text)):
        return True
    return any(re.search(pattern, text) for pattern in markers.local_commands)


def _classify_reminder(block: str, content: str, context: TextContext, markers: HarnessMarkers) -> PartProvenance:
    if introduction := search_any(markers.relayed_user_text, content[:TOPIC_SEARCH_CHARACTERS]):
        typed = content[introduction.end() :]
        return PartProvenance(_typed_authorship(typed, markers), typed.strip())
    if topic := reminder_topic(content):
        return PartProvenance(notices=((topic, block),))
    if context.is_opening and not is_short_lived(content):
        return PartProvenance(notices=((content, block),))
    return PartProvenance()


def _find_blocks(text: str, markers: HarnessMarkers) -> Iterator[tuple[re.Match[str], int]]:
    """Yield the opening tag and the end of each closed block. A block in mid-sentence is only being quoted."""
    if not markers.tags:
        return
    previous_end = 0
    # The offset of each tag's next closing tag, or -1 if it has no more. One search serves every opening tag before
    # what it finds, which keeps the time linear.
    closing_offsets: dict[str, int] = {}
    for opening_tag in markers.opening_tag_pattern.finditer(text):
        tag = opening_tag[1]
        start = opening_tag.start()
        if start < previous_end or closing_offsets.get(tag, 0) < 0:
            continue
        stands_alone = start == previous_end or _begins_line(text, start)
        if not stands_alone and tag not in markers.inline_tags:
            continue
        if closing_offsets.get(tag, 0) < opening_tag.end():
            closing_offsets[tag] = _find_closing_tag(text, tag, opening_tag.end(), tag in markers.event_tags)
        if closing_offsets[tag] < 0:
            continue
        end = closing_offsets[tag] + len(f"</{tag}>")
        if stands_alone or _LINE_END_OR_TAG.match(text, end):
            previous_end = end
            yield opening_tag, end


def _begins_line(text: str, offset: int) -> bool:
    before = text[max(0, offset - MAX_INDENT_CHARACTERS) : offset].rstrip(" \t")
    return not before or before.endswith("\n")


def _find_closing_tag(text: str, tag: str, start: int, holds_output: bool) -> int:
    """Return the offset of a block's closing tag, or -1.

    A command's output may itself hold that tag, so its block ends at the last one before the next such block.
    """
    first_closing = text.find(f"</{tag}>", start)
    if first_closing < 0 or not holds_output:
        return first_closing
    next_block = text.find(f"\n<{tag}", first_closing)
    if next_block < 0:
        next_block = len(text)
    return text.rfind(f"</{tag}>", first_closing, next_block)
