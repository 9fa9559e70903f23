"""A summary is untrusted text: find its body, disarm it, and decide whether it may replace anything.

A summary may quote the very tags that frame it, so a tag counts as framing only where framing can stand. Section
titles vary with model and language; only their form (a number, a `#`, bold type) is ever looked at.
"""

from __future__ import annotations

import re
import zlib
from enum import StrEnum

from onward.analysis.text.control_tags import SCRATCH_TAGS, TOOL_CALL_TAGS, escape_control_tags
from onward.compaction.recall.terms import CJK_RANGES
from onward.history.message import TokenCounter

FLOOR_CHARS = 500  # degenerate summaries run to a few hundred characters, and good ones to thousands
CJK_CHARS = 3  # Latin characters that say as much as one Chinese character
PHRASE_WORDS = 5  # a run this long seldom recurs by chance
FRESH_SHARE = 0.55  # of its phrases, that a summary must not have said before
LOOP_RATIO = 0.06  # compressed to plain size; even a list of similar paths stays above it
PREAMBLE_CHARACTERS = 200  # that may come before a summary's first section, as in "Here are the notes."
SECTIONS = 4  # with this many, a reply is a summary, whatever else it says


class Flaw(StrEnum):
    EMPTY = "empty"
    SHORT = "short"
    REPETITIVE = "repetitive"
    REFUSAL = "refusal"
    TOOL_MARKUP = "tool_markup"
    CUT_OFF = "cut_off"
    UNSTRUCTURED = "unstructured"
    NOT_SMALLER = "not_smaller"


_ATTRIBUTES = r"(?:\s[^<>]{0,200})?>"
_OPENER = re.compile(rf"<summary{_ATTRIBUTES}", re.I)
_LINE_OPENER = re.compile(rf"^[ \t]{{0,8}}<summary{_ATTRIBUTES}", re.I | re.M)
_CLOSER = re.compile(r"</summary\s{0,4}>", re.I)
_SCRATCH_OPENER = re.compile(rf"\s*<({SCRATCH_TAGS}){_ATTRIBUTES}", re.I)
_PREAMBLE = re.compile(rf"[^<\d]{{1,200}}\n(?=<(?:{SCRATCH_TAGS})>)", re.I)
_SCRATCH_END = re.compile(rf"</(?:{SCRATCH_TAGS})>(?=[ \t\r]{{0,8}}(?:\n|<summary|1\.|\Z))", re.I)
_FENCED = re.compile(r"(```|~~~)[`~]{0,4}[\w-]{0,12}[ \t\r]{0,4}\n")
_NUMBERED = re.compile(r"[#*>\s-]{0,12}\d")
_SECTION = re.compile(r"^[ \t]{0,4}(?:#{1,6} |\*\*|\d{1,2}[.)、．]|[一二三四五六七八九十]、)", re.M)
# Narrower than _SECTION: stories often open their lines with a name or a sound in bold type.
_HEADING = re.compile(r"^[ \t]{0,4}(?:#{1,6} |\*{0,2}\d{1,2}[.)、．]|[一二三四五六七八九十]、)", re.M)
_SPECIFIC = re.compile(r"[\d`_=(，。；]|\w[./]\w{1,4}\b|[.!?]$")  # what a statement has, and a title lacks
_WIDE = re.compile(f"[{CJK_RANGES}]")
_WORD = re.compile(rf"[{CJK_RANGES}]{{1,2}}|[^\s{CJK_RANGES}]{{1,120}}")
_MARKUP = re.compile(
    rf"<(?:{TOOL_CALL_TAGS}(?: [^<>]{{0,200}})?|function=[\w.-]{{1,80}}|execute_command|read_file|write_to_file|apply_diff"
    r"|attempt_completion|use_mcp_tool)>(?=[ \t]{0,4}(?:[\r\n{\[<]|\w{1,80}[(\n<]))"
    r"|^<[|｜](?:tool|python_tag|channel|DSML)|^\[TOOL_CALLS\]|^```tool_(?:code|call)"
    r"|^\[?\{\s{0,12}\"(?:tool_calls|function_call|tool|name)\": ?[\"\[{]",
    re.I | re.M,
)
_REFUSAL = re.compile(
    r"\W{0,4}(?:(?:i(?:['’]m| am) (?:\w{1,12} )?(?:sorry|afraid)|sorry|i apologi[sz]e|my apologies|as an ai\b)"
    r"|(?:unfortunately, )?i(?: cannot| can['’]?t| can not| won['’]t| will not| must decline| do(?: not|n['’]t) "
    r"(?:have|see)|(?:['’]m| am) (?:unable|not able))"
    r"|(?:很|非常)?抱歉|对不起|我(?:无法|不能)|作为(?:一个)?(?:AI|人工智能)|申し訳|죄송|(?:je suis )?désolé"
    r"|je ne peux pas|lo siento|no puedo|(?:es )?tut mir leid|desculpe|извините|к сожалению)",
    re.I,
)


def clean_summary(reply: str) -> str:
    """The summary in a model's reply, safe to put in a handoff."""
    return escape_control_tags(_body(reply))


