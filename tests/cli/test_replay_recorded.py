"""`replay`, `savings`, `show` and `run` agree about a session that went through Onward."""

import json
import time
from datetime import UTC, datetime

import pytest

from onward.cli.commands.run.summary import RunRecorder
from onward.core.records import SessionIdentity
from onward.costs.prices import PriceList
from onward.store.backends.factory import create_database
from onward.store.models import Event, EventKind, PendingWrites
from onward.store.sql_store import SqlStore
from tests.support.samples import prose

MODEL = "claude-sonnet-4-6"
NAME = "0a1b2c3d-0000-4000-8000-000000000001"
STEP = 5000
PROMPTS = (5000, 10_000, 15_000, 20_000, 8000, 13_000)  # Onward compacted before the fifth call
ENVIRONMENT = {"CLAUDE_CONFIG_DIR": "", "CODEX_HOME": "", "XDG_CONFIG_HOME": "", "ONWARD_STORE": "onward.db"}


def write_log(cli, prompts=PROMPTS):
    stamp = datetime.now(UTC).isoformat()
    lines = []
    for number, prompt in enumerate(prompts):
        request = {"content": prose(STEP, number)}
        reply = {"id": f"m{number}", "model": MODEL, "content": "Go on.", "usage": {"input_tokens": prompt}}
        for kind, message in ("user", request), ("assistant", reply):
            parent = str(len(lines) - 1) if lines else None
            entry = {"uuid": str(len(lines)), "parentUuid": parent, "type": kind, "timestamp": stamp}
            lines.append(json.dumps(entry | {"message": message}))
    path = cli.home / f".claude/projects/p/{NAME}.jsonl"
    path.parent.mkdir(parents=True)
    path.write_text("\n".join(lines))


def events(prompts=PROMPTS, **fields):
    now = time.time()
    common = {"outcome": "ok", "status": 200, "upstream": "http://a", "policy": "save", "window": 200_000} | fields
    stored_events = [Event(EventKind.SUMMARY, now, MODEL, prompt_tokens=20_000, output_tokens=100, **common)]
    for number, prompt in enumerate(prompts, 1):
        sizes = {"history_tokens": number * STEP, "view_tokens": prompt, "prompt_tokens": prompt}
        stored_events.append(Event(EventKind.CALL, now, MODEL, checkpoint=str(number), role="main", **sizes, **common))
    return stored_events


async def record(cli, recorded, name=NAME):
    store = SqlStore(create_database(str(cli.home / "onward.db")))
    await store.open()
    await store.write_batch({SessionIdentity("shared", name): PendingWrites(len(recorded), events=recorded)})
    await store.close()


@pytest.mark.parametrize("name", [NAME, "auto-0123456789abcdef"])
async def test_replay_gives_the_figures_of_savings(cli, name):
    write_log(cli)
    await record(cli, events(), name)
    total = (await cli("savings", "--json", env=ENVIRONMENT)).json["total"]
    report = (await cli("replay", "--last", "--json", env=ENVIRONMENT)).json
    assert report["basis"] == "store"
    assert total.items() <= report["savings"].items()
    assert report["costs"]["dollars"] == {"paid": 0.2745, "fit": None, "save": 0.2745}
    assert (await cli("replay", "--days", 1, "--json", env=ENVIRONMENT)).json["savings"] == total
    for words in (("savings",), ("replay", "--last"), ("replay", "--days", 1)):
        assert "Without Onward: about $0.32. Onward saved 12.9%." in (await cli(*words, env=ENVIRONMENT)).out


async def test_calls_made_without_onward_are_named(cli):
    write_log(cli, (*PROMPTS, 35_000))
    await record(cli, events())
    assert "leave out 1 call in the log" in (await cli("replay", "--last", env=ENVIRONMENT)).out


@pytest.mark.parametrize(
    ("name", "fields"), [("another", {}), ("auto-0123456789abcdef", {}), (NAME, {"shadow": True})], ids=str
)
async def test_a_direct_session_is_replayed_whatever_else_the_store_holds(cli, name, fields):
    write_log(cli, [number * STEP + 1 for number in range(1, 7)])
    await record(cli, events(**fields), name)
    assert (await cli("replay", "--last", "--json", env=ENVIRONMENT)).json["basis"] == "replay"


async def test_without_a_record_a_shortened_session_gets_only_what_was_paid(cli):
    write_log(cli)
    report = (await cli("replay", "--last", "--json", env=ENVIRONMENT)).json
    assert report["basis"] == "usage"
    assert report["costs"]["dollars"] == {"paid": 0.213, "fit": None, "save": None}
    for words in (("--last",), ("--days", 1)):
        printed = (await cli("replay", *words, env=ENVIRONMENT)).out
        assert "$0.21" in printed
        assert "no saving is claimed" in printed
        assert "%" not in printed
    assert not (cli.home / "onward.db").exists()


async def test_past_the_window_every_command_prints_what_was_paid_and_no_saving(cli):
    write_log(cli)
    recorded = events(window=22_000)
    await record(cli, recorded)
    recorder = RunRecorder()
    for event in recorded:
        recorder.add_event(SessionIdentity("shared", NAME), event)
    commands = (("savings",), ("show", NAME), ("replay", "--last"), ("replay", "--days", 1))
    outputs = [(await cli(*words, env=ENVIRONMENT)).out for words in commands]
    for printed in [*outputs, recorder.summarise(PriceList()).costs]:
        assert "$0.27" in printed
        assert "No saving is claimed" in printed
        assert "%" not in printed
