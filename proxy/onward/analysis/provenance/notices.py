"""Finds the topic of a harness's notice, such as the project's instructions or the current mode.

A handoff quotes only the notices that are still in force. A later notice on the same topic replaces an earlier one,
unless it only adds to that notice's list.
"""

from __future__ import annotations

import re

from onward.agents.profile import HarnessMarkers
from onward.analysis.text.timestamps import find_timestamp, mask_times

# So much at the start of a notice is searched for its topic.
TOPIC_SEARCH_CHARACTERS = 400
# Two reminders on one topic that open with this many of the same characters are versions of one text.
SAME_OPENING_CHARACTERS = 24

_TOPIC_PATTERNS = {
    "instructions": re.compile(r"claudeMd|\b(?:AGENTS|CLAUDE|GEMINI|QWEN)\.md\b|(?i:project instructions)"),
    "plan mode": re.compile(r"(?i)\bplan mode\b|\boperational mode\b"),
    "skills": re.compile(r"(?i)\bskills\b"),
    "permissions": re.compile(r"(?i)\bpermissions?\b|\bauto mode\b"),
    "servers": re.compile(r"\bMCP\b|deferred tools"),
    "agents": re.compile(r"(?i)\bagent types\b"),
    "workspace": re.compile(r"(?i)working directory|context for our chat"),
}
_MODE_TOPICS = ("plan mode", "permissions")
_LIST_TOPICS = ("skills", "servers", "agents")
_LIST_ITEM_NAME = re.compile(r"^(?:[-*#]{1,3} +([^\s,]{1,100}?):?(?: |$)|([\w.:-]{1,100})$)", re.M)
_TODO_LIST_MENTION = re.compile(r"(?i)\bto-?do list\b")
_INSTRUCTION_FILE = re.compile(r"[^\s`'\"]{0,200}(?:AGENTS|CLAUDE|GEMINI|QWEN)\.md")
_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[T ][\d:]{5,8})?")


def reminder_topic(text: str) -> str | None:
    """Return a reminder's topic, or None for a reminder that only reports an event.

    Any reminder about a mode replaces the last one. Other topics include the reminder's opening words, so that a
    passing mention does not replace the full text.
    """
    start = text[:TOPIC_SEARCH_CHARACTERS]
    topics_by_offset = {}
    for topic, pattern in _TOPIC_PATTERNS.items():
        if mention := pattern.search(start):
            topics_by_offset[mention.start()] = topic
    if not topics_by_offset:
        return None
    # The first mention decides, because the items of a list may be about anything.
    topic = topics_by_offset[min(topics_by_offset)]
    if topic in _MODE_TOPICS:
        return topic
    instruction_file = _INSTRUCTION_FILE.search(start)
    if topic == "instructions" and instruction_file:
        topic = instruction_file[0]
    return f"{topic}: {start.lstrip()[:SAME_OPENING_CHARACTERS]}"


def system_message_topic(text: str, markers: HarnessMarkers) -> str:
    """Return the topic of a later system message: its tag if that is known, and otherwise its text without dates."""
    opening_tag = markers.opening_tag_pattern.match(text.lstrip())
    if opening_tag and opening_tag[1] in markers.standing_tags:
        return opening_tag[0]
    if timestamp := find_timestamp(text, is_notice=True):
        text = text.replace(timestamp, mask_times(timestamp))
    return _DATE.sub("", text)


def replaces_notice(topic: str, later: str, earlier: str) -> bool:
    """Return whether a notice replaces an earlier one on its topic.

    A list does so only if it has most of the earlier list's items, as a new version does and an addition does not.
    """
    if not topic.startswith(_LIST_TOPICS):
        return True
    earlier_items = set(_LIST_ITEM_NAME.findall(earlier))
    shared_items = earlier_items.intersection(_LIST_ITEM_NAME.findall(later))
    return not earlier_items or 2 * len(shared_items) > len(earlier_items)


def is_short_lived(text: str) -> bool:
    """Return whether a reminder is about something that soon changes, and so should not be kept."""
    return bool(_TODO_LIST_MENTION.search(text[:TOPIC_SEARCH_CHARACTERS]))
