"""`vez submit`: checks the flags against the cluster, builds and creates the Job, and forecasts its start."""

import asyncio
import contextlib
import dataclasses
import re
import time
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any

from msgspec import Struct

from vez.analysis.query import cluster, explanation, states
from vez.analysis.query.cluster import ClusterState
from vez.analysis.query.explanation import Explanation
from vez.analysis.query.reading import Forbidden, Reader
from vez.analysis.query.records import JobRecord, JobRecords
from vez.analysis.query.survey import VisibleJobs
from vez.api import core, kinds, names, times
from vez.api.errors import UserError
from vez.api.model import from_dict
from vez.api.verdict import alternatives, missing, show
from vez.engine.snapshot import WorkloadEntry
from vez.io import kube
from vez.workloads import compose, translate
from vez.workloads.jobs.batch import BatchJob

GPU = "nvidia.com/gpu"
_PATIENCE_SECONDS = 8.0
"""How long to wait for a new job to appear in its QueueReport."""
_POLL_SECONDS = 0.5
_NEW = "new"
_LEVELS = re.compile(r"\(its levels are ([^)]+)\)")


@dataclass(frozen=True)
class JobWishes:
    """What the user asks of the Job. The fields are the flags of `vez submit`."""

    image: str
    name: str | None = None
    """Without a name, the API server generates one that begins with the image's name."""
    command: tuple[str, ...] = ()
    queue: str | None = None
    gpus: int = 1
    """GPUs for each pod."""
    pods: int = 1
    cpu: str | None = None
    memory: str | None = None
    priority: str | None = None
    deadline: str | None = None
    duration: float | None = None
    interruptible: bool = False
    topology: str | None = None
    labels: dict[str, str] = field(default_factory=dict)

    def manifest(self, namespace: str) -> dict[str, Any]:
        """The Job starts suspended, so that it cannot bypass the queue if no webhook sees it."""
        duration = as_written(self.duration) if self.duration else None
        metadata = _non_empty(
            {
                "name": self.name,
                "generateName": None if self.name else f"{self._stem()}-",
                "namespace": namespace,
                "labels": self.labels
                | _non_empty({names.QUEUE_LABEL: self.queue, names.PRIORITY_CLASS_LABEL: self.priority}),
                "annotations": _non_empty(
                    {
                        names.EXPECTED_DURATION_ANNOTATION: duration,
                        names.DEADLINE_ANNOTATION: self.deadline,
                        names.INTERRUPTIBLE_ANNOTATION: "true" if self.interruptible else None,
                    }
                ),
            }
        )
        gang = {"parallelism": self.pods, "completions": self.pods, "completionMode": "Indexed"}
        spec = {"suspend": True, **(gang if self.pods > 1 else {}), "template": self._template()}
        return {"apiVersion": kinds.JOB.api_version, "kind": kinds.JOB.name, "metadata": metadata, "spec": spec}

    def _template(self) -> dict[str, Any]:
        requests, limits = _non_empty({"cpu": self.cpu, "memory": self.memory}), _non_empty({GPU: self.gpus})
        resources = _non_empty({"requests": requests, "limits": limits})
        container = _non_empty(
            {"name": "main", "image": self.image, "command": list(self.command), "resources": resources}
        )
        annotations = _non_empty({names.REQUIRED_TOPOLOGY_ANNOTATION: self.topology})
        pod = {"restartPolicy": "Never", "containers": [container]}
        return _non_empty({"metadata": _non_empty({"annotations": annotations}), "spec": pod})

    def _stem(self) -> str:
        """The start of a generated name: `trainer` for the image registry.example/team/trainer:v2."""
        repository = re.split("[:@]", self.image.rpartition("/")[2])[0]
        return re.sub("[^a-z0-9]+", "-", repository.lower())[:40].strip("-") or "job"


def as_written(seconds: float) -> str:
    """A duration without the zeros that Go prints: 6h, not 6h0m0s."""
    return re.sub(r"(?<=[hm])0[ms]", "", times.format_duration(seconds))


def _non_empty(fields: dict[str, Any]) -> dict[str, Any]:
    """Leave out the fields that are empty, None or 0."""
    return {key: value for key, value in fields.items() if value}


