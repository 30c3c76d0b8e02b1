"""The free room on the nodes of one flavor, in each view and for each shape of pod.

A change to a node is only logged. A view's index catches up with the log when it is next used, and a shape's counts
catch up with the index. So a trial that is undone before anybody looks costs nothing here.
"""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter
from weakref import WeakValueDictionary

from vez.engine.cache.capacity import DomainCapacity, PodShape
from vez.engine.cache.domains import DomainTree
from vez.engine.cache.free_index import FreeIndex
from vez.engine.cache.nodes import NodeInfo, Vector
from vez.engine.types.gauges import CURRENT, EMPTY, VACATED, Gauge, NodeView

_READERS: dict[NodeView, Callable[[NodeInfo], Vector]] = {
    CURRENT: attrgetter("free"),
    EMPTY: attrgetter("capacity"),
    VACATED: NodeInfo.capacity_without_unqueued,
}
_MAX_SHAPES = 50_000
"""A view keeps the counts of so many shapes. Past that it starts again."""


@dataclass(slots=True)
class _View:
    index: FreeIndex
    log: list[int]
    seen: int
    """How much of the log the index has caught up with."""
    rooms: dict[PodShape, DomainCapacity] = field(default_factory=dict)


class TopologyTree(DomainTree):
    def __init__(
        self, flavor: str, levels: tuple[str, ...], nodes: Iterable[NodeInfo], limited: Collection[NodeInfo]
    ) -> None:
        super().__init__(levels, nodes)
        self.flavor = flavor
        self._limited = limited
        self._columns: dict[str, int] = {}
        """The resources that some pod has asked for, each with its position in the indexes."""
        self.stopping_gone = False
        """Whether the answers leave out the workloads that are being evicted. `StoppingWorkloads.gone` sets this."""
        self._views: tuple[dict[NodeView, _View], ...] = {}, {}
        """By `stopping_gone`."""
        self._gauges: WeakValueDictionary[tuple[PodShape, int], Gauge] = WeakValueDictionary()
        self._changed: list[int] = []
        self._changed_before: list[int] = []
        """The log before this one."""
        self._changes_before = 0
        """The length of all earlier logs."""
        self._capacity_changed: list[int] = []
        """The part of the changes that shows in the views without workloads."""
        self._longest_log = 4 * len(self.nodes) + 1024
        for leaf, node in enumerate(self.nodes):
            node.trees[self] = leaf

    def close(self) -> None:
        for node in self.nodes:
            del node.trees[self]
            node.memo.clear()

    def gauge(self, shape: PodShape, depth: int) -> Gauge:
        """Reads the most such pods that fit in one domain of that depth."""
        return self._gauges.setdefault((shape, depth), Gauge(self.flavor, partial(self._most, shape, depth)))

    def _most(self, shape: PodShape, depth: int, view: NodeView) -> int:
        return self.room(shape, view).most(depth)

    def room(self, shape: PodShape, view: NodeView) -> DomainCapacity:
        """How many such pods fit in each domain. The answers hold until a node changes."""
        known = self._views[self.stopping_gone].get(view)
        if known is None or (room := known.rooms.get(shape)) is None:
            return self._new_room(shape, view)
        if known.seen < len(known.log):
            _catch_up(known)
        if room.seen < len(known.index.changes):
            room.refresh()
        return room

    def rooms(self) -> list[tuple[PodShape, NodeView]]:
        """The counts that are kept."""
        return [(shape, view) for view, known in self._views[self.stopping_gone].items() for shape in known.rooms]

    def touch(self, leaf: int, capacity_changed: bool = False) -> None:
        self._changed.append(leaf)
        if capacity_changed:
            self._capacity_changed.append(leaf)
        if len(self._changed) > self._longest_log:
            self._start_new_log()

    @property
    def changes(self) -> int:
        """How many changes have ever been logged."""
        return self._changes_before + len(self._changed)

    def changed_since(self, changes: int) -> set[int] | None:
        """The leaves that have changed since there were so many `changes`. None if that is too long ago to tell."""
        start = changes - self._changes_before
        if start >= 0:
            return set(self._changed[start:])
        return {*self._changed_before[start:], *self._changed} if -start <= len(self._changed_before) else None

    def taints_changed(self) -> None:
        super().taints_changed()
        for views in self._views:
            for known in views.values():
                known.rooms = {}

    def _new_room(self, shape: PodShape, view: NodeView) -> DomainCapacity:
        for resource, _ in shape.amounts:
            if resource not in self._columns:
                self._columns[resource], self._views = len(self._columns), ({}, {})
        known, needs = self._view(view), [(self._columns[name], amount) for name, amount in shape.amounts]
        if len(known.rooms) > _MAX_SHAPES:
            known.rooms = {}
        room = known.rooms[shape] = DomainCapacity(self, shape, known.index, needs)
        return room

    def _view(self, view: NodeView) -> _View:
        views = self._views[self.stopping_gone]
        if view not in views:
            read = partial(NodeInfo.free_under, view=view, stopping_gone=self.stopping_gone)
            if view <= CURRENT:
                read_all = read if view == CURRENT and self.stopping_gone else _READERS[view]
                index = FreeIndex(self.nodes, tuple(self._columns), read_all)
            else:  # A view with limits differs from the current one only on the nodes that have a limit.
                index = self._view(CURRENT).index.copy(read)
                index.update(node.trees[self] for node in self._limited if self in node.trees)
            log = self._capacity_changed if view < CURRENT else self._changed
            views[view] = _View(index, log, len(log))
        _catch_up(views[view])
        return views[view]

    def _start_new_log(self) -> None:
        """Limits and evictions come and go, so their views are dropped if nobody has used them during a whole log."""
        self._views = tuple(
            {view: known for view, known in views.items() if known.seen or view < CURRENT or not (view or later)}
            for later, views in enumerate(self._views)
        )
        for known in (known for views in self._views for known in views.values()):
            _catch_up(known)
            known.seen = 0
            if len(known.index.changes) > self._longest_log:
                known.index.changes, known.rooms = [], {}
        self._changes_before, self._changed_before = self.changes, list(self._changed)
        self._changed.clear()
        self._capacity_changed.clear()


def _catch_up(view: _View) -> None:
    view.index.update(set(view.log[view.seen :]))
    view.seen = len(view.log)
