"""A history in the forms that other commands take."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from vez import traces
from vez.errors import UserError
from vez.history.reader import History
from vez.history.rows import Job, Run, Story
from vez.traces.writing import write_csv


def kept(job: Job, run: Run) -> float:
    """The seconds of a run that did not have to be done again. An evicted job falls back to its last checkpoint."""
    length = run.end - run.start
    if run.outcome != "evicted" or job.service:
        return length
    return length // job.checkpoint * job.checkpoint if job.checkpoint else 0.0


def unique_names(jobs: Iterable[Job]) -> dict[str, str]:
    """`namespace/name` for each job's id. A name that comes back gets a suffix, such as `#2`."""
    taken: Counter[str] = Counter()
    names = {}
    for job in sorted(jobs, key=lambda job: (job.submitted, job.id)):
        name = f"{job.namespace}/{job.name}" if job.namespace else job.name
        taken[name] += 1
        names[job.id] = name if taken[name] == 1 else f"{name}#{taken[name]}"
    return names


def to_trace(history: History, start: float = -math.inf, end: float = math.inf) -> traces.Trace:
    """The jobs that were submitted in the window and have run on GPUs, named by `unique_names` among all in it."""
    return trace_of(history.path.name, list(history.stories(start, end, waits=False)), start, end)


def trace_of(name: str, stories: Sequence[Story], start: float, end: float) -> traces.Trace:
    names = unique_names(story.job for story in stories)
    stories = [story for story in stories if start <= story.job.submitted < end and story.job.gpus]
    ran = [story for story in stories if story.runs]
    if not ran:
        raise UserError(f"{name} has no such job that ran on GPUs; observe for longer, or ask for more of it")
    notes = []
    if never := len(stories) - len(ran):
        notes.append(f"jobs that have not run are left out, since their durations are unknown: {never:,}")
    if going := sum(story.job.ended is None for story in ran):
        notes.append(f"jobs that have not ended count for as long as they have run: {going:,}")
    jobs = sorted((_traced(story, names[story.job.id]) for story in ran), key=lambda job: (job.submit, job.name))
    return traces.Trace(name, jobs, notes=notes)


def write_runs(path: Path, stories: Sequence[Story], start: float, end: float) -> list[str]:
    """The GPU runs that began in the window and have ended, so that adjoining windows share none. Returns notes."""
    names = unique_names(story.job for story in stories)
    runs = [(run, story.job) for story in stories for run in story.runs if run.gpus and start <= run.start < end]
    runs.sort(key=lambda pair: (pair[0].start, names[pair[1].id], pair[0].number))
    rows = (
        (names[job.id], job.team, run.start, run.end, run.gpus, _plain_outcome(job, run), " ".join(run.nodes))
        for run, job in runs
        if run.outcome != "running"
    )
    write_csv(path, ("job", "team", "start", "end", "gpus", "outcome", "nodes"), rows)
    counts = {
        "runs that have not ended are left out": sum(run.outcome == "running" for run, _ in runs),
        "runs that were deleted, or vanished in a gap, are written as failed": sum(
            run.outcome in ("deleted", "unknown") and not job.service for run, job in runs
        ),
    }
    return [f"{what}: {count:,}" for what, count in counts.items() if count]


def _plain_outcome(job: Job, run: Run) -> str:
    """A runs file knows three. To be deleted is a service's usual end."""
    if run.outcome in ("deleted", "unknown"):
        return "finished" if job.service else "failed"
    return run.outcome


def _traced(story: Story, name: str) -> traces.Job:
    job, (*earlier, last) = story.job, story.runs
    return traces.Job(
        name=name,
        team=job.team,
        user=job.user,
        submit=job.submitted,
        # Kubernetes keeps whole seconds, so a run may seem to have taken none.
        duration=sum(kept(job, run) for run in earlier) + (last.end - last.start) or 1.0,
        pods=job.pods,
        gpus_per_pod=math.ceil(job.gpus / job.pods),
        priority=job.priority,
        time_limit=job.declared,
        deadline=job.deadline,
        not_before=job.not_before,
    )
