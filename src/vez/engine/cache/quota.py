"""The quota tree: ClusterQueues are its leaves and cohorts its branches.

A node keeps the part of its quota that is above its lending limit, and lends the rest to its parent. Usage fills the
kept part first, and only the overflow counts in the parent. For example, a queue with a quota of 10 and a lending limit
of 4 keeps 6. If it uses 7, its cohort sees 1 of 4 in use.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import repeat
from operator import lt
from typing import NamedTuple

from vez.api import quantity
from vez.api.queues import ResourceGroup
from vez.engine.types.gauges import Gauge, Threshold
from vez.engine.types.spec import FlavorResource, Usage


class Quota(NamedTuple):
    nominal: int
    borrowing_limit: int | None
    lending_limit: int | None


class DominantShare(NamedTuple):
    """Fair sharing's measure of a ClusterQueue or cohort. Lower shares are served first.

    The share is 1000 * borrowed / lendable / weight, for the resource where that is largest.
    """

    weightless: bool
    """The node borrows with a weight of zero, which ranks after every share that has a weight."""
    permille: float


NO_SHARE = DominantShare(False, 0.0)
"""This very object is the share of every node that borrows nothing."""


class _Borrowing(NamedTuple):
    """What follows from a node's usage. It is kept until that changes."""

    borrowed: Usage
    share: DominantShare
    share_after_eviction: dict[FlavorResource, DominantShare]


def read_quotas(groups: Iterable[ResourceGroup]) -> dict[FlavorResource, Quota]:
    def limit(resource: str, amount: quantity.Quantity | None) -> int | None:
        return None if amount is None else quantity.to_units(resource, amount)

    return {
        (flavor.name, quota.name): Quota(
            quantity.to_units(quota.name, quota.nominal_quota),
            limit(quota.name, quota.borrowing_limit),
            limit(quota.name, quota.lending_limit),
        )
        for group in groups
        for flavor in group.flavors
        for quota in flavor.resources
    }


