"""The `scripts/score` command."""

from __future__ import annotations

import argparse
import asyncio
import json
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from scoring.errors import ScoringError
from scoring.loading import expand_directories, load_recording
from scoring.messages import load_encoding
from scoring.recording import Recording
from scoring.servers import ONWARD_COMMAND, RELAY_COMMAND
from scoring.small_window import DEFAULT_WINDOW, SmallWindowOptions, replay_in_small_window, score_small_window
from scoring.tally import DECIMALS, Scores, Tally
from scoring.terminal import ExitStatus, positive_integer, positive_number, print_table, run_command, show_progress
from scoring.timed import PLAYS_PER_SESSION, score_spread, score_timed
from scoring.workers import replay_timed_sessions

DESCRIPTION = """
Replay agents' logs through Onward to a scripted provider, and score what the provider was sent. No model is called, and
no log leaves this machine. Exits with 1 if a replayed call failed. docs/scores.md explains the scores.
"""
SMALL_WINDOW = "small-window"
TIMED = "timed"
DEFAULT_JOBS = 2
MAX_NAME_CHARACTERS = 26
# A share of the logged bill. It is wide, because a real cache misses by chance and the simulated one never does.
MAX_SIMULATION_ERROR = 0.4
# A table has room for these scores. The JSON has all of them.
SMALL_WINDOW_COLUMNS = ("calls", "failed", "stalls", "cost", "cache", "facts", "lines", "replies", "words")
TIMED_COLUMNS = ("calls", "failed", "stalls", "bill", "fair", "facts", "lines", "said", "words", "model")


@dataclass(frozen=True, slots=True)
class ReplayReport:
    """The scores of one replay: in total, and by the name of each recording."""

    total: Scores
    recordings: dict[str, Scores]


def main(arguments: Sequence[str]) -> ExitStatus:
    """Score the logs that the arguments name, and print the scores. Raises ScoringError."""
    options = _parse_arguments(arguments)
    command = _choose_proxy_command(options)
    # Without the timed replay, a session's own window does not matter and need not be known.
    session_window = options.window if options.only == SMALL_WINDOW else options.session_window
    recordings = _load_recordings(options.logs, session_window)
    sessions = [] if options.only == SMALL_WINDOW else _select_timed(recordings, is_required=options.only == TIMED)

    reports = {}
    if options.only != TIMED:
        settings = SmallWindowOptions(options.window, options.told_window, options.skew, options.stream)
        reports["small_window"] = _run_small_window(recordings, command, settings)
        if not options.json:
            _print_report(f"A window of {options.window:,} tokens", reports["small_window"], SMALL_WINDOW_COLUMNS)
    if sessions:
        reports["timed"] = _run_timed(sessions, command, options.jobs)
        if not options.json:
            _print_report("The bill, against sending each session directly", reports["timed"], TIMED_COLUMNS)
    if options.json:
        print(json.dumps({name: asdict(report) for name, report in reports.items()}, indent=2))
    return ExitStatus.FAILED if any(report.total["failed"] for report in reports.values()) else ExitStatus.OK


