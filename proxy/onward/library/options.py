"""Checks and converts the arguments of `Compactor` and `serving`: settings, and a function for summaries."""

from __future__ import annotations

import asyncio
import inspect
import os
from collections.abc import Awaitable, Callable, Mapping

from onward.errors import InputError
from onward.settings import Settings, parse_settings
from onward.summary.writer import SummaryFunction

SyncOrAsyncSummariser = Callable[[str], str] | Callable[[str], Awaitable[str]]


def parse_keyword_settings(keywords: Mapping[str, object]) -> Settings:
    """Return the settings that these keywords give. None leaves the default, and no variable or file is read."""
    values = []
    for name, value in keywords.items():
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        if value is not None:
            values.append((name, f"`{name}`", value))
    return parse_settings(values)


def check_summariser(summarise: SyncOrAsyncSummariser | None) -> SyncOrAsyncSummariser | None:
    """Return the argument `summarise`, or raise InputError if it is not a function."""
    if summarise is not None and not callable(summarise):
        raise InputError("`summarise` must be a function that takes a prompt and returns the model's reply.")
    return summarise


def make_blocking(summarise: SyncOrAsyncSummariser, loop: asyncio.AbstractEventLoop | None) -> SummaryFunction:
    """Return `summarise` as an ordinary function, for a thread that runs no event loop.

    A coroutine runs on `loop`, where the connections of its HTTP client belong, or else on a new loop.
    """

    async def wait_for(reply: Awaitable[str]) -> str:
        return await reply

    def call(prompt: str) -> str:
        reply = summarise(prompt)
        if not inspect.isawaitable(reply):
            return reply
        if loop:
            return asyncio.run_coroutine_threadsafe(wait_for(reply), loop).result()
        return asyncio.run(wait_for(reply))

    return call
