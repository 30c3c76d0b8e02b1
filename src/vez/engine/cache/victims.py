"""The running workloads in the order in which they would be evicted, and the queues and nodes in the order of theirs.

A search for victims reads only the front of these rankings. Each is built when it is first asked for, and from then on
follows the changes.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from itertools import compress, islice, pairwise, repeat
from operator import attrgetter, is_not, itemgetter, lt

from vez.engine.cache.nodes import NodeInfo
from vez.engine.cache.queues import ClusterQueueInfo, Rank
from vez.engine.cache.quota import NO_SHARE, DominantShare, QuotaNode
from vez.engine.cache.ranking import FIRST, Ranking
from vez.engine.cache.topology import TopologyTree
from vez.engine.cache.workload import WorkloadInfo

Order = Callable[[WorkloadInfo], Rank]
"""A sort key for victims. The lowest is evicted first."""
Ranked = Iterator[tuple[Rank, WorkloadInfo]]
"""Workloads, each after its rank, in ascending order."""
ByQueue = dict[ClusterQueueInfo, dict[int, dict[WorkloadInfo, None]]]
"""Workloads by ClusterQueue and priority."""


def kueue_rank(workload: WorkloadInfo) -> Rank:
    """Kueue's order: the lowest priority first, then the most recently admitted."""
    return workload.priority, -workload.admitted_at


def seniority(workload: WorkloadInfo) -> Rank:
    """Each preemption policy allows the victims that are below some point of this order."""
    return workload.priority, -workload.spec.created


