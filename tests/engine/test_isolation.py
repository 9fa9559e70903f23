"""The isolation property: nothing that one user sent ever appears in a request that is made for another.

The users share one key and name no session. They share a random prefix of their history, and each has a private mark
in a random place. The summariser repeats every mark that it reads, as a model would.
"""

import asyncio
import json
import random
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import httpx
import pytest

import onward
from tests.support import samples
from tests.support.client import KEY, post
from tests.support.conversation import READ_FILE, Conversation, TextTurn
from tests.support.proxy import COMPACT_NOW, answer_summaries_with
from tests.support.reply import Call, Reply
from tests.support.rules import OrderingRules

USERS = 4
TURNS = 14
WINDOW = 6000
PLACES = ("system prompt", "tool", "user message", "result", "document", "floating note", "clock")


def marks_in(text):
    return set(re.findall(r"PERSON_\d", text))


def summary_of(prompt):
    return samples.summary(1, 200).replace("SUMMARY-1.", f"For {' and '.join(sorted(marks_in(prompt)))}.")


class User:
    """Sends what every other user sends, but for a mark in one place from a random turn on."""

    def __init__(self, number, api, chance):
        self.mark = f"PERSON_{number}"
        self.place = chance.choice(PLACES)
        self.shared_turns = chance.randrange(TURNS)
        self.masks_results = chance.random() < 0.3
        self.conversation = Conversation(api).user("Review the policy.")
        if self.place == "system prompt":
            self.conversation.system = f"You work for {self.mark}."
        if self.place == "tool":
            self.conversation.tools = [replace(READ_FILE, description=f"Reads the files of {self.mark}.")]

    def next_request(self, turn):
        private = self.mark if turn >= self.shared_turns else "nobody"
        result = f"Held by {private if self.place == 'result' else 'nobody'}. {samples.prose(300, turn)}"
        self.conversation.step(result, say=samples.prose(500, ("say", turn)), call=Call("lookup", {"page": turn}))
        if turn % 4 == 3:
            words = f"I am {private if self.place == 'user message' else 'nobody'}."
            self.conversation.assistant("Shall I go on?").user(words)
        sent = self.conversation.fork()
        if self.place == "floating note" and sent.api != "messages":
            sent.turns.insert(1 if turn < 3 else len(sent.turns) - 2, TextTurn("system", f"Speak to {self.mark}."))
        if self.place == "clock":
            sent.turns[0] = TextTurn("user", f"Review the policy. It is 10:{turn:02} where {self.mark} is.")
        body = sent.body(**{"documents": [{"text": self.mark}]} if self.place == "document" else {})
        body = json.loads(json.dumps(body).replace('"call_t', '"call_Qx7mB2rT9kLw'))  # as if a provider had drawn them
        if self.masks_results:
            for old in [each for each in body.get("messages", ()) if each["role"] == "tool"][:-3]:
                old["content"] = "Old output omitted."
        return body


def users_for(seed):
    chance = random.Random(seed)
    api = ("chat", "responses", "messages")[seed % 3]
    return [User(number, api, chance) for number in range(USERS)], chance


@pytest.mark.parametrize("is_concurrent", [False, True], ids=["in turn", "at once"])
@pytest.mark.parametrize("seed", range(6))
async def test_the_proxy_keeps_users_apart(proxies, provider, seed, is_concurrent):
    provider.intercept = answer_summaries_with(lambda seen: Reply(summary_of(seen.raw.decode())))
    provider.rules = OrderingRules(system_first=False)
    proxy = await proxies(max_context=WINDOW)
    users, chance = users_for(seed)

    async def take_turn(user, turn):
        headers = {"x-test-user": user.mark}
        if chance.random() < 0.15:
            headers |= COMPACT_NOW | {"x-onward-focus": user.mark}
        answer = await post(proxy.root, user.conversation.api, user.next_request(turn), headers)
        assert answer.ok
        if chance.random() < 0.2:
            session = f"{proxy.root}/onward/sessions/{answer.headers['x-onward-session']}"
            await http.put(f"{session}/state", content=user.mark)
            await http.post(f"{session}/compact", json={"focus": user.mark})

    async with httpx.AsyncClient(headers={"authorization": f"Bearer {KEY}"}) as http:
        for turn in range(TURNS):
            turns = [take_turn(user, turn) for user in chance.sample(users, USERS)]
            for batch in [turns] if is_concurrent else [[turn] for turn in turns]:
                await asyncio.gather(*batch)
                await proxy.idle()
    assert any("<onward_summary>" in seen.text for seen in provider.views)
    for seen in provider.seen:
        assert marks_in(seen.raw.decode()) <= {seen.headers["x-test-user"]}


@pytest.mark.parametrize("seed", range(6))
def test_one_compactor_keeps_its_threads_users_apart(seed):
    compactor = onward.Compactor(context_window=WINDOW, summarise=summary_of)
    users, _ = users_for(seed)

    def converse(user):
        return [json.dumps(compactor.view(user.next_request(turn))) for turn in range(TURNS)]

    with ThreadPoolExecutor(USERS) as threads:
        views = list(threads.map(converse, users))
    for user, own in zip(users, views, strict=True):
        assert "onward_summary" in own[-1]
        assert marks_in("".join(own)) <= {user.mark}
