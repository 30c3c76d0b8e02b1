"""The waiting workloads of each ClusterQueue, in order.

Workloads with the same pod sets and priority form an equivalence class. If the first of a class cannot start, none can,
so the whole class becomes inadmissible until something frees capacity. Within a class each usage account has a lane,
so a change in one team's past usage moves a few lanes and not every workload.
"""

from __future__ import annotations

import math
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from heapq import heapify, heappop, heappush, heapreplace
from itertools import count
from typing import NamedTuple

from vez.engine.cache.queues import ClusterQueueInfo, FlavorInfo, Place, Rank, UsageAccount
from vez.engine.cache.workload import WorkloadInfo
from vez.engine.demand import Demand, DemandInputs
from vez.engine.types.gauges import NodeView, Threshold
from vez.engine.types.spec import PodSetSpec

_Demands = dict[tuple[int, ...] | None, Demand]
_FORMER_CLASSES = 32


class Position(NamedTuple):
    """Where a workload stands in its ClusterQueue. The account turns the place into a `Rank`."""

    account: UsageAccount
    place: Place


class Lane:
    """The workloads of one equivalence class that are counted for one account."""

    __slots__ = ("account", "entries", "eq_class", "score", "serial")

    def __init__(self, eq_class: EquivalenceClass, account: UsageAccount) -> None:
        self.eq_class = eq_class
        self.account = account
        self.entries: list[tuple[Place, WorkloadInfo]] = []
        """Sorted."""
        self.serial = -1
        """Identifies the lane's current entry in its class's heap. Its other entries are ignored."""
        self.score = 0.0
        """The account's score when that entry was made."""

    def rank(self) -> Rank:
        return self.account.rank(self.eq_class.priority, self.entries[0][0])


class FlavorScan:
    """The flavors that a head skips in its next cycle, because it lost them to another queue's head in this one."""

    __slots__ = ("_seen", "passed", "yielded")

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.passed: frozenset[FlavorInfo] = frozenset()
        self.yielded = False
        """The head lost to quota that a blocked head kept. As in Kueue, it then does not return to passed flavors."""
        self._seen = self.passed

    def skip(self, passed: frozenset[FlavorInfo], yielded: bool) -> bool:
        """Returns whether that leaves the head anything new to try."""
        new = not passed <= self._seen
        self.passed, self.yielded, self._seen = passed, yielded, self._seen | passed
        return new


class EquivalenceClass:
    """The waiting workloads of one ClusterQueue that have the same pod sets and priority."""

    def __init__(self, queue: ClusterQueueInfo, first: WorkloadInfo, inputs: DemandInputs) -> None:
        self.queue = queue
        self.pod_sets = first.spec.pod_sets
        self.priority = first.priority
        self.lanes: dict[UsageAccount, Lane] = {}
        self.heap: list[tuple[Rank, int, Lane]] = []
        self.scan = FlavorScan()
        self.gave_way = False
        """The class became inadmissible only for quota that a blocked head kept, and may well fit."""
        self.reported = ""
        """The kind of reason that the workloads of the class were last given."""
        self._inputs = inputs
        self._least = None
        if any(each.min_count for each in self.pod_sets):
            self._least = tuple(each.least for each in self.pod_sets)
        self.forget_demands()

    def forget_demands(self) -> None:
        """Drop all that was worked out from the queue's configuration."""
        self.demands: _Demands = {}
        self.needs: Sequence[Threshold] = ()
        """The thresholds that must be reached whichever flavors are chosen, once they are known."""
        self.forget_shortfalls()

    def forget_shortfalls(self) -> None:
        """Drop what `InadmissibleWorkloads` has noted, so that it takes a fresh look."""
        self.lacked: Threshold | None = None
        """What the class lacked when it was last looked at, if that was one thing."""
        self.lacked_under: tuple[int, NodeView, Threshold] | None = None
        """The same if it lacked that only under limits: the version of the limits, their view, and the threshold."""
        self.watched_for: object = None
        self.watch_serial = -1
        """Identifies the class's current entries in the `Watchlist`."""

    def demand(self, counts: tuple[int, ...] | None = None) -> Demand:
        """What one workload of the class asks for: all its pods, unless other counts are given."""
        if counts not in self.demands:
            pods = counts or [pod_set.count for pod_set in self.pod_sets]
            self.demands[counts] = Demand(self.queue, self.pod_sets, pods, self._inputs)
        return self.demands[counts]

    def least_demand(self) -> Demand:
        """The demand for the fewest pods that partial admission allows."""
        return self.demands.get(self._least) or self.demand(self._least)

    def top(self) -> tuple[Rank, int, Lane]:
        """The heap's entry for the first lane. Outdated entries are dropped or corrected as they reach the top."""
        heap = self.heap
        while True:
            _, serial, lane = top = heap[0]
            if serial != lane.serial:
                heappop(heap)
            elif lane.score != lane.account.score:
                lane.score = lane.account.score
                heapreplace(heap, (lane.account.rank(self.priority, lane.entries[0][0]), serial, lane))
            else:
                return top

    def rank(self) -> Rank:
        return self.top()[0]

    def first(self) -> WorkloadInfo:
        return self.top()[2].entries[0][1]

    def workloads(self) -> Iterator[WorkloadInfo]:
        return (workload for lane in self.lanes.values() for _, workload in lane.entries)


