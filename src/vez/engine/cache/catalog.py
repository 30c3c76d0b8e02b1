"""The administrator's objects, and the cohort trees and queue states that follow from them."""

from collections import Counter
from collections.abc import Iterator
from typing import TypeVar

from vez.api import quantity
from vez.api import queues as api
from vez.api.meta import is_true
from vez.api.policy import Policy
from vez.engine.cache.nodes import NodeCache
from vez.engine.cache.policy import PolicySettings
from vez.engine.cache.queues import ClusterQueueInfo, FlavorInfo, InactiveReason, LocalQueueInfo
from vez.engine.cache.quota import Quota, QuotaNode, read_quotas
from vez.engine.types.spec import FlavorResource

MAX_COHORT_DEPTH = 64
MANY_QUEUES = 16
"""Up to this many ClusterQueues that share quota or nodes are all retried when capacity is freed, as in Kueue.

Above it the queues are called crowded, and freed capacity retries only the best queue that it can help.
"""

_T = TypeVar("_T")


class Catalog:
    """The `set_` methods only record a change. `link` then works out the consequences of many changes at once."""

    def __init__(self, nodes: NodeCache, usage_ordering: bool) -> None:
        self.queues: dict[str, ClusterQueueInfo] = {}
        self.cohorts: dict[str, QuotaNode] = {}
        self.locals: dict[tuple[str, str], LocalQueueInfo] = {}
        self.flavors: dict[str, FlavorInfo] = {}
        self.crowded_roots: set[QuotaNode] = set()
        self.stale = False
        """Something has changed since the last `link`."""
        self._nodes = nodes
        self._usage_ordering = usage_ordering
        self._cohort_specs: dict[str, tuple[str, dict[FlavorResource, Quota], float]] = {}
        self._flavor_specs: dict[str, api.ResourceFlavorSpec] = {}
        self._topologies: dict[str, tuple[str, ...]] = {}
        self._namespaces: dict[str, dict[str, str]] = {}
        self.policies: dict[str, PolicySettings] = {}
        self._checks: dict[str, bool] = {}
        self._edited: set[str] = set()
        """The ClusterQueues whose own object changed."""
        self._edited_cohorts: set[str] = set()

    def queue(self, name: str) -> ClusterQueueInfo:
        """The ClusterQueue of that name, or a placeholder if its object has not been seen."""
        if name not in self.queues:
            self.queues[name] = ClusterQueueInfo(name)
            self.stale = True
        return self.queues[name]

    def local(self, namespace: str, name: str) -> LocalQueueInfo:
        if (namespace, name) not in self.locals:
            self.locals[namespace, name] = LocalQueueInfo(namespace, name)
        return self.locals[namespace, name]

    def discard_if_gone(self, local: LocalQueueInfo) -> None:
        if local.spec is None and not local.workloads:
            del self.locals[local.namespace, local.name]

    def labels_of(self, namespace: str) -> dict[str, str]:
        return self._namespaces.get(namespace, {})

    def set_namespace(self, name: str, labels: dict[str, str]) -> bool:
        """Returns whether the namespace's labels changed."""
        before = self._namespaces.pop(name, {})
        if labels:
            self._namespaces[name] = labels
        return labels != before

    def set_queue(self, name: str, source: api.ClusterQueue | None) -> None:
        queue = self.queue(name)
        # What a deleted queue still holds goes on counting in its cohort; its quota does not.
        spec = source.spec if source else api.ClusterQueueSpec(cohort_name=queue.spec.cohort_name)
        state = (spec, source is not None, bool(source and source.metadata.deletion_timestamp))
        if state != (queue.spec, queue.exists, queue.terminating):
            queue.quotas, queue.weight = read_quotas(spec.resource_groups), quantity.to_float(spec.fair_sharing.weight)
            queue.spec, queue.exists, queue.terminating = state
            self._edited.add(name)
            self.stale = True

    def set_cohort(self, name: str, source: api.Cohort | None) -> None:
        entry = None
        if source:
            spec = source.spec
            entry = (spec.parent_name, read_quotas(spec.resource_groups), quantity.to_float(spec.fair_sharing.weight))
        if self._store(self._cohort_specs, name, entry):
            self._edited_cohorts.add(name)

    def set_flavor(self, name: str, source: api.ResourceFlavor | None) -> None:
        self._store(self._flavor_specs, name, source.spec if source else None)

    def set_topology(self, name: str, source: api.Topology | None) -> None:
        levels = tuple(level.node_label for level in source.spec.levels) if source else ()
        self._store(self._topologies, name, levels or None)

    def set_check(self, name: str, source: api.AdmissionCheck | None) -> None:
        self._store(self._checks, name, is_true(source.status.conditions, "Active") if source else None)

    def set_policy(self, name: str, source: Policy | None) -> None:
        if not (source and name in self.policies and self.policies[name].spec == source.spec):
            self._store(self.policies, name, PolicySettings(source) if source else None)

    def _store(self, table: dict[str, _T], name: str, value: _T | None) -> bool:
        if table.get(name) == value:
            return False
        if value is None:
            del table[name]
        else:
            table[name] = value
        self.stale = True
        return True

    def link(self) -> list[ClusterQueueInfo]:
        """Rebuild what is derived. Returns the ClusterQueues for which anything may have changed."""
        self.queues = {name: q for name, q in sorted(self.queues.items()) if q.exists or q.reserving or q.locals}
        before = {
            queue: (queue.problem, queue.groups, queue.root.name, queue.policy, queue.crowded)
            for queue in self.queues.values()
        }
        self._link_flavors()
        self._link_cohorts()
        for queue in self.queues.values():
            self._link_queue(queue)
        sizes = Counter(queue.root for queue in self.queues.values())
        self.crowded_roots = {root for root, size in sizes.items() if size > MANY_QUEUES}
        for flavor in self.flavors.values():
            flavor.crowded = bool(flavor.levels) and len(flavor.queues) > MANY_QUEUES
            flavor.strict_queues = [queue for queue in flavor.queues if queue.strict]
        for queue in self.queues.values():
            queue.crowded = queue.root in self.crowded_roots or any(self.flavors[n].crowded for n in queue.flavors)

        edited = [
            q
            for q, old in before.items()
            if q.name in self._edited or old != (q.problem, q.groups, q.root.name, q.policy, q.crowded)
        ]
        roots = {queue.root for queue in edited}
        roots |= {self.cohorts[name].root for name in self._edited_cohorts if name in self.cohorts}
        left = {before[queue][2] for queue in edited} | self._edited_cohorts
        changed = [queue for queue in before if queue.root in roots or before[queue][2] in left]
        self._edited, self._edited_cohorts, self.stale = set(), set(), False
        return changed

    def _link_flavors(self) -> None:
        previous, self.flavors = self.flavors, {}
        for name, spec in self._flavor_specs.items():
            levels = self._topologies.get(spec.topology_name or "", ())
            if name in previous and (previous[name].spec, previous[name].levels) == (spec, levels):
                self.flavors[name] = previous.pop(name)
                self.flavors[name].queues = []
            else:
                self.flavors[name] = FlavorInfo(name, spec, levels, self._nodes)
        for flavor in previous.values():
            flavor.drop_tree()

    def _link_cohorts(self) -> None:
        former, self.cohorts = self.cohorts, {}
        for queue in self.queues.values():
            queue.parent = self._cohort(queue.spec.cohort_name, former)
            if queue.parent:
                queue.parent.children.append(queue)
        for name in self._cohort_specs:
            self._cohort(name, former)
        for node in (*self.queues.values(), *self.cohorts.values()):
            if node.parent is None:
                node.sum_up()

    def _cohort(self, name: str, former: dict[str, QuotaNode]) -> QuotaNode | None:
        """The cohort of that name, made if need be. None if the name is empty, or if its parents form a cycle."""
        if name and name not in self.cohorts and not self._has_no_root(name):
            cohort = self.cohorts[name] = former.get(name) or QuotaNode(name)
            cohort.children, cohort.usage, cohort.evictable, cohort.stopping = [], {}, {}, {}
            parent, cohort.quotas, cohort.weight = self._cohort_specs.get(name, ("", {}, 1.0))
            cohort.parent = self._cohort(parent, former)
            if cohort.parent:
                cohort.parent.children.append(cohort)
        return self.cohorts.get(name)

    def _has_no_root(self, name: str) -> bool:
        for _ in range(MAX_COHORT_DEPTH):
            name = self._cohort_specs[name][0] if name in self._cohort_specs else ""
            if not name:
                return False
        return True

    def _link_queue(self, queue: ClusterQueueInfo) -> None:
        spec = queue.spec
        queue.groups, queue.group_of = {}, {}
        for index, group in enumerate(spec.resource_groups):
            flavors = tuple(self.flavors[each.name] for each in group.flavors if each.name in self.flavors)
            queue.groups |= dict.fromkeys(group.covered_resources, flavors)
            queue.group_of |= dict.fromkeys(group.covered_resources, index)
            for flavor in flavors:
                flavor.queues.append(queue)
        queue.flavors = {flavor.name for flavors in queue.groups.values() for flavor in flavors}
        policies = [self.policies[name] for name in sorted(self.policies)]
        named = (each for each in policies if queue.name in each.spec.cluster_queues)
        queue.policy = next(named, None) or next((each for each in policies if not each.spec.cluster_queues), None)
        queue.topology_only = all(flavor.levels for flavors in queue.groups.values() for flavor in flavors)
        mode = spec.admission_scope.admission_mode if spec.admission_scope else None
        queue.records_usage = self._usage_ordering
        queue.by_usage = self._usage_ordering and mode == "UsageBasedAdmissionFairSharing"
        reason, cause = next(self._problems(queue), ("", ""))
        queue.problem = InactiveReason(reason, f"ClusterQueue {queue.name} is inactive: {cause}") if reason else None

    def _problems(self, queue: ClusterQueueInfo) -> Iterator[tuple[str, str]]:
        spec = queue.spec
        if queue.terminating or not queue.exists:
            yield "Terminating", "it is being deleted"
        if spec.stop_policy != "None":
            yield "Stopped", "its stopPolicy holds it"
        for name in (flavor.name for group in spec.resource_groups for flavor in group.flavors):
            if name not in self.flavors:
                yield "FlavorNotFound", f"ResourceFlavor {name} does not exist"
            elif (topology := self.flavors[name].spec.topology_name) and topology not in self._topologies:
                yield "TopologyNotFound", f"Topology {topology} of ResourceFlavor {name} does not exist"
        for check in spec.admission_checks_strategy.admission_checks if spec.admission_checks_strategy else ():
            if check.name not in self._checks:
                yield "AdmissionCheckNotFound", f"AdmissionCheck {check.name} does not exist"
            elif not self._checks[check.name]:
                yield "AdmissionCheckInactive", f"AdmissionCheck {check.name} is not Active"
        if spec.cohort_name and queue.parent is None:
            yield (
                "CohortCycle",
                f"the parents of cohort {spec.cohort_name} form a cycle or are over {MAX_COHORT_DEPTH} deep; "
                "correct a parentName",
            )
