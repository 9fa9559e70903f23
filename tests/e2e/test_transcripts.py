"""Real agents' transcripts, call by call, in each API, against the strictest rules."""

from dataclasses import replace

import orjson
import pytest

from tests.support import transcripts
from tests.support.client import post
from tests.support.reply import Reply
from tests.support.shared import shared
from tests.support.wire import APIS

WINDOW = 32_768
MOST_TURNS = 160  # two transcripts have a thousand, which `scripts/check-scores` plays whole


@pytest.mark.parametrize("api", [api for api in APIS if api != "chat"])  # `scripts/check-scores` plays them on chat
async def test_no_call_fails_or_is_invalid(provider, start_onward, api):
    provider.window = WINDOW
    onward = await start_onward("--context-window", WINDOW)
    paths = sorted(shared("transcripts").glob("*.json.gz"))
    compactions = 0
    for stream, path in enumerate(paths):
        recorded = transcripts.load(path, api)
        conversation = recorded.fork(0)
        for turn in recorded.turns[:MOST_TURNS]:
            if isinstance(turn, Reply):
                provider.reply = turn
                body = orjson.dumps(
                    conversation.body(stream=stream % 2 == 1)
                )  # json takes seconds over so much history
                answer = await post(onward.root, api, body, {"X-Session-Id": path.name})
                where = f"{path.name}, turn {len(conversation.turns)}"
                assert provider.faults == [], where
                assert answer.ok, f"{where}: {answer.raw[:300]}"
                compactions += "compact" in answer.action
                turn = replace(turn, signature=provider.views[-1].reply.signature)  # bound to the view, as in real use
                provider.seen.clear()
            conversation.add(turn)
    assert compactions > len(paths)