class PendingQueue:
    """The equivalence classes of one ClusterQueue."""

    def __init__(self) -> None:
        self.classes: dict[tuple[tuple[PodSetSpec, ...], int], EquivalenceClass] = {}
        self.active: dict[EquivalenceClass, None] = {}
        """The classes that are worth a try. The others are inadmissible."""
        self.former: dict[tuple[PodSetSpec, ...], _Demands] = {}
        """The demands of the classes that were emptied last, since most jobs are like some that came before."""
        self.quota_returned = False
        """The queue has given quota back since its classes were last looked at, so they may no longer borrow."""
        self.needs_sweep = False
        """The queue is crowded, and has an inadmissible class that might start without any gauge rising."""
        self._order: list[tuple[tuple[Rank, int, Lane], EquivalenceClass]] | None = None
        """A heap of the active classes, in which no entry is later than it should be. None until it is needed."""

    @property
    def is_sorted(self) -> bool:
        """Whether `head` is cheap. It is not just after many classes were made active."""
        return self._order is not None

    def head(self) -> EquivalenceClass | None:
        """The first of the active classes."""
        if self._order is None:
            self._order = [(each.heap[0], each) for each in self.active]
            heapify(self._order)
        while self._order:
            entry, eq_class = self._order[0]
            if eq_class not in self.active:
                heappop(self._order)
            elif entry is eq_class.top():
                return eq_class
            else:
                heapreplace(self._order, (eq_class.top(), eq_class))
        return None

    def deactivate(self, eq_class: EquivalenceClass) -> None:
        """Make a class inadmissible."""
        self.active.pop(eq_class, None)
        eq_class.gave_way = eq_class.scan.yielded and bool(eq_class.scan.passed)
        eq_class.scan.reset()

    def deactivate_all_but(self, classes: list[EquivalenceClass]) -> None:
        if len(classes) < len(self.active):
            self.active = dict.fromkeys(classes)
            if len(classes) < len(self._order or ()) / 4:
                self._order = None

    def activate(self, eq_class: EquivalenceClass) -> None:
        if eq_class not in self.active:
            self.active[eq_class] = None
            self._order = None

    def activate_all(self) -> None:
        if len(self.active) < len(self.classes):
            self.active = dict.fromkeys(self.classes.values())
            self._order = None

    def reorder(self) -> None:
        """Some class may now belong earlier than its entry says."""
        self._order = None

    def forget_demands(self) -> None:
        self.former = {}
        for eq_class in self.classes.values():
            eq_class.forget_demands()


