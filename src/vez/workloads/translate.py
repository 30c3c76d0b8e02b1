"""Converts between the API's objects and the engine's values.

A function that reads an object raises ValueError if the object is malformed.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import lru_cache

from msgspec.structs import replace

from vez.api import checkpoints, core, names, quantity, times, workload
from vez.api.config import WaitForPodsReady
from vez.api.meta import ObjectMeta
from vez.api.quantity import ResourceList
from vez.api.workload import PodSetAssignment, PodSetRequest, PodSetTopologyRequest, TopologyAssignment, Workload
from vez.engine.types import spec as engine
from vez.engine.types.priorities import NO_CLASS
from vez.engine.types.spec import Amounts, PodSetAdmission, PodSetSpec, WorkloadAdmission, WorkloadRequest
from vez.engine.types.traits import Traits
from vez.io.clock import Clock
from vez.workloads import jobs, transitions
from vez.workloads.jobs.base import GenericJob
from vez.workloads.pods import pod_traits
from vez.workloads.pods.pod_defaults import PodDefaults


def workload_spec(obj: Workload) -> WorkloadRequest:
    """What the engine needs to know about a Workload. The engine's key for it is its UID."""
    return with_defaults(obj, PodDefaults())[0]


def with_defaults(obj: Workload, defaults: PodDefaults) -> tuple[WorkloadRequest, str]:
    """Like `workload_spec`, with the defaults that the API server will give the pods.

    Also returns why the API server would refuse those pods, or an empty string if it would not.
    """
    namespace, pod_sets, violation, restarts = obj.metadata.namespace, [], "", False
    traits = []
    for pod_set in obj.spec.pod_sets:
        template = core.decode_template(pod_set.template)
        pod = template.spec
        traits.append(pod_traits.of_template(obj, pod_set.name, template))
        defaults.fill_in(namespace, pod)
        violation = violation or defaults.violation(namespace, pod)
        pod_sets.append(_pod_set(pod_set, pod))
        restarts |= pod.restart_policy == "Always"
    spec, owners = _spec(obj, tuple(pod_sets), tuple(traits)), {each.kind for each in obj.metadata.owner_references}
    serves = not owners.isdisjoint(jobs.SERVING_KINDS) or (restarts and "Pod" in owners)
    return replace(spec, timing=engine.Timing(endless=True)) if serves else spec, violation


def bare_spec(obj: Workload) -> WorkloadRequest:
    """A spec without requests, for a Workload whose templates cannot be read, so that its admission still counts."""
    return _spec(obj, tuple(PodSetSpec(pod_set.name, max(pod_set.count, 0), ()) for pod_set in obj.spec.pod_sets))


def _spec(obj: Workload, pod_sets: tuple[PodSetSpec, ...], traits: tuple[Traits, ...] = ()) -> WorkloadRequest:
    stats, source = obj.status.scheduling_stats, obj.spec.priority_class_ref
    return WorkloadRequest(
        key=obj.metadata.uid,
        namespace=obj.metadata.namespace,
        queue=obj.spec.queue_name,
        pod_sets=pod_sets,
        priority=obj.spec.priority or 0,
        created=_created(obj),
        active=obj.spec.active,
        evictions=sum(each.count for each in stats.evictions if each.reason == "Preempted") if stats else 0,
        name=obj.metadata.name,
        traits=traits,
        priority_class=source.name if source else NO_CLASS if obj.spec.priority else "",
    )


def _created(obj: Workload) -> float:
    return times.parse_time(obj.metadata.creation_timestamp) if obj.metadata.creation_timestamp else 0


