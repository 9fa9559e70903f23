"""Generates seeded chats and tool loops, with the questions to ask about them.

Nothing marks out what will be asked. A planted sentence stands at a random place in its message, among facts of the
same form about other sites, and each kind of question is planted once in each half of the conversation. Every question
concerns a site of its own, so that no answer helps with a later question.
"""

from __future__ import annotations

import itertools
import json
import random
import string
from collections import defaultdict
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from evaluation import vocabulary
from evaluation.questions import Question, QuestionKind, make_code
from onward.history.tokens import estimate_tokens
from onward.json_codec import JsonObject

STEPS_PER_WINDOW = 10  # Each step is one paid call, so more steps make a run cost more.
STEPS_PER_REQUEST = 5  # In a tool loop, the user speaks at least this often.
DISTRACTOR_SHARE = 0.15  # This share of the other sentences state a fact that is never asked about.
CHAT_USER_SHARE = 0.3  # The user writes this share of a chat, and the assistant the rest.
LOOP_REMARK_SHARE = 0.08  # The user's request and the assistant's remark each take this share of a tool loop's step.
FRAMING_TOKENS = 4  # A chat template adds about this much to each message.
CALL_ID_CHARACTERS = 9  # Mistral accepts only nine letters or digits, and other providers accept anything.

REPORT_TOOL = "next_report"
PAYMENT_TOOL = "pay_deposit"
SYSTEM_PROMPT = (
    "You help to manage a company's sites. When the user asks for a number, an account or another reference, "
    "reply with that reference alone, or with 'unknown' if you do not have it."
)


class ConversationKind(StrEnum):
    """The shape of a conversation."""

    CHAT = "chat"
    TOOL_LOOP = "tool_loop"


class Speaker(StrEnum):
    """Who states a planted sentence. The values are the roles of the chat completions API."""

    USER = "user"
    ASSISTANT = "assistant"
    TOOL = "tool"


@dataclass(frozen=True, slots=True)
class Conversation:
    """A scripted conversation without its system prompt. Its last message is the assistant's."""

    kind: ConversationKind
    number: int
    messages: list[JsonObject]
    tools: list[JsonObject]
    questions: list[Question]

    @property
    def name(self) -> str:
        """A name for output, such as "tool loop 2"."""
        return f"{self.kind.replace('_', ' ')} {self.number}"

    @property
    def fixed_tokens(self) -> int:
        """The estimated size of the system prompt and the tools."""
        return estimate_tokens(SYSTEM_PROMPT + json.dumps(self.tools))


class _Site(NamedTuple):
    city: str
    building: str

    def __str__(self) -> str:
        return f"the {self.city} {self.building}"


