"""Gives back the quota and the nodes of pods that have succeeded, while the rest of their job runs. No I/O."""

from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from vez.api import names
from vez.api.core import Pod
from vez.api.workload import PodSetAssignment, ReclaimablePod, TopologyAssignment, Workload
from vez.controller.patches import Json
from vez.controller.workloads import pinning


def status(workload: Workload, done: Mapping[str, int], pods: Sequence[Pod]) -> Json:
    """The fields of the status that must change, given how many pods are done in each pod set, and the live pods."""
    if not done and not workload.status.reclaimable_pods:
        return {}
    recorded, admission = workload.reclaimed, workload.status.admission
    counts = {
        # What was given back may be in use by others, so while it holds quota the count only grows.
        each.name: min(each.count, max(done.get(each.name, 0), recorded.get(each.name, 0) if admission else 0))
        for each in workload.spec.pod_sets
    }
    counts = {name: count for name, count in counts.items() if count}
    change: Json = {}
    if counts != recorded:
        change["reclaimablePods"] = [ReclaimablePod(name=name, count=count) for name, count in counts.items()] or None
    if admission:
        left = {each.name: each.count - counts[each.name] for each in workload.spec.pod_sets if each.name in counts}
        parts = admission.pod_set_assignments
        trimmed = [_trimmed(each, left[each.name], pods) if each.name in left else each for each in parts]
        if trimmed != parts:
            change["admission"] = {"podSetAssignments": trimmed}
    return change


def _trimmed(assignment: PodSetAssignment, left: int, pods: Sequence[Pod]) -> PodSetAssignment:
    """With the places that pods are in, and as many more as the pods that are still to come need."""
    placed = assignment.topology_assignment
    if placed is None:
        return assignment
    members = [pod for pod in pods if pod.metadata.labels.get(names.POD_SET_LABEL) == assignment.name]
    if any(map(pinning.is_gated, members)):
        return assignment  # They may be on their way to any of its places.
    taken = Counter(tuple(pod.spec.node_selector.get(level, "") for level in placed.levels) for pod in members)
    spare, domains = max(0, left - len(members)), []
    for values, count in placed.domains():
        used = min(count, taken[values])
        kept = min(count - used, spare)
        spare -= kept
        if used + kept:
            domains.append((values, used + kept))
    if domains == placed.domains():
        return assignment
    return replace(assignment, topology_assignment=TopologyAssignment.of(placed.levels, domains))
