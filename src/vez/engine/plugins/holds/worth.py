"""Whether a hold is worth the GPU time that it is expected to leave idle."""

import math
from itertools import takewhile

from vez.engine.cache.workload import WorkloadInfo
from vez.engine.plugins.holds.candidates import HoldCandidates
from vez.engine.plugins.holds.choice import Ground
from vez.engine.plugins.holds.expected_ends import ExpectedEnds
from vez.engine.plugins.holds.hold import BackfillHold
from vez.engine.plugins.holds.plans import HoldPlan
from vez.engine.queue.pending import PendingWorkloads

_WORTH_OF_WAITING = 0.1
"""The GPU-seconds that an ordinary job may leave idle, for each that it and the jobs of its shape have waited."""
_FAR_TOO_LATE = 10
"""Predicted ends are often wrong, but seldom are all of a plan's wrong by this factor."""
_HYSTERESIS = 2
"""A hold that exists may be expected to leave so many times as much idle, so that holds do not come and go."""


class HoldWorth:
    def __init__(self, candidates: HoldCandidates, ends: ExpectedEnds, pending: PendingWorkloads) -> None:
        self._candidates = candidates
        self._ends = ends
        self._pending = pending

    def judge(self, workload: WorkloadInfo, plan: HoldPlan, hold: BackfillHold | None) -> bool:
        """A hold that has cost as much as it still will is also marked as kept. So is one for an overdue job."""
        now, candidates, policy = self._ends.cache.now, self._candidates, plan.queue.policy
        assert policy
        ground, idle = candidates.grounds[workload], plan.expected_idle(workload.size, now)
        if ground is Ground.OVERDUE or (hold and 0 < idle <= hold.idle_by(now)):
            candidates.kept.add(workload)
            return True
        if idle:
            candidates.kept.discard(workload)
        if ground is Ground.URGENT and not candidates.has_high_priority(workload) and self._is_late(workload, plan):
            return False
        seconds = policy.max_idle
        if ground in (Ground.BACKLOG, Ground.FIRST_IN_LINE):
            shape = sum(len(lane.entries) for lane in self._pending.class_of(workload).lanes.values())
            seconds = min(seconds, _WORTH_OF_WAITING * shape * (now - workload.waits_from))
        return idle <= workload.size * seconds * (_HYSTERESIS if hold else 1)

    def _is_late(self, workload: WorkloadInfo, plan: HoldPlan) -> bool:
        """Whether the plan is far too late for the deadline, or a job in the way has said that it will run too long."""
        estimates, now = self._ends.estimates, self._ends.cache.now
        last_start = (workload.spec.timing.deadline or math.inf) - estimates[workload].likely
        if plan.start - now > _FAR_TOO_LATE * max(0.0, last_start - now):
            return True
        later = (each for _, each in takewhile(lambda end: end[0] > last_start, self._ends.latest_first(plan.start)))
        return any(
            estimates[each].stated and each.admitted_at + estimates[each].likely > last_start and each.turn == math.inf
            for each in later
            if plan.touches(each.allocation)
        )
