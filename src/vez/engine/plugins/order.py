"""The order of a queue: boosted jobs first, and then by priority.

Within a priority, under a Policy, the team that has used least goes first. What a job declares orders it only within
its team: urgent jobs first, and then the least work, which is GPUs times likely duration, halved as the job waits.
Urgent and short jobs go ahead of lighter teams too, but only while their team's lead lasts. See `teams`.
"""

import math
from dataclasses import dataclass, field

from vez.engine.admission.nomination import Nomination
from vez.engine.cache.policy import PolicySettings
from vez.engine.cache.queues import ClusterQueueInfo, Place, Rank, UsageAccount
from vez.engine.cache.workload import WorkloadInfo
from vez.engine.framework import PreviousRun, QueueSort
from vez.engine.plugins.base import BasePlugin, Handle
from vez.engine.plugins.deadlines import DeadlineGate
from vez.engine.plugins.estimates import Estimate, likeness
from vez.engine.plugins.priorities import Priorities
from vez.engine.plugins.teams import Team, Teams, place_of
from vez.engine.queue.pending import Position
from vez.engine.types.checking import same
from vez.engine.types.spec import BOOSTED, WorkloadRequest
from vez.engine.types.states import WorkloadEvent

_LONG_AGO = 1e12
"""Subtracted from a time, this puts it before any that a clock shows."""
_ACCRUAL_SECONDS = 300.0
_SECONDS_PER_REORDERED_JOB = 0.01
"""An estimate stands this long for each job that shares it, so that a long queue is not sorted at every finish."""


class _BoostedAccount(UsageAccount):
    """The workloads with a Boost go before all others, whatever anybody has used."""

    def rank(self, priority: int, place: Place) -> Rank:
        return -math.inf, *place


@dataclass(slots=True)
class _SimilarJobs:
    """One team's similar pending jobs of one priority. They share an estimate, and keep their order."""

    key: tuple[str, Team | None, int]
    estimate: Estimate
    waiting: dict[WorkloadInfo, None] = field(default_factory=dict)
    settled_until: float = 0.0


