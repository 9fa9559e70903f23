"""Runs the shared replays and holds their totals to their targets."""

import json
import subprocess
import sys
from pathlib import Path

SHARED = Path(__file__).resolve().parents[3] / "shared"
SERVE = "onward serve --port {port} --upstream {upstream} --context-window {window} --store {dir}/onward.db"
CLEAN = {"failed": 0, "invalid": 0, "overflow": 0}
KEPT = {"words": 0.99, "task": 0.99, "newest": 1.0}
DEFAULTS = (
    KEPT | {"lines": 0.62, "replies": 0.98, "facts": 0.96, "cache": 0.90},
    CLEAN | {"cost": 0.32, "stalls": 8},
)
INPUTS = {"replay.py": "transcripts", "timed.py": "sessions"}
# The scorer; its options; the least that each score may be; the most.
RUNS = {
    "defaults": ("replay.py", [], *DEFAULTS),
    "--stream": ("replay.py", ["--stream"], *DEFAULTS),
    "--summary off --max-context 17000": (
        "replay.py",
        ["--proxy", f"{SERVE} --summary off --max-context 17000"],
        {"facts": 0.85, "words": 0.98},
        CLEAN | {"cost": 0.16, "stalls": 0},
    ),
    "--window 131072": (
        "replay.py",
        ["--window", "131072"],
        KEPT | {"lines": 0.93, "replies": 0.99, "facts": 0.99, "cache": 0.97},
        CLEAN | {"cost": 0.65, "stalls": 0},
    ),
    "--told 200000": ("replay.py", ["--told", "200000"], {}, {"failed": 0, "invalid": 0}),
    "--skew 1.45": ("replay.py", ["--skew", "1.45"], {}, {"failed": 0, "invalid": 0}),
    "timed, save": (
        "timed.py",
        ["--proxy", f"{SERVE} --policy save"],
        {"lines": 0.94, "replies": 0.97, "facts": 0.98, "words": 0.99},
        CLEAN | {"bill": 0.58, "worst_bill": 1.0, "stalls": 0},
    ),
    "timed, fit": ("timed.py", [], {"words": 0.99}, CLEAN | {"worst_bill": 1.02}),
}


def main(words):
    """`all`, or words that the names of runs hold; with neither, the defaults."""
    names = [name for name in RUNS if any(word == "all" or word in name for word in words or ["defaults"])]
    if not names:
        sys.exit(f"No run is named so. They are: {'; '.join(RUNS)}.")
    missed = []
    for name in names:
        scorer, options, least, most = RUNS[name]
        if not (inputs := sorted((SHARED / INPUTS[scorer]).glob("*.json.gz"))):
            sys.exit(f"The replay needs the shared folder at {SHARED}.")
        command = [sys.executable, SHARED / "replay" / scorer, *inputs, "--json", *options]
        scores = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
        print(name, json.dumps(scores), flush=True)
        missed += [f"{name}: {key} is under {bound}" for key, bound in least.items() if scores[key] < bound]
        missed += [f"{name}: {key} is over {bound}" for key, bound in most.items() if scores[key] > bound]
    sys.exit("\n".join(missed) or 0)


if __name__ == "__main__":
    main(sys.argv[1:])
