"""One search for victims: evict candidates on trial until the preemptor fits, then spare all who were not needed."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from heapq import merge
from itertools import chain
from operator import itemgetter
from typing import NamedTuple

from vez.engine.cache.domains import members
from vez.engine.cache.nodes import NodeInfo
from vez.engine.cache.queues import ClusterQueueInfo
from vez.engine.cache.quota import QuotaNode
from vez.engine.cache.running import RunningWorkloads
from vez.engine.cache.transaction import Transaction
from vez.engine.cache.victims import Ranked, VictimRankings, kueue_rank
from vez.engine.cache.workload import WorkloadInfo
from vez.engine.placement.gangs import placeable
from vez.engine.placement.search import Gang
from vez.engine.types.gauges import CURRENT, NodeView
from vez.engine.types.spec import FlavorResource, PreemptionReason, Usage

Victims = dict[WorkloadInfo, PreemptionReason]
VictimOrder = Callable[[WorkloadInfo], tuple[float, ...]]
"""A sort key for candidates. The lowest is evicted first. Results are kept, so a new order must be a new object."""

_FEW_OF = 4
"""Nodes are few if they are at most one in so many."""


class VictimRules(NamedTuple):
    """What plugins add to Kueue's rules, for one preemptor."""

    spares: Callable[[VictimSearch, WorkloadInfo], bool]
    """Whether a workload must not be a victim, although the ClusterQueue's preemption policy allows it."""
    order: VictimOrder | None = None
    """None means Kueue's order: the lowest priority first, then the most recently admitted."""
    reclaim_only: bool = False
    """Only other queues' workloads are candidates, and only in a flavor where the preemptor is within its quota."""
    clear_nodes: bool = False
    """If the usual search finds no victims, try the one in `by_node`."""
    cost: Callable[[WorkloadInfo], float] | None = None
    """What a victim would lose, if that is worth more searches. See `cheaper`."""
    only: Victims | None = None
    """The candidates, in order and each with its reason, in place of those that the preemption policy allows."""


def evicts_above(queue: ClusterQueueInfo, running: RunningWorkloads) -> float:
    """The priority up to which the queue's workloads certainly have nobody to evict."""
    preemption = queue.spec.preemption
    if queue.parent and preemption.reclaim_within_cohort != "Never":
        return -math.inf
    if preemption.within_cluster_queue == "Never" or queue not in running.by_queue:
        return math.inf
    return min(running.by_queue[queue]) - (preemption.within_cluster_queue == "LowerOrNewerEqualPriority")


