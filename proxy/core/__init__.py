"""Every decision, as pure functions: no I/O and no wire formats."""
