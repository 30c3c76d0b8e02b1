"""Which ClusterQueues take part in the next cycle.

Freed capacity is offered in the same order as in Kueue: first to whoever is already at the head of a queue (a
StrictFIFO head, or a victim that has just come back), and then to the inadmissible workloads. Kueue waits a second in
between. Here the second step follows the first at once.
"""

import math
from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import dataclass, field

from vez.engine.cache.cluster import ClusterCache
from vez.engine.cache.nodes import NodeInfo
from vez.engine.cache.queues import ClusterQueueInfo, queues_under
from vez.engine.cache.quota import QuotaNode
from vez.engine.queue.pending import PendingWorkloads

_GATHER_SECONDS = 1.0
"""After an eviction, inadmissible workloads wait this long for the other evicted workloads of their tree to stop.

Otherwise small workloads would take the capacity piece by piece, as each victim frees its part.
"""
_SWEEP_SECONDS = 0.5
_SWEPT_AT_ONCE = 4


@dataclass(slots=True)
class _CohortTree:
    active: dict[ClusterQueueInfo, None] = field(default_factory=dict)
    """The queues that have an active class. A blocked StrictFIFO head stays here, since it keeps quota."""
    retrying: bool = False
    """Inadmissible or new workloads are having their turn already, so newly freed capacity is offered at once."""
    last_eviction: float = -_GATHER_SECONDS


@dataclass(slots=True)
class _FreedCapacity:
    queues: dict[ClusterQueueInfo, None] = field(default_factory=dict)
    nodes: dict[NodeInfo, None] = field(default_factory=dict)


