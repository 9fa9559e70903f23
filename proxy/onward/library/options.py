"""What `Compactor` and `serving` are given: settings by name, and a function that writes summaries."""

from __future__ import annotations

import asyncio
import inspect
import os
from collections.abc import Awaitable, Callable, Mapping

from onward.errors import InputError
from onward.settings import Settings, parse_settings
from onward.summary.text_form import SummaryFunction

AnySummarise = Callable[[str], str] | Callable[[str], Awaitable[str]]


def settings_of(given: Mapping[str, object]) -> Settings:
    """Neither variables nor a file are read: the program says what it wants. None leaves the default."""
    values = {name: os.fspath(value) if isinstance(value, os.PathLike) else value for name, value in given.items()}
    return parse_settings((name, f"`{name}`", value) for name, value in values.items() if value is not None)


def checked(summarise: AnySummarise | None) -> AnySummarise | None:
    if summarise is not None and not callable(summarise):
        raise InputError("`summarise` must be a function that takes a prompt and returns the model's reply.")
    return summarise


def blocking(summarise: AnySummarise, loop: asyncio.AbstractEventLoop | None) -> SummaryFunction:
    """For a thread that runs no event loop. A coroutine runs on `loop`, where its client's connections belong."""

    async def awaited(reply: Awaitable[str]) -> str:
        return await reply

    def call(prompt: str) -> str:
        if not inspect.isawaitable(reply := summarise(prompt)):
            return reply
        return asyncio.run_coroutine_threadsafe(awaited(reply), loop).result() if loop else asyncio.run(awaited(reply))

    return call
