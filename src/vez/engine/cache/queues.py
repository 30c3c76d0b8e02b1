"""ResourceFlavors, ClusterQueues and LocalQueues, as the catalog links them to each other."""

from collections.abc import Iterator
from typing import NamedTuple

from vez.api import queues as api
from vez.engine.cache.nodes import NodeCache
from vez.engine.cache.policy import PolicySettings
from vez.engine.cache.quota import QuotaNode
from vez.engine.cache.topology import TopologyTree
from vez.engine.types.spec import PodSetSpec, QueueStatus, TopologyRequest, Usage, UsageHistory

Place = tuple[float, int]
"""Orders the waiting workloads of one account: a time or an amount of work, then the order of arrival."""
Rank = tuple[float, ...]
"""Orders all the waiting workloads of a ClusterQueue. Lower goes first."""


class InactiveReason(NamedTuple):
    """The reason and message of a queue's Active condition."""

    reason: str
    message: str


_READY = InactiveReason("Ready", "Can admit new workloads")


class FlavorInfo:
    """A ResourceFlavor, with the tree of its nodes if it has a topology."""

    def __init__(self, name: str, spec: api.ResourceFlavorSpec, levels: tuple[str, ...], nodes: NodeCache) -> None:
        self.name = name
        self.spec = spec
        self.levels = levels
        """The node labels of the topology's levels. Empty without a topology."""
        self.queues: list[ClusterQueueInfo] = []
        self.strict_queues: list[ClusterQueueInfo] = []
        self.crowded = False
        """More than `MANY_QUEUES` ClusterQueues place pods on this flavor's nodes."""
        self.built_tree: TopologyTree | None = None
        self._nodes = nodes

    def selects(self, labels: dict[str, str]) -> bool:
        """Whether vez places this flavor's pods, and may place them on a node with these labels."""
        return bool(self.levels and labels) and self.spec.node_labels.items() <= labels.items()

    def labels_suit(self, pod_set: PodSetSpec) -> bool:
        """Whether the flavor's labels allow the pods' node selector and affinity.

        Labels that the flavor does not have are not looked at, since its nodes may or may not have them.
        """
        labels = self.spec.node_labels
        for constraints in (pod_set.constraints, *pod_set.variants):
            if any(labels.get(key, value) != value for key, value in constraints.selector):
                return False
            if constraints.affinity and not any(
                all(rule.matches(labels) for rule in term.match_expressions if rule.key in labels)
                for term in constraints.affinity
            ):
                return False
        return True

    def level_mismatch(self, wish: TopologyRequest) -> str | None:
        """Why the flavor's topology cannot serve this request, as words that follow the flavor's name."""
        levels, slices = self.levels, [each.level for each in wish.slices]
        asked = [level, *slices] if (level := wish.required or wish.preferred) else slices
        if missing := next((each for each in asked if each not in levels), None):
            return f"has no level {missing} (its levels are {', '.join(levels)})"
        if asked != sorted(asked, key=levels.index) or len(set(slices)) < len(slices):
            return f"has its levels in the order {', '.join(levels)}, and each slice must lie below what holds it"
        return None

    @property
    def tree(self) -> TopologyTree:
        if self.built_tree is None:
            nodes = (node for node in self._nodes.by_name.values() if self.selects(node.labels))
            self.built_tree = TopologyTree(self.name, self.levels, nodes, self._nodes.limited)
        return self.built_tree

    def drop_tree(self) -> None:
        """Forget the tree, after the labels of its nodes changed. The next use builds it again."""
        if self.built_tree:
            self.built_tree.close()
            self.built_tree = None


