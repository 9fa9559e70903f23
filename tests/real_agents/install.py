"""Installs an agent into a folder of its own under .cache/."""

import shutil
import subprocess
import sys
from pathlib import Path

CACHE = Path(__file__).resolve().parents[2] / ".cache" / "agents"


def install(name: str, installer: str, packages: tuple[str, ...]) -> None:
    folder = CACHE / name
    stamp = folder / "installed"
    wanted = " ".join(packages)
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing {wanted} ...", file=sys.stderr)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    if installer == "npm":
        command = ["npm", "install", "--ignore-scripts", "--no-package-lock", "--no-audit", "--prefix", folder]
    else:
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        command = [folder / "bin/python", "-m", "pip", "install"]
    result = subprocess.run([*command, *packages], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode:
        sys.exit(f"{result.stdout[-4000:]}\nCould not install {wanted}.")
    stamp.write_text(wanted)
