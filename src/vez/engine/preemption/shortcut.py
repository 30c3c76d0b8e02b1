"""Evicting for nodes, without trying the candidates who would only be spared again.

Kueue evicts on trial, in order, until the pods have nodes, and then spares whoever was not needed. To clear one node of
a large fleet, that is thousands of trials. Here a candidate is tried only once it and those before it on its node
together make room for another pod.
"""

from collections.abc import Callable, Iterable, Iterator

from vez.engine.cache.nodes import NodeInfo, Vector
from vez.engine.cache.transaction import Transaction
from vez.engine.cache.workload import WorkloadInfo
from vez.engine.placement.search import PlacementRequest
from vez.engine.preemption.search import VictimSearch
from vez.engine.types.gauges import CURRENT


def is_hopeless(search: VictimSearch) -> bool:
    """For pods that accept few nodes: whether those would lack room even if every candidate on them left."""
    if not (narrowed := search.on_accepting_nodes()):
        return False
    with Transaction() as trial:
        trial.remove_all(narrowed.candidates(narrowed.running.by_queue))
        return not all(gang.has_room(search.view) for gang in search.gangs)


def evict_for_nodes(
    search: VictimSearch, candidates: Iterator[WorkloadInfo], evict: Callable[[WorkloadInfo], object]
) -> bool:
    """The preemptor has its quota already. Returns whether its pods then have nodes too."""
    gang, *others = search.gangs
    # With several kinds of pod, or with filters, an eviction can help without making room for a whole pod.
    plain = not (others or gang.leader or gang.request.filters)
    places: dict[WorkloadInfo, int] = {}

    def numbered() -> Iterator[WorkloadInfo]:
        for candidate in candidates:
            if candidate not in search.victims:
                places[candidate] = len(places)
                yield candidate

    for group in _making_room(gang.request, numbered()) if plain else ([each] for each in numbered()):
        for candidate in group:
            if candidate not in search.victims:
                evict(candidate)
        if search.fits():
            search.victims = dict(sorted(search.victims.items(), key=lambda victim: places.get(victim[0], -1)))
            return True
    return False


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
