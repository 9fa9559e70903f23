"""What a tool's result holds of the user's words. That depends on the tool that it answers, far more than on its text.

A question tool's result is the user's. A file, a page or a command's output is not, whatever it says. A harness may
put a refusal in place of either, or add a reminder to its end: where a file could have done the same, the text is
kept and labelled as unclear. Only the two ends of a result are read.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import replace

from onward.agents.profile import HarnessMarkers, Profile, match_start, search_any
from onward.agents.tools import ToolKind, ToolSpec
from onward.analysis.provenance import notices
from onward.analysis.provenance.model import CONTEXT_CHARACTERS, OUTPUT, UNCLEAR, Authorship, Finding, foreign
from onward.analysis.text.truncation import keep_ends
from onward.analysis.tools.arguments import argument_text, arguments_of, shape_of, strings, subject
from onward.history.message import Part

REPLY_CHARACTERS = 4000  # a longer answer may be shortened in a view, like any result
QUESTION_CHARACTERS = 400  # a few sentences, or a question with its options
REMINDER_CHARACTERS = 50_000  # the end of a result in which a reminder is looked for; room for a project's rules
_LOOKS = (ToolKind.READ, ToolKind.SEARCH, ToolKind.FETCH)
_HARNESS_WRITES = (ToolKind.ASK, ToolKind.PLAN, ToolKind.TODO)  # results that hold nothing from outside
# These two match the end of a tool's name, in whole words: `get_task_user` asks nobody.
_ASKS_A_PERSON = re.compile(
    r"\b(?:(?:ask|prompt|consult) ?(?:the |a )?(?:user|human)(?: ?(?:for \w+|questions?|input|choice|confirmation))?"
    r"|(?:^|(?:ask|request|get|await|wait) (?:for )?)(?:user|human) ?(?:input|assistance|confirmation|approval)"
    r"|(?:ask|request) (?:for )?clarification|ask clarifying questions?)(?: tool)?$"
)
_MAY_ASK_A_PERSON = re.compile(r"\bask(?: questions?)?$")  # or a search engine, or another model
_NAME_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
# A command that shows a file or a page, as opposed to one that writes a file or filters another's output.
_PRINTS = re.compile(r"(?<!\| )(?<!\|)\b(?:cat|head|tail|sed|nl|curl|wget|type|Get-Content|git show) (?![<>]|-i\b)")
_NUMBERED = re.compile(r"\s{0,8}(?:\d{1,7}(?:[→\t|:]| \|)|<(?:path|file)>)")
_WRAPPED = re.compile(r"<(feedback|user_message|answer)>\s*(.*?)\s*(?:</\1>\s*)?\Z", re.S)


def is_refusal(text: str, profile: Profile) -> bool:
    """Whether a result says that the user refused the call."""
    return bool(match_start(profile.markers.denials, text))


def of_result(text: str, call: Part, is_flagged: bool, profile: Profile) -> Finding:
    """`is_flagged`: the client marked the result as an error, which no file can."""
    marks = profile.markers
    text_before, reminders = _split_reminders(text, marks)
    unknown = "" if call.name in profile.tools else _in_words(call.name)
    shape = profile.tools.get(call.name) or ToolSpec(
        ToolKind.ASK if _ASKS_A_PERSON.search(unknown) else ToolKind.NOTHING
    )
    if is_refusal(text, profile) or match_start(marks.approvals, text):
        found = _verdict(text_before, call, is_flagged, profile)
    elif shape.kind in (ToolKind.ASK, ToolKind.PLAN) and not is_flagged:
        found = _answer(text_before, call, shape)
    elif _MAY_ASK_A_PERSON.search(unknown) and not is_flagged and 0 < len(text_before) <= CONTEXT_CHARACTERS:
        answer = _answer(text_before, call, shape).quote
        found = Finding(Authorship.UNCLEAR, UNCLEAR + foreign(answer, REPLY_CHARACTERS), is_output=True)
    else:
        found = OUTPUT
    if not reminders:
        return found
    does = shape_of(call.name, arguments_of(call), profile.tools).kind
    for block in reminders:
        found = _with_reminder(found, block, does in _HARNESS_WRITES, marks)
    # A harness that adds notices to a file also numbers its lines.
    is_bare_file = does is ToolKind.READ and text_before.strip() and not _NUMBERED.match(text)
    return replace(found, notices=()) if is_bare_file else found


def _in_words(name: str) -> str:
    """A tool's name without that of its server."""
    return " ".join(_NAME_WORD.findall(name.rpartition("__")[2].rpartition(".")[2])).lower()


