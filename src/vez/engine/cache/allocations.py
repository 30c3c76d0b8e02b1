"""Which workload holds what. Every allocation that outlasts a cycle is counted and ended here."""

from vez.api.names import HOSTNAME_LABEL
from vez.engine.cache.catalog import Catalog
from vez.engine.cache.nodes import NodeCache, NodeInfo, PodInfo, add, footprint
from vez.engine.cache.running import RunningWorkloads
from vez.engine.cache.stopping import StoppingWorkloads
from vez.engine.cache.workload import Allocation, NodeAssignment, WorkloadInfo
from vez.engine.types.spec import Amounts, PodSetAdmission, Usage, WorkloadAdmission, WorkloadRequest


class AllocationCache:
    """Only `WorkloadLifecycle` calls the methods that change it."""

    def __init__(self, nodes: NodeCache, catalog: Catalog) -> None:
        self.running = RunningWorkloads()
        self.stopping = StoppingWorkloads()
        self.evicting = self.stopping.workloads
        self.claims: dict[WorkloadInfo, set[WorkloadInfo]] = {}
        """Each preemptor that has a claim, and the victims that it still waits for."""
        self._nodes = nodes
        self._catalog = catalog

    def count_running(self, workload: WorkloadInfo, sign: int) -> None:
        """Add the workload to `running`, or with a negative sign remove it."""
        queue, quota = workload.allocation.queue, workload.allocation.quota
        queue.count_evictable(workload.priority, quota, sign)
        if sign > 0:
            queue.note_size(quota)
            self.running.add(workload)
        else:
            self.running.remove(workload)

    def count_claim(self, workload: WorkloadInfo, sign: int) -> None:
        """A claim takes quota and nodes from others, but does not show in the status of a queue."""
        workload.allocation.queue.claims += sign
        workload.allocation.count_quota(sign)
        workload.allocation.count_nodes(sign)

    def count_quota(self, workload: WorkloadInfo, sign: int) -> None:
        """Reserve the workload's quota in its ClusterQueue and LocalQueue, or with a negative sign give it back."""
        local, allocation = workload.local, workload.allocation
        allocation.count_quota(sign)
        allocation.queue.reserving += sign
        local.reserving += sign
        local.pending -= sign * workload.spec.active
        for key, amount in allocation.quota.items():
            local.usage[key] = local.usage.get(key, 0) + sign * amount

    def take_nodes(self, workload: WorkloadInfo) -> None:
        workload.allocation.count_nodes(1)
        for node, amounts, pods, _ in workload.allocation.nodes:
            add(node.allocated.setdefault(workload.key, {}), amounts, pods)
            if node.pods:
                node.recount()

    def leave_nodes(self, workload: WorkloadInfo) -> list[NodeInfo]:
        """Returns the nodes. Their pods are not looked at yet: pass them to `forget_pods` or `keep_pods`."""
        workload.allocation.count_nodes(-1)
        nodes = list(dict.fromkeys(each.node for each in workload.allocation.nodes))
        for node in nodes:
            del node.allocated[workload.key]
        return nodes

    def forget_pods(self, workload: WorkloadInfo, nodes: list[NodeInfo], evicted: bool) -> None:
        """Recount the nodes of a workload that has ended.

        The pod watch may lag behind, so the pods of an evicted workload are marked as terminating at once. If they
        counted in the meantime, the preemptor would evict again.
        """
        for node in nodes:
            if node.pods:
                for key, pod in node.pods.items() if evicted else ():
                    if pod.workload == workload.key:
                        self._nodes.put_pod(key, pod._replace(leaving=True))
                node.recount()

    def keep_pods(self, workload: WorkloadInfo, nodes: list[NodeInfo]) -> None:
        """Recount the former nodes of a workload that has a new allocation, and whose pods still run."""
        assert workload.admission
        pinned = all(part.levels[-1] == HOSTNAME_LABEL for part in workload.admission.pod_sets if part.levels)
        for node in nodes:
            for pod in node.pods.values():
                if pod.workload == workload.key and not pod.leaving and not pinned:
                    self.follow_pod(workload, pod)
            node.recount()

    def follow_pod(self, workload: WorkloadInfo, pod: PodInfo) -> NodeInfo | None:
        """Move one pod's allocation to the node that kube-scheduler chose for it. Returns the node that it left.

        That happens where an admission names a rack or the like, and so leaves the choice of node open.
        """

        def unused(node: NodeInfo) -> int:
            allocated = node.allocated.get(workload.key, {}).get("pods", 0)
            return allocated - sum(each.workload == workload.key and not each.leaving for each in node.pods.values())

        assignments = workload.allocation.nodes
        for index, old in enumerate(assignments) if unused(pod.node) < 0 else ():
            if old.pods and old.amounts == pod.amounts and unused(old.node) > 0:
                assignments[index] = old._replace(pods=old.pods - 1)
                assignments.append(old._replace(node=pod.node, pods=1))
                for node, pods in ((old.node, -1), (pod.node, 1)):
                    node.take(old.amounts, pods)
                    add(node.allocated.setdefault(workload.key, {}), old.amounts, pods)
                    if workload in self.evicting:
                        node.count_stopping(old.amounts, pods)
                return old.node
        return None

    def read(self, spec: WorkloadRequest, admission: WorkloadAdmission) -> Allocation:
        """The allocation that a recorded admission stands for. It is not counted yet."""
        quota: Usage = {}
        nodes: list[NodeAssignment] = []
        pod_sets = {pod_set.name: (index, pod_set) for index, pod_set in enumerate(spec.pod_sets)}
        for part in admission.pod_sets:
            for resource, flavor in part.flavors.items():
                quota[flavor, resource] = quota.get((flavor, resource), 0) + part.usage.get(resource, 0)
            if part.domains and part.name in pod_sets:
                index, pod_set = pod_sets[part.name]
                amounts = footprint(pod_set.requests)
                nodes += (NodeAssignment(node, amounts, pods, index) for node, pods in self._nodes_of(part, amounts))
        return Allocation(self._catalog.queue(admission.cluster_queue), quota, nodes)

    def _nodes_of(self, part: PodSetAdmission, amounts: Amounts) -> list[tuple[NodeInfo, int]]:
        """The nodes of one pod set, and its pods on each."""
        if part.levels[-1] == HOSTNAME_LABEL:
            return [(self._nodes.host(values[-1]), pods) for values, pods in part.domains if pods]
        # The admission names racks or the like, so any nodes there will do until the pods show up.
        flavors = [self._catalog.flavors[name] for name in part.flavors.values() if name in self._catalog.flavors]
        nodes = next((flavor.tree.nodes for flavor in flavors if flavor.levels), [])
        found = []
        for values, pods in part.domains:
            members = [node for node in nodes if tuple(map(node.labels.get, part.levels)) == values]
            for node in members:
                fitting = min(node.free.get(resource, 0) // amount for resource, amount in amounts)
                if taken := pods if node is members[-1] else min(pods, max(0, fitting)):
                    found.append((node, taken))
                pods -= taken
        return found
