"""The workloads that could be preempted: those that are admitted, and not yet being evicted."""

from collections.abc import Iterable, Iterator
from itertools import compress
from operator import attrgetter, ne

from vez.engine.cache.nodes import NodeInfo
from vez.engine.cache.queues import LocalQueueInfo, Rank
from vez.engine.cache.victims import ByQueue, Order, VictimRankings, kueue_rank
from vez.engine.cache.workload import WorkloadInfo

_FEW_OF = 8
"""Up to one in so many workloads are moved within their rankings. For more, the rankings are built again."""


class _ByUsage:
    """Kueue's order under Admission Fair Sharing: first the workloads of the LocalQueue with the most past usage."""

    def __init__(self) -> None:
        self.scores: dict[LocalQueueInfo, float] = {}
        """The past usage that the workloads were ranked by."""

    def __call__(self, workload: WorkloadInfo) -> Rank:
        score = self.scores[workload.local] = workload.local.score
        return -score, *kueue_rank(workload)

    def take_outdated(self) -> list[LocalQueueInfo]:
        scores = self.scores
        outdated = list(compress(scores, map(ne, scores.values(), map(attrgetter("score"), scores))))
        for local in outdated:
            del scores[local]
        return outdated


class RunningWorkloads:
    def __init__(self, workloads: Iterable[WorkloadInfo] = ()) -> None:
        self.by_queue: ByQueue = {}
        self.by_key: dict[str, WorkloadInfo] = {}
        self._rankings: dict[tuple[type, frozenset[str]], VictimRankings] = {}
        """For each kind of order and each set of flavors, those in the order that was last asked for."""
        self._by_usage = _ByUsage()
        for workload in workloads:
            self.add(workload)

    def add(self, workload: WorkloadInfo) -> None:
        self.by_key[workload.key] = workload
        self.by_queue.setdefault(workload.allocation.queue, {}).setdefault(workload.priority, {})[workload] = None
        for rankings in self._rankings.values():
            rankings.follow(workload)

    def remove(self, workload: WorkloadInfo) -> None:
        queue, priority = workload.allocation.queue, workload.priority
        levels = self.by_queue[queue]
        del levels[priority][workload], self.by_key[workload.key]
        if not levels[priority]:
            del levels[priority]
        if not levels:
            del self.by_queue[queue]
        for rankings in self._rankings.values():
            rankings.follow(workload)

    def regroup(self) -> None:
        """The cohorts may have other children now, and queues and flavors may be gone."""
        self._rankings, self._by_usage = {}, _ByUsage()

    def on(self, node: NodeInfo) -> Iterator[WorkloadInfo]:
        return filter(None, map(self.by_key.get, node.allocated))

    def rankings(self, flavors: frozenset[str], order: Order) -> VictimRankings:
        """Those of the workloads that use any of the flavors."""
        known = self._rankings.get((type(order), flavors))
        if known is None or known.order is not order:
            known = self._rankings[type(order), flavors] = VictimRankings(self.by_queue, self.on, flavors, order)
        return known

    def by_usage(self, flavors: frozenset[str]) -> VictimRankings:
        """The `rankings` in the order of past usage, as that is now."""
        outdated = self._by_usage.take_outdated()
        if sum(local.reserving for local in outdated) * _FEW_OF > len(self.by_key):
            self._by_usage = _ByUsage()
        elif outdated:
            moved = [each for local in outdated for each in map(self.by_key.get, local.workloads) if each]
            for rankings in self._rankings.values():
                for workload in moved if rankings.order is self._by_usage else ():
                    rankings.follow(workload)
            for workload in moved:
                for each in workload.allocation.nodes:
                    each.node.touch()
        return self.rankings(flavors, self._by_usage)
