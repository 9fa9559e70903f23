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
    "Model",
    "Upstream",
    ">Context window",
    ">Input limit",
    ">Max bytes",
    "Source",
    ">Minutes left",
    "Agent",
    ">Agent compacts at",
    ">Max images",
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
        raise SettingError("Set ONWARD_STORE_KEY to the store's new key. Run `onward key` to generate a key.")
    old_key = None
    if options.old_key:
        old_key = parse_settings([("store_key", "--old-key", options.old_key)]).store_key
    text_count = asyncio.run(_encrypt(settings, old_key))
    if options.json:
        echo_json({"encrypted": True, "sealed": text_count or 0})
    elif text_count is None:
        echo("The store is already encrypted with this key.")
    else:
        echo(f"Encrypted {pluralise(text_count, 'stored value')}. Keep a copy of the key: the store now needs it.")
    return ExitCode.OK


def manage_limits(options: argparse.Namespace) -> int:
    """Print the limits that providers' errors have taught or, with `--clear`, forget them."""
    settings = load_settings(vars(options), os.environ)
    limits = asyncio.run(_load_limits(settings, clear=options.clear))
    if options.json:
        echo_json({"limits": limits, "cleared": options.clear})
    elif options.clear:
        echo(f"Cleared the learned limits of {pluralise(len(limits), 'model')}. A running proxy needs no restart.")
    elif limits:
        echo_learned_limits(limits)
    else:
        echo("Onward has not learned any size limits from providers' errors.")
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
    echo("\nOnward learned these limits from earlier calls. Run `onward limits --clear` to delete them.")
    echo("A guessed limit never lowers a context window that you set or that the upstream reported.")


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
        cause = "is not the store's key" if old_key else "must be set to the store's current key"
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
