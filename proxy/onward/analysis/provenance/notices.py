"""What a harness's notice is about. A later notice on the same topic replaces an earlier one, or adds to its list."""

from __future__ import annotations

import re

from onward.agents.profile import HarnessMarkers

TOPIC_CHARACTERS = 400  # of a reminder, read for its topic
OPENING_CHARACTERS = 24  # two reminders on one topic that share this many are versions of one text

_TOPICS = {
    "instructions": re.compile(r"claudeMd|\b(?:AGENTS|CLAUDE|GEMINI|QWEN)\.md\b|(?i:project instructions)"),
    "plan mode": re.compile(r"(?i)\bplan mode\b|\boperational mode\b"),
    "skills": re.compile(r"(?i)\bskills\b"),
    "permissions": re.compile(r"(?i)\bpermissions?\b|\bauto mode\b"),
    "servers": re.compile(r"\bMCP\b|deferred tools"),
    "agents": re.compile(r"(?i)\bagent types\b"),
    "workspace": re.compile(r"(?i)working directory|context for our chat"),
}
_MODES = ("plan mode", "permissions")
_LISTS = ("skills", "servers", "agents")
_ITEM = re.compile(r"^(?:[-*#]{1,3} +([^\s,]{1,100}?):?(?: |$)|([\w.:-]{1,100})$)", re.M)
_SOON_STALE = re.compile(r"(?i)\bto-?do list\b")
_INSTRUCTION_FILE = re.compile(r"[^\s`'\"]{0,200}(?:AGENTS|CLAUDE|GEMINI|QWEN)\.md")


def reminder_topic(text: str) -> str | None:
    """None for a reminder that only reports an event.

    Any reminder about a mode replaces the last one. For other topics the opening words are part of the result, so
    that a passing mention does not replace the full text.
    """
    start = text[:TOPIC_CHARACTERS]
    # The first mention decides: the items of a list may be about anything.
    mentions = {found.start(): topic for topic, pattern in _TOPICS.items() if (found := pattern.search(start))}
    topic = mentions[min(mentions)] if mentions else None
    if topic is None or topic in _MODES:
        return topic
    file = _INSTRUCTION_FILE.search(start) if topic == "instructions" else None
    return f"{file[0] if file else topic}: {start.lstrip()[:OPENING_CHARACTERS]}"


def replaces(topic: str, later: str, earlier: str) -> bool:
    """A list replaces another only if it has most of its items, as a new version does and an addition does not."""
    if not topic.startswith(_LISTS):
        return True
    before = set(_ITEM.findall(earlier))
    return 2 * len(before & set(_ITEM.findall(later))) > len(before) or not before


def is_soon_stale(text: str) -> bool:
    return bool(_SOON_STALE.search(text[:TOPIC_CHARACTERS]))


def system_topic(text: str, marks: HarnessMarkers) -> str:
    """Its tag, if it has a known one. Otherwise only the same text, give or take a date, replaces it."""
    opener = marks.opening_tag_pattern.match(text.lstrip())
    if opener and opener[1] in marks.standing_tags:
        return opener[0]
    return re.sub(r"\d{4}-\d\d-\d\d(?:[T ][\d:]{5,8})?", "", text)
