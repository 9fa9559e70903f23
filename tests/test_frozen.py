"""What is called frozen is frozen all the way down. Only a memo, which never changes an answer, may be filled in."""

import dataclasses
import importlib
import pkgutil
import typing

import onward

MUTABLE = (list, dict, set, bytearray)


def classes():
    for found in pkgutil.walk_packages(onward.__path__, "onward."):
        if not found.name.endswith("__main__"):
            module = importlib.import_module(found.name)
            yield from (
                each for each in vars(module).values() if isinstance(each, type) and each.__module__ == found.name
            )


def is_frozen(kind):
    return dataclasses.is_dataclass(kind) and kind.__dataclass_params__.frozen


def is_mutable(hint):
    kind = typing.get_origin(hint) or hint
    if kind is typing.get_origin(typing.Callable):
        return False
    if isinstance(kind, type) and kind.__module__.startswith("onward."):
        has_state = "__init__" in vars(kind) and not typing.get_origin(hint)
        return has_state and not is_frozen(kind)
    return kind in MUTABLE or any(map(is_mutable, typing.get_args(hint)))


def test_no_frozen_value_holds_a_mutable_one():
    found = [
        f"{kind.__name__}.{name}"
        for kind in filter(is_frozen, classes())
        for name, hint in typing.get_type_hints(kind).items()
        if name != "memo" and is_mutable(hint)
    ]
    assert " ".join(found) == ""