class ClusterQueueInfo(QuotaNode):
    """A ClusterQueue. The entry exists for as long as anything refers to it, with or without a ClusterQueue object."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.spec = api.ClusterQueueSpec()
        self.exists = False
        self.terminating = False
        self.problem: InactiveReason | None = None
        """Why the queue admits nothing, if that is so."""
        self.groups: dict[str, tuple[FlavorInfo, ...]] = {}
        """For each covered resource, the flavors of its resource group, in order."""
        self.group_of: dict[str, int] = {}
        self.flavors: set[str] = set()
        self.topology_only = False
        """Every flavor has a topology, so pods are placed on nodes whether or not they ask for it."""
        self.crowded = False
        """More than `MANY_QUEUES` ClusterQueues share this queue's cohort tree, or the nodes of one of its flavors."""
        self.records_usage = False
        """Admission Fair Sharing is configured, so the LocalQueues report their past usage."""
        self.by_usage = False
        """The past usage of the LocalQueues also decides the order of waiting workloads."""
        self.policy: PolicySettings | None = None
        self.locals: dict[LocalQueueInfo, None] = {}
        self.reserving = 0
        """How many workloads hold quota here."""
        self.claims = 0
        """How many preemptors of this queue wait for their victims."""

    @property
    def strict(self) -> bool:
        return self.spec.queueing_strategy == "StrictFIFO"

    @property
    def keeps_quota(self) -> bool:
        """Whether others must not borrow what this queue's blocked head waits for, since it might not get it back."""
        return self.spec.preemption.reclaim_within_cohort != "Any"

    def has_own_quota_left(self) -> bool:
        return any(self.usage.get(key, 0) < amount for key, amount in self.total.items())

    def status(self, fair_sharing: bool) -> QueueStatus:
        usage = _listed(self, self.usage)
        share = self.weighted_share() if fair_sharing else None
        borrowed = {key: max(0, used - self.total.get(key, 0)) if self.parent else 0 for key, used in usage.items()}
        pending = sum(local.pending for local in self.locals)
        return QueueStatus(not self.problem, *(self.problem or _READY), pending, self.reserving, usage, borrowed, share)


def queues_under(node: QuotaNode) -> Iterator[ClusterQueueInfo]:
    if isinstance(node, ClusterQueueInfo):
        yield node
    for child in node.children:
        yield from queues_under(child)


class UsageAccount:
    """Whoever past usage is counted for when waiting workloads are ordered. In Kueue that is a LocalQueue."""

    score = 0.0
    """The past usage. Change it through `PendingWorkloads`, which keeps the queues in order."""

    def rank(self, priority: int, place: Place) -> Rank:
        """Kueue's order: the least past usage first, then the highest priority, then the oldest."""
        return self.score, -priority, *place


class LocalQueueInfo(UsageAccount):
    """A LocalQueue. The entry exists for as long as a workload names it, with or without a LocalQueue object."""

    def __init__(self, namespace: str, name: str) -> None:
        self.namespace = namespace
        self.name = name
        self.spec: api.LocalQueueSpec | None = None
        self.weight = 1.0
        self.queue: ClusterQueueInfo | None = None
        self.workloads: dict[str, None] = {}
        """The keys of all workloads that name this queue."""
        self.pending = 0
        """How many of those are active and hold no quota."""
        self.reserving = 0
        self.usage: Usage = {}
        self.history = UsageHistory()

    @property
    def problem(self) -> InactiveReason | None:
        """Why the queue admits nothing, if that is so."""
        if self.spec is None:
            message = f"LocalQueue {self.name} does not exist in namespace {self.namespace}"
            return InactiveReason("LocalQueueDoesNotExist", f"{message}; create it, or correct the queue-name label")
        if self.spec.stop_policy != "None":
            return InactiveReason("Stopped", f"LocalQueue {self.name} is stopped by its stopPolicy")
        if self.queue is None or not self.queue.exists:
            message = f"ClusterQueue {self.spec.cluster_queue} does not exist"
            return InactiveReason("ClusterQueueDoesNotExist", f"{message}; LocalQueue {self.name} points to it")
        if self.queue.problem:
            return InactiveReason("ClusterQueueIsInactive", self.queue.problem.message)
        return None

    def attach(self, queue: ClusterQueueInfo | None) -> None:
        if self.queue:
            del self.queue.locals[self]
        self.queue = queue
        if queue:
            queue.locals[self] = None

    def status(self) -> QueueStatus:
        queue, consumed = self.queue, None
        # Each sample costs a write, so where past usage orders nothing, a queue reports it only once it has some.
        if queue and (queue.by_usage or (queue.records_usage and self.history.consumed)):
            consumed = dict.fromkeys(queue.groups, 0.0) | self.history.consumed
        (reason, message), usage = self.problem or _READY, _listed(queue, self.usage)
        active, at = not self.problem, self.history.at
        return QueueStatus(active, reason, message, self.pending, self.reserving, usage, {}, None, consumed, at)


def _listed(queue: ClusterQueueInfo | None, usage: Usage) -> Usage:
    """The usage as a status lists it: every quota of the ClusterQueue's spec, then whatever else is held."""
    return dict.fromkeys(queue.quotas if queue else (), 0) | {key: used for key, used in usage.items() if used}
