"""Finds the timestamp that a client has put on a message, as it was written.

A timestamp is never parsed or converted, since 03/05/2024 is a different day in different countries. It is told from a
date that a text only mentions by where it stands: after a label such as "Current time", or apart from any sentence.
"""

from __future__ import annotations

import re

# A timestamp with its label, or a chat client's header with a name and a timestamp, is no longer than this.
MAX_TIMESTAMP_CHARACTERS = 100
# So much at each end of a text is searched.
SEARCHED_CHARACTERS = 400
# The names of a weekday and a month, with their punctuation, take no more than this.
MAX_NAMES_CHARACTERS = 24

_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?"
    r"|nov(?:ember)?|dec(?:ember)?)\b\.?"
)
_DAY = r"(?:[12]\d|3[01]|0?[1-9])(?:st|nd|rd|th|er)?"
_YEAR = r"(?:19|2[0-5])\d\d"  # This includes the years of the Thai calendar.
_DATE_FORMS = (
    rf"{_YEAR}[-/.] ?\d\d?[-/.] ?\d\d?",
    rf"\d\d?[-/.]\d\d?[-/.]{_YEAR}|\d\d?/\d\d?/\d\d",
    r"(?:\d{1,4} ?[年년] ?)?\d\d? ?[月월] ?\d\d? ?[日일]",
    # Between a day and a year, any one word is taken for a month, so that no language needs a list.
    rf"{_DAY}\.?[ -](?:de |of )?[^\s\d,-]{{3,12}},?[ -](?:de |พ\.ศ\. )?{_YEAR}",
    rf"(?:{_DAY}[ -](?:of )?{_MONTH}|\b{_MONTH} {{1,2}}{_DAY}\b)(?:,? {_YEAR})?",
)
_DATE = rf"(?<![\d.])(?:{'|'.join(_DATE_FORMS)})(?!\d)"
_CLOCK = r"(?<!\d)\d\d?(?::\d\d(?::\d\d(?:[.,]\d{1,9})?)?(?:\s?[ap]\.?m\b\.?)?|\s?[ap]m\b)"
_ZONE = r"(?-i:Z\b|\s?(?:UTC|GMT|[A-Z]{1,3}[SDE]?T)\b)?(?: ?[+-]\d\d:?\d\d)?"
_WEEKDAY = r"\(?\b(?:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|sat(?:ur)?|sun)(?:day)?\b\)?"
_JOINT = r"(?:T|,? (?:at |on |[-@] )?)"
_MOMENT = (
    rf"(?:{_CLOCK}{_ZONE}{_JOINT})?(?:{_WEEKDAY}{_JOINT})?{_DATE}(?:{_JOINT}{_WEEKDAY})?"
    rf"(?:{_JOINT}{_CLOCK}{_ZONE}(?: {_YEAR}\b)?)?"
)
# Words which say that the date after them is the present one.
_PRESENT = (
    r"\b(?:(?:current|local|today['’]s|message|session|conversation|chat)[ _-]?(?:local )?(?:date|time)\w*"
    r"|time[ _]?stamp|(?:sent|created|received)(?:[ _](?:at|on))?(?=\W{0,2}[:=>])|date[ _/]?time"
    r"|^\W*(?:date|time|now|today|sent|datum|zeit|fecha|hora|data|heure|дата|время)(?=\W{0,2}[:=>：]))"
    r"|(?:当前|现在|當前|現在の?)(?:时间|時間|日期|時刻|日時)|현재 (?:시각|시간|날짜)"
)
# A system message is the client's own text, so looser words will do there.
_PRESENT_IN_NOTICE = (
    rf"{_PRESENT}|\b(?:today|now|currently|it is|it['’]s|(?:date|time) is|session|conversation|chat|sent"
    r"|heute|aktuell\w*|hoy|hoje|actual|aujourd|nous sommes|oggi|сегодня|сейчас)\b|今天|今日|现在|現在|오늘|วันนี้"
)

