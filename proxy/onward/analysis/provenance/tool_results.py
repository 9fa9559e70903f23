"""Finds the user's words in a tool result. That depends on the tool far more than on the result's text.

The result of a tool that asks a question is the user's. A file, a page or a command's output is not, whatever it says.
A harness may put the user's denial of the tool call in place of either, or add a reminder to its end. Where a file
could have imitated that, the text is kept and labelled as unclear. Only the two ends of a result are read.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from onward.agents.profile import HarnessMarkers, Profile, match_start, search_any
from onward.agents.tools import ToolKind, ToolSpec
from onward.analysis.provenance.model import (
    MAX_ANSWER_CHARACTERS,
    MAX_CONTEXT_CHARACTERS,
    MAX_REMINDER_CHARACTERS,
    PLAIN_OUTPUT,
    UNCLEAR_LABEL,
    Authorship,
    PartProvenance,
    describe_decision,
    label_with_question,
    quote_as_unclear,
    quote_untrusted,
)
from onward.analysis.provenance.notices import TOPIC_SEARCH_CHARACTERS, reminder_topic
from onward.analysis.text.truncation import keep_ends
from onward.analysis.tools.arguments import (
    argument_text,
    as_strings,
    describe_subject,
    parse_arguments,
    resolve_tool_spec,
)
from onward.history.message import Part
from onward.json_codec import decode_json

# So much at the end of a text is searched for a closing tag, which leaves space for white space after the tag.
CLOSING_TAG_SEARCH_CHARACTERS = 40

_READING_TOOLS = (ToolKind.READ, ToolKind.SEARCH, ToolKind.FETCH)
# The results of these tools hold nothing from outside the harness, so nothing in them can be an imitation.
_HARNESS_ONLY_TOOLS = (ToolKind.ASK, ToolKind.PLAN, ToolKind.TODO)
_QUESTION_KEYS = ("questions", "question", "prompt", "message", "query", "text", "input")

# The next two patterns match the end of a tool's name, in whole words, since `get_task_user` asks nobody.
_ASKS_A_PERSON = re.compile(
    r"\b(?:(?:ask|prompt|consult) ?(?:the |a )?(?:user|human)(?: ?(?:for \w+|questions?|input|choice|confirmation))?"
    r"|(?:^|(?:ask|request|get|await|wait) (?:for )?)(?:user|human) ?(?:input|assistance|confirmation|approval)"
    r"|(?:ask|request) (?:for )?clarification|ask clarifying questions?)(?: tool)?$"
)
# Such a tool may just as well ask a search engine or another model.
_MAY_ASK_A_PERSON = re.compile(r"\bask(?: questions?)?$")
_NAME_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
# A command that shows a file or a page, as opposed to one that writes a file or filters another command's output.
_PRINTING_COMMAND = re.compile(
    r"(?<!\| )(?<!\|)\b(?:cat|head|tail|sed|nl|curl|wget|type|Get-Content|git show) (?![<>]|-i\b)"
)
_NUMBERED_FILE_START = re.compile(r"\s{0,8}(?:\d{1,7}(?:[→\t|:]| \|)|<(?:path|file)>)")
_WRAPPED_USER_TEXT = re.compile(r"<(feedback|user_message|answer)>\s*(.*?)\s*(?:</\1>\s*)?\Z", re.S)
_OPTION_NUMBER = re.compile(r"\d\. ")


def is_denial(result_text: str, profile: Profile) -> bool:
    """Return whether a result says that the user denied the tool call."""
    return bool(match_start(profile.markers.denials, result_text))


def classify_tool_result(text: str, tool_call: Part, is_flagged: bool, profile: Profile) -> PartProvenance:
    """Classify one text of a tool result. `is_flagged` says that the client marked it as an error, as no file can."""
    body, reminders = _split_off_reminders(text, profile.markers)
    if is_denial(text, profile) or match_start(profile.markers.approvals, text):
        provenance = _classify_decision(body, tool_call, is_flagged, profile)
    elif is_flagged:
        provenance = PLAIN_OUTPUT
    else:
        provenance = _classify_body(body, tool_call, profile)
    if not reminders:
        return provenance

    tool_kind = resolve_tool_spec(tool_call.name, parse_arguments(tool_call.text), profile.tools).kind
    for reminder in reminders:
        provenance = _add_reminder(provenance, reminder, tool_kind in _HARNESS_ONLY_TOOLS, profile.markers)
    # A harness that adds notices to a file also numbers its lines. Without numbers, the notices are the file's own.
    if tool_kind is ToolKind.READ and body.strip() and not _NUMBERED_FILE_START.match(text):
        return replace(provenance, notices=())
    return provenance


def _classify_body(body: str, tool_call: Part, profile: Profile) -> PartProvenance:
    """Classify an ordinary result, which is the user's only if its tool asks the user something."""
    spec = profile.tools.get(tool_call.name)
    if spec is not None:
        if spec.kind in (ToolKind.ASK, ToolKind.PLAN):
            return _classify_answer(body, tool_call, spec)
        return PLAIN_OUTPUT

    name = _spell_out_name(tool_call.name)
    if _ASKS_A_PERSON.search(name):
        return _classify_answer(body, tool_call, ToolSpec(ToolKind.ASK))
    if _MAY_ASK_A_PERSON.search(name) and 0 < len(body) <= MAX_CONTEXT_CHARACTERS:
        answer = _classify_answer(body, tool_call, ToolSpec(ToolKind.NOTHING)).quote
        return PartProvenance(Authorship.UNCLEAR, quote_as_unclear(answer, MAX_ANSWER_CHARACTERS), is_output=True)
    return PLAIN_OUTPUT


