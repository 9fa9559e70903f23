"""Extracts the summary from a model's reply, and decides whether it is good enough to replace any history.

A reply is untrusted text. It may quote the very tags that frame it, so a tag counts as framing only in a place where
framing can stand. Section titles vary with model and language, so only their form is looked at: a number, a `#` or bold
type.
"""

from __future__ import annotations

import re
import zlib
from enum import StrEnum

from onward.analysis.text.control_tags import SCRATCH_TAGS, TOOL_CALL_TAGS, escape_control_tags
from onward.compaction.recall.terms import CJK_RANGES
from onward.history.message import TokenCounter

# Degenerate summaries run to a few hundred characters, and good summaries to thousands.
MIN_SUMMARY_CHARACTERS = 500
# One Chinese character says about as much as this many Latin characters.
CJK_CHARACTER_WEIGHT = 3
# A phrase of this many words seldom recurs by chance.
PHRASE_WORDS = 5
# At least this share of a summary's phrases must be new.
MIN_UNIQUE_PHRASE_SHARE = 0.55
# A text that compresses to less than this share of its size is a loop. Even a list of similar paths stays above it.
MIN_COMPRESSED_SHARE = 0.06
# What may come before a summary's first section, as in "Here are the notes."
MAX_PREAMBLE_CHARACTERS = 200
# A reply with this many sections is a summary, whatever else it says.
MIN_SECTIONS = 4
MAX_TITLE_CHARACTERS = 60
# Summary tags are only quoted if the text around them is over this many times as long as the text between them.
QUOTED_TAGS_RATIO = 4


class Flaw(StrEnum):
    """Why a reply cannot serve as a summary. The values are recorded as the outcome of the summary's event."""

    EMPTY = "empty"
    SHORT = "short"
    REPETITIVE = "repetitive"
    REFUSAL = "refusal"  # The model declined to write a summary.
    TOOL_MARKUP = "tool_markup"  # The model wrote a tool call as text.
    CUT_OFF = "cut_off"  # The reply reached the output cap.
    UNSTRUCTURED = "unstructured"  # The reply does not have the sections that the instruction asks for.
    NOT_SMALLER = "not_smaller"  # The reply is as large as the history that it would replace.


