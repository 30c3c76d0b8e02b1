"""What each node has, and what is allocated or running on it. A node is counted once, however many flavors select it.

On a node, a workload uses the larger of what is allocated to it and what its pods there request. Pods of no workload
count in full. A workload's terminating pods do not count: they delay the start of the next pods, not their admission.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from vez.api import core, quantity
from vez.api.names import HOSTNAME_LABEL
from vez.engine.types.gauges import NodeView
from vez.engine.types.spec import Amounts, Host, NodeConstraints, is_gpu
from vez.engine.types.taints import repelling, untolerated
from vez.engine.types.traits import Traits

Vector = dict[str, int]
"""An amount of each resource."""


def add(vector: Vector, amounts: Iterable[tuple[str, int]], times: int = 1) -> None:
    for resource, amount in amounts:
        vector[resource] = vector.get(resource, 0) + amount * times


def gpus_in(vector: Vector) -> int:
    return sum(max(0, amount) for resource, amount in vector.items() if is_gpu(resource))


def footprint(requests: Amounts) -> Amounts:
    """What one pod takes from a node: its requests, and one of the node's pod slots."""
    return (*((name, amount) for name, amount in requests if amount > 0 and name != "pods"), ("pods", 1))


class NodeTree(Protocol):
    """What a node needs of a topology tree that it is a leaf of."""

    flavor: str

    def touch(self, leaf: int, capacity_changed: bool = False) -> None: ...

    def taints_changed(self) -> None: ...


class PodInfo(NamedTuple):
    """A pod that is bound to a node."""

    node: NodeInfo
    amounts: Amounts
    workload: str | None
    leaving: bool
    """The pod belongs to a workload and is terminating."""
    traits: Traits | None = None


@dataclass(slots=True, eq=False, repr=False)
class NodeInfo:
    """A node. The entry exists for as long as anything is allocated or runs on it, with or without a Node object."""

    name: str
    hostname: str
    """The node's last known hostname label, which is how admissions name it."""
    labels: dict[str, str] = field(default_factory=dict)
    taints: tuple[core.Taint, ...] = ()
    ready: bool = False
    usable: bool = False
    """The node exists, is Ready and is not cordoned."""
    allocatable: Vector = field(default_factory=dict)
    capacity: Vector = field(default_factory=dict)
    """What would be free if every workload left: allocatable, less what pods use beyond any allocation."""
    free: Vector = field(default_factory=dict)
    """The capacity, less all allocations."""
    stopping: Vector = field(default_factory=dict)
    """The part of the allocations that belongs to workloads which are being evicted."""
    limits: dict[int, Vector] = field(default_factory=dict)
    """For the bit of each limit on this node, the most that counts as free in a `NodeView` with that bit."""
    allocated: dict[str, Vector] = field(default_factory=dict)
    """What each admitted workload has here, by its key."""
    pods: dict[str, PodInfo] = field(default_factory=dict)
    trees: dict[NodeTree, int] = field(default_factory=dict)
    """The trees that the node is a leaf of, and its number in each."""
    memo: dict[Hashable, Any] = field(default_factory=dict)
    """Results that plugins keep about this node. They are dropped when its capacity changes."""

    def accepts(self, constraints: NodeConstraints) -> bool:
        if not self.usable or (self.taints and untolerated(self.taints, constraints.tolerations)):
            return False
        return not (constraints.selector or constraints.affinity) or constraints.selects(self.labels, self.name)

    def describe(self) -> Host:
        return Host(self.name, self.hostname, self.labels, self.ready, cordoned=self.ready and not self.usable)

    def take(self, amounts: Amounts, pods: int) -> None:
        """Count pods as present, or with a negative number as gone. A trial does this through a `Transaction`."""
        add(self.free, amounts, -pods)
        for tree, leaf in self.trees.items():
            tree.touch(leaf)

    def count_stopping(self, amounts: Amounts, pods: int) -> None:
        add(self.stopping, amounts, pods)
        if not any(self.stopping.values()):
            self.stopping = {}
        self.touch()

    def touch(self) -> None:
        """Tell the node's trees that something here has changed."""
        for tree, leaf in self.trees.items():
            tree.touch(leaf)

    def free_under(self, view: NodeView, stopping_gone: bool = False) -> Vector:
        """What is free, capped by each limit whose bit is in the view."""
        free = self.free
        if stopping_gone and self.stopping:
            free = dict(free)
            add(free, self.stopping.items())
        for bit, limit in self.limits.items():
            if bit & view:
                free = {resource: min(amount, limit.get(resource, 0)) for resource, amount in free.items()}
        return free

    def unqueued_gpu_pods(self) -> list[PodInfo]:
        """A pod that is in no queue and has no GPUs, such as a DaemonSet's, is taken to be a part of its node."""
        return [pod for pod in self.pods.values() if not pod.workload and any(is_gpu(name) for name, _ in pod.amounts)]

    def capacity_without_unqueued(self) -> Vector:
        capacity = dict(self.capacity)
        for pod in self.unqueued_gpu_pods():
            add(capacity, pod.amounts)
        return capacity

    def capacity_from_pods(self) -> Vector:
        used: dict[str | None, Vector] = {}
        for pod in self.pods.values():
            if not pod.leaving:
                add(used.setdefault(pod.workload, {}), pod.amounts)
        capacity = dict(self.allocatable)
        for workload, vector in used.items():
            allocated = self.allocated.get(workload, {}) if workload else {}
            add(capacity, tuple((name, min(0, allocated.get(name, 0) - amount)) for name, amount in vector.items()))
        return capacity

    def recount(self, *, changed: bool = False) -> bool:
        """Bring the capacity in line with the pods. Returns whether it grew."""
        before, after = self.capacity, self.capacity_from_pods()
        changes = tuple((name, after.get(name, 0) - before.get(name, 0)) for name in before | after)
        self.capacity = after
        if changed or any(amount for _, amount in changes):
            add(self.free, changes)
            self.memo.clear()
            for tree, leaf in self.trees.items():
                tree.touch(leaf, capacity_changed=True)
        return any(amount > 0 for _, amount in changes)

    def pods_in_the_way(self, workload: str) -> list[str]:
        """The terminating pods that still use resources which are allocated to the workload."""
        left = dict(self.free)
        leaving = [
            key
            for key, pod in self.pods.items()
            if pod.leaving and (pod.workload == workload or pod.workload not in self.allocated)
        ]
        for key in leaving:
            add(left, self.pods[key].amounts, -1)
        return leaving if any(left.get(name, 0) < 0 for name in self.allocated.get(workload, ())) else []


