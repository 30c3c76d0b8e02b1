"""Preemption under fair sharing: evict from whoever borrows most, for as long as that makes the shares more even."""

from collections.abc import Callable, Iterator, Sequence
from heapq import heappop, heappush, heapreplace
from itertools import islice, pairwise

from vez.engine.cache.queues import ClusterQueueInfo, Rank
from vez.engine.cache.quota import QuotaNode
from vez.engine.cache.transaction import Transaction
from vez.engine.cache.victims import share_rank
from vez.engine.cache.workload import Allocation, WorkloadInfo
from vez.engine.placement.gangs import placeable
from vez.engine.preemption.search import Victims, VictimSearch
from vez.engine.types.spec import PreemptionReason

_Entry = tuple[Rank, int, bool]
"""A child's `share_rank`, its place in its cohort, and whether it is the last so far to have come from the ranking."""


def find_victims(search: VictimSearch, strategies: Sequence[str]) -> Victims:
    # Every share is worked out as if the preemptor already ran.
    preemptor, candidates = Allocation(search.queue, search.quota), _Candidates(search)
    search.trial.add(preemptor)
    fits = _evict_fairly(search, candidates, strategies[0]) or (
        len(strategies) > 1 and _evict_one_each(search, candidates)
    )
    search.trial.remove(preemptor)
    return search.conclude() if fits else {}


class _Candidates:
    """Each queue's candidates, in order. A queue is looked at only once the search gets to it."""

    def __init__(self, search: VictimSearch) -> None:
        self.spared: dict[ClusterQueueInfo, WorkloadInfo] = {}
        """In each queue, the first candidate that the first strategy would not evict."""
        self._search = search
        self._rest: dict[ClusterQueueInfo, Iterator[WorkloadInfo]] = {}
        self._first: dict[ClusterQueueInfo, WorkloadInfo | None] = {}

    def first(self, queue: ClusterQueueInfo) -> WorkloadInfo | None:
        if queue not in self._rest:
            eligible = queue is self._search.queue or queue.borrows_any(self._search.contested)
            self._rest[queue] = self._search.candidates([queue] if eligible else [])
        if queue not in self._first:
            self._first[queue] = next(self._rest[queue], None)
        return self._first[queue]

    def take(self, queue: ClusterQueueInfo) -> WorkloadInfo | None:
        first = self.first(queue)
        del self._first[queue]
        return first


def _evict_fairly(search: VictimSearch, candidates: _Candidates, strategy: str) -> bool:
    """Apply the first strategy. Returns whether the preemptor fits."""
    entitled = not search.queue.borrows_any(search.contested)

    def may_be_fair(ours: QuotaNode, theirs: QuotaNode) -> bool:
        if entitled or strategy == "LessThanInitialShare":
            return entitled or ours.share() < theirs.share()
        return any(map(ours.share().__le__, map(theirs.share_after_eviction, search.contested)))

    for queue in _LargestShares(search, candidates.first, may_be_fair, only_larger=not entitled):
        while candidate := candidates.take(queue):
            if queue is search.queue:
                reason: PreemptionReason = "InClusterQueue"
            elif entitled:
                reason = "InCohortReclamation"
            elif _is_fair(search, candidate, strategy):
                reason = "InCohortFairSharing"
            else:
                candidates.spared.setdefault(queue, candidate)
                continue
            if _evict(search, candidate, reason):
                return True
            break
    return False


def _evict_one_each(search: VictimSearch, candidates: _Candidates) -> bool:
    """The second strategy: evict one workload from each queue whose share is larger than the preemptor's would be."""
    done = {search.queue}

    def first(queue: ClusterQueueInfo) -> WorkloadInfo | None:
        return None if queue in done else candidates.spared.get(queue) or candidates.first(queue)

    for queue in _LargestShares(search, first, lambda ours, theirs: ours.share() < theirs.share(), only_larger=True):
        candidate = first(queue)
        assert candidate
        done.add(queue)
        if _is_fair(search, candidate, "LessThanInitialShare") and _evict(search, candidate, "InCohortFairSharing"):
            return True
    return False


def _is_fair(search: VictimSearch, candidate: WorkloadInfo, strategy: str) -> bool:
    ours, theirs = _branches(search.queue, candidate.allocation.queue)
    if strategy == "LessThanInitialShare":
        return ours.share() < theirs.share()
    with Transaction() as trial:
        trial.remove(candidate.allocation, nodes=False)
        return ours.share() <= theirs.share()


