"""The errors that bad input causes."""

from __future__ import annotations


class InputError(ValueError):
    """A setting or a request that Onward cannot use. Its message is for the user, and names the cause."""


class SettingError(InputError):
    """Stops a command before it starts."""


class BadRequest(Exception):
    """A request that Onward refuses itself."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = status


class UnknownRequestShape(Exception):
    """Valid JSON in a shape that Onward does not know. It is forwarded as it is."""


class StoreError(Exception):
    """The store cannot be used just now. Its message is safe to show."""
