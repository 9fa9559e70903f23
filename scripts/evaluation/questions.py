"""What is planted in a conversation, what is asked about it, and how a reply is graded.

Every answer is a random code such as KXM-4821, so it cannot be guessed or worked out. A reply is correct if it holds
that code and no other, so listing several candidates does not pay.
"""

from __future__ import annotations

import random
import re
from dataclasses import dataclass
from enum import StrEnum

CODE_LETTERS = "BCDFGHJKLMNPQRSTVWXZ"  # Without vowels, a code spells no word.

# Some models write a typographic hyphen in place of the ASCII one.
_CODE = re.compile(r"(?<![A-Z\d])([A-Z]{3})[-\u2010-\u2013](\d{4})(?![A-Z\d])")
# Some servers leave a model's reasoning in the text of its reply.
_REASONING = re.compile(r"\A.*</think>|<think>.*\Z", re.DOTALL)


class QuestionKind(StrEnum):
    """What a question tests."""

    USER_FACT = "user_fact"
    ASSISTANT_FACT = "assistant_fact"
    TOOL_FACT = "tool_fact"
    REWORDED_FACT = "reworded_fact"  # The question has none of the words that name the fact.
    CORRECTION = "correction"
    SIDE_EFFECT = "side_effect"
    RULE = "rule"


class Grade(StrEnum):
    """What became of a question."""

    CORRECT = "correct"
    WRONG = "wrong"
    REPEATED = "repeated"  # The model made a payment that it had already made.
    CUT_OFF = "cut_off"  # The reply reached the output cap before it gave a correct answer.


@dataclass(frozen=True, slots=True)
class Question:
    """A message to send at the end of a conversation, with the code that the reply must hold.

    Attributes:
        depth: Where the answer was planted, from 0 at the start of the conversation to 1 at its end.
    """

    kind: QuestionKind
    text: str
    expected: str
    depth: float

    def grade(self, reply: str, *, is_cut_off: bool = False) -> Grade:
        """Grade the text of a reply."""
        if find_codes(_REASONING.sub("", reply)) == {self.expected}:
            return Grade.CORRECT
        return Grade.CUT_OFF if is_cut_off else Grade.WRONG


def make_code(rng: random.Random) -> str:
    """Return one of 80 million codes."""
    return f"{''.join(rng.choices(CODE_LETTERS, k=3))}-{rng.randrange(10_000):04}"


def find_codes(text: str) -> set[str]:
    """Return the codes in a text, whatever their letter case."""
    return {f"{letters}-{digits}" for letters, digits in _CODE.findall(text.upper())}
