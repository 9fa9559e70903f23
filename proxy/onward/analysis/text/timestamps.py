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
# Words which say that the date after them is the present one, if they begin a sentence or a field.
_PRESENT = (
    r"(?:^|(?<=[.!?,;|\"'(\[<*] )|(?<=[\"'(\[<*]))(?:the )?"
    r"(?:current|local|today['’]s|message|session|conversation|chat)[ _-]?(?:local )?(?:date|time)\w*"
    r"|(?:当前|现在|當前|現在の?)(?:时间|時間|日期|時刻|日時)|현재 (?:시각|시간|날짜)"
)
# The names of a field that may hold the present date. A pasted letter or record has such fields too.
_FIELD = (
    r"(?:time[ _]?stamp|(?:sent|created|received)(?:[ _](?:at|on))?|date[ _/]?time"
    r"|date|time|now|today|datum|zeit|fecha|hora|data|heure|дата|время)(?=\W{0,2}[:=>：])"
)
# What may stand between a label and its date. Any other word gives the date to something else.
_LINK = (
    r"(?:[\W\d_]|\b(?:and|date|time|is|was|now|the|of|on|at|in|took place|held|began|started|recorded|sent"
    r"|(?-i:UTC|GMT|[A-Z]{1,3}[SDE]?T))\b|\w+/\w+|[是为為は는은]){0,40}?"
)
# A system message is the client's own text, so looser words will do there.
_PRESENT_IN_NOTICE = (
    rf"(?:{_PRESENT}|\b(?:today|now|currently|it is|it['’]s|(?:date|time) is|session|conversation|chat|sent)\b){_LINK}"
    r"|(?:\b(?:heute|aktuell\w*|hoy|hoje|actual|aujourd|nous sommes|oggi|сегодня|сейчас)\b"
    r"|今天|今日|现在|現在|오늘|วันนี้).{0,40}?"
)

_HAS_DATE = re.compile(_DATE, re.I)
_HAS_CLOCK = re.compile(_CLOCK, re.I)
_MACHINE_CLOCK = re.compile(r"\d\d:\d\d:\d\d|\dT\d\d:\d\d")
_HAS_YEAR = re.compile(rf"{_YEAR}|/\d\d?/\d\d")
_LABELLED = re.compile(rf"(?:{_PRESENT}){_LINK}{_MOMENT}", re.I)
_LABELLED_IN_NOTICE = re.compile(rf"(?:{_PRESENT_IN_NOTICE}){_MOMENT}", re.I)
_IN_FIELD = re.compile(rf"\b{_FIELD}{_LINK}{_MOMENT}", re.I)
_IN_OPENING_FIELD = re.compile(rf"\W*{_FIELD}{_LINK}{_MOMENT}", re.I)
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
    lines = _list_searched_lines(text)
    dated_lines = list(filter(_has_date, lines))
    if not dated_lines:
        return ""
    # A pasted log or transcript has a date at the start of many lines.
    prefixes = [prefix for prefix in map(_find_prefix, dict.fromkeys(dated_lines)) if prefix]
    if len(prefixes) == 1 and lines[0].startswith(prefixes[0]) and (is_notice or not _is_typed(prefixes[0], text)):
        return prefixes[0]
    for line in dated_lines:
        labelled = (_LABELLED_IN_NOTICE if is_notice else _LABELLED).search(line)
        if is_notice or line == lines[0]:
            labelled = labelled or _IN_OPENING_FIELD.match(line)
        if labelled and is_notice and len(line) <= MAX_TIMESTAMP_CHARACTERS:
            return line
        if labelled:
            return labelled[0]
    return ""


def find_date_field(text: str) -> str:
    """Return a field with a date, such as `"timestamp": ...`, which is a timestamp only if most messages have one."""
    fields = map(_IN_FIELD.search, filter(_has_date, _list_searched_lines(text)))
    return next((field[0] for field in fields if field), "")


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


def _list_searched_lines(text: str) -> list[str]:
    lines = text[:SEARCHED_CHARACTERS].strip().splitlines()
    if len(text) > SEARCHED_CHARACTERS:
        lines += text[-SEARCHED_CHARACTERS:].strip().splitlines()[1:]
    return [line.strip() for line in lines]


def _has_date(line: str) -> bool:
    return bool(_DIGIT.search(line) and _HAS_DATE.search(line))


def _is_typed(prefix: str, text: str) -> bool:
    """Return whether the date that opens a user's message may well be their own words, as when they were asked for one.

    A program sets its timestamp apart with marks, or writes it in full and puts it in front of a message.
    """
    if not prefix[0].isalnum() or not prefix.rstrip(".!?")[-1].isalnum():
        return False
    rest = text.strip().removeprefix(prefix)
    if _MACHINE_CLOCK.search(prefix):
        return False
    if not rest or not _HAS_YEAR.search(prefix):
        return True
    return not _HAS_CLOCK.search(prefix) and rest.lstrip(" ").startswith("\n")


def _is_remark(header: str) -> bool:
    """Return whether a date stands in parentheses with words that give it to something else, as in "(born 3 May)"."""
    if not header.endswith(")"):
        return False
    inside = header[header.find("(") :]
    return not (_ALONE.fullmatch(inside) or _HAS_CLOCK.search(inside) or _LABELLED_IN_NOTICE.search(inside))


def _find_prefix(line: str) -> str:
    """Return the timestamp that a line begins with, if that stands apart from the rest of the line."""
    if _LOG_LEVEL.search(line):
        return ""
    if _ALONE.fullmatch(line):
        return line
    header = _HEADER.match(line, 0, MAX_TIMESTAMP_CHARACTERS)
    if header and _HAS_DATE.search(header[0]) and not _is_remark(header[0]):
        return header[0]
    prefix = _PREFIX.match(line)
    if prefix and (prefix[2] or _HAS_CLOCK.search(prefix[1])):
        return prefix[1]
    return ""
