"""The pipeline of one call, and the summariser."""
