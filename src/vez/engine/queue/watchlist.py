"""The inadmissible classes of crowded queues, indexed by the gauge that each waits for."""

import math
from collections.abc import Callable, Collection, Hashable, Iterable
from heapq import heappop, heappush
from itertools import count

from vez.engine.cache.queues import ClusterQueueInfo, Rank
from vez.engine.queue.pending import EquivalenceClass
from vez.engine.types.gauges import CURRENT, Gauge, NodeView, Threshold

_Watch = tuple[Rank, int, EquivalenceClass]
"""A class with its rank. The entry is current while its serial number is the class's `watch_serial`."""


class _GaugeWatches:
    """The classes that wait for one gauge."""

    __slots__ = ("heaps", "least")

    def __init__(self) -> None:
        self.heaps: dict[tuple[int, NodeView], list[_Watch]] = {}
        """A heap for each level, and for each view in which the gauge must reach it."""
        self.least = math.inf
        """The lowest of those levels."""


class Watchlist:
    """Finds the first of the classes that freed capacity can help, without looking at the others."""

    def __init__(self) -> None:
        self._by_owner: dict[Hashable, dict[Gauge, _GaugeWatches]] = {}
        self._reached: dict[Gauge, _GaugeWatches] = {}
        """The gauges that were not too low for all their classes when they were last read."""
        self._serials = count()
        self._entries = 0
        self._compact_at = 1024

    def add(self, eq_class: EquivalenceClass, rank: Rank, thresholds: Iterable[Threshold], view: NodeView) -> None:
        """Watch for any one of the thresholds. This replaces whatever the class was watched for."""
        eq_class.watch_serial = next(self._serials)
        for gauge, level in thresholds:
            self._push(gauge, level, view, (rank, eq_class.watch_serial, eq_class))
        if self._entries > self._compact_at:
            self._compact()

    def pop(
        self, owners: Collection[Hashable], freed: bool, read: Callable[[Gauge, NodeView], int]
    ) -> ClusterQueueInfo | None:
        """The queue of the first class for which a gauge of these owners has reached its level.

        Unless something was `freed` since the last call, the gauges that were too low then are not read again.
        """
        for owner in owners if freed else ():
            self._reached |= self._by_owner.get(owner, {})
        # Limits only take away, and a reading without them is cheaper, so that reading makes the short list.
        short_list: list[tuple[_Watch, int, int, NodeView, Gauge]] = []
        gauges, self._reached = self._reached, {}
        for gauge, watches in gauges.items():
            if watches.heaps and gauge.owner in owners and (reading := read(gauge, CURRENT)) >= watches.least:
                self._reached[gauge] = watches
                for level, view in [key for key in watches.heaps if key[0] <= reading]:
                    if watch := _first_current(watches.heaps[level, view]):
                        short_list.append((watch, len(short_list), level, view, gauge))
                    else:
                        del watches.heaps[level, view]
                watches.least = min(watches.heaps, default=(math.inf,))[0]
        for (_, _, eq_class), _, level, view, gauge in sorted(short_list):
            if read(gauge, view) >= level:
                eq_class.forget_shortfalls()
                return eq_class.queue
        return None

    def _push(self, gauge: Gauge, level: int, view: NodeView, watch: _Watch) -> None:
        gauges = self._by_owner.setdefault(gauge.owner, {})
        watches = gauges.get(gauge) or gauges.setdefault(gauge, _GaugeWatches())
        heappush(watches.heaps.setdefault((level, view), []), watch)
        watches.least = min(watches.least, level)
        self._entries += 1
        self._reached[gauge] = watches

    def _compact(self) -> None:
        """Drop the entries that were replaced."""
        previous, self._by_owner, self._reached, self._entries = self._by_owner, {}, {}, 0
        for gauges in previous.values():
            for gauge, watches in gauges.items():
                for (level, view), heap in watches.heaps.items():
                    for watch in heap:
                        if watch[1] == watch[2].watch_serial:
                            self._push(gauge, level, view, watch)
        self._compact_at = 2 * self._entries + 1024


def _first_current(heap: list[_Watch]) -> _Watch | None:
    while heap and heap[0][1] != heap[0][2].watch_serial:
        heappop(heap)
    return heap[0] if heap else None
