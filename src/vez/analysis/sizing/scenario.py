"""A scenario is one variation of the baseline. This module builds its cluster and its jobs, and replays it."""

import math
import time
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from msgspec.structs import replace as edit

from vez.analysis.sizing import fleets, goals
from vez.analysis.sizing.baseline import HOUR, Baseline
from vez.analysis.sizing.goals import Goal, ready
from vez.analysis.sizing.layouts import Queues
from vez.api.policy import Policy
from vez.io.traces import TraceJob
from vez.simulation.replay import presets
from vez.simulation.replay.cluster import SimulatedCluster
from vez.simulation.replay.player import Replay

_CHECKS = 40
"""How often a running replay is held against the goals. The checks are spaced by finished jobs and not by the clock, so
that a replay always stops at the same point."""
_LAST_CHECK = 0.75
"""A replay that has finished this share of its jobs goes on to the end. Stopping it would save little, and its final
figures are a much better guide to the next node count."""
IDLE_GRACE = 1800
"""How many seconds an idle job is left alone before its GPUs are reclaimed."""
COPY_EVERY = 5
"""With more demand, one job in this many is submitted twice."""
_AGAIN = " (again)"


class Scenario(NamedTuple):
    """The changes to the baseline that one replay makes. It is hashable, and serves as the key of its result."""

    queues: Queues = "today"
    policy: bool = False
    """Whether the queues run under a Policy."""
    split: bool = False
    """Whether every job is cut into pods of one GPU, which removes fragmentation."""
    reclaim: bool = False
    """Whether each idle job is cut to its busy time plus `IDLE_GRACE`."""
    turns: bool = False
    """Whether every job but the services is marked interruptible."""
    services: bool = True
    """Whether services, and pods outside the queues, hold their GPUs."""
    flavor: str = ""
    added: int = 0
    """How many nodes of `flavor` are added. A negative number removes nodes."""
    more: bool = False
    """Whether there is 20% more demand."""
    week: int | None = None
    """If set, only this week is replayed, counting from 0."""

    def on(self, flavor: str, added: int) -> Self:
        return self._replace(flavor=flavor if added else "", added=added)


def cluster_for(baseline: Baseline, scenario: Scenario) -> SimulatedCluster:
    if scenario.added and not (offer := baseline.flavors[scenario.flavor]).nodes:
        built = baseline.layout.cluster(scenario.queues, "", 0)
        built = fleets.extended(built, scenario.flavor, scenario.added, offer.gpus_per_node)
    else:
        built = baseline.layout.cluster(scenario.queues, scenario.flavor, scenario.added)
    if scenario.services and baseline.facts.outside:
        built = fleets.without(built, baseline.facts.outside)
    policies = built.all(Policy) or [presets.default_policy(baseline.conditions.restart)]
    return replace(built.under(policies if scenario.policy else []), speeds=baseline.speeds)


def jobs_for(baseline: Baseline, scenario: Scenario) -> tuple[list[TraceJob], list[TraceJob], list[Goal]]:
    """Return the jobs to replay, those among them that the goals apply to, and the goals."""
    services, goals = baseline.facts.services, baseline.goals
    jobs = [job for job in baseline.trace.jobs if job.name not in baseline.oversized]
    if not scenario.services:
        jobs = [job for job in jobs if job.name not in services]
    if scenario.reclaim:
        jobs = [_reclaimed(job, baseline.idle[job.name]) if job.name in baseline.idle else job for job in jobs]
    if scenario.turns:
        jobs = [edit(job, interruptible=job.name not in services) for job in jobs]
    if scenario.split:
        jobs = [edit(job, pods=job.gpus, gpus_per_pod=1) for job in jobs]
    if scenario.more:
        jobs = sorted(jobs + _copies([job for job in jobs if job.name not in services]), key=lambda job: job.submit)
        goals = [each._replace(jobs=each.jobs and each.jobs | {name + _AGAIN for name in each.jobs}) for each in goals]
    judged = [job for job in jobs if job.name not in services]
    if scenario.week is not None:
        start, end = baseline.week(scenario.week)
        judged = [job for job in judged if start <= job.submit < end]
        jobs = _carried_over(jobs, start) + [job for job in jobs if start <= job.submit < end]
    return jobs, judged, goals


def _reclaimed(job: TraceJob, busy: float) -> TraceJob:
    return edit(job, duration=min(job.duration, job.duration * busy + IDLE_GRACE))


def _copies(jobs: list[TraceJob]) -> list[TraceJob]:
    """Copy jobs evenly from the smallest to the largest, so that GPU-hours grow about as the number of jobs does."""
    by_work = sorted(jobs, key=lambda job: job.gpus * job.duration)
    return [edit(job, name=job.name + _AGAIN) for job in by_work[COPY_EVERY // 2 :: COPY_EVERY]]


def _carried_over(jobs: list[TraceJob], start: float) -> list[TraceJob]:
    """What would be left of the earlier jobs at this moment, if none of them had waited."""
    left = ((job, min(job.duration, ready(job) + job.duration - start)) for job in jobs if job.submit < start)
    return [edit(job, submit=start, duration=rest, deadline=None) for job, rest in left if rest > 0]


@dataclass(frozen=True)
class ScenarioResult:
    """Whether a scenario met the goals. For a replay that was stopped early, the figures are those at that time."""

    met: bool
    values: list[float | None] = field(default_factory=list)
    """The measured figure for each goal."""
    never_ran: int = 0
    waiting_gpu_hours: float = 0
    job_times: list[goals.JobTimes] = field(default_factory=list)
    """Kept only for a scenario whose figures are reported."""
    stopped_at: float = math.inf
    """The virtual time at which the replay was stopped, because it could no longer meet the goals."""


class _MissedError(Exception):
    """Stops a replay that can no longer meet the goals."""


def play(baseline: Baseline, scenario: Scenario, reported: bool, deadline: float) -> ScenarioResult | None:
    """Replay the scenario. Unless it is `reported`, stop if it becomes certain early on that it misses a goal.

    Return None if the wall clock reaches `deadline` first.
    """
    jobs, judged, all_goals = jobs_for(baseline, scenario)
    if not judged:
        return ScenarioResult(met=True)
    replay = Replay(jobs, cluster_for(baseline, scenario), baseline.conditions)
    tally, next_check = goals.JobTally(judged), 0.0

    def check(finished: int) -> None:
        nonlocal next_check
        if time.time() > deadline:
            raise TimeoutError
        if not reported and next_check <= finished < _LAST_CHECK * len(jobs):
            next_check = finished + len(jobs) / _CHECKS
            tally.update(replay.runs, replay.unfinished(), replay.now)
            if replay.unplaced or not all(each.allows(each.measure(tally.job_times)) for each in all_goals):
                raise _MissedError

    stopped_at = math.inf
    try:
        replay.play(check)
    except _MissedError:
        stopped_at = replay.now
    except TimeoutError:
        return None
    else:
        # A job that never runs counts as waiting until all the others are done.
        end = max([jobs[-1].submit, *(run.end for run in replay.runs[-1:])])
        tally.update(replay.runs, ((job, end) for job, _ in replay.unplaced), end)
    values = [each.measure(tally.job_times) for each in all_goals]
    return ScenarioResult(
        met=not replay.unplaced and all(map(Goal.allows, all_goals, values)),
        values=values,
        never_ran=len(replay.unplaced),
        waiting_gpu_hours=math.fsum(each.job.gpus * each.wait for each in tally.job_times) / HOUR,
        job_times=tally.job_times if reported else [],
        stopped_at=stopped_at,
    )
