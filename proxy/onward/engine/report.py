"""What is said about a call: its event, and the X-Onward headers made from that."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Iterator
from urllib.parse import quote

from onward.call import Call, View
from onward.engine.engine import Engine
from onward.logs import log_relayed
from onward.upstream.client import UpstreamError
from onward.upstream.headers import Headers

RELAY = "relay"  # the action of a request that Onward could not read, which is logged but not recorded


@contextlib.contextmanager
def recorded(engine: Engine, call: Call) -> Iterator[None]:
    """Whatever becomes of the call, it leaves one event and holds up no summary."""
    event = call.event
    try:
        yield
    except UpstreamError as error:
        event.status, event.outcome = event.status or error.status, "upstream"
        raise
    except asyncio.CancelledError:
        event.outcome = "disconnected"
        raise
    finally:
        engine.summariser.release(call)
        event.seconds = round(time.perf_counter() - call.incoming.received, 4)
        if event.action == RELAY:
            log_relayed(event.status, RELAY)
        elif not call.counting:
            engine.journal.activity(call.session.identity).calls += 1
            engine.journal.add(call.session.identity, event)


def describe(call: Call, view: View) -> None:
    """Called for each attempt, so a retry adds its actions to those of the view that was refused."""
    event, checkpoint = call.event, view.checkpoint
    event.attempts += 1
    call.actions += checkpoint.actions if view.is_new else ()
    actions = call.actions or ("reuse" if checkpoint.changes_messages else "pass",)
    event.action = ",".join([*dict.fromkeys(actions), *["cap"] * bool(view.cap), *["retry"] * (event.attempts > 1)])
    event.checkpoint = checkpoint.id if view.is_stored else ""
    if view.is_new:
        event.trigger, event.tokens_before = checkpoint.trigger.value, checkpoint.tokens_before
    event.window, event.budget = call.window.prompt_limit or 0, call.budget or 0
    event.view_tokens = view.tokens
    event.history_tokens = view.tokens + call.hidden(view)[0]


def describe_unchanged(call: Call, history: View) -> None:
    """When the client's own request goes out in place of the view that was described."""
    event = call.event
    event.action, event.checkpoint, event.trigger = "pass", "", ""
    event.history_tokens = event.view_tokens = history.tokens


def sending(call: Call) -> None:
    event = call.event
    event.added_seconds = event.added_seconds or round(time.perf_counter() - call.incoming.received, 5)


def headers(call: Call) -> Headers:
    event = call.event
    if event.action == RELAY:
        return [(b"x-onward-action", RELAY.encode())]
    values = {
        b"x-onward-action": f"shadow,{event.action}" if event.shadow else event.action,
        b"x-onward-session": quote(call.session.identity.name, safe="/:@=+,"),
        b"x-onward-checkpoint": event.checkpoint,
        b"x-onward-history-tokens": str(event.history_tokens),
        b"x-onward-view-tokens": str(event.view_tokens),
        b"x-onward-warning": event.warning,
    }
    return [(name, value.encode()) for name, value in values.items() if value]
