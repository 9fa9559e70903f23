"""Runs `real_ollama.py` in a network namespace, where Ollama has its usual port and can reach nothing."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.e2e.real_ollama import EXECUTABLE, WEIGHTS

NAMESPACES = ("unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child")


def test_real_ollama_cuts_no_prompt_and_loads_no_model_twice():
    if not (EXECUTABLE.exists() and WEIGHTS.exists() and sys.platform == "linux"):
        (pytest.fail if os.environ.get("CI", "").lower() == "true" else pytest.skip)("run scripts/install-llama first")
    checks = Path(__file__).with_name("real_ollama.py")
    command = [*NAMESPACES, sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", checks]
    result = subprocess.run(command, cwd=checks.parents[2], capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stdout + result.stderr
