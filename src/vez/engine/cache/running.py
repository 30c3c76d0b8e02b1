"""The workloads that could be preempted: those that are admitted, and not yet being evicted.

A search for victims reads only the front of the rankings here. Each is built when it is first asked for, and from then
on follows the changes, until it is asked for in another order.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice, pairwise
from operator import itemgetter

from vez.engine.cache.nodes import NodeInfo
from vez.engine.cache.queues import ClusterQueueInfo, Rank
from vez.engine.cache.quota import QuotaNode
from vez.engine.cache.ranking import FIRST, Ranking
from vez.engine.cache.topology import TopologyTree
from vez.engine.cache.workload import WorkloadInfo

Order = Callable[[WorkloadInfo], Rank] | None
"""A sort key for victims. None means Kueue's order: the lowest priority first, then the most recently admitted."""
Ranked = Iterator[tuple[Rank, WorkloadInfo]]
"""Workloads, each after its rank, in ascending order."""

_FEW_OF = 8
"""Up to one in so many of a ranking's workloads are sorted afresh, rather than picked out of it."""


def rank(order: Order, workload: WorkloadInfo) -> Rank:
    """The lowest is evicted first. No two workloads have the same."""
    if order:
        return *order(workload), -workload.admission_order
    return workload.priority, -workload.admitted_at, -workload.admission_order


class RunningWorkloads:
    def __init__(self, workloads: Iterable[WorkloadInfo] = ()) -> None:
        self.by_queue: dict[ClusterQueueInfo, dict[int, dict[WorkloadInfo, None]]] = {}
        """By ClusterQueue and priority."""
        self.by_key: dict[str, WorkloadInfo] = {}
        self._by_rank: dict[tuple[ClusterQueueInfo, int], tuple[Order, Ranking[WorkloadInfo]]] = {}
        self._by_creation: dict[tuple[ClusterQueueInfo, int], Ranking[WorkloadInfo]] = {}
        self._children: dict[QuotaNode, tuple[Order, Ranking[QuotaNode]]] = {}
        self._nodes: dict[tuple[str, str, int], tuple[Order, TopologyTree, int, Ranking[int]]] = {}
        """By flavor, resource and amount. The number says how many of the tree's changes the ranking has seen."""
        for workload in workloads:
            self.add(workload)

    def add(self, workload: WorkloadInfo) -> None:
        self.by_key[workload.key] = workload
        self.by_queue.setdefault(workload.allocation.queue, {}).setdefault(workload.priority, {})[workload] = None
        if self._by_rank or self._by_creation or self._children:
            self._follow(workload, Ranking.update)

    def remove(self, workload: WorkloadInfo) -> None:
        queue, priority = workload.allocation.queue, workload.priority
        levels = self.by_queue[queue]
        del levels[priority][workload], self.by_key[workload.key]
        if self._by_rank or self._by_creation or self._children:
            self._follow(workload, Ranking.discard)
        if not levels[priority]:
            del levels[priority]
            self._by_rank.pop((queue, priority), None)
            self._by_creation.pop((queue, priority), None)
        if not levels:
            del self.by_queue[queue]

    def regroup(self) -> None:
        """The cohorts may have other children now, and flavors may be gone."""
        self._children, self._nodes = {}, {}

    def ranked(self, queue: ClusterQueueInfo, priority: int, order: Order) -> Ranked:
        """A queue's workloads of one priority."""
        known = self._by_rank.get((queue, priority))
        if known is None or known[0] is not order:
            ranking = Ranking(self.by_queue[queue][priority], partial(rank, order))
            known = self._by_rank[queue, priority] = order, ranking
        return iter(known[1].entries())

    def ranked_newer(self, queue: ClusterQueueInfo, priority: int, order: Order, than: float) -> Ranked:
        """Those of them that were created after that time."""
        if (queue, priority) not in self._by_creation:
            level = self.by_queue[queue][priority]
            self._by_creation[queue, priority] = Ranking(level, lambda each: (each.spec.created, each.arrival))
        entries = self._by_creation[queue, priority].entries()
        older = bisect_right(entries, than, key=lambda entry: entry[0][0])
        if (newer := len(entries) - older) * _FEW_OF <= len(entries):
            return _sorted(map(itemgetter(1), entries[older:]), order)
        return islice((entry for entry in self.ranked(queue, priority, order) if entry[1].spec.created > than), newer)

    def children(self, cohort: QuotaNode, order: Order) -> list[tuple[Rank, QuotaNode]]:
        """The cohort's children in which anything runs, each after the rank of its first workload."""
        known = self._children.get(cohort)
        if known is None or known[0] is not order:
            known = self._children[cohort] = order, Ranking(cohort.children, partial(self._first, order))
        return known[1].entries()

    def on(self, node: NodeInfo) -> Iterator[WorkloadInfo]:
        return filter(None, map(self.by_key.get, node.allocated))

    def leaves(self, tree: TopologyTree, resource: str, amount: int, order: Order) -> list[tuple[Rank, int]]:
        """The tree's nodes, each after the rank up to which its workloads must go for that amount to be free there."""
        known = self._nodes.get((tree.flavor, resource, amount))
        if known and known[:2] == (order, tree) and (changed := tree.changed_since(known[2])) is not None:
            ranking = known[3]
            for leaf in changed:
                ranking.update(leaf)
        else:
            ranking = Ranking(
                range(len(tree.nodes)), lambda leaf: self._frees(tree.nodes[leaf], resource, amount, order)
            )
        self._nodes[tree.flavor, resource, amount] = order, tree, tree.changes, ranking
        return ranking.entries()

    def _first(self, order: Order, node: QuotaNode) -> Rank | None:
        if isinstance(node, ClusterQueueInfo):
            firsts = (next(self.ranked(node, priority, order))[0] for priority in self.by_queue.get(node, ()))
            return min(firsts, default=None)
        return children[0][0] if (children := self.children(node, order)) else None

    def _frees(self, node: NodeInfo, resource: str, amount: int, order: Order) -> Rank | None:
        lacking = amount - node.free.get(resource, 0) - node.stopping.get(resource, 0)
        if lacking <= 0:
            return FIRST
        for found, workload in _sorted(self.on(node), order):
            if workload.allocation.counted:  # If not, a trial has evicted it, and its part is free already.
                lacking -= node.allocated[workload.key].get(resource, 0)
                if lacking <= 0:
                    return found
        return None

    def _follow(self, workload: WorkloadInfo, change: Callable[[Ranking[WorkloadInfo], WorkloadInfo], None]) -> None:
        queue = workload.allocation.queue
        if by_rank := self._by_rank.get((queue, workload.priority)):
            change(by_rank[1], workload)
        if by_creation := self._by_creation.get((queue, workload.priority)):
            change(by_creation, workload)
        for child, cohort in pairwise(queue.lineage()) if self._children else ():
            if children := self._children.get(cohort):
                children[1].update(child)


def _sorted(workloads: Iterable[WorkloadInfo], order: Order) -> Ranked:
    return iter(sorted([(rank(order, each), each) for each in workloads]))
