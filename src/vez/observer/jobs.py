"""The jobs that are in the cluster, each with its story: Workloads, jobs of any kind and pods joined."""

import dataclasses
import logging
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from vez.api import kinds, names
from vez.api.meta import ObjectMeta
from vez.controller.jobs.base import Job
from vez.history import Outcome, Report, Row, Story, Writer
from vez.observer import details, results, stories
from vez.observer.objects import Pod, Workload, moment

log = logging.getLogger(__name__)

_MOST_OWNERS = 3  # A TrainJob owns its pods through a JobSet and a Job.


@dataclasses.dataclass(slots=True)
class _Entry:
    workload: Workload
    story: Story
    reports: dict[str, Report]
    stored: list[Row]
    complaint: str = ""
    outcome: Outcome = "deleted"
    """What its job last said. One that is deleted as it ends may never be marked as finished in its Workload."""


class Jobs:
    def __init__(self, writer: Writer, team_label: str | None, route: Callable[[str, str], str]) -> None:
        """`route` gives the ClusterQueue behind a namespace's LocalQueue."""
        self._writer = writer
        self._team_label = team_label
        self._route = route
        self._jobs: dict[str, Job] = {}
        self._kinds_in_sight = {kinds.JOB.name}
        self._entries: dict[str, _Entry] = {}
        self._by_handle: dict[str, _Entry] = {}
        self._changed: dict[str, _Entry] = {}
        self._gone: list[_Entry] = []

    def see_job(self, job: Job, gone: bool) -> None:
        self._jobs[job.metadata.uid] = job
        self._kinds_in_sight.add(job.kind.name)
        if entry := self._by_handle.get(job.metadata.uid):
            self._describe(entry)
        if gone:
            del self._jobs[job.metadata.uid]

    def see_workload(self, workload: Workload, gone: bool, now: float, seen: float) -> None:
        entry = self._entries.get(workload.metadata.uid) or self._open(workload)
        entry.workload = workload
        self._by_handle.update(dict.fromkeys(_handles(workload), entry))
        self._describe(entry)
        stories.advance(entry.story, workload, now, seen, entry.outcome)
        if gone:
            stories.end(entry.story, now, entry.outcome)
            self._gone.append(entry)

    def claims(self, pod: Pod) -> bool:
        """Whether the pod passed through a queue, even if its Workload is not in sight."""
        marks = pod.metadata.labels.keys() | pod.metadata.annotations.keys()
        return bool(marks & {names.WORKLOAD_ANNOTATION, names.POD_SET_LABEL} or self._entry_of(pod))

    def see_pod(self, pod: Pod, gpus: int) -> bool:
        """False if it is to be tried again, since its Workload or its run is not in sight yet."""
        if not (entry := self._entry_of(pod)):
            return pod.terminal
        self._report(entry, lambda id: results.from_pod(id, pod))
        self._changed[entry.story.job.id] = entry
        created = moment(pod.metadata.creation_timestamp) or 0.0
        return not gpus or stories.add_pod(entry.story, pod.metadata.name, pod.spec.node_name, created)

    def drain(self) -> Iterator[Row]:
        """All the rows of each story that has changed."""
        for entry in self._changed.values():
            story = entry.story
            story.job = results.totalled(story.job, entry.reports)
            rows: list[Row] = [story.job, *story.waits, *story.runs, *entry.reports.values()]
            if rows != entry.stored:
                entry.stored = rows
                yield from rows
        self._changed.clear()
        for entry in self._gone:
            self._entries.pop(entry.story.job.id, None)
            for handle in _handles(entry.workload):
                if self._by_handle.get(handle) is entry:
                    del self._by_handle[handle]
        self._gone.clear()

    def _open(self, workload: Workload) -> _Entry:
        id = workload.metadata.uid
        story = self._writer.story(id) or Story(details.describe(None, workload, None, self._team_label))
        reports = {report.source: report for report in self._writer.reports(id)}
        entry = self._entries[id] = _Entry(workload, story, reports, [])
        return entry

    def _describe(self, entry: _Entry) -> None:
        workload, story = entry.workload, entry.story
        owner = details.owner_of(workload)
        job = self._jobs.get(owner.uid) if owner else None
        if owner and not job and owner.kind in self._kinds_in_sight:
            # A job goes before its Workload, and what it said is kept.
            story.job = replace(story.job, priority=workload.spec.priority or 0)
        else:
            story.job = details.describe(story.job, workload, job, self._team_label)
        entry.outcome = details.outcome(job) if job else entry.outcome
        if not story.runs and (queue := self._route(story.job.namespace, story.job.local_queue)):
            story.job = replace(story.job, cluster_queue=queue)
        said = workload.metadata.annotations | (job.metadata.annotations if job else {})
        self._report(entry, lambda id: results.from_annotations(id, said))
        self._changed[story.job.id] = entry

    def _report(self, entry: _Entry, read: Callable[[str], Report | None]) -> None:
        job, complaint = entry.story.job, ""
        try:
            if report := read(job.id):
                other = next(iter(entry.reports.values()), report)
                entry.reports[report.source] = report
                if results.clash(report, other):
                    complaint = f"its pods report {other.unit!r} and {report.unit!r}, which cannot be added"
        except ValueError as error:
            complaint = str(error)
        if complaint and complaint != entry.complaint:
            entry.complaint = complaint
            log.warning("a report of the results of %s/%s is left out: %s", job.namespace, job.name, complaint)

    def _entry_of(self, pod: Pod) -> _Entry | None:
        """Owners go first, since a name may come back."""
        metadata = pod.metadata
        uids = [metadata.uid, *self._owners(metadata)]
        named = f"{metadata.namespace}/{metadata.annotations.get(names.WORKLOAD_ANNOTATION)}"
        return next(filter(None, map(self._by_handle.get, [*uids, named])), None)

    def _owners(self, metadata: ObjectMeta) -> Iterator[str]:
        """Their UIDs, the nearest first."""
        for _ in range(_MOST_OWNERS):
            if (owner := metadata.controller) is None:
                return
            yield owner.uid
            if (job := self._jobs.get(owner.uid)) is None:
                return
            metadata = job.metadata


def _handles(workload: Workload) -> list[str]:
    """What a pod or a job may know its Workload by."""
    metadata = workload.metadata
    return [f"{metadata.namespace}/{metadata.name}", *(owner.uid for owner in metadata.owner_references)]