def _parse_arguments(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/score", description=DESCRIPTION)
    parser.add_argument(
        "logs",
        nargs="+",
        type=Path,
        metavar="LOG",
        help="a log of Claude Code, Codex or pi, a saved conversation, a converted recording, or a directory of these",
    )
    parser.add_argument("--only", choices=(SMALL_WINDOW, TIMED), help="run only one of the two replays")
    parser.add_argument("--json", action="store_true", help="print every score as JSON")

    proxy = parser.add_argument_group("the proxy")
    proxy.add_argument("--policy", choices=("fit", "save"), help="Onward's policy (default: fit)")
    proxy.add_argument("--flags", default="", help="more flags for `onward serve`, as in --flags='--summary off'")
    proxy.add_argument(
        "--proxy",
        metavar="COMMAND",
        help="score another proxy: a command with {port} and {upstream}, and optionally {window} and {dir}; "
        "or `relay`, which changes nothing",
    )

    small = parser.add_argument_group("the small-window replay")
    small.add_argument(
        "--window",
        type=positive_integer,
        default=DEFAULT_WINDOW,
        metavar="TOKENS",
        help="the provider's context window (default: %(default)s)",
    )
    small.add_argument("--told-window", type=positive_integer, metavar="TOKENS", help="tell the proxy a wrong window")
    small.add_argument(
        "--skew", type=positive_number, default=1.0, help="the provider's tokens for each o200k token (default: 1)"
    )
    small.add_argument("--stream", action="store_true", help="ask for streamed replies")

    timed = parser.add_argument_group("the timed replay")
    timed.add_argument(
        "--session-window",
        type=positive_integer,
        metavar="TOKENS",
        help="the window that the sessions ran in (default: from the agent and the model)",
    )
    timed.add_argument(
        "--jobs", type=positive_integer, default=DEFAULT_JOBS, help="sessions to play at once (default: %(default)s)"
    )
    return parser.parse_args(arguments)


def _choose_proxy_command(options: argparse.Namespace) -> str:
    if options.proxy is None:
        policy = f"--policy {options.policy}" if options.policy else ""
        return f"{ONWARD_COMMAND} {policy} {options.flags}"
    if options.policy or options.flags:
        raise ScoringError("--policy and --flags are for Onward. Put another proxy's flags in the --proxy command.")
    command: str = RELAY_COMMAND if options.proxy == "relay" else options.proxy
    if "{port}" not in command or "{upstream}" not in command:
        raise ScoringError("The --proxy command must contain {port} and {upstream}.")
    return command


def _load_recordings(named_paths: Sequence[Path], session_window: int | None) -> list[Recording]:
    """Read every file before any is played. Names are made unique, since a proxy tells sessions apart by them.

    An agent's directory also holds logs without any call, so a bad file is an error only if the user named that file.
    """
    paths = expand_directories(named_paths)
    load_encoding()
    recordings: dict[str, Recording] = {}
    with show_progress("Reading logs", len(paths)) as advance:
        for number, path in enumerate(paths, 1):
            advance()
            try:
                recording = load_recording(path, session_window)
            except ScoringError as error:
                if path in named_paths:
                    raise
                print(error, "It is skipped.", file=sys.stderr)
                continue
            while recording.name in recordings:
                recording = replace(recording, name=f"{recording.name}-{number}")
            recordings[recording.name] = recording
    if not recordings:
        raise ScoringError("None of the logs can be scored.")
    return list(recordings.values())


def _select_timed(recordings: Sequence[Recording], is_required: bool) -> list[Recording]:
    """Return the recordings that the timed replay can play, and name the others."""
    sessions = [recording for recording in recordings if recording.timeline]
    if is_required and not sessions:
        raise ScoringError("The timed replay needs the times and the usage of the calls, and no log has them.")
    if skipped := [recording.name for recording in recordings if not recording.timeline]:
        print(f"The timed replay skips logs without times and usage: {', '.join(skipped)}.", file=sys.stderr)
    return sessions


def _run_small_window(recordings: Sequence[Recording], command: str, settings: SmallWindowOptions) -> ReplayReport:
    call_count = sum(len(recording.reply_indices) for recording in recordings)
    with show_progress("Small-window replay", call_count) as advance:
        tallies = asyncio.run(replay_in_small_window(recordings, command, settings, advance))
    return _build_report(recordings, tallies, score_small_window)


def _run_timed(sessions: Sequence[Recording], command: str, jobs: int) -> ReplayReport:
    call_count = sum(len(session.timeline.calls) for session in sessions if session.timeline)
    with show_progress("Timed replay", PLAYS_PER_SESSION * call_count) as advance:
        tallies = replay_timed_sessions(sessions, command, jobs, advance)
    report = _build_report(sessions, tallies, score_timed)
    if failures := report.total["direct_failed"]:
        print(f"The direct bill is too low, because {failures} of the direct calls were refused.", file=sys.stderr)
    for name, scores in report.recordings.items():
        if (model := scores["model"]) is not None and abs(model - 1) > MAX_SIMULATION_ERROR:
            print(
                f"The bill of {name} is unreliable, because its simulated direct bill is {model:.2f} times the bill "
                "in its log. One cause is a session that already went through Onward.",
                file=sys.stderr,
            )
    return replace(report, total=report.total | score_spread(list(report.recordings.values())))


def _build_report(
    recordings: Sequence[Recording], tallies: Sequence[Tally], score: Callable[[Tally], Scores]
) -> ReplayReport:
    total = Tally()
    scores_by_name = {}
    for recording, tally in zip(recordings, tallies, strict=True):
        total.merge(tally)
        scores_by_name[recording.name] = score(tally)
    return ReplayReport(score(total), scores_by_name)


def _print_report(title: str, report: ReplayReport, columns: Sequence[str]) -> None:
    rows = [["", *columns]]
    for name, scores in [*report.recordings.items(), ("Total", report.total)]:
        rows.append([_shorten(name), *(_format_score(scores[column]) for column in columns)])
    print(title)
    print_table(rows)
    print(flush=True)


def _shorten(name: str) -> str:
    """Return the end of a long name, which is where the names of logs differ."""
    return name if len(name) <= MAX_NAME_CHARACTERS else "…" + name[1 - MAX_NAME_CHARACTERS :]


def _format_score(score: float | None) -> str:
    if score is None:
        return "-"
    return f"{score:,}" if isinstance(score, int) else f"{score:.{DECIMALS}f}"


if __name__ == "__main__":
    run_command(main)
