"""Runs `scripts/score` on the converted recordings, and holds the totals to their targets."""

import json
import subprocess
import sys

from tests.support.shared import ROOT as SHARED

# For each set of public recordings, the directory of its converted copies. The targets were set on those copies.
CONVERTED = {
    "transcripts": SHARED / "transcripts",
    "long": SHARED / "sessions",
    "ordinary": SHARED / "sessions/ordinary",
}
CLEAN = {"failed": 0, "invalid": 0, "overflow": 0}
KEPT = {"words": 0.99, "task": 0.99, "newest": 1.0}
DEFAULTS = (
    KEPT | {"lines": 0.55, "replies": 0.98, "cache": 0.90},
    CLEAN | {"cost": 0.32, "stalls": 2},
)
REPLAY = ("small-window", "transcripts")
LONG = ("timed", "long")
ORDINARY = ("timed", "ordinary")
SAVE = ["--policy", "save"]
SAVED = {"replies": 0.98, "words": 0.99}
# The replay and its set of recordings; its options; the least that each score may be; the most.
RUNS = {
    "defaults": (REPLAY, [], *DEFAULTS),
    "--stream": (REPLAY, ["--stream"], *DEFAULTS),
    "--summary off --max-context 17000": (
        REPLAY,
        ["--flags=--summary off --max-context 17000"],
        {"words": 0.99, "replies": 0.98},
        CLEAN | {"cost": 0.17, "stalls": 0},
    ),
    "--window 131072": (
        REPLAY,
        ["--window", "131072"],
        KEPT | {"lines": 0.90, "replies": 0.98, "cache": 0.97},
        CLEAN | {"cost": 0.62, "stalls": 0},
    ),
    "--told-window 200000": (REPLAY, ["--told-window", "200000"], {}, {"failed": 0, "invalid": 0}),
    "--skew 1.45": (REPLAY, ["--skew", "1.45"], {}, {"failed": 0, "invalid": 0}),
    "timed, long, save": (
        LONG,
        SAVE,
        SAVED | {"lines": 0.81, "said": 0.94},
        CLEAN | {"stalls": 0, "fair": 0.55, "worst": 0.90},
    ),
    "timed, ordinary, save": (
        ORDINARY,
        SAVE,
        SAVED | {"lines": 0.79, "said": 0.95},
        CLEAN | {"stalls": 0, "fair": 0.85, "worst": 1.05},
    ),
    "timed, ordinary, fit": (ORDINARY, [], {"words": 0.99}, CLEAN | {"bill": 1.02}),
    "timed, long, fit": (LONG, [], {"words": 0.99}, CLEAN | {"worst_bill": 1.02}),
}


def main(words):
    """`all`, or words that the names of runs hold; with neither, the defaults."""
    names = [name for name in RUNS if any(word == "all" or word in name for word in words or ["defaults"])]
    if not names:
        sys.exit(f"No run is named so. They are: {'; '.join(RUNS)}.")
    missed = []
    for name in names:
        (replay, recordings), options, least, most = RUNS[name]
        if not CONVERTED[recordings].is_dir():
            sys.exit(f"The targets need the shared folder at {SHARED}. Without it, see docs/scores.md.")
        command = [sys.executable, "-m", "scoring.cli", CONVERTED[recordings], "--only", replay, "--json", *options]
        result = subprocess.run(command, stdout=subprocess.PIPE)
        if not result.stdout:
            sys.exit(f"{name}: the replay ended with status {result.returncode} and no scores.")
        (report,) = json.loads(result.stdout).values()
        scores = report["total"]
        print(name, json.dumps(scores), flush=True)
        missed += [f"{name}: {key} is under {bound}" for key, bound in least.items() if scores[key] < bound]
        missed += [f"{name}: {key} is over {bound}" for key, bound in most.items() if scores[key] > bound]
    sys.exit("\n".join(missed) or 0)


if __name__ == "__main__":
    main(sys.argv[1:])