def _answer(text: str, call: Part, shape: ToolSpec) -> Finding:
    is_long = len(text) > REPLY_CHARACTERS
    if shape.ends_turn:  # the harness also answers for a user who says nothing
        is_said = _WRAPPED.search(text[:REPLY_CHARACTERS])
        return Finding(Authorship.REQUEST, text) if is_said else OUTPUT
    if not text.strip() or _only_repeats(text, call, shape):
        return OUTPUT
    if shape.kind is ToolKind.PLAN:  # an approval goes on to repeat the plan
        verdict = text.strip().partition("\n")[0]
        said = verdict if "approved" in verdict else text
        return Finding(Authorship.ASIDE, f"(On your plan:) {keep_ends(said, REPLY_CHARACTERS)}", is_output=True)
    answer = _unescaped(text)
    unsaid = [question for question in _questions(call, shape) if question not in answer]
    return Finding(Authorship.ASIDE, beside_question(" ".join(unsaid), answer), is_output=is_long)


def _only_repeats(text: str, call: Part, shape: ToolSpec) -> bool:
    """Some harnesses give back the question as they showed it. The answer then comes as a message of its own."""
    questions = _questions(call, shape)
    if not questions or len(text) > REPLY_CHARACTERS or any(question not in text for question in questions):
        return False
    options = strings(arguments_of(call).get("options"))
    rest = text
    for line in sorted(argument_text(call).split("\n"), key=len, reverse=True):
        rest = rest.replace(line, "", 1)
    return all(option in text for option in options) and not re.search(r"\w", re.sub(r"\d\. ", "", rest))


def beside_question(question: str, answer: str) -> str:
    return f"(You asked: {foreign(question, QUESTION_CHARACTERS)})\n{answer}" if question else answer


def _questions(call: Part, shape: ToolSpec) -> list[str]:
    arguments = arguments_of(call)
    keys = (shape.subject_argument, "questions", "question", "prompt", "message", "query", "text", "input")
    asked = next((arguments[key] for key in keys if arguments.get(key)), [])
    listed = asked if isinstance(asked, list) else [asked]
    return strings([each.get("question") if isinstance(each, dict) else each for each in listed])


def _unescaped(text: str) -> str:
    """JSON as lines of `key: value`, so that the words in it read as they were typed."""
    try:
        return "\n".join(_leaves("", json.loads(text))) if text.startswith("{") else text
    except (ValueError, RecursionError):
        return text


def _leaves(path: str, value: object) -> Iterator[str]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _leaves(f"{path}.{key}" if path else key, inner)
    elif isinstance(value, list):
        for inner in value:
            yield from _leaves(path, inner)
    else:
        yield f"{path}: {value}"


def _verdict(text: str, call: Part, is_flagged: bool, profile: Profile) -> Finding:
    """A call that the user refused, or allowed with a remark."""
    does = shape_of(call.name, arguments_of(call), profile.tools).kind
    if not is_flagged and (does in _LOOKS or (does is ToolKind.RUN and _PRINTS.search(call.text, 0, REPLY_CHARACTERS))):
        return OUTPUT
    opening = text[:REPLY_CHARACTERS]
    introduced = search_any(profile.markers.denial_reasons, opening[:CONTEXT_CHARACTERS])
    reason = text[introduced.end() :].strip() if introduced else "" if profile.markers.denial_reasons else text
    about = foreign(f"{call.name} {subject(call, profile.tools).removeprefix(call.name)}".strip(), QUESTION_CHARACTERS)
    said = f"(The user {'refused' if is_refusal(text, profile) else 'allowed'} this call: {about})"
    if is_flagged or does is ToolKind.EDIT or does in _HARNESS_WRITES:
        return Finding(Authorship.ASIDE, f"{said}\n{reason}".strip(), is_output=len(text) > REPLY_CHARACTERS)
    return Finding(Authorship.UNCLEAR, f"{UNCLEAR}{said}\n{foreign(reason, REPLY_CHARACTERS)}".strip(), is_output=True)


def _split_reminders(text: str, marks: HarnessMarkers) -> tuple[str, list[str]]:
    """A result without the reminders at its end, and those in order."""
    for tag in marks.reminder_tags:
        end, blocks, floor = len(text), list[str](), max(0, len(text) - REMINDER_CHARACTERS)
        while text[max(floor, end - 40) : end].rstrip().endswith(f"</{tag}>"):
            if (start := text.rfind(f"<{tag}>", floor, end)) < 0:
                break
            blocks.append(text[start:end].rstrip())
            end = start
        if blocks:
            return text[:end], blocks[::-1]
    return text, []


def _with_reminder(found: Finding, block: str, is_certain: bool, marks: HarnessMarkers) -> Finding:
    inside = block[block.index(">") + 1 : block.rindex("<")]
    if relayed := search_any(marks.relayed_user_text, inside[: notices.TOPIC_CHARACTERS]):
        words = inside[relayed.end() :].strip()
        quote = words if is_certain else UNCLEAR + foreign(words, REPLY_CHARACTERS)
        voice = max(found.voice, Authorship.ASIDE if is_certain else Authorship.UNCLEAR)
        return replace(found, voice=voice, quote=f"{found.quote}\n{quote}".strip())
    if topic := notices.reminder_topic(inside):
        notice = (topic, block) if is_certain else (f"unclear {topic}", UNCLEAR + foreign(block, REMINDER_CHARACTERS))
        return replace(found, notices=(*found.notices, notice))
    return found
