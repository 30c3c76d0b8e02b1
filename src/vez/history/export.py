"""A history in the forms that other commands take."""

import math
from collections import Counter
from collections.abc import Iterable

from vez import traces
from vez.errors import UserError
from vez.history.reader import History
from vez.history.rows import Job, Run, Story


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
    stories = list(history.stories(start, end, waits=False))
    names = unique_names(story.job for story in stories)
    stories = [story for story in stories if start <= story.job.submitted < end and story.job.gpus]
    ran = [story for story in stories if story.runs]
    if not ran:
        raise UserError(f"{history.path} has no job that ran on GPUs in that time; observe longer, or widen the window")
    notes = []
    if never := len(stories) - len(ran):
        notes.append(f"jobs that have not run are left out, since their durations are unknown: {never:,}")
    if going := sum(story.job.ended is None for story in ran):
        notes.append(f"jobs that have not ended count for as long as they have run: {going:,}")
    jobs = sorted((_traced(story, names[story.job.id]) for story in ran), key=lambda job: (job.submit, job.name))
    return traces.Trace(history.path.name, jobs, notes=notes)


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
