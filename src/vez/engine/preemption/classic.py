"""Preemption without fair sharing: take back borrowed quota, then evict lower priorities of one's own queue."""

import math
from itertools import accumulate

from vez.engine.cache.queues import ClusterQueueInfo
from vez.engine.cache.workload import WorkloadInfo
from vez.engine.preemption import shortcut
from vez.engine.preemption.pools import Pool, Pools
from vez.engine.preemption.search import Victims, VictimSearch
from vez.engine.types.spec import FlavorResource


def find_victims(search: VictimSearch) -> Victims:
    pools = Pools.of(search)
    for borrowing in _attempts(search, pools):
        below = _outranked_below(search) if borrowing else math.inf
        groups = (pools.borrowers, math.inf), (pools.rivals, below), (pools.own, math.inf)
        if any(_evict_from(search, pools, pool, below, borrowing) for pool, below in groups if pool.may_give(below)):
            return search.conclude(borrowing)
        search.restart()
    return {}


def _evict_from(search: VictimSearch, pools: Pools, pool: Pool, below: float, borrowing: bool) -> bool:
    """Evict from one of the pools, in order, until the preemptor fits. Returns whether it does."""
    own, outranked = pool is pools.own, _outranked_below(search) if pool is pools.rivals else -math.inf

    def evict(candidate: WorkloadInfo) -> bool:
        if own:
            search.evict(candidate, "InClusterQueue")
        elif candidate.allocation.queue in pool:
            search.evict(
                candidate, "InCohortReclaimWhileBorrowing" if candidate.priority < outranked else "InCohortReclamation"
            )
        return candidate in search.victims

    rankings = pool.rankings()
    candidates = pool.ranked(rankings, below)
    for _, candidate in candidates:
        if evict(candidate) and search.has_quota(borrowing):
            if search.fits(borrowing):
                return True
            # In Kueue a needless eviction on trial uses up what a queue has borrowed, so the shortcut may find other
            # victims among borrowers. It is taken there only in crowded cohorts, where Kueue's way costs too much.
            if own or search.queue.crowded:
                if narrowed := search.on_accepting_nodes():
                    queues = [queue for queue in narrowed.running.by_queue if queue in pool]
                    return shortcut.evict_for_nodes(search, narrowed.ranked(queues, below), evict)
                source = shortcut.Source(rankings, min(below, search.reach(own)), pool)
                return shortcut.evict_for_nodes(search, candidates, evict, source)
    return False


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
    if pools.borrowers.has_candidates():
        return True, False
    if pools.rivals.has_candidates():
        return (False, True) if never_borrows else (True, False)
    return (True,)
