"""Reference data lives in a `shared` folder beside the checkout, not in the repository.

Call `shared` from a test or a fixture, never at import time: a checkout without the folder must still collect.
"""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3] / "shared"


def shared(relative: str) -> Path:
    """The path of a shared file. Its absence skips the test, except in CI, where a skip would hide lost coverage."""
    path = ROOT / relative
    if path.exists():
        return path
    reason = f"{relative} is not in the shared folder beside the checkout ({ROOT})"
    if os.environ.get("CI", "").lower() == "true":
        pytest.fail(reason)
    pytest.skip(reason)
