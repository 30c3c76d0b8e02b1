"""What a parked shape waits for: a gauge of free quota or room that must reach some level."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import NamedTuple


class Gauge:
    """How much of some quota is available, or how many pods of some sort can be placed. There is one of each."""

    __slots__ = ("owner", "read")

    def __init__(self, owner: Hashable, read: Callable[[], int]) -> None:
        self.owner = owner
        """The quota node, or the name of the flavor, in which it rises when something is freed."""
        self.read = read


class Threshold(NamedTuple):
    gauge: Gauge
    level: int
