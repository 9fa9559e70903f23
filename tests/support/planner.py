"""A conversation driven without I/O: a body goes in, and the body of its view comes out."""

import contextlib
import json
from dataclasses import replace
from unittest import mock

from onward.adapters import ADAPTERS
from onward.adapters.envelope import split_body
from onward.adapters.request import parse_request
from onward.agents import MERGED_PROFILE
from onward.analysis.analyzed_history import AnalyzedHistory
from onward.compaction.checkpoint import EMPTY_CHECKPOINT, Checkpoint, Summary
from onward.compaction.context import ViewBudget
from onward.compaction.planner import Plan, draft_plan, needs_no_plan
from onward.compaction.policy import SummaryNeed
from onward.core import planning
from onward.core.call import Call, CompactionSettings
from onward.core.driver import find_current_view
from onward.core.offline import OfflineDriver, run_inline
from onward.core.session import Session
from onward.store.models import decode_record, encode_record
from tests.support.samples import prose

BY_NAME = {api.name: api for api in ADAPTERS}


def count(text):
    return (len(text) + 3) // 4


def request_of(body, api="chat", earlier=None):
    body = {"model": "m", "messages": body} if isinstance(body, list) else body
    spoken = BY_NAME[api]
    envelope = split_body(
        json.dumps(body).encode(), spoken.messages_field, 10**6, earlier.envelope if earlier else None
    )
    return parse_request(spoken, envelope, count, earlier)


def history_of(body, api="chat"):
    return request_of(body, api).history


def analysis_of(body, api="chat", native_tools=True):
    request = request_of(body, api)
    return AnalyzedHistory(request.history, MERGED_PROFILE, count, native_tools, request.tool_names)


def user(content):
    return {"role": "user", "content": content}


def assistant(content=None, *call_ids, name="read_file", arguments=None):
    function = {"name": name, "arguments": json.dumps(arguments or {"path": "a.py"})}
    calls = [{"id": call_id, "type": "function", "function": function} for call_id in call_ids]
    return {"role": "assistant", "content": content} | ({"tool_calls": calls} if calls else {})


def result(call_id, content="ok"):
    return {"role": "tool", "tool_call_id": call_id, "content": content}


class OfflinePlanner:
    """Drives one in-memory session within a budget that the test sets. With `summaries`, one is written on request.

    Further options override fields of the `PlanContext`, for all calls or for one.
    """

    def __init__(self, budget=8000, api="chat", summaries=False, **options):
        self.budget = budget if isinstance(budget, ViewBudget) else ViewBudget(budget, budget)
        self.api = api
        self.summaries = summaries
        self.options = options
        self.checkpoint = EMPTY_CHECKPOINT
        self.summary = None
        self.request = None
        self.actions = ()
        self.needs = []
        self._session = Session.in_memory(CompactionSettings())

    def context(self, body, **options):
        """Return the context in which the body would be planned."""
        with self._prepare_call(body, options) as call:
            return self._find_context(call)

    def view(self, body, **options):
        """Return the body that would be sent in the place of `body`."""
        plans = []

        def draft(context):
            plans.append(draft_plan(context))
            return plans[-1]

        with self._prepare_call(body, options) as call:
            context = self._find_context(call)
            assert not needs_no_plan(context) or draft_plan(context) == Plan()
            view = OfflineDriver(self._session, self._write_summary, drafter=draft).prepare_view(call)
        self.needs.append(next((plan.need for plan in plans if plan.need is not SummaryNeed.NONE), SummaryNeed.NONE))
        self.actions = view.checkpoint.actions if view.is_new else ()
        self.checkpoint = decode_record(encode_record(view.checkpoint), Checkpoint)
        assert not view.is_new or self.request.is_valid_view(self.checkpoint)
        return json.loads(self.request.build_body(self.request.render_view(self.checkpoint), {}))

    @contextlib.contextmanager
    def _prepare_call(self, body, options):
        self.request = request_of(body, self.api, self.request)
        self._session.settings = CompactionSettings(summary=self.summaries)
        # The planner's own check is left out, since its remedy would hide an invalid view from the test.
        overrides = {"budget": self.budget, "is_valid_view": None} | self.options | options
        has_native_tools = overrides.pop("native_tools", True)
        call = Call(
            history=self.request.history,
            profile=MERGED_PROFILE,
            count_tokens=count,
            received_at=0,
            request=self.request,
            tool_names=self.request.tool_names or (None if has_native_tools else ()),
        )
        build_context = planning.build_context
        with mock.patch.object(planning, "build_context", lambda *args: replace(build_context(*args), **overrides)):
            yield call

    def _find_context(self, call):
        return run_inline(find_current_view(self._session, call, planning.NO_CONSTRAINTS))[1]

    def _write_summary(self, call, context, end):
        text = f"SUMMARY-{end}. {prose(self.budget.target // 25, end)}"
        self.summary = Summary(end, call.history.prefix_hash_at(end), text)
        return text

    def section(self, name):
        return next((section.text for section in self.checkpoint.handoff.sections if section.name == name), None)
