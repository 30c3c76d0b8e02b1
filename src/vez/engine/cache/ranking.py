"""Sorted lists that follow changes, and a merge that opens only the lists that it gets to."""

from bisect import bisect_left, insort
from collections.abc import Callable, Hashable, Iterable, Iterator
from heapq import heappop, heappush
from typing import Generic, TypeVar

from vez.engine.cache.queues import Rank

_Item = TypeVar("_Item", bound=Hashable)

FIRST: Rank = ()
"""Sorts before every other rank."""


class Ranking(Generic[_Item]):
    """Items in the order of their ranks. An item whose rank is None is left out, and ties need items that compare."""

    def __init__(self, items: Iterable[_Item], rank: Callable[[_Item], Rank | None]) -> None:
        self._rank = rank
        self._ranks = {item: found for item in items if (found := rank(item)) is not None}
        self._entries = sorted(zip(self._ranks.values(), self._ranks, strict=True))
        self._unranked: dict[_Item, None] = {}

    def update(self, item: _Item) -> None:
        """The item is new, or its rank may have changed. It is ranked when somebody next looks."""
        self.discard(item)
        self._unranked[item] = None

    def discard(self, item: _Item) -> None:
        self._unranked.pop(item, None)
        if item in self._ranks:
            del self._entries[bisect_left(self._entries, (self._ranks.pop(item), item))]

    def entries(self) -> list[tuple[Rank, _Item]]:
        while self._unranked:
            item, _ = self._unranked.popitem()
            if (rank := self._rank(item)) is not None:
                self._ranks[item] = rank
                insort(self._entries, (rank, item))
        return self._entries


def merge_lazily(streams: Iterable[tuple[Rank, Iterator[tuple[Rank, _Item]]]]) -> Iterator[tuple[Rank, _Item]]:
    """Merge sorted streams without ties. Each comes after a rank, in ascending order, and is opened only there."""
    heap: list[tuple[tuple[Rank, _Item], Iterator[tuple[Rank, _Item]]]] = []

    def advance(stream: Iterator[tuple[Rank, _Item]]) -> None:
        if entry := next(stream, None):
            heappush(heap, (entry, stream))

    def take(before: Rank | None) -> Iterator[tuple[Rank, _Item]]:
        while heap and (before is None or heap[0][0][0] < before):
            entry, stream = heappop(heap)
            yield entry
            advance(stream)

    for rank, stream in streams:
        yield from take(before=rank)
        advance(stream)
    yield from take(before=None)
