"""Which waiting jobs may have a hold: the overdue, the urgent, the first in line, and the head of a backlog."""

import math
from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator, Mapping
from enum import IntEnum
from itertools import islice

from vez.engine.cache.policy import PolicySettings
from vez.engine.cache.queues import ClusterQueueInfo
from vez.engine.cache.workload import WorkloadInfo
from vez.engine.plugins.estimates import Estimate
from vez.engine.plugins.holds.hold import MAX_HOLDS
from vez.engine.plugins.teams import Team, Teams
from vez.engine.queue.pending import PendingWorkloads
from vez.engine.types.spec import BOOSTED, PodSetSpec

_LOOKS = 2
"""How often within `firstAfter` a queue is searched for its first in line. A quiet one is searched ever less often."""
_MOST_PASSED = 1000
"""How many newer jobs are passed over in that search."""
_STARVED = 4
"""A job is starved once it has waited so many times as long as it is likely to run."""


class Ground(IntEnum):
    """Why a job may have a hold. Within a priority, holds are planned in this order."""

    OVERDUE = 0
    URGENT = 1
    HIGH_PRIORITY = 2
    BACKLOG = 3
    FIRST_IN_LINE = 4

    @property
    def out_of_turn(self) -> bool:
        """Whether the job passes other teams, which only a team with some lead left may do."""
        return self not in _IN_TURN


_Choice = tuple[int, bool, int, int, WorkloadInfo]
"""Sorts by priority, then the kept first, then by place among its own queue's choices, then by arrival."""
_Urgent = tuple[int, bool, float, int, WorkloadInfo]
"""Sorts by priority, then those that are still in time first, then by latest start, then by arrival."""
_Waiting = tuple[float, int, WorkloadInfo]
"""Sorts by the length of the wait, the longest first."""


