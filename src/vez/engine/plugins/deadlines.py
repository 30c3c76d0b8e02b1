"""Acts on `vez.dev/not-before` and `vez.dev/deadline`: keeps a job out until its time, and makes a job urgent."""

from vez.engine.cache.queues import ClusterQueueInfo
from vez.engine.cache.workload import WorkloadInfo
from vez.engine.framework import AdmissionGate, PreviousRun
from vez.engine.plugins.base import BasePlugin, Handle
from vez.engine.plugins.holds.planner import HoldPlanner
from vez.engine.plugins.lateness import LatenessTracker
from vez.engine.plugins.teams import Teams
from vez.engine.types import reasons
from vez.engine.types.reasons import Reason
from vez.engine.types.states import State, WorkloadEvent


class DeadlineGate(BasePlugin, AdmissionGate):
    """A job that waits for its not-before is in no queue, but it can be urgent and have a hold all the same."""

    def __init__(self, handle: Handle, lateness: LatenessTracker, teams: Teams, holds: HoldPlanner) -> None:
        super().__init__(handle)
        self.lateness = lateness
        self.candidates = holds.candidates
        self._teams = teams
        self._holds = holds
        self._postponed: dict[WorkloadInfo, ClusterQueueInfo] = {}
        """The workloads that wait for their not-before."""
        self.events.on_workload(self._set_aside, WorkloadEvent.SET_ASIDE)

    def blocks(self, workload: WorkloadInfo) -> Reason | None:
        not_before, queue = workload.spec.timing.not_before, workload.local.queue
        if (
            not_before
            and not_before > self.cache.now
            and queue
            and queue.policy
            and queue.policy.spec.deadlines.enabled
        ):
            return reasons.NotBefore(not_before)
        return None

    def blocked(self, workload: WorkloadInfo) -> None:
        assert workload.local.queue
        self._postponed[workload] = workload.local.queue
        self.lateness.estimates.of[workload] = self.lateness.estimates.remaining(workload)
        if team := self._teams.assign(workload):
            team.waiting[workload] = None
        self.is_urgent(workload)

    def started(self, workload: WorkloadInfo, previous: PreviousRun | None) -> None:
        self.lateness.assess(workload)

    def next_timer(self) -> float:
        return self.lateness.timers.earliest()

    def advance(self, now: float) -> None:
        for workload in self.lateness.timers.take_due(now):
            if workload.state is State.INACTIVE and not self.store.obstacle(workload):
                self.store.requeue(workload)
            else:
                self.reassess(workload)

    def reassess(self, workload: WorkloadInfo) -> None:
        """Time has passed, or the workload's team has gained or lost the right to go ahead."""
        if workload.holds_quota:
            self.lateness.assess(workload)
        elif workload in self._postponed:
            self.is_urgent(workload)
        elif workload.state is State.PENDING:
            self.store.reposition(workload)

    def is_urgent(self, workload: WorkloadInfo) -> bool:
        """Decide whether a waiting workload is urgent now, and record that for holds and preemption."""
        queue, lateness = workload.local.queue, self.lateness
        assert queue
        pressed = lateness.assess(workload, self._holds.planned_start(workload))
        if pressed and not queue.strict:
            lateness.urgent.add(workload)
            latest_start = lateness.latest_start(workload)
            self.candidates.set_urgency(workload, queue, (latest_start < self.cache.now, latest_start))
            return True
        lateness.urgent.discard(workload)
        self.candidates.set_urgency(workload, queue, None)
        return False

    def may_lead(self, workload: WorkloadInfo) -> bool:
        """Whether urgency counts against other teams too."""
        team = self._teams.of[workload]
        return team is not None and team.may_lead

    def _set_aside(self, workload: WorkloadInfo) -> None:
        if queue := self._postponed.pop(workload, None):
            self._holds.dismiss(workload, queue)
            if team := self._teams.of[workload]:
                del team.waiting[workload]
        self.lateness.urgent.discard(workload)
        self.lateness.clear(workload)