_HAS_DATE = re.compile(_DATE, re.I)
_HAS_CLOCK = re.compile(_CLOCK, re.I)
_LABELLED = re.compile(rf"(?:{_PRESENT})\D{{0,24}}?{_MOMENT}", re.I)
_LABELLED_IN_NOTICE = re.compile(rf"(?:{_PRESENT_IN_NOTICE}).{{0,40}}?{_MOMENT}", re.I)
_ALONE = re.compile(rf"[\W_]{{0,8}}{_MOMENT}[\W_]{{0,8}}", re.I)
# A header in brackets or in a tag at the start of a line, or after a speaker's name and before a colon.
_HEADER = re.compile(
    r"[\[(【（][^\])】）]*[\])】）](?!\()|<(\w+)>[^<]*</\1>|<\w+ [^>]*>|(?:\S+ ){1,3}[\[(][^\])]*[\])](?=:)"
)
_PREFIX = re.compile(rf"({_MOMENT})(\s?(?:[|:：>]|[-–—] ))?", re.I)
_LOG_LEVEL = re.compile(r"\b(?:TRACE|DEBUG|INFO|WARN(?:ING)?|ERROR|FATAL|CRITICAL)\b")
# Unix time, in seconds or milliseconds, is a clock too.
_ANY_TIME = re.compile(rf"{_MOMENT}|{_CLOCK}|\b1\d{{9}}(?:\d{{3}})?\b", re.I)
_DIGIT = re.compile(r"\d")
_NEARBY_DIGITS = re.compile(rf"\d(?:\D{{0,{MAX_NAMES_CHARACTERS}}}+\d)*+")


def find_timestamp(text: str, is_notice: bool) -> str:
    """Return the timestamp of a user's message, or with `is_notice` of a system message, or "" if it has none."""
    lines = text[:SEARCHED_CHARACTERS].strip().splitlines()
    if len(text) > SEARCHED_CHARACTERS:
        lines += text[-SEARCHED_CHARACTERS:].strip().splitlines()[1:]
    dated_lines = [line.strip() for line in lines if _DIGIT.search(line) and _HAS_DATE.search(line)]
    if not dated_lines:
        return ""
    # A pasted log or transcript has a date at the start of many lines.
    prefixes = [prefix for prefix in map(_find_prefix, dict.fromkeys(dated_lines)) if prefix]
    if len(prefixes) == 1 and lines[0].strip().startswith(prefixes[0]):
        return prefixes[0]
    for line in dated_lines:
        labelled = (_LABELLED_IN_NOTICE if is_notice else _LABELLED).search(line)
        if labelled and is_notice and len(line) <= MAX_TIMESTAMP_CHARACTERS:
            return line
        if labelled:
            return labelled[0]
    return ""


def mask_times(text: str) -> str:
    """Return a text with a `#` for each date and each time of day, so that texts can be compared without them."""
    pieces = []
    copied_end = 0
    # The pattern is slow, so it is tried only around digits.
    for digits in _NEARBY_DIGITS.finditer(text):
        start = max(digits.start() - MAX_NAMES_CHARACTERS, copied_end)
        for time in _ANY_TIME.finditer(text, start, digits.end() + MAX_NAMES_CHARACTERS):
            pieces += [text[copied_end : time.start()], "#"]
            copied_end = time.end()
    return "".join(pieces) + text[copied_end:]


def _find_prefix(line: str) -> str:
    """Return the timestamp that a line begins with, if that stands apart from the rest of the line."""
    if _LOG_LEVEL.search(line):
        return ""
    if _ALONE.fullmatch(line):
        return line
    header = _HEADER.match(line, 0, MAX_TIMESTAMP_CHARACTERS)
    if header and _HAS_DATE.search(header[0]):
        return header[0]
    prefix = _PREFIX.match(line)
    if prefix and (prefix[2] or _HAS_CLOCK.search(prefix[1])):
        return prefix[1]
    return ""
