"""What a parked shape waits for, as a gauge that must reach some level, and an index of the shapes by that."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable
from heapq import heapify, heappop, heappush
from itertools import count
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from vez.engine.queues import ClusterQueue
    from vez.engine.waiting import Rank, Shape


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


_Entry = tuple["Rank", int, "Shape", "ClusterQueue"]


class Watchlist:
    """Finds the foremost of the shapes that freed room can help, without a look at the others."""

    def __init__(self) -> None:
        self._heaps: dict[Hashable, dict[tuple[Gauge, int], dict[int, list[_Entry]]]] = {}
        """By owner, by gauge and the holds that it is read under, and by level."""
        self._tickets = count()
        self._entries = 0
        self._tidy_at = 1024

    def add(self, queue: ClusterQueue, shape: Shape, rank: Rank, thresholds: Iterable[Threshold], holds: int) -> None:
        """Any one of the thresholds will do. This replaces what the shape was listed for."""
        shape.ticket = next(self._tickets)
        for gauge, level in thresholds:
            heaps = self._heaps.setdefault(gauge.owner, {}).setdefault((gauge, holds), {})
            heappush(heaps.setdefault(level, []), (rank, shape.ticket, shape, queue))
            self._entries += 1
        if self._entries > self._tidy_at:
            self._tidy()

    def pop(self, owners: Iterable[Hashable], read: Callable[[Gauge, int], int]) -> ClusterQueue | None:
        """The queue of the foremost shape whose gauge has reached its level."""
        best: _Entry | None = None
        for owner in owners:
            for (gauge, holds), heaps in self._heaps.get(owner, {}).items():
                # Holds only take away, and the plain reading is the cheaper.
                least = min((level for level, heap in heaps.items() if heap), default=math.inf)
                if least == math.inf or read(gauge, 0) < least or (reading := read(gauge, holds)) < least:
                    continue
                for level, heap in heaps.items():
                    while level <= reading and heap and heap[0][1] != heap[0][2].ticket:
                        heappop(heap)
                    if level <= reading and heap and (best is None or heap[0][:2] < best[:2]):
                        best = heap[0]
        if best is None:
            return None
        best[2].unlist()
        return best[3]

    def _tidy(self) -> None:
        """Drop the entries that were replaced."""
        previous, self._heaps, self._entries = self._heaps, {}, 0
        for owner, gauges in previous.items():
            for key, heaps in gauges.items():
                for level, heap in heaps.items():
                    if current := [entry for entry in heap if entry[1] == entry[2].ticket]:
                        heapify(current)
                        self._heaps.setdefault(owner, {}).setdefault(key, {})[level] = current
                        self._entries += len(current)
        self._tidy_at = 2 * self._entries + 1024
