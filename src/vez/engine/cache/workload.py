"""A workload as the engine tracks it, and the quota and nodes that are allocated to it."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from vez.api.checkpoints import kept_work
from vez.engine.cache.nodes import NodeInfo, Vector, add
from vez.engine.cache.queues import ClusterQueueInfo, LocalQueueInfo
from vez.engine.types.spec import Amounts, Usage, WorkloadAdmission, WorkloadRequest, is_gpu
from vez.engine.types.states import ALLOCATED, HOLDING_QUOTA, State


class NodeAssignment(NamedTuple):
    """Some pods of one pod set on one node."""

    node: NodeInfo
    amounts: Amounts
    """What one of the pods takes from the node."""
    pods: int
    pod_set: int
    """The index of the pod set in the workload's spec."""


@dataclass(slots=True, eq=False)
class Allocation:
    """Quota in a ClusterQueue, and room on nodes. Either can be counted without the other."""

    queue: ClusterQueueInfo
    quota: Usage
    nodes: list[NodeAssignment] = field(default_factory=list)
    """Empty if the choice of nodes is left to kube-scheduler."""
    counted: int = 0
    """1 while the pods are counted on their nodes, and 0 while they are not."""

    def count_quota(self, sign: int) -> None:
        self.queue.charge(self.quota, sign)

    def count_nodes(self, sign: int) -> None:
        self.counted += sign
        for node, amounts, pods, _ in self.nodes:
            node.take(amounts, sign * pods)

    def fits(self) -> bool:
        """Whether the quota and the room on the nodes are free. The allocation itself must not be counted yet."""
        if not self.queue.fits(self.quota):
            return False
        needed: dict[NodeInfo, Vector] = {}
        for node, amounts, pods, _ in self.nodes:
            add(needed.setdefault(node, {}), amounts, pods)
        return all(node.free.get(name, 0) >= amount for node in needed for name, amount in needed[node].items())

    def is_on_nodes_of(self, queue: ClusterQueueInfo) -> bool:
        """Whether it uses a node on which that queue may place pods."""
        return any(tree.flavor in queue.flavors for each in self.nodes for tree in each.node.trees)


@dataclass(slots=True, eq=False)
class WorkloadInfo:
    """What the core knows about a workload. Plugins keep what they know in tables of their own."""

    key: str
    spec: WorkloadRequest
    local: LocalQueueInfo
    arrival: int
    """Counts the workloads in the order in which the engine heard of them. It breaks ties in every order."""
    waiting_since: float
    """When the workload was created, or last evicted."""
    priority: int = 0
    """The priority in effect, which a Boost or a Policy's limits can make differ from that of the spec."""
    size: int = 1
    """The GPUs that the workload holds, or else asks for. A workload without GPUs has size 1."""
    state: State = State.INACTIVE
    """Only `WorkloadLifecycle` changes this."""

    allocation: Allocation = field(init=False, repr=False)
    """Set only while `allocated`."""
    admission: WorkloadAdmission | None = None
    admitted_at: float = 0.0
    admission_order: int = 0
    """Counts the admissions, to order those that happened at the same time."""
    evictions: int = 0
    """How often the workload has been preempted."""
    done: float = 0.0
    """The seconds of work that checkpoints kept from its earlier runs."""

    def __repr__(self) -> str:
        return f"<{self.key} {self.state.name}>"

    @property
    def holds_quota(self) -> bool:
        return self.state in HOLDING_QUOTA

    @property
    def allocated(self) -> bool:
        """Whether the workload holds quota, or has a claim on it."""
        return self.state in ALLOCATED

    @property
    def queue(self) -> ClusterQueueInfo | None:
        """The ClusterQueue in which the workload holds quota, or else the one that its LocalQueue points to."""
        return self.allocation.queue if self.state in HOLDING_QUOTA else self.local.queue

    @property
    def gpus_held(self) -> int:
        """The GPUs that the admitted pods request, even if quota is charged under another name."""
        counts = {part.name: part.count for part in self.admission.pod_sets} if self.admission else {}
        return sum(pod_set.gpus * counts.get(pod_set.name, 0) for pod_set in self.spec.pod_sets)

    @property
    def waits_from(self) -> float:
        """The time since this moment is what the workload has waited in all, counting the work that it has lost."""
        return max(self.spec.created, self.spec.timing.not_before or 0.0) + self.done

    @property
    def turn(self) -> float:
        """How long a run lasts before it may be interrupted. Infinite unless the workload still takes turns."""
        policy = queue.policy if self.spec.timing.interruptible and (queue := self.queue) else None
        if policy and policy.spec.turns.enabled and self.evictions < policy.spec.preemption.max_evictions:
            return policy.turn
        return math.inf

    def update_size(self) -> None:
        """The size follows the quota, so that past usage counts only the pods that were admitted and still run."""
        if self.holds_quota:
            gpus = sum(amount for (_, name), amount in self.allocation.quota.items() if is_gpu(name)) or self.gpus_held
        else:
            gpus = self.spec.gpus
        self.size = max(gpus, 1)

    def kept_work(self, ran: float, restart: float | None = None) -> float:
        """The seconds of the current run that checkpoints would keep if the workload were evicted after `ran`.

        A run after an eviction first spends `restart` seconds on starting up. The default is what its Policy says.
        """
        if restart is None:
            restart = policy.restart_time if (policy := self.allocation.queue.policy) else 0.0
        return kept_work(ran, self.spec.timing.saves_every, restart if self.evictions else 0.0)