class Submission(Struct):
    """The answer of `vez submit`."""

    namespace: str
    name: str
    created: bool
    manifest: dict[str, Any]
    forecast: Explanation | None
    """None for a dry run by a user who may not read the whole cluster."""


async def submit(reader: Reader, namespace: str, wishes: JobWishes, dry_run: bool) -> Submission:
    cluster_state = await _whole_cluster(reader, namespace, dry_run)
    wishes = dataclasses.replace(wishes, queue=await _queue(reader, namespace, wishes.queue))
    wishes = dataclasses.replace(wishes, topology=await _level(reader, namespace, wishes))
    await _check_priority(reader, wishes.priority)
    manifest = wishes.manifest(namespace)
    job = BatchJob(await _create(reader, namespace, manifest, dry_run))
    made = Submission(namespace, job.metadata.name, not dry_run, manifest, None)
    try:
        if cluster_state:
            made.forecast = _forecast(cluster_state, job, await _priority(reader, job))
        elif not dry_run:
            made.forecast = await _await_report(reader.client, job)
    except (UserError, kube.ApiError) as error:  # The Job exists. Failing now would invite a second submission.
        reader.warnings.append(f"there is no forecast: {error}")
    if made.forecast and (reason := made.forecast.job.reason):  # Drop a webhook warning that repeats this.
        reader.warnings = [each for each in reader.warnings if not each.endswith(reason.message)]
    return made


async def _whole_cluster(reader: Reader, namespace: str, dry_run: bool) -> ClusterState | None:
    try:
        cluster_state = await cluster.read(reader)
    except Forbidden as lack:
        if dry_run:
            reader.warnings.append(f"there is no forecast until the job is submitted, since {lack.brief}")
        return None
    cluster_state.check_namespace(namespace)
    return cluster_state


async def _queue(reader: Reader, namespace: str, name: str | None) -> str:
    """The LocalQueue to use: the one named, or else the namespace's only one, or else the one called default."""
    try:
        known = [each.metadata.name for each in await reader.list(kinds.LOCAL_QUEUE, namespace)]
    except Forbidden as lack:
        if name:
            return name
        raise UserError(f"name a LocalQueue with --queue, since {lack}") from None
    if not known:
        raise UserError(f"namespace {namespace} has no LocalQueue; choose another with -n, or ask for one")
    if name and name not in known:
        raise UserError(f"--queue: {missing('LocalQueue', name, known, namespace)}")
    if not name and len(known) > 1 and names.DEFAULT_LOCAL_QUEUE not in known:
        raise UserError(f"namespace {namespace} has several LocalQueues; give --queue {alternatives(known[:10])}")
    return name or (known[0] if len(known) == 1 else names.DEFAULT_LOCAL_QUEUE)


async def _level(reader: Reader, namespace: str, wishes: JobWishes) -> str | None:
    """The node label of the topology level that --topology means, such as `example.com/rack` for `rack`."""
    word = names.HOSTNAME_LABEL if wishes.topology in ("node", "host", "hostname") else wishes.topology
    if word is None:
        return None
    try:
        known = {level.node_label for each in await reader.list(kinds.TOPOLOGY) for level in each.spec.levels}
    except Forbidden:
        known = await _levels_from_dry_run(reader.client, namespace, dataclasses.replace(wishes, topology=word)) or {
            word
        }
    meant = [word] if word in known else sorted(each for each in known if re.search(rf"\W{re.escape(word)}$", each))
    if len(meant) == 1:
        return meant[0]
    choices = meant or sorted(known)
    fix = f"use {alternatives(choices[:10])}" if choices else "leave it out, since the cluster has no Topology"
    raise UserError(f"--topology: {show(word)} does not name one level; {fix}")


async def _levels_from_dry_run(client: kube.Client, namespace: str, wishes: JobWishes) -> set[str]:
    """The topology levels, for a user who may not list Topologies. In a dry run, the webhook's warning lists them."""
    await _create(trial := Reader(client), namespace, wishes.manifest(namespace), dry_run=True)
    return {level for each in trial.warnings for listed in _LEVELS.findall(each) for level in listed.split(", ")}


