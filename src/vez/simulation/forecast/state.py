"""The starting point of a forecast: each job's place in its queue, who is ahead of it, and how long it may run."""

import math
from functools import cache, cached_property
from statistics import median
from typing import NamedTuple

from vez.api.queues import ClusterQueue
from vez.engine import Engine
from vez.engine.plugins.estimates import Estimate
from vez.engine.snapshot import Snapshot, WorkloadEntry
from vez.engine.types.reasons import Reason
from vez.engine.types.spec import BOOSTED, Admit, PodSetSpec
from vez.engine.view import WorkloadView

WHY = {
    "Claim": "whose victims are already leaving",
    "Boost": "boosted by an administrator",
    "Priority": "of higher priority",
    "Deadline": "with an urgent deadline",
    "PastUsage": "of teams that have used less",
    "Smaller": "expected to use fewer GPU-hours",
    "Older": "submitted earlier",
}
"""The reasons for being ahead. Each phrase completes "3 jobs ..."."""
_ERROR_FACTOR = {"enforced": 2.0, "declared": 2.0, "predicted": 4.0, "unknown": 8.0}
"""By the source of an estimate, the factor by which it may be wrong if no similar job has run.

A job whose duration is declared or enforced may be shorter by that factor, but is not expected to be longer.
"""


class DurationRange(NamedTuple):
    """The seconds that a job's current or next run takes in the early, the expected and the late simulation."""

    short: float
    expected: float
    long: float


class CurrentState:
    """A snapshot, after its engine has made every decision that needs no time to pass."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.now = snapshot.now
        self.entries = {entry.spec.key: entry for entry in snapshot.entries}
        self.engine = Engine.of(snapshot)
        self.quotas = self.engine.view.quotas(fair_sharing=snapshot.config.fair_sharing is not None)
        self.starting: set[str] = set()
        """The jobs that wait in the snapshot, and that the engine admits at once."""
        self.settled = not any(entry.leaving for entry in snapshot.entries)
        """Whether no job starts or stops until some time has passed."""
        while self.engine.busy:
            if decisions := self.engine.decide():
                self.settled = False
                self.starting |= {each.key for each in decisions if isinstance(each, Admit)}
        view = self.engine.view
        self.views: dict[str, WorkloadView] = {key: view.workload(key) for key in self.entries}
        self._shared_reasons: dict[tuple[str | None, tuple[PodSetSpec, ...], int], Reason | None] = {}

    @cached_property
    def durations(self) -> dict[str, DurationRange]:
        """Worked out once for all jobs with the same estimate and progress, as are most of those that wait."""
        remaining, found = cache(_remaining), {}
        for key, entry in self.entries.items():
            view, ran = self.views[key], max(0.0, self.now - entry.since) if is_running(entry) else 0.0
            found[key] = remaining(view.estimate, ran)
        return found

    @cached_property
    def pending(self) -> dict[str, list[str]]:
        """The keys of the waiting jobs in each ClusterQueue, in the order of the queue."""
        names = (each.metadata.name for each in self.snapshot.objects if isinstance(each, ClusterQueue))
        return {name: self.engine.view.waiting_in(name) for name in names}

    @cached_property
    def positions(self) -> dict[str, int]:
        return {key: position for line in self.pending.values() for position, key in enumerate(line, 1)}

    def shared_reason(self, key: str) -> Reason | None:
        """Why the job waits. It is worked out once for all jobs with the same ClusterQueue, pod sets and priority."""
        if key not in self.positions:
            return self.engine.reason(key)
        view = self.views[key]
        shape = (view.cluster_queue, self.entries[key].spec.pod_sets, view.priority)
        if shape not in self._shared_reasons:
            self._shared_reasons[shape] = self.engine.reason(key)
        return self._shared_reasons[shape]


def is_running(entry: WorkloadEntry) -> bool:
    """Whether the workload holds quota. One that is being evicted counts as waiting again."""
    return entry.admission is not None and not entry.leaving


def _remaining(estimate: Estimate, ran: float) -> DurationRange:
    """Estimate the whole length of a run that has lasted `ran` seconds.

    Similar jobs that have finished decide if there are any. Otherwise the engine's estimate does, widened by
    `_ERROR_FACTOR`: a predicted hour gives 15 minutes, 1 hour and 4 hours.
    """
    if estimate.source == "endless":
        return DurationRange(math.inf, math.inf, math.inf)
    limit = max(estimate.expected, ran) if estimate.source == "enforced" else math.inf
    # A similar job is only evidence if it ran longer than this one already has.
    if similar := [min(each, limit) for each in estimate.runs if each > ran]:
        return DurationRange(
            min(similar), median(similar), max(*similar, estimate.expected if estimate.stated else 0.0)
        )
    error = _ERROR_FACTOR[estimate.source]
    if ran < estimate.expected:
        left = estimate.expected - ran
        short = estimate.expected / error if estimate.expected / error > ran else ran + left / error
        return DurationRange(short, estimate.expected, estimate.expected * (1.0 if estimate.stated else error))
    left = estimate.expected_after(ran)
    return DurationRange(*(min(ran + left * factor, limit) for factor in (1 / error, 1.0, error)))


def jobs_ahead(state: CurrentState, key: str) -> dict[str, list[str]]:
    """Group the keys of the jobs ahead of this one by their reason in `WHY`. Each group is in the queue's order."""
    mine = state.views[key]
    groups: dict[str, list[str]] = {why: [] for why in WHY}
    for other in state.pending.get(mine.cluster_queue or "", [])[: state.positions.get(key, 1) - 1]:
        groups[_why(state.views[other], mine)].append(other)
    return {why: keys for why, keys in groups.items() if keys}


def _why(theirs: WorkloadView, mine: WorkloadView) -> str:
    outranks = theirs.priority > mine.priority
    if theirs.claiming:
        return "Claim"
    if theirs.priority == BOOSTED:
        return "Boost"
    if theirs.urgent:
        return "Priority" if outranks else "Deadline"
    if theirs.work is None or mine.work is None:
        return "PastUsage" if theirs.past_usage < mine.past_usage else "Priority" if outranks else "Older"
    if outranks:
        return "Priority"
    if not theirs.ahead and theirs.past_usage < mine.past_usage:
        return "PastUsage"
    return "Smaller" if theirs.work < mine.work else "Older"
