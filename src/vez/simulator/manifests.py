"""A cluster from a user's own manifests, checked as the webhooks would check them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from vez.api import core, kinds, manifests, names, policy, queues, review, times
from vez.api.config import Configuration
from vez.api.config.settings import NAMESPACE_NAME_LABEL
from vez.api.meta import Condition, ObjectMeta
from vez.api.model import from_dict, without_nulls
from vez.api.reservation import DAY, Reservation
from vez.api.review.reservations import check_references
from vez.api.verdict import Verdict, show
from vez.engine import ClusterObject, Engine
from vez.engine.spec import is_gpu
from vez.errors import UserError
from vez.simulator import presets
from vez.simulator.cluster import Cluster
from vez.traces import Job

OTHER_TEAMS = "*"

_KUEUE_KINDS = ("ClusterQueue", "LocalQueue", "Cohort", "ResourceFlavor", "Topology", "AdmissionCheck")
_VEZ_KINDS = ("Policy", "Reservation")
_MODELS: dict[str, type[ClusterObject]] = {
    name: kinds.BY_NAME[name].model for name in (*_KUEUE_KINDS, *_VEZ_KINDS, "Node", "Namespace")
}
_VERSIONS = dict.fromkeys(_KUEUE_KINDS, names.API_VERSION) | dict.fromkeys(_VEZ_KINDS, policy.API_VERSION)


def load(paths: Sequence[Path], config: Configuration, fleet: presets.Fleet | None) -> tuple[Cluster, list[str]]:
    """The cluster, as yet without teams, and warnings. `fleet` stands in where the manifests have no Nodes."""
    return assemble(manifests.read(*paths), config, fleet)


def assemble(
    found: Sequence[manifests.Manifest], config: Configuration, fleet: presets.Fleet | None
) -> tuple[Cluster, list[str]]:
    warnings: list[str] = []
    objects = decode(found, config, warnings)
    if others := sorted({manifest.kind for manifest in found} - _MODELS.keys()):
        warnings.append(f"not used, since jobs and priorities come from the trace: {', '.join(map(show, others))}")

    cluster = Cluster(config, objects, {})
    cluster = replace(cluster, resource=_gpu_resource(cluster))
    cluster = replace(cluster, objects=[*objects, *_missing_namespaces(cluster), *_missing_nodes(cluster, fleet)])
    if not cluster.gpus:
        raise UserError(f"no Node of the manifests is Ready with {cluster.resource} in status.allocatable; add that")
    if cluster.all(queues.AdmissionCheck):
        warnings.append("every AdmissionCheck is taken to pass at once")
    scopes = (queue.spec.admission_scope for queue in cluster.all(queues.ClusterQueue))
    if not config.admission_fair_sharing and any(each and each.admission_mode.startswith("Usage") for each in scopes):
        warnings.append("Admission Fair Sharing is off until --config names a Configuration with admissionFairSharing")
    return cluster, warnings


def decode(found: Iterable[manifests.Manifest], config: Configuration, warnings: list[str]) -> list[ClusterObject]:
    """The objects that describe a cluster. As with kubectl apply, the last manifest of an object wins."""
    decoded = [_decode(manifest, config, warnings) for manifest in found if manifest.kind in _MODELS]
    return list({(type(each), each.metadata.namespace, each.metadata.name): each for each in decoded}.values())


def load_reservations(paths: Sequence[Path]) -> tuple[list[Reservation], list[str]]:
    """Reservations for a cluster that has no manifests of its own, and warnings."""
    warnings: list[str] = []
    found = {}
    for manifest in manifests.read(*paths):
        source = _decode(manifest, Configuration(), warnings) if manifest.kind == "Reservation" else None
        if not isinstance(source, Reservation):
            raise UserError(f"{manifest.where('kind')}: is {show(manifest.kind)}, not a Reservation; give it with -f")
        found[manifest.name] = source
    return list(found.values()), warnings


def idle_reservations(cluster: Cluster, jobs: Sequence[Job]) -> list[str]:
    """A warning for each Reservation that names what the cluster lacks, or that lies outside the trace's time."""
    warnings = []
    first, last = jobs[0].submit, max(max(job.submit, job.not_before or 0) + job.duration for job in jobs)
    for reservation in cluster.all(Reservation):
        verdict = Verdict()
        check_references(reservation.spec, cluster.all, verdict)
        window = reservation.spec.window(first)
        if window is None or window.start > last + 7 * DAY:
            span = f"{times.format_time(first)} to {times.format_time(last)}"
            verdict.warn("spec.start", f"is {reservation.spec.start}, but the trace runs from {span}; move it there")
        warnings += [f"Reservation {show(reservation.metadata.name)}: {warning}" for warning in verdict.warnings]
    return warnings


