"""The routes for sessions, checkpoints and health."""

import asyncio

import pytest

from tests.inspector.own_site import ADMIN, OWNER
from tests.support.conversation import Conversation
from tests.support.wire import text_of


async def test_a_call_is_listed_as_soon_as_it_is_answered(site, provider):
    answer = await site.call("first")
    [session] = (await site.get("sessions"))["sessions"]
    assert (session["name"], session["calls"], session["window"]) == ("first", 1, provider.window)
    assert session["view_tokens"] == int(answer.headers["x-onward-view-tokens"])
    assert await site.get(f"sessions/{session['id']}") == await site.get("sessions/first")


async def test_sessions_and_events_come_in_pages(site):
    for name in "abcc":
        await site.call(name)
        await site.get("sessions")
    first = await site.get("sessions?limit=2")
    rest = await site.get(f"sessions?limit=2&cursor={first['next']}")
    assert [session["name"] for session in first["sessions"] + rest["sessions"]] == ["c", "b", "a"]
    earlier = await site.get("sessions/c/events?limit=1")
    later = await site.get(f"sessions/c/events?limit=1&cursor={earlier['next']}")
    assert earlier["events"][0]["number"] < later["events"][0]["number"]
    assert rest["next"] is later["next"] is None


async def test_a_checkpoint_gives_the_exact_handoff_that_the_model_saw(site, provider):
    id = await site.compact("work", "Keep \ud83d, 汉字 and \0.")
    checkpoint = await site.get(f"sessions/work/checkpoints/{id}")
    parts = checkpoint["handoff"]["parts"]
    assert "\n\n".join(part["text"] for part in parts) == text_of(provider.views[-1].messages[1])
    assert checkpoint["trigger"] == "manual"
    assert checkpoint["tokens_before"] > checkpoint["tokens_after"] > sum(part["tokens"] for part in parts) > 0
    [listed] = (await site.get("sessions/work"))["checkpoints"]
    assert listed.items() <= checkpoint.items()


async def test_a_name_may_hold_any_printable_character(site):
    await site.call("team/a b%/events")
    assert (await site.get("sessions/team%2Fa%20b%25%2Fevents"))["name"] == "team/a b%/events"


@pytest.mark.parametrize(
    ("body", "shown"),
    [
        ({"data": "Branch: fix-42"}, "Branch: fix-42"),
        ({"json": "Branch: fix-42"}, "\nBranch: fix-42\n"),
        ({"json": {"todos": ["写测试"]}}, '{"todos": ["写测试"]}'),
    ],
)
async def test_state_supplied_before_the_first_call_is_in_the_next_handoff(site, provider, body, shown):
    assert (await site.ask("PUT", "sessions/work/state", OWNER, **body)).status == 204
    await site.compact("work")
    assert shown in provider.views[-1].text


async def test_an_empty_body_clears_the_state(site, provider):
    for text in ("Branch: fix-42", ""):
        await site.ask("PUT", "sessions/work/state", OWNER, data=text)
    await site.compact("work")
    assert "fix-42" not in provider.views[-1].text


async def test_a_compaction_that_is_asked_for_happens_on_the_next_call(site, provider):
    conversation = Conversation().user("Go.").work(8)
    await site.call("work", conversation)
    assert (await site.ask("POST", "sessions/work/compact", ADMIN, json={"focus": "the lexer"})).status == 202
    assert (await site.get("sessions/work"))["compact_requested"]
    assert "compact" in (await site.call("work", conversation.work(1))).action
    assert "the lexer" in provider.summaries[-1].text
    assert not (await site.get("sessions/work"))["compact_requested"]


async def test_a_forgotten_session_is_gone_with_its_text(site):
    id = await site.compact("work")
    assert (await site.ask("DELETE", "sessions/work", OWNER)).status == 204
    assert (await site.get("sessions"))["sessions"] == []
    assert (await site.ask("GET", f"sessions/work/checkpoints/{id}", ADMIN)).status == 404


async def test_bad_requests_are_explained_and_never_relayed(site, provider):
    await site.call("work")
    relayed = len(provider.others)
    as_json = OWNER | {"content-type": "application/json"}
    for method, path, headers, body, status in [
        ("GET", "sessions?limit=0", ADMIN, None, 400),
        ("GET", "sessions?limit=many", ADMIN, None, 400),
        ("GET", "sessions?cursor=nan_a", ADMIN, None, 400),
        ("GET", f"sessions/work/events?cursor={'9' * 30}", ADMIN, None, 400),
        ("GET", "events?cursor=-1", ADMIN, None, 400),
        ("GET", "sessions/%00%ff", ADMIN, None, 404),
        ("GET", "sessions/work/checkpoints/%00", ADMIN, None, 404),
        ("GET", "nothing", ADMIN, None, 404),
        ("POST", "sessions", None, None, 405),
        ("POST", "sessions/work/compact", OWNER, b'{"focus": 1}', 400),
        ("PUT", "sessions/work/state", as_json, b"{", 400),
        ("PUT", "sessions/work/state", as_json, b"[" * 60_000, 400),
        ("PUT", "sessions/work/state", OWNER, b"\xff", 400),
        ("PUT", "sessions/work/state", OWNER, b"x" * 70_000, 413),
    ]:
        answer = await site.ask(method, path, headers, data=body)
        assert (path, answer.status) == (path, status)
        assert answer.json["error"]["message"]
    assert len(provider.others) == relayed


async def test_any_replica_shows_a_summary_that_is_under_way(site, start_site, provider):
    replica = await start_site()
    begun = asyncio.Event()
    finish = asyncio.Event()

    async def hold(seen):
        if seen.is_summary:
            begun.set()
            await finish.wait()

    provider.intercept = hold
    compaction = asyncio.create_task(site.compact("work"))
    await begun.wait()
    assert (await replica.get("sessions/work"))["compacting"]
    finish.set()
    await compaction
    assert not (await site.get("sessions/work"))["compacting"]


async def test_a_faulty_store_leaves_onward_ready_and_says_so(start_site, tmp_path):
    (tmp_path / "file").touch()
    site = await start_site(store=str(tmp_path / "file" / "onward.db"))
    assert (await site.call("work")).ok
    assert await site.get("health/ready") == {"status": "ok", "store": "faulty"}
    answer = await site.ask("GET", "sessions", ADMIN)
    assert answer.status == 503
    assert str(tmp_path).encode() not in answer.raw


async def test_a_draining_onward_is_alive_but_not_ready(site):
    assert await site.get("health/ready") == {"status": "ok", "store": "ok"}
    site.server.app.draining.set()
    assert (await site.ask("GET", "health/ready")).status == 503
    assert await site.get("health") == {"status": "ok"}
