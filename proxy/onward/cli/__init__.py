"""The onward command."""