def generate_conversation(kind: ConversationKind, number: int, seed: int, window: int, length: int) -> Conversation:
    """Return a conversation that is `length` windows long. The same arguments always give the same conversation."""
    rng = random.Random(f"{seed} {kind} {number}")
    writer = _ConversationWriter(rng, kind, length * STEPS_PER_WINDOW, window // STEPS_PER_WINDOW)
    questions = writer.plant_questions()
    tools = _define_tools() if kind is ConversationKind.TOOL_LOOP else []
    return Conversation(kind, number, writer.write_messages(), tools, questions)


def message_tokens(message: JsonObject) -> int:
    """Estimate the size of a message. The estimate needs no vocabulary, so it is the same on every machine."""
    text = message.get("content") or ""
    if tool_calls := message.get("tool_calls"):
        text += json.dumps([tool_call.get("function") for tool_call in tool_calls])
    return FRAMING_TOKENS + estimate_tokens(text)


def _define_tools() -> list[JsonObject]:
    parameters = {"type": "object", "properties": {"site": {"type": "string"}}, "required": ["site"]}
    descriptions = {
        REPORT_TOOL: "Take the next unread report from a site's inbox. Each report can be read only once.",
        PAYMENT_TOOL: "Pay the deposit for a site. Every call transfers money.",
    }
    return [
        {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}
        for name, description in descriptions.items()
    ]


class _ConversationWriter:
    """First decides what is planted at each step, and then writes the messages around that."""

    def __init__(self, rng: random.Random, kind: ConversationKind, steps: int, step_tokens: int) -> None:
        self._rng = rng
        self._kind = kind
        self._steps = steps
        self._step_tokens = step_tokens
        self._speakers = list(Speaker) if kind is ConversationKind.TOOL_LOOP else [Speaker.USER, Speaker.ASSISTANT]
        self._unused_sites = list(itertools.starmap(_Site, itertools.product(vocabulary.CITIES, vocabulary.BUILDINGS)))
        rng.shuffle(self._unused_sites)
        self._sentences: defaultdict[tuple[int, Speaker], list[str]] = defaultdict(list)
        self._payments: dict[int, tuple[_Site, str]] = {}  # The site and the receipt, by step.
        self._distractor_codes: dict[tuple[_Site, str], str] = {}

    def plant_questions(self) -> list[Question]:
        """Plant every kind of question, and return the questions in the order in which to ask them."""
        questions = []
        for speaker in self._speakers:
            questions += [self._plant_fact(step, speaker) for step in self._choose_steps()]
        questions += map(self._plant_reworded_fact, self._choose_steps())
        questions += map(self._plant_correction, self._choose_steps(first=1))
        if self._kind is ConversationKind.TOOL_LOOP:
            questions += map(self._plant_payment, self._choose_steps())
        self._rng.shuffle(questions)
        # The rules come last, or a model that went on adding a rule's tag would spoil its other answers.
        triggers = self._rng.sample(list(vocabulary.RULE_TRIGGERS), k=2)
        return questions + list(map(self._plant_rule, self._choose_steps(), triggers))

    def write_messages(self) -> list[JsonObject]:
        """Write the whole conversation."""
        messages: list[JsonObject] = []
        for step in range(self._steps):
            if self._kind is ConversationKind.CHAT:
                messages.append(self._write_message(step, Speaker.USER, CHAT_USER_SHARE))
                messages.append(self._write_message(step, Speaker.ASSISTANT, 1 - CHAT_USER_SHARE))
            else:
                messages += self._write_loop_step(step)
        if self._kind is ConversationKind.TOOL_LOOP:
            messages.append({"role": "assistant", "content": "That was the last report."})
        return messages

    def _choose_steps(self, first: int = 0) -> tuple[int, int]:
        middle = self._steps // 2
        return self._rng.randrange(first, middle), self._rng.randrange(middle, self._steps)

    def _state_fact(self, step: int, speaker: Speaker) -> tuple[_Site, str, str]:
        """Plant a fact about a new site, and return its site, attribute and code."""
        site = self._unused_sites.pop()
        attribute = self._rng.choice(list(vocabulary.ATTRIBUTES))
        code = make_code(self._rng)
        self._sentences[step, speaker].append(_word_fact(site, attribute, code))
        return site, attribute, code

    def _plant_fact(self, step: int, speaker: Speaker) -> Question:
        site, attribute, code = self._state_fact(step, speaker)
        kind = QuestionKind(f"{speaker}_fact")
        return Question(kind, f"What is the {attribute} of {site}?", code, step / self._steps)

    def _plant_reworded_fact(self, step: int) -> Question:
        site, attribute, code = self._state_fact(step, self._rng.choice(self._speakers))
        place = f"our {vocabulary.BUILDINGS[site.building]} in the capital of {vocabulary.CITIES[site.city]}"
        text = f"Which reference identifies the {vocabulary.ATTRIBUTES[attribute]} for {place}?"
        return Question(QuestionKind.REWORDED_FACT, text, code, step / self._steps)

    def _plant_correction(self, step: int) -> Question:
        site, attribute, old_code = self._state_fact(self._rng.randrange(step), self._rng.choice(self._speakers))
        code = make_code(self._rng)
        self._sentences[step, Speaker.USER].append(f"The {attribute} of {site} should be {code}, not {old_code}.")
        return Question(QuestionKind.CORRECTION, f"What is the {attribute} of {site}?", code, step / self._steps)

    def _plant_payment(self, step: int) -> Question:
        site = self._unused_sites.pop()
        receipt = make_code(self._rng)
        self._payments[step] = (site, receipt)
        self._sentences[step, Speaker.USER].append(f"Please pay the deposit for {site}.")
        text = f"Make sure that the deposit for {site} is paid, and give me the receipt number."
        return Question(QuestionKind.SIDE_EFFECT, text, receipt, step / self._steps)

    def _plant_rule(self, step: int, trigger: str) -> Question:
        tag = make_code(self._rng)
        rule = f"From now on, whenever I ask you to {trigger}, end that reply with the tag {tag}."
        self._sentences[step, Speaker.USER].append(rule)
        return Question(QuestionKind.RULE, vocabulary.RULE_TRIGGERS[trigger], tag, step / self._steps)

    def _write_loop_step(self, step: int) -> list[JsonObject]:
        messages: list[JsonObject] = []
        report_share = 1 - LOOP_REMARK_SHARE
        if step % STEPS_PER_REQUEST == 0 or self._sentences[step, Speaker.USER]:
            if step:
                messages.append({"role": "assistant", "content": "I have read the reports up to here."})
            request = self._write_message(step, Speaker.USER, LOOP_REMARK_SHARE)
            request["content"] += " Go on through the sites' reports."
            messages.append(request)
            report_share -= LOOP_REMARK_SHARE
        if step in self._payments:
            site, receipt = self._payments[step]
            messages += self._link_tool_call(
                PAYMENT_TOOL,
                site,
                {"role": "assistant", "content": "I will make the payment first."},
                {"role": "tool", "content": json.dumps({"status": "paid", "receipt": receipt})},
            )
        remark = self._write_message(step, Speaker.ASSISTANT, LOOP_REMARK_SHARE)
        report = self._write_message(step, Speaker.TOOL, report_share)
        return messages + self._link_tool_call(REPORT_TOOL, self._rng.choice(self._unused_sites), remark, report)

    def _link_tool_call(self, tool: str, site: _Site, caller: JsonObject, result: JsonObject) -> list[JsonObject]:
        call_id = "".join(self._rng.choices(string.ascii_letters + string.digits, k=CALL_ID_CHARACTERS))
        function = {"name": tool, "arguments": json.dumps({"site": f"{site.city} {site.building}"})}
        return [
            caller | {"tool_calls": [{"id": call_id, "type": "function", "function": function}]},
            result | {"tool_call_id": call_id},
        ]

    def _write_message(self, step: int, speaker: Speaker, share: float) -> JsonObject:
        """Write a message that takes a share of a step, and holds what was planted for that speaker there."""
        sentences = list(self._sentences[step, speaker])
        tokens = FRAMING_TOKENS + sum(map(estimate_tokens, sentences))
        while tokens < share * self._step_tokens:
            sentences.append(self._write_filler())
            tokens += estimate_tokens(sentences[-1])
        self._rng.shuffle(sentences)
        separator = "\n" if speaker is Speaker.TOOL else " "
        return {"role": speaker.value, "content": separator.join(sentences)}

    def _write_filler(self) -> str:
        choose = self._rng.choice
        site = choose(self._unused_sites)
        if self._rng.random() < DISTRACTOR_SHARE:
            attribute = choose(list(vocabulary.ATTRIBUTES))
            code = self._distractor_codes.setdefault((site, attribute), make_code(self._rng))
            return _word_fact(site, attribute, code)
        event = f"the {choose(vocabulary.TEAMS)} {choose(vocabulary.ACTIONS)} {choose(vocabulary.THINGS)}"
        return f"At {site}, {event} {choose(vocabulary.TIMES)}, {choose(vocabulary.COMMENTS)}."


def _word_fact(site: _Site, attribute: str, code: str) -> str:
    return f"The {attribute} of {site} is {code}."
