"""Describes a job for the history, from its Workload and from the object that owns that Workload."""

from msgspec.structs import replace

from vez.api import checkpoints, core, names, times
from vez.api.meta import ObjectMeta, OwnerReference
from vez.api.pods import SERVING_ANNOTATION
from vez.api.report import MOST_GPUS
from vez.io.history import JobRow, Outcome
from vez.observer.recording.objects import ObservedWorkload, gpus_of, moment
from vez.workloads.jobs import base


def owner_of(workload: ObservedWorkload) -> OwnerReference | None:
    """The job that owns a Workload. None for a pod group, whose pods own their Workload together."""
    owners = workload.metadata.owner_references
    return workload.metadata.controller or (owners[0] if len(owners) == 1 else None)


def team(metadata: ObjectMeta, label: str | None) -> str:
    """The value of the team label, or else the namespace."""
    return metadata.labels.get(label or "") or metadata.namespace


def outcome(job: base.GenericJob) -> Outcome:
    """The outcome to record if the job disappeared now."""
    return "deleted" if job.outcome is None else "finished" if job.outcome.succeeded else "failed"


def describe(
    known: JobRow | None, workload: ObservedWorkload, job: base.GenericJob | None, team_label: str | None
) -> JobRow:
    """Create a job's row, or update the `known` one. Raises ValueError if a pod template is malformed."""
    owner, spec = owner_of(workload), workload.spec
    templates = [core.decode_template(pod_set.template) for pod_set in spec.pod_sets]
    sizes = [(pod_set.count, gpus_of(each.spec)) for pod_set, each in zip(spec.pod_sets, templates, strict=True)]
    source = job.metadata if job else _merged(workload.metadata, templates)
    annotations, submitted = source.annotations, moment(workload.metadata.creation_timestamp) or 0.0
    created = moment(source.creation_timestamp) or submitted
    expected = times.or_none(times.parse_positive_duration, annotations.get(names.EXPECTED_DURATION_ANNOTATION))
    restarts = any(each.spec.restart_policy == "Always" for each in templates) and not (owner and "Job" in owner.kind)
    return replace(
        known or JobRow(id=workload.metadata.uid, name="", gpus=0, submitted=submitted),
        name=owner.name if owner else workload.metadata.name,
        namespace=source.namespace,
        team=team(source, team_label),
        user=annotations.get(names.SUBMITTER_ANNOTATION, ""),
        local_queue=spec.queue_name,
        labels=source.labels,
        priority=spec.priority or 0,
        pods=sum(count for count, gpus in sizes if gpus) or sum(count for count, _ in sizes),
        gpus=min(sum(count * gpus for count, gpus in sizes), MOST_GPUS),
        declared=expected or spec.maximum_execution_time_seconds or (job.time_limit if job else None),
        deadline=times.or_none(times.parse_moment, annotations.get(names.DEADLINE_ANNOTATION), created),
        not_before=times.or_none(times.parse_moment, annotations.get(names.NOT_BEFORE_ANNOTATION), created),
        checkpoint=checkpoints.interval(annotations),
        service=restarts or bool(job and job.serving) or annotations.get(SERVING_ANNOTATION) == "true",
    )


def _merged(metadata: ObjectMeta, templates: list[core.PodTemplateSpec]) -> ObjectMeta:
    """The labels and annotations of a Workload and its pod templates, in place of an unwatched job's."""
    sources = [*(each.metadata for each in templates), metadata]
    return replace(
        metadata,
        labels={key: value for each in sources for key, value in each.labels.items()},
        annotations={key: value for each in sources for key, value in each.annotations.items()},
    )