class QueueManager:
    """The cycle takes its queues from here. Everything else wakes queues through `Events`."""

    def __init__(self, cache: ClusterCache, pending: PendingWorkloads) -> None:
        self.retried: dict[ClusterQueueInfo, None] = {}
        """The queues whose inadmissible workloads have been retried, so that their reasons may have changed."""
        self.postponed: dict[ClusterQueueInfo, None] = {}
        """The queues whose heads have yet to look for victims, in the order of their turns. The cycle keeps this."""
        self._cache = cache
        self._catalog = cache.catalog
        self._pending = pending.queues
        self._trees: dict[QuotaNode, _CohortTree] = {}
        self._changed: dict[QuotaNode, None] = {}
        """The roots of the trees in which the next cycle may get further than the last."""
        self._reminders: dict[ClusterQueueInfo, float] = {}
        self._freed: dict[QuotaNode, _FreedCapacity] = {}
        """For each root, the capacity that has not yet been offered to the inadmissible workloads."""
        self._risen: dict[Hashable, None] = {}
        """The owners of the gauges that have risen, for as long as that may help some crowded queue."""
        self._newly_freed = False
        """Whether any gauge may have risen since the last cycle read them."""
        self._sweep: list[ClusterQueueInfo] = []
        self._sweep_again = False
        self._sweep_at = math.inf

    # Questions

    @property
    def busy(self) -> bool:
        if self._changed or self._risen or self.postponed:
            return True
        return bool(self._freed) and not all(map(self._gathering, self._freed))

    @property
    def has_unoffered_capacity(self) -> bool:
        return bool(self._freed)

    @property
    def any_tree_changed(self) -> bool:
        """During a cycle, whether the cycle has changed anything so far."""
        return bool(self._changed)

    def will_try(self, queue: ClusterQueueInfo) -> bool:
        """Whether the queue's tree has another cycle coming."""
        return queue.root in self._changed or queue.root in self._freed or queue in self.postponed

    def next_timer(self) -> float:
        if not (self._freed or self._reminders):
            return self._sweep_at
        gathered = (self._tree(root).last_eviction + _GATHER_SECONDS for root in self._freed)
        return min((*gathered, *self._reminders.values(), self._sweep_at))

    # The ways to wake queues. They share a signature, so that `WAKE_UPS` can list them.

    def activate(self, queue: ClusterQueueInfo, _: Iterable[NodeInfo] = ()) -> None:
        """Give the queue's head a turn in the next cycle, along with the other active heads of its tree."""
        self._tree(queue.root).active[queue] = None
        self._changed[queue.root] = None

    def activate_with_inadmissible(self, queue: ClusterQueueInfo, _: Iterable[NodeInfo] = ()) -> None:
        """Like `activate`, but capacity that was just freed is offered to the inadmissible in that same cycle.

        This keeps a new workload from overtaking older ones on its way to that capacity.
        """
        self._tree(queue.root).retrying = True
        self.activate(queue)

    def offer_freed(self, queue: ClusterQueueInfo, nodes: Iterable[NodeInfo]) -> None:
        """Offer the queue's quota and these nodes: first to the active heads, and then to the inadmissible."""
        freed = self._freed.setdefault(queue.root, _FreedCapacity())
        freed.queues[queue] = None
        freed.nodes |= dict.fromkeys(nodes)
        self._pending[queue].quota_returned = self._newly_freed = True
        self.activate(queue)

    def offer_at_once(self, queue: ClusterQueueInfo, nodes: Iterable[NodeInfo]) -> None:
        """Offer the queue's quota and these nodes to the active and the inadmissible in the same cycle."""
        if queue.root in self._catalog.crowded_roots:
            self._note_rise(queue.lineage())
            self.offer_nodes(nodes)
        else:
            self.offer_freed(queue, nodes)
            self.activate_with_inadmissible(queue)

    def note_eviction(self, queue: ClusterQueueInfo, _: Iterable[NodeInfo] = ()) -> None:
        """Put off offers to the inadmissible while other victims in the tree stop. See `_GATHER_SECONDS`."""
        self._tree(queue.root).last_eviction = self._cache.now

    def offer_nodes(self, nodes: Iterable[NodeInfo]) -> None:
        """Retry the inadmissible workloads of the queues that may place pods on these nodes."""
        for name in dict.fromkeys(tree.flavor for node in nodes for tree in node.trees):
            flavor = self._catalog.flavors[name]
            if flavor.crowded:
                self._note_rise([name])
                for queue in flavor.strict_queues:
                    self.activate(queue)
            else:
                self._retry(flavor.queues)

    def retry_all(self, _: Iterable[NodeInfo] = ()) -> None:
        self._retry(self._catalog.queues.values())

    def retry_at(self, queue: ClusterQueueInfo, at: float) -> None:
        """Retry the queue's inadmissible workloads at that time."""
        if at < self._reminders.get(queue, math.inf):
            self._reminders[queue] = at

    # For the engine and its cycle

    def advance(self, now: float) -> None:
        for queue in [queue for queue, at in self._reminders.items() if at <= now]:
            del self._reminders[queue]
            self._retry([queue])
        if now >= self._sweep_at:
            self._sweep_on()

    def take(
        self, best_helped: Callable[[Collection[Hashable], bool], ClusterQueueInfo | None]
    ) -> list[ClusterQueueInfo]:
        """The queues of the next cycle. Their trees have no further cycle unless they are activated again.

        Crowded queues are not all retried. Each cycle retries the one that `best_helped` picks for the risen gauges.
        """
        for root in [root for root in self._freed if self._offer_is_due(root)]:
            freed = self._freed.pop(root)
            if root in self._catalog.crowded_roots:
                self._retry(freed.queues)
                self._note_rise(node for queue in freed.queues for node in queue.lineage())
            else:
                self._retry(queues_under(root))
            self.offer_nodes(freed.nodes)
        if self._risen:
            best, self._newly_freed = best_helped(self._risen, self._newly_freed), False
            if best:
                self._retry([best])
            else:
                self._risen = {}
        queues: list[ClusterQueueInfo] = []
        for root in self._changed:
            tree = self._trees[root]
            tree.active = {queue: None for queue in tree.active if self._pending[queue].active}
            tree.retrying &= any(not queue.strict for queue in tree.active)
            queues += tree.active
        self._changed = {}
        return queues

    def end_cycle(self, queues: Iterable[ClusterQueueInfo]) -> None:
        for queue in queues:
            if queue.root not in self._changed:
                self._trees[queue.root].retrying = False

    def regroup(self) -> None:
        """Follow the queues into their new cohort trees, and forget the deleted ones."""
        trees, changed, all_freed = self._trees, self._changed, self._freed
        self._trees, self._changed, self._freed = {}, {}, {}
        for root, tree in trees.items():
            if root.root is root:
                self._tree(root).last_eviction = tree.last_eviction
            for queue in tree.active:
                self._tree(queue.root).active[queue] = None
                if root in changed:
                    self.activate(queue)
        for freed in all_freed.values():
            for queue in freed.queues:
                self.offer_freed(queue, freed.nodes)
        for queue in self._pending.keys() - self._catalog.queues.values():
            del self._pending[queue]

    def _note_rise(self, owners: Iterable[Hashable]) -> None:
        self._risen |= dict.fromkeys(owners)
        self._sweep_again = self._newly_freed = True
        self._sweep_at = min(self._sweep_at, self._cache.now + _SWEEP_SECONDS)

    def _sweep_on(self) -> None:
        """Gauges do not show who could now evict or backfill, so crowded queues with such classes are tried in turn."""
        if self._sweep_again and not self._sweep:
            self._sweep = [queue for queue in self._catalog.queues.values() if self._pending[queue].needs_sweep]
            self._sweep_again = False
        self._retry(self._sweep[-_SWEPT_AT_ONCE:])
        del self._sweep[-_SWEPT_AT_ONCE:]
        self._sweep_at = self._cache.now + _SWEEP_SECONDS if self._sweep or self._sweep_again else math.inf

    def _tree(self, root: QuotaNode) -> _CohortTree:
        if root not in self._trees:
            self._trees[root] = _CohortTree()
        return self._trees[root]

    def _retry(self, queues: Iterable[ClusterQueueInfo]) -> None:
        for queue in queues:
            pending = self._pending[queue]
            pending.needs_sweep = False
            if pending.classes:
                pending.activate_all()
                self.retried[queue] = None
                self.activate_with_inadmissible(queue)

    def _offer_is_due(self, root: QuotaNode) -> bool:
        tree = self._trees[root]
        heads_go_first = root in self._changed and any(self._pending[queue].active for queue in tree.active)
        return tree.retrying or not (heads_go_first or self._gathering(root))

    def _gathering(self, root: QuotaNode) -> bool:
        return self._cache.now < self._trees[root].last_eviction + _GATHER_SECONDS and any(
            workload.allocation.queue.root is root for workload in self._cache.allocations.evicting
        )
