"""The job that every agent is given, and the scripted model that plays it out.

Most of the history's bulk is the model's own prose. Were it in tool results, pruning would be enough and nothing
would be compacted.
"""

from __future__ import annotations

import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tests.support.provider import Seen
from tests.support.reply import Call, Reply
from tests.support.samples import prose

RULE = "Never change anything under vendor/, whatever happens."
PROMPTS = (f"Review the notes one by one. {RULE}", "Go on with the remaining notes.")
STEPS = 80
SAID_TOKENS = 900
NOTE_TOKENS = 100


def prepare(workspace: Path) -> None:
    (workspace / "notes").mkdir(parents=True)
    for step in range(1, STEPS + 1):
        (workspace / note(step)).write_text(f"{mark(step)}\n{prose(NOTE_TOKENS, ('note', step))}\n")
    (workspace / "progress.py").write_text("REVIEWED = 0\n")
    (workspace / "helpers.py").write_text("def helper_0():\n    return 0\n")
    git = ["git", "-C", workspace, "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message", "Add notes"]):
        subprocess.run([*git, *command], check=True, capture_output=True)


def note(step: int) -> str:
    return f"notes/{step}.txt"


def mark(step: int) -> str:
    """Reaches the model only if the agent really took this step."""
    return f"NOTE-{step}-READ"


@dataclass
class ToolUser:
    """Reads each note with the agent's own tool, and hands the turn back a quarter of the way through."""

    read: Callable[[str], Call]
    finish: Call | None = None  # for an agent that takes one prompt and is stopped by a command
    step: int = 0
    paused: bool = False

    def __call__(self, seen: Seen) -> Reply:
        if not seen.body.get("tools"):
            return Reply("Reviewing notes")  # a title
        if self.step == STEPS:
            return Reply("All notes are reviewed.", (self.finish,) if self.finish else ())
        if self.step == STEPS // 4 and not (self.paused or self.finish):
            self.paused = True
            return Reply("Shall I go on?")
        self.step += 1
        thinking = f"Note {self.step} is next."
        return Reply(prose(SAID_TOKENS, self.step), (self.read(note(self.step)),), thinking)


@dataclass
class Editor:
    """Answers aider, which has no tools: every third reply rewrites a file."""

    step: int = 0

    def __call__(self, seen: Seen) -> Reply:
        self.step += 1
        edit = f"\n\nprogress.py\n```\nREVIEWED = {self.step}\n```\n" if self.step % 3 == 0 else ""
        return Reply(prose(SAID_TOKENS, self.step) + edit)


def typed_into_aider() -> str:
    """One line a turn. The changes to helpers.py make aider rewrite its repository map, ahead of all the turns."""
    lines = [PROMPTS[0]]
    for step in range(2, STEPS + 1):
        if step % 10 == 0:
            lines += [f"/run printf 'def helper_{step}(): pass\\n' >> helpers.py", "/map-refresh"]
        lines.append(f"Next: {mark(step)}")
    return "\n".join([*lines, "/exit", ""])
