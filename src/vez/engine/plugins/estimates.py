"""How long a job is expected to run, from what it declares, what it has run already, and the run times of its likes.

Two jobs are similar if they have the same user, pods, GPUs, declared duration and time limit. A job's likes are the
latest similar jobs with the stem of its name, or else the latest similar jobs, or else its user's latest jobs. If the
job states a duration, those last count by how their real times compared with what they stated.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import islice
from statistics import median
from typing import Literal, NamedTuple

from vez.engine.cache.workload import WorkloadInfo
from vez.engine.framework import PreviousRun
from vez.engine.plugins.base import BasePlugin, Handle
from vez.engine.types.spec import PodSetSpec
from vez.engine.types.states import WorkloadEvent

_RECENT = 8
"""How many finished jobs a prediction rests on."""
_RUNNING = 4
"""How many running jobs it takes in too. Short jobs finish first, so the finished ones alone would mislead."""
_MARGIN = 2.0
"""A job with a predicted duration is trusted to end within this many times the longest of its similar jobs."""
_MAX_RECORDS = 3000
"""Past this number of records, the one that was updated longest ago is dropped."""


class Estimate(NamedTuple):
    """A job's duration, in seconds."""

    source: Literal["enforced", "declared", "predicted", "unknown", "endless"]
    expected: float
    """What plans count on."""
    likely: float
    """What the job is ordered by. Most jobs end well before what they declare, and its likes show by how much."""
    bound: float
    """What the job is trusted to end within. Infinite if nothing is known of similar jobs."""
    runs: tuple[float, ...] = ()
    """The durations of its likes."""
    occupies: float = math.inf
    """How long the job is taken to keep room that is held for another."""

    @property
    def stated(self) -> bool:
        return self.source in ("enforced", "declared")

    def expected_after(self, ran: float) -> float:
        """How much longer plans expect the job to run, once it has run for `ran` seconds."""
        if self.stated:
            return self.expected - ran if ran < self.expected else max(ran - self.expected, self.expected / 50, 1.0)
        if longer := [each - ran for each in self.runs if each > ran]:
            return median(longer)
        return max(self.expected - ran, ran, 1.0)

    def likely_after(self, ran: float) -> float:
        """The geometric mean of what was left by then of the likes that ran longer, or else as long as it has run."""
        if longer := [each - ran for each in self.runs if each > ran]:
            likely = _geometric_mean(longer)
        else:
            likely = max(self.likely - ran, ran, 1.0)
        return min(likely, self.expected - ran) if self.stated and ran < self.expected else likely

    def less(self, done: float) -> Estimate:
        """What is left after `done` seconds of work."""
        if not done:
            return self
        runs, likely = tuple(each - done for each in self.runs if each > done), self.likely_after(done)
        if self.source == "enforced":  # The time limit applies to each run.
            return self._replace(likely=likely, runs=runs)
        expected = self.expected_after(done)
        return Estimate(self.source, expected, likely, max(self.bound - done, expected), runs)


_UNKNOWN_SECONDS = 3600.0


