"""The commands for the store as a whole: `key` and `encrypt` for encryption, and `limits` for learned limits."""

from __future__ import annotations

import argparse
import asyncio
import os
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import TypedDict

from onward.cli.output import ExitCode, echo, echo_json, echo_table, pluralise
from onward.cli.store_access import open_existing_store
from onward.core.records import LearnedLimits
from onward.errors import SettingError
from onward.settings import Settings, load_settings, parse_settings
from onward.store.encryption import Cipher, generate_key
from onward.store.errors import WrongKeyError
from onward.store.rekeying import rekey

SECONDS_PER_MINUTE = 60
LIMITS_TITLES = (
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


class LearnedLimitsInfo(TypedDict):
    """One model's `LearnedLimits` in their public form. The keys are in the order of `LIMITS_TITLES`."""

    model: str
    upstream: str
    total: int | None
    input: int | None
    bytes: int | None
    source: str
    minutes_left: int
    agent: str | None
    agent_compacts_at: int | None
    images: int | None


def print_key(options: argparse.Namespace) -> int:
    """Print a new encryption key."""
    echo(generate_key())
    return ExitCode.OK


def encrypt_store(options: argparse.Namespace) -> int:
    """Encrypt the store with the configured key. `--old-key` gives its present key, if it has a key."""
    settings = load_settings(vars(options), os.environ)
    if settings.store_key is None:
        raise SettingError("Set ONWARD_STORE_KEY to the key that the store is to have. `onward key` makes one.")
    old_key = None
    if options.old_key:
        old_key = parse_settings([("store_key", "--old-key", options.old_key)]).store_key
    text_count = asyncio.run(_encrypt(settings, old_key))
    if options.json:
        echo_json({"encrypted": True, "sealed": text_count or 0})
    elif text_count is None:
        echo("The store has this key already.")
    else:
        echo(f"Sealed {pluralise(text_count, 'text')}. The store now opens only with this key; keep a copy of it.")
    return ExitCode.OK


def manage_limits(options: argparse.Namespace) -> int:
    """Print the limits that providers' errors have taught or, with `--clear`, forget them."""
    settings = load_settings(vars(options), os.environ)
    limits = asyncio.run(_load_limits(settings, clear=options.clear))
    if options.json:
        echo_json({"limits": limits, "cleared": options.clear})
    elif options.clear:
        echo(f"Cleared the learned limits of {pluralise(len(limits), 'model')}. A running proxy follows at once.")
    elif limits:
        echo_learned_limits(limits)
    else:
        echo("No limit has been learned from an error.")
    return ExitCode.OK


def describe_learned_limits(limits: LearnedLimits) -> LearnedLimitsInfo:
    """Return one model's limits in their public form. A guess is shown only if no error has stated a limit."""
    total = limits.total
    prompt = limits.input
    is_guess = False
    if not (total or prompt):
        total = limits.guessed_total
        prompt = limits.guessed
        is_guess = bool(total or prompt)
    return LearnedLimitsInfo(
        model=limits.model or "(not recorded)",
        upstream=limits.upstream,
        total=total,
        input=prompt,
        bytes=limits.size,
        source="guessed" if is_guess else "stated in an error",
        minutes_left=max(1, round((limits.expires - time.time()) / SECONDS_PER_MINUTE)),
        agent=limits.agent or None,
        agent_compacts_at=limits.agents_limit,
        images=limits.images,
    )


def echo_learned_limits(limits: Sequence[LearnedLimitsInfo]) -> None:
    """Print a table of learned limits."""
    echo_table(LIMITS_TITLES, [list(model_limits.values()) for model_limits in limits])
    echo("\nA guess never lowers a window that you or the server stated. `onward limits --clear` forgets these.")


async def _encrypt(settings: Settings, old_key: bytes | None) -> int | None:
    """Return the number of texts that were encrypted, or None if the store already had the new key."""
    try:
        await _erase_old_text(settings)  # This finishes an earlier run that was killed after it had changed the key.
    except WrongKeyError:
        text_count = await _change_key(settings, old_key)
        await _erase_old_text(settings)
        return text_count
    return None


async def _change_key(settings: Settings, old_key: bytes | None) -> int:
    try:
        async with open_existing_store(replace(settings, store_key=old_key)) as store:
            return await rekey(store, Cipher(settings.store_key))
    except WrongKeyError:
        cause = "is not the store's key" if old_key else "must give the key that the store has now"
        raise SettingError(f"--old-key {cause}. Nothing was changed.") from None


async def _erase_old_text(settings: Settings) -> None:
    async with open_existing_store(settings) as store:
        await store.erase_rekey_remnants()


async def _load_limits(settings: Settings, *, clear: bool) -> list[LearnedLimitsInfo]:
    async with open_existing_store(settings) as store:
        limits = [describe_learned_limits(model_limits) for model_limits in await store.load_limits()]
        if clear:
            await store.clear_limits()
        return limits
