"""Exports a history as a trace, for `vez simulate`, or as a runs file, for `vez cost`."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from vez.api.errors import UserError
from vez.io import traces
from vez.io.history import usage
from vez.io.history.reader import History
from vez.io.history.rows import JobRow, JobTimeline, RunRow
from vez.io.traces.writing import write_csv


def unique_names(jobs: Iterable[JobRow]) -> dict[str, str]:
    """Map each job's id to `namespace/name`. The second job of a name gets the suffix `#2`, and so on."""
    taken: Counter[str] = Counter()
    names = {}
    for job in sorted(jobs, key=lambda job: (job.submitted, job.id)):
        name = f"{job.namespace}/{job.name}" if job.namespace else job.name
        taken[name] += 1
        names[job.id] = name if taken[name] == 1 else f"{name}#{taken[name]}"
    return names


def to_trace(history: History, start: float = -math.inf, end: float = math.inf) -> traces.Trace:
    """A trace of the jobs that were submitted in the window and have run on GPUs.

    Jobs get their `unique_names` among all the jobs that were present in the window.
    """
    return trace_of(history.path.name, list(history.timelines(start, end, waits=False)), start, end)


def trace_of(name: str, timelines: Sequence[JobTimeline], start: float, end: float) -> traces.Trace:
    names = unique_names(timeline.job for timeline in timelines)
    timelines = [timeline for timeline in timelines if start <= timeline.job.submitted < end and timeline.job.gpus]
    ran = [timeline for timeline in timelines if timeline.runs]
    if not ran:
        raise UserError(f"{name} has no such job that ran on GPUs; observe for longer, or ask for more of it")
    notes = []
    if never := len(timelines) - len(ran):
        notes.append(f"jobs that have not run are left out, since their durations are unknown: {never:,}")
    if going := sum(timeline.job.ended is None for timeline in ran):
        notes.append(f"jobs that have not ended count for as long as they have run: {going:,}")
    jobs = sorted(
        (_traced(timeline, names[timeline.job.id]) for timeline in ran), key=lambda job: (job.submit, job.name)
    )
    return traces.Trace(name, jobs, notes=notes)


def write_runs(path: Path, timelines: Sequence[JobTimeline], start: float, end: float) -> list[str]:
    """Write the GPU runs that began in the window and have ended, and return notes on what was left out or changed.

    Runs are chosen by their start, so adjoining windows share none. A run gets one row for each group of its pods that
    held GPUs of one flavor for the same time.
    """
    names, left = unique_names(timeline.job for timeline in timelines), Counter[str]()
    runs = [
        (run, timeline.job, pods) for timeline in timelines for run, pods in timeline.held() if start <= run.start < end
    ]
    runs.sort(key=lambda each: (each[0].start, names[each[1].id], each[0].number))
    rows = []
    for run, job, pods in runs:
        shares = [share for share in usage.shares(run, pods) if share.gpus]
        if not (shares or run.gpus):
            continue
        if run.outcome == "running" or any(share.state == "running" for share in shares):
            left["runs that have not ended are left out"] += 1
            continue
        if not shares:
            left["runs of which no pod reached a node are left out"] += 1
        elif run.outcome in ("deleted", "unknown") and not job.service:
            left["runs that were deleted, or vanished in a gap, are written as failed"] += 1
        for share in shares:
            outcome = "finished" if share.state == "succeeded" else _plain_outcome(job, run)
            held = share.start, share.end, share.gpus, outcome, " ".join(share.nodes), share.flavor
            rows.append((names[job.id], job.team, *held, run.number))
    write_csv(path, ("job", "team", "start", "end", "gpus", "outcome", "nodes", "flavor", "run"), rows)
    return [f"{what}: {count:,}" for what, count in left.items()]


def duration(timeline: JobTimeline, start: float = -math.inf, speeds: Mapping[str, float] | None = None) -> float:
    """The seconds that all of the job's pods together would need for the GPU time that it held from `start` on.

    For example, a job of 16 GPUs that held 8 for an hour has a duration of half an hour. Time on a flavor is multiplied
    by the flavor's entry in `speeds`, which is 1 by default. In every run but the last, only the work that was kept
    counts.
    """
    job, seconds = timeline.job, 0.0
    gang = job.pods * _gpus_per_pod(job)
    for run, pods in timeline.held():
        for pod in pods:
            end = pod.end if run is timeline.runs[-1] else min(pod.end, usage.lost_from(job, run, pod))
            share = pod.gpus / ((gang if pod.name else run.gpus) or 1)
            seconds += max(0.0, end - max(pod.start, start)) * share * (speeds or {}).get(pod.flavor, 1)
    return round(seconds, 3)


def _gpus_per_pod(job: JobRow) -> int:
    return math.ceil(job.gpus / job.pods)


def _plain_outcome(job: JobRow, run: RunRow) -> str:
    """A runs file knows only finished, failed and evicted. Deletion is a service's normal end, and a job's failure."""
    if run.outcome in ("deleted", "unknown"):
        return "finished" if job.service else "failed"
    return run.outcome


def _traced(timeline: JobTimeline, name: str) -> traces.TraceJob:
    job = timeline.job
    return traces.TraceJob(
        name=name,
        team=job.team,
        user=job.user,
        submit=job.submitted,
        # Kubernetes keeps whole seconds, so a run may seem to have taken none.
        duration=duration(timeline) or 1.0,
        pods=job.pods,
        gpus_per_pod=_gpus_per_pod(job),
        priority=job.priority,
        time_limit=job.declared,
        deadline=job.deadline,
        not_before=job.not_before,
        interruptible=job.interruptible,
    )
