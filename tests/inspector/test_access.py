"""Who may see and change what under /onward/."""

import pytest

from tests.inspector.own_site import ADMIN, OWNER, STRANGER, TOKEN
from tests.support.client import KEY

FIGURES = ("", "metrics", "status", "savings")
SESSIONS = ("sessions", "sessions?q=x", "sessions/work", "sessions/work/events", "events", "events?session=work")
WRITES = (("PUT", "/state"), ("POST", "/compact"), ("DELETE", ""))


async def id_of(site):
    return (await site.get("sessions", ADMIN))["sessions"][0]["id"]


async def test_totals_are_open_on_loopback_and_hold_no_text(site):
    await site.compact("work", "The launch code is tangerine.")
    for path in FIGURES:
        answer = await site.ask("GET", path)
        assert answer.status == 200
        assert not any(secret.encode() in answer.raw for secret in ("tangerine", "SUMMARY-1", KEY, TOKEN))
        assert b'"work"' not in answer.raw


async def test_a_setting_closes_the_figures_on_loopback(start_site):
    site = await start_site(open_figures=False)
    await site.call("work")
    for path in FIGURES:
        assert [(await site.ask("HEAD", path, headers)).status for headers in (None, ADMIN)] == [401, 200]
    await site.call("other", key="sk-someone-else")
    assert (await site.get("savings", OWNER))["total"]["calls"] == 1


async def test_names_and_text_need_the_admin_token_even_with_the_sessions_own_key(site):
    texts = [f"checkpoints/{await site.compact('work')}", "view", "search?q=parser", "export"]
    callers = [None, STRANGER, OWNER, {"x-api-key": KEY}, ADMIN, {"x-onward-token": TOKEN}]
    for path in (*SESSIONS, *(f"sessions/work/{route}" for route in texts)):
        assert [(await site.ask("HEAD", path, headers)).status for headers in callers] == [401, 403, 403, 403, 200, 200]


async def test_every_write_needs_the_sessions_credential_and_its_own_site(site):
    await site.call("work")
    session = f"sessions/{await id_of(site)}"
    foreign = [{"origin": "https://example.com"}, {"origin": "null"}, {"sec-fetch-site": "same-site"}]
    for method, path in WRITES:
        assert (await site.ask(method, session + path)).status == 401
        for headers in [STRANGER, *(ADMIN | extra for extra in foreign)]:
            assert (await site.ask(method, session + path, headers)).status == 403
        assert (await site.ask(method, session + path, OWNER | {"origin": site.root})).status in (202, 204)


async def test_one_name_is_a_different_session_for_each_credential(site, provider):
    await site.call("work")
    assert (await site.ask("PUT", "sessions/work/state", STRANGER, data="Planted.")).status == 204
    await site.compact("work")
    assert "Planted." not in provider.views[-1].text
    assert [session["calls"] for session in (await site.get("sessions"))["sessions"]] == [2, 0]
    assert (await site.ask("DELETE", "sessions/work", ADMIN)).status == 409


@pytest.mark.parametrize(("scope", "borne"), [("shared", OWNER), ("credential", {"authorization": ""})])
async def test_a_session_with_no_credential_of_its_own_needs_the_admin_token(start_site, scope, borne):
    site = await start_site(scope=scope)
    await site.call("work", **borne)
    callers = [None, {"authorization": ""}, OWNER, ADMIN]
    statuses = [(await site.ask("POST", "sessions/work/compact", headers)).status for headers in callers]
    assert statuses == [401, 401, 403, 202]


async def test_only_a_caller_that_the_relay_would_admit_can_make_a_session(start_site):
    site = await start_site(access_token="the-access-token")
    callers = [None, OWNER, OWNER | {"x-onward-token": "the-access-token"}]
    statuses = [(await site.ask("PUT", "sessions/new/state", headers, data="x")).status for headers in callers]
    assert statuses == [401, 403, 204]


async def test_a_foreign_host_is_refused_without_the_admin_token(site):
    await site.call("work")
    rebound = {"host": "example.com"}
    for path in FIGURES:
        assert (await site.ask("GET", path, OWNER | rebound)).status == 403
        assert (await site.ask("GET", path, ADMIN | rebound)).status == 200


@pytest.mark.parametrize(("host", "afar"), [("0.0.0.0", {}), ("127.0.0.1", {"x-forwarded-for": "192.0.2.1"})])
async def test_beyond_loopback_only_health_is_open(start_site, host, afar):
    site = await start_site(host=host)
    await site.call("work")
    for path in ("health", "health/ready"):
        assert (await site.get(path, afar))["status"] == "ok"
    for path in (*FIGURES, *SESSIONS, "sessions/absent"):
        assert (await site.ask("GET", path, afar)).status == 401
        assert (await site.ask("GET", path, afar | STRANGER)).status == 403
    for path in FIGURES:
        assert (await site.ask("GET", path, afar | ADMIN)).status == 200


async def test_beyond_loopback_a_credential_sees_its_own_bill_alone(start_site):
    site = await start_site(host="0.0.0.0")
    await site.call("mine")
    await site.call("theirs", key="sk-someone-else")
    assert (await site.get("savings", OWNER))["total"]["calls"] == 1
    for path in ("sessions", "sessions/mine", "metrics", "events"):
        assert (await site.ask("GET", path, OWNER)).status == 403


async def test_the_generated_token_opens_text_and_is_never_logged(start_site, tmp_path, caplog):
    caplog.set_level("DEBUG", "onward")
    site = await start_site(admin_token=None)
    token = (tmp_path / "onward.db.token").read_text().strip()
    path = f"sessions/work/checkpoints/{await site.compact('work')}"
    assert (await site.get(path, {"x-onward-token": token}))["handoff"]
    assert token not in caplog.text
