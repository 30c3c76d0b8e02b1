"""A second search for victims, for a queue that takes back its own quota: clear one node after another.

A queue gives up only as much as it borrows. If victims are chosen by rank alone, that amount can be used up on small
jobs all over the fleet, and still no node has room for the preemptor's pods.
"""

from collections.abc import Iterable

from vez.engine.cache.neighbours import Scope
from vez.engine.cache.workload import WorkloadInfo
from vez.engine.placement.filtered import FilteredPlacement
from vez.engine.placement.search import Gang, PlacementRequest
from vez.engine.placement.trial import TrialPlacement
from vez.engine.preemption.pools import Pool, Pools
from vez.engine.preemption.search import Victims, VictimSearch
from vez.engine.types.gauges import EMPTY, NodeView


def find_victims(search: VictimSearch) -> Victims:
    borrowers = Pools.of(search).borrowers
    if not (ranked := [each for _, each in borrowers.ranked(borrowers.rankings())]):
        return {}
    view = search.view
    gang = max(search.gangs, key=lambda gang: gang.pods * search.preemptor.spec.pod_sets[gang.pod_set].gpus)
    for leaves in _domains(gang.request, gang.pods, ranked):
        if _has_room(gang, view) or any(_clear(search, gang, view, leaf, leaves[leaf], borrowers) for leaf in leaves):
            # The preemptor's quota and its other gangs may need more victims.
            for candidate in ranked:
                if search.fits():
                    break
                if _may_take(search, candidate, borrowers):
                    search.evict(candidate, "InCohortReclamation")
            if search.fits():
                return search.conclude()
        search.restart()
    return {}


def _may_take(search: VictimSearch, candidate: WorkloadInfo, borrowers: Pool) -> bool:
    return candidate not in search.victims and candidate.allocation.queue in borrowers


def _domains(
    request: PlacementRequest, pods: int, ranked: list[WorkloadInfo]
) -> Iterable[dict[int, list[WorkloadInfo]]]:
    """For each domain that could hold the pods, the candidates on each leaf. The cheapest to clear comes first."""
    tree, capacity = request.tree, request.room(EMPTY).counts
    occupants: dict[int, list[WorkloadInfo]] = {}
    for candidate in ranked:
        for leaf in dict.fromkeys(each.node.trees.get(tree) for each in candidate.allocation.nodes):
            if leaf is not None and capacity(tree.bottom)[leaf]:
                occupants.setdefault(leaf, []).append(candidate)
    places = {candidate: place for place, candidate in enumerate(ranked)}
    domains: dict[int, dict[int, list[WorkloadInfo]]] = {}
    for leaf in sorted(occupants, key=lambda leaf: places[occupants[leaf][-1]]):
        if capacity(request.within)[domain := tree.domain_of[request.within][leaf]] >= pods:
            domains.setdefault(domain, {})[leaf] = occupants[leaf]
    return domains.values()


def _clear(
    search: VictimSearch,
    gang: Gang,
    view: NodeView,
    leaf: int,
    occupants: list[WorkloadInfo],
    borrowers: Pool,
) -> bool:
    """Evict from one node whoever makes room for more pods there. Returns whether the gang then has enough.

    The smallest go first, since a queue's last victim may be larger than what it still borrows.
    """
    room, useless = _room_on(gang.request, view, leaf), []
    for candidate in sorted(occupants, key=lambda each: each.size):
        if _may_take(search, candidate, borrowers):
            search.evict(candidate, "InCohortReclamation")
            useless.append(candidate)
            if (grown := _room_on(gang.request, view, leaf)) > room:
                room, useless = grown, []
                if _has_room(gang, view):
                    return True
    for candidate in useless:
        search.spare(candidate)
    return False


def _room_on(request: PlacementRequest, view: NodeView, leaf: int) -> int:
    pods = request.room(view).counts(request.tree.bottom)[leaf]
    if pods and request.filters:
        trial = TrialPlacement([request], Scope(), spread=False)
        trial.avoid_refusals()
        return pods if trial.filters[request].objection(request.tree.nodes[leaf]) is None else 0
    return pods


def _has_room(gang: Gang, view: NodeView) -> bool:
    if not gang.has_room(view):
        return False
    return not gang.request.filters or FilteredPlacement([gang], view).place(evicting=True) is not None