def after_earlier_runs(
    spec: WorkloadRequest, obj: Workload, readiness: WaitForPodsReady | None, clock: Clock
) -> WorkloadRequest:
    """Add what a waiting Workload's earlier runs have left: a backoff, a later place in the queue, and fewer pods."""
    reason = transitions.eviction_reason(obj)
    by_eviction = readiness is not None and readiness.requeuing_strategy.timestamp == "Eviction"
    to_the_back = reason == "AdmissionCheck" or (reason == "PodsReadyTimeout" and by_eviction)
    done = obj.reclaimed
    pairs = zip(spec.pod_sets, obj.spec.pod_sets, strict=True)
    return replace(
        spec,
        pod_sets=tuple(_remaining(each, written.count, done.get(each.name, 0)) for each, written in pairs),
        created=transitions.since(obj, "Evicted", clock) if to_the_back else _created(obj),
        backoff_until=transitions.backoff_end(obj),
    )


def _remaining(pod_set: PodSetSpec, count: int, done: int) -> PodSetSpec:
    """The pod set without its finished pods. Slices are placed whole, so only whole slices are taken off."""
    step = pod_set.topology.slices[0].size if pod_set.topology and pod_set.topology.slices else 1
    left = max(0, count - done // step * step)
    return pod_set if left == pod_set.count else _shared(replace(pod_set, count=left))


def for_policy(spec: WorkloadRequest, obj: Workload, job: GenericJob | None) -> WorkloadRequest:
    """Add what a Policy needs to know: durations, the deadline, the submitter and the labels.

    These are read from the job itself, so editing them costs no write to the Workload. An unreadable time counts
    as absent; only an object that is older than the webhook can have one.
    """
    source = job.metadata if job else obj.metadata
    limits = job.time_limit if job else None, obj.execution_seconds_left
    timing = engine.Timing(
        declared=times.or_none(
            times.parse_positive_duration, source.annotations.get(names.EXPECTED_DURATION_ANNOTATION)
        ),
        enforced=min((max(1, limit) for limit in limits if limit is not None), default=None),
        endless=job.serving if job else spec.timing.endless,
        checkpoint=checkpoints.interval(source.annotations),
        interruptible=checkpoints.is_interruptible(source.annotations),
        deadline=_moment(source, names.DEADLINE_ANNOTATION),
        not_before=_moment(source, names.NOT_BEFORE_ANNOTATION),
    )
    # A Workload has a submitter annotation of its own only if someone other than the controller created it.
    key = names.SUBMITTER_ANNOTATION
    submitter = obj.metadata.annotations.get(key) or source.annotations.get(key, "")
    stem = names.stem(source.name)
    return replace(spec, timing=timing, submitter=submitter, labels=source.labels, stem=stem)


def _moment(metadata: ObjectMeta, key: str) -> float | None:
    """An annotation that holds a time, or a duration from the object's creation."""
    created = times.or_none(times.parse_time, metadata.creation_timestamp)
    return None if created is None else times.or_none(times.parse_moment, metadata.annotations.get(key), created)


def _pod_set(pod_set: workload.PodSet, pod: core.PodSpec) -> PodSetSpec:
    constraints = pod_traits.constraints(pod)
    topology = _topology(pod_set.topology_request) if pod_set.topology_request else None
    return _shared(PodSetSpec(pod_set.name, pod_set.count, pod_amounts(pod), pod_set.min_count, constraints, topology))


@lru_cache(maxsize=1024)
def _shared(pod_set: PodSetSpec) -> PodSetSpec:
    """Return one object for all equal pod sets. That saves memory, because a backlog has many jobs and few shapes."""
    return pod_set


def _topology(request: PodSetTopologyRequest) -> engine.TopologyRequest | None:
    slices = tuple(
        engine.Slice(layer.topology, layer.size) for layer in request.podset_slice_required_topology_constraints
    )
    if not slices and request.pod_set_slice_required_topology and request.pod_set_slice_size is not None:
        slices = (engine.Slice(request.pod_set_slice_required_topology, request.pod_set_slice_size),)
    if any(layer.size < 1 for layer in slices):
        raise ValueError("a topology slice must have at least one pod")
    if request.required is None and request.preferred is None and request.unconstrained is None and not slices:
        return None
    return engine.TopologyRequest(request.required, request.preferred, slices, request.pod_set_group_name)


def pod_amounts(pod: core.PodSpec) -> Amounts:
    """A pod's total requests in the engine's units, sorted by resource."""
    amounts = tuple(sorted(core.pod_requests(pod).items()))
    for resource, amount in amounts:
        if amount < 0:
            raise ValueError(f"the request for {resource} is negative")
    return amounts


def read_admission(obj: Workload) -> WorkloadAdmission:
    """The admission in a Workload's status, less the quota of its reclaimable pods."""
    recorded = obj.status.admission
    if recorded is None:
        raise ValueError("the Workload has no admission")
    counts = {pod_set.name: pod_set.count for pod_set in obj.spec.pod_sets}
    pod_sets = [_read_assignment(each, counts.get(each.name, 0)) for each in recorded.pod_set_assignments]
    left = {name: max(0, counts.get(name, 0) - done) for name, done in obj.reclaimed.items()}
    return WorkloadAdmission(
        recorded.cluster_queue, tuple(_at_most(each, left.get(each.name, each.count)) for each in pod_sets)
    )


def usage_by_flavor(obj: Workload) -> Counter[engine.FlavorResource]:
    """The quota that an admitted Workload holds."""
    total: Counter[engine.FlavorResource] = Counter()
    for granted in read_admission(obj).pod_sets:
        total.update({(flavor, name): granted.usage.get(name, 0) for name, flavor in granted.flavors.items()})
    return total


def _at_most(granted: PodSetAdmission, count: int) -> PodSetAdmission:
    """Cut a pod set's admission down to `count` pods, and its usage in proportion."""
    if count >= granted.count:
        return granted
    return replace(
        granted, count=count, usage={name: all * count // granted.count for name, all in granted.usage.items()}
    )


def _read_assignment(assignment: PodSetAssignment, requested: int) -> PodSetAdmission:
    placed = assignment.topology_assignment
    return PodSetAdmission(
        name=assignment.name,
        count=requested if assignment.count is None else assignment.count,
        flavors=assignment.flavors,
        usage={name: max(0, quantity.to_units(name, amount)) for name, amount in assignment.resource_usage.items()},
        levels=tuple(placed.levels) if placed else (),
        domains=tuple(placed.domains()) if placed else (),
    )


def write_admission(admission: WorkloadAdmission) -> workload.Admission:
    """The inverse of `read_admission`."""
    assignments = [
        PodSetAssignment(
            name=each.name,
            count=each.count,
            flavors=dict(each.flavors),
            resource_usage=_quantities(each.usage),
            topology_assignment=TopologyAssignment.of(each.levels, each.domains) if each.levels else None,
        )
        for each in admission.pod_sets
    ]
    return workload.Admission(cluster_queue=admission.cluster_queue, pod_set_assignments=assignments)


def moved(recorded: workload.Admission, booked: WorkloadAdmission) -> workload.Admission:
    """The recorded admission with the topology assignments of `booked`. Its other fields are immutable."""
    places = {each.name: each.topology_assignment for each in write_admission(booked).pod_set_assignments}
    parts = [replace(each, topology_assignment=places.get(each.name)) for each in recorded.pod_set_assignments]
    return replace(recorded, pod_set_assignments=parts)


def resource_requests(spec: WorkloadRequest, charged: Callable[[PodSetSpec], Amounts]) -> list[PodSetRequest]:
    """Each pod set's total requests, as the status of a waiting Workload shows them."""
    requests = []
    for each in spec.pod_sets:
        total = {name: min(amount * each.count, quantity.MAX_UNITS) for name, amount in charged(each)}
        requests.append(PodSetRequest(name=each.name, resources=_quantities(total)))
    return requests


def _quantities(amounts: Mapping[str, int]) -> ResourceList:
    return {name: quantity.from_units(name, amount) for name, amount in amounts.items()}
