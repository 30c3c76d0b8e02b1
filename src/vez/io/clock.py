"""The clock that the controller is given, so that a test can decide what time it is."""

import time
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from vez.api import times

_format_second = lru_cache(maxsize=1)(times.format_time)


class Clock(NamedTuple):
    """Two sources of time, in seconds. The defaults are the system's."""

    now: Callable[[], float] = time.time
    """Wall time since the epoch, to compare with the timestamps of objects."""
    monotonic: Callable[[], float] = time.monotonic
    """Time that never runs backwards, to pace work and to measure how long something took."""

    def timestamp(self) -> str:
        """The wall time as Kubernetes writes it, such as `2030-01-01T00:00:00Z`."""
        return _format_second(int(self.now()))


SYSTEM_CLOCK = Clock()
