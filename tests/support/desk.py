"""A conversation driven without I/O: a body goes in, and the body of its view comes out."""

import json
from dataclasses import replace

from onward.adapters import ADAPTERS
from onward.adapters.envelope import split_body
from onward.adapters.request import parse_request
from onward.agents import MERGED_PROFILE
from onward.analysis.analyzed_history import AnalyzedHistory
from onward.compaction.checkpoint import EMPTY_CHECKPOINT, Checkpoint, Summary
from onward.compaction.context import ViewBudget
from onward.compaction.planner import Plan, plan
from onward.compaction.policy import SummaryNeed
from onward.core.call import Call, CompactionSettings
from onward.core.conversation import Conversation
from onward.core.player import Player
from onward.core.situations import NO_DEMAND
from onward.store.models import decode_record, encode_record
from tests.support.samples import prose

BY_NAME = {dialect.name: dialect for dialect in ADAPTERS}


def count(text):
    return (len(text) + 3) // 4


def request_of(body, dialect="chat", earlier=None):
    body = {"model": "m", "messages": body} if isinstance(body, list) else body
    spoken = BY_NAME[dialect]
    envelope = split_body(
        json.dumps(body).encode(), spoken.messages_field, 10**6, earlier.envelope if earlier else None
    )
    return parse_request(spoken, envelope, count, earlier)


def history_of(body, dialect="chat"):
    return request_of(body, dialect).history


def transcript_of(body, dialect="chat", native_tools=True):
    request = request_of(body, dialect)
    return AnalyzedHistory(request.history, MERGED_PROFILE, count, native_tools, request.tool_names)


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
        self.room = room if isinstance(room, ViewBudget) else ViewBudget(room, room)
        self.dialect, self.summaries, self.options = dialect, summaries, options
        self.checkpoint, self.summary, self.request = EMPTY_CHECKPOINT, None, None
        self.actions, self.needs = (), []
        self._conversation = _AtDesk(CompactionSettings())

    def _call(self, body, options):
        self.request, options = request_of(body, self.dialect, self.request), self.options | options
        request, tools = self.request, self.request.tool_names or (None if options.pop("native_tools", True) else ())
        self._conversation.rules = CompactionSettings(summary=self.summaries)
        self._conversation.set_by_test, self._conversation.needs = {"budget": self.room} | options, []
        return Call(
            history=request.history,
            profile=MERGED_PROFILE,
            count_tokens=count,
            received_at=0,
            request=request,
            tool_names=tools,
        )

    def situation(self, body, **options):
        call = self._call(body, options)
        return self._conversation.look(call, self._conversation.match(call)).situation

    def view(self, body, **options):
        call = self._call(body, options)
        look = self._conversation.look(call, self._conversation.match(call))
        assert not look.is_quiet or plan(look.situation) == Plan()
        view = Player(self._conversation, self._write).view(call)
        self.needs.append(next(iter(self._conversation.needs), SummaryNeed.NONE))
        self.actions = view.checkpoint.actions if view.is_new else ()
        self.checkpoint = decode_record(encode_record(view.checkpoint), Checkpoint)
        assert not view.is_new or self.request.is_valid_view(self.checkpoint)
        return json.loads(self.request.build_body(self.request.render_view(self.checkpoint), {}))

    def _write(self, call, situation, end):
        self.summary = Summary(
            end, call.history.prefix_hash_at(end), f"SUMMARY-{end}. {prose(self.room.target // 25, end)}"
        )
        return self.summary.text

    def section(self, name):
        return next((each.text for each in self.checkpoint.handoff.sections if each.name == name), None)
