"""Sets aside the equivalence classes that cannot start, and finds those that freed capacity can help.

A nomination is costly, so each class remembers the threshold that it last failed. Most classes are then ruled out by
one comparison with a gauge that is read once a cycle.
"""

from collections.abc import Collection, Hashable

from vez.engine.cache.queues import ClusterQueueInfo
from vez.engine.cache.quota import QuotaNode
from vez.engine.cache.transaction import Transaction
from vez.engine.framework import CapacityLimits
from vez.engine.preemption.search import evicts_above
from vez.engine.queue.pending import EquivalenceClass
from vez.engine.queue.watchlist import Watchlist
from vez.engine.scheduler.context import SchedulerContext
from vez.engine.types.gauges import CURRENT, Gauge, NodeView, Threshold

_SIFTED_AT_ONCE = 32


class _Readings(dict[Gauge, int]):
    """The reading of each gauge in one view, taken when it is first asked for."""

    def __init__(self, limits: CapacityLimits, view: NodeView) -> None:
        self._limits = limits
        self._view = view

    def __missing__(self, gauge: Gauge) -> int:
        if self._view and isinstance(gauge.owner, QuotaNode):
            with Transaction() as trial:
                self._limits.keep_quota(trial, self._view)
                self[gauge] = gauge.read(self._view)
        else:
            self[gauge] = gauge.read(self._view)
        return self[gauge]


class InadmissibleWorkloads:
    def __init__(self, context: SchedulerContext) -> None:
        self._pending = context.pending.queues
        self._nominator = context.nominator
        self._limits = context.plugins.limits
        self._running = context.cache.allocations.running
        self._fair_sharing = bool(context.cache.fair_sharing)
        self._watchlist = Watchlist()
        self._unwatched: list[EquivalenceClass] = []
        """The classes of crowded queues that this cycle has made inadmissible."""
        self.forget_readings()

    def forget_readings(self) -> None:
        """Something may have been allocated or freed since the gauges were read."""
        self._readings: dict[NodeView, _Readings] = {}
        self._limits_memo: dict[Hashable, NodeView] = {}

    def sift(self, queue: ClusterQueueInfo) -> None:
        """Make each active class inadmissible that plainly cannot start.

        This loop runs over every class of a queue at every finish, so it does what it can without a call.
        """
        pending, limits, crowded = self._pending[queue], self._limits, queue.crowded
        if len(pending.active) > _SIFTED_AT_ONCE and pending.is_sorted and self._finds_hopeful_head(queue):
            return
        current, evicts_from = self._in_view(CURRENT), evicts_above(queue, self._running)
        # A class that no longer has to borrow ranks higher in the watchlist, and fewer limits may apply to it.
        borrows_less = pending.quota_returned and (self._fair_sharing or queue.has_own_quota_left())
        rank_rose, version = crowded and borrows_less, limits.version
        recheck_limits = rank_rose or limits.may_have_eased(queue, borrows_less)
        closer_look = crowded or limits.in_force()
        hopeful = []
        for eq_class in pending.active:
            if eq_class.priority > evicts_from:
                if self._nominator.evicting_may_help(eq_class):
                    hopeful.append(eq_class)
                    continue
                pending.needs_sweep |= crowded
            if (last := eq_class.lacked) and current[last[0]] < last[1] and not rank_rose:
                continue
            if (limited := eq_class.lacked_under) and limited[0] == version and not recheck_limits:
                _, view, (gauge, level) = limited
                if self._in_view(view)[gauge] < level:
                    continue
            for threshold in () if closer_look else eq_class.needs:
                if current[threshold[0]] < threshold[1]:
                    eq_class.lacked = threshold
                    break
            else:
                if (eq_class.needs and not closer_look) or not self._falls_short(eq_class):
                    hopeful.append(eq_class)
        pending.quota_returned = False
        pending.deactivate_all_but(hopeful)

    def _finds_hopeful_head(self, queue: ClusterQueueInfo) -> bool:
        """While a fleet fills, most of many classes could start. So first only those at the front are looked at."""
        pending, evicts_from = self._pending[queue], evicts_above(queue, self._running)
        for _ in range(len(pending.active) // _SIFTED_AT_ONCE):
            head = pending.head()
            assert head
            if (head.priority > evicts_from and self._nominator.evicting_may_help(head)) or not self._falls_short(head):
                return True
            pending.needs_sweep |= queue.crowded and head.priority > evicts_from
            del pending.active[head]
        return False

    def add(self, eq_class: EquivalenceClass) -> None:
        self._pending[eq_class.queue].deactivate(eq_class)
        if eq_class.queue.crowded:
            self._unwatched.append(eq_class)

    def watch_new(self) -> None:
        """Now that the cycle's allocations are made, watch for what its inadmissible classes in crowded queues lack."""
        while self._unwatched:
            eq_class = self._unwatched.pop()
            self.forget_readings()
            if not self._falls_short(eq_class) or eq_class.priority > evicts_above(eq_class.queue, self._running):
                self._pending[eq_class.queue].needs_sweep = True

    def best_helped(self, owners: Collection[Hashable], freed: bool) -> ClusterQueueInfo | None:
        """The crowded queue with the first class that the gauges of these owners may now let start."""
        return self._watchlist.pop(owners, freed, lambda gauge, view: self._in_view(view)[gauge])

    def _in_view(self, view: NodeView) -> _Readings:
        if view not in self._readings:
            self._readings[view] = _Readings(self._limits, view)
        return self._readings[view]

    def _falls_short(self, eq_class: EquivalenceClass) -> bool:
        """Whether the class lacks something. If so, note what, and in a crowded queue watch for it."""
        queue, demand, view = eq_class.queue, eq_class.least_demand(), CURRENT
        short = demand.shortfalls(self._in_view(CURRENT))
        eq_class.needs, eq_class.lacked = demand.certain, short[0] if short and len(short) == 1 else None
        limits_matter = short is None and self._limits.in_force()
        borrows = (queue.crowded or limits_matter) and demand.borrows()
        if limits_matter and (view := self._limits.against_class(eq_class, borrows, self._limits_memo)):
            short = demand.shortfalls(self._in_view(view))
        eq_class.lacked_under = (self._limits.version, view, short[0]) if view and short and len(short) == 1 else None
        if short and queue.crowded:
            self._pending[queue].needs_sweep |= bool(view)
            share = queue.share() if borrows and self._fair_sharing else ()
            if (watched_for := (short, view, borrows, share)) != eq_class.watched_for:
                eq_class.watched_for = watched_for
                rank = (borrows, *share, -eq_class.priority, eq_class.first().spec.created)
                self._watchlist.add(eq_class, rank, self._at_source(queue, short, view), view)
        return short is not None

    def _at_source(self, queue: ClusterQueueInfo, thresholds: list[Threshold], view: NodeView) -> list[Threshold]:
        """Quota that is short in a cohort is watched there, once for all the queues below it."""
        watched = [each for each in thresholds if each.gauge.owner is not queue]
        if len(watched) < len(thresholds):
            with Transaction() as trial:
                if view:
                    self._limits.keep_quota(trial, view)
                watched += (at for each in thresholds if each.gauge.owner is queue for at in queue.bottlenecks(*each))
        return watched
