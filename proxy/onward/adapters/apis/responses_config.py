"""The `configuration_update` items of the Responses API.

An update changes settings from its place in the conversation onward. Its `tools` field is a delta: `add` defines tools
or restores them by reference, `remove` disables them, and `replace` disables all but those that it lists. Onward does
not work out the resulting set of tools. It keeps the updates that still have an effect, in an equivalent order.
"""

from __future__ import annotations

from typing import Any

from onward.history.message import ConfigChange
from onward.json_codec import JsonObject, dig, get_list, get_str

UPDATE = "configuration_update"
SEPARATOR = {"type": "message", "role": "developer", "content": "[Earlier messages left out.]"}
_NOT_SETTINGS = ("type", "id", "agent", "tools")
_REFERENCE_FIELDS = ("type", "namespace", "server_label", "name")
_OPERATIONS = ("add", "remove", "replace")


def change_of(update: JsonObject) -> ConfigChange:
    """Name what an update sets, so that a later update which sets all of the same can supersede it."""
    sets = _settings(update)
    defines: list[str] = []
    for operation in ("add", "replace"):
        for entry in get_list(update, "tools", operation):
            keys = _tool_keys(entry)
            if operation == "add":
                sets += keys
            if _is_definition(entry):
                defines += [f"definition of {key}" for key in keys]
    revokes = [key for entry in get_list(update, "tools", "remove") for key in _tool_keys(entry)]
    if _replaces_tools(update):
        revokes.append("all tools")
    agent = get_str(update, "agent", "agent_name")
    return ConfigChange(*(frozenset(f"{agent} {key}" for key in keys) for keys in (sets, revokes, defines)))


def with_updates_merged(items: list[JsonObject]) -> list[JsonObject]:
    """Merge the updates among `items` and move them to the end, as far as that keeps their meaning.

    Updates that must stay apart get a message between them, so that the view never has two updates in a row.
    """
    result: list[JsonObject] = []
    pending: JsonObject = {}

    def place_pending() -> None:
        position = len(result)
        if dig(result, -1, "type") == "tool_search_call":  # stays next to its output
            position -= 1
        follows_update = position > 0 and result[position - 1].get("type") == UPDATE
        result[position:position] = [SEPARATOR, pending] if follows_update else [pending]

    for item in items:
        if pending and _must_precede(pending, item):
            place_pending()
            pending = {}
        if item.get("type") == UPDATE:
            pending = _merged(pending, item)
        else:
            result.append(item)
    if pending:
        place_pending()
    return result


def _must_precede(update: JsonObject, later: JsonObject) -> bool:
    """Whether `update` would mean something else if it were merged with `later`, or moved behind it."""
    if later.get("type") == UPDATE:
        overwritten = {name: value for name, value in update.items() if later.get(name) is not None}
        loses_setting = not set(_settings(overwritten)) <= set(_settings(later))
        if loses_setting or update.get("agent") != later.get("agent"):
            return True
    if not (update.get("tools") and later.get("tools")):
        return False
    return _replaces_tools(update) or _replaces_tools(later) or bool(_tool_groups(update) & _tool_groups(later))


def _merged(earlier: JsonObject, later: JsonObject) -> JsonObject:
    merged = dict(earlier)
    for name, value in later.items():
        if name == "tools" and earlier.get("tools"):
            lists = {each: get_list(earlier, name, each) + get_list(value, each) for each in _OPERATIONS}
            merged[name] = earlier[name] | {each: entries for each, entries in lists.items() if entries}
        elif name != "id" and (value is not None or name not in merged):
            merged[name] = value
    return merged


def _settings(update: JsonObject) -> list[str]:
    """List what an update sets besides tools, such as `reasoning.effort`."""
    names: list[str] = []
    for name, value in update.items():
        if name not in _NOT_SETTINGS and value is not None:
            names += [f"{name}.{field}" for field in value] if isinstance(value, dict) else [name]
    return names


def _replaces_tools(item: JsonObject) -> bool:
    return isinstance(dig(item, "tools", "replace"), list)


def _tool(entry: Any) -> Any:
    return dig(entry, "definition") or dig(entry, "reference") or entry


def _is_definition(entry: Any) -> bool:
    return isinstance(entry, dict) and not entry.get("reference") and bool(entry.keys() - set(_REFERENCE_FIELDS))


def _tool_keys(entry: Any) -> list[str]:
    """Identify the tool that an entry selects, or each member of the namespace that it defines."""
    tool = _tool(entry)
    members = [
        each | {"namespace": get_str(tool, "name")} for each in get_list(tool, "tools") if isinstance(each, dict)
    ]
    return ["tool " + "/".join(get_str(each, field) for field in _REFERENCE_FIELDS) for each in members or [tool]]


def _tool_groups(item: JsonObject) -> set[str]:
    """Name the namespaces, MCP servers and single tools that an item changes or declares."""
    if server := get_str(item, "server_label"):
        return {server}
    entries = get_list(item, "tools") + [entry for name in _OPERATIONS for entry in get_list(item, "tools", name)]
    return {
        get_str(tool, "namespace") or get_str(tool, "server_label") or get_str(tool, "name") or get_str(tool, "type")
        for tool in map(_tool, entries)
    }