async def _check_priority(reader: Reader, name: str | None) -> None:
    """Refuse an unknown priority class. A user who may not list the classes gets the webhook's warning instead."""
    with contextlib.suppress(Forbidden):
        classes = await reader.list(kinds.WORKLOAD_PRIORITY_CLASS) if name else []
        if name and name not in (known := [each.metadata.name for each in classes]):
            raise UserError(f"--priority: {missing('WorkloadPriorityClass', name, known)}")


async def _create(reader: Reader, namespace: str, manifest: dict[str, Any], dry_run: bool) -> core.Job:
    """Create the Job. A dry run by a user who may not create Jobs builds the object locally instead."""
    reader.client.transport.on_warning = reader.warnings.append
    try:
        return (await reader.client.create(kinds.JOB, namespace, manifest, dry_run=dry_run)).decode()
    except kube.AlreadyExists:
        name = show(manifest["metadata"].get("name"))
        raise UserError(f"namespace {namespace} already has a Job {name}; choose another name, or none") from None
    except kube.Uncertain as error:
        raise UserError(f"the Job may or may not have been made ({error}); look with `vez queue`") from None
    except kube.Refused as error:
        if error.code != HTTPStatus.FORBIDDEN or "cannot create resource" not in str(error):
            raise UserError(f"the Job was refused: {error}") from None
    lack = Forbidden("create", [kinds.JOB], namespace)
    if not dry_run:
        raise lack
    reader.warnings.append(f"the API server has not checked this Job, since {lack}")
    job = from_dict(manifest, core.Job)
    job.metadata.name = job.metadata.name or manifest["metadata"]["generateName"] + _NEW
    job.metadata.creation_timestamp = times.format_time(time.time())
    return job


async def _priority(reader: Reader, job: BatchJob) -> compose.Priority:
    pod_classes = await reader.list_or_warn(kinds.PRIORITY_CLASS, None, "a default priority is not counted")
    if (source := compose.priority_source(job, pod_classes)) is None:
        return compose.Priority()
    values = {each.metadata.name: each.value for each in await reader.list(kinds.BY_NAME[source.kind])}
    return compose.Priority(source, values.get(source.name, 0))


def _forecast(cluster_state: ClusterState, job: BatchJob, priority: compose.Priority) -> Explanation:
    """Forecast the new job with the engine. The cluster was read before the job existed, so the job is added."""
    workload, now = compose.workload_for(job, priority), time.time()
    workload.metadata.uid, workload.metadata.creation_timestamp = _NEW, job.metadata.creation_timestamp
    spec = translate.for_policy(translate.workload_spec(workload), workload, job)
    record = JobRecord(job, workload)
    snapshot = dataclasses.replace(
        cluster_state.snapshot, now=now, entries=[*cluster_state.snapshot.entries, WorkloadEntry(spec)]
    )
    cluster_state = ClusterState(
        JobRecords([*cluster_state.records.jobs, record], cluster_state.records.reports), snapshot
    )
    visible = VisibleJobs(now, cluster_state.records, cluster_state)
    return explanation.explain(visible, record, visible.job_reports([record], explain=True).get(record.key))


async def _await_report(client: kube.Client, job: BatchJob) -> Explanation:
    """Wait for the job to appear in its QueueReport. If that takes too long, explain it from its Workload alone."""
    give_up_at, reader, namespace = time.monotonic() + _PATIENCE_SECONDS, Reader(client), job.metadata.namespace
    while True:
        await asyncio.sleep(_POLL_SECONDS)
        own = await reader.list(kinds.WORKLOAD, namespace, labels=f"{names.JOB_UID_LABEL}={job.metadata.uid}")
        record = JobRecord(job, own[0] if own else None)
        reports = await reader.list(kinds.QUEUE_REPORT, namespace, fields=f"metadata.name={compose.queue_name(job)}")
        visible = VisibleJobs(time.time(), JobRecords([record], reports), None)
        report = visible.job_reports([record]).get(record.key)
        if report or states.phase(record) != "Waiting" or time.monotonic() > give_up_at:
            found = explanation.explain(visible, record, report)
            if not report and found.job.state != "Waiting":
                found.job.unknown = None  # The job has started, so do not wait for a forecast of its end.
            return found
