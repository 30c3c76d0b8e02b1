"""When each running job is expected to end, and so when each node will have room for a pod of some shape."""

import math
from bisect import bisect_left, insort
from collections.abc import Iterator
from itertools import chain, compress, count, repeat
from operator import attrgetter, is_
from typing import Any

from vez.engine.cache.capacity import DomainCapacity
from vez.engine.cache.nodes import NodeInfo, Vector, add
from vez.engine.cache.workload import WorkloadInfo
from vez.engine.framework import PreviousRun
from vez.engine.plugins.base import BasePlugin, Handle
from vez.engine.plugins.estimates import Estimates
from vez.engine.types.checking import same
from vez.engine.types.states import WorkloadEvent
from vez.engine.types.timers import Timers

_SOONEST_REVISION = 60.0

Opening = tuple[float, int]
"""When there will be room for one more pod, and on which leaf. The time is 0 if there is room now."""


class ExpectedEnds(BasePlugin):
    def __init__(self, handle: Handle, estimates: Estimates) -> None:
        super().__init__(handle)
        self.estimates = estimates.of
        self.of: dict[WorkloadInfo, float] = {}
        """The expected end of each workload's current or last run. Infinite for a service."""
        self.lent_until: dict[WorkloadInfo, float] = {}
        """If the run was backfilled into kept GPUs on its own word, when they are needed back. Otherwise infinite."""
        self.due_back: dict[WorkloadInfo, float] = {}
        """The running workloads that a held job may evict from some time on. Plans count on their ending by then."""
        self.soonest_first: list[tuple[float, int, WorkloadInfo]] = []
        """The running workloads that will end."""
        self.running: dict[str, WorkloadInfo] = {}
        self._revisions = Timers[str]()
        """When each end is worked out again. These timers wake nothing: they are read when a plan is made."""
        self.events.on_workload(self._forget, WorkloadEvent.REMOVED)
        self.events.on_workload(lambda workload: self.due_back.pop(workload, None), WorkloadEvent.RELEASED)

    def started(self, workload: WorkloadInfo, previous: PreviousRun | None) -> None:
        """GPUs that were lent to a job are still due back after any edit to it."""
        self.running[workload.key] = workload
        self._expect(workload)
        if previous is None:
            self.lent_until[workload] = math.inf

    def stopped(self, workload: WorkloadInfo) -> None:
        del self.running[workload.key]
        self._withdraw(workload)

    def check(self) -> None:
        running = (each for each in self.cache.workloads.values() if each.holds_quota and self.of[each] < math.inf)
        same("ends", self.soonest_first, sorted((self.of[each], each.admission_order, each) for each in running))

    def lend(self, workload: WorkloadInfo, until: float) -> None:
        """A job that vez let in on its own prediction has broken no word by staying."""
        if self.estimates[workload].stated:
            self.lent_until[workload] = min(self.lent_until[workload], until)

    def set_due_back(self, workload: WorkloadInfo, at: float | None) -> None:
        if at is None:
            del self.due_back[workload]
        else:
            self.due_back[workload] = at
        if at is None or at < self.of[workload]:
            self._withdraw(workload)
            self._expect(workload)

    def revise(self, now: float) -> None:
        """Give more time to the jobs that should have ended, and to those that have outlasted some of their likes."""
        for workload in map(self.running.__getitem__, self._revisions.take_due(now)):
            self._withdraw(workload)
            self._expect(workload)

    def latest_first(self, until: float) -> Iterator[tuple[float, WorkloadInfo]]:
        """The ends up to that time."""
        for index in reversed(range(bisect_left(self.soonest_first, (until, math.inf)))):
            yield self.soonest_first[index][::2]

    def occupants(self, node: NodeInfo) -> list[WorkloadInfo]:
        """The workloads on a node. The first to end comes first."""
        return sorted(filter(None, map(self.running.get, node.allocated)), key=self.of.__getitem__)

    def openings(self, room: DomainCapacity) -> list[Opening]:
        """The openings for the pods that `room` counts in the `EMPTY` view, in no order.

        Most nodes' openings are known from the last plan, so they are gathered without a loop in Python.
        """
        nodes = room.tree.nodes
        known: list[Any] = list(map(dict.get, map(attrgetter("memo"), nodes), repeat(room)))
        for leaf in compress(count(), map(is_, known, repeat(None))):
            known[leaf] = nodes[leaf].memo[room] = self._openings_on(nodes[leaf], leaf, room)
        return list(chain.from_iterable(known))

    def spare_after(self, node: NodeInfo, needed: Vector) -> Vector:
        """What the node has left over once just enough of its occupants have ended to make room for `needed`."""
        spare = dict(node.capacity)
        add(spare, needed.items(), -1)
        for vector in node.allocated.values():
            add(spare, vector.items(), -1)
        for occupant in self.occupants(node):
            if all(spare[resource] >= 0 for resource in needed):
                break
            add(spare, node.allocated[occupant.key].items())
        return spare

    def _openings_on(self, node: NodeInfo, leaf: int, room: DomainCapacity) -> list[Opening]:
        """Work backwards from the empty node: each occupant, the last to end first, takes its room again."""
        if not (pods := room.counts(room.tree.bottom)[leaf]):
            return []
        openings: list[Opening] = []
        free = dict(node.capacity)
        for occupant in reversed(self.occupants(node)):
            add(free, node.allocated[occupant.key].items(), -1)
            before = max(0, min(free.get(resource, 0) // amount for resource, amount in room.shape.amounts))
            if self.of[occupant] < math.inf:
                openings += [(self.of[occupant], leaf)] * (pods - before)
            pods = before
        return openings + [(0.0, leaf)] * pods

    def _expect(self, workload: WorkloadInfo) -> None:
        now, estimate, due = self.cache.now, self.estimates[workload], self.due_back.get(workload, math.inf)
        ran = now - workload.admitted_at
        trusted = estimate.stated and ran < estimate.expected
        ends = workload.admitted_at + estimate.expected if trusted else now + estimate.expected_after(ran)
        ends = self.of[workload] = min(ends, due)
        if ends < math.inf:
            insort(self.soonest_first, (ends, workload.admission_order, workload))
        if ends < due:
            half_way = now + max((ends - now) / 2, _SOONEST_REVISION)
            self._revisions.set(workload.key, ends if trusted else min(ends, half_way))
        _forget_openings(workload)

    def _withdraw(self, workload: WorkloadInfo) -> None:
        if self.of[workload] < math.inf:
            del self.soonest_first[bisect_left(self.soonest_first, (self.of[workload], workload.admission_order))]
        self._revisions.cancel(workload.key)
        _forget_openings(workload)

    def _forget(self, workload: WorkloadInfo) -> None:
        self.of.pop(workload, None)
        self.lent_until.pop(workload, None)


def _forget_openings(workload: WorkloadInfo) -> None:
    for each in workload.allocation.nodes:
        each.node.memo.clear()
