"""Plays a recording through the core, with no sockets and no clock, and scores its views.

The scores follow those of `scripts/score`. Summaries arrive at once, so a run is quick and always gives the same
result, but its figures differ from that command's.
"""

import json
from collections import Counter

from onward.adapters import ADAPTERS_BY_NAME
from onward.adapters.envelope import split_body
from onward.adapters.request import parse_request
from onward.adapters.usage import Usage
from onward.agents import ProfileRegistry
from onward.compaction.handoff.builder import summary_target_tokens
from onward.compaction.layout import visible_text
from onward.compaction.recall.index import SearchIndex
from onward.core.budget import Window
from onward.core.call import Call, CompactionSettings
from onward.core.clients.identification import fingerprint_request
from onward.core.model_state import ModelState
from onward.core.offline import OfflineDriver
from onward.core.session import Session
from onward.costs.prices import PriceList
from onward.tokenizer import load_counter
from scoring.loading import load_recording
from scoring.messages import full_text, remove_spaces
from scoring.needs import find_needs, has_both_ends
from scoring.prices import CACHE_READ_PRICE, OUTPUT_PRICE
from scoring.stand_ins import write_summary

OUTPUT_CAP = 1024
SUMMARY_TOKENS = 1200
SUMMARISED_MESSAGES = 40  # from which the stand-in summary takes its names


class Replay:
    """One recording, played under one policy. `totals` has each score as a pair of counts, such as `lines_in_view`."""

    def __init__(self, path, policy, window):
        self.recording = load_recording(path)
        self.messages = self.recording.messages
        self.policy = policy
        self.window = window or self.recording.timeline.window
        self.count = load_counter("tiktoken")
        self.request = parse_request(
            ADAPTERS_BY_NAME["chat"], split_body(self._body(), "messages", len(self.messages)), self.count
        )
        self.lead = len(self.request.history.system_messages)
        self.texts = [remove_spaces(full_text(message)) for message in self.messages]
        self.needs = find_needs(self.recording)
        self.totals = Counter()

    def play(self):
        """Play every call, and return the totals."""
        player = OfflineDriver(Session.in_memory(CompactionSettings(policy=self.policy)), self._summarise)
        sent = direct = 0
        for index, call in self._calls():
            view = player.prepare_view(call)
            player.finish_call(call, view, Usage(view.tokens, cached=view.tokens))
            breaks_cache = view.is_new and "recall" not in view.checkpoint.actions
            cached = call.fixed_tokens if breaks_cache else min(sent, view.tokens)
            whole = call.fixed_tokens + call.history.cumulative_sizes[-1].tokens
            self.totals["paid"] += view.tokens - (1 - CACHE_READ_PRICE) * cached
            self.totals["direct"] += whole - (1 - CACHE_READ_PRICE) * direct
            sent = view.tokens
            direct = whole
            if self.policy == "save" or whole + OUTPUT_CAP > self.window:
                self._score(index, self._text(index, view.checkpoint))
        return self.totals

    def _body(self):
        called = {call["function"]["name"] for message in self.messages for call in message.get("tool_calls") or ()}
        tools = [{"type": "function", "function": {"name": name}} for name in sorted(called)]
        body = {"model": "m", "messages": self.messages, "tools": self.recording.tools or tools}
        return json.dumps(body).encode()

    def _calls(self):
        timeline = self.recording.timeline
        seconds = {call.index: call.second for call in timeline.calls} if timeline else {}
        price = PriceList(lambda _: {}).lookup("claude-sonnet-4-5", "", "messages")
        constant = {
            "profile": ProfileRegistry({}).detect(fingerprint_request(self.request)),
            "count_tokens": self.count,
            "tool_names": self.request.tool_names,
            "fixed_tokens": self.request.fixed_tokens,
            "window": Window(self.window),
            "max_output_tokens": OUTPUT_CAP,
            "model_state": ModelState(),
            "pricing": price.cache_pricing if self.policy == "save" else None,
            "search_index": SearchIndex(),
            "model": "m",
        }
        whole = self.request.history
        history = whole.prefix(0)
        second = 0
        for index in self.recording.reply_indices:
            history = history.extended(self.lead + len(history), whole.messages[len(history) : index - self.lead])
            second = seconds.get(index, second)
            yield index, Call(history=history, received_at=second, **constant)

    def _summarise(self, _call, context, end):
        tokens = min(summary_target_tokens(context.budget.target), SUMMARY_TOKENS)
        self.totals["paid"] += OUTPUT_PRICE * tokens + CACHE_READ_PRICE * context.view_tokens(context.checkpoint)
        end += self.lead
        return write_summary(self.messages[max(0, end - SUMMARISED_MESSAGES) : end], tokens)

    def _text(self, end, checkpoint):
        """Return the view's text without white space."""
        texts = [*self.texts[: self.lead], remove_spaces(checkpoint.handoff.text) if checkpoint.handoff else ""]
        for index in range(checkpoint.fold, end - self.lead):
            message = self.request.history.messages[index]
            edit = checkpoint.edits.get(index)
            is_edited = edit and message.role != "assistant"
            texts.append(remove_spaces(visible_text(message, edit)) if is_edited else self.texts[self.lead + index])
        return "".join(texts)

    def _score(self, end, view):
        needs = self.needs[end]
        wanted = {"lines": needs.lines, "facts": needs.names, "replies": needs.answered_replies}
        if end % 5 == 0:  # these change slowly, and take longest to check
            wanted |= {"words": needs.user_texts, "said": needs.assistant_texts}
        for score, texts in wanted.items():
            for text in texts:
                self.totals[score] += 1
                self.totals[f"{score}_in_view"] += has_both_ends(text, view.__contains__)
