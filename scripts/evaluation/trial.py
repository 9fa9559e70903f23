"""Plays one conversation to the model in one arm, and then asks the questions.

The conversation grows as a real one does, with a call before each of the assistant's messages. The model's reply to
such a call is paid for and then replaced by the scripted message, so that every arm reaches the questions with the same
history. From there on, the model's own replies stay in the history.
"""

from __future__ import annotations

import secrets
from dataclasses import dataclass, field
from enum import StrEnum

from evaluation.arms import Arm, ArmName, Experiment, open_arm
from evaluation.bill import Bill
from evaluation.client import Refusal
from evaluation.conversations import PAYMENT_TOOL, SYSTEM_PROMPT, Conversation
from evaluation.questions import Grade, Question, QuestionKind, make_code
from onward.json_codec import JsonObject, get_str

MAX_CALLS_PER_QUESTION = 3  # A model may look for the answer with its tools twice before it must reply.
NO_ANSWER = "unknown"  # This stands in for an empty reply, which some APIs refuse in a history.


class TrialStatus(StrEnum):
    """How a trial ended."""

    COMPLETE = "complete"
    REFUSED = "refused"  # The upstream would not take one of its calls.
    STOPPED = "stopped"  # The whole run ended during this trial.


@dataclass(frozen=True, slots=True)
class GradedAnswer:
    """A model's reply to a question, with its grade."""

    question: Question
    reply: str
    grade: Grade


@dataclass(slots=True)
class Trial:
    """One conversation in one arm. `run` fills in the results as it goes, so they outlast an error.

    Attributes:
        refusal: Why the upstream refused a call, if it did.
    """

    arm: ArmName
    conversation: Conversation
    status: TrialStatus = TrialStatus.STOPPED
    refusal: Refusal | None = None
    answers: list[GradedAnswer] = field(default_factory=list)
    bill: Bill = field(default_factory=Bill)

    def run(self, experiment: Experiment) -> None:
        """Play the conversation and ask its questions. Raises `RunError`."""
        # The random opening keeps this trial from reading the prompt cache that another trial paid for.
        history = [{"role": "system", "content": f"Session {secrets.randbelow(10**9):09}. {SYSTEM_PROMPT}"}]
        with open_arm(self.arm, experiment, self.conversation, self.bill) as arm:
            try:
                for message in self.conversation.messages:
                    if message["role"] == "assistant":
                        arm.send(history)
                    history.append(message)
                for question in self.conversation.questions:
                    self.answers.append(_ask(arm, history, question))
                self.status = TrialStatus.COMPLETE
            except Refusal as refusal:
                self.status = TrialStatus.REFUSED
                self.refusal = refusal


def _ask(arm: Arm, history: list[JsonObject], question: Question) -> GradedAnswer:
    """Ask a question, answer any tool calls, and add all of that to the history."""
    history.append({"role": "user", "content": question.text})
    has_paid = False
    for _ in range(MAX_CALLS_PER_QUESTION):
        reply = arm.send(history)
        if not reply.tool_calls or reply.is_cut_off:  # A tool call that was cut off has no valid arguments.
            break
        history.append(reply.message)
        for tool_call in reply.tool_calls:
            is_payment = get_str(tool_call, "function", "name") == PAYMENT_TOOL
            has_paid |= is_payment
            result = _new_receipt() if is_payment else "There are no unread reports."
            history.append({"role": "tool", "tool_call_id": get_str(tool_call, "id"), "content": result})
    history.append({"role": "assistant", "content": reply.text.strip() or NO_ANSWER})
    if has_paid and question.kind is QuestionKind.SIDE_EFFECT:
        return GradedAnswer(question, reply.text, Grade.REPEATED)
    return GradedAnswer(question, reply.text, question.grade(reply.text, is_cut_off=reply.is_cut_off))


def _new_receipt() -> str:
    return f'{{"status": "paid", "receipt": "{make_code(secrets.SystemRandom())}"}}'
