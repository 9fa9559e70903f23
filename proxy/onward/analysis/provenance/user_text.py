"""A text under the user role: the user's, unless this agent's profile knows it as the harness's."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from onward.agents.profile import HarnessMarkers, Profile, match_start, matches_end, search_any
from onward.analysis.provenance import notices
from onward.analysis.provenance.model import CONTEXT_CHARACTERS, Authorship, Finding, foreign
from onward.analysis.provenance.tool_results import of_result
from onward.history.message import Part, PartKind

_NUDGES = (r"(?i:(?:please )?(?:continue|go on)\W{0,3}$)", r"继续\W?$")  # people type these to any agent
_LINE_END = re.compile(r"[ \t\r]{0,40}(?:\n|<|\Z)")


@dataclass(frozen=True, slots=True)
class Place:
    """Where a text stands among those between two replies."""

    is_opening: bool  # before the first reply. Nothing has happened by then, so any reminder is context.
    before: str  # the text before it
    after: str
    follows_output: bool  # an earlier part of its own message is a tool's


def of_text(text: str, place: Place, profile: Profile) -> Finding:
    marks = profile.markers
    announced = place.follows_output and match_start(marks.headings, place.before)
    if announced and not place.before[announced.end() :].strip():
        return _headed(announced, text, text, profile)
    if heading := match_start(marks.headings, text):
        return _headed(heading, text[heading.end() :], text, profile)
    if match_start(marks.user_replies, text):
        return _mixed(text, place, marks)
    is_block = bool(marks.opening_tag_pattern.match(text[: notices.TOPIC_CHARACTERS].lstrip()))
    goes_on = (
        place.follows_output and bool(marks.user_replies) and not is_block
    )  # a person's words would bear their mark
    if goes_on or match_start(marks.outputs, text) or matches_end(marks.output_ends, text):
        return Finding(quote=text, is_output=True)
    if place.is_opening and match_start(marks.summaries, text):
        return Finding(summary=text)
    if not is_block and match_start(marks.expanded_commands, place.before):
        return Finding(template=text)
    if not is_block and match_start(marks.skill_launches, place.before):
        return Finding(notices=((place.before[: notices.TOPIC_CHARACTERS], text),))
    if opening := match_start(marks.instructions, text):
        closing = search_any(marks.instructions_ends, text)
        end = closing.end() if closing else len(text)
        rest = _mixed(text[end:], place, marks)
        return replace(rest, notices=((opening[0].strip(), text[:end]), *rest.notices))
    return _mixed(text, place, marks)


def _headed(heading: re.Match[str], result: str, text: str, profile: Profile) -> Finding:
    """A result that the harness sends as text, under a heading that names its tool."""
    tool = heading[heading.lastindex] if heading.lastindex else ""
    found = of_result(result, Part(PartKind.TOOL_CALL, "{}", name=tool), False, profile)
    if found.voice is Authorship.NONE:
        return Finding(quote=text, is_output=True)
    return replace(found, quote=text) if found.voice is Authorship.REQUEST else found


def _mixed(text: str, place: Place, marks: HarnessMarkers) -> Finding:
    """Text that may hold blocks which a harness wrote."""
    own, found, position = list[str](), list[Finding](), 0
    for opener, end in _blocks(text, marks):
        own.append(text[position : opener.start()])
        found += [Finding(quote=own[-1]), _block(opener, text[opener.start() : end], place, marks)]
        position = end
    typed = _unwrapped("".join([*own, text[position:]]), marks) if found else _unwrapped(text, marks)
    quote = "".join([*(each.quote for each in found), text[position:]]).strip() if found else text
    return Finding(
        max([_voice(typed, marks), *(each.voice for each in found)]),
        _unwrapped(quote, marks) if quote.strip() else "",
        tuple(notice for each in found for notice in each.notices),
        "".join(each.summary for each in found),
        "\n".join(each.template for each in found if each.template),
    )


def _voice(typed: str, marks: HarnessMarkers) -> Authorship:
    if not typed.strip() or match_start(marks.noise, typed):
        return Authorship.NONE
    return Authorship.ASIDE if match_start((*_NUDGES, *marks.nudges), typed) else Authorship.REQUEST


def _unwrapped(text: str, marks: HarnessMarkers) -> str:
    for tag in marks.query_tags:
        inside = text.strip()
        if inside.startswith(f"<{tag}>") and inside.endswith(f"</{tag}>"):
            return inside.removeprefix(f"<{tag}>").removesuffix(f"</{tag}>").strip()
    return text


def _block(opener: re.Match[str], block: str, place: Place, marks: HarnessMarkers) -> Finding:
    tag = opener[1]
    inside = block[len(opener[0]) : -len(tag) - 3]
    if tag in marks.command_tags:
        is_expanded = match_start(marks.expanded_commands, opener.string)
        is_local = any(match_start(marks.local_commands, text) for text in (place.before, place.after))
        is_local = is_local or any(re.search(pattern, opener.string) for pattern in marks.local_commands)
        return Finding(Authorship.NONE if is_local and not is_expanded else Authorship.REQUEST, block)
    if tag in marks.argument_tags:
        return Finding(Authorship.ASIDE if inside.strip() else Authorship.NONE, block)
    if tag in marks.event_tags:
        return Finding(quote=f"{opener[0]}{foreign(inside, CONTEXT_CHARACTERS)}</{tag}>")
    if tag in marks.template_tags:  # one with a name stands for the command that the person typed
        return Finding(Authorship.REQUEST, opener[0], template=block) if opener[2] else Finding(template=block)
    if tag in marks.summary_tags:
        return Finding(summary=inside)
    if tag in marks.standing_tags:
        return Finding(notices=((opener[0] + inside[: dict(marks.distinct_tags).get(tag, 0)], block),))
    if relayed := search_any(marks.relayed_user_text, inside[: notices.TOPIC_CHARACTERS]):
        return Finding(_voice(inside[relayed.end() :], marks), inside[relayed.end() :].strip())
    if topic := notices.reminder_topic(inside):
        return Finding(notices=((topic, block),))
    return Finding(notices=((inside, block),) if place.is_opening and not notices.is_soon_stale(inside) else ())


def _blocks(text: str, marks: HarnessMarkers) -> Iterator[tuple[re.Match[str], int]]:
    """The opener and the end of each closed block. A block in the middle of a sentence is being quoted."""
    position, closes = 0, dict[str, int]()
    for opener in marks.opening_tag_pattern.finditer(text) if marks.tags else ():
        tag, start = opener[1], opener.start()
        begins_line = start == position or text[max(0, start - 40) : start].rstrip(" \t")[-1:] in ("", "\n")
        if start < position or closes.get(tag, 0) < 0 or not (begins_line or tag in marks.inline_tags):
            continue
        if closes.get(tag, 0) < opener.end():  # one search serves every opener before its find
            closes[tag] = _closing(text, tag, opener.end(), tag in marks.event_tags)
        end = closes[tag] + len(tag) + 3
        if closes[tag] >= 0 and (begins_line or _LINE_END.match(text, end)):
            position = end
            yield opener, end


def _closing(text: str, tag: str, start: int, holds_output: bool) -> int:
    """Output may itself hold the closing tag, so its block ends at the last one before the next such block."""
    first = text.find(f"</{tag}>", start)
    if first < 0 or not holds_output:
        return first
    following = text.find(f"\n<{tag}", first)
    return text.rfind(f"</{tag}>", first, len(text) if following < 0 else following)
