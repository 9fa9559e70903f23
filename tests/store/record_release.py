"""Records a release at work, for test_releases.py: the store it leaves, what it was sent and what it forwarded.

    python -m tests.store.record_release PATH/TO/THAT/RELEASE/bin/onward tests/store/releases/VERSION

Never record a release again: its folder stands for stores already in use. Add one for each release.
"""

import asyncio
import contextlib
import json
import lzma
import sqlite3
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tests.support import signatures
from tests.support.client import post
from tests.support.conversation import Conversation
from tests.support.environment import isolate
from tests.support.onward import Onward
from tests.support.provider import Provider
from tests.support.reply import Call
from tests.support.rules import OrderingRules
from tests.support.samples import png, prose
from tests.support.wire import APIS

SETTINGS = {"context_window": 16_384, "tokenizer": "estimate", "images_max_count": 4}
MARK = {"cache_control": {"type": "ephemeral"}}
FACT = "The zanzibar ledger reconciles quarterly against the heliotrope warehouse, café 数据库 🙂."


def histories(api: str, task: str, greeting: str = "") -> Iterator[Conversation]:
    """One conversation at each of its calls. It gives cause for every kind of change to a view."""
    conversation = Conversation(api, cap=256)
    conversation = (conversation.assistant(greeting) if greeting else conversation).user(task)
    yield conversation
    report = f"{prose(600, 'before')}\n{FACT}\n{prose(600, 'after')}"  # too long for a handoff to quote
    yield conversation.step(report, thinking="Note this.", call=Call("read_file", {"path": "notes/report.txt"}))
    for n in range(16):  # pruned
        yield conversation.step(prose(1000, n), thinking=f"Thought {n}.")
    for n in range(6):  # evicted
        image = png(64, 64, seed=n)
        yield (
            conversation.assistant("Show me.").user("Here.", image)
            if api == "chat"
            else conversation.step("A screen.", image)
        )
    for _ in range(14):  # compacted
        yield conversation.work(1, result=30, say=1200)
    yield conversation.assistant("Done.").user("What does the zanzibar ledger reconcile against?")  # recalled
    yield conversation.step(f"FIRST LINE\n{prose(18_000)}\nLAST LINE", thinking="Read it all.")  # clipped
    yield conversation.work(1, result=30, say=30)


def request(conversation: Conversation, stream: bool, **identity: object) -> str:
    body = conversation.body(stream=stream, **identity)
    if stream and conversation.api == "chat":  # or Onward would ask, from a size that it estimates anew on each run
        body["stream_options"] = {"include_usage": True}
    if conversation.api == "messages":
        body["system"] = [{"type": "text", "text": conversation.system, **MARK}]
        body["messages"][-1]["content"][-1] |= MARK
    return json.dumps(body)


def dump(store: Path) -> str:
    with contextlib.closing(sqlite3.connect(store)) as database:
        pragmas = ("journal_mode", "application_id", "user_version")
        lines = [f"PRAGMA {name} = {database.execute(f'PRAGMA {name}').fetchone()[0]};" for name in pragmas]
        # SQLite makes its own tables and those behind a search index, and triggers fill the index.
        ours = {row[1]: row[2] for row in database.execute("PRAGMA table_list") if not row[1].startswith("sqlite_")}
        schema = database.execute("SELECT tbl_name, sql FROM sqlite_master WHERE sql NOT NULL ORDER BY rowid")
        lines += [f"{sql};" for table, sql in schema if ours.get(table) in ("table", "virtual")]
        inserts = tuple(f'INSERT INTO "{table}" ' for table, kind in ours.items() if kind == "table")
        return "\n".join(lines + [line for line in database.iterdump() if line.startswith(inserts)]) + "\n"


async def record(executable: Path, folder: Path, scratch: Path) -> None:
    calls = []
    async with Provider(window=SETTINGS["context_window"], rules=OrderingRules(alternation=False)) as provider:
        onward = Onward(scratch, provider.url, env={f"ONWARD_{k.upper()}": str(v) for k, v in SETTINGS.items()})
        onward.executable = executable
        async with onward:
            for api in APIS:
                for kind in ("named", "derived", *(("identified", "greeted") if api == "chat" else ())):
                    key = f"sk-{kind}-credential"
                    task = f"Find out why the {kind} {api} import drops rows."
                    headers = {"X-Session-Id": f"nightly-{api}"} if kind == "named" else {}
                    for conversation in histories(api, task, "Welcome!" if kind == "greeted" else ""):
                        if api == "messages" and len(conversation.turns) > 1:  # a provider signs what it was shown
                            conversation.turns[-2] = conversation.turns[-2].signed(
                                signatures.whole(provider.views[-1].body)
                            )
                        sent = request(
                            conversation, kind == "named", **({"user": "u1"} if kind == "identified" else {})
                        )
                        answer = await post(onward.root, api, sent.encode(), headers, key)
                        assert answer.ok, answer.raw
                        call = {"dialect": api, "headers": headers, "key": key, "sent": sent}
                        calls.append(call | {"action": answer.action, "forwarded": provider.views[-1].raw.decode()})
            await onward.stop()
    folder.mkdir(parents=True)
    (folder / "store.sql.xz").write_bytes(lzma.compress(dump(scratch / "onward.db").encode()))
    (folder / "calls.json.xz").write_bytes(lzma.compress(json.dumps({"settings": SETTINGS, "calls": calls}).encode()))


if __name__ == "__main__":
    isolate()
    with tempfile.TemporaryDirectory() as directory:
        asyncio.run(record(Path(sys.argv[1]).absolute(), Path(sys.argv[2]), Path(directory)))
