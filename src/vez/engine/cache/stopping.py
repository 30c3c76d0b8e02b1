"""The workloads that are being evicted, and the cluster as it will be once they have stopped.

Every search for victims starts from that later state, and thousands may be stopping at once. So what they hold is
summed up on each node and in the quota tree as they come and go, and a search never goes through them one by one.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from vez.engine.cache.nodes import NodeInfo
from vez.engine.cache.queues import ClusterQueueInfo
from vez.engine.cache.workload import NodeAssignment, WorkloadInfo


class StoppingWorkloads:
    def __init__(self) -> None:
        self.workloads: dict[WorkloadInfo, None] = {}
        self._gone_for: ClusterQueueInfo | None = None

    def count(self, workload: WorkloadInfo, sign: int) -> None:
        """Add the workload, or with a negative sign remove it."""
        if sign > 0:
            self.workloads[workload] = None
        else:
            del self.workloads[workload]
        for key, amount in workload.allocation.quota.items():
            workload.allocation.queue.count_stopping(key, sign * amount)
        for node, amounts, pods, _ in workload.allocation.nodes:
            node.count_stopping(amounts, sign * pods)

    def near(self, queue: ClusterQueueInfo) -> list[WorkloadInfo]:
        """Those whose quota or nodes the queue could use once they have stopped."""
        return [each for each in self.workloads if _is_near(each, queue)]

    @contextmanager
    def gone(self, queue: ClusterQueueInfo) -> Iterator[None]:
        """Within the block, the queue's quota, the room in its flavors and its pods' filters leave them out.

        `NodeInfo.free` stays as it is. Only trials that end within the block may change anything there.
        """
        trees = {flavor.tree for flavors in queue.groups.values() for flavor in flavors if flavor.levels}
        self._gone_for = queue
        for tree in trees:
            tree.stopping_gone = True
        try:
            with queue.root.without_stopping():
                yield
        finally:
            self._gone_for = None
            for tree in trees:
                tree.stopping_gone = False

    def is_gone(self, workload: WorkloadInfo) -> bool:
        """Whether a `gone` block leaves the workload out at this moment."""
        return self._gone_for is not None and workload in self.workloads and _is_near(workload, self._gone_for)


def departures(nodes: Iterable[NodeInfo]) -> list[NodeAssignment]:
    """What a trial must place so that the `free` of these nodes leaves out the stopping workloads too."""
    return [NodeAssignment(node, tuple(node.stopping.items()), -1, 0) for node in dict.fromkeys(nodes)]


def _is_near(workload: WorkloadInfo, queue: ClusterQueueInfo) -> bool:
    return workload.allocation.queue.root is queue.root or workload.allocation.is_on_nodes_of(queue)
