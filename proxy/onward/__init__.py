"""Onward: a reverse proxy that keeps an agent inside its context window. Nothing here is a public API."""
