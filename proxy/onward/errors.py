"""The errors that cross packages: bad input of each kind, and a store that cannot be used."""


class InputError(ValueError):
    """A setting or a request that Onward cannot use. The message is for the user, and names the cause."""


class SettingError(InputError):
    """A setting that stops a command before it starts."""


class BadRequest(Exception):
    """An HTTP request that Onward refuses itself, with the status to answer."""

    def __init__(self, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.status = int(status)


class UnknownRequestShape(Exception):
    """A request that is valid JSON in a shape which Onward does not know. It is relayed unchanged."""


class StoreError(Exception):
    """The store cannot be used just now. The message is safe to show."""


def describe_missing_extra(feature: str, extra: str) -> str:
    """Return the message for a feature whose optional dependencies are not installed."""
    return (
        f"{feature} needs the `{extra}` extra. Install Onward again from its clone, with the tool that you used "
        f"before. For example: uv tool install --reinstall '.[{extra}]'"
    )
