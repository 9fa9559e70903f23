"""Giving each number in a provider's error a role, from the words around it.

In "maximum context length is 8192 tokens, you sent 9000", the first number is a limit and the second is the prompt.
The text must have been normalised by `error_text`, in which `CAP` stands for any name of the output cap.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

# Words for the input, and for the context window. `errors` builds its patterns from these too.
INPUT_WORDS = r"\b(inputs?|prompts?|messages?|conversation|history)\b"
WINDOW_WORDS = r"\bcontext\b|(sequence|model|model s) (length|window|capacity)|token window|kv cache"

# A number's role depends on this many characters on either side of it.
CHARACTERS_BEFORE = 120
CHARACTERS_AFTER = 80


class NumberRole(StrEnum):
    """What a number in an error measures. All but `BYTE_LIMIT` and `OTHER` are taken to be tokens."""

    LIMIT = "limit"
    PROMPT = "prompt"
    PROMPT_PART = "prompt_part"  # One of several sizes that add up to the prompt, such as that of the tools.
    COMPLETION = "completion"
    TOTAL = "total"  # The prompt and the completion together.
    EXCESSIVE = "excessive"  # A size that is said to be too large. It is resolved to `PROMPT` or `TOTAL`.
    BYTE_LIMIT = "byte_limit"
    OTHER = "other"


@dataclass(frozen=True)
class StatedNumber:
    """A number in an error, with its role and its surroundings.

    Attributes:
        role: What the number measures.
        value: The number, in bytes if it had a unit such as MB.
        before: The words between the previous number of the sentence and this one.
        after: The words up to the next number of the sentence, ending in "#" if there is one.
        sentence: The whole sentence.
    """

    role: NumberRole
    value: int
    before: str
    after: str
    sentence: str


# A number that is not part of a name, such as that of a model.
_NUMBER = re.compile(r"(?<![a-z\d.\[/-])\d{1,10}(?:\.\d{1,3})?(?=(?:[kmg]i?)?b\b|[^a-z\d-]|$)")
# An inequality such as "7000 + 2000 > 8192", which states the prompt, the cap and the limit in that order.
_INEQUALITY = re.compile(r"\b(\d+)(?: tokens)? \+ (\d+)(?: tokens)?(?: = \d+)? >=? (\d+)")
_BYTE_UNIT = re.compile(r" ?(?:(?P<prefix>[kmg])(?P<binary>i?)b|bytes?)\b")
_PREFIX_POWERS = {None: 0, "k": 1, "m": 2, "g": 3}

# The first row whose two patterns match the words just before a number and just after it gives the number's role.
_ROLE_RULES = [
    (role, re.compile(before), re.compile(after))
    for role, before, after in (
        (
            NumberRole.OTHER,
            "",
            r" ?(char|pixel|px|sec|ms\b|minute|image|item|message|word|line|%|draft|(tokens )?(over|too) )",
        ),
        (NumberRole.OTHER, r"(\bby|bound for|code|status|error|http|index|value=|\bid)\W*$", ""),
        (
            NumberRole.LIMIT,
            r"(max|maximum|limit|at most|up to)( is| of|:)? ?$",
            r" ((input|prompt) tokens|tokens (in|for) )",
        ),
        (
            NumberRole.COMPLETION,
            "",
            r"( tokens)?( reserved| requested)? (in|for|of) (the )?(completion|output|response|reply)",
        ),
        (NumberRole.COMPLETION, "", r" (requested )?((output|completion|new) tokens|CAP(?!\W*#))"),
        (NumberRole.TOTAL, rf"{INPUT_WORDS}( \w+)? (\+|and|plus) CAP\W*$", ""),
        (NumberRole.COMPLETION, r"CAP\W*((is|of|to|too large|value)\W*){0,2}$", ""),
        (NumberRole.COMPLETION, r"(output|completion)( tokens)?\W*$", ""),
        (
            NumberRole.PROMPT_PART,
            "",
            r"( tokens)? (in|of|from) (the |your )?(messages|functions|tools|prompt|(\w+ )?input)",
        ),
        (NumberRole.PROMPT, "", r" ((inputs?|prompt) tokens(?!\W*#)|token (prompt|input|request)(?! limit))"),
        (NumberRole.LIMIT, "", r"( tokens?)? (max|maximum|limit|context|window|allowed)\b(?![\w :=(]*#)"),
        (NumberRole.PROMPT, "", r" tokens (were )?(given|sent|provided|received|used)"),
        (NumberRole.LIMIT, "", r"( tokens)?\)? (was |is )?exceeded(\W*(#|$)| by)"),
        (
            NumberRole.EXCESSIVE,
            "",
            r"( tokens)?\)?,? (which |that )?(is |has )?(exceed|>|(long|larg|great)er than|too l)",
        ),
    )
]

# These words may follow a cue for a limit without being a cue of their own, as in "limit of input tokens".
_LIMIT_FILLER_WORDS = (
    r"( (the|this|model|s|allowed|number|of|on|for|per|input|prompt|total|tokens?|request|message|context))*"
)
# Where no rule matches, the last cue before the number decides. Each group is named after a role.
_CUES = re.compile(
    rf"(?P<limit>(\b(max\w*|limit\w*|exceed\w*|window|capacity|budget|supports?|accepts?|allow\w*|than|at most|up to"
    rf"|(?<!current )context|handle|available|above|beyond|over the|range of input)\b|<=|>){_LIMIT_FILLER_WORDS})"
    r"|(?P<total>\b(requested|total)\b(?! (input|prompt)))"
    rf"|(?P<prompt>{INPUT_WORDS}|\b(request|contains?|ha[sd]|resulted|got|given|current|actual|received|sent|keep|provided"
    r"|needs?|requires?|uses?|found|too long|tokens?(?= ?[:=]| count))\b)"
)


def find_numbers(text: str) -> Iterator[StatedNumber]:
    """Yield every number in a normalised error text, in order."""
    text = _INEQUALITY.sub(r"prompt \1, CAP \2, limit \3", text)
    for sentence in text.split("\n"):
        numbers = _NUMBER.findall(sentence)
        gaps = _NUMBER.split(sentence)
        for position, digits in enumerate(numbers):
            before = gaps[position][-CHARACTERS_BEFORE:]
            after = gaps[position + 1][:CHARACTERS_AFTER]
            if position + 1 < len(numbers):
                after += "#"
            role, value = _interpret(float(digits), before, after)
            yield StatedNumber(role, value, before, after, sentence)


def _interpret(number: float, before: str, after: str) -> tuple[NumberRole, int]:
    """Return the role of a number, and its value with any unit applied."""
    role = _role_by_rule(before, after)
    cue = _last_cue(before)
    if unit := _BYTE_UNIT.match(after):
        base = 1024 if unit["binary"] else 1000
        byte_count = int(number * base ** _PREFIX_POWERS[unit["prefix"]])
        if NumberRole.LIMIT in (role, cue):
            return NumberRole.BYTE_LIMIT, byte_count
        return NumberRole.OTHER, byte_count
    if role is NumberRole.EXCESSIVE:
        role = NumberRole.TOTAL if cue is NumberRole.TOTAL else NumberRole.PROMPT
    fallback = NumberRole.TOTAL if after.startswith(" tokens") else NumberRole.OTHER
    return role or cue or fallback, int(number)


def _role_by_rule(before: str, after: str) -> NumberRole | None:
    for role, before_pattern, after_pattern in _ROLE_RULES:
        if after_pattern.match(after) and before_pattern.search(before):
            return role
    return None


def _last_cue(before: str) -> NumberRole | None:
    cues = [match.lastgroup for match in _CUES.finditer(before) if match.lastgroup]
    return NumberRole(cues[-1]) if cues else None
