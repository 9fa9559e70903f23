"""Caching of values that are derived from a message, a history or an exchange.

A client resends its whole history with every request, and the `Message` objects of the unchanged prefix are reused. A
value that is cached on a message is therefore computed once for a whole session, and is freed with the message. A
global cache would keep released sessions alive, and `functools.cached_property` has one lock for all instances on
Python 3.11, which would make every session wait for the largest.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

Memo = dict[object, Any]


class HasMemo(Protocol):
    """An object on which `memoize` can cache values."""

    @property
    def memo(self) -> Memo:
        """The cached values. Only `memoize` reads or writes this dictionary."""


Owner = TypeVar("Owner", bound=HasMemo)
Value = TypeVar("Value")
Parameters = ParamSpec("Parameters")

_MISSING: Any = object()


def memoize(
    function: Callable[Concatenate[Owner, Parameters], Value],
) -> Callable[Concatenate[Owner, Parameters], Value]:
    """Cache a function's result on its first argument, for as long as that object lives.

    Further positional arguments are part of the cache key. Keyword arguments are not: use them for data that is too
    large to hash and that the positional arguments already identify. All callers share the cached value.
    """

    @functools.wraps(function)
    def cached(owner: Owner, /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Value:
        key = (function, args) if args else function
        value: Value = owner.memo.get(key, _MISSING)
        if value is _MISSING:
            # If two worker threads get here at once, `setdefault` gives both the same value.
            value = owner.memo.setdefault(key, function(owner, *args, **kwargs))
        return value

    return cached
