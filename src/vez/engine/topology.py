"""The nodes of one flavor as a tree of domains, and how many pods of a given sort each domain has room for.

Depth 0 is the whole flavor, depth 1 the topology's first level, and the last depth is always the nodes. Domains are
numbered per depth in the order of their labels, so a lower number wins a tie and a domain's children are a range.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from vez.engine.nodes import HOSTNAME, Node, View
from vez.engine.spec import Amounts, NodeConstraints

Layers = tuple[tuple[int, int], ...]
"""Depth and size of each layer of slices, outermost first."""

_MAX_ROOMS = 256
"""Every change to a node marks every room of its tree, so the least recently used are dropped past this number."""


class Tree:
    def __init__(self, flavor: str, levels: tuple[str, ...], nodes: Iterable[Node], view: View) -> None:
        self._view = view
        self.flavor = flavor
        self.levels = levels
        self.by_host = levels[-1] == HOSTNAME
        """Whether pods are pinned to a node. If not, vez still checks that nodes can hold them."""
        self.bottom = len(levels) + (not self.by_host)
        members = (node for node in nodes if all(level in node.labels for level in levels))
        paths = sorted(((*(node.labels[level] for level in levels), node.name), node) for node in members)
        self.nodes = [node for _, node in paths]
        self.paths = [path for path, _ in paths]

        self.parents: list[list[int]] = [[0]]
        self.children: list[list[range]] = []
        self.leaves: list[list[range]] = [[range(len(paths))]]
        for depth in range(1, self.bottom + 1):
            self._add_depth(depth)

        self.domain_of = [[domain for domain, span in enumerate(spans) for _ in span] for spans in self.leaves]
        """By depth and leaf."""

        self._rooms: dict[tuple[Amounts, NodeConstraints, Layers, bool, int], Room] = {}
        for leaf, node in enumerate(self.nodes):
            node.trees[self] = leaf

    def _add_depth(self, depth: int) -> None:
        parents: list[int] = []
        leaves: list[range] = []
        children = []
        for parent, span in enumerate(self.leaves[-1]):
            starts = [
                leaf
                for leaf in span
                if leaf == span.start
                or depth == self.bottom
                or self.paths[leaf][:depth] != self.paths[leaf - 1][:depth]
            ]
            children.append(range(len(leaves), len(leaves) + len(starts)))
            leaves += map(range, starts, [*starts[1:], span.stop])
            parents += [parent] * len(starts)
        self.parents.append(parents)
        self.children.append(children)
        self.leaves.append(leaves)

    def close(self) -> None:
        for node in self.nodes:
            del node.trees[self]
            node.openings.clear()

    def depth(self, level: str) -> int:
        return self.levels.index(level) + 1

    def room(self, amounts: Amounts, constraints: NodeConstraints, layers: Layers = (), empty: bool = False) -> Room:
        """Up-to-date counts for such pods: as things stand, or if `empty`, as if every workload had left."""
        key = (amounts, constraints, layers, empty, 0 if empty else self._view.honoured)
        room = self._rooms.pop(key, None) or Room(self, *key)
        self._rooms[key] = room
        if len(self._rooms) > _MAX_ROOMS:
            del self._rooms[next(iter(self._rooms))]
        if room.stale:
            room.refresh()
        return room

    def rooms(self) -> list[Room]:
        return list(self._rooms.values())

    def touch(self, leaf: int, beyond_bookings: bool = False) -> None:
        for room in self._rooms.values():
            if beyond_bookings or not room.empty:
                room.stale.add(leaf)


class Room:
    """How many pods of one sort fit in each domain. Keeping it current costs what changed, whatever the fleet."""

    __slots__ = (
        "_by_count",
        "_sizes",
        "_sums",
        "amounts",
        "constraints",
        "counts",
        "empty",
        "honoured",
        "layers",
        "stale",
        "tree",
    )

    def __init__(
        self, tree: Tree, amounts: Amounts, constraints: NodeConstraints, layers: Layers, empty: bool, honoured: int
    ) -> None:
        self.honoured = honoured
        self.tree, self.amounts, self.constraints, self.layers, self.empty = tree, amounts, constraints, layers, empty
        self.stale: set[int] = set()
        self._sizes = [dict(layers).get(depth, 1) for depth in range(tree.bottom + 1)]
        self.counts: list[list[int]] = []
        """By depth and domain, rounded down to whole slices."""
        self._sums: list[list[int]] = []
        """The same before rounding."""
        self._by_count: list[dict[int, int]] = []
        """By depth, for each count above zero, the domains that have it, as a bit set."""

        for depth in range(tree.bottom, -1, -1):
            if depth == tree.bottom:
                sums = [self._pods_on(node) for node in tree.nodes]
            else:
                sums = [sum(self.counts[0][span.start : span.stop]) for span in tree.children[depth]]
            counts = [pods - pods % self._sizes[depth] for pods in sums]
            by_count: dict[int, int] = {}
            for domain, count in enumerate(counts):
                if count:
                    by_count[count] = by_count.get(count, 0) | 1 << domain
            self._sums.insert(0, sums)
            self.counts.insert(0, counts)
            self._by_count.insert(0, by_count)

    def _pods_on(self, node: Node) -> int:
        free = node.capacity if self.empty else node.free_under(self.honoured) if node.ceilings else node.free
        pods = 1 << 31
        for resource, amount in self.amounts:
            fitting = free.get(resource, 0) // amount
            if fitting <= 0:
                return 0
            if fitting < pods:
                pods = fitting
        return pods if node.accepts(self.constraints) else 0

    def refresh(self) -> None:
        tree = self.tree
        for domain in self.stale:
            depth = tree.bottom
            change = self._pods_on(tree.nodes[domain]) - self._sums[depth][domain]
            while change and depth >= 0:
                pods = self._sums[depth][domain] = self._sums[depth][domain] + change
                before, after = self.counts[depth][domain], pods - pods % self._sizes[depth]
                self.counts[depth][domain] = after
                by_count, bit = self._by_count[depth], 1 << domain
                if before and (others := by_count.pop(before) ^ bit):
                    by_count[before] = others
                if after:
                    by_count[after] = by_count.get(after, 0) | bit
                change, domain, depth = after - before, tree.parents[depth][domain], depth - 1
        self.stale.clear()

    def most(self, depth: int) -> int:
        """The most pods that fit in one domain of that depth."""
        return max(self._by_count[depth], default=0)

    def ascending(self, depth: int, least: int = 1) -> Iterator[int]:
        """The domains with room for at least so many pods, the fullest first."""
        by_count = self._by_count[depth]
        for count in sorted(count for count in by_count if count >= least):
            bits = by_count[count]
            while bits:
                lowest = bits & -bits
                yield lowest.bit_length() - 1
                bits ^= lowest
