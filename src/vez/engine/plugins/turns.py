"""Jobs that can save their work take turns: one that has had its turn gives way to a job that needs the room more.

That is a job of its ClusterQueue with a higher priority, or one of its own priority that needs far less GPU time, is
about to miss its deadline, or is overdue. It gives way to another team only if that team would go first in the queue,
so marking a job never costs its team any of its share.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from vez.engine.cache.policy import PolicySettings
from vez.engine.cache.queues import ClusterQueueInfo
from vez.engine.cache.workload import WorkloadInfo
from vez.engine.framework import Interrupter, PreviousRun
from vez.engine.plugins.base import BasePlugin, Handle
from vez.engine.plugins.holds.budget import PlanningBudget
from vez.engine.plugins.holds.candidates import HoldCandidates
from vez.engine.plugins.holds.choice import Ground
from vez.engine.plugins.lateness import LatenessTracker
from vez.engine.plugins.order import PolicyOrder
from vez.engine.plugins.teams import HOUR, Teams, place_of
from vez.engine.preemption.search import Victims
from vez.engine.types.states import State
from vez.engine.types.timers import Timers

_FAR_LESS = math.log2(4)
"""A job needs far less GPU time than another if it needs a quarter. This is that as a difference between places."""
_LAST_SLACK = HOUR
"""An urgent job interrupts others once its slack is down to this."""
_LOOK_AGAIN = 300.0
_STEPS_A_TRY = 500


class _Running(NamedTuple):
    """What is left of an interruptible job."""

    seconds: float
    work: float
    """The logarithm of its GPU time, less the ageing from its past waits."""
    valid_until: float


class TurnTaking(BasePlugin, Interrupter):
    def __init__(
        self, handle: Handle, order: PolicyOrder, teams: Teams, lateness: LatenessTracker, candidates: HoldCandidates
    ) -> None:
        super().__init__(handle)
        self._order = order
        self._teams = teams
        self._lateness = lateness
        self._estimates = lateness.estimates.of
        self._candidates = candidates
        self._running: dict[ClusterQueueInfo, dict[WorkloadInfo, _Running]] = {}
        self._looks = Timers[ClusterQueueInfo]()
        self._look_at: dict[ClusterQueueInfo, float] = {}
        self._tried: dict[WorkloadInfo, float] = {}
        """The pending workloads that found nobody to interrupt, and when each tries again."""
        self._budget = PlanningBudget(most_saved=200_000)

    def started(self, workload: WorkloadInfo, previous: PreviousRun | None) -> None:
        if workload.turn < math.inf:
            queue = workload.allocation.queue
            self._running.setdefault(queue, {})[workload] = _Running(0.0, 0.0, -math.inf)
            if self.pending.queues[queue].classes:
                self._look(queue, workload.admitted_at + workload.turn)

    def stopped(self, workload: WorkloadInfo) -> None:
        self._budget.earn_a_finish()
        if workload in (running := self._running.get(workload.allocation.queue, {})):
            del running[workload]
            if not running:
                del self._running[workload.allocation.queue]

    def queued(self, workload: WorkloadInfo) -> None:
        if (queue := workload.local.queue) and queue in self._running:
            self._look(queue, self.cache.now)

    def dequeued(self, workload: WorkloadInfo) -> None:
        self._tried.pop(workload, None)

    def due_at(self) -> float:
        return max(self._looks.earliest(), self._budget.affordable_at) if self._look_at else math.inf

    def interruptions(self) -> Iterator[tuple[WorkloadInfo, Victims]]:
        """The caller stops at the first that succeeds, so a queue stays due until all of its jobs have had a try."""
        now = self.cache.now
        for queue in [queue for queue, at in self._look_at.items() if at <= now]:
            again = math.inf
            if queue.policy and queue in self._running and self.pending.queues[queue].classes and not queue.strict:
                givers, next_turn_ends = self._givers(queue, queue.policy)
                again = min(now + _LOOK_AGAIN, next_turn_ends)
                for workload in self._takers(queue) if givers else ():
                    if now < self._budget.affordable_at:
                        return
                    if (retry := self._tried.get(workload, now)) <= now:
                        retry = self._tried[workload] = min(now + _LOOK_AGAIN, next_turn_ends)
                        victims = self._victims(workload, givers, queue.policy)
                        self._budget.spend(len(givers) + _STEPS_A_TRY * bool(victims), now)
                        if victims:
                            yield workload, victims
                    again = min(again, retry)
            del self._look_at[queue]
            self._looks.cancel(queue)
            self._look(queue, again)

    def _look(self, queue: ClusterQueueInfo, at: float) -> None:
        if at < self._look_at.get(queue, math.inf):
            self._look_at[queue] = at
            self._looks.set(queue, at)

    def _takers(self, queue: ClusterQueueInfo) -> list[WorkloadInfo]:
        """Each team's first job of each shape, and the jobs that may have a hold, in the order of the queue."""
        classes = self.pending.queues[queue].classes.values()
        firsts = {lane.entries[0][1] for each in classes for lane in each.lanes.values()}
        firsts.update(each for each in self._candidates.of(queue) if each.state is State.PENDING)
        self._budget.spend(len(firsts), self.cache.now)
        return sorted(firsts, key=self.pending.rank_of)

    def _givers(self, queue: ClusterQueueInfo, policy: PolicySettings) -> tuple[dict[WorkloadInfo, _Running], float]:
        """The jobs that have had their turn, and when the next one will have."""
        now, running, givers, next_ends = self.cache.now, self._running[queue], {}, math.inf
        for workload, left in running.items():
            if (ends := workload.admitted_at + policy.turn) > now:
                next_ends = min(next_ends, ends)
            elif workload.state is State.ADMITTED:
                if left.valid_until <= now:
                    ran, waited = now - workload.admitted_at, workload.admitted_at - workload.waits_from
                    seconds = self._estimates[workload].likely_after(ran)
                    work = place_of(workload.size * seconds, -waited, policy)
                    left = running[workload] = _Running(seconds, work, now + min(ran, seconds) / 4)
                givers[workload] = left
        self._budget.spend(len(running), now)
        return givers, next_ends

    def _victims(self, taker: WorkloadInfo, givers: dict[WorkloadInfo, _Running], policy: PolicySettings) -> Victims:
        """Those that would give way to the taker. Jobs no larger than it come first, and of those the most work."""
        now, team, estimate = self.cache.now, self._teams.of[taker], self._estimates[taker]
        assert team
        pressed = taker in self._lateness.urgent and self._lateness.latest_start(taker) <= now + _LAST_SLACK
        least_work = place_of(taker.size * estimate.likely, taker.waits_from - now, policy) + _FAR_LESS
        if pressed or self._candidates.grounds.get(taker) is Ground.OVERDUE:
            least_work = -math.inf
        goes_ahead = self._order.goes_ahead(taker)

        def gives_way(giver: WorkloadInfo, left: _Running) -> bool:
            theirs, deadline = self._teams.of[giver], giver.spec.timing.deadline
            if left.seconds <= 2 * policy.restart_time or giver.admitted_at - giver.waits_from >= policy.hold_after:
                return False
            if deadline and now < deadline < self._latest_end(giver) + estimate.expected + _LAST_SLACK:
                return False
            return theirs is team or goes_ahead or (theirs is not None and theirs.score > team.score)

        found = [
            (each.priority, max(each.size, taker.size), -left.work, each.admission_order, each)
            for each, left in givers.items()
            if each.priority < taker.priority
            or (each.priority == taker.priority and left.work >= least_work and gives_way(each, left))
        ]
        return {each[-1]: "InTurn" for each in sorted(found)}

    def _latest_end(self, running: WorkloadInfo) -> float:
        return self.cache.now + self._estimates[running].expected_after(self.cache.now - running.admitted_at)
