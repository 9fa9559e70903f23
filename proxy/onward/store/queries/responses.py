"""TODO."""

from __future__ import annotations

from typing import Any

EventInfo = dict[str, Any]
