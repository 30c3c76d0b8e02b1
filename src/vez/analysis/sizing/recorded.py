"""Reads a history from `vez observe` for replaying: its jobs, facts about them, and the cluster they ran on."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from statistics import median
from typing import Any

from msgspec.structs import replace as edit

from vez.analysis.objectives import ObjectiveSubject
from vez.analysis.sizing.baseline import HOUR, HistoryFacts
from vez.api.config import Configuration
from vez.api.errors import UserError
from vez.api.manifests import Manifest
from vez.api.queues import LocalQueue
from vez.engine.types.spec import is_gpu
from vez.io import history, traces
from vez.io.history import export
from vez.io.telemetry import Holding
from vez.io.telemetry.busy import BusyTime
from vez.simulation.replay import manifests
from vez.simulation.replay.cluster import GPU, SimulatedCluster

_MIN_MEASURED = 0.5
"""A job's busy time counts as known only if at least this share of its GPU time has samples."""


class RecordedJobs:
    """The GPU jobs of a history, from the moment `since` on."""

    def __init__(self, source: history.History, since: float) -> None:
        self._history = source
        every = list(source.timelines())
        names = history.unique_names(timeline.job for timeline in every)
        self._timelines = {names[timeline.job.id]: timeline for timeline in every if timeline.job.gpus}
        arrivals = [timeline.job.submitted for timeline in self._timelines.values() if not timeline.job.service]
        if not arrivals:
            raise UserError(f"{source.path} has no job with GPUs to replay; observe for longer")
        # Before observing began, only the jobs still there are known. Use that time only if no job came later.
        self.start = source.start if max(arrivals) >= source.start else min(arrivals)
        self.start, self.end = max(self.start, since), source.end

    def trace(self, speeds: Mapping[str, float], by_queue: bool) -> traces.Trace:
        """Make a trace, with durations converted to a speed of 1.

        With `by_queue`, each job's team is replaced with the namespace/name of its LocalQueue.
        """
        ran = history.to_trace(self._history).jobs
        jobs, waits = [], {}
        for job in ran:
            timeline = self._timelines[job.name]
            if job.submit >= self.start:
                waits[job.name] = max(0.0, timeline.runs[0].start - job.submit)
            elif max([timeline.runs[-1].end, *(pod.end for pod in timeline.pods)]) > self.start:
                job = edit(job, submit=self.start)
            else:
                continue
            jobs.append(edit(job, duration=export.duration(timeline, self.start, speeds) or 1.0))
        usual = median(job.duration for job in ran)
        waiting = [self._guessed(name, each.job, usual) for name, each in self._timelines.items() if _pending(each)]
        unended = sum(self._timelines[job.name].job.ended is None for job in jobs)
        left_out = len(self._timelines) - len(jobs) - len(waiting)
        counts = {
            "jobs that still wait, taken to run as long as they declare, or else as the median job": len(waiting),
            "jobs that have not ended, and count for as long as they have run": unended,
            "jobs left out, since they never ran or ended before the time in question": left_out,
        }
        jobs = sorted(jobs + waiting, key=lambda job: (job.submit, job.name))
        if not jobs:
            raise UserError(f"{self._history.path} has no job that ran while it was observed; observe for longer")
        if by_queue:
            queue_of = {name: f"{each.job.namespace}/{each.job.local_queue}" for name, each in self._timelines.items()}
            jobs = [edit(job, team=queue_of[job.name]) for job in jobs]
        notes = [f"{what}: {count:,}" for what, count in counts.items() if count]
        return traces.Trace(self._history.path.name, jobs, notes=notes, waits=waits)

    def _guessed(self, name: str, job: history.JobRow, usual: float) -> traces.TraceJob:
        """A trace job for one that has not run yet. It takes as long as it declares, or else `usual` seconds."""
        return traces.TraceJob(
            name=name,
            team=job.team,
            user=job.user,
            submit=max(job.submitted, self.start),
            duration=job.declared or usual,
            pods=job.pods,
            gpus_per_pod=-(-job.gpus // job.pods),
            priority=job.priority,
            time_limit=job.declared,
            deadline=job.deadline,
            not_before=job.not_before,
            interruptible=job.interruptible,
        )

    def subjects(self) -> dict[str, ObjectiveSubject]:
        jobs = ((name, timeline.job) for name, timeline in self._timelines.items())
        return {
            name: ObjectiveSubject(
                job.name, job.team, job.cluster_queue, job.namespace, job.labels, job.priority, job.gpus
            )
            for name, job in jobs
        }

    def facts(self, busy: BusyTime | None) -> HistoryFacts:
        span = max(1.0, self.end - self.start)
        outside: defaultdict[str, float] = defaultdict(float)
        for pod in self._history.outside_pods(self.start):
            outside[pod.node] += pod.gpus * (pod.end - max(pod.start, self.start)) / span
        reasons: defaultdict[str, float] = defaultdict(float)
        for timeline in self._timelines.values():
            for wait in timeline.waits:
                reasons[wait.reason] += timeline.job.gpus * max(0.0, wait.end - max(wait.start, self.start)) / HOUR
        shares = {name: _busy_share(timeline, busy) for name, timeline in self._timelines.items()} if busy else {}
        gaps = [(self.start, max(self.start, self._history.start)), *self._history.gaps(self.start)]
        return HistoryFacts(
            observed=True,
            services=frozenset(name for name, timeline in self._timelines.items() if timeline.job.service),
            outside={node: round(gpus) for node, gpus in outside.items() if round(gpus)},
            busy={name: share for name, share in shares.items() if share is not None},
            unseen=min(1.0, sum(end - start for start, end in gaps) / span),
            reasons={reason: hours for reason, hours in reasons.items() if hours},
        )

    def cluster(self, trace: traces.Trace, config: Configuration) -> tuple[traces.Trace, SimulatedCluster, list[str]]:
        """Return the trace without the jobs whose queue is gone, the cluster as it was last seen, and warnings."""
        path, bodies = self._history.path, self._history.manifests()
        nodes = self._nodes(_resource(bodies))
        if not nodes or not any(body.get("kind") == "LocalQueue" for body in bodies):
            raise UserError(f"{path} has no queues or no GPU nodes; describe the fleet with -f or --nodes")
        for body in bodies:
            if body.get("kind") == "ClusterQueue":  # The namespaces' labels are not recorded, and their jobs did run.
                body["spec"] = body.get("spec", {}) | {"namespaceSelector": {}}
        cluster, warnings = manifests.assemble([Manifest(body, path, 1) for body in (*bodies, *nodes)], config, None)
        known = {manifests.address(local): local for local in cluster.all(LocalQueue)}
        jobs = [job for job in trace.jobs if job.team in known]
        if not jobs:
            raise UserError(f"{path}: the LocalQueues of its jobs are gone; describe the fleet with -f or --nodes")
        if gone := len(trace.jobs) - len(jobs):
            trace = replace(trace, jobs=jobs, notes=[*trace.notes, f"jobs left out, as their queue is gone: {gone:,}"])
        warnings = [each for each in warnings if not each.startswith("not used")]
        return trace, replace(cluster, routes={team: known[team] for team in trace.teams}), warnings

    def nodes_by_flavor(self) -> dict[str, set[str]]:
        found: defaultdict[str, set[str]] = defaultdict(set)
        for node in self._history.nodes(self.start):
            found[node.flavor].add(node.name)
        return found

    def _nodes(self, resource: str) -> list[dict[str, Any]]:
        """Manifests of the nodes that existed at the end, and were available either then or for most of the time."""
        available: defaultdict[str, float] = defaultdict(float)
        last = {}
        for node in self._history.nodes(self.start):
            available[node.name] += node.available * (node.end - max(node.start, self.start))
            last[node.name] = node
        return [
            {
                "apiVersion": "v1",
                "kind": "Node",
                "metadata": {"name": name, "labels": node.labels},
                "status": {"allocatable": {resource: node.gpus}},
            }
            for name, node in sorted(last.items())
            if node.end >= self.end and (node.available or 2 * available[name] > self.end - self.start)
        ]


def _pending(timeline: history.JobTimeline) -> bool:
    """Whether the job has not run yet, and still could."""
    stuck = timeline.waits and timeline.waits[-1].reason in ("blocked", "paused")
    return not (timeline.runs or timeline.job.ended is not None or timeline.job.service or stuck)


def _resource(bodies: list[dict[str, Any]]) -> str:
    groups = (group for body in bodies for group in body.get("spec", {}).get("resourceGroups", ()))
    return next((name for group in groups for name in group.get("coveredResources", ()) if is_gpu(name)), GPU)


def _busy_share(timeline: history.JobTimeline, busy: BusyTime) -> float | None:
    """The share of the job's GPU time that was busy, or None if too little of it was measured."""
    job = timeline.job
    held = [
        Holding(
            pod.start, pod.end, pod.gpus, pod.flavor, job.namespace, (pod.name,) if pod.name else run.pods, job.name
        )
        for run, pods in timeline.held()
        for pod in pods
    ]
    readings = [busy.of(each) for each in held]
    measured = sum(each.measured_gpu_hours for each in readings)
    allocated = sum(each.gpus * (each.end - each.start) for each in held) / HOUR
    known = measured and measured >= _MIN_MEASURED * allocated
    return sum(each.gpu_hours for each in readings) / measured if known else None
