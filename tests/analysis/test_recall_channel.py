"""The model is told to run `echo onward-recall` only in a tool that is known to be a shell."""

import json

import pytest

import onward
from onward.agents import MERGED_PROFILE
from onward.agents.tools import ToolKind
from tests.support.conversation import Conversation, Tool
from tests.support.reply import Call
from tests.support.samples import prose

SHELL_NAMES = sorted(name for name, spec in MERGED_PROFILE.tools.items() if spec.kind is ToolKind.RUN)


def is_told_to_echo(name, arguments, result="Pressure is normal.", api="chat", **settings):
    schema = {"type": "object", "properties": {key: {"type": "string"} for key in arguments}}
    conversation = Conversation(api, tools=[Tool(name, "A tool.", schema)]).user("Watch the pumps.")
    for step in range(30):
        conversation.step(result, say=prose(400, step), call=Call(name, arguments))
    view = json.dumps(onward.Compactor(context_window=8000, **settings).view(conversation.body()))
    assert "onward_current_request" in view
    return "echo onward-recall" in view


@pytest.mark.parametrize("name", SHELL_NAMES)
def test_a_tool_that_takes_no_command_is_no_shell_whatever_its_name(name):
    assert not is_told_to_echo(name, {"pump": "3"})


@pytest.mark.parametrize("api", ["responses", "messages", "gemini"])
def test_the_schema_is_read_in_every_api(api):
    assert not is_told_to_echo("bash", {"pump": "3"}, api=api)
    assert is_told_to_echo("bash", {"command": "make"}, api=api)


@pytest.mark.parametrize("name", ["monitor", "terminal", "exec", "execute_command"])
def test_another_agents_shell_name_needs_evidence_or_a_setting(name):
    assert not is_told_to_echo(name, {"command": "check pump 3"})
    assert is_told_to_echo(name, {"command": "make"}, result="Exit code: 0\nBuilt.")
    assert is_told_to_echo(name, {"command": "make"}, tools={name: {"does": "run"}})
