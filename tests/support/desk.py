"""A conversation driven without I/O: a body goes in, and the body of its view comes out."""

import json
from dataclasses import replace

from onward.agents import ANY_AGENT
from onward.compaction.checkpoint import BLANK, Checkpoint, Summary
from onward.compaction.plan import Plan, plan
from onward.compaction.policy import Need
from onward.compaction.situation import Room
from onward.core.call import Call, Rules
from onward.core.conversation import Conversation
from onward.core.player import Player
from onward.core.situations import NO_DEMAND
from onward.dialects import DIALECTS
from onward.dialects.envelope import split
from onward.dialects.request import read
from onward.store.records import decode, encode
from onward.transcript.transcript import Transcript
from tests.support.samples import prose

BY_NAME = {dialect.name: dialect for dialect in DIALECTS}


def count(text):
    return (len(text) + 3) // 4


def request_of(body, dialect="chat", earlier=None):
    body = {"model": "m", "messages": body} if isinstance(body, list) else body
    spoken = BY_NAME[dialect]
    envelope = split(json.dumps(body).encode(), spoken.key, 10**6, earlier.envelope if earlier else None)
    return read(spoken, envelope, count, earlier)


def history_of(body, dialect="chat"):
    return request_of(body, dialect).history


def transcript_of(body, dialect="chat", native_tools=True):
    request = request_of(body, dialect)
    return Transcript(request.history, ANY_AGENT, count, native_tools, request.tools)


def user(content):
    return {"role": "user", "content": content}


def assistant(content=None, *call_ids, name="read_file", arguments=None):
    function = {"name": name, "arguments": json.dumps(arguments or {"path": "a.py"})}
    calls = [{"id": call_id, "type": "function", "function": function} for call_id in call_ids]
    return {"role": "assistant", "content": content} | ({"tool_calls": calls} if calls else {})


def result(call_id, content="ok"):
    return {"role": "tool", "tool_call_id": call_id, "content": content}


class _AtDesk(Conversation):
    """Its room and the rest of its situation are set by the test, and not worked out from a window."""

    def situation(self, call, view, demand=NO_DEMAND):
        return replace(super().situation(call, view, demand), **self.set_by_test)

    def _planned(self, call, situation):
        """Without the remedy for an invalid view, which would hide one from the test."""
        return plan(situation)

    def decide(self, look, chances):
        self.needs.append((decision := super().decide(look, chances)).need)
        return decision


class Desk:
    """Drives one conversation. With `summaries`, one is written whenever it asks."""

    def __init__(self, room=8000, dialect="chat", summaries=False, **options):
        self.room = room if isinstance(room, Room) else Room(room, room)
        self.dialect, self.summaries, self.options = dialect, summaries, options
        self.checkpoint, self.summary, self.request = BLANK, None, None
        self.actions, self.needs = (), []
        self._conversation = _AtDesk(Rules())

    def _call(self, body, options):
        self.request, options = request_of(body, self.dialect, self.request), self.options | options
        request, tools = self.request, self.request.tools or (None if options.pop("native_tools", True) else ())
        self._conversation.rules = Rules(summary=self.summaries)
        self._conversation.set_by_test, self._conversation.needs = {"room": self.room} | options, []
        return Call(history=request.history, profile=ANY_AGENT, count=count, at=0, request=request, tools=tools)

    def situation(self, body, **options):
        call = self._call(body, options)
        return self._conversation.look(call, self._conversation.match(call)).situation

    def view(self, body, **options):
        call = self._call(body, options)
        look = self._conversation.look(call, self._conversation.match(call))
        assert not look.is_quiet or plan(look.situation) == Plan()
        view = Player(self._conversation, self._write).view(call)
        self.needs.append(next(iter(self._conversation.needs), Need.NOTHING))
        self.actions = view.checkpoint.actions if view.is_new else ()
        self.checkpoint = decode(encode(view.checkpoint), Checkpoint)
        assert not view.is_new or self.request.is_valid(self.checkpoint)
        return json.loads(self.request.body(self.request.render(self.checkpoint), {}))

    def _write(self, call, situation, end):
        self.summary = Summary(end, call.history.link_at(end), f"SUMMARY-{end}. {prose(self.room.soft // 25, end)}")
        return self.summary.text

    def section(self, name):
        return next((each.text for each in self.checkpoint.handoff.sections if each.name == name), None)
