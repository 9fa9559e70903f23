"""What the API says of past calls, held against what the provider received."""

import asyncio
import gzip
import json
import random
import sqlite3
import time
from contextlib import closing
from itertools import pairwise
from urllib.parse import quote

import pytest

from onward.analysis.titles import build_title, opening_lines, task_lines
from onward.store.encryption import generate_key
from onward.store.liveness import is_process_gone
from tests.inspector.own_site import ADMIN, OWNER
from tests.support.client import post, send
from tests.support.conversation import Conversation
from tests.support.reply import Call
from tests.support.rig import Gate, started
from tests.support.rules import Rules
from tests.support.samples import prose
from tests.support.shared import shared

FACT = "the harbour drains at nine"


async def work(site, dialect="chat", seed=0, calls=70):
    """The fact is read twice, and the conversation is rewound once."""
    talk, chance = started(dialect=dialect), random.Random(seed)
    reads = chance.randrange(3, 10), chance.randrange(35, 45)
    for n in range(calls):
        talk = talk.fork(len(talk.turns) - 6) if n == reads[0] + 2 + seed else talk
        talk.step(f"{prose(250, n)}\n{FACT if n in reads else ''}\n{prose(250, -n)}", say=prose(300, n))
        assert (await site.call("work", talk)).ok


async def states(site, text=FACT):
    spans = (await site.get(f"sessions/work/search?q={quote(text)}"))["spans"]
    return [span["state"] for span in spans for _ in range(span["first"], span["last"] + 1)]


@pytest.mark.parametrize(("seed", "dialect"), [(0, "chat"), (1, "responses"), (2, "messages")])
async def test_with_a_record_every_call_is_told_truly_after_a_restart(start_site, provider, seed, dialect):
    key = generate_key()
    await work(first := await start_site(record=True, store_key=key), dialect, seed)
    live, site = await states(first), await start_site(store_key=key)
    had = [FACT in seen.text for seen in provider.views]
    assert live == await states(site) and [each == "in" for each in live] == had
    assert {"in", "out", "absent"} == set(live) and sum(a and not b for a, b in pairwise(had)) >= 2
    for number in range(1, len(had) + 1, 6):
        passages = (await site.get(f"sessions/work/view?call={number}"))["passages"]
        sent = provider.views[number - 1].text
        lines = [line for passage in passages for line in passage["text"].splitlines() if len(line) > 60]
        assert all(line in sent for line in lines) and passages[0]["place"] == "system"
        assert sum(len(passage["text"]) for passage in passages) > 0.95 * len(sent)


async def test_without_one_it_says_what_it_does_not_know(start_site, provider):
    await work(first := await start_site())
    had, live, later = [FACT in seen.text for seen in provider.views], await states(first), await start_site()
    assert 0 < live.count("unknown") <= 3  # the calls that were rewound
    for told in (live, await states(later)):
        assert all(state == "unknown" or (state == "in") == was for state, was in zip(told, had, strict=True))
    view = await later.get("sessions/work/view?call=70")
    assert (view["held"], view["records"]) == (False, False) and view["stored"][0]["text"] in provider.views[-1].text
    assert (await later.ask("GET", "sessions/work/view?call=71", ADMIN)).status == 404


async def test_each_message_is_recorded_once_and_forgotten_with_its_session(start_site, tmp_path):
    talk = started()
    for _ in range(2):
        site = await start_site(record=True)
        for _ in range(3):
            await site.call("work", talk.work(1))
        await site.get("sessions", ADMIN)
    with closing(sqlite3.connect(tmp_path / "onward.db")) as database:
        assert database.execute("SELECT count(*) FROM onward_messages").fetchone() == (len(talk.turns) + 1,)
        await site.ask("DELETE", "sessions/work", OWNER)
        for table in ("messages", "links", "words"):
            assert database.execute(f"SELECT count(*) FROM onward_{table}").fetchone() == (0,)


@pytest.mark.parametrize("text", ['say "Café"', "CAFE\u0301", "C:\\new", "数据库"])
async def test_a_calls_arguments_are_found_as_a_person_would_type_them(site, text):
    arguments = json.dumps({"command": 'say "café" > C:\\new\\数据库'})
    await site.call("work", started().step("ok", call=Call("bash", arguments)))
    assert await states(site, text) == ["in"]


def titles(*openings):
    lines = [task_lines(each) for each in openings]
    return [build_title(each, [*map(set, lines)]) for each in lines]


