"""Search of the past."""
