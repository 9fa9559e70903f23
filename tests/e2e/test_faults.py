"""Many sessions at once, while clients, the summariser and the process itself fail at random.

Sessions come in pairs that have the same id and the same opening under two credentials. Each summary repeats the
marks in its input and adds its caller's, so anything that crosses between sessions shows in a later view.
"""

import asyncio
import contextlib
import random
import re

import aiohttp

from tests.support.client import send
from tests.support.onward import wait_until
from tests.support.proxy import error_response, new_conversation, query_rows
from tests.support.reply import Call, Reply
from tests.support.samples import prose

SEED = 3
SESSIONS = 24
STEPS = 30
KILLS = 3
KEYS = ("sk-first-secret-credential", "sk-second-secret-credential")
MARK = re.compile(r"(?:TOPIC|OWNER)-\d+")


def unreliable_summariser(dice):
    async def intercept(seen):
        if not seen.is_summary:
            return await asyncio.sleep(dice.random() / 100)
        owner = KEYS.index(seen.headers["authorization"].removeprefix("Bearer "))
        marks = " ".join({f"OWNER-{owner}", *MARK.findall(seen.text)})
        good = Reply(f"<summary>1. NOTES {marks} {prose(150, dice.random())}</summary>")
        fault = dice.choice([None] * 8 + ["hang", "drop", "busy", "denied", "empty", "cut", "call"])
        if fault == "hang":
            await asyncio.Event().wait()
        if fault == "drop":
            seen.request.transport.abort()
        return {
            "busy": error_response("Overloaded.", 503),
            "denied": error_response("Invalid API key.", 401),
            "empty": Reply(thinking="Hmm."),
            "cut": Reply("<summary>BROKEN", cut_off=True),
            "call": Reply(calls=(Call("read_file"),)),
        }.get(fault, good)

    return intercept


class Agent:
    def __init__(self, number, onward):
        self.number = number
        self.topic = number // 2
        self.owner = number % 2
        self.dice = random.Random(f"{SEED}/{number}")
        self.onward = onward
        self.rule = f"Work on TOPIC-{self.topic}, and never delete a test."
        self.conversation = new_conversation(task=self.rule, cap=256)
        self.steps = 0
        self.checkpoints = set()

    async def call(self):
        """Tries again, as an SDK does, only while the process is down."""
        headers = {"x-agent": str(self.number)} | ({"x-session-id": f"id-{self.topic % 3}"} if self.topic % 4 else {})
        stream = len(self.conversation.turns) % 3 == 0
        while True:
            try:
                answer = await send(self.onward.root, self.conversation, headers, KEYS[self.owner], stream=stream)
            except aiohttp.ClientError:
                await asyncio.sleep(0.1)
                continue
            assert answer.ok, answer.raw
            assert answer.headers.get("x-onward-warning") in (None, "token-changed")  # two keys share session ids
            self.checkpoints |= set(answer.headers.getall("x-onward-checkpoint", ()))
            return

    async def run(self):
        for self.steps in range(1, STEPS + 1):
            mishap = self.dice.random()
            turns = len(self.conversation.turns)
            if mishap < 0.08 and turns > 10:
                self.conversation = self.conversation.fork(turns - 2 * self.dice.randint(1, 4))
            size = self.dice.choice([50, 50, 50, 600, 6000])
            self.conversation.step(f"TOPIC-{self.topic} {prose(size, self.steps)}", say=prose(300, self.dice.random()))
            if mishap > 0.9:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self.call(), self.dice.random() / 20)
            await asyncio.gather(*(self.call() for _ in range(2 if 0.8 < mishap < 0.95 else 1)))


async def test_nothing_is_lost_leaked_or_invalid_under_random_faults(start_onward, provider):
    dice = random.Random(SEED)
    provider.window = 6000
    provider.intercept = unreliable_summariser(random.Random(SEED))
    waits = {"ONWARD_SUMMARY_WAIT": "0.5", "ONWARD_SUMMARY_TIMEOUT": "3"}
    onward = await start_onward("--context-window", provider.window, env=waits)
    agents = [Agent(number, onward) for number in range(SESSIONS)]

    async with asyncio.timeout(600), asyncio.TaskGroup() as running:
        for agent in agents:
            running.create_task(agent.run())
        for moment in sorted(dice.sample(range(SESSIONS * 5, SESSIONS * (STEPS - 2)), KILLS)):
            await wait_until(lambda moment=moment: sum(agent.steps for agent in agents) >= moment)
            await onward.restart()

    async def latest_views():
        await asyncio.gather(*(agent.call() for agent in agents))
        return {seen.headers["x-agent"]: seen.messages for seen in provider.views}

    before = await latest_views()
    await onward.restart()
    assert await latest_views() == before
    await onward.kill()

    assert provider.faults == []
    for seen in provider.seen:
        agent = agents[int(seen.headers["x-agent"])]
        assert set(MARK.findall(seen.text)) <= {f"TOPIC-{agent.topic}", f"OWNER-{agent.owner}"}
        assert agent.rule in seen.text
        assert "BROKEN" not in seen.text
    assert len({seen.headers["x-agent"] for seen in provider.views if "NOTES" in seen.text}) > SESSIONS / 2
    for path in onward.directory.rglob("*"):
        assert not (path.is_file() and any(key.encode() in path.read_bytes() for key in KEYS)), path
    stored = {id for (id,) in query_rows(onward.store, "SELECT id FROM onward_checkpoints")}
    assert all(agent.checkpoints and agent.checkpoints <= stored for agent in agents)
    assert "unexpected" not in onward.log
