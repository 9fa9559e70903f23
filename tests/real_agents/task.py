"""The job that every agent is given, and the scripted model that plays it out.

Most of the history's bulk is the model's own prose. Were it in tool results, pruning would be enough and nothing
would be compacted.
"""

from __future__ import annotations

import re
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from tests.support.provider import ReceivedRequest
from tests.support.reply import Call, Reply
from tests.support.samples import prose

RULE = "Never change anything under vendor/, whatever happens."
PROMPTS = (f"Review the notes one by one. {RULE}", "Go on with the remaining notes.")
STEPS = 80
SAID_TOKENS = 900
NOTE_TOKENS = 100
SAID_AT_LENGTH = 4000  # tokens; all steps together pass the point at which Claude Code or Codex would compact
FACT = "the harbour drains at a quarter past nine"


def prepare(workspace: Path) -> None:
    (workspace / "notes").mkdir(parents=True)
    for step in range(1, STEPS + 1):
        (workspace / note(step)).write_text(f"{mark(step)}\n{prose(NOTE_TOKENS, ('note', step))}\n")
    (workspace / note(2)).write_text(f"{mark(2)}\n{prose(NOTE_TOKENS, 'a')}\n{FACT}\n{prose(NOTE_TOKENS, 'b')}\n")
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
    said: int = SAID_TOKENS
    step: int = 0
    paused: bool = False

    def __call__(self, seen: ReceivedRequest) -> Reply:
        if not seen.body.get("tools"):
            return Reply("Reviewing notes")  # a title
        if self.step == STEPS:
            return Reply("All notes are reviewed.", (self.finish,) if self.finish else ())
        if self.step == STEPS // 4 and not (self.paused or self.finish):
            self.paused = True
            return Reply("Shall I go on?")
        self.step += 1
        thinking = f"Note {self.step} is next."
        return Reply(prose(self.said, self.step), (self.read(note(self.step)),), thinking)


@dataclass
class Recaller:
    """Once all notes are read, searches for a fact from an early one, and then asks for that message whole."""

    reader: ToolUser
    tool: str
    argument: str
    copies: list[int] = field(default_factory=list)  # of the fact in the view: before asking, and after each answer

    def __call__(self, seen: ReceivedRequest) -> Reply:
        if self.reader.step < STEPS or not seen.body.get("tools"):
            return self.reader(seen)
        self.copies.append(seen.text.count(FACT))
        references = re.findall(r"@(\d+)", seen.text.rpartition(FACT)[0])
        asked = {1: '"harbour drain"', 2: f"@{references[-1] if references else 0}"}.get(len(self.copies))
        return Reply(
            "Looking back.", (Call(self.tool, {self.argument: f"echo onward-recall {asked}"}),) if asked else ()
        )


@dataclass
class Editor:
    """Answers aider, which has no tools: every third reply rewrites a file."""

    step: int = 0

    def __call__(self, seen: ReceivedRequest) -> Reply:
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
