"""Where each job stands with its deadline, and when that next changes.

A waiting job is urgent from when its slack falls below the Policy's `urgentWithin`, until it can no longer be in time.
From then on it is late, and waits as any other job does, so that it makes no other job late.
"""

import math

from vez.engine.cache.workload import WorkloadInfo
from vez.engine.plugins.base import BasePlugin, Handle
from vez.engine.plugins.estimates import Estimates
from vez.engine.types.spec import Lateness
from vez.engine.types.states import WorkloadEvent
from vez.engine.types.timers import Timers


class LatenessTracker(BasePlugin):
    """The facts about deadlines. `DeadlineGate` acts on them, and holds and preemption read them."""

    def __init__(self, handle: Handle, estimates: Estimates) -> None:
        super().__init__(handle)
        self.estimates = estimates
        self.late: dict[WorkloadInfo, Lateness] = {}
        self.urgent: set[WorkloadInfo] = set()
        """The workloads that go first for their deadline, and the running ones that started so."""
        self.timers = Timers[WorkloadInfo]()
        """When each workload must be assessed again."""
        self._reported: set[WorkloadInfo] = set()
        """The workloads that the caller believes to be late."""
        self._changed: dict[WorkloadInfo, None] = {}
        self.events.on_workload(self._forget, WorkloadEvent.REMOVED)

    def latest_start(self, workload: WorkloadInfo) -> float:
        """The last moment at which the workload can start and still meet its deadline."""
        deadline = workload.spec.timing.deadline
        return math.inf if deadline is None else deadline - self.estimates.of[workload].expected

    def assess(self, workload: WorkloadInfo, planned_start: float = 0.0) -> bool:
        """Work out whether the workload is late, and when to look again. Returns whether its slack is running out."""
        queue, timing, now = workload.queue, workload.spec.timing, self.cache.now
        policy = queue.policy if queue and (timing.deadline or timing.not_before) else None
        if not (policy and policy.spec.deadlines.enabled):
            self.clear(workload)
            return False
        start = workload.admitted_at if workload.holds_quota else max(now, timing.not_before or now)
        if timing.deadline is None or timing.endless:
            self.clear(workload)
            self._set_timer(workload, start)
            return False
        estimate, duration = self.estimates.of[workload], self._known_duration(workload)
        if workload.holds_quota:
            overdue = now + estimate.expected_after(now - start) if now >= timing.deadline else start
            self._judge(workload, max(overdue, start + duration))
            self._set_timer(workload, timing.deadline)
            return False
        self.expect_start(workload, max(start, planned_start))
        urgent_from = self.latest_start(workload) - policy.urgent_within
        # Most jobs end well before what they declare, so a job stays urgent for as long as its likely duration fits.
        urgent_until = timing.deadline - min(estimate.likely, duration)
        self._set_timer(
            workload, start, urgent_from, _just_after(timing.deadline - duration), _just_after(urgent_until)
        )
        return urgent_from <= now and start <= urgent_until

    def expect_start(self, workload: WorkloadInfo, start: float) -> None:
        """The workload is not expected to start before this time."""
        self._judge(workload, start + self._known_duration(workload))

    def clear(self, workload: WorkloadInfo) -> None:
        self.timers.cancel(workload)
        if self.late.pop(workload, None):
            self._note(workload)

    def take_changes(self) -> list[WorkloadInfo]:
        """The workloads that have become late, or are no longer, since the last call."""
        changed, self._changed = self._changed, {}
        self._reported.symmetric_difference_update(changed)
        return list(changed)

    def _forget(self, workload: WorkloadInfo) -> None:
        self._reported.discard(workload)
        self.urgent.discard(workload)
        self.clear(workload)
        self._changed.pop(workload, None)

    def _known_duration(self, workload: WorkloadInfo) -> float:
        """A job is never called late only because of the Policy's default duration."""
        estimate = self.estimates.of[workload]
        return 0.0 if estimate.source == "unknown" else estimate.expected

    def _judge(self, workload: WorkloadInfo, finish: float) -> None:
        deadline = workload.spec.timing.deadline
        if deadline is not None and finish > deadline:
            self.late[workload] = Lateness(deadline, finish)
        else:
            self.late.pop(workload, None)
        self._note(workload)

    def _note(self, workload: WorkloadInfo) -> None:
        if (workload in self.late) == (workload in self._reported):
            self._changed.pop(workload, None)
        else:
            self._changed[workload] = None

    def _set_timer(self, workload: WorkloadInfo, *moments: float) -> None:
        """Set the timer to the first of the moments that lies ahead."""
        if ahead := [moment for moment in moments if moment > self.cache.now]:
            self.timers.set(workload, min(ahead))
        else:
            self.timers.cancel(workload)


def _just_after(moment: float) -> float:
    return math.nextafter(moment, math.inf) + 1e-3
