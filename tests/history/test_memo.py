from unittest.mock import Mock

from onward.history.memo import memoize
from onward.history.message import Message, Role


def new_message():
    return Message(Role.USER, ())


def test_a_value_is_computed_once_for_each_owner_even_if_it_is_none():
    compute = Mock(return_value=None)
    cached = memoize(compute)
    message = new_message()
    assert [cached(message), cached(message), cached(new_message())] == [None] * 3
    assert compute.call_count == 2


def test_positional_arguments_are_part_of_the_key_and_keyword_arguments_are_not():
    cached = memoize(lambda message, key, *, context: (key, context))
    message = new_message()
    assert cached(message, 1, context="first") == (1, "first")
    assert cached(message, 1, context="second") == (1, "first")
    assert cached(message, 2, context="second") == (2, "second")


def test_two_functions_do_not_share_a_value():
    message = new_message()
    assert memoize(lambda _: "first")(message) == "first"
    assert memoize(lambda _: "second")(message) == "second"
