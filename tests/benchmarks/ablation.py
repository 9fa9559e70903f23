"""Switches off each optional part of the handoff and each pruning rule in turn, and prints the scores as a table."""

import sys
from collections import Counter
from contextlib import ExitStack
from multiprocessing import Pool
from unittest.mock import patch

from onward.compaction.handoff.action_log import EMPTY_ACTION_LOG
from onward.compaction.handoff.quotes import UserQuotes
from onward.compaction.pruning import rules
from scoring.fetch import DEFAULT_DIRECTORY
from scoring.loading import expand_directories
from tests.benchmarks.offline import Replay
from tests.benchmarks.scores import CONVERTED


def returning(value):
    return lambda *_, **__: value


def without_rule(rule):
    return {"pruning.rules.RULES": tuple(other for other in rules.RULES if other is not rule)}


# For each part, the names under `onward.compaction` to replace in order to switch it off.
PARTS = {
    "Nothing": {},
    "The user's earlier messages": {"handoff.builder.quote_user_messages": returning(UserQuotes([], 0))},
    "Standing instructions": {"handoff.builder.quote_standing_notices": returning("")},
    "The reply under discussion": {"handoff.builder.quote_referred_replies": returning({})},
    "The summary": {"handoff.builder._HandoffBuilder._write_summary": returning("")},
    "The snapshot": {"handoff.builder.build_snapshot": returning("")},
    "The action log": {"handoff.builder.build_action_log": returning(EMPTY_ACTION_LOG)},
    "Action log: the error under discussion": {"handoff.log_candidates.find_error_under_discussion": returning(None)},
    "Action log: outcomes unlike the others": {"handoff.log_candidates._find_unusual_outcomes": returning(set())},
    "Action log: questions beside short answers": {"handoff.quotes._find_answered_question": returning("")},
    "Action log: shortening repeated pastes": {"handoff.quotes._shorten_repeated_pastes": returning({})},
    "Excerpts": {"handoff.excerpts.find_quotable_evidence": returning([])},
    "Excerpts: preferring edited files": {"handoff.excerpts.EDITED_FILE_BONUS": 0},
    "Excerpts: preferring named files": {"handoff.builder.names_under_discussion": returning(set())},
    "Excerpts: scripts": {"handoff.evidence._script_evidence": returning([])},
    "Excerpts: diagnostics as hits": {"handoff.evidence._is_check": returning(False)},
    "Excerpts: ignoring commits": {"handoff.evidence.only_commits": returning(False)},
    "Excerpts: fewer line numbers": {"handoff.excerpts.drop_implied_line_numbers": lambda lines: lines},
    "Unasked recall": {"recall.insertion.MAX_UNASKED_TOKENS": 0, "recall.insertion.CHAT_UNASKED_TOKENS": 0},
    "Pruning": {"pruning.rules.RULES": ()},
    "Pruning: clearing repeated results": without_rule(rules.clear_repeated_results),
    "Pruning: keeping the ends of recent logs": {"pruning.rules.MAX_RECENT_STEPS": rules.MIN_RECENT_STEPS},
    "Pruning: keeping reads of edited files": {"pruning.rules.paths_edited": returning([])},
    "Pruning: keeping reads of named files": {"pruning.rules.names_under_discussion": returning(set())},
    "Pruning: keeping the newest reads": {"pruning.rules.FILE_READS_SHARE": 0},
    "Pruning: keeping results until summarised": without_rule(rules.keep_until_summarised),
}
# The sets of recordings, the policy, the window if not the recording's own, and the scores to print.
RUNS = {
    "32k": (["transcripts"], "fit", 32_768, ["cost", "lines", "facts", "replies", "words"]),
    "128k": (["transcripts"], "fit", 131_072, ["cost", "lines"]),
    "`save`": (["long", "ordinary"], "save", None, ["cost", "lines", "said"]),
}


def switched_off(part):
    """Return a context in which a part is switched off."""
    stack = ExitStack()
    for name, replacement in PARTS[part].items():
        stack.enter_context(patch(f"onward.compaction.{name}", replacement))
    return stack


def play(part, path, policy, window):
    with switched_off(part):
        return Replay(path, policy, window).play()


def find_set(name):
    """Return the directory of a set's converted copies, or else of its downloaded recordings."""
    return CONVERTED[name] if CONVERTED[name].is_dir() else DEFAULT_DIRECTORY / name


def row(pool, part):
    cells = [part]
    for sets, policy, window, scores in RUNS.values():
        paths = sorted(expand_directories(map(find_set, sets)), key=lambda path: -path.stat().st_size)
        totals = sum(pool.starmap(play, [(part, path, policy, window) for path in paths], chunksize=1), Counter())
        for score in scores:
            share = totals["paid"] / totals["direct"] if score == "cost" else totals[f"{score}_in_view"] / totals[score]
            cells.append(f"{share:.3f}")
    return cells


def main(words):
    """Print the rows whose names hold one of the words, or else all of them."""
    if not all(find_set(name).is_dir() for name in CONVERTED):
        sys.exit("The ablation needs the public recordings. Run scripts/fetch-recordings first.")
    headings = [f"{name} {score}" for name, (*_, scores) in RUNS.items() for score in scores]
    print("| Switched off |", " | ".join(headings), "|")
    print("|---|" + "--:|" * len(headings))
    with Pool() as pool:
        for part in PARTS:
            if not words or any(word in part for word in words):
                print("|", " | ".join(row(pool, part)), "|", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
