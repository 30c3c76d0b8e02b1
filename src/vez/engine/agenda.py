"""Which queues have anything to try. An event wakes only the queues that it can help."""

from __future__ import annotations

from collections.abc import Iterable

from vez.engine.catalog import Catalog
from vez.engine.nodes import Node
from vez.engine.queues import ClusterQueue, queues_under
from vez.engine.quota import QuotaNode

Queues = dict[ClusterQueue, None]


class Agenda:
    def __init__(self, catalog: Catalog) -> None:
        self.retried: Queues = {}
        """Queues in which a reason for waiting may have changed."""
        self._catalog = catalog
        self._active: dict[QuotaNode, Queues] = {}
        """By root, the queues that have a shape awake. A blocked StrictFIFO head stays here, since it reserves."""
        self._stirred: dict[QuotaNode, None] = {}
        """The roots in which the next cycle may get further than the last."""
        self._postponed: list[tuple[ClusterQueue, list[Node]]] = []

    @property
    def busy(self) -> bool:
        return bool(self._stirred or self._postponed)

    def stirred(self, queue: ClusterQueue) -> bool:
        return queue.root in self._stirred

    def stir(self, queue: ClusterQueue) -> None:
        """Something changed in the queue's line, or in its tree."""
        self._active.setdefault(queue.root, {})[queue] = None
        self._stirred[queue.root] = None

    def wake(self, queues: Iterable[ClusterQueue]) -> None:
        """Try again what these queues have parked."""
        for queue in queues:
            if queue.line.shapes:
                queue.line.wake()
                self.retried[queue] = None
                self.stir(queue)

    def wake_users_of(self, nodes: Iterable[Node]) -> None:
        for name in dict.fromkeys(tree.flavor for node in nodes for tree in node.trees):
            self.wake(self._catalog.flavors[name].queues)

    def freed(self, queue: ClusterQueue, nodes: Iterable[Node] = ()) -> None:
        self.wake(queues_under(queue.root))
        self.wake_users_of(nodes)

    def freed_by_eviction(self, queue: ClusterQueue, nodes: Iterable[Node]) -> None:
        """As in Kueue, the victim has its try at what is left over before the parked workloads have theirs."""
        self._postponed.append((queue, list(nodes)))

    def take(self) -> list[ClusterQueue]:
        """The queues of the next cycle. Their trees then rest unless they are stirred again."""
        if not self._stirred:
            postponed, self._postponed = self._postponed, []
            for queue, nodes in postponed:
                self.freed(queue, nodes)
        queues: list[ClusterQueue] = []
        for root in self._stirred:
            self._active[root] = {queue: None for queue in self._active[root] if queue.line.awake}
            queues += self._active[root]
        self._stirred = {}
        return queues

    def regroup(self) -> None:
        """Follow the queues into their new trees."""
        previous, stirred, self._active, self._stirred = self._active, self._stirred, {}, {}
        for root, queues in previous.items():
            for queue in queues:
                self._active.setdefault(queue.root, {})[queue] = None
                if root in stirred:
                    self._stirred[queue.root] = None