def _evict(search: VictimSearch, victim: WorkloadInfo, reason: PreemptionReason) -> bool:
    """Returns whether the preemptor now fits."""
    search.evict(victim, reason)
    return _has_quota(search) and (not search.gangs or placeable(search.gangs, search.view))


def _has_quota(search: VictimSearch) -> bool:
    """The preemptor is charged already."""
    return all(search.queue.available(key) >= 0 for key, amount in search.quota.items() if amount)


class _LargestShares:
    """Yields the queue that is reached by following the largest share down from the root, until none has candidates.

    Each cohort's children come from a ranking, and those that have been looked at are kept in a heap. Evicting from a
    queue changes only the entries on the way to it.
    """

    def __init__(
        self,
        search: VictimSearch,
        first: Callable[[ClusterQueueInfo], WorkloadInfo | None],
        may_be_fair: Callable[[QuotaNode, QuotaNode], bool],
        only_larger: bool,
    ) -> None:
        self._search = search
        self._first = first
        self._may_be_fair = may_be_fair
        """A quick test of whether anybody in a branch beside the preemptor's could be evicted. False is certain."""
        self._only_larger = only_larger
        """Leave out the branches whose share is smaller than that of the preemptor's branch beside them."""
        self._our_child = {cohort: child for child, cohort in pairwise(search.queue.lineage())}
        self._heaps: dict[QuotaNode, tuple[list[_Entry], Iterator[_Entry]]] = {}
        self._useful: set[QuotaNode] | None = None
        """If this is set, only the children of the root that are in it can still help."""

    def __iter__(self) -> Iterator[ClusterQueueInfo]:
        search = self._search
        while not (search.gangs and _has_quota(search)):
            if not (queue := self._descend(search.queue.root)):
                return
            yield queue
        # Only nodes are lacking now. A branch with nothing on them changes no share but its own, and would be spared.
        if narrowed := search.on_accepting_nodes():
            self._useful = {node for queue in (search.queue, *narrowed.running.by_queue) for node in queue.lineage()}
        while queue := self._descend(search.queue.root):
            yield queue

    def _descend(self, node: QuotaNode) -> ClusterQueueInfo | None:
        if isinstance(node, ClusterQueueInfo):
            return node if self._first(node) else None
        ours = self._our_child.get(node)
        heap, rest = self._heaps.get(node) or self._heaps.setdefault(node, self._start(node, ours))
        while heap:
            rank, place, from_ranking = heap[0]
            if self._only_larger and ours and ours.share() > (-rank[0], -rank[1]):
                return None
            if from_ranking:
                heapreplace(heap, (rank, place, False))
                if following := next(rest, None):
                    heappush(heap, following)
                continue
            child = node.children[place]
            gives = child is ours or (
                self._is_useful(child) and child.borrowed() and (ours is None or self._may_be_fair(ours, child))
            )
            current = self._current_rank(child) if gives else None
            if current and current != rank:
                heapreplace(heap, (current, place, False))
            elif current and (queue := self._descend(child)):
                return queue
            else:
                heappop(heap)
        return None

    def _start(self, cohort: QuotaNode, ours: QuotaNode | None) -> tuple[list[_Entry], Iterator[_Entry]]:
        """Ties are left open here, since settling one means looking for the queue's candidates."""
        search, children = self._search, cohort.children
        others = search.rankings.by_share(cohort) if search.may_have_candidates(cohort) else ()
        rest = (
            (rank, place, True)
            for rank, place in others
            if (child := children[place]) is not ours and self._is_useful(child)
        )
        return sorted([*islice(rest, 1), *([(share_rank(ours), children.index(ours), False)] if ours else ())]), rest

    def _is_useful(self, child: QuotaNode) -> bool:
        return self._useful is None or child in self._useful or child.parent is not child.root

    def _current_rank(self, child: QuotaNode) -> Rank | None:
        if not isinstance(child, ClusterQueueInfo):
            return share_rank(child)
        if (first := self._first(child)) is None:
            return None
        return share_rank(child, (child is self._search.queue, *self._search.rankings.rank(first)))


def _branches(one: QuotaNode, other: QuotaNode) -> tuple[QuotaNode, QuotaNode]:
    """Of the children of the two nodes' lowest common cohort, the one above each."""
    paths = zip(reversed(list(one.lineage())), reversed(list(other.lineage())), strict=False)
    return next((ours, theirs) for ours, theirs in paths if ours is not theirs)
