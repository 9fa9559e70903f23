"""Short histories of a coding agent, written as pairs of a call and its result."""

from onward.compaction.handoff.excerpts import build_excerpts
from tests.support.conversation import Conversation, Tool
from tests.support.planner import OfflinePlanner, analysis_of
from tests.support.reply import Call
from tests.support.wire import view_text

LINES = [f"rate_{n} = compute_the_rate({n})" for n in range(30)]
TEXT = "\n".join(LINES)
READ = (Call("Read", {"file_path": "/r/a.py"}), TEXT)


def shell(command, output=""):
    return Call("Bash", {"command": command}), output


def edit(old, new, output="ok", path="/r/a.py"):
    return Call("Edit", {"file_path": path, "old_string": old, "new_string": new}), output


def conversation_of(*steps):
    conversation = Conversation(tools=[Tool("Bash", "Runs a command.", {})]).user("Go.")
    for call, output in steps:
        conversation.step(output, call=call)
    return conversation


def quoted(*steps, limit=5000, named=frozenset()):
    """Return the excerpts of a history that has left the view whole."""
    return build_excerpts(analysis_of(conversation_of(*steps).body()), lambda _: False, named, limit)


def compacted(conversation):
    """Add steps until the conversation is compacted, and return the planner and the view's text."""
    planner = OfflinePlanner(12_000)
    view = view_text(planner.view(conversation.work(40, result=5).body()))
    assert planner.actions == ("compact",)
    return planner, view
