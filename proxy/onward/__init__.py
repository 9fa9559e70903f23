"""Onward keeps an agent inside its model's context window. The names in `__all__` are its whole Python API."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onward.errors import InputError
    from onward.library.compactor import Compactor
    from onward.library.in_process import serving
else:

    def __getattr__(name: str) -> object:
        """Each name is imported on first use, so that the command and `import onward` start at once."""
        homes = {"Compactor": "library.compactor", "InputError": "errors", "serving": "library.in_process"}
        if name not in homes:
            raise AttributeError(f"module 'onward' has no attribute {name!r}")
        return getattr(importlib.import_module(f"onward.{homes[name]}"), name)


__all__ = ["Compactor", "InputError", "serving"]
