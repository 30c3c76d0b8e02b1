"""One timer for each workload, on the engine's clock."""

from __future__ import annotations

import math
from heapq import heapify, heappop, heappush
from itertools import count

from vez.engine.workloads.workload import Workload


class Timers:
    def __init__(self) -> None:
        self._heap: list[tuple[float, int, Workload]] = []
        self._current: dict[Workload, int] = {}
        """Which of its entries in the heap counts."""
        self._serial = count()

    def set(self, workload: Workload, at: float) -> None:
        serial = self._current[workload] = next(self._serial)
        heappush(self._heap, (at, serial, workload))
        if len(self._heap) > 2 * len(self._current) + 1024:
            self._heap = [entry for entry in self._heap if self._current.get(entry[2]) == entry[1]]
            heapify(self._heap)

    def cancel(self, workload: Workload) -> None:
        self._current.pop(workload, None)

    @property
    def next_timer(self) -> float:
        heap = self._heap
        while heap and self._current.get(heap[0][2]) != heap[0][1]:
            heappop(heap)
        return heap[0][0] if heap else math.inf

    def take_due(self, now: float) -> list[Workload]:
        due = []
        while self.next_timer <= now:
            due.append(heappop(self._heap)[2])
        return due
