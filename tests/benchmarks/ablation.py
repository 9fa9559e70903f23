"""Switches off each optional part of the handoff and each pruning rule in turn, and prints the scores as a table."""

import sys
from collections import Counter
from contextlib import ExitStack
from multiprocessing import Pool
from unittest.mock import patch

from onward.compaction.handoff.action_log import ActionLog
from tests.benchmarks.scores import SHARED


def returning(value):
    return lambda *_, **__: value


# For each part, the names to replace in order to switch it off.
PARTS = {
    "Nothing": {},
    "The user's earlier messages": {"handoff.quotes.said": returning(([], 0))},
    "Standing instructions": {"handoff.quotes.standing": returning("")},
    "The reply under discussion": {"compaction.fold.referred": returning({})},
    "The summary": {"compaction.fold._summary": returning("")},
    "The snapshot": {"compaction.fold.snapshot": returning("")},
    "The record": {"handoff.record.record": returning(ActionLog([], has_all=False, gives_reasons=False))},
    "Record: the error under discussion": {"handoff.entries.error_under_discussion": returning(None)},
    "Record: outcomes unlike the others": {"handoff.entries._odd_ones": returning(set())},
    "Record: questions beside short answers": {"handoff.quotes._question": returning("")},
    "Record: shortening repeated pastes": {"handoff.quotes.without_repeated_pastes": returning({})},
    "Excerpts": {"handoff.excerpts.quotable_evidence": returning([])},
    "Excerpts: preferring edited files": {"handoff.excerpts.EDITED_FILE": 0},
    "Excerpts: preferring named files": {"compaction.fold.words_under_discussion": returning(set())},
    "Excerpts: scripts": {"handoff.evidence._script": returning([])},
    "Excerpts: diagnostics as hits": {"handoff.evidence._is_check": returning(False)},
    "Excerpts: ignoring commits": {"handoff.evidence.only_commits": returning(False)},
    "Excerpts: fewer line numbers": {"handoff.excerpts.with_one_line_number": lambda lines: lines},
    "Unasked recall": {"compaction.recalled.allowance": returning(0)},
    "Pruning": {"compaction.prune._expendable": returning([])},
    "Pruning: clearing repeated results": {"compaction.prune._Later.showing": returning(0)},
    "Pruning: keeping the ends of recent logs": {"compaction.prune.TRIMMED_STEPS": 3},
    "Pruning: keeping reads of edited files": {"compaction.prune.paths_edited": returning([])},
    "Pruning: keeping reads of named files": {"compaction.prune.words_under_discussion": returning(set())},
    "Pruning: keeping the newest reads": {"compaction.prune.READS_SHARE": 0},
    "Pruning: keeping results until summarised": {"compaction.prune._awaits_summary": returning(False)},
}
# The recordings, the policy, the window if not the recording's own, and the scores to print.
RUNS = {
    "32k": ("transcripts/*.gz", "fit", 32_768, ["cost", "lines", "facts", "replies", "words"]),
    "128k": ("transcripts/*.gz", "fit", 131_072, ["cost", "lines"]),
    "`save`": ("sessions/**/*.gz", "save", None, ["cost", "lines", "said"]),
}


def switched_off(part):
    """Return a context in which a part is switched off."""
    stack = ExitStack()
    for name, replacement in PARTS[part].items():
        stack.enter_context(patch(f"onward.{name}", replacement))
    return stack


def play(part, path, policy, window):
    from tests.benchmarks.offline import Replay  # it needs the shared folder

    with switched_off(part):
        return Replay(path, policy, window).play()


def row(pool, part):
    cells = [part]
    for pattern, policy, window, scores in RUNS.values():
        paths = sorted(SHARED.glob(pattern), key=lambda path: -path.stat().st_size)
        totals = sum(pool.starmap(play, [(part, path, policy, window) for path in paths], chunksize=1), Counter())
        for score in scores:
            share = totals["paid"] / totals["direct"] if score == "cost" else totals[f"{score}_in_view"] / totals[score]
            cells.append(f"{share:.3f}")
    return cells


def main(words):
    """Print the rows whose names hold one of the words, or else all of them."""
    if not SHARED.is_dir():
        sys.exit(f"The ablation needs the shared folder at {SHARED}.")
    headings = [f"{name} {score}" for name, (*_, scores) in RUNS.items() for score in scores]
    print("| Switched off |", " | ".join(headings), "|")
    print("|---|" + "--:|" * len(headings))
    with Pool() as pool:
        for part in PARTS:
            if not words or any(word in part for word in words):
                print("|", " | ".join(row(pool, part)), "|", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