def test_a_title_leaves_out_a_template_by_its_tags_its_labels_or_its_repeats():
    assert titles("<files>/w</files> Consider:\n<issue_text>\nIt leaks.\n</issue_text>\nBe thorough.") == ["It leaks."]
    assert titles("You are an agent. Follow the rules.\n\nTask description:\nPlot a pendulum.") == ["Plot a pendulum."]
    template = (
        "You work for the support desk of a bank. Always answer in the customer's language. {} Sign with your name."
    )
    cases = ["My card was swallowed by a machine.", "A transfer went to the wrong account."]
    assert titles(*map(template.format, cases)) == cases
    assert titles(cases[0], cases[0]) == [cases[0]] * 2


def test_a_title_keeps_the_task_beside_an_aside_a_retry_or_a_polite_opening():
    task = "Migrate the invoices table to Postgres."
    for opening in (f"{task}\nKnown issue: CI is slow.", f"{task} Do not touch the tests this time."):
        assert titles(opening, task)[0].startswith(task)
    assert task in opening_lines([["hi"], ["Hello, how are you doing today?"], ["ok"], [task]])


async def test_the_question_after_a_long_paste_is_found(site):
    await site.call("paste", Conversation().user(f"{prose(7000)}\nWhy does the kumquat job fail?"))
    assert [each["name"] for each in (await site.get("sessions?q=kumquat", ADMIN))["sessions"]] == ["paste"]


async def test_a_search_finds_a_tools_name_and_counts_the_system_prompts_that_it_could_not_read(site):
    await site.call("work", talk := started())
    talk.system = "Another prompt."
    await site.call("work", talk.work(1))
    assert await states(site, "read_file") == ["absent", "in"]
    assert (await site.get("sessions/work/search?q=careful"))["unknown_prompts"] == 1


async def test_a_chat_that_opens_with_hi_is_titled_and_found_by_what_follows(site):
    talk = Conversation().user("hi")
    for words in ("My invoice shows the wrong VAT number.", "It should end in 4471, for the Zürich office."):
        await site.call("chat", talk)
        talk.assistant("Yes?").user(words)
    await site.call("chat", talk)
    await site.call("other")
    [found] = (await site.get(f"sessions?q={quote('ZÜRICH invoice')}", ADMIN))["sessions"]
    assert (found["name"], found["task"]) == ("chat", "hi") and found["title"].startswith("My invoice shows the wrong")


async def test_each_shared_transcript_has_a_title_of_its_own(start_site, provider):
    site, provider.rules = await start_site(context_window=10**6), Rules(alternation=False)
    provider.window = 10**6
    for path in shared("transcripts").glob("*.json.gz"):
        messages = json.loads(gzip.decompress(path.read_bytes()))["messages"]
        end = [n for n, each in enumerate(messages) if each["role"] == "assistant"][2]
        await post(site.root, "chat", {"model": "m", "messages": messages[:end]}, {"x-session-id": path.name[:-8]})
    found = {each["name"]: each["title"] for each in (await site.get("sessions", ADMIN))["sessions"]}
    assert len({title[:30] for title in found.values()}) == len(found) >= 14, found
    assert "pixel" in found["sweagent-pydicom-1458"].lower()  # and not the task of the example before it
    assert "us-west-1" in found["openhands-moto-5513"] and "pendulum" in found["terminus2-pendulum"].lower()


async def test_a_call_that_a_crash_cut_off_is_no_longer_under_way(onward, start_site, provider):
    provider.intercept = gate = Gate(lambda _: True)
    sending = asyncio.create_task(send(onward.root, started(), {"x-session-id": "work"}))
    await gate.reached()
    site = await start_site(store=str(onward.store))
    while not (await site.get("sessions"))["sessions"]:
        await asyncio.sleep(0.02)
    assert (await site.get("sessions/work"))["unfinished_calls"] == 1
    await onward.kill()
    await asyncio.gather(sending, return_exceptions=True)
    session = await site.get("sessions/work")
    assert (session["unfinished_calls"], session["failed_calls"]) == (0, 1)
    assert session["unfinished"][0]["explanation"] == "Onward stopped during the call"


def test_a_process_on_another_machine_is_gone_once_it_has_been_silent():
    assert [is_process_gone("1 ab elsewhere", time.time() - age) for age in (5, 60)] == [False, True]


async def test_a_search_gives_runs_of_calls_with_the_places_of_the_first(site):
    talk = started()
    await site.call("work", talk)
    for _ in range(2):
        await site.call("work", talk.step(f"Note that {FACT}."))
    result = await site.get(f"sessions/work/search?q={quote(FACT)}")
    assert result.keys() == {"spans", "unknown_prompts", "records"}
    absent, in_view = result["spans"]
    assert absent == {"state": "absent", "first": 1, "last": 1, "places": []}
    assert (in_view["state"], in_view["first"], in_view["last"]) == ("in", 2, 3)
    assert [(place["match"], place["treatment"]) for place in in_view["places"]] == [(FACT, "kept")]
