"""Evicting for nodes, without trying the candidates who would only be spared again.

Kueue evicts on trial, in order, until the pods have nodes, and then spares whoever was not needed. To clear one node of
a large fleet, that is thousands of trials. Here a candidate is tried only once it and those before it on its node
together make room for another pod. Past the first few, only the nodes that get there first are looked at.
"""

import math
from collections.abc import Callable, Container, Iterable, Iterator
from itertools import chain, islice
from operator import itemgetter
from typing import NamedTuple

from vez.engine.cache.nodes import NodeInfo, Vector
from vez.engine.cache.queues import ClusterQueueInfo, Rank
from vez.engine.cache.ranking import FIRST, merge_lazily
from vez.engine.cache.transaction import Transaction
from vez.engine.cache.victims import Ranked, VictimRankings, seniority
from vez.engine.cache.workload import WorkloadInfo
from vez.engine.placement.search import PlacementRequest
from vez.engine.preemption.search import VictimSearch
from vez.engine.types.gauges import CURRENT
from vez.engine.types.spec import is_gpu

_WALKED = 64
"""So many candidates are taken in their order before the nodes are ranked, which a small fleet then never needs."""
_WALKED_A_NODE = 4


class CandidateSource(NamedTuple):
    """Where a stream of candidates comes from, so that those on one node can be found without reading it."""

    rankings: VictimRankings
    below: float
    """Their priorities are below this."""
    queues: Container[ClusterQueueInfo]

    def on(self, node: NodeInfo, search: VictimSearch) -> list[tuple[Rank, WorkloadInfo]]:
        there = (each for each in search.running.on(node) if search.is_candidate(each, self.below))
        return sorted([(self.rankings.rank(each), each) for each in there if each.allocation.queue in self.queues])


def is_hopeless(search: VictimSearch) -> bool:
    """For pods that accept few nodes: whether those would lack room even if every candidate on them left."""
    if not (narrowed := search.on_accepting_nodes()):
        return False
    with Transaction() as trial:
        queues = narrowed.running.by_queue
        giving = [queue for queue in queues if queue is search.queue or queue.borrows_any(search.contested)]
        trial.remove_all(each for _, each in narrowed.by_rank(narrowed.rankings, giving, math.inf))
        return not all(gang.has_room(search.view) for gang in search.gangs)


def evict_for_nodes(
    search: VictimSearch,
    candidates: Ranked,
    evict: Callable[[WorkloadInfo], object],
    source: CandidateSource | None = None,
) -> bool:
    """The preemptor has its quota already. Returns whether its pods then have nodes too."""
    gang, *others = search.gangs
    # With several kinds of pod, or with filters, an eviction can help without making room for a whole pod.
    plain = not (others or gang.leader or gang.request.filters)
    ranks: dict[WorkloadInfo, Rank] = {}

    def unseen(ranked: Ranked) -> Ranked:
        for rank, candidate in ranked:
            if candidate not in search.victims and candidate not in ranks:
                ranks[candidate] = rank
                yield rank, candidate

    walk = unseen(candidates)
    if plain and source:
        batches = _node_by_node(search, gang.request, candidates, source)
        walk = chain(islice(walk, _WALKED), merge_lazily((rank, unseen(batch)) for rank, batch in batches))
    workloads = map(itemgetter(1), walk)
    for group in _making_room(gang.request, workloads) if plain else ([each] for each in workloads):
        for candidate in group:
            if candidate not in search.victims:
                evict(candidate)
        if search.fits():
            search.victims = dict(sorted(search.victims.items(), key=lambda victim: ranks.get(victim[0], FIRST)))
            return True
    return False


def _node_by_node(
    search: VictimSearch, request: PlacementRequest, candidates: Ranked, source: CandidateSource
) -> Iterator[tuple[Rank, Ranked]]:
    """The candidates on each node, after the lowest rank at which evicting could make room for a pod there.

    Most nodes may have no candidate. So with each come some more of all candidates, and it ends when those do.
    """
    resource, amount = max(request.amounts, key=lambda each: is_gpu(each[0]))
    unit = 1 << max(0, amount.bit_length() - 3)  # Similar amounts share a ranking.
    tree, accepting = request.tree, request.tree.accepting(request.constraints)
    more = list(islice(candidates, _WALKED_A_NODE))
    rankings, below, queues = source
    reach = min((below,), seniority(search.preemptor)) if search.queue in queues else (below,)
    for rank, leaf in rankings.leaves(tree, resource, amount - amount % unit, reach) if more else ():
        there = source.on(tree.nodes[leaf], search) if accepting >> leaf & 1 else ()
        yield rank, iter(sorted([*more, *there]))
        if not (more := list(islice(candidates, _WALKED_A_NODE))):
            return


def _making_room(request: PlacementRequest, candidates: Iterable[WorkloadInfo]) -> Iterator[list[WorkloadInfo]]:
    """Yield the candidates so far on some nodes, whenever evicting them might let those take one more pod."""
    tree, accepting = request.tree, request.tree.accepting(request.constraints)
    waiting: dict[NodeInfo, list[WorkloadInfo]] = {}
    lacking: dict[NodeInfo, Vector] = {}
    for candidate in candidates:
        gaining: dict[NodeInfo, None] = {}
        for node, amounts, pods, _ in candidate.allocation.nodes:
            if node not in lacking:
                if tree not in node.trees or not accepting >> node.trees[tree] & 1:
                    continue
                lacking[node] = _lacking_for_one_more(node, request)
            short = lacking[node]
            for name, amount in amounts:
                if name in short:
                    short[name] -= amount * pods
            waiting.setdefault(node, []).append(candidate)
            if max(short.values()) <= 0:
                gaining[node] = None
        if gaining:
            yield [each for node in gaining for each in waiting.pop(node)]
            for node in gaining:
                del lacking[node]


def _lacking_for_one_more(node: NodeInfo, request: PlacementRequest) -> Vector:
    free = node.free_under(CURRENT, stopping_gone=True)
    pods = max(0, min([free.get(name, 0) // amount for name, amount in request.amounts])) + 1
    return {name: pods * amount - free.get(name, 0) for name, amount in request.amounts}
