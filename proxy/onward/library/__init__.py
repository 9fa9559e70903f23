"""Onward inside another Python program. `onward` exports the public names."""
