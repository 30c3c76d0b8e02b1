"""Keeps every Reservation current as time passes, as the fleet changes, and as jobs start and end."""

import math
from collections import Counter
from collections.abc import Hashable
from weakref import WeakSet

from vez.api.reservation import Reservation
from vez.engine.cache.workload import WorkloadInfo
from vez.engine.framework import Action, PreviousRun
from vez.engine.plugins.base import BasePlugin, Handle
from vez.engine.plugins.holds.budget import PlanningBudget
from vez.engine.plugins.holds.expected_ends import ExpectedEnds
from vez.engine.plugins.holds.hold import MAX_HOLDS
from vez.engine.plugins.holds.reservation import ReservationInfo
from vez.engine.queue.events import ClusterEvent
from vez.engine.queue.pending import EquivalenceClass
from vez.engine.types.spec import ClusterObject

_STEPS_A_NODE = 10
_MOST_OWNERS = 8


class ReservationCalendar(BasePlugin, Action):
    def __init__(self, handle: Handle, ends: ExpectedEnds) -> None:
        super().__init__(handle)
        self.coming: list[ReservationInfo] = []
        """The Reservations that are open or have a window ahead, the soonest first."""
        self.version = 0
        """Rises whenever what they keep has changed."""
        self.demands = 0
        """Rises whenever an owner's job begins to wait, or the Reservations are worked out afresh."""
        self.lends_to: WeakSet[EquivalenceClass] = WeakSet()
        """The equivalence classes that have had a job which takes turns. `HoldAccess` keeps this."""
        self._all: dict[str, ReservationInfo] = {}
        self._ends = ends
        self._reset_at = math.inf
        """When to work every Reservation out afresh."""
        self._choose_at = math.inf
        """When to choose nodes again for those that ask for a number of GPUs."""
        self._budget = PlanningBudget(most_saved=20_000)
        self._owners: dict[WorkloadInfo, Hashable] = {}
        """The pending workloads that own a Reservation, each with the key of its equivalence class."""
        self._owned: Counter[Hashable] = Counter()
        changes = ClusterEvent.CONFIG_CHANGED, ClusterEvent.NODE_CHANGED, ClusterEvent.LOCAL_QUEUE_MOVED
        self.events.on_cluster(self._reset_soon, *changes)

    def owner_waits_in(self, eq_class: EquivalenceClass) -> bool:
        return bool(self._owned) and _key(eq_class) in self._owned

    def object_changed(self, source: ClusterObject, exists: bool) -> None:
        if not isinstance(source, Reservation):
            return
        name, spec = source.metadata.name, source.spec if exists else None
        before = self._all.get(name)
        if spec == (before.spec if before else None):
            return
        if spec:
            # Holds have the lowest bits. Each Reservation has two of those above.
            taken = {each.bit for each in self._all.values()}
            bit = next(bit for index in range(len(taken) + 1) if (bit := 1 << MAX_HOLDS + 2 * index) not in taken)
            self._all[name] = ReservationInfo(name, spec, bit, self._ends)
        else:
            del self._all[name]
        if before:
            before.release()
        self._reset_at = 0.0

    def queued(self, workload: WorkloadInfo) -> None:
        if self.coming and (owned := [each for each in self.coming if each.owns(workload)]):
            eq_class = self.pending.class_of(workload)
            key = self._owners[workload] = _key(eq_class)
            self._owned[key] += 1
            self.demands += 1
            eq_class.forget_shortfalls()
            for each in owned:
                each.waiting_owners[workload] = None

    def dequeued(self, workload: WorkloadInfo) -> None:
        if key := self._owners.pop(workload, None):
            self._owned[key] -= 1
            if not self._owned[key]:
                del self._owned[key]
            for each in [each for each in self.coming if workload in each.waiting_owners]:
                del each.waiting_owners[workload]
                if each.lends and self.lends_to:
                    self.version += 1
                    self.events.cluster(ClusterEvent.LIMIT_EASED, each.queue, each.nodes)

    def first_owners(self, reservation: ReservationInfo) -> list[WorkloadInfo]:
        """The first pending job of each of the owner's equivalence classes, in the order of the queue."""
        in_order = sorted(reservation.waiting_owners, key=self.pending.rank_of, reverse=True)
        firsts = {self.pending.class_of(each): each for each in in_order}.values()
        strict = reservation.queue and reservation.queue.strict
        return sorted(firsts, key=self.pending.rank_of)[: 1 if strict else _MOST_OWNERS]

    def started(self, workload: WorkloadInfo, previous: PreviousRun | None) -> None:
        for each in self.coming:
            each.started(workload)
            self._choose_again(each, workload)

    def stopped(self, workload: WorkloadInfo) -> None:
        self._budget.earn_a_finish()
        for each in self.coming:
            each.stopped(workload)
            self._choose_again(each, workload)

    def due_at(self) -> float:
        return min(self._reset_at, self._choose_at)

    def run(self) -> None:
        now = self.cache.now
        if now >= self._reset_at:
            self._reset(now)
        elif now < self._choose_at:
            return
        self._choose_nodes(now)

    def _reset_soon(self) -> None:
        if self.coming:
            self._reset_at = 0.0

    def _choose_again(self, reservation: ReservationInfo, workload: WorkloadInfo) -> None:
        """What an owner frees must be kept at once. The search for better nodes waits until it is affordable."""
        if reservation.floats:
            self._choose_at = min(self._choose_at, 0.0 if reservation.owns(workload) else self._budget.affordable_at)

    def _reset(self, now: float) -> None:
        self.version += 1
        self.demands += 1
        for each in self._all.values():
            each.waiting_owners = {}
            each.reset(now)
        coming = (each for each in self._all.values() if each.window.start < math.inf)
        self.coming = sorted(coming, key=lambda each: (each.window, each.name))
        moments = (at for each in self.coming for at in (each.wanted_from, *each.window) if at > now)
        self._reset_at = min(moments, default=math.inf)
        self._owned, self._owners = Counter(), {}
        for queue in self.cache.catalog.queues.values():
            for eq_class in self.pending.queues[queue].classes.values():
                eq_class.forget_shortfalls()
                for workload in eq_class.workloads() if any(each.queue is queue for each in self.coming) else ():
                    self.queued(workload)
            self.events.cluster(ClusterEvent.LIMITS_RESET, queue)

    def _choose_nodes(self, now: float) -> None:
        self._choose_at = math.inf
        settled = [each for each in self.coming if not each.floats]
        for each in [each for each in self.coming if each.floats]:
            before = {node: node.limits[each.bit] for node in each.nodes}
            self._budget.spend(_STEPS_A_NODE * each.choose_nodes(settled), now)
            settled.append(each)
            if eased := [node for node, limit in before.items() if node.limits.get(each.bit) != limit]:
                self.events.cluster(ClusterEvent.NODES_FREED, nodes=eased)
            self.version += bool(eased) or before.keys() != each.nodes.keys()


def _key(eq_class: EquivalenceClass) -> Hashable:
    """This stays the same when the only workload of a class is reordered, which makes the class anew."""
    return eq_class.queue, eq_class.pod_sets, eq_class.priority
