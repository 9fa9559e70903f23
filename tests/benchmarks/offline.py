"""Plays a shared recording through the core, with no sockets and no clock, and scores its views.

The scores follow those of the shared replays. Summaries arrive at once, so a run is quick and always gives the same
result, but its figures are not the same as those of `scripts/score`.
"""

import gzip
import json
import sys
from collections import Counter

from onward.agents import Agents
from onward.compaction.fold import summary_target
from onward.compaction.layout import shown_text
from onward.core.call import Call, Rules
from onward.core.clues import clues_of
from onward.core.conversation import Conversation
from onward.core.model import KnownModel
from onward.core.player import Player
from onward.core.window import Window
from onward.dialects import BY_NAME
from onward.dialects.envelope import split
from onward.dialects.request import read
from onward.dialects.usage import Usage
from onward.money.prices import PriceList
from onward.recall.index import Index
from onward.tokenizer import counter
from tests.benchmarks.scores import SHARED

sys.path.append(str(SHARED / "replay"))
from needs import HARNESS_NOTES, answered_reply, needs, squeeze
from provider import content_text, stand_in_summary, text_of

OUTPUT_CAP = 1024
SUMMARY_TOKENS = 1200
SUMMARISED_MESSAGES = 40  # from which the stand-in summary takes its names
CACHED_PRICE = 0.1
OUTPUT_PRICE = 5
END_CHARACTERS = 200  # a text is in view if so much of each end is


class Replay:
    """One recording, played under one policy. `totals` has each score as a pair of counts, such as `lines_in_view`."""

    def __init__(self, path, policy, window):
        with gzip.open(path) as file:
            self.recording = json.load(file)
        self.messages = self.recording["messages"]
        self.policy = policy
        self.window = window or self.recording["window"]
        self.count = counter("tiktoken")
        self.request = read(BY_NAME["chat"], split(self._body(), "messages", len(self.messages)), self.count)
        self.lead = len(self.request.history.lead)
        self.texts = [squeeze(text_of(message)) for message in self.messages]
        self.needs = needs(self.recording)
        self.totals = Counter()

    def play(self):
        """Play every call, and return the totals."""
        player = Player(Conversation(Rules(policy=self.policy)), self._summarise)
        sent = direct = 0
        for index, call in self._calls():
            view = player.view(call)
            player.answered(call, view, Usage(view.tokens, cached=view.tokens))
            breaks_cache = view.is_new and "recall" not in view.checkpoint.actions
            cached = call.fixed_tokens if breaks_cache else min(sent, view.tokens)
            whole = call.fixed_tokens + call.history.sums[-1].tokens
            self.totals["paid"] += view.tokens - (1 - CACHED_PRICE) * cached
            self.totals["direct"] += whole - (1 - CACHED_PRICE) * direct
            sent, direct = view.tokens, whole
            if self.policy == "save" or whole + OUTPUT_CAP > self.window:
                self._score(index, self._text(index, view.checkpoint))
        return self.totals

    def _body(self):
        called = {call["function"]["name"] for message in self.messages for call in message.get("tool_calls") or ()}
        tools = [{"type": "function", "function": {"name": name}} for name in sorted(called)]
        body = {"model": "m", "messages": self.messages, "tools": self.recording.get("tools") or tools}
        return json.dumps(body).encode()

    def _calls(self):
        seconds = {call["index"]: call["second"] for call in self.recording.get("calls", ())}
        price = PriceList(lambda _: {}).of("claude-sonnet-4-5", "", "messages")
        constant = {
            "profile": Agents({}).profile(clues_of(self.request)),
            "count": self.count,
            "tools": self.request.tools,
            "fixed_tokens": self.request.fixed_tokens,
            "window": Window(self.window),
            "cap": OUTPUT_CAP,
            "known": KnownModel(),
            "terms": price.terms if self.policy == "save" else None,
            "index": Index(),
            "model": "m",
        }
        whole = self.request.history
        history = whole.upto(0)
        second = 0
        for index, message in enumerate(self.messages):
            if message["role"] == "assistant" and index > self.recording["real_user_indices"][0]:
                history = history.extended(self.lead + len(history), whole.messages[len(history) : index - self.lead])
                second = seconds.get(index, second)
                yield index, Call(history=history, at=second, **constant)

    def _summarise(self, _call, situation, end):
        tokens = min(summary_target(situation.room.soft), SUMMARY_TOKENS)
        self.totals["paid"] += OUTPUT_PRICE * tokens + CACHED_PRICE * situation.used(situation.checkpoint)
        end += self.lead
        return stand_in_summary(self.messages[max(0, end - SUMMARISED_MESSAGES) : end], tokens)

    def _text(self, end, checkpoint):
        """Return the view's text without white space."""
        texts = [*self.texts[: self.lead], squeeze(checkpoint.handoff.text) if checkpoint.handoff else ""]
        for index in range(checkpoint.fold, end - self.lead):
            message, edit = self.request.history.messages[index], checkpoint.edits.get(index)
            is_edited = edit and message.role != "assistant"
            texts.append(squeeze(shown_text(message, edit)) if is_edited else self.texts[self.lead + index])
        return "".join(texts)

    def _score(self, end, view):
        users = [self.messages[index] for index in self.recording["real_user_indices"] if index < end]
        spoken = [squeeze(content_text(each)) for each in self.messages[:end] if each["role"] == "assistant"]
        wanted = {
            "lines": self.needs[end]["lines"],
            "facts": self.needs[end]["facts"],
            "replies": filter(None, [answered_reply(self.recording, end)]),
        }
        if end % 5 == 0:  # these change slowly, and take longest to check
            wanted["words"] = [squeeze(HARNESS_NOTES.sub("", content_text(each))) for each in users]
            wanted["said"] = [text for text in spoken if len(text) >= END_CHARACTERS]
        for score, texts in wanted.items():
            for text in texts:
                self.totals[score] += 1
                self.totals[f"{score}_in_view"] += text[:END_CHARACTERS] in view and text[-END_CHARACTERS:] in view
