"""New nodes for the pods that an admitted workload has on a failed one. Its other pods stay where they are."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from msgspec.structs import replace

from vez.api.names import HOSTNAME_LABEL
from vez.engine.admission.demand import level_mismatch, request_for
from vez.engine.nodes.fleet import Fleet, Node
from vez.engine.nodes.placement import Request
from vez.engine.nodes.topology import Layers, Sort, Tree
from vez.engine.queues.catalog import Catalog
from vez.engine.spec import Admission, PodSet, PodSetAdmission
from vez.engine.workloads.workload import Seat, Workload

Moves = dict[int, int]
"""By the rank of a pod, its new leaf."""


def without(failed: Node, workload: Workload, catalog: Catalog, fleet: Fleet) -> Admission | None:
    """The workload's admission with other nodes in that one's place, if they have room. It books nothing."""
    assert workload.admission
    parts = {part.name: part for part in workload.admission.pod_sets}
    hosts = {name: _hosts(part, fleet) for name, part in parts.items()}
    hit = [pod_set for pod_set in workload.spec.pod_sets if failed in hosts.get(pod_set.name, ())]
    taken: list[Seat] = []
    try:
        # The most pods first, since a leader finds room beside its workers more easily than they beside it.
        for pod_set in sorted(hit, key=lambda each: -hosts[each.name].count(failed)):
            part, nodes = parts[pod_set.name], hosts[pod_set.name]
            request = _request(part, pod_set, catalog)
            company = [node for each in _group(pod_set, workload) for node in hosts.get(each.name, ())]
            moves = _Mending(request, nodes, failed).moves(company) if request else None
            if request is None or moves is None:
                return None
            for rank, leaf in moves.items():
                nodes[rank] = request.tree.nodes[leaf]
                nodes[rank].take(request.amounts, 1)
                taken.append(Seat(nodes[rank], request.amounts, 1, 0))
            parts[part.name] = _moved(part, {rank: nodes[rank] for rank in moves})
    finally:
        for seat in taken:
            seat.node.take(seat.amounts, -seat.pods)
    return replace(workload.admission, pod_sets=tuple(parts.values())) if hit else None


@dataclass
class _Mending:
    request: Request
    nodes: list[Node]
    """Of each pod, by rank."""
    failed: Node

    def __post_init__(self) -> None:
        self._tree = self.request.tree
        self._room = self._tree.room(Sort(self.request.amounts, self.request.constraints)).counts[-1]

    def moves(self, company: list[Node]) -> Moves | None:
        """`company` has the nodes of every pod that must share the required domain, its own included."""
        tree, within = self._tree, self.request.within
        staying = self._leaves_of(company)
        leaves = [leaf for leaf, pods in enumerate(self._room) if pods and tree.nodes[leaf] is not self.failed]
        if staying:
            leaves = _under(tree, within, staying[0], leaves)
        # The nearest to the pods that stay, and of those the fullest.
        shared = [{domains[leaf] for leaf in staying} for domains in tree.domain_of[: tree.bottom]]
        leaves.sort(
            key=lambda leaf: (
                sum(tree.domain_of[d][leaf] not in near for d, near in enumerate(shared)),
                self._room[leaf],
            )
        )
        return self._fill(range(len(self.nodes)), ((within, len(self.nodes)), *self.request.layers), leaves, {})

    def _fill(self, ranks: range, layers: Layers, leaves: list[int], moves: Moves) -> Moves | None:
        """`moves`, and those for the lost pods among these ranks. Each slice stays with what is left of it."""
        if not layers:
            return self._seat([rank for rank in ranks if self.nodes[rank] is self.failed], leaves, moves)
        (depth, size), inner = layers[0], layers[1:]
        slices = [ranks[at : at + size] for at in range(0, len(ranks), size)]
        broken = {each: self._leaves_of(nodes) for each in slices if self.failed in (nodes := self._nodes_of(each))}
        for each in sorted(broken, key=lambda each: not broken[each]):
            domains: dict[int, list[int]] = {}
            for leaf in _under(self._tree, depth, broken[each][0], leaves) if broken[each] else leaves:
                domains.setdefault(self._tree.domain_of[depth][leaf], []).append(leaf)
            found = next(filter(None, (self._fill(each, inner, own, moves) for own in domains.values())), None)
            if found is None:
                return None
            moves = found
        return moves

    def _seat(self, ranks: list[int], leaves: list[int], moves: Moves) -> Moves | None:
        used = Counter(moves.values())
        places = (leaf for leaf in leaves for _ in range(self._room[leaf] - used[leaf]))
        seated = dict(zip(ranks, places, strict=False))
        return moves | seated if len(seated) == len(ranks) else None

    def _nodes_of(self, ranks: range) -> list[Node]:
        return self.nodes[ranks.start : ranks.stop]

    def _leaves_of(self, nodes: Sequence[Node]) -> list[int]:
        """Of the pods that stay, as far as their nodes are still known."""
        return [node.trees[self._tree] for node in nodes if node is not self.failed and self._tree in node.trees]


def _under(tree: Tree, depth: int, member: int, leaves: list[int]) -> list[int]:
    """The leaves that share a domain of that depth with one of its members."""
    span = tree.leaves[depth][tree.domain_of[depth][member]]
    return [leaf for leaf in leaves if leaf in span]


def _hosts(part: PodSetAdmission, fleet: Fleet) -> list[Node]:
    if part.levels[-1:] != (HOSTNAME_LABEL,):
        return []
    return [fleet.host(values[-1]) for values, pods in part.domains for _ in range(pods)]


def _group(pod_set: PodSet, workload: Workload) -> list[PodSet]:
    group = pod_set.topology.group if pod_set.topology else None
    return (
        [each for each in workload.spec.pod_sets if each.topology and each.topology.group == group]
        if group
        else [pod_set]
    )


def _request(part: PodSetAdmission, pod_set: PodSet, catalog: Catalog) -> Request | None:
    """None if its flavor is gone, or no longer has the levels that it was placed by."""
    wish = pod_set.topology
    for flavor in filter(None, map(catalog.flavors.get, part.flavors.values())):
        pins_hosts = flavor.levels[-1:] == (HOSTNAME_LABEL,) and set(part.levels) <= set(flavor.levels)
        if pins_hosts and not (wish and level_mismatch(flavor.levels, wish.required or wish.preferred, pod_set)):
            return request_for(flavor, pod_set)
    return None


def _moved(part: PodSetAdmission, moves: dict[int, Node]) -> PodSetAdmission:
    by_rank = [values for values, pods in part.domains for _ in range(pods)]
    for rank, node in moves.items():
        by_rank[rank] = tuple(node.labels[level] for level in part.levels)
    return replace(part, domains=tuple((values, len(list(pods))) for values, pods in groupby(by_rank)))
