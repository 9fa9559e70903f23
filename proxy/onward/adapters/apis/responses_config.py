"""The `configuration_update` items of the Responses API.

An update changes settings from its place in the history onward. Its `tools` field is a delta: `add` defines tools or
restores them by reference, `remove` disables them, and `replace` disables all but the tools that it lists. Onward does
not work out the resulting set of tools. It keeps the updates that still have an effect, in an equivalent order.
"""

from __future__ import annotations

from typing import Any

from onward.adapters.base import OMISSION_FILLER
from onward.history.message import ConfigChange
from onward.json_codec import JsonObject, dig, get_list, get_objects, get_str

CONFIG_UPDATE = "configuration_update"
SEPARATOR_ITEM = {"type": "message", "role": "developer", "content": OMISSION_FILLER}
_NON_SETTING_FIELDS = ("type", "id", "agent", "tools")
_TOOL_REFERENCE_FIELDS = ("type", "namespace", "server_label", "name")
_TOOL_OPERATIONS = ("add", "remove", "replace")


def read_config_change(update: JsonObject) -> ConfigChange:
    """Name what an update sets, so that a later update which sets all of the same can supersede it."""
    sets = _setting_names(update)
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

    def for_agent(keys: list[str]) -> frozenset[str]:
        return frozenset(f"{agent} {key}" for key in keys)

    return ConfigChange(sets=for_agent(sets), revokes=for_agent(revokes), defines=for_agent(defines))


def merge_updates(items: list[JsonObject]) -> list[JsonObject]:
    """Merge the updates among `items` and move them to the end, as far as that keeps their meaning."""
    ordered: list[JsonObject] = []
    pending: JsonObject = {}
    for item in items:
        if pending and _must_precede(pending, item):
            _place_update(ordered, pending)
            pending = {}
        if item.get("type") == CONFIG_UPDATE:
            pending = _merge_pair(pending, item)
        else:
            ordered.append(item)
    if pending:
        _place_update(ordered, pending)
    return ordered


def _place_update(ordered: list[JsonObject], update: JsonObject) -> None:
    """Add an update at the end, with a message before it where the view would otherwise have two in a row."""
    position = len(ordered)
    if dig(ordered, -1, "type") == "tool_search_call":  # A search has to stay next to its output.
        position -= 1
    ordered.insert(position, update)
    if position > 0 and ordered[position - 1].get("type") == CONFIG_UPDATE:
        ordered.insert(position, SEPARATOR_ITEM)


def _must_precede(update: JsonObject, later: JsonObject) -> bool:
    """Return whether `update` would mean something else if it were merged with `later`, or moved behind it."""
    if later.get("type") == CONFIG_UPDATE:
        overwritten = {name: value for name, value in update.items() if later.get(name) is not None}
        loses_setting = not set(_setting_names(overwritten)) <= set(_setting_names(later))
        if loses_setting or update.get("agent") != later.get("agent"):
            return True
    if not update.get("tools") or not later.get("tools"):
        return False
    return _replaces_tools(update) or _replaces_tools(later) or bool(_tool_groups(update) & _tool_groups(later))


def _merge_pair(earlier: JsonObject, later: JsonObject) -> JsonObject:
    """Return one update with the effect of two. It has no id, since the provider has never seen it."""
    merged = dict(earlier)
    for name, value in later.items():
        if name == "tools" and earlier.get("tools"):
            merged["tools"] = _merge_tool_deltas(earlier["tools"], value)
        elif name != "id" and (value is not None or name not in merged):
            merged[name] = value
    return merged


def _merge_tool_deltas(earlier: JsonObject, later: Any) -> JsonObject:
    combined = {}
    for operation in _TOOL_OPERATIONS:
        if entries := get_list(earlier, operation) + get_list(later, operation):
            combined[operation] = entries
    return earlier | combined


def _setting_names(update: JsonObject) -> list[str]:
    """List what an update sets besides tools, such as `reasoning.effort`."""
    names: list[str] = []
    for name, value in update.items():
        if name in _NON_SETTING_FIELDS or value is None:
            continue
        if isinstance(value, dict):
            names += [f"{name}.{key}" for key in value]
        else:
            names.append(name)
    return names


def _replaces_tools(item: JsonObject) -> bool:
    return isinstance(dig(item, "tools", "replace"), list)


def _unwrap_tool(entry: Any) -> Any:
    """Return the tool in an entry of a delta, which may be wrapped as a `definition` or a `reference`."""
    return dig(entry, "definition") or dig(entry, "reference") or entry


def _is_definition(entry: Any) -> bool:
    """Return whether an entry defines a tool, and does not merely refer to one."""
    if not isinstance(entry, dict) or entry.get("reference"):
        return False
    return any(name not in _TOOL_REFERENCE_FIELDS for name in entry)


def _tool_keys(entry: Any) -> list[str]:
    """Identify the tool that an entry selects, or each member of the namespace that it defines."""
    tool = _unwrap_tool(entry)
    members = [member | {"namespace": get_str(tool, "name")} for member in get_objects(tool, "tools")]
    return [_tool_key(member) for member in members or [tool]]


def _tool_key(tool: Any) -> str:
    return "tool " + "/".join(get_str(tool, name) for name in _TOOL_REFERENCE_FIELDS)


def _tool_groups(item: JsonObject) -> set[str]:
    """Name the namespaces, MCP servers and single tools that an item changes or declares."""
    if server := get_str(item, "server_label"):
        return {server}
    changed = [entry for operation in _TOOL_OPERATIONS for entry in get_list(item, "tools", operation)]
    return {
        get_str(tool, "namespace") or get_str(tool, "server_label") or get_str(tool, "name") or get_str(tool, "type")
        for tool in map(_unwrap_tool, get_list(item, "tools") + changed)
    }
