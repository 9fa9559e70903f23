"""Titling sessions and finding them by what the user said."""

import gzip
import json
from urllib.parse import quote

from onward.analysis.titles import build_title, opening_lines, task_lines
from tests.inspector.own_site import ADMIN
from tests.support.client import post
from tests.support.conversation import Conversation
from tests.support.rules import OrderingRules
from tests.support.samples import prose
from tests.support.shared import shared


def titles(*openings):
    lines = [task_lines(opening) for opening in openings]
    return [build_title(task, [*map(set, lines)]) for task in lines]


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
    assert [session["name"] for session in (await site.get("sessions?q=kumquat", ADMIN))["sessions"]] == ["paste"]


async def test_a_chat_that_opens_with_hi_is_titled_and_found_by_what_follows(site):
    conversation = Conversation().user("hi")
    for words in ("My invoice shows the wrong VAT number.", "It should end in 4471, for the Zürich office."):
        await site.call("chat", conversation)
        conversation.assistant("Yes?").user(words)
    await site.call("chat", conversation)
    await site.call("other")
    [found] = (await site.get(f"sessions?q={quote('ZÜRICH invoice')}", ADMIN))["sessions"]
    assert (found["name"], found["task"]) == ("chat", "hi") and found["title"].startswith("My invoice shows the wrong")


async def test_each_shared_transcript_has_a_title_of_its_own(start_site, provider):
    site = await start_site(context_window=10**6)
    provider.rules = OrderingRules(alternation=False)
    provider.window = 10**6
    for path in shared("transcripts").glob("*.json.gz"):
        messages = json.loads(gzip.decompress(path.read_bytes()))["messages"]
        end = [n for n, message in enumerate(messages) if message["role"] == "assistant"][2]
        await post(site.root, "chat", {"model": "m", "messages": messages[:end]}, {"x-session-id": path.name[:-8]})
    found = {session["name"]: session["title"] for session in (await site.get("sessions", ADMIN))["sessions"]}
    assert len({title[:30] for title in found.values()}) == len(found) >= 14, found
    assert "pixel" in found["sweagent-pydicom-1458"].lower()  # and not the task of the example before it
    assert "us-west-1" in found["openhands-moto-5513"] and "pendulum" in found["terminus2-pendulum"].lower()