def _spell_out_name(tool_name: str) -> str:
    """Return a tool's name as lower-case words with spaces between them, without the name of its server."""
    own_name = tool_name.rpartition("__")[2].rpartition(".")[2]
    return " ".join(_NAME_WORD.findall(own_name)).lower()


def _classify_answer(text: str, tool_call: Part, spec: ToolSpec) -> PartProvenance:
    """Classify the result of a tool that puts a question or a plan to the user."""
    if spec.ends_turn:
        # The harness also answers for a user who says nothing, but it wraps only the user's own words in a tag.
        if _WRAPPED_USER_TEXT.search(text[:MAX_ANSWER_CHARACTERS]):
            return PartProvenance(Authorship.REQUEST, text)
        return PLAIN_OUTPUT

    questions = _find_questions(tool_call, spec)
    if not text.strip() or _only_echoes_questions(text, tool_call, questions):
        return PLAIN_OUTPUT

    if spec.kind is ToolKind.PLAN:
        first_line = text.strip().partition("\n")[0]
        if "approved" in first_line:  # The rest of an approval repeats the plan.
            text = first_line
        quote = f"(On your plan:) {keep_ends(text, MAX_ANSWER_CHARACTERS)}"
        return PartProvenance(Authorship.ASIDE, quote, is_output=True)

    answer = _json_as_lines(text)
    missing_questions = [question for question in questions if question not in answer]
    quote = label_with_question(" ".join(missing_questions), answer)
    return PartProvenance(Authorship.ASIDE, quote, is_output=len(text) > MAX_ANSWER_CHARACTERS)


def _find_questions(tool_call: Part, spec: ToolSpec) -> list[str]:
    arguments = parse_arguments(tool_call.text)
    keys = (spec.subject_argument, *_QUESTION_KEYS)
    value = next((arguments[key] for key in keys if arguments.get(key)), [])
    items = value if isinstance(value, list) else [value]
    return as_strings([item.get("question") if isinstance(item, dict) else item for item in items])


def _only_echoes_questions(text: str, tool_call: Part, questions: list[str]) -> bool:
    """Return whether a result is only the question as the harness showed it. The answer is then a later message."""
    if not questions or len(text) > MAX_ANSWER_CHARACTERS:
        return False
    options = as_strings(parse_arguments(tool_call.text).get("options"))
    if not all(asked in text for asked in (*questions, *options)):
        return False
    remainder = text
    for line in sorted(argument_text(tool_call).split("\n"), key=len, reverse=True):
        remainder = remainder.replace(line, "", 1)
    return not re.search(r"\w", _OPTION_NUMBER.sub("", remainder))