class QuotaNode:
    """A cohort, or the quota side of a ClusterQueue."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.quotas: dict[FlavorResource, Quota] = {}
        self.weight = 1.0
        self.usage: Usage = {}
        """What a ClusterQueue's workloads hold; for a cohort, the overflow of its children."""

        self.evictable: dict[FlavorResource, dict[int, int]] = {}
        """The quota held at or below this node, by priority. Workloads that are being evicted are left out."""
        self.stopping: Usage = {}
        """By how much the usage falls once the workloads that are being evicted have stopped. Zeros are left out."""

        self.parent: QuotaNode | None = None
        self.children: list[QuotaNode] = []
        self.root = self
        self.height = 0
        self.total: Usage = {}
        """The node's own quota, plus all that its children lend."""
        self._gauges: dict[tuple[FlavorResource, QuotaNode], Gauge] = {}
        self._kept: Usage = {}
        self._ceiling: Usage = {}
        self._lendable: dict[str, int] = {}
        self._borrowing: _Borrowing | None = None
        self._later: tuple[Usage, _Borrowing | None] | None = None
        """The usage without what is stopping, and what follows from it. Like `_borrowing`, a change drops it."""
        self._with_stopping: dict[QuotaNode, None] = {}
        """In a root, the nodes of its tree that have anything `stopping`."""
        self._least: dict[FlavorResource, Usage] = {}
        """For each quota, amounts that no workload which has held it here was below."""

    def sum_up(self) -> None:
        """Derive every figure of this subtree, after its shape or its quotas changed."""
        self.root = self.parent.root if self.parent else self
        self.total = {key: quota.nominal for key, quota in self.quotas.items()}
        self._lendable, self._borrowing, self._later, self._with_stopping = {}, None, None, {}
        if self.children:
            self.usage, self.evictable, self.stopping = {}, {}, {}
        for child in self.children:
            child.sum_up()
            for key, levels in child.evictable.items():
                self.evictable[key] = dict(Counter(self.evictable.get(key)) + Counter(levels))
            for key, amount in child.total.items():
                self.total[key] = self.total.get(key, 0) + amount - child._kept.get(key, 0)
            for key, amount in child.overflow().items():
                self.usage[key] = self.usage.get(key, 0) + amount
            for key in child.stopping:
                if amount := child._stopping_overflow(key):
                    self.stopping[key] = self.stopping.get(key, 0) + amount
        if self.stopping:
            self.root._with_stopping[self] = None
        self.height = max((child.height + 1 for child in self.children), default=0)
        self._kept, self._ceiling = {}, {}
        for key, quota in self.quotas.items():
            if quota.lending_limit is not None:
                self._kept[key] = max(0, self.total[key] - quota.lending_limit)
            if quota.borrowing_limit is not None:
                self._ceiling[key] = self.total[key] + quota.borrowing_limit
        if self.parent:
            for key, least in self._least.items():
                self.parent._lower_least(key, {} if self._kept else least)

    def overflow(self) -> Usage:
        """The part of the node's usage that counts in its parent."""
        return {key: max(0, used - self._kept.get(key, 0)) for key, used in self.usage.items()}

    def charge(self, usage: Usage, sign: int) -> None:
        """Add usage here and in the cohorts above, or subtract it. A trial does this through a `Transaction`."""
        for key, amount in usage.items():
            node: QuotaNode | None = self
            change = sign * amount
            while node and change:
                before = node.usage.get(key, 0)
                node.usage[key] = before + change
                node._borrowing = node._later = None
                if kept := node._kept.get(key):
                    change = node._pass_up(key, before, kept)
                node = node.parent

    def _pass_up(self, key: FlavorResource, before: int, kept: int) -> int:
        """After a change under a lending limit, the change in the overflow. That of the stopping part may differ."""
        after = self.usage[key]
        change = max(after, kept) - max(before, kept)
        if self.parent and (stopping := self.stopping.get(key)):
            self.parent.count_stopping(key, change - max(after - stopping, kept) + max(before - stopping, kept))
        return change

    def count_stopping(self, key: FlavorResource, change: int) -> None:
        node: QuotaNode | None = self
        while node and change:
            before = node._stopping_overflow(key)
            if stopping := node.stopping.pop(key, 0) + change:
                node.stopping[key], self.root._with_stopping[node] = stopping, None
            elif not node.stopping:
                del self.root._with_stopping[node]
            node._later, change = None, node._stopping_overflow(key) - before
            node = node.parent

    def _stopping_overflow(self, key: FlavorResource) -> int:
        stopping, kept = self.stopping.get(key, 0), self._kept.get(key)
        return min(stopping, max(0, self.usage.get(key, 0) - kept)) if kept else stopping

    @contextmanager
    def without_stopping(self) -> Iterator[None]:
        """Within the block, every node under this root has the usage that it will have once nothing is stopping."""
        present = [(node, node.usage, node._borrowing, node.stopping) for node in self._with_stopping]
        nothing: Usage = {}
        for node, usage, _, stopping in present:
            later = node._later or ({key: used - stopping.get(key, 0) for key, used in usage.items()}, None)
            (node.usage, node._borrowing), node.stopping = later, nothing
        try:
            yield
        finally:
            for node, usage, borrowing, stopping in present:
                node._later = node.usage, node._borrowing
                node.usage, node._borrowing, node.stopping = usage, borrowing, stopping

    def count_evictable(self, priority: int, usage: Usage, sign: int) -> None:
        node: QuotaNode | None = self
        while node:
            for key, amount in usage.items():
                levels = node.evictable.get(key) or node.evictable.setdefault(key, {})
                if held := levels.pop(priority, 0) + sign * amount:
                    levels[priority] = held
            node = node.parent

    def note_size(self, usage: Usage) -> None:
        """A workload holds this much here. Above a lending limit, its end may lower the usage by any less than that."""
        for key in usage:
            self._lower_least(key, usage)

    def _lower_least(self, key: FlavorResource, usage: Usage) -> None:
        known = self._least.get(key)
        if known is None or any(map(lt, map(usage.get, known, repeat(0)), known.values())):
            amounts = usage if known is None else known
            self._least[key] = {each: min(amount, usage.get(each, 0)) for each, amount in amounts.items()}
            self._borrowing = self._later = None
            if self.parent:
                self.parent._lower_least(key, {} if self._kept else self._least[key])

    def held_below(self, priority: int, key: FlavorResource) -> int:
        """How much of one quota the evictable workloads of lower priorities hold."""
        levels = self.evictable.get(key)
        return (
            sum(held for level, held in levels.items() if level < priority) if levels and min(levels) < priority else 0
        )

    def holds_any_below(self, priority: float, key: FlavorResource) -> bool:
        return min(self.evictable.get(key) or [math.inf]) < priority

    def available(self, key: FlavorResource) -> int:
        """How much more the node can use now, borrowing included. Negative after a quota was cut below its usage."""
        used = self.usage.get(key, 0)
        if self.parent is None:
            return self.total.get(key, 0) - used
        room = self.kept_unused(key) + self.parent.available(key)
        return min(room, self._ceiling[key] - used) if key in self._ceiling else room

    def gauge(self, key: FlavorResource, owner: QuotaNode | None = None) -> Gauge:
        """Reads what is available here. It is watched for quota that is freed below `owner`, by default this node."""
        owner = owner or self
        if (key, owner) not in self._gauges:
            self._gauges[key, owner] = Gauge(owner, lambda _: self.available(key))
        return self._gauges[key, owner]

    def bottlenecks(self, gauge: Gauge, amount: int) -> Iterator[Threshold]:
        """What to watch so as to learn when `amount` is available in one of this node's gauges.

        Mostly that is the root's gauge, which all queues share. A lending limit, or a borrowing limit that binds, makes
        it the gauge of the node with that limit, and any cohort above it may be the one that frees the last part.
        """
        key, node = next(key for (key, _), own in self._gauges.items() if own is gauge), self
        while node.parent and not node._kept.get(key):
            if amount > node._ceiling.get(key, math.inf) - node.usage.get(key, 0):
                break
            node = node.parent
        return (Threshold(node.gauge(key, owner), amount) for owner in node.lineage())

    def most(self, key: FlavorResource) -> int:
        """How much the node could use if nothing else ran."""
        if self.parent is None:
            return self.total.get(key, 0)
        most = self._kept.get(key, 0) + self.parent.most(key)
        return min(most, self._ceiling.get(key, most))

    def kept_unused(self, key: FlavorResource) -> int:
        kept = self._kept.get(key)
        return max(0, kept - self.usage.get(key, 0)) if kept else 0

    def fits(self, usage: Usage) -> bool:
        for key, amount in usage.items():  # noqa: SIM110 (this is the hottest loop, and a generator doubles its cost)
            if amount and amount > self.available(key):
                return False
        return True

    def would_borrow(self, key: FlavorResource, more: int = 0) -> bool:
        return self.usage.get(key, 0) + more > self.total.get(key, 0)

    def borrows_any(self, keys: Iterable[FlavorResource]) -> bool:
        for key in keys:  # noqa: SIM110 (a generator doubles the cost)
            if self.usage.get(key, 0) > self.total.get(key, 0):
                return True
        return False

    def lender(self, key: FlavorResource, amount: int) -> QuotaNode:
        """The nearest node, itself included, whose own total has room for the amount; the root if none has."""
        node = self
        while node.parent and node.would_borrow(key, amount):
            amount -= node.kept_unused(key)
            node = node.parent
        return node

    def borrowed(self) -> Usage:
        """How far the node is over each quota that it is over."""
        return (self._borrowing or self._measure_borrowing()).borrowed

    def share(self) -> DominantShare:
        return (self._borrowing or self._measure_borrowing()).share

    def share_after_eviction(self, key: FlavorResource) -> DominantShare:
        """An upper bound on the share once any one workload that holds this quota has gone."""
        borrowed, _, known = self._borrowing or self._measure_borrowing()
        if key not in known:
            least = self._least.get(key, {})
            known[key] = self._share_of({each: over - least.get(each, 0) for each, over in borrowed.items()})
        return known[key]

    def _measure_borrowing(self) -> _Borrowing:
        borrowed = {key: over for key, used in self.usage.items() if (over := used - self.total.get(key, 0)) > 0}
        self._borrowing = _Borrowing(borrowed, self._share_of(borrowed), {})
        return self._borrowing

    def _share_of(self, borrowed: Usage) -> DominantShare:
        if not borrowed or self.parent is None:
            return NO_SHARE
        by_resource, lendable = dict[str, int](), self.parent._lendable_by_resource()
        for (_, name), over in borrowed.items():
            by_resource[name] = by_resource.get(name, 0) + max(0, over)
        ratio = max([1000 * over / lendable[name] for name, over in by_resource.items() if lendable.get(name)] or [0])
        return DominantShare(False, ratio / self.weight) if self.weight else DominantShare(ratio > 0, ratio)

    def weighted_share(self) -> int:
        """The share as Kueue reports it in a status."""
        share = self.share()
        return quantity.MAX_UNITS if share.weightless else min(quantity.MAX_UNITS, math.ceil(share.permille))

    def _lendable_by_resource(self) -> dict[str, int]:
        if not self._lendable:
            for key in self.root.total:
                self._lendable[key[1]] = self._lendable.get(key[1], 0) + self.most(key)
        return self._lendable

    def lineage(self) -> Iterator[QuotaNode]:
        """This node, then each cohort up to the root."""
        node: QuotaNode | None = self
        while node:
            yield node
            node = node.parent

    @property
    def path(self) -> str:
        return "".join(f"/{node.name}" for node in reversed(list(self.lineage())))
