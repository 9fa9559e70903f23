"""The error that the scoring commands report without a traceback."""


class ScoringError(Exception):
    """A problem that the user can correct, such as an unreadable log or a proxy that does not start."""
