"""What is known of one conversation, and what to do about its next call. Nothing here does I/O or reads a clock."""
