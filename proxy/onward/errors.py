"""The error that stops a command before it starts."""


class SettingError(Exception):
    """A setting that cannot be used. Its message is for the user, and names the cause."""