_ATTRIBUTES = r"(?:\s[^<>]{0,200})?>"
_OPENING_TAG = re.compile(rf"<summary{_ATTRIBUTES}", re.I)
_LINE_OPENING_TAG = re.compile(rf"^[ \t]{{0,8}}<summary{_ATTRIBUTES}", re.I | re.M)
_CLOSING_TAG = re.compile(r"</summary\s{0,4}>", re.I)
_REASONING_OPENING_TAG = re.compile(rf"\s*<({SCRATCH_TAGS}){_ATTRIBUTES}", re.I)
_PREAMBLE = re.compile(rf"[^<\d]{{1,200}}\n(?=<(?:{SCRATCH_TAGS})>)", re.I)
_REASONING_CLOSING_TAG = re.compile(rf"</(?:{SCRATCH_TAGS})>(?=[ \t\r]{{0,8}}(?:\n|<summary|1\.|\Z))", re.I)
_OPENING_FENCE = re.compile(r"(```|~~~)[`~]{0,4}[\w-]{0,12}[ \t\r]{0,4}\n")
_NUMBERED = re.compile(r"[#*>\s-]{0,12}\d")
_SECTION = re.compile(r"^[ \t]{0,4}(?:#{1,6} |\*\*|\d{1,2}[.)、．]|[一二三四五六七八九十]、)", re.M)
# Narrower than _SECTION: stories often open their lines with a name or a sound in bold type.
_HEADING = re.compile(r"^[ \t]{0,4}(?:#{1,6} |\*{0,2}\d{1,2}[.)、．]|[一二三四五六七八九十]、)", re.M)
# A statement has one of these, and a title has none.
_STATEMENT_MARK = re.compile(r"[\d`_=(，。；]|\w[./]\w{1,4}\b|[.!?]$")
_CJK_CHARACTER = re.compile(f"[{CJK_RANGES}]")
_WORD = re.compile(rf"[{CJK_RANGES}]{{1,2}}|[^\s{CJK_RANGES}]{{1,120}}")
_TOOL_MARKUP = re.compile(
    rf"<(?:{TOOL_CALL_TAGS}(?: [^<>]{{0,200}})?|function=[\w.-]{{1,80}}|execute_command|read_file"
    r"|write_to_file|apply_diff|attempt_completion|use_mcp_tool)>(?=[ \t]{0,4}(?:[\r\n{\[<]|\w{1,80}[(\n<]))"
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
    """Return the summary in a model's reply, in a form that is safe to put in a handoff."""
    return escape_control_tags(_extract_body(reply))


def is_structured(reply: str, *, has_custom_prompt: bool = False) -> bool:
    """Return whether a reply has the form that the instruction asks for, as the next turn of a story does not.

    Onward's instruction asks for numbered sections inside summary tags. Either the tags or several sections will do,
    provided that the reply opens with a section. An operator's own instruction asks only for the tags.
    """
    has_tags = bool(_OPENING_TAG.search(_strip_reasoning(_strip_code_fence(reply))))
    if has_custom_prompt:
        return has_tags
    body = _extract_body(reply)
    if has_tags and len(_SECTION.findall(body)) >= MIN_SECTIONS:
        return True
    headings = list(_HEADING.finditer(body))
    if not headings or headings[0].start() > MAX_PREAMBLE_CHARACTERS:
        return False
    return has_tags or len(headings) >= MIN_SECTIONS


def find_flaw(
    reply: str,
    *,
    is_cut_off: bool,
    target_tokens: int,
    replaced_tokens: int,
    count_tokens: TokenCounter,
    has_custom_prompt: bool = False,
) -> Flaw | None:
    """Return the reason, if any, why a reply cannot stand for `replaced_tokens` of history."""
    body = _extract_body(reply)
    if not body:
        return Flaw.EMPTY
    if _is_tool_call(body):
        return Flaw.TOOL_MARKUP
    if _REFUSAL.match(body) and len(_SECTION.findall(body)) < MIN_SECTIONS:
        return Flaw.REFUSAL
    if _is_repetitive(body):
        return Flaw.REPETITIVE
    if is_cut_off:
        return Flaw.CUT_OFF
    # One character for each token is about a quarter of what was asked for.
    min_characters = min(MIN_SUMMARY_CHARACTERS, target_tokens, replaced_tokens)
    content_characters = sum(_weighted_length(_strip_title(line)) for line in body.splitlines())
    if _weighted_length(body) < min_characters or content_characters < min_characters / 2:
        return Flaw.SHORT
    if not has_custom_prompt and not is_structured(reply):
        return Flaw.UNSTRUCTURED
    if count_tokens(escape_control_tags(body)) >= replaced_tokens:
        return Flaw.NOT_SMALLER
    return None


def _extract_body(reply: str) -> str:
    """Return a reply without the code fences, reasoning and summary tags around it, which models nest in any order."""
    text = _strip_code_fence(_strip_reasoning(_strip_code_fence(reply)))
    text = _strip_code_fence(_strip_reasoning(_strip_summary_tags(text)))
    if repeated_tag := _OPENING_TAG.match(text):
        text = text[repeated_tag.end() :]
    return re.sub(r"\n{3,}", "\n\n", text.replace("\r\n", "\n")).strip()


def _strip_code_fence(text: str) -> str:
    """Return the inside of a code fence that encloses the whole text, or else the text."""
    text = text.strip()
    fence = _OPENING_FENCE.match(text)
    if not fence or not text.endswith(fence[1]) or "tool_" in fence[0]:
        return text
    inside = text[fence.end() :].rstrip(fence[1][0])
    if inside.count("\n```") % 2:  # The first fence and the last belong to different blocks.
        return text
    return inside.strip()


def _strip_reasoning(text: str) -> str:
    """Drop the reasoning that leads a reply, even when a chat template has swallowed its opening tag."""
    position = 0
    preamble = _PREAMBLE.match(text)
    if preamble and not _SECTION.search(preamble[0]):
        position = preamble.end()
    while opening := _REASONING_OPENING_TAG.match(text, position):
        closing = re.compile(f"</{opening[1]}>", re.I).search(text, opening.end())
        if not closing:
            summary = _LINE_OPENING_TAG.search(text, opening.end()) or _OPENING_TAG.search(text, opening.end())
            return text[summary.start() :] if summary else ""
        position = closing.end()

    text = text[position:].lstrip()
    if _NUMBERED.match(text):
        return text
    summary = _LINE_OPENING_TAG.search(text)
    closing_tags = list(_REASONING_CLOSING_TAG.finditer(text, 0, summary.start() if summary else len(text)))
    if not closing_tags:
        return text
    return text[closing_tags[-1].end() :].lstrip()


def _strip_summary_tags(text: str) -> str:
    """Return what lies between the summary tags, or all of the text if the tags are absent or only quoted."""
    opening = _LINE_OPENING_TAG.search(text) or _OPENING_TAG.search(text)
    if not opening:
        return text
    before = text[: opening.start()]
    body = text[opening.end() :]
    after = ""
    closing_tags = list(_CLOSING_TAG.finditer(body))
    if closing_tags:
        inside = body[: closing_tags[-1].start()]
        outside = body[closing_tags[-1].end() :]
        if inside.endswith("\n") or not _SECTION.search(outside):
            body = inside
            after = outside

    is_mid_line = bool(before) and not before.endswith("\n")
    follows_sections = bool(_SECTION.search(before))
    if is_mid_line and (follows_sections or not closing_tags):
        return text
    if (is_mid_line or follows_sections) and QUOTED_TAGS_RATIO * len(body) < len(before) + len(after):
        return text
    return body.strip()


def _is_tool_call(body: str) -> bool:
    """Return whether the text is a tool call with at most a remark before it.

    A summary that quotes a call has begun by then.
    """
    markup = _TOOL_MARKUP.search(body)
    if not markup:
        return False
    before = body[: markup.start()]
    return len(before) < MIN_SUMMARY_CHARACTERS and not _SECTION.search(before)


def _is_repetitive(body: str) -> bool:
    words = _WORD.findall(body.lower())
    phrases = list(zip(*(words[offset:] for offset in range(PHRASE_WORDS)), strict=False))
    if len(set(phrases)) < MIN_UNIQUE_PHRASE_SHARE * len(phrases):
        return True
    data = body.encode(errors="replace")
    return len(zlib.compress(data, zlib.Z_BEST_SPEED)) < MIN_COMPRESSED_SHARE * len(data)


def _weighted_length(text: str) -> int:
    """Return the length of a text in Latin characters' worth."""
    return len(text) + (CJK_CHARACTER_WEIGHT - 1) * len(_CJK_CHARACTER.findall(text))


def _strip_title(line: str) -> str:
    """Return a line without its section number and title, so that a list of bare titles counts as empty."""
    marker = _SECTION.match(line)
    text = line[marker.end() :] if marker else line
    text = text.strip("#*_- \t").lstrip("0123456789.) *")
    title, colon, rest = text.replace("：", ":").partition(":")
    if _weighted_length(title) > MAX_TITLE_CHARACTERS:
        return text
    if colon or (marker and not _STATEMENT_MARK.search(title)):
        return rest.strip("* ")
    return text
