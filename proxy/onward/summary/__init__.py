"""The summary that a model writes: its prompt, its calls, its cleaning and its jobs."""