class Estimates(BasePlugin):
    """Learns from the jobs that finish, with or without a Policy."""

    def __init__(self, handle: Handle) -> None:
        super().__init__(handle)
        self.of: dict[WorkloadInfo, Estimate] = {}
        """For each workload that has been queued or started, the work that it has left when it starts."""
        self.run_times: dict[str, list[float]] = {}
        """The latest run times of each group of likes, and each user's latest ratios of real to stated time."""
        self._running: dict[str, dict[WorkloadInfo, None]] = {}
        """The running jobs of each group of likes, in order of their start."""
        self._group_of: dict[WorkloadInfo, str] = {}
        self._recalled_progress: dict[str, float] = {}
        self.events.on_workload(self._learn, WorkloadEvent.FINISHED)
        self.events.on_workload(lambda workload: self.of.pop(workload, None), WorkloadEvent.REMOVED)

    def started(self, workload: WorkloadInfo, previous: PreviousRun | None) -> None:
        self.of[workload] = self.remaining(workload)
        group = self._group_of[workload] = likeness(workload)
        self._running.setdefault(group, {})[workload] = None

    def stopped(self, workload: WorkloadInfo) -> None:
        del self._running[group := self._group_of.pop(workload)][workload]
        if not self._running[group]:
            del self._running[group]

    def remaining(self, workload: WorkloadInfo, whole: Estimate | None = None) -> Estimate:
        """The work that the workload has left, by a fresh estimate of its whole duration unless one is given."""
        if self._recalled_progress:
            workload.done = max(workload.done, self._recalled_progress.pop(workload.key, 0.0))
        left = (whole or self.whole(workload)).less(workload.done)
        occupies = left.bound
        if occupies == math.inf and (queue := workload.queue) and queue.policy:
            occupies = max(left.expected, queue.policy.max_idle)
        return Estimate(*left[:-1], min(occupies, workload.turn))

    def whole(self, workload: WorkloadInfo) -> Estimate:
        """A fresh estimate of the workload's whole duration."""
        timing, user, queue = workload.spec.timing, _user(workload), workload.queue
        default = queue.policy.default_duration if queue and queue.policy else _UNKNOWN_SECONDS
        if timing.endless:
            return Estimate("endless", math.inf, default, math.inf)
        group = likeness(workload)
        similar = self.run_times.get(group) or self.run_times.get(_similarity(workload))
        stated = timing.enforced or math.inf
        ratios = self.run_times.get(f"{user} overrun", [])
        if declares := timing.declared and timing.declared < stated:
            overrun = sum([max(1.0, each) for each in ratios]) / len(ratios) if ratios else 1.0
            stated = min(stated, (timing.declared or 0.0) * overrun)
        if word := timing.declared if declares else timing.enforced:
            # Other sorts of job are weak evidence, so the job's word stands in for each ratio that is missing.
            padded = ratios and [*ratios, *[1.0] * (_RECENT - len(ratios))]
            runs = similar or [min(word * each, timing.enforced or math.inf) for each in padded]
            runs = runs + self._outlasting(group, runs or [stated])
            likely = _geometric_mean(runs) if runs else stated
            return Estimate("declared" if declares else "enforced", stated, likely, stated, tuple(runs))
        runs = similar or self.run_times.get(f"{user} any", [])
        runs = runs + self._outlasting(group, runs or [default])
        if runs:
            bound = _MARGIN * max(runs) if similar else math.inf
            return Estimate("predicted", median(runs), _geometric_mean(runs), bound, tuple(runs))
        return Estimate("unknown", default, default, math.inf)

    def progress(self) -> dict[str, float]:
        return {each.key: each.done for each in self.of if each.done}

    def recall(self, run_times: dict[str, list[float]], progress: dict[str, float]) -> None:
        self.run_times = {key: values[-_RECENT:] for key, values in run_times.items() if values} | self.run_times
        self._recalled_progress = dict(progress)

    def _outlasting(self, group: str, runs: list[float]) -> list[float]:
        """The running likes that have outlasted most of the finished ones. Each is taken to be half done."""
        if group not in self._running:
            return []
        ran = (each.done + self.cache.now - each.admitted_at for each in islice(self._running[group], _RUNNING))
        usual = median(runs)
        return [2 * each for each in ran if each > usual]

    def _learn(self, workload: WorkloadInfo) -> None:
        """How long a service was kept running says nothing of how long its user's jobs run."""
        timing, user = workload.spec.timing, _user(workload)
        if not timing.endless:
            seconds = workload.done + self.cache.now - workload.admitted_at
            for group in dict.fromkeys((likeness(workload), _similarity(workload), f"{user} any")):
                self._add(group, seconds)
            if word := timing.declared or timing.enforced:
                self._add(f"{user} overrun", seconds / word)

    def _add(self, key: str, value: float) -> None:
        self.run_times[key] = [*self.run_times.pop(key, ())[1 - _RECENT :], value]
        if len(self.run_times) > _MAX_RECORDS:
            del self.run_times[next(iter(self.run_times))]


def likeness(workload: WorkloadInfo) -> str:
    """Names the similar jobs with the same stem. It is stored in the PolicyMemory, so its form must stay."""
    return f"{_similarity(workload)} {workload.spec.stem}" if workload.spec.stem else _similarity(workload)


def _similarity(workload: WorkloadInfo) -> str:
    timing = workload.spec.timing
    return _describe(_user(workload), workload.spec.pod_sets, timing.declared, timing.enforced, timing.endless)


@lru_cache(maxsize=1024)
def _describe(
    user: str, pod_sets: tuple[PodSetSpec, ...], declared: float | None, enforced: float | None, endless: bool
) -> str:
    pods, gpus = sum(each.count for each in pod_sets), sum(each.count * each.gpus for each in pod_sets)
    return f"{user} {pods} {gpus} {declared or 0:g} {enforced or 0:g} {endless:d}"


def _user(workload: WorkloadInfo) -> str:
    spec, queue = workload.spec, workload.queue
    return queue.policy.user(spec) if queue and queue.policy else spec.submitter or spec.namespace


def _geometric_mean(seconds: Sequence[float]) -> float:
    """Durations differ by factors, so one long run among short ones must not decide. None counts as under a second."""
    return math.exp(sum([math.log(each) for each in seconds if each > 1]) / len(seconds))