class HoldCandidates:
    """Each queue chooses its own candidates, and chooses again only when something has happened to it."""

    def __init__(self, pending: PendingWorkloads, teams: Teams, estimates: Mapping[WorkloadInfo, Estimate]) -> None:
        self.due = math.inf
        """When the choice may next change."""
        self.grounds: dict[WorkloadInfo, Ground] = {}
        """For each candidate."""
        self.kept: set[WorkloadInfo] = set()
        """The candidates whose holds are not given up any more, whoever comes to be first in line."""
        self._pending = pending
        self._teams = teams
        self._estimates = estimates
        self._waiting: dict[ClusterQueueInfo, dict[int, list[_Waiting]]] = {}
        """Each queue's workloads of each priority, sorted."""
        self._entries: dict[WorkloadInfo, _Waiting] = {}
        self._chosen: dict[ClusterQueueInfo, dict[WorkloadInfo, _Choice]] = {}
        self._urgent: dict[ClusterQueueInfo, list[_Urgent]] = {}
        """Each queue's urgent workloads, sorted. Some may be waiting for their not-before, outside the queue."""
        self._urgency: dict[WorkloadInfo, _Urgent] = {}
        self._all_choices: list[_Choice] = []
        """The choices of all queues, sorted."""
        self._due: dict[ClusterQueueInfo, float] = {}
        self._stirred: dict[ClusterQueueInfo, float] = {}
        """When a job last joined each queue, or ended in it."""
        self._asked: dict[ClusterQueueInfo, set[Team]] = {}
        """For each queue, the teams on whose lead its choice rests."""
        self._priorities: dict[int, int] = {}
        """How many workloads of each priority run or wait."""

    def count(self, priority: int, sign: int) -> None:
        """Count a workload's priority as present or gone. A Boost is no sign that the fleet has high priorities."""
        if priority == BOOSTED:
            return
        if priority not in self._priorities and priority < min(self._priorities, default=priority):
            self.reconsider()
        self._priorities[priority] = self._priorities.get(priority, 0) + sign
        if not self._priorities[priority]:
            del self._priorities[priority]

    def add(self, workload: WorkloadInfo, now: float) -> None:
        if (queue := workload.local.queue) and (policy := queue.policy) and policy.spec.holds.enabled:
            entry = self._entries[workload] = workload.waits_from, workload.arrival, workload
            insort(self._waiting.setdefault(queue, {}).setdefault(workload.priority, []), entry)
            self._revisit(queue, workload.waits_from + min(policy.hold_first_after, policy.hold_after))
            self._stirred[queue] = now
            self.reordered(workload)

    def reordered(self, workload: WorkloadInfo) -> None:
        queue = workload.local.queue
        if queue and queue in self._waiting and (queue.strict or self.has_high_priority(workload)):
            self._revisit(queue, 0.0)

    def set_urgency(self, workload: WorkloadInfo, queue: ClusterQueueInfo, urgency: tuple[bool, float] | None) -> None:
        entry = (-workload.priority, *urgency, workload.arrival, workload) if urgency else None
        if entry == self._urgency.get(workload):
            return
        urgent = self._urgent.setdefault(queue, [])
        if before := self._urgency.pop(workload, None):
            del urgent[bisect_left(urgent, before)]
        if entry:
            self._urgency[workload] = entry
            insort(urgent, entry)
        elif not urgent:
            del self._urgent[queue]
        self._revisit(queue, 0.0)

    def remove(self, workload: WorkloadInfo, queue: ClusterQueueInfo) -> None:
        self.set_urgency(workload, queue, None)
        self.kept.discard(workload)
        if chosen := self._chosen.get(queue, {}).pop(workload, None):
            del self._all_choices[bisect_left(self._all_choices, chosen)], self.grounds[workload]
            self._revisit(queue, 0.0)
        if entry := self._entries.pop(workload, None):
            levels = self._waiting[queue]
            del levels[workload.priority][bisect_left(levels[workload.priority], entry)]
            if not levels[workload.priority]:
                del levels[workload.priority]
            if queue.strict:
                self._revisit(queue, 0.0)

    def stir(self, queue: ClusterQueueInfo, now: float) -> None:
        """Another job may soon be first in line."""
        if queue.policy and queue in self._waiting:
            self._stirred[queue] = now
            self._revisit(queue, now + max(queue.policy.hold_first_after / _LOOKS, 1.0))

    def confirm(self, workload: WorkloadInfo, queue: ClusterQueueInfo) -> None:
        """A held job may be about to start. Unless its hold is kept, it must still be first in line for that."""
        if workload not in self.kept and self.grounds.get(workload) in _IN_TURN:
            self._revisit(queue, 0.0)

    def reconsider(self) -> None:
        for queue in self._waiting | self._urgent:
            self._revisit(queue, 0.0)

    def reconsider_for(self, team: Team) -> None:
        """The team has gained or lost the right to go ahead."""
        for queue, teams in self._asked.items():
            if team in teams:
                self._revisit(queue, 0.0)

    def of(self, queue: ClusterQueueInfo) -> Iterable[WorkloadInfo]:
        return self._chosen.get(queue, ())

    def is_out_of_turn(self, workload: WorkloadInfo) -> bool:
        return workload in self.grounds and self.grounds[workload].out_of_turn

    def has_high_priority(self, workload: WorkloadInfo) -> bool:
        """A priority is high from `minPriority` up. Without that setting, it is high if any workload has a lower."""
        policy = queue.policy if (queue := workload.local.queue) else None
        least = policy.spec.holds.min_priority if policy else math.inf
        if least is None:
            return workload.priority > min(self._priorities, default=math.inf)
        return workload.priority >= least

    def choose(self, now: float) -> dict[WorkloadInfo, Ground]:
        """The candidates, in the order in which they are to be planned for."""
        if now >= self.due:
            for queue in [queue for queue, due in self._due.items() if due <= now]:
                del self._due[queue]
                self._asked.pop(queue, None)
                if not self._waiting.get(queue):
                    self._waiting.pop(queue, None)
                    self._stirred.pop(queue, None)
                self._set_choice(queue, self._choose_in(queue, queue.policy, now) if queue.policy else {})
            self.due = min(self._due.values(), default=math.inf)
        return {each: self.grounds[each] for *_, each in self._all_choices[:MAX_HOLDS]}

    def _set_choice(self, queue: ClusterQueueInfo, chosen: dict[WorkloadInfo, Ground]) -> None:
        for workload, choice in self._chosen.pop(queue, {}).items():
            del self._all_choices[bisect_left(self._all_choices, choice)], self.grounds[workload]
            if workload not in chosen:
                self.kept.discard(workload)
        self.grounds |= chosen
        for index, each in enumerate(sorted(chosen, key=lambda each: (-each.priority, chosen[each]))):
            choice = -each.priority, each not in self.kept, index, each.arrival, each
            self._chosen.setdefault(queue, {})[each] = choice
            insort(self._all_choices, choice)

    def _revisit(self, queue: ClusterQueueInfo, at: float) -> None:
        self._due[queue] = min(at, self._due.get(queue, at))
        self.due = min(at, self.due)

    def _choose_in(self, queue: ClusterQueueInfo, policy: PolicySettings, now: float) -> dict[WorkloadInfo, Ground]:
        chosen: dict[WorkloadInfo, Ground] = {}
        can_ever_fit: dict[tuple[PodSetSpec, ...], bool] = {}
        head = self._pending.queues[queue].head() if queue.strict else None

        def take(ground: Ground, workloads: Iterable[WorkloadInfo], most: int) -> int:
            """Choose up to so many on this ground. Returns how many were taken, now or on an earlier ground."""
            found = list(islice(filter(eligible, workloads), max(0, most)))
            for each in found:
                chosen.setdefault(each, ground)
            return len(found)

        def eligible(workload: WorkloadInfo) -> bool:
            pod_sets = workload.spec.pod_sets
            if pod_sets not in can_ever_fit:
                can_ever_fit[pod_sets] = self._pending.least_demand(workload).could_ever_fit()
            return can_ever_fit[pod_sets] and (not queue.strict or (head is not None and head.first() is workload))

        def kept_first(
            others: Iterable[WorkloadInfo], priority: int | None, *grounds: Ground
        ) -> Iterator[WorkloadInfo]:
            kept = [each for each in self._chosen.get(queue, ()) if each in self.kept and self.grounds[each] in grounds]
            yield from (each for each in kept if priority in (None, each.priority))
            yield from (each for each in others if each not in kept)

        levels = sorted(self._waiting.get(queue, {}).items(), reverse=True)
        for priority, waiting in levels:
            overdue = self._may_lead(queue, self._overdue(queue, policy, waiting, now))
            take(Ground.OVERDUE, kept_first(overdue, priority, Ground.OVERDUE), 1)
        urgent = self._may_lead(queue, (each for *_, each in self._urgent.get(queue, ())))
        take(Ground.URGENT, kept_first(urgent, None, Ground.URGENT), policy.spec.deadlines.max_holds)
        left = policy.spec.holds.max
        for priority, waiting in levels:
            high = self.has_high_priority(waiting[0][2])
            line = self._pending.in_order(queue, priority) if high else self._waited_long(queue, policy, waiting, now)
            line = kept_first((each for each in line if each not in chosen), priority, *_IN_TURN)
            has_kept = any(each.priority == priority and each in self.kept for each in self._chosen.get(queue, ()))
            most = left if high else min(left, 1)
            left -= take(Ground.HIGH_PRIORITY if high else Ground.FIRST_IN_LINE, line, max(most, has_kept))
            if most and not high:
                backlog = self._may_lead(queue, self._backlogs(queue, policy, priority, now))
                take(Ground.BACKLOG, kept_first(backlog, priority, Ground.BACKLOG), 1)
        return chosen

    def _backlogs(
        self, queue: ClusterQueueInfo, policy: PolicySettings, priority: int, now: float
    ) -> Iterator[WorkloadInfo]:
        """The first of each team's jobs of one shape, if it is starved. The most waiting in all comes first.

        One hold starts them all, since each leaves its nodes to the next.
        """
        classes = (each for each in self._pending.queues[queue].classes.values() if each.priority == priority)
        waits = []
        for lane in (lane for each in classes for lane in each.lanes.values() if len(lane.entries) > 1):
            first = lane.entries[0][1]
            waited = now - first.waits_from
            if waited >= max(policy.hold_first_after, _STARVED * self._estimates[first].likely):
                waits.append((len(lane.entries) * waited, first.arrival, first))
        yield from (each for *_, each in sorted(waits, reverse=True))

    def _may_lead(self, queue: ClusterQueueInfo, workloads: Iterable[WorkloadInfo]) -> Iterator[WorkloadInfo]:
        for workload in workloads:
            if team := self._teams.of[workload]:
                self._asked.setdefault(queue, set()).add(team)
                if team.may_lead:
                    yield workload

    def _overdue(
        self, queue: ClusterQueueInfo, policy: PolicySettings, waiting: list[_Waiting], now: float
    ) -> Iterator[WorkloadInfo]:
        for since, _, workload in waiting:
            if since + policy.hold_after > now:
                self._revisit(queue, since + policy.hold_after)
                return
            yield workload

    def _waited_long(
        self, queue: ClusterQueueInfo, policy: PolicySettings, waiting: list[_Waiting], now: float
    ) -> Iterator[WorkloadInfo]:
        """The jobs of one priority that have waited for `firstAfter`, in the order of the queue.

        Without a hold, a large job that needs minutes would wait for days while small ones take each node that frees.
        """
        (since, _, oldest), min_wait = waiting[0], policy.hold_first_after
        quiet = now - self._stirred.get(queue, now)
        self._revisit(queue, max(since + min_wait, now + max(min_wait / _LOOKS, quiet / 2, 1.0)))
        if since + min_wait <= now:
            in_line = islice(self._pending.in_order(queue, oldest.priority), _MOST_PASSED)
            yield from (each for each in in_line if each.waits_from + min_wait <= now)


_IN_TURN = Ground.HIGH_PRIORITY, Ground.FIRST_IN_LINE
