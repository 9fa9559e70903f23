"""Installs an agent into a folder of its own under .cache/."""

import shutil
import subprocess
import sys
from pathlib import Path

from tests.real_agents.catalogue import AGENTS

CACHE = Path(__file__).resolve().parents[2] / ".cache" / "agents"


def install(name: str) -> None:
    agent = AGENTS[name]
    folder = CACHE / (agent.installed_as or name)
    stamp, wanted = folder / "installed", " ".join(agent.packages)
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing {wanted} ...", file=sys.stderr)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    if agent.installer == "npm":
        command = ["npm", "install", "--ignore-scripts", "--no-package-lock", "--no-audit", "--prefix", folder]
    else:
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        command = [folder / "bin/python", "-m", "pip", "install"]
    result = subprocess.run([*command, *agent.packages], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode:
        sys.exit(f"{result.stdout[-4000:]}\nCould not install {wanted}.")
    stamp.write_text(wanted)
