"""Which jobs of one ClusterQueue may have a hold: the overdue, the urgent, the first in line, and a backlog's head."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import chain, islice

from vez.engine.cache.policy import PolicySettings
from vez.engine.cache.queues import ClusterQueueInfo
from vez.engine.cache.workload import WorkloadInfo
from vez.engine.plugins.estimates import Estimate
from vez.engine.plugins.teams import Team
from vez.engine.queue.pending import PendingWorkloads
from vez.engine.types.spec import PodSetSpec

_MOST_PASSED = 1000
"""How many newer jobs are passed over in the search for the first in line that has waited for `firstAfter`."""
_STARVED = 16
"""A job is starved once it has waited so many times as long as it is likely to run."""

Waiting = tuple[float, int, WorkloadInfo]
"""Sorts by the length of the wait, the longest first."""


class Ground(IntEnum):
    """Why a job may have a hold. Within a priority, holds are planned in this order."""

    OVERDUE = 0
    URGENT = 1
    HIGH_PRIORITY = 2
    BACKLOG = 3
    FIRST_IN_LINE = 4

    @property
    def in_turn(self) -> bool:
        """If not, the job passes other teams, which only a team with some lead left may do."""
        return self in (Ground.HIGH_PRIORITY, Ground.FIRST_IN_LINE)


@dataclass
class QueueChoice:
    """One choice, made once."""

    queue: ClusterQueueInfo
    policy: PolicySettings
    now: float
    pending: PendingWorkloads
    teams: Mapping[WorkloadInfo, Team | None]
    estimates: Mapping[WorkloadInfo, Estimate]
    kept: dict[WorkloadInfo, Ground]
    """The jobs whose holds are not given up. Each goes before the others on its ground."""
    look_again_after: float
    """How soon to see whether another job is first in line."""

    chosen: dict[WorkloadInfo, Ground] = field(default_factory=dict)
    asked: set[Team] = field(default_factory=set)
    """The teams on whose lead the choice rests."""
    valid_until: float = math.inf
    _can_ever_fit: dict[tuple[PodSetSpec, ...], bool] = field(default_factory=dict)

    def make(
        self,
        waiting: Mapping[int, list[Waiting]],
        urgent: Iterable[WorkloadInfo],
        is_high: Callable[[WorkloadInfo], bool],
        ordinary_from: float,
    ) -> None:
        """Ordinary jobs get holds only from that time on. With those for high priorities, too much would be idle."""
        levels = sorted(waiting.items(), reverse=True)
        for priority, level in levels:
            self._take(Ground.OVERDUE, priority, self._may_lead(self._overdue(level)), 1)
        self._take(Ground.URGENT, None, self._may_lead(urgent), self.policy.spec.deadlines.max_holds)
        left = self.policy.spec.holds.max
        for priority, level in levels:
            spare = max(left, 0)
            if is_high(level[0][2]):
                left -= self._take(Ground.HIGH_PRIORITY, priority, self.pending.in_order(self.queue, priority), spare)
            elif self.now < ordinary_from:
                self.valid_until = min(self.valid_until, ordinary_from)
            else:
                left -= self._take(Ground.FIRST_IN_LINE, priority, self._waited_long(level), min(spare, 1))
                self._take(Ground.BACKLOG, priority, self._may_lead(self._backlogs(priority)), min(spare, 1))

    def _take(self, ground: Ground, priority: int | None, workloads: Iterable[WorkloadInfo], most: int) -> int:
        """Choose the kept, and others up to `most` in all. Returns how many, with those chosen on earlier grounds."""
        alike = (each for each, its in self.kept.items() if its is ground or (its.in_turn and ground.in_turn))
        kept = [each for each in alike if priority in (None, each.priority)]
        others = (each for each in workloads if each not in kept and not (ground.in_turn and each in self.chosen))
        found = list(islice(filter(self._is_eligible, chain(kept, others)), max(most, len(kept))))
        for each in found:
            self.chosen.setdefault(each, ground)
        return len(found)

    def _is_eligible(self, workload: WorkloadInfo) -> bool:
        if (pod_sets := workload.spec.pod_sets) not in self._can_ever_fit:
            self._can_ever_fit[pod_sets] = self.pending.least_demand(workload).could_ever_fit()
        head = self.pending.queues[self.queue].head() if self.queue.strict else None
        return self._can_ever_fit[pod_sets] and (not self.queue.strict or bool(head and head.first() is workload))

    def _may_lead(self, workloads: Iterable[WorkloadInfo]) -> Iterator[WorkloadInfo]:
        for workload in workloads:
            if team := self.teams[workload]:
                self.asked.add(team)
                if team.may_lead:
                    yield workload

    def _overdue(self, level: list[Waiting]) -> Iterator[WorkloadInfo]:
        for since, _, workload in level:
            if (overdue_at := since + self.policy.hold_after) > self.now:
                self.valid_until = min(self.valid_until, overdue_at)
                return
            yield workload

    def _waited_long(self, level: list[Waiting]) -> Iterator[WorkloadInfo]:
        """The jobs of one priority that have waited for `firstAfter`, in the order of the queue.

        Without a hold, a large job that needs minutes would wait for days while small ones take each node that frees.
        """
        (since, _, oldest), min_wait = level[0], self.policy.hold_first_after
        self.valid_until = min(self.valid_until, max(since + min_wait, self.now + self.look_again_after))
        if since + min_wait <= self.now:
            in_line = islice(self.pending.in_order(self.queue, oldest.priority), _MOST_PASSED)
            yield from (each for each in in_line if each.waits_from + min_wait <= self.now)

    def _backlogs(self, priority: int) -> Iterator[WorkloadInfo]:
        """The first of each team's jobs of one shape, if it is starved. The most waiting in all comes first.

        One hold starts them all, since each leaves its nodes to the next.
        """
        classes = (each for each in self.pending.queues[self.queue].classes.values() if each.priority == priority)
        waits = []
        for lane in (lane for each in classes for lane in each.lanes.values() if len(lane.entries) > 1):
            first = lane.entries[0][1]
            waited = self.now - first.waits_from
            if waited >= max(self.policy.hold_first_after, _STARVED * self.estimates[first].likely):
                waits.append((len(lane.entries) * waited, first.arrival, first))
        yield from (each for *_, each in sorted(waits, reverse=True))