class PolicyOrder(BasePlugin, QueueSort):
    """Without a Policy, and in a StrictFIFO queue, the order is Kueue's apart from Boosts."""

    def __init__(self, handle: Handle, priorities: Priorities, teams: Teams, deadlines: DeadlineGate) -> None:
        super().__init__(handle)
        self._priorities = priorities
        self._teams = teams
        self._deadlines = deadlines
        self._lateness = deadlines.lateness
        self._estimates = deadlines.lateness.estimates
        self._boosted = _BoostedAccount()
        self._groups: dict[tuple[str, Team | None, int], _SimilarJobs] = {}
        self._group_of: dict[WorkloadInfo, _SimilarJobs] = {}
        self._places: dict[WorkloadInfo, float] = {}
        """Each pending job's place in its team, if it is not urgent."""
        self._owed_a_restart: set[WorkloadInfo] = set()
        """The interruptible jobs that were preempted, and have not started since."""
        self._policies: dict[WorkloadInfo, PolicySettings | None] = {}
        """The Policy under which each pending or running workload was queued or started."""
        self._accrue_at = 0.0
        self.events.on_workload(self._reorder_similar, WorkloadEvent.FINISHED)
        self.events.on_workload(self._owed_a_restart.discard, WorkloadEvent.REMOVED)

    def priority(self, spec: WorkloadRequest, queue: ClusterQueueInfo | None) -> int:
        return self._priorities.priority(spec, under_policy=bool(queue and queue.policy))

    def position(self, workload: WorkloadInfo) -> Position:
        """Urgent jobs that are in time go by their latest start. Those that only may yet be in time follow them."""
        if workload not in self._group_of:
            self._join(workload)
        urgent, team = self._deadlines.is_urgent(workload), self._reordering_team(workload)
        if workload.priority == BOOSTED:
            return Position(self._boosted, (workload.spec.created, workload.arrival))
        if urgent and (team or self._deadlines.may_lead(workload)):
            latest_start = self._lateness.latest_start(workload)
            place = latest_start - _LONG_AGO * (1 if latest_start < self.cache.now else 2)
            return Position(team or workload.local, (place, workload.arrival))
        return Position(team, (self._places[workload], workload.arrival)) if team else super().position(workload)

    def due(self, workload: WorkloadInfo) -> float:
        urgent = workload in self._lateness.urgent and self._deadlines.may_lead(workload)
        return self._lateness.latest_start(workload) if urgent else math.inf

    def is_current(self, workload: WorkloadInfo) -> bool:
        queue = workload.queue
        assert queue
        if workload.holds_quota or self._policies[workload] is not queue.policy:
            return self._policies[workload] is queue.policy
        account = self.pending.position_of(workload).account
        by_team = account is self._boosted or (account is not workload.local) == bool(self._reordering_team(workload))
        return by_team and not (workload in self._lateness.urgent and queue.strict)

    def dequeued(self, workload: WorkloadInfo) -> None:
        group = self._group_of.pop(workload)
        del group.waiting[workload], self._policies[workload]
        self._places.pop(workload, None)
        if not group.waiting:
            del self._groups[group.key]
        if team := self._teams.of[workload]:
            del team.waiting[workload]

    def committing(self, nomination: Nomination) -> None:
        """A preemptor comes here twice, and has gone ahead if it did so either time."""
        workload, teams = nomination.workload, self._teams
        self._owed_a_restart.update(each for each in nomination.victims if each.spec.timing.interruptible)
        if not nomination.attempt.claimant:
            teams.ahead.discard(workload)
        team = teams.of[workload]
        if team and self.goes_ahead(workload) and teams.has_rival(team, nomination.queue.root, lighter=True):
            teams.ahead.add(workload)

    def goes_ahead(self, workload: WorkloadInfo) -> bool:
        """Whether a pending workload need not wait for its team's turn: it is short, urgent or overdue."""
        team = self._teams.of[workload]
        if team and team.may_lead and self._places.get(workload, math.inf) <= team.ahead_up_to:
            return True
        return self.due(workload) < math.inf or self._deadlines.candidates.is_out_of_turn(workload)

    def started(self, workload: WorkloadInfo, previous: PreviousRun | None) -> None:
        """The restart after each preemption of an interruptible job is free, so marking it costs its team nothing."""
        self._policies[workload] = workload.allocation.queue.policy
        if team := self._teams.assign(workload):
            free = 0.0
            if workload in self._owed_a_restart and not previous:
                self._owed_a_restart.remove(workload)
                free = team.policy.restart_time
            self._teams.count_running(team, workload.size, workload in self._teams.ahead, free)

    def stopped(self, workload: WorkloadInfo) -> None:
        del self._policies[workload]
        if team := self._teams.of[workload]:
            self._teams.count_running(team, -workload.size, workload in self._teams.ahead)

    def advance(self, now: float) -> None:
        """This sets no timer: usage is brought up to date when the engine has something to do anyway."""
        if now >= self._accrue_at:
            self._accrue_at = now + _ACCRUAL_SECONDS
            self._follow(self._teams.accrue_all())

    def is_outdated(self) -> bool:
        return bool(self._teams.changed)

    def refresh(self) -> None:
        self._follow(self._teams.settle())

    def check(self) -> None:
        running = [each for each in self.cache.workloads.values() if each.holds_quota]
        for (_, name), team in self._teams.all.items():
            own = [each for each in running if self._teams.of[each] is team]
            same(f"GPUs of team {name}", team.running, sum(each.size for each in own))
            ahead = sum(each.size for each in own if each in self._teams.ahead)
            same(f"GPUs that team {name} took ahead", team.running_ahead, ahead)

    def _follow(self, teams: list[Team]) -> None:
        """These teams have gained or lost the right to go ahead."""
        for team in teams:
            self._deadlines.candidates.reconsider_for(team)
            if not team.policy.spec.order.enabled:
                for workload in [each for each in team.waiting if each in self._lateness.urgent]:
                    self._deadlines.reassess(workload)

    def _reordering_team(self, workload: WorkloadInfo) -> Team | None:
        """The workload's team, if its queue has the Policy's order."""
        queue = workload.local.queue
        reorders = queue and queue.policy and queue.policy.spec.order.enabled and not queue.strict
        return self._teams.of[workload] if reorders else None

    def _join(self, workload: WorkloadInfo) -> None:
        assert workload.local.queue
        self._policies[workload] = workload.local.queue.policy
        if team := self._teams.assign(workload):
            team.waiting[workload] = None
        key = likeness(workload), team, workload.priority
        if key not in self._groups:
            self._groups[key] = _SimilarJobs(key, self._estimates.whole(workload))
        group = self._group_of[workload] = self._groups[key]
        group.waiting[workload] = None
        self._place(workload, group)

    def _place(self, workload: WorkloadInfo, group: _SimilarJobs) -> None:
        estimate = self._estimates.of[workload] = self._estimates.remaining(workload, group.estimate)
        if team := self._reordering_team(workload):
            self._places[workload] = place_of(workload.size * estimate.likely, workload.waits_from, team.policy)

    def _reorder_similar(self, finished: WorkloadInfo) -> None:
        """A job's end changes the estimate of the similar jobs that wait, and so their places."""
        now = self.cache.now
        group = self._groups.get((likeness(finished), self._teams.of[finished], finished.priority))
        if group and now >= group.settled_until and not finished.spec.timing.endless:
            group.settled_until = now + _SECONDS_PER_REORDERED_JOB * len(group.waiting)
            group.estimate = self._estimates.whole(finished)
            for workload in group.waiting if self._teams.of[finished] else ():
                self.pending.remove(workload)
                self._place(workload, group)
                self.pending.add(workload, self.position(workload))
                self.events.workload(WorkloadEvent.REORDERED, workload)