class NodeCache:
    """All nodes, and all pods that are bound to them."""

    def __init__(self) -> None:
        self.by_name: dict[str, NodeInfo] = {}
        self.by_hostname: dict[str, NodeInfo] = {}
        self.pods: dict[str, PodInfo] = {}
        self.limited: dict[NodeInfo, None] = {}
        """The nodes that have any limit."""

    def node(self, name: str) -> NodeInfo:
        """The node of that name, or a placeholder if its object has not been seen."""
        if name not in self.by_name:
            self.by_name[name] = NodeInfo(name, name)
        return self.by_name[name]

    def find(self, name: str) -> NodeInfo | None:
        """Look a node up by its name, or else by its hostname label."""
        return self.by_name.get(name) or self.by_hostname.get(name)

    def host(self, hostname: str) -> NodeInfo:
        """The node that has this hostname label. If none does, a placeholder carries what is allocated under it."""
        if hostname not in self.by_hostname:
            named = self.by_name.get(hostname)
            node = self.node(f"with the hostname {hostname}" if named and named.hostname != hostname else hostname)
            node.hostname, self.by_hostname[hostname] = hostname, node
        return self.by_hostname[hostname]

    def update(self, name: str, source: core.Node | None) -> bool:
        """Take in a node's new state, or its deletion. Returns whether anything that placement reads changed."""
        source = source or core.Node()
        allocatable = {each: quantity.to_units(each, amount) for each, amount in source.status.allocatable.items()}
        usable = source.ready and not source.spec.unschedulable
        state = (source.metadata.labels, repelling(source.spec.taints), usable, allocatable)
        node = self.node(name)
        node.ready = source.ready
        if state == (node.labels, node.taints, node.usable, node.allocatable):
            return False
        node.labels, node.taints, node.usable, node.allocatable = state
        for tree in node.trees:
            tree.taints_changed()
        if node.labels:
            self._forget_hostname(node)
            node.hostname = node.labels.get(HOSTNAME_LABEL, name)
            self.by_hostname[node.hostname] = node
        node.recount(changed=True)
        return True

    def set_limit(self, node: NodeInfo, bit: int, limit: Vector | None) -> None:
        """Cap what counts as free on the node in each `NodeView` that has this bit. None removes the cap."""
        if node.limits.get(bit) != limit:
            self.limited[node] = None
            if limit is not None:
                node.limits[bit] = limit
            elif node.limits.pop(bit) is not None and not node.limits:
                del self.limited[node]
            node.touch()

    def put_pod(self, key: str, pod: PodInfo) -> None:
        self.pods[key] = pod.node.pods[key] = pod

    def pop_pod(self, key: str) -> PodInfo | None:
        pod = self.pods.pop(key, None)
        if pod:
            del pod.node.pods[key]
        return pod

    def discard_if_gone(self, node: NodeInfo) -> None:
        if not (node.labels or node.allocatable or node.allocated or node.pods or node.limits):
            self.by_name.pop(node.name, None)
            self._forget_hostname(node)

    def _forget_hostname(self, node: NodeInfo) -> None:
        if self.by_hostname.get(node.hostname) is node:
            del self.by_hostname[node.hostname]
