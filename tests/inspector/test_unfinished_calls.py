"""Calls whose process stopped before they ended."""

import asyncio
import time

from onward.store.liveness import is_process_gone
from tests.support.client import send
from tests.support.proxy import Gate, new_conversation


async def test_a_call_that_a_crash_cut_off_is_no_longer_under_way(onward, start_site, provider):
    provider.intercept = gate = Gate(lambda _: True)
    sending = asyncio.create_task(send(onward.root, new_conversation(), {"x-session-id": "work"}))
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
