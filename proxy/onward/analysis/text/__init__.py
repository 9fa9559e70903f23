"""Utilities for plain text, which know nothing about messages.

- `truncation`: fitting a text into a number of tokens.
- `repetition`: finding the lines or texts that only repeat a pattern, and leaving such lines out.
- `timestamps`: finding the timestamp that a client has put on a message.
- `secrets`: redacting keys and passwords.
- `control_tags`: escaping tags by which quoted text could pose as the harness or the model.
- `matching`: finding a phrase as a person would type it, for the inspector's search.
"""