def _json_as_lines(text: str) -> str:
    """Return a JSON object as lines of `key: value`, so that its words read as they were typed. Other text stays."""
    if not text.startswith("{"):
        return text
    try:
        return "\n".join(_key_value_lines("", decode_json(text)))
    except (ValueError, RecursionError):
        return text


def _key_value_lines(path: str, value: object) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _key_value_lines(f"{path}.{key}" if path else key, item)
    elif isinstance(value, list):
        for item in value:
            yield from _key_value_lines(path, item)
    else:
        yield f"{path}: {value}"


def _classify_decision(text: str, tool_call: Part, is_flagged: bool, profile: Profile) -> PartProvenance:
    """Classify a result which says that the user denied the tool call, or allowed it with a remark."""
    arguments = parse_arguments(tool_call.text)
    spec = resolve_tool_spec(tool_call.name, arguments, profile.tools)
    prints_file = spec.kind is ToolKind.RUN and _PRINTING_COMMAND.search(tool_call.text, 0, MAX_ANSWER_CHARACTERS)
    if not is_flagged and (spec.kind in _READING_TOOLS or prints_file):
        return PLAIN_OUTPUT  # This is a file or a page that only begins like a decision.

    subject = describe_subject(tool_call.name, arguments, spec).removeprefix(tool_call.name)
    label = describe_decision(f"{tool_call.name} {subject}".strip(), is_denial(text, profile))
    reason = _find_reason(text, profile.markers)
    is_certain = is_flagged or spec.kind is ToolKind.EDIT or spec.kind in _HARNESS_ONLY_TOOLS
    if is_certain:
        quote = f"{label}\n{reason}"
        return PartProvenance(Authorship.ASIDE, quote.strip(), is_output=len(text) > MAX_ANSWER_CHARACTERS)
    quote = f"{UNCLEAR_LABEL}{label}\n{quote_untrusted(reason, MAX_ANSWER_CHARACTERS)}"
    return PartProvenance(Authorship.UNCLEAR, quote.strip(), is_output=True)


def _find_reason(decision: str, markers: HarnessMarkers) -> str:
    """Return the user's reason for a decision, or the whole text for a harness that does not mark the reason."""
    if not markers.denial_reasons:
        return decision
    introduction = search_any(markers.denial_reasons, decision[:MAX_CONTEXT_CHARACTERS])
    if introduction is None:
        return ""
    return decision[introduction.end() :].strip()


def _split_off_reminders(text: str, markers: HarnessMarkers) -> tuple[str, list[str]]:
    """Return a result without the reminder blocks at its end, and those blocks in order."""
    search_start = max(0, len(text) - MAX_REMINDER_CHARACTERS)
    for tag in markers.reminder_tags:
        reminders: list[str] = []
        end = len(text)
        while text[max(search_start, end - CLOSING_TAG_SEARCH_CHARACTERS) : end].rstrip().endswith(f"</{tag}>"):
            start = text.rfind(f"<{tag}>", search_start, end)
            if start < 0:
                break
            reminders.append(text[start:end].rstrip())
            end = start
        if reminders:
            return text[:end], reminders[::-1]
    return text, []


def _add_reminder(
    provenance: PartProvenance, reminder: str, is_certain: bool, markers: HarnessMarkers
) -> PartProvenance:
    """Add the user's words or the notice that a reminder holds. `is_certain` says that no file can have written it."""
    content = reminder[reminder.index(">") + 1 : reminder.rindex("<")]
    if introduction := search_any(markers.relayed_user_text, content[:TOPIC_SEARCH_CHARACTERS]):
        quote = content[introduction.end() :].strip()
        authorship = Authorship.ASIDE
        if not is_certain:
            quote = quote_as_unclear(quote, MAX_ANSWER_CHARACTERS)
            authorship = Authorship.UNCLEAR
        return replace(
            provenance, authorship=max(provenance.authorship, authorship), quote=f"{provenance.quote}\n{quote}".strip()
        )

    topic = reminder_topic(content)
    if not topic:
        return provenance
    if not is_certain:
        # Under a topic of its own, an imitation cannot replace a real notice.
        topic = f"unclear {topic}"
        reminder = quote_as_unclear(reminder, MAX_REMINDER_CHARACTERS)
    return replace(provenance, notices=(*provenance.notices, (topic, reminder)))
