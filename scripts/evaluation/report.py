"""Presents the results, as tables or as JSON.

Accuracy is over the questions that were answered. A question that a refusal or an early end kept from being asked is
counted apart, and never as a wrong answer.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass

from evaluation.arms import ArmName
from evaluation.bill import Bill, add_bills, format_dollars
from evaluation.questions import Grade, QuestionKind
from evaluation.trial import GradedAnswer, Trial, TrialStatus
from onward.cli.output import echo, echo_table, pluralise
from onward.json_codec import JsonObject

ARM_TITLES = {ArmName.FULL: "Full history", ArmName.TRUNCATED: "Truncated", ArmName.ONWARD: "Onward"}
KIND_TITLES = {
    QuestionKind.USER_FACT: "Fact from the user",
    QuestionKind.ASSISTANT_FACT: "Fact from the assistant",
    QuestionKind.TOOL_FACT: "Fact from a tool",
    QuestionKind.REWORDED_FACT: "Fact, in other words",
    QuestionKind.CORRECTION: "Corrected value",
    QuestionKind.SIDE_EFFECT: "Side effect",
    QuestionKind.RULE: "Standing rule",
}


@dataclass(frozen=True, slots=True)
class ArmResult:
    """The trials of one arm, taken together."""

    name: ArmName
    trials: list[Trial]

    @property
    def answers(self) -> list[GradedAnswer]:
        """Every answer that was graded."""
        return [answer for trial in self.trials for answer in trial.answers]

    @property
    def bill(self) -> Bill:
        """The total of the trials' bills."""
        return add_bills(trial.bill for trial in self.trials)

    @property
    def not_asked(self) -> int:
        """The number of questions that got no answer because their trial ended early or never began."""
        return sum(len(trial.conversation.questions) - len(trial.answers) for trial in self.trials)

    @property
    def refused_trials(self) -> list[Trial]:
        """The trials that the upstream refused to go on with."""
        return [trial for trial in self.trials if trial.status is TrialStatus.REFUSED]

    def count(self, grade: Grade) -> int:
        """Return the number of answers with a grade."""
        return sum(answer.grade is grade for answer in self.answers)

    def score(self, kind: QuestionKind | None = None) -> tuple[int, int]:
        """Return the numbers of correct answers and of all answers, for one kind of question or for all kinds."""
        grades = [answer.grade for answer in self.answers if kind in (None, answer.question.kind)]
        return grades.count(Grade.CORRECT), len(grades)


def group_by_arm(trials: Sequence[Trial]) -> list[ArmResult]:
    """Return a result for each arm that has a trial."""
    results = [ArmResult(name, [trial for trial in trials if trial.arm is name]) for name in ArmName]
    return [result for result in results if result.trials]


def describe_trial(trial: Trial) -> str:
    """Return a line of progress for a trial that has ended."""
    title = f"{ARM_TITLES[trial.arm]}, {trial.conversation.name}"
    if trial.refusal:
        return f"{title}: refused at call {trial.bill.calls}"
    correct, answered = ArmResult(trial.arm, [trial]).score()
    return f"{title}: {correct} of {answered} correct, {pluralise(trial.bill.calls, 'call')}"


def echo_results(results: Sequence[ArmResult]) -> None:
    """Print a table with a column for each arm, and then whatever a reader must know to interpret it."""
    rows: list[list[object]] = []
    for kind, title in KIND_TITLES.items():
        rows.append([title, *(_format_score(result, kind) for result in results)])
    rows.append(["All questions", *(_format_score(result) for result in results)])
    rows.append(["Not asked", *(result.not_asked for result in results)])
    rows.append(["Payments repeated", *(result.count(Grade.REPEATED) for result in results)])
    rows.append([])
    bills = [result.bill for result in results]
    rows.append(["Calls", *(bill.calls for bill in bills)])
    rows.append(["  for summaries", *(bill.summary_calls for bill in bills)])
    rows.append(["Input tokens", *(bill.input_tokens for bill in bills)])
    rows.append(["  from the prompt cache", *(bill.cached_tokens for bill in bills)])
    rows.append(["Output tokens", *(bill.output_tokens for bill in bills)])
    rows.append(["Largest prompt", *(bill.largest_prompt for bill in bills)])
    rows.append(["Cost", *("unknown" if bill.unpriced_calls else format_dollars(bill.dollars) for bill in bills)])
    echo_table(["", *(f">{ARM_TITLES[result.name]}" for result in results)], rows)
    if notes := [f"{ARM_TITLES[result.name]}: {note}" for result in results for note in _list_notes(result)]:
        echo("\n" + "\n".join(notes))


def results_to_json(results: Sequence[ArmResult]) -> JsonObject:
    """Return each arm's totals and every answer, by the arm's name."""
    return {
        result.name: {
            **_score_to_json(result),
            "not_asked": result.not_asked,
            "repeated": result.count(Grade.REPEATED),
            "cut_off": result.count(Grade.CUT_OFF),
            "kinds": {kind: _score_to_json(result, kind) for kind in QuestionKind},
            **_bill_to_json(result.bill),
            "conversations": list(map(_trial_to_json, result.trials)),
        }
        for result in results
    }


def _format_score(result: ArmResult, kind: QuestionKind | None = None) -> str:
    correct, answered = result.score(kind)
    if answered:
        return f"{correct}/{answered} {correct / answered:4.0%}"
    return "refused" if result.refused_trials else "-"


def _list_notes(result: ArmResult) -> Iterator[str]:
    bill = result.bill
    if refused := result.refused_trials:
        yield f"refused in {len(refused)} of {pluralise(len(result.trials), 'conversation')}. {refused[0].refusal}"
        if any(trial.refusal and trial.refusal.is_too_long for trial in refused):
            yield "the prompt was too long for the model. Give a smaller --window or --length."
    if cut_off := result.count(Grade.CUT_OFF):
        yield f"{pluralise(cut_off, 'wrong answer')} reached the output cap. Give a larger --max-output-tokens."
    if bill.estimated_calls:
        yield f"the upstream reported no usage for {pluralise(bill.estimated_calls, 'call')}, so tokens are estimates."
    if bill.unmetered_summaries:
        yield f"tokens and cost leave out summaries for which no usage was reported ({bill.unmetered_summaries})."
    if result.name is ArmName.ONWARD:
        changes = f"{pluralise(bill.prunes, 'prune')}, {pluralise(bill.compactions, 'compaction')}."
        yield f"{changes} Failed summaries: {bill.failed_summaries}." if bill.failed_summaries else changes


def _score_to_json(result: ArmResult, kind: QuestionKind | None = None) -> JsonObject:
    correct, answered = result.score(kind)
    return {"correct": correct, "answered": answered, "accuracy": correct / answered if answered else None}


def _bill_to_json(bill: Bill) -> JsonObject:
    return asdict(bill) | {"dollars": None if bill.unpriced_calls else bill.dollars}


def _trial_to_json(trial: Trial) -> JsonObject:
    return {
        "name": trial.conversation.name,
        "status": trial.status,
        "refusal": str(trial.refusal) if trial.refusal else None,
        **_bill_to_json(trial.bill),
        "answers": [
            asdict(answer.question) | {"reply": answer.reply, "grade": answer.grade} for answer in trial.answers
        ],
    }
