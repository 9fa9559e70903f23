"""`onward encrypt`."""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import os
from dataclasses import replace

from onward.cli.output import counted, say, say_json
from onward.cli.stored import opened
from onward.errors import SettingError
from onward.settings import Settings, load_settings, parse_settings
from onward.store.encryption import Cipher
from onward.store.errors import WrongKeyError
from onward.store.rekeying import rekey


def main(options: argparse.Namespace) -> int:
    settings = load_settings(vars(options), os.environ)
    if settings.store_key is None:
        raise SettingError("Set ONWARD_STORE_KEY to the key that the store is to have. `onward key` makes one.")
    old = parse_settings([("store_key", "--old-key", options.old_key)]).store_key if options.old_key else None
    sealed = asyncio.run(_encrypt(settings, old))
    if options.json:
        say_json({"encrypted": True, "sealed": sealed or 0})
    elif sealed is None:
        say("The store has this key already.")
    else:
        say(f"Sealed {counted(sealed, 'text')}. The store now opens only with this key; keep a copy of it.")
    return 0


async def _encrypt(settings: Settings, old: bytes | None) -> int | None:
    with contextlib.suppress(WrongKeyError):
        async with opened(settings) as store:  # so it can be run again after a crash
            await store.erase_rekey_remnants()
            return None
    try:
        async with opened(replace(settings, store_key=old)) as store:
            sealed = await rekey(store, Cipher(settings.store_key))
    except WrongKeyError:
        cause = "is not the store's key" if old else "must give the key that the store has now"
        raise SettingError(f"--old-key {cause}. Nothing was changed.") from None
    async with opened(settings) as store:
        await store.erase_rekey_remnants()
    return sealed
