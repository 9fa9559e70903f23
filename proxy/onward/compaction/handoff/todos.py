"""The agent's to-do list, from the calls that send it whole or change one entry."""

from __future__ import annotations

import contextlib
import json
import re
from dataclasses import dataclass

from onward.analysis.tools.arguments import Arguments, first_string

_FINISHED = frozenset(
    {"completed", "complete", "done", "finished", "cancelled", "canceled", "skipped", "x", "完成", "已完成"}
)
_CHECKBOX = re.compile(r"^[ \t]{0,12}(?:(?:[-*]|\d{1,3}\.) )?\[([ xX~-])\] ([^\n]+)", re.M)
_BOXES = {" ": "pending", "-": "in progress", "~": "in progress", "x": "done", "X": "done"}
_TODO_TEXT = ("content", "subject", "step", "title", "text", "task", "description")
_TODO_ID = ("id", "taskId", "task_id")


@dataclass(frozen=True, slots=True)
class Todo:
    text: str
    status: str
    step: int = 0  # at which it was last sent

    @property
    def open(self) -> bool:
        return self.status not in _FINISHED


def update(todos: dict[str, Todo], items: object, arguments: Arguments, created: str, step: int) -> None:
    """`items` is the call's list, if it has one. `created` is the id that its result gives a new entry."""
    if isinstance(items, str):
        items = _checklist(items)
    if not isinstance(items, list):
        _change(todos, first_string(arguments, _TODO_ID) or created or str(len(todos) + 1), arguments, step)
        return
    if arguments.get("command") == "view":
        return
    entries = [item if isinstance(item, dict) else {"content": item} for item in items]
    if not arguments.get("merge") and all(first_string(entry, _TODO_TEXT) for entry in entries):
        todos.clear()
    for number, entry in enumerate(entries, len(todos) + 1):
        _change(todos, first_string(entry, _TODO_ID) or str(number), entry, step)


def _checklist(text: str) -> object:
    """A list sent as a string: JSON, or Markdown check boxes."""
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(text)
    return [{"content": item, "status": _BOXES[box]} for box, item in _CHECKBOX.findall(text)] or None


def _change(todos: dict[str, Todo], key: str, entry: Arguments, step: int) -> None:
    old = todos.get(key, Todo("", "pending"))
    text = (
        first_string(entry, _TODO_TEXT[:-1]) or old.text or first_string(entry, _TODO_TEXT)
    )  # a description is no new title
    status = "done" if entry.get("done") or entry.get("completed") else first_string(entry, ("status", "state"))
    if status == "deleted":
        todos.pop(key, None)
    elif text:
        todos[key] = Todo(text, status.lower().replace("_", " ").replace("-", " ") or old.status, step)
