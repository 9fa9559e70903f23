"""Follows the agent's to-do list through the tool calls that send the whole list or change one item."""

from __future__ import annotations

import re
from dataclasses import dataclass

from onward.analysis.tools.arguments import Arguments, first_string
from onward.json_codec import try_decode_json

# Agents have their own words for a status, so a status is free text. These are the ones that Onward gives a meaning.
PENDING = "pending"
IN_PROGRESS = "in progress"
DONE = "done"
DELETED = "deleted"
_UNSTARTED_STATUSES = (PENDING, "todo")
_FINISHED_STATUSES = frozenset(
    {"completed", "complete", DONE, "finished", "cancelled", "canceled", "skipped", "x", "完成", "已完成"}
)

_CHECKBOX_LINE = re.compile(r"^[ \t]{0,12}(?:(?:[-*]|\d{1,3}\.) )?\[([ xX~-])\] ([^\n]+)", re.M)
_STATUS_BY_CHECKBOX = {" ": PENDING, "-": IN_PROGRESS, "~": IN_PROGRESS, "x": DONE, "X": DONE}
_TITLE_KEYS = ("content", "subject", "step", "title", "text", "task")
_TEXT_KEYS = (*_TITLE_KEYS, "description")
_ID_KEYS = ("id", "taskId", "task_id")


@dataclass(frozen=True, slots=True)
class Todo:
    """One item of a to-do list, with the number of the step in which it was last sent."""

    text: str
    status: str
    step: int = 0

    @property
    def is_open(self) -> bool:
        """Whether the item still has to be done."""
        return self.status not in _FINISHED_STATUSES

    @property
    def is_unstarted(self) -> bool:
        """Whether the item has the status that every item starts with."""
        return self.status in _UNSTARTED_STATUSES


def update_todos(todos: dict[str, Todo], items: object, arguments: Arguments, new_id: str, step: int) -> None:
    """Apply one tool call to a to-do list.

    Args:
        todos: The list to change, by id.
        items: The argument that holds the tool call's list, if it has one. Otherwise the tool call changes one item.
        arguments: All of the tool call's arguments.
        new_id: The id that the tool's result gives a new item, if any.
        step: The number of the tool call's step.
    """
    if isinstance(items, str):
        items = _parse_list(items)
    if not isinstance(items, list):
        todo_id = first_string(arguments, _ID_KEYS) or new_id or str(len(todos) + 1)
        _update_item(todos, todo_id, arguments, step)
        return
    if arguments.get("command") == "view":
        return

    updates = [item if isinstance(item, dict) else {"content": item} for item in items]
    is_whole_list = not arguments.get("merge") and all(first_string(fields, _TEXT_KEYS) for fields in updates)
    if is_whole_list:
        todos.clear()
    for number, fields in enumerate(updates, len(todos) + 1):
        _update_item(todos, first_string(fields, _ID_KEYS) or str(number), fields, step)


def _parse_list(text: str) -> object:
    """Parse a list that was sent as a string of JSON or of Markdown checkboxes. Return None if it is neither."""
    parsed = try_decode_json(text)
    if parsed is not None:
        return parsed
    items = [{"content": title, "status": _STATUS_BY_CHECKBOX[box]} for box, title in _CHECKBOX_LINE.findall(text)]
    return items or None


def _update_item(todos: dict[str, Todo], todo_id: str, fields: Arguments, step: int) -> None:
    status = first_string(fields, ("status", "state"))
    if fields.get("done") or fields.get("completed"):
        status = DONE
    if status == DELETED:
        todos.pop(todo_id, None)
        return
    previous = todos.get(todo_id, Todo("", PENDING))
    # A new description does not replace an existing title.
    text = first_string(fields, _TITLE_KEYS) or previous.text or first_string(fields, _TEXT_KEYS)
    if text:
        status = status.lower().replace("_", " ").replace("-", " ")
        todos[todo_id] = Todo(text, status or previous.status, step)
