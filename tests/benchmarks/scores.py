"""Runs the shared replay and holds its totals to their targets."""

import json
import subprocess
import sys
from pathlib import Path

SHARED = Path(__file__).resolve().parents[3] / "shared"
SERVE = "onward serve --port {port} --upstream {upstream} --context-window {window} --store {dir}/onward.db"
CLEAN = {"failed": 0, "invalid": 0, "overflow": 0}
DEFAULTS = (
    {"facts": 0.97, "words": 0.99, "cache": 0.93, "task": 0.99, "newest": 1.0},
    CLEAN | {"cost": 0.25, "stalls": 5},
)
# The replay's options; the least that each score may be; the most.
RUNS = {
    "defaults": ([], *DEFAULTS),
    "--stream": (["--stream"], *DEFAULTS),
    "--summary off --max-context 17000": (
        ["--proxy", f"{SERVE} --summary off --max-context 17000"],
        {"facts": 0.85, "words": 0.98},
        CLEAN | {"cost": 0.16, "stalls": 0},
    ),
    "--window 131072": (["--window", "131072"], {"facts": 0.98, "words": 0.99, "cache": 0.97}, CLEAN | {"stalls": 0}),
    "--told 200000": (["--told", "200000"], {}, {"failed": 0, "invalid": 0}),
    "--skew 1.45": (["--skew", "1.45"], {}, {"failed": 0, "invalid": 0}),
}


def main(everything):
    transcripts = sorted(map(str, (SHARED / "transcripts").glob("*.json.gz")))
    if not transcripts:
        sys.exit(f"The replay needs the shared folder at {SHARED}.")
    missed = []
    for name in RUNS if everything else ["defaults"]:
        options, least, most = RUNS[name]
        command = [sys.executable, SHARED / "replay" / "replay.py", *transcripts, "--json", *options]
        scores = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
        print(name, json.dumps(scores), flush=True)
        missed += [f"{name}: {key} is under {bound}" for key, bound in least.items() if scores[key] < bound]
        missed += [f"{name}: {key} is over {bound}" for key, bound in most.items() if scores[key] > bound]
    sys.exit("\n".join(missed) or 0)


if __name__ == "__main__":
    main(sys.argv[1:] == ["all"])