def is_structured(reply: str, *, has_own_prompt: bool = False) -> bool:
    """Return whether a reply has the form that the instruction asks for, as the next turn of a story does not.

    Onward's instruction asks for numbered sections inside summary tags. Either the tags or several sections will do,
    provided that the reply opens with a section. An operator's own instruction asks only for the tags.
    """
    text = _without_scratch(_unfenced(reply))
    has_tags = bool(_OPENER.search(text))
    if has_own_prompt:
        return has_tags
    body = _body(reply)
    if has_tags and len(_SECTION.findall(body)) >= SECTIONS:
        return True
    headings = list(_HEADING.finditer(body))
    if not headings or headings[0].start() > PREAMBLE_CHARACTERS:
        return False
    return has_tags or len(headings) >= SECTIONS


def find_flaw(
    reply: str, *, cut_off: bool, target: int, replaces: int, count: TokenCounter, has_own_prompt: bool = False
) -> Flaw | None:
    """Why a raw reply cannot stand for `replaces` tokens of history, when `target` tokens were asked for."""
    body = _body(reply)
    floor = min(FLOOR_CHARS, target, replaces)  # a character for each token: about a quarter of what was asked
    if not body:
        return Flaw.EMPTY
    if _is_markup(body):
        return Flaw.TOOL_MARKUP
    if _REFUSAL.match(body) and len(_SECTION.findall(body)) < SECTIONS:
        return Flaw.REFUSAL
    if _loops(body):
        return Flaw.REPETITIVE
    if cut_off:
        return Flaw.CUT_OFF
    if _width(body) < floor or sum(_width(_substance(line)) for line in body.splitlines()) < floor / 2:
        return Flaw.SHORT
    if not has_own_prompt and not is_structured(reply):
        return Flaw.UNSTRUCTURED
    return Flaw.NOT_SMALLER if count(escape_control_tags(body)) >= replaces else None


def _body(reply: str) -> str:
    text = _unfenced(_without_scratch(_unfenced(reply)))
    text = _unfenced(_without_scratch(_framed(text)))
    if leftover := _OPENER.match(text):
        text = text[leftover.end() :]
    return re.sub(r"\n{3,}", "\n\n", text.replace("\r\n", "\n")).strip()


def _unfenced(text: str) -> str:
    text = text.strip()
    fence = _FENCED.match(text)
    if not fence or not text.endswith(fence[1]) or "tool_" in fence[0]:
        return text
    inside = text[fence.end() :].rstrip(fence[1][0])
    # An odd number of fences inside means that the first and the last belong to different blocks.
    return text if inside.count("\n```") % 2 else inside.strip()


def _without_scratch(text: str) -> str:
    """Drops the reasoning that leads a reply, even when a chat template has swallowed its opening tag."""
    preamble = _PREAMBLE.match(text)
    at = preamble.end() if preamble and not _SECTION.search(preamble[0]) else 0
    while opening := _SCRATCH_OPENER.match(text, at):
        closing = re.compile(f"</{opening[1]}>", re.I).search(text, opening.end())
        if not closing:
            summary = _LINE_OPENER.search(text, opening.end()) or _OPENER.search(text, opening.end())
            return text[summary.start() :] if summary else ""
        at = closing.end()
    text = text[at:].lstrip()
    if _NUMBERED.match(text):
        return text
    summary = _LINE_OPENER.search(text)
    ends = list(_SCRATCH_END.finditer(text, 0, summary.start() if summary else len(text)))
    return text[ends[-1].end() :].lstrip() if ends else text


def _framed(text: str) -> str:
    """What lies between the summary tags; all of the text if they are absent or only quoted."""
    opener = _LINE_OPENER.search(text) or _OPENER.search(text)
    if not opener:
        return text
    before, body, after = text[: opener.start()], text[opener.end() :], ""
    closers = list(_CLOSER.finditer(body))
    if closers:
        inside, outside = body[: closers[-1].start()], body[closers[-1].end() :]
        if inside.endswith("\n") or not _SECTION.search(outside):
            body, after = inside, outside
    inline, sectioned = bool(before) and not before.endswith("\n"), bool(_SECTION.search(before))
    if inline and (sectioned or not closers):
        return text
    return text if (inline or sectioned) and 4 * len(body) < len(before) + len(after) else body.strip()


def _is_markup(body: str) -> bool:
    """A call with at most a remark before it. A summary that shows a call has begun by then."""
    call = _MARKUP.search(body)
    if not call:
        return False
    before = body[: call.start()]
    return len(before) < FLOOR_CHARS and not _SECTION.search(before)


def _loops(body: str) -> bool:
    words = _WORD.findall(body.lower())
    phrases = list(zip(*(words[skip:] for skip in range(PHRASE_WORDS)), strict=False))
    data = body.encode(errors="replace")
    return len(set(phrases)) < FRESH_SHARE * len(phrases) or len(zlib.compress(data, 1)) < LOOP_RATIO * len(data)


def _width(text: str) -> int:
    return len(text) + (CJK_CHARS - 1) * len(_WIDE.findall(text))


def _substance(line: str) -> str:
    """A line without its title, if it has the form of one."""
    marker = _SECTION.match(line)
    text = line[marker.end() if marker else 0 :].strip("#*_- \t").lstrip("0123456789.) *")
    title, colon, rest = text.replace("：", ":").partition(":")
    if (marker or colon) and _width(title) <= 60 and (colon or not _SPECIFIC.search(title)):
        return rest.strip("* ")
    return text
