"""The errors that bad input causes."""


class InputError(ValueError):
    """A setting or a request that Onward cannot use. Its message is for the user, and names the cause."""


class SettingError(InputError):
    """Stops a command before it starts."""
