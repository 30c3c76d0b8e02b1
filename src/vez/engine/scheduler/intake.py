"""Takes in the cluster's objects and pods, and announces each change as an event."""

from vez.api import core, quantity, times
from vez.api import queues as api
from vez.api.names import HOSTNAME_LABEL
from vez.api.policy import Policy
from vez.engine.cache.nodes import NodeInfo, PodInfo, footprint
from vez.engine.cache.queues import LocalQueueInfo
from vez.engine.framework import Plugin
from vez.engine.queue.events import ClusterEvent
from vez.engine.scheduler.context import SchedulerContext
from vez.engine.scheduler.lifecycle import WorkloadLifecycle
from vez.engine.scheduler.store import WorkloadStore
from vez.engine.types.spec import Amounts, ClusterObject, UsageHistory
from vez.engine.types.traits import Traits


class Intake:
    """Most changes are only recorded, so that a burst of them is cheap. `sync` then works out their consequences."""

    def __init__(self, context: SchedulerContext, lifecycle: WorkloadLifecycle, store: WorkloadStore) -> None:
        self.objects: dict[tuple[type, str, str], ClusterObject] = {}
        """Every object, as it came."""
        self._context = context
        self._cache = context.cache
        self._nodes = context.cache.nodes
        self._catalog = context.cache.catalog
        self._events = context.events
        self._lifecycle = lifecycle
        self._store = store

    def is_outdated(self) -> bool:
        """Whether `sync` has work to do."""
        if self._catalog.stale or self._store.to_recheck:
            return True
        for plugin in self._context.plugins.having[Plugin.is_outdated]:  # noqa: SIM110 (a generator doubles the cost)
            if plugin.is_outdated():
                return True
        return False

    def sync(self) -> None:
        while self.is_outdated():
            if self._catalog.stale:
                self._link_catalog()
            for plugin in self._context.plugins.having[Plugin.is_outdated]:
                if plugin.is_outdated():
                    plugin.refresh()
            self._store.recheck()

    def set_object(self, source: ClusterObject, exists: bool) -> None:
        name, catalog = source.metadata.name, self._catalog
        match source:
            case core.Node():
                self._set_node(name, source if exists else None)
            case core.Namespace():
                self._set_namespace(name, source.metadata.labels if exists else {})
            case api.LocalQueue():
                self._set_local_queue(source, exists)
            case api.ClusterQueue():
                catalog.set_queue(name, source if exists else None)
            case api.Cohort():
                catalog.set_cohort(name, source if exists else None)
            case api.ResourceFlavor():
                catalog.set_flavor(name, source if exists else None)
            case api.Topology():
                catalog.set_topology(name, source if exists else None)
            case api.AdmissionCheck():
                catalog.set_check(name, source if exists else None)
            case Policy():
                catalog.set_policy(name, source if exists else None)
        for plugin in self._context.plugins.having[Plugin.object_changed]:
            plugin.object_changed(source, exists)
        key = (type(source), source.metadata.namespace, name)
        if exists:
            self.objects[key] = source
        else:
            self.objects.pop(key, None)

    def set_pod(
        self, key: str, node: str, requests: Amounts, workload: str | None, terminating: bool, traits: Traits | None
    ) -> None:
        place = self._nodes.find(node) or self._nodes.node(node)
        pod = PodInfo(place, footprint(requests), workload, terminating and workload is not None, traits)
        if self._nodes.pods.get(key) == pod:
            return
        before = self._nodes.pop_pod(key)
        self._nodes.put_pod(key, pod)
        self._tell_of_pod(key, before, pod)
        owner = self._cache.workloads.get(workload or "")
        if owner and owner.holds_quota and not pod.leaving and (left := self._cache.allocations.follow_pod(owner, pod)):
            self._events.cluster(ClusterEvent.NODES_FREED, nodes=[left])
        self._recount(pod.node)
        if before and before.node is not pod.node:
            self._recount(before.node)

    def remove_pod(self, key: str) -> None:
        if pod := self._nodes.pop_pod(key):
            self._tell_of_pod(key, pod, None)
            self._recount(pod.node)

    def _tell_of_pod(self, key: str, before: PodInfo | None, after: PodInfo | None) -> None:
        for plugin in self._context.plugins.having[Plugin.pod_changed]:
            plugin.pod_changed(key, before, after)

    def _recount(self, node: NodeInfo) -> None:
        if node.recount():
            self._events.cluster(ClusterEvent.CAPACITY_GREW, nodes=[node])
        self._nodes.discard_if_gone(node)

    def _link_catalog(self) -> None:
        changed = self._catalog.link()
        self._context.queues.regroup()
        self._cache.allocations.running.regroup()
        self._events.cluster(ClusterEvent.CONFIG_CHANGED)
        for queue in changed:
            self._context.pending.queues[queue].forget_demands()
            for local in list(queue.locals):
                self._requeue_all(local)
            running = self._cache.allocations.running.by_queue.get(queue, {})
            for workload in [each for level in running.values() for each in level]:
                self._store.requeue(workload)
            self._events.cluster(ClusterEvent.QUEUE_CHANGED, queue)

    def _set_node(self, name: str, source: core.Node | None) -> None:
        node = self._nodes.node(name)
        labels, hostname = node.labels, node.hostname
        namesake = self._nodes.by_hostname.get(source.metadata.labels.get(HOSTNAME_LABEL, name)) if source else None
        if self._nodes.update(name, source):
            for flavor in self._catalog.flavors.values():
                if flavor.selects(labels) or flavor.selects(node.labels):
                    if labels != node.labels and flavor.built_tree:
                        flavor.drop_tree()
                        for queue in flavor.queues:
                            self._context.pending.queues[queue].forget_demands()
                    for queue in flavor.queues:
                        self._events.cluster(ClusterEvent.QUEUE_CHANGED, queue)
            self._events.cluster(ClusterEvent.NODE_CHANGED)
            if node.hostname != hostname:
                self._reallocate_on(node)
            if namesake and namesake is not node and not namesake.labels:
                self._reallocate_on(namesake)
                self._nodes.discard_if_gone(namesake)
        self._nodes.discard_if_gone(node)

    def _reallocate_on(self, node: NodeInfo) -> None:
        """Admissions name a node by its hostname label, and that label now belongs to another node or to none."""
        for workload in [self._cache.workloads[key] for key in node.allocated]:
            assert workload.admission
            self.sync()
            self._lifecycle.reallocate(workload, workload.admission)

    def _set_namespace(self, name: str, labels: dict[str, str]) -> None:
        if self._catalog.set_namespace(name, labels):
            self.sync()
            self._events.cluster(ClusterEvent.NAMESPACE_CHANGED)
            for local in [local for local in self._catalog.locals.values() if local.namespace == name]:
                self._requeue_all(local)

    def _set_local_queue(self, source: api.LocalQueue, exists: bool) -> None:
        spec = source.spec if exists else None
        weight = quantity.to_float(spec.fair_sharing.weight) if spec else 1.0
        local = self._catalog.local(source.metadata.namespace, source.metadata.name)
        if spec != local.spec:
            if spec and not local.spec:
                local.history = _recorded_history(source) or UsageHistory(at=self._cache.now)
            queue = self._catalog.queue(spec.cluster_queue) if spec else None
            if queue is not local.queue:
                for key in local.workloads:
                    self._lifecycle.set_aside(self._cache.workloads[key])
                local.attach(queue)
                self._events.cluster(ClusterEvent.LOCAL_QUEUE_MOVED)
            local.spec, local.weight = spec, weight
            if local.workloads:
                self.sync()
            self._requeue_all(local)
        self._catalog.discard_if_gone(local)

    def _requeue_all(self, local: LocalQueueInfo) -> None:
        self._context.past_usage.rescore(local)
        for key in list(local.workloads):
            self._store.requeue(self._cache.workloads[key])
        if local.queue:
            self._events.cluster(ClusterEvent.ORDER_CHANGED, local.queue)


def _recorded_history(source: api.LocalQueue) -> UsageHistory | None:
    record = source.status.fair_sharing.admission_fair_sharing_status if source.status.fair_sharing else None
    if record is None:
        return None
    consumed = {resource: quantity.to_float(amount) for resource, amount in record.consumed_resources.items()}
    return UsageHistory(consumed, times.parse_time(record.last_update))