class VictimRankings:
    """The rankings for one order, of the workloads that use any of some flavors."""

    def __init__(
        self, running: ByQueue, on: Callable[[NodeInfo], Iterable[WorkloadInfo]], flavors: frozenset[str], order: Order
    ) -> None:
        self.order = order
        self._on = on
        self._running = running
        self._flavors = flavors
        self._by_rank: dict[tuple[ClusterQueueInfo, int], Ranking[WorkloadInfo]] = {}
        self._by_creation: dict[tuple[ClusterQueueInfo, int], Ranking[WorkloadInfo]] = {}
        self._children: dict[QuotaNode, Ranking[QuotaNode]] = {}
        self._by_share: dict[QuotaNode, tuple[Ranking[int], list[DominantShare], dict[QuotaNode, int]]] = {}
        """Each ranking comes with the shares that it was made for, and the place of each child in the cohort."""
        self._nodes: dict[tuple[str, str, int, Order], tuple[TopologyTree, int, Ranking[int]]] = {}
        """By flavor, resource, amount and order. The number says how many of the tree's changes it has seen."""

    def rank(self, workload: WorkloadInfo) -> Rank:
        """No two workloads have the same."""
        return *self.order(workload), -workload.admission_order

    def follow(self, workload: WorkloadInfo) -> None:
        """The workload has started or ceased to run, or has another rank."""
        if not self._in_flavors(workload):
            return
        queue, priority = key = workload.allocation.queue, workload.priority
        level = self._running.get(queue, {}).get(priority)
        for rankings in (self._by_rank, self._by_creation):
            if not level:
                rankings.pop(key, None)
            elif ranking := rankings.get(key):
                ranking.update(workload) if workload in level else ranking.discard(workload)
        for child, cohort in pairwise(queue.lineage()) if self._children or self._by_share else ():
            if children := self._children.get(cohort):
                children.update(child)
            if child is queue and (by_share := self._by_share.get(cohort)):
                by_share[0].update(by_share[2][child])

    def level(self, queue: ClusterQueueInfo, priority: int) -> list[tuple[Rank, WorkloadInfo]]:
        """A queue's workloads of one priority."""
        if (ranking := self._by_rank.get((queue, priority))) is None:
            level = filter(self._in_flavors, self._running[queue][priority])
            ranking = self._by_rank[queue, priority] = Ranking(level, self.rank)
        return ranking.entries()

    def newer(self, queue: ClusterQueueInfo, priority: int, than: float) -> Ranked:
        """Those of them that were created after that time. A few are sorted, and many are picked out of the `level`."""
        if (ranking := self._by_creation.get((queue, priority))) is None:
            level = filter(self._in_flavors, self._running[queue][priority])
            ranking = self._by_creation[queue, priority] = Ranking(level, attrgetter("spec.created", "arrival"))
        entries = ranking.entries()
        older = bisect_right(entries, than, key=lambda entry: entry[0][0])
        if (newer := len(entries) - older) ** 2 <= len(entries):
            return self._sorted(map(itemgetter(1), entries[older:]))
        entries = self.level(queue, priority)
        created = map(attrgetter("spec.created"), map(itemgetter(1), entries))
        return islice(compress(entries, map(lt, repeat(than), created)), newer)

    def children(self, cohort: QuotaNode, below: float = math.inf) -> list[tuple[Rank, QuotaNode]]:
        """The cohort's children in which anything runs, each after the rank of its first workload.

        In Kueue's order, those are left out in which nothing is below that priority.
        """
        if (ranking := self._children.get(cohort)) is None:
            ranking = self._children[cohort] = Ranking(cohort.children, self._first)
        entries = ranking.entries()
        return entries[: bisect_left(entries, ((below,),))] if self.order is kueue_rank else entries

    def by_share(self, cohort: QuotaNode) -> list[tuple[Rank, int]]:
        """The places of the cohort's children that borrow, each after a rank that its `share_rank` is not below."""
        shares = list(map(QuotaNode.share, cohort.children))
        if known := self._by_share.get(cohort):
            ranking, before, places = known
            for place in compress(places.values(), map(is_not, shares, before)):
                ranking.update(place)
        else:
            places = {child: place for place, child in enumerate(cohort.children)}
            ranking = Ranking(places.values(), lambda place: self._least_share_rank(cohort.children[place]))
        self._by_share[cohort] = ranking, shares, places
        return ranking.entries()

    def leaves(self, tree: TopologyTree, resource: str, amount: int, reach: Rank) -> Iterator[tuple[Rank, int]]:
        """The tree's nodes, each after the rank up to which its workloads must go for that amount to be free there.

        A node is left out if that would take a workload whose `seniority` is not below `reach`.
        """
        by_seniority = self._leaves(tree, resource, amount, seniority)
        clearable = set(map(itemgetter(1), by_seniority[: bisect_left(by_seniority, (reach,))]))
        entries = self._leaves(tree, resource, amount, self.rank) if clearable else []
        return compress(entries, map(clearable.__contains__, map(itemgetter(1), entries)))

    def _leaves(self, tree: TopologyTree, resource: str, amount: int, order: Order) -> list[tuple[Rank, int]]:
        known = self._nodes.get(key := (tree.flavor, resource, amount, order))
        if known and known[0] is tree and (changed := tree.changed_since(known[1])) is not None:
            ranking = known[2]
            for leaf in changed:
                ranking.update(leaf)
        else:
            ranking = Ranking(
                range(len(tree.nodes)), lambda leaf: self._frees(tree.nodes[leaf], resource, amount, order)
            )
        self._nodes[key] = tree, tree.changes, ranking
        return ranking.entries()

    def _in_flavors(self, workload: WorkloadInfo) -> bool:
        return not self._flavors.isdisjoint(map(itemgetter(0), workload.allocation.quota))

    def _sorted(self, workloads: Iterable[WorkloadInfo]) -> Ranked:
        return iter(sorted([(self.rank(each), each) for each in workloads]))

    def _first(self, node: QuotaNode) -> Rank | None:
        if isinstance(node, ClusterQueueInfo):
            levels = [self.level(node, priority) for priority in self._running.get(node, ())]
            return min([level[0][0] for level in levels if level], default=None)
        return children[0][0] if (children := self.children(node)) else None

    def _least_share_rank(self, child: QuotaNode) -> Rank | None:
        if child.share() is NO_SHARE:
            return None
        # Other orders change with time, and to find each queue's first workload again would cost more than it saves.
        if not isinstance(child, ClusterQueueInfo) or self.order is not kueue_rank:
            return share_rank(child)
        return (first := self._first(child)) and share_rank(child, (False, *first))

    def _frees(self, node: NodeInfo, resource: str, amount: int, order: Order) -> Rank | None:
        lacking = amount - node.free.get(resource, 0) - node.stopping.get(resource, 0)
        if lacking <= 0:
            return FIRST
        for workload in sorted(self._on(node), key=order):
            if workload.allocation.counted:  # If not, a trial has evicted it, and its part is free already.
                lacking -= node.allocated[workload.key].get(resource, 0)
                if lacking <= 0:
                    return order(workload)
        return None


def share_rank(node: QuotaNode, tie: Rank = FIRST) -> Rank:
    """Orders the children of a cohort under fair sharing. The largest share gives up a workload first."""
    weightless, permille = node.share()
    return -weightless, -permille, *tie
