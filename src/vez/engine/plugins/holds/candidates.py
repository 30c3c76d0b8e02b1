"""The waiting jobs of the whole fleet that may have a hold, and when each ClusterQueue must choose its own again."""

import math
from bisect import bisect_left, insort
from collections.abc import Iterable, Mapping

from vez.engine.cache.policy import PolicySettings
from vez.engine.cache.queues import ClusterQueueInfo
from vez.engine.cache.workload import WorkloadInfo
from vez.engine.plugins.estimates import Estimate
from vez.engine.plugins.holds.choice import Ground, QueueChoice, Waiting
from vez.engine.plugins.holds.hold import MAX_HOLDS
from vez.engine.plugins.teams import Team, Teams
from vez.engine.queue.pending import PendingWorkloads
from vez.engine.types.spec import BOOSTED

_LOOKS = 2
"""How often within `firstAfter` a queue is searched for its first in line. A quiet one is searched ever less often."""

_Choice = tuple[int, bool, int, int, WorkloadInfo]
"""Sorts by priority, then the kept first, then by place among its own queue's choices, then by arrival."""
_Urgent = tuple[int, bool, float, int, WorkloadInfo]
"""Sorts by priority, then those that are still in time first, then by latest start, then by arrival."""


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
        self._waiting: dict[ClusterQueueInfo, dict[int, list[Waiting]]] = {}
        """Each queue's workloads of each priority, sorted."""
        self._entries: dict[WorkloadInfo, Waiting] = {}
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
        self._gone: dict[int, float] = {}
        """When the last workload of each priority left. A priority is dropped from here once a higher one has left."""

    def count(self, priority: int, sign: int, now: float) -> None:
        """Count a workload's priority as present or gone. A Boost is no sign that the fleet has high priorities."""
        if priority == BOOSTED:
            return
        if priority not in self._priorities and priority < min(self._priorities, default=priority):
            self.reconsider()
        self._priorities[priority] = self._priorities.get(priority, 0) + sign
        if not self._priorities[priority]:
            del self._priorities[priority]
            self._gone = {higher: at for higher, at in self._gone.items() if higher > priority} | {priority: now}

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
        if workload not in self.kept and workload in self.grounds and self.grounds[workload].in_turn:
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
        return workload in self.grounds and not self.grounds[workload].in_turn

    def has_high_priority(self, workload: WorkloadInfo) -> bool:
        return self._is_high(workload.priority, queue.policy if (queue := workload.local.queue) else None)

    def _is_high(self, priority: float, policy: PolicySettings | None) -> bool:
        """A priority is high from `minPriority` up. Without that setting, it is high if any workload has a lower."""
        least = policy.spec.holds.min_priority if policy else math.inf
        return priority > min(self._priorities, default=math.inf) if least is None else priority >= least

    def _high_priorities_until(self, policy: PolicySettings, now: float) -> float:
        """Until when the fleet counts as one that uses high priorities, if no more such jobs come."""
        if self._is_high(max(self._priorities, default=-math.inf), policy):
            return now + policy.hold_after
        left = (at for priority, at in self._gone.items() if self._is_high(priority, policy))
        return max(left, default=-math.inf) + policy.hold_after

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
        kept = {each: self.grounds[each] for each in self.of(queue) if each in self.kept}
        pause = max(policy.hold_first_after / _LOOKS, (now - self._stirred.get(queue, now)) / 2, 1.0)
        choice = QueueChoice(queue, policy, now, self._pending, self._teams.of, self._estimates, kept, pause)
        urgent = (each for *_, each in self._urgent.get(queue, ()))
        choice.make(
            self._waiting.get(queue, {}), urgent, self.has_high_priority, self._high_priorities_until(policy, now)
        )
        if choice.asked:
            self._asked[queue] = choice.asked
        if choice.valid_until < math.inf:
            self._revisit(queue, choice.valid_until)
        return choice.chosen
