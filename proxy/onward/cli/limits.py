"""`onward limits`: what errors have taught about models' limits, and a way to forget it."""

from __future__ import annotations

import argparse
import asyncio
import os
import time
from collections.abc import Sequence
from typing import Any

from onward.cli import stored
from onward.cli.output import counted, say, say_json, say_table
from onward.core.records import LearnedLimits
from onward.settings import load_settings


def main(options: argparse.Namespace) -> int:
    async def run() -> None:
        async with stored.opened(load_settings(vars(options), os.environ)) as store:
            learned = [described(each) for each in await store.load_limits()]
            if options.clear:
                await store.clear_limits()
        if options.json:
            say_json({"limits": learned, "cleared": options.clear})
        elif options.clear:
            say(f"Cleared the learned limits of {counted(len(learned), 'model')}. A running proxy follows at once.")
        elif learned:
            say_learned(learned)
        else:
            say("No limit has been learned from an error.")

    asyncio.run(run())
    return 0


def described(limits: LearnedLimits) -> dict[str, Any]:
    is_stated = bool(limits.total or limits.input)
    total, prompt = (limits.total, limits.input) if is_stated else (limits.guessed_total, limits.guessed)
    return {
        "model": limits.model or "(not recorded)",
        "upstream": limits.upstream,
        "total": total,
        "input": prompt,
        "bytes": limits.size,
        "source": "guessed" if not is_stated and (total or prompt) else "stated in an error",
        "minutes_left": max(1, round((limits.expires - time.time()) / 60)),
        "agent": limits.agent or None,
        "agent_compacts_at": limits.agents_limit,
        "images": limits.images,
    }


def say_learned(learned: Sequence[dict[str, Any]]) -> None:
    columns = (
        "Learned for",
        "Upstream",
        ">Window",
        ">Input limit",
        ">Bytes",
        "From",
        ">Minutes left",
        "Agent",
        ">Compacts at",
        ">Images",
    )
    say_table(columns, [[*each.values()] for each in learned])
    say("\nA guess never lowers a window that you or the server stated. `onward limits --clear` forgets these.")
