"""What the API says of past calls, held against what the provider received."""

import json
import random
import sqlite3
from contextlib import closing
from itertools import pairwise
from urllib.parse import quote

import pytest

from onward.inspector.passages import UNKNOWN_VOLATILE_TEXT
from onward.store.encryption import generate_key
from tests.inspector.own_site import ADMIN, OWNER
from tests.support.conversation import Conversation
from tests.support.proxy import new_conversation
from tests.support.reply import Call
from tests.support.samples import prose

FACT = "the harbour drains at nine"


async def run_session(site, api="chat", seed=0, calls=70):
    """The fact is read twice, and the thread is rewound once."""
    conversation = new_conversation(api=api)
    rng = random.Random(seed)
    reads = rng.randrange(3, 10), rng.randrange(35, 45)
    for n in range(calls):
        conversation = conversation.fork(len(conversation.turns) - 6) if n == reads[0] + 2 + seed else conversation
        conversation.step(f"{prose(250, n)}\n{FACT if n in reads else ''}\n{prose(250, -n)}", say=prose(300, n))
        assert (await site.call("work", conversation)).ok


async def search_states(site, text=FACT):
    spans = (await site.get(f"sessions/work/search?q={quote(text)}"))["spans"]
    return [span["state"] for span in spans for _ in range(span["first"], span["last"] + 1)]


@pytest.mark.parametrize(("seed", "api"), [(0, "chat"), (1, "responses"), (2, "messages")])
async def test_with_recording_every_view_is_rebuilt_exactly_after_a_restart(start_site, provider, seed, api):
    key = generate_key()
    first = await start_site(record=True, store_key=key)
    await run_session(first, api, seed)
    live = await search_states(first)
    site = await start_site(store_key=key)
    was_sent = [FACT in seen.text for seen in provider.views]
    assert live == await search_states(site) and [state == "in" for state in live] == was_sent
    assert {"in", "out", "absent"} == set(live) and sum(a and not b for a, b in pairwise(was_sent)) >= 2
    for number in range(1, len(was_sent) + 1, 6):
        passages = (await site.get(f"sessions/work/view?call={number}"))["passages"]
        sent = provider.views[number - 1].text
        lines = [line for passage in passages for line in passage["text"].splitlines() if len(line) > 60]
        assert all(line in sent for line in lines) and passages[0]["place"] == "system"
        assert sum(len(passage["text"]) for passage in passages) > 0.95 * len(sent)


async def test_without_recording_a_view_that_cannot_be_rebuilt_is_unknown(start_site, provider):
    first = await start_site()
    await run_session(first)
    was_sent = [FACT in seen.text for seen in provider.views]
    live = await search_states(first)
    later = await start_site()
    assert 0 < live.count("unknown") <= 3  # the calls that were rewound
    for reported in (live, await search_states(later)):
        assert all(state == "unknown" or (state == "in") == was for state, was in zip(reported, was_sent, strict=True))
    view = await later.get("sessions/work/view?call=70")
    assert (view["held"], view["records"]) == (False, False) and view["stored"][0]["text"] in provider.views[-1].text
    assert (await later.ask("GET", "sessions/work/view?call=71", ADMIN)).status == 404


async def test_each_message_is_recorded_once_and_forgotten_with_its_session(start_site, tmp_path):
    conversation = new_conversation()
    for _ in range(2):
        site = await start_site(record=True)
        for _ in range(3):
            await site.call("work", conversation.work(1))
        await site.get("sessions", ADMIN)
    with closing(sqlite3.connect(tmp_path / "onward.db")) as database:
        assert database.execute("SELECT count(*) FROM onward_messages").fetchone() == (len(conversation.turns) + 1,)
        await site.ask("DELETE", "sessions/work", OWNER)
        for table in ("messages", "links", "words"):
            assert database.execute(f"SELECT count(*) FROM onward_{table}").fetchone() == (0,)


@pytest.mark.parametrize("text", ['say "Café"', "CAFE\u0301", "C:\\new", "数据库"])
async def test_a_tool_calls_arguments_are_found_as_a_person_would_type_them(site, text):
    arguments = json.dumps({"command": 'say "café" > C:\\new\\数据库'})
    await site.call("work", new_conversation().step("ok", call=Call("bash", arguments)))
    assert await search_states(site, text) == ["in"]


async def test_a_search_finds_a_tools_name_and_counts_the_system_prompts_that_it_could_not_read(site):
    conversation = new_conversation()
    await site.call("work", conversation)
    conversation.system = "Another prompt."
    await site.call("work", conversation.work(1))
    assert await search_states(site, "read_file") == ["absent", "in"]
    assert (await site.get("sessions/work/search?q=careful"))["unknown_prompts"] == 1


async def test_a_search_gives_runs_of_calls_with_the_places_of_the_first(site):
    conversation = new_conversation()
    await site.call("work", conversation)
    for _ in range(2):
        await site.call("work", conversation.step(f"Note that {FACT}."))
    result = await site.get(f"sessions/work/search?q={quote(FACT)}")
    assert result.keys() == {"spans", "unsearched", "unknown_prompts", "unknown_volatile", "records"}
    absent, in_view = result["spans"]
    assert absent == {"state": "absent", "first": 1, "last": 1, "places": []}
    assert (in_view["state"], in_view["first"], in_view["last"]) == ("in", 2, 3)
    assert [(place["match"], place["treatment"]) for place in in_view["places"]] == [(FACT, "kept")]


@pytest.mark.parametrize("record", [False, True])
async def test_a_renewed_opening_is_shown_or_named_as_unknown_and_never_as_its_placeholder(
    start_site, provider, record
):
    site = await start_site(record=record)
    for call in range(1, 7):
        chat = Conversation().user(f"Plan my trip to the coast. The time is 10:0{call}.")
        for turn in range(call + 1):
            chat.assistant(f"Idea {turn}.").user(f"Another after {turn}?")
        await site.call("trip", chat)
    session = await site.get("sessions/trip")
    assert session["task"].startswith("Plan my trip") and session["title"].startswith("Plan my trip")
    last = session["conversations"][0]["calls"]
    for back in (1, 0):
        view = await site.get(f"sessions/trip/view?call={last - back}")
        received = [message["content"] for message in provider.views[-1 - back].messages]
        if back and not record:
            received[1] = UNKNOWN_VOLATILE_TEXT
        assert [passage["text"] for passage in view["passages"]] == received
    found = await site.get("sessions/trip/search?q=10:05")
    assert [span["first"] for span in found["spans"] if span["state"] == "in"] == [last - 1] * record
    assert bool(found["unknown_volatile"]) is not record
    assert all(span["state"] != "in" for span in (await site.get("sessions/trip/search?q=renewed"))["spans"])
