"""The planning core driven without I/O: a body goes in, and the body of its view comes out."""

import json
from dataclasses import replace

from onward.agents import ANY_AGENT
from onward.compaction.checkpoint import BLANK, Checkpoint, Summary
from onward.compaction.plan import is_quiet, plan
from onward.compaction.policy import Need
from onward.compaction.situation import Room, Situation, Summaries
from onward.conversation.transcript import Transcript
from onward.dialects import DIALECTS
from onward.dialects.envelope import split
from onward.dialects.request import read
from onward.store.records import decode, encode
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


class Desk:
    """Keeps one conversation's checkpoint. With `summaries`, one is written whenever a plan asks for it."""

    def __init__(self, room=8000, dialect="chat", summaries=False, **options):
        self.room = room if isinstance(room, Room) else Room(room, room)
        self.dialect, self.summaries, self.options = dialect, summaries, options
        self.checkpoint, self.summary, self.request = BLANK, None, None
        self.actions, self.needs = (), []

    def situation(self, body, **options):
        self.request = request_of(body, self.dialect, self.request)
        summaries = Summaries.BACKGROUND if self.summaries else Summaries.NONE
        options = {"summary": self.summary, "summaries": summaries} | self.options | options
        transcript = Transcript(
            self.request.history, ANY_AGENT, count, options.pop("native_tools", True), self.request.tools
        )
        return Situation(transcript, self.checkpoint, self.room, **options)

    def view(self, body, **options):
        situation = self.situation(body, **options)
        decision = plan(situation)
        assert not is_quiet(situation) or (decision.checkpoint is None and decision.need is Need.NOTHING)
        self.needs.append(decision.need)
        if decision.need is not Need.NOTHING:
            text = f"SUMMARY-{len(situation.history)}. {prose(self.room.soft // 25, len(situation.history))}"
            self.summary = Summary(len(situation.history), situation.history.link, text)
        if decision.need is Need.SUMMARY_NOW:
            decision = plan(replace(situation, summary=self.summary, summaries=Summaries.NONE))
        self.actions = decision.checkpoint.actions if decision.checkpoint else ()
        if decision.checkpoint:
            assert self.request.is_valid(decision.checkpoint)
            self.checkpoint = decode(encode(decision.checkpoint), Checkpoint)
        return json.loads(self.request.body(self.request.render(self.checkpoint), {}))

    def section(self, name):
        return next((each.text for each in self.checkpoint.handoff.sections if each.name == name), None)
