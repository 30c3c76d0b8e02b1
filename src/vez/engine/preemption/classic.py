"""Preemption without fair sharing: take back borrowed quota, then evict lower priorities of one's own queue."""

import math
from itertools import accumulate

from vez.engine.cache.nodes import NodeInfo
from vez.engine.cache.queues import ClusterQueueInfo
from vez.engine.cache.ranking import FIRST
from vez.engine.cache.victims import Ranked, VictimRankings
from vez.engine.cache.workload import WorkloadInfo
from vez.engine.preemption import shortcut
from vez.engine.preemption.pools import Pool, Pools
from vez.engine.preemption.search import Victims, VictimSearch
from vez.engine.types.spec import FlavorResource


def find_victims(search: VictimSearch) -> Victims:
    pools = Pools.of(search)
    for borrowing in _attempts(search, pools):
        if not (borrowing or search.is_within_own_quota()):
            # Kueue first evicts everybody else on trial, although only the queue's own workloads can help with this.
            if not _evict_own_excess(search, pools.own):
                search.restart()
                continue
            if not search.gangs and (victims := _evict_others_too(search, pools)):
                return victims
            search.restart()
        if _Eviction(search, pools, borrowing).evict_from(*pools):
            return search.conclude(borrowing)
        search.restart()
    return {}


def _evict_own_excess(search: VictimSearch, own: Pool) -> bool:
    """Evict from the preemptor's queue until it would not have to borrow. Returns whether that is possible."""
    for _, candidate in own.ranked(own.rankings()):
        search.evict(candidate, "InClusterQueue")
        if search.is_within_own_quota():
            search.spare_while(search.is_within_own_quota)
            return True
    return False


def _evict_others_too(search: VictimSearch, pools: Pools) -> Victims:
    """After `_evict_own_excess`, where only quota matters: the same victims as in Kueue's order, or else none."""
    own, search.victims = search.victims, {}
    if search.fits(borrowing=False) or _Eviction(search, pools, borrowing=False).evict_from(*pools[:2]):
        return search.conclude(borrowing=False) | own
    return {}


class _Eviction:
    """One try to make the preemptor fit, with or without `borrowing`."""

    def __init__(self, search: VictimSearch, pools: Pools, borrowing: bool) -> None:
        self._search = search
        self._pools = pools
        self._borrowing = borrowing
        self._outranked = _outranked_below(search)
        self._passed_over: list[Pool] = []
        """The pools in which the shortcut has left candidates that free no node by themselves."""

    def evict_from(self, *pools: Pool) -> bool:
        """Evict from one pool after another, until the preemptor fits. Returns whether it does."""
        return any(self._evict_from(pool) for pool in pools if pool.may_give(self._below(pool)))

    def _evict_from(self, pool: Pool) -> bool:
        search, rankings = self._search, pool.rankings()
        candidates = pool.ranked(rankings, self._below(pool))
        if self._passed_over:
            return self._take_shortcut(pool, rankings, candidates)
        for _, candidate in candidates:
            if self._evict(candidate) and search.has_quota(self._borrowing):
                if search.fits(self._borrowing):
                    return True
                # In Kueue a needless eviction on trial uses up what a queue has borrowed, so the shortcut may find
                # other victims among borrowers. It is taken there only in crowded cohorts, where that costs too much.
                if pool is self._pools.own or search.queue.crowded:
                    return self._take_shortcut(pool, rankings, candidates)
        return False

    def _take_shortcut(self, pool: Pool, rankings: VictimRankings, candidates: Ranked) -> bool:
        search, below = self._search, self._below(pool)
        source: shortcut.CandidateSource | None = shortcut.CandidateSource(rankings, below, pool)
        if narrowed := search.on_accepting_nodes():
            candidates, source = (
                narrowed.ranked([each for each in narrowed.running.by_queue if each in pool], below),
                None,
            )
        if self._passed_over:
            candidates, source = self._after_neighbours(candidates), None
        fits = shortcut.evict_for_nodes(search, candidates, self._evict, source)
        self._passed_over.append(pool)
        return fits

    def _after_neighbours(self, candidates: Ranked) -> Ranked:
        """Before each candidate come those on its nodes that were passed over, since together they may free a node."""
        search, seen = self._search, set[NodeInfo]()
        for rank, candidate in candidates:
            for node in (each.node for each in candidate.allocation.nodes if each.node not in seen):
                seen.add(node)
                for pool in self._passed_over:
                    source = shortcut.CandidateSource(search.rankings, self._below(pool), pool)
                    yield from ((FIRST, each) for _, each in source.on(node, search))
            yield rank, candidate

    def _evict(self, candidate: WorkloadInfo) -> bool:
        """Returns False if its queue has ceased to borrow."""
        search, queue = self._search, candidate.allocation.queue
        if queue is search.queue:
            search.evict(candidate, "InClusterQueue")
        elif queue in self._pools.borrowers:
            search.evict(candidate, "InCohortReclamation")
        elif queue in self._pools.rivals:
            outranked = candidate.priority < self._outranked
            search.evict(candidate, "InCohortReclaimWhileBorrowing" if outranked else "InCohortReclamation")
        return candidate in search.victims

    def _below(self, pool: Pool) -> float:
        """The priority below which the pool has candidates."""
        reach = self._search.reach(own=pool is self._pools.own)
        return min(reach, self._outranked) if self._borrowing and pool is self._pools.rivals else reach


def may_get_by_evicting(queue: ClusterQueueInfo, priority: int, key: FlavorResource, amount: int) -> bool:
    """Whether evicting could make so much of one quota available, without looking at single workloads."""
    preemption, cohort = queue.spec.preemption, queue.parent
    equals = preemption.within_cluster_queue == "LowerOrNewerEqualPriority"
    amount -= queue.held_below(priority + equals, key) if preemption.within_cluster_queue != "Never" else 0
    if (lacking := amount - queue.available(key)) <= 0:
        return True
    if cohort is None or preemption.reclaim_within_cohort == "Never":
        return False
    if cohort.parent or not queue.would_borrow(key, amount):
        return True
    if preemption.borrow_within_cohort.policy == "Never" or cohort.held_below(priority, key) < lacking:
        return False
    others = (other for other in cohort.children if other is not queue and other.borrows_any(other.usage))
    return any(outranked >= lacking for outranked in accumulate(other.held_below(priority, key) for other in others))


def _outranked_below(search: VictimSearch) -> float:
    """borrowWithinCohort lets the preemptor evict the rivals below this priority, and still borrow."""
    rule = search.queue.spec.preemption.borrow_within_cohort
    threshold = math.inf if rule.max_priority_threshold is None else rule.max_priority_threshold
    return -math.inf if rule.policy == "Never" else min(search.preemptor.priority, threshold + 1)


def _attempts(search: VictimSearch, pools: Pools) -> tuple[bool, ...]:
    """For each try, whether the preemptor may end up borrowing. If it does not borrow, it may evict more rivals."""
    queue = search.queue
    never_borrows = queue.spec.preemption.borrow_within_cohort.policy == "Never"
    if never_borrows and any(queue.would_borrow(key, 1) for key in search.contested):
        return (True,)
    if _outranked_below(search) >= search.reach(own=False) or not pools.rivals.has_candidates():
        return (True,)
    return (False, True) if never_borrows and not pools.borrowers.has_candidates() else (True, False)
