"""The real `onward` command, as a child process whose home is a scratch folder."""

from __future__ import annotations

import asyncio
import json
import os
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tests.support.onward import EXECUTABLE, WAIT_TIMEOUT_SECONDS

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


@dataclass(frozen=True)
class Done:
    code: int
    out: str
    err: str

    @property
    def json(self) -> Any:
        return json.loads(self.out)


class Command:
    def __init__(self, home: Path) -> None:
        self.home = home
        folders = {name: str(home / name.lower()) for name in ("XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_CONFIG_HOME")}
        self.env = {**os.environ, **folders, "HOME": str(home), "ONWARD_TOKENIZER": "estimate"}

    def start(self, *words: object, env: Mapping[str, str] | None = None, **options: Any) -> subprocess.Popen[str]:
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(
            [EXECUTABLE, *map(str, words)],
            env={**self.env, **(env or {})},
            cwd=self.home,
            encoding="utf-8",
            start_new_session=True,  # away from the developer's terminal
            **(pipes | options),
        )

    async def __call__(self, *words: object, env: Mapping[str, str] | None = None) -> Done:
        return await finish(self.start(*words, env=env))


async def finish(process: subprocess.Popen[str]) -> Done:
    with process:
        try:
            out, err = await asyncio.to_thread(process.communicate, timeout=2 * WAIT_TIMEOUT_SECONDS)
        finally:
            process.kill()
    assert "Traceback" not in (err or ""), err
    return Done(process.returncode, out, err)
