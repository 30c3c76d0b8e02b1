"""The waiting line of a ClusterQueue.

Workloads with the same pods and priority form a shape: if the first cannot start, none can, so the whole shape is
parked until something frees room. Within a shape, each account has a lane, so that a change in one team's past usage
moves a few lanes and not every workload.
"""

from __future__ import annotations

from bisect import bisect_left, insort
from heapq import heapify, heappop, heappush
from itertools import count
from operator import attrgetter
from typing import TYPE_CHECKING

from vez.engine.spec import PodSet

if TYPE_CHECKING:
    from vez.engine.demand import Demand
    from vez.engine.queues import Flavor
    from vez.engine.workload import Workload

Rank = tuple[float, ...]
"""Lower goes first."""


_place = attrgetter("place")


class Account:
    """Whoever past usage is counted for: a LocalQueue, or under a Policy a team."""

    def __init__(self) -> None:
        self.score = 0.0
        self.lanes: dict[Lane, None] = {}

    def rank(self, workload: Workload) -> Rank:
        """Kueue's order: past usage, where it counts, then priority, then age."""
        return self.score, -workload.priority, *workload.place

    def set_score(self, score: float) -> None:
        if score != self.score:
            self.score = score
            for lane in self.lanes:
                lane.shape.line.reorder(lane)


class Lane:
    __slots__ = ("account", "shape", "ticket", "workloads")

    def __init__(self, shape: Shape, account: Account) -> None:
        self.shape = shape
        self.account = account
        self.workloads: list[Workload] = []
        """In order."""
        self.ticket = -1
        """Which of its entries in the shape's heap is the current one."""

    def rank(self) -> Rank:
        return self.account.rank(self.workloads[0])


class Scan:
    """A head that lost its room to another queue's head goes on, in the next cycle, with its later flavors."""

    __slots__ = ("_seen", "passed", "yielded")

    def __init__(self) -> None:
        self.finish()

    def finish(self) -> None:
        self.passed: frozenset[Flavor] = frozenset()
        self.yielded = False
        """It lost to a blocked head's reservation. As in Kueue, it then does not come back to the passed flavors."""
        self._seen = self.passed

    def skip(self, passed: frozenset[Flavor], yielded: bool) -> bool:
        """Returns whether that leaves it anything new to try."""
        new = not passed <= self._seen
        self.passed, self.yielded, self._seen = passed, yielded, self._seen | passed
        return new


class Shape:
    __slots__ = ("demands", "gave_way", "heap", "lanes", "line", "pod_sets", "priority", "reported", "scan", "sparing")

    def __init__(self, line: Line, pod_sets: tuple[PodSet, ...], priority: int) -> None:
        self.line = line
        self.pod_sets = pod_sets
        self.priority = priority
        self.lanes: dict[Account, Lane] = {}
        self.heap: list[tuple[Rank, int, Lane]] = []
        self.demands: dict[tuple[int, ...] | None, Demand] = {}
        """What it asks of its queue, by pod counts."""
        self.sparing = False
        """Its last try could have evicted, and the Policy preferred to wait."""
        self.scan = Scan()
        self.gave_way = False
        """It was parked for a blocked head's reservation, and may well fit."""
        self.reported = ""
        """The kind of reason that its workloads were last told."""

    def _top(self) -> tuple[Rank, int, Lane]:
        heap = self.heap
        while heap[0][1] != heap[0][2].ticket:
            heappop(heap)
        return heap[0]

    def rank(self) -> Rank:
        return self._top()[0]

    def first(self) -> Workload:
        return self._top()[2].workloads[0]

    def workloads(self) -> list[Workload]:
        return [workload for lane in self.lanes.values() for workload in lane.workloads]


class Line:
    def __init__(self) -> None:
        self.shapes: dict[tuple[tuple[PodSet, ...], int], Shape] = {}
        self.awake: dict[Shape, None] = {}
        self._order: list[Shape] | None = None
        """The awake shapes, last first, while nothing has changed their order."""
        self._tickets = count()

    def add(self, workload: Workload) -> None:
        key = (workload.spec.pod_sets, workload.priority)
        shape = self.shapes.get(key)
        if shape is None:
            shape = self.shapes[key] = Shape(self, *key)
            self.awake[shape] = None
        lane = shape.lanes.get(workload.account)
        if lane is None:
            lane = shape.lanes[workload.account] = Lane(shape, workload.account)
            workload.account.lanes[lane] = None
        insort(lane.workloads, workload, key=_place)
        workload.lane = lane
        if lane.workloads[0] is workload:
            self.reorder(lane)

    def remove(self, workload: Workload) -> None:
        lane, workload.lane = workload.lane, None
        assert lane
        shape = lane.shape
        index = bisect_left(lane.workloads, workload.place, key=_place)
        del lane.workloads[index]
        if index:
            return
        if lane.workloads:
            self.reorder(lane)
            return
        lane.ticket = -1
        self._order = None
        del shape.lanes[lane.account], lane.account.lanes[lane]
        if not shape.lanes:
            del self.shapes[shape.pod_sets, shape.priority]
            self.awake.pop(shape, None)

    def reorder(self, lane: Lane) -> None:
        """The lane's first workload or its rank changed."""
        shape = lane.shape
        lane.ticket = next(self._tickets)
        heappush(shape.heap, (lane.rank(), lane.ticket, lane))
        if len(shape.heap) > 2 * len(shape.lanes) + 8:
            shape.heap = [entry for entry in shape.heap if entry[1] == entry[2].ticket]
            heapify(shape.heap)
        self._order = None

    def head(self) -> Shape | None:
        """The first of the shapes that are not parked."""
        if self._order is None:
            self._order = sorted(self.awake, key=Shape.rank, reverse=True)
        return self._order[-1] if self._order else None

    def park(self, shape: Shape) -> None:
        self.awake.pop(shape, None)
        shape.gave_way = shape.scan.yielded and bool(shape.scan.passed)
        shape.scan.finish()
        if self._order and self._order[-1] is shape:
            self._order.pop()
        else:
            self._order = None

    def unpark(self, shape: Shape) -> None:
        if shape not in self.awake:
            self.awake[shape] = None
            self._order = None

    def wake(self) -> None:
        if len(self.awake) < len(self.shapes):
            self.awake = dict.fromkeys(self.shapes.values())
            self._order = None

    def forget_demands(self) -> None:
        for shape in self.shapes.values():
            shape.demands = {}