def with_teams(cluster: Cluster, teams: Iterable[str], chosen: Mapping[str, str]) -> Cluster:
    """Give each team the LocalQueue chosen for it, else one that its name points to, else the one for all others."""
    local_queues = cluster.all(queues.LocalQueue)
    if not local_queues:
        raise UserError("the manifests have no LocalQueue; add one for each team, or one for all")
    given = {team: _named(local_queues, name) for team, name in chosen.items()}
    for team, local in given.items():
        if local is None:
            raise UserError(f"--queue: {show(chosen[team])} is not one LocalQueue; choose from {_listed(local_queues)}")
    fallback = given.get(OTHER_TEAMS) or (local_queues[0] if len(local_queues) == 1 else None)
    routes = {}
    for team in teams:
        if not (local := given.get(team) or _named(local_queues, team) or fallback):
            raise UserError(
                f"team {show(team)} is not the name or the namespace of one LocalQueue; "
                f"add --queue TEAM=NAMESPACE/NAME (TEAM may be {OTHER_TEAMS} for all others), "
                f"choosing from {_listed(local_queues)}"
            )
        routes[team] = local
    return replace(cluster, routes=routes)


def _named(local_queues: list[queues.LocalQueue], name: str) -> queues.LocalQueue | None:
    name = name.lower()
    for found in (
        [each for each in local_queues if address(each) == name],
        [each for each in local_queues if each.metadata.name == name],
        [each for each in local_queues if each.metadata.namespace == name],
        [each for each in local_queues if address(each) == f"{name}/{names.DEFAULT_LOCAL_QUEUE}"],
    ):
        if len(found) == 1:
            return found[0]
    return None


def address(local: queues.LocalQueue) -> str:
    return f"{local.metadata.namespace}/{local.metadata.name}"


def _listed(local_queues: list[queues.LocalQueue]) -> str:
    return ", ".join(map(address, local_queues[:8])) + (" and others" if len(local_queues) > 8 else "")


def _decode(manifest: manifests.Manifest, config: Configuration, warnings: list[str]) -> ClusterObject:
    kind, body = manifest.kind, without_nulls(manifest.body)
    if kind in _VERSIONS and body["apiVersion"] != _VERSIONS[kind]:
        raise UserError(f"{manifest.where('apiVersion')}: is {show(body['apiVersion'])}; write {_VERSIONS[kind]}")
    verdict = Verdict()
    if kind in _VERSIONS:
        body.pop("status", None)  # It tells of the cluster's present, not of the trace's time.
    if kind in _KUEUE_KINDS:
        body = review.as_created(kind, body)
        verdict = review.review(kind, body)
    elif kind in _VEZ_KINDS:
        verdict = review.review(kind, body)
    warnings += manifest.heed(verdict)
    try:
        source: Any = from_dict(body, _MODELS[kind])
        _complete(source)
        Engine(config).apply(source)
    except ValueError as error:
        raise UserError(f"{manifest.where()}: {kind} {show(manifest.name)} is malformed: {error}") from None
    decoded: ClusterObject = source
    return decoded


def _complete(source: ClusterObject) -> None:
    """Fill in what a live cluster would, and a file written by hand leaves out."""
    metadata = source.metadata
    match source:
        case queues.LocalQueue():
            metadata.namespace = metadata.namespace or "default"
        case core.Namespace():
            metadata.labels[NAMESPACE_NAME_LABEL] = metadata.name
        case queues.AdmissionCheck():
            source.status.conditions = [Condition(type="Active", status="True")]
        case core.Node():
            metadata.labels.setdefault(names.HOSTNAME_LABEL, metadata.name)
            source.status.allocatable.setdefault("pods", 110)
            source.status.conditions = source.status.conditions or [Condition(type="Ready", status="True")]


def _gpu_groups(cluster: Cluster) -> list[queues.ResourceGroup]:
    groups = (group for queue in cluster.all(queues.ClusterQueue) for group in queue.spec.resource_groups)
    return [group for group in groups if any(map(is_gpu, group.covered_resources))]


def _gpu_resource(cluster: Cluster) -> str:
    found = sorted({name for group in _gpu_groups(cluster) for name in group.covered_resources if is_gpu(name)})
    if not found:
        raise UserError("no ClusterQueue of the manifests has quota for GPUs; add one that covers nvidia.com/gpu")
    if len(found) > 1:
        raise UserError(f"the manifests have quota for {' and '.join(found)}; keep the queues of the trace's own sort")
    return found[0]


def _missing_namespaces(cluster: Cluster) -> list[core.Namespace]:
    used = {local.metadata.namespace for local in cluster.all(queues.LocalQueue)}
    missing = sorted(used - {namespace.metadata.name for namespace in cluster.all(core.Namespace)})
    return [core.Namespace(metadata=ObjectMeta(name=name, labels={NAMESPACE_NAME_LABEL: name})) for name in missing]


def _missing_nodes(cluster: Cluster, fleet: presets.Fleet | None) -> list[core.Node]:
    if cluster.all(core.Node):
        if fleet:
            raise UserError("the manifests have Nodes; leave out --nodes and --gpus-per-node")
        return []
    used = {flavor.name for group in _gpu_groups(cluster) for flavor in group.flavors}
    if fleet is None or len(used) > 1:
        shorthand = "" if len(used) > 1 else ", or give --nodes and --gpus-per-node"
        raise UserError(f"the manifests have no Nodes; add the output of `kubectl get nodes -o yaml`{shorthand}")
    labels = {level.node_label: "all" for each in cluster.all(queues.Topology) for level in each.spec.levels}
    for flavor in cluster.all(queues.ResourceFlavor):
        if flavor.metadata.name in used:
            labels |= flavor.spec.node_labels
    return presets.make_nodes(fleet, labels, cluster.resource)
