"""Lets the timed replay move a Python proxy's clock.

The replay puts this directory on the proxy's PYTHONPATH, so Python imports this module at start-up. The `time` module
then runs ahead by the number of seconds in the file that REPLAY_CLOCK names.
"""

import asyncio
import mmap
import os
import struct
import sys
import time
import types
from collections.abc import Callable

OFFSET = struct.Struct("q")
NANOSECONDS_PER_SECOND = 10**9

with open(os.environ["REPLAY_CLOCK"], "rb") as file:
    _shared_offset = mmap.mmap(file.fileno(), OFFSET.size, access=mmap.ACCESS_READ)


def _shifted(read_clock: Callable[[], float], units_per_second: int) -> Callable[[], float]:
    return lambda: read_clock() + units_per_second * OFFSET.unpack(_shared_offset)[0]


for name in ("time", "monotonic"):
    setattr(time, name, _shifted(getattr(time, name), 1))
    setattr(time, f"{name}_ns", _shifted(getattr(time, f"{name}_ns"), NANOSECONDS_PER_SECOND))

# uvloop's timers read the system's clock, so asyncio's own loop takes its place.
sys.modules["uvloop"] = types.ModuleType("uvloop")
vars(sys.modules["uvloop"]).update(run=asyncio.run, new_event_loop=asyncio.SelectorEventLoop)