class PendingWorkloads:
    """Every waiting workload, and the `PendingQueue` of every ClusterQueue."""

    def __init__(self, inputs: DemandInputs) -> None:
        self.queues: defaultdict[ClusterQueueInfo, PendingQueue] = defaultdict(PendingQueue)
        self._inputs = inputs
        self._entries: dict[WorkloadInfo, tuple[Lane, Place]] = {}
        self._lanes: dict[UsageAccount, dict[Lane, None]] = {}
        self._serials = count()

    def class_of(self, workload: WorkloadInfo) -> EquivalenceClass:
        return self._entries[workload][0].eq_class

    def position_of(self, workload: WorkloadInfo) -> Position:
        lane, place = self._entries[workload]
        return Position(lane.account, place)

    def rank_of(self, workload: WorkloadInfo) -> Rank:
        lane, place = self._entries[workload]
        return lane.account.rank(workload.priority, place)

    def least_demand(self, workload: WorkloadInfo) -> Demand:
        """The least that a workload could start with, whether or not it is in its queue yet."""
        if entry := self._entries.get(workload):
            return entry[0].eq_class.least_demand()
        assert workload.local.queue
        pod_sets = workload.spec.pod_sets
        return Demand(workload.local.queue, pod_sets, [each.least for each in pod_sets], self._inputs)

    def in_order(self, queue: ClusterQueueInfo, priority: int) -> Iterator[WorkloadInfo]:
        """A queue's workloads of one priority, active or not. A class is only sorted once its first has been taken."""
        classes = self.queues[queue].classes.values()
        heap = [(each.rank(), each.first(), True) for each in classes if each.priority == priority]
        heapify(heap)
        while heap:
            _, workload, first = heappop(heap)
            yield workload
            for other in self.class_of(workload).workloads() if first else ():
                if other is not workload:
                    heappush(heap, (self.rank_of(other), other, False))

    def add(self, workload: WorkloadInfo, position: Position) -> None:
        """A workload that joins an inadmissible class leaves it inadmissible."""
        queue, (account, place) = workload.local.queue, position
        assert queue
        pending, key = self.queues[queue], (workload.spec.pod_sets, workload.priority)
        eq_class = pending.classes.get(key)
        if eq_class is None:
            eq_class = pending.classes[key] = EquivalenceClass(queue, workload, self._inputs)
            eq_class.demands = pending.former.pop(eq_class.pod_sets, eq_class.demands)
            pending.active[eq_class] = None
        lane = eq_class.lanes.get(account)
        if lane is None:
            lane = eq_class.lanes[account] = Lane(eq_class, account)
            self._lanes.setdefault(account, {})[lane] = None
        insort(lane.entries, (place, workload))
        self._entries[workload] = lane, place
        if lane.entries[0][1] is workload:
            self._push(lane)

    def remove(self, workload: WorkloadInfo) -> None:
        lane, place = self._entries.pop(workload)
        index = bisect_left(lane.entries, (place,))
        del lane.entries[index]
        if index:
            return
        if lane.entries:
            lane.score = math.nan  # Its entry in the heap is now too early, and `top` will correct it.
            return
        eq_class, lane.serial = lane.eq_class, -1
        del eq_class.lanes[lane.account], self._lanes[lane.account][lane]
        if not self._lanes[lane.account]:
            del self._lanes[lane.account]
        if not eq_class.lanes:
            pending = self.queues[eq_class.queue]
            del pending.classes[eq_class.pod_sets, eq_class.priority]
            pending.active.pop(eq_class, None)
            eq_class.forget_shortfalls()
            eq_class.heap = []  # Its lanes refer to the class, which would leave both to the garbage collector.
            pending.former[eq_class.pod_sets] = eq_class.demands
            if len(pending.former) > _FORMER_CLASSES:
                del pending.former[next(iter(pending.former))]

    def set_score(self, account: UsageAccount, score: float) -> None:
        """A rise costs nothing now: it leaves the lanes' entries too early, which `top` corrects."""
        before, account.score = account.score, score
        if score < before:
            self.rerank(account)

    def rerank(self, account: UsageAccount) -> None:
        """The account now gives other ranks to the same places."""
        for lane in self._lanes.get(account, ()):
            self._push(lane)

    def set_scores(self, scores: Mapping[UsageAccount, float]) -> None:
        changed = [account for account, score in scores.items() if score != account.score]
        for account in changed:
            account.score = scores[account]
        self.rerank_all(changed)

    def rerank_all(self, accounts: Iterable[UsageAccount]) -> None:
        """Like `rerank` for many accounts, but each affected class is sorted once."""
        for queue in {lane.eq_class.queue: None for account in accounts for lane in self._lanes.get(account, ())}:
            for eq_class in self.queues[queue].classes.values():
                eq_class.heap = []
                for account, lane in eq_class.lanes.items():
                    lane.score = account.score
                    eq_class.heap.append((account.rank(eq_class.priority, lane.entries[0][0]), lane.serial, lane))
                heapify(eq_class.heap)
            self.queues[queue].reorder()

    def _push(self, lane: Lane) -> None:
        """Give the lane a new entry in its class's heap."""
        eq_class = lane.eq_class
        lane.serial, lane.score = next(self._serials), lane.account.score
        heappush(eq_class.heap, (lane.rank(), lane.serial, lane))
        if len(eq_class.heap) > 2 * len(eq_class.lanes) + 8:
            eq_class.heap = [entry for entry in eq_class.heap if entry[1] == entry[2].serial]
            heapify(eq_class.heap)
        self.queues[eq_class.queue].reorder()
