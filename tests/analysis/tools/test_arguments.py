import json

import pytest

from onward.agents import MERGED_PROFILE
from onward.agents.tools import ToolKind, parse_tool_settings
from onward.analysis.tools.arguments import MAX_LABEL_CHARACTERS, describe_subject, parse_arguments, resolve_tool_spec

SPECS = MERGED_PROFILE.tools


def subject(name, arguments, specs=SPECS):
    parsed = parse_arguments(arguments if isinstance(arguments, str) else json.dumps(arguments))
    return describe_subject(name, parsed, resolve_tool_spec(name, parsed, specs))


@pytest.mark.parametrize(
    ("name", "arguments", "label"),
    [
        ("Read", {"file_path": "src/a.py"}, "src/a.py"),
        ("edit", {"filePath": "src/a.py"}, "src/a.py"),
        ("read_file", {"files": [{"path": "a.py"}, {"path": "b.py"}]}, "a.py and 1 more"),
        ("str_replace_editor", {"command": "view", "path": "a.py"}, "a.py"),
        ("apply_patch", "*** Begin Patch\n*** Update File: a.py\n*** End Patch", "a.py"),
        ("Bash", {"command": "cd /repo && make test"}, "make test"),
        ("shell", {"command": ["bash", "-lc", "make test"]}, "make test"),
        ("bash", {"command": "python - <<EOF\nprint(1)\nEOF"}, "python - <<EOF …"),
        ("weather", {"city": "Oslo"}, "weather"),
        ("Read", '{"file_path": "a', "Read"),
        ("Read", {"file_path": {"odd": None}}, "Read"),
        pytest.param("Read", "[" * 100_000, "Read", id="deep"),
    ],
)
def test_subject_is_the_path_else_the_command_else_the_name(name, arguments, label):
    assert subject(name, arguments) == label


def test_a_long_command_is_shortened():
    assert len(subject("bash", {"command": "echo " + "x" * 999})) == MAX_LABEL_CHARACTERS


@pytest.mark.parametrize(
    ("name", "arguments", "kind"),
    [
        ("saveDocument", {"path": "a"}, ToolKind.EDIT),
        ("mcp__files__write_file", {"path": "a"}, ToolKind.EDIT),
        ("view_source", {"file": "a"}, ToolKind.READ),
        ("run_in_sandbox", {"cmd": "ls"}, ToolKind.RUN),
        ("set_todos", {"items": []}, ToolKind.TODO),
        ("create_directory", {"path": "a"}, ToolKind.NOTHING),
        ("update_customer", {"id": "7"}, ToolKind.NOTHING),
        ("grep", {"path": "a"}, ToolKind.SEARCH),
    ],
)
def test_an_unknown_tool_is_read_from_its_name_and_keys(name, arguments, kind):
    assert resolve_tool_spec(name, arguments, SPECS).kind is kind


def test_configuration_adds_and_overrides_tools():
    specs = MERGED_PROFILE.tools | parse_tool_settings(
        {"poke": {"does": "edit", "path": "target"}, "Read": {"does": "nothing"}}
    )
    assert subject("poke", {"target": "a.py"}, specs) == "a.py"
    assert (specs["Read"].kind, SPECS["Read"].kind) == (ToolKind.NOTHING, ToolKind.READ)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("edit", "tools.poke must be a table"),
        ({}, "tools.poke.does is missing"),
        ({"does": "fly"}, "tools.poke.does cannot be 'fly'"),
        ({"does": ["edit"]}, "tools.poke.does cannot be"),
        ({"does": "edit", "pth": "x"}, "tools.poke.pth is not a setting"),
        ({"does": "run", "path": "x"}, "tools.poke.path does not apply"),
        ({"does": "edit", "path": 3}, "tools.poke.path must be the name of an argument, not 3"),
    ],
)
def test_bad_configuration_is_named(table, message):
    with pytest.raises(ValueError, match=message):
        parse_tool_settings({"poke": table})
