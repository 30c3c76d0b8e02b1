"""The engine's live view of flavors, ClusterQueues and LocalQueues."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from vez.api import queues as api
from vez.engine.nodes import Fleet
from vez.engine.quota import QuotaNode
from vez.engine.spec import Usage
from vez.engine.topology import Tree
from vez.engine.usage import History
from vez.engine.waiting import Account, Line

if TYPE_CHECKING:
    from vez.engine.policy.rules import Rules
    from vez.engine.workload import Booking, Workload


class Problem(NamedTuple):
    """Why a queue admits nothing."""

    reason: str
    message: str


class Flavor:
    def __init__(self, name: str, spec: api.ResourceFlavorSpec, levels: tuple[str, ...], fleet: Fleet) -> None:
        self.name = name
        self.spec = spec
        self.levels = levels
        """Empty without a topology."""
        self.queues: list[ClusterQueue] = []
        self.strict_queues: list[ClusterQueue] = []
        self.crowded = False
        self.planted: Tree | None = None
        self._fleet = fleet

    def selects(self, labels: dict[str, str]) -> bool:
        return bool(self.levels and labels) and self.spec.node_labels.items() <= labels.items()

    @property
    def tree(self) -> Tree:
        if self.planted is None:
            nodes = (node for node in self._fleet.nodes.values() if self.selects(node.labels))
            self.planted = Tree(self.name, self.levels, nodes, self._fleet.view)
        return self.planted

    def uproot(self) -> None:
        """Forget the tree, after its nodes changed. The next use builds it again."""
        if self.planted:
            self.planted.close()
            self.planted = None
            for queue in self.queues:
                queue.line.forget_demands()


class ClusterQueue(QuotaNode):
    """It outlives its Kubernetes object, and may precede it, for as long as a workload holds quota in it."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.spec = api.ClusterQueueSpec()
        self.exists = False
        self.terminating = False
        self.problem: Problem | None = None
        self.groups: dict[str, tuple[Flavor, ...]] = {}
        """For each covered resource, the flavors of its group, in order."""
        self.flavors: set[str] = set()
        self.group_of: dict[str, int] = {}
        self.topology_only = False
        """Every flavor has a topology, so pods are placed on nodes whether or not they ask for it."""
        self.crowded = False
        """It shares quota or nodes with so many queues that it is only woken for room that it can use."""
        self.unwatched = False
        """It is crowded, and has parked a shape for which gauges are not the whole story."""
        self.eased = False
        """It has given quota back since its shapes were last looked at, so it may no longer need to borrow."""
        self.by_usage = False
        """Admission Fair Sharing orders its line."""
        self.rules: Rules | None = None
        """Of the Policy that selects it."""
        self.line = Line()
        self.running: dict[int, dict[Workload, None]] = {}
        """By priority, the admitted workloads that are not yet being evicted."""
        self.reserving = 0
        self.claimants: dict[Workload, None] = {}
        self.locals: dict[LocalQueue, None] = {}

    @property
    def strict(self) -> bool:
        return self.spec.queueing_strategy == "StrictFIFO"

    @property
    def reserves(self) -> bool:
        """It could not always take its quota back, so others must not borrow what its blocked head waits for."""
        return self.spec.preemption.reclaim_within_cohort != "Any"

    def has_own_quota_left(self) -> bool:
        return any(self.usage.get(key, 0) < amount for key, amount in self.total.items())

    def shares_nodes(self, booking: Booking) -> bool:
        return any(tree.flavor in self.flavors for seat in booking.seats for tree in seat.node.trees)

    def checks_on(self, flavors: set[str]) -> tuple[str, ...]:
        strategy = self.spec.admission_checks_strategy
        rules = strategy.admission_checks if strategy else ()
        return tuple(rule.name for rule in rules if not rule.on_flavors or flavors.intersection(rule.on_flavors))

    def enlist(self, workload: Workload) -> None:
        self.running.setdefault(workload.priority, {})[workload] = None
        self.hold(workload.priority, workload.booking.quota)

    def dismiss(self, workload: Workload) -> None:
        self.hold(workload.priority, workload.booking.quota, -1)
        del self.running[workload.priority][workload]
        if not self.running[workload.priority]:
            del self.running[workload.priority]


def queues_under(node: QuotaNode) -> Iterator[ClusterQueue]:
    if isinstance(node, ClusterQueue):
        yield node
    for child in node.children:
        yield from queues_under(child)


class LocalQueue(Account):
    """It outlives its Kubernetes object, and may precede it, for as long as a workload names it."""

    def __init__(self, namespace: str, name: str) -> None:
        super().__init__()
        self.namespace = namespace
        self.name = name
        self.spec: api.LocalQueueSpec | None = None
        self.weight = 1.0
        self.queue: ClusterQueue | None = None
        self.workloads: dict[Workload, None] = {}
        self.reserving = 0
        self.usage: Usage = {}
        self.history = History()
        self._inactive: set[Workload] = set()

    @property
    def problem(self) -> Problem | None:
        if self.spec is None:
            message = f"LocalQueue {self.name} does not exist in namespace {self.namespace}"
            return Problem("LocalQueueDoesNotExist", f"{message}; create it, or correct the queue-name label")
        if self.spec.stop_policy != "None":
            return Problem("Stopped", f"LocalQueue {self.name} is stopped by its stopPolicy")
        if self.queue is None or not self.queue.exists:
            message = f"ClusterQueue {self.spec.cluster_queue} does not exist"
            return Problem("ClusterQueueDoesNotExist", f"{message}; LocalQueue {self.name} points to it")
        if self.queue.problem:
            return Problem("ClusterQueueIsInactive", self.queue.problem.message)
        return None

    @property
    def pending(self) -> int:
        return len(self.workloads) - self.reserving - sum(not each.holds_quota for each in self._inactive)

    def attach(self, queue: ClusterQueue | None) -> None:
        if self.queue:
            del self.queue.locals[self]
        self.queue = queue
        if queue:
            queue.locals[self] = None

    def join(self, workload: Workload) -> None:
        self.workloads[workload] = None
        if not workload.spec.active:
            self._inactive.add(workload)

    def leave(self, workload: Workload) -> None:
        del self.workloads[workload]
        self._inactive.discard(workload)