@dataclass(slots=True)
class VictimSearch:
    """An algorithm calls `evict` until the preemptor `fits`, and then `conclude`. All of that happens in `trial`."""

    trial: Transaction
    running: RunningWorkloads
    rules: VictimRules
    preemptor: WorkloadInfo
    queue: ClusterQueueInfo
    quota: Usage
    """All the quota that the preemptor needs."""
    contested: set[FlavorResource]
    """The part of it for which somebody must be evicted."""
    gangs: Sequence[Gang] = ()
    """The pods that must find nodes. Without any, only quota matters, and nodes are left untouched."""
    view: NodeView = CURRENT
    needed: Collection[WorkloadInfo] = ()
    """Workloads that must stay, since the preemptor's pods have an affinity for theirs."""
    victims: Victims = field(default_factory=dict)
    within_quota: bool = field(init=False)
    """The preemptor needs no more of the contested quota than its queue has left of its own."""
    rankings: VictimRankings = field(init=False)
    """They order the candidates, apart from the past usage that counts among those of one ClusterQueue."""

    def __post_init__(self) -> None:
        self.rankings = self.running.rankings(self._flavors(), self.rules.order or kueue_rank)
        self.within_quota = not any(self.queue.would_borrow(key, self.quota[key]) for key in self.contested)

    def candidates(self, queues: Collection[ClusterQueueInfo], below: float = math.inf) -> Iterator[WorkloadInfo]:
        """The workloads of these queues that the preemptor may evict, and whose priority is below the given one.

        The first to be evicted comes first. They are found one at a time, since most searches need only a few.
        """
        return map(itemgetter(1), self.ranked(queues, below))

    def ranked(self, queues: Collection[ClusterQueueInfo], below: float = math.inf) -> Ranked:
        """The `candidates`, each after its sort key."""
        giving = queues if len(queues) == 1 else filter(self.has_candidates, queues)
        return self.by_rank(self.rankings_for(giving), queues, below)

    def rankings_for(self, queues: Iterable[ClusterQueueInfo]) -> VictimRankings:
        """Given the queues that have candidates: past usage orders those only if there is one, and it goes by that."""
        rest = iter(() if self.rules.order else queues)
        if (first := next(rest, None)) and first.by_usage and not any(rest):
            return self.running.by_usage(self._flavors())
        return self.rankings

    def by_rank(self, rankings: VictimRankings, queues: Iterable[ClusterQueueInfo], below: float) -> Ranked:
        levels = [level for queue in queues for level in self._levels(rankings, queue, below)]
        return (entry for entry in (levels[0] if len(levels) == 1 else merge(*levels)) if self.may_evict(entry[1]))

    def may_have_candidates(self, node: QuotaNode, below: float = math.inf) -> bool:
        """A quick test of the preemptor's queue, or of the other queues in a cohort. False is certain."""
        below = min(below, self.reach(own=node is self.queue))
        if below == -math.inf or not self.queue.crowded:
            return below > -math.inf
        return any(node.holds_any_below(below, key) for key in self.contested)

    def is_candidate(self, workload: WorkloadInfo, below: float) -> bool:
        """Whether a running workload is among the `candidates` of its queue."""
        own = workload.allocation.queue is self.queue
        if workload.priority >= min(below, self.reach(own)):
            return False
        equal = own and workload.priority == self.preemptor.priority
        return not (equal and workload.spec.created <= self.preemptor.spec.created) and self.may_evict(workload)

    def reach(self, own: bool) -> float:
        """The priority below which the preemption policy allows victims, in the preemptor's queue or in the others."""
        preemption = self.queue.spec.preemption
        policy = preemption.within_cluster_queue if own else preemption.reclaim_within_cohort
        if policy == "Never" or (self.rules.reclaim_only and (own or not self.within_quota)):
            return -math.inf
        return math.inf if policy == "Any" else self.preemptor.priority + (policy == "LowerOrNewerEqualPriority")

    def on_accepting_nodes(self) -> VictimSearch | None:
        """If the pods accept only a few of the nodes, this search narrowed to the candidates that run there."""
        nodes: list[NodeInfo] = []
        for _, request, _ in (part for gang in self.gangs for part in gang.parts()):
            accepting = request.tree.accepting(request.constraints)
            if request.filters or accepting.bit_count() * _FEW_OF > len(request.tree.nodes):
                return None
            nodes += (request.tree.nodes[leaf] for leaf in members(accepting))
        if not nodes:
            return None
        narrowed = copy(self)
        narrowed.running = RunningWorkloads(chain(*map(self.running.on, nodes)))
        narrowed.rankings = narrowed.running.rankings(self._flavors(), self.rankings.order)
        return narrowed

    def has_candidates(self, queue: ClusterQueueInfo) -> bool:
        return any(self.may_evict(each) for _, each in chain(*self._levels(self.rankings, queue, math.inf)))

    def _flavors(self) -> frozenset[str]:
        return frozenset(map(itemgetter(0), self.contested))

    def _levels(self, rankings: VictimRankings, queue: ClusterQueueInfo, below: float) -> list[Ranked]:
        """The queue's workloads of each priority that the preemption policy reaches."""
        preemptor, own = self.preemptor, queue is self.queue
        below = min(below, self.reach(own))
        return [
            rankings.newer(queue, priority, than=preemptor.spec.created)
            if own and priority == preemptor.priority
            else iter(rankings.level(queue, priority))
            for priority in self.running.by_queue.get(queue, ())
            if priority < below
        ]

    def may_evict(self, candidate: WorkloadInfo) -> bool:
        useful = not self.contested.isdisjoint(candidate.allocation.quota) and candidate not in self.needed
        return useful and not self.rules.spares(self, candidate)

    def evict(self, victim: WorkloadInfo, reason: PreemptionReason) -> None:
        self.victims[victim] = reason
        self._count(victim, -1)

    def spare(self, victim: WorkloadInfo) -> None:
        del self.victims[victim]
        self._count(victim, 1)

    def fits(self, borrowing: bool = True) -> bool:
        return self.has_quota(borrowing) and (not self.gangs or placeable(self.gangs, self.view))

    def has_quota(self, borrowing: bool) -> bool:
        return (borrowing or self.is_within_own_quota()) and self.queue.fits(self.quota)

    def is_within_own_quota(self) -> bool:
        """Whether the preemptor would borrow nothing, without the victims so far."""
        return not any(self.queue.would_borrow(key, amount) for key, amount in self.quota.items() if amount)

    def conclude(self, borrowing: bool = True) -> Victims:
        """Spare whoever the preemptor fits without. Returns the victims that remain."""
        self.spare_while(partial(self.fits, borrowing))
        return self.victims

    def spare_while(self, holds: Callable[[], bool]) -> None:
        """Spare each victim without which something still holds, starting from the last but one to be chosen."""
        for victim in reversed(list(self.victims)[:-1]):
            self._count(victim, 1)
            if holds():
                del self.victims[victim]
            else:
                self._count(victim, -1)

    def restart(self) -> None:
        """Spare everybody."""
        self.victims = {}
        self.trial.rollback()

    def _count(self, victim: WorkloadInfo, sign: int) -> None:
        self.trial.add(victim.allocation, sign, nodes=bool(self.gangs))
