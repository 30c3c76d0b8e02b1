"""The three groups of queues that a preemptor evicts from without fair sharing."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from heapq import merge
from itertools import pairwise, repeat, takewhile
from typing import NamedTuple

from vez.engine.cache.queues import ClusterQueueInfo, Rank
from vez.engine.cache.quota import QuotaNode
from vez.engine.cache.ranking import FIRST, merge_lazily
from vez.engine.cache.victims import Ranked, VictimRankings
from vez.engine.preemption.search import VictimSearch


class Pool:
    """The queues that meet the preemptor's in some nodes of the quota tree, for as long as they are over their quota.

    A cohort may have hundreds, so they are never listed. Each is looked at once the search gets to its first workload.
    """

    def __init__(self, search: VictimSearch, meeting_in: list[QuotaNode]) -> None:
        self._search = search
        self._meeting_in = meeting_in
        self._ours = set(search.queue.lineage())

    def __contains__(self, queue: object) -> bool:
        """Each cohort between the queue and the one that it shares with the preemptor must be over its quota too."""
        node = queue if isinstance(queue, QuotaNode) else None
        while node and node not in self._ours and node.borrows_any(self._search.contested):
            node = node.parent
        return node in self._meeting_in

    def may_give(self, below: float) -> bool:
        """A quick test of whether there are candidates below this priority. False is certain, and True is not."""
        return bool(self._meeting_in) and self._search.may_have_candidates(self._meeting_in[-1], below)

    def has_candidates(self) -> bool:
        return any(self._with_candidates(self._meeting_in))

    def rankings(self) -> VictimRankings:
        """Those that order this pool's candidates."""
        search = self._search
        if self._meeting_in == [search.queue]:
            return search.rankings_for([search.queue])
        return search.rankings_for(self._with_candidates(self._meeting_in))

    def ranked(self, rankings: VictimRankings, below: float = math.inf) -> Ranked:
        """The workloads that the preemptor may evict, and whose priority is below the given one."""
        streams = [self._ranked(rankings, node, below) for node in self._meeting_in]
        return streams[0] if len(streams) == 1 else merge(*streams)

    def _with_candidates(self, nodes: Iterable[QuotaNode]) -> Iterator[ClusterQueueInfo]:
        for node in nodes:
            if not isinstance(node, ClusterQueueInfo):
                yield from self._with_candidates(child for _, child in self._borrowing_children(node, math.inf))
            elif self._search.has_candidates(node):
                yield node

    def _ranked(self, rankings: VictimRankings, node: QuotaNode, below: float) -> Ranked:
        search = self._search
        if isinstance(node, ClusterQueueInfo):
            yield from takewhile(lambda _: node in self, search.by_rank(rankings, [node], below))
        else:
            children = self._borrowing_children(node, below)
            if rankings is not search.rankings:  # Only one queue has candidates.
                children = ((FIRST, child) for _, child in children)
            yield from merge_lazily((first, self._ranked(rankings, child, below)) for first, child in children)

    def _borrowing_children(self, cohort: QuotaNode, below: float) -> Iterator[tuple[Rank, QuotaNode]]:
        """Each comes after a rank that none of its workloads is below. That is only worked out in a crowded cohort."""
        search = self._search
        if not search.may_have_candidates(cohort, below):
            return
        below, crowded = min(below, search.reach(own=False)), search.queue.crowded
        for first, child in search.rankings.children(cohort, below) if crowded else zip(repeat(FIRST), cohort.children):
            if child not in self._ours and child.borrows_any(search.contested):
                yield first, child


class Pools(NamedTuple):
    borrowers: Pool
    """They use quota that belongs to the preemptor's side of their common cohort."""
    rivals: Pool
    """They compete for quota that the preemptor would have to borrow too."""
    own: Pool
    """The preemptor's queue."""

    @staticmethod
    def of(search: VictimSearch) -> Pools:
        lending: list[QuotaNode] = []
        shared: list[QuotaNode] = []
        needed = search.quota
        for branch, cohort in pairwise(search.queue.lineage()) if search.reach(own=False) > -math.inf else ():
            entitled = lending or not any(branch.would_borrow(key, amount) for key, amount in needed.items())
            needed = {key: max(0, amount - branch.kept_unused(key)) for key, amount in needed.items()}
            (lending if entitled else shared).append(cohort)
        return Pools(Pool(search, lending), Pool(search, shared), Pool(search, [search.queue]))
