"""Which holds and Reservations apply to a workload, and so whether it may backfill."""

import math
from collections.abc import Callable, Collection, Hashable, Iterable
from itertools import takewhile
from weakref import WeakKeyDictionary

from vez.engine.admission.nomination import Attempt, Nomination
from vez.engine.cache.queues import ClusterQueueInfo
from vez.engine.cache.quota import QuotaNode
from vez.engine.cache.transaction import Transaction
from vez.engine.cache.workload import WorkloadInfo
from vez.engine.demand import Demand
from vez.engine.framework import CapacityLimits, Proceed
from vez.engine.plugins.base import BasePlugin, Handle
from vez.engine.plugins.holds.calendar import ReservationCalendar
from vez.engine.plugins.holds.expected_ends import ExpectedEnds
from vez.engine.plugins.holds.hold import BackfillHold
from vez.engine.plugins.holds.reservation import ReservationInfo, quota_at_peak
from vez.engine.queue.pending import EquivalenceClass
from vez.engine.types import reasons
from vez.engine.types.gauges import CURRENT, NodeView
from vez.engine.types.reasons import Reason
from vez.engine.types.states import State, WorkloadEvent


class HoldAccess(BasePlugin, CapacityLimits):
    def __init__(self, handle: Handle, ends: ExpectedEnds, calendar: ReservationCalendar) -> None:
        super().__init__(handle)
        self.holds: dict[WorkloadInfo, BackfillHold] = {}
        """The holds in the order in which they were planned. `HoldPlanner` keeps them."""
        self.calendar = calendar
        self._nominator = handle.context.nominator
        self._estimates = ends.estimates
        self._due_back = ends.due_back
        self._shortest: WeakKeyDictionary[EquivalenceClass, float] = WeakKeyDictionary()
        """No workload of the class is taken to keep held room for less time than this."""
        self.events.on_workload(self._note_duration, WorkloadEvent.REORDERED)

    def in_force(self) -> bool:
        return bool(self.holds or self.calendar.coming)

    def beneficiaries(self) -> Collection[WorkloadInfo]:
        return self.holds

    def queued(self, workload: WorkloadInfo) -> None:
        self._note_duration(workload)
        if self.in_force():
            # The new workload may be short enough to backfill where the others of its class were not.
            eq_class = self.pending.class_of(workload)
            self.pending.queues[eq_class.queue].activate(eq_class)

    # Which limits apply

    def against(self, workload: WorkloadInfo) -> NodeView:
        if not self.in_force():
            return CURRENT
        return sum(hold.bit for hold in self.holds_against(workload)) + self.reserved_against(workload)

    def holds_against(self, workload: WorkloadInfo) -> list[BackfillHold]:
        """A held job honours only the holds before its own. None stands between an owner and its open Reservation."""
        if any(each.has_room and each.owns(workload) for each in self.calendar.coming):
            return []
        ahead = takewhile(lambda hold: hold.workload is not workload, self.holds.values())
        return self.binding(ahead, workload, self._estimates[workload].occupies)

    def reserved_against(self, workload: WorkloadInfo) -> NodeView:
        return sum(each.bit for each in self._reservations_against(workload))

    def due_back(self, workload: WorkloadInfo) -> float | None:
        return self._due_back.get(workload)

    def against_reclaim(self, workload: WorkloadInfo, claimant: bool) -> NodeView:
        """The limits that still apply when a job takes back its queue's quota, or has had its victims stopped.

        A hold for a job that would itself borrow gives way, unless that job has a higher priority.
        """
        holds = [] if claimant else self.holds_against(workload)
        firm = (hold for hold in holds if not hold.plan.borrows or hold.workload.priority > workload.priority)
        return sum(hold.bit for hold in firm) + self.reserved_against(workload)

    def against_class(self, eq_class: EquivalenceClass, borrows: bool, memo: dict[Hashable, NodeView]) -> NodeView:
        """The answer is the same for most classes that have the same queue, priority, shortest job and borrowing."""
        queue, shortest = eq_class.queue, self._shortest.get(eq_class, math.inf)
        owns_reservation, own_holds = self.calendar.owner_waits_in(eq_class), self._holds_in(eq_class)
        usual = not (owns_reservation or own_holds or self._depends_on_cohort(queue))
        takes_turns = bool(self.calendar.coming) and eq_class in self.calendar.lends_to
        key = (queue, eq_class.priority, shortest, borrows, takes_turns)
        if usual and key in memo:
            return memo[key]
        coming, holds = [each for each in self.calendar.coming if not (takes_turns and each.lends)], []
        if owns_reservation:
            coming = [each for each in coming if each.queue is not queue]
        else:
            ahead = takewhile(lambda hold: hold not in own_holds, self.holds.values())
            holds = self.binding(ahead, eq_class.first(), shortest)
        view = sum(each.bit for each in coming if self.cache.now + min(shortest, each.drain) > each.window.start)
        view += sum(hold.bit for hold in holds)
        return memo.setdefault(key, view) if usual else view

    def may_have_eased(self, queue: ClusterQueueInfo, borrows_less: bool) -> bool:
        others_hold = borrows_less and any(hold.plan.queue is not queue for hold in self.holds.values())
        return others_hold or self._depends_on_cohort(queue)

    def binding(self, holds: Iterable[BackfillHold], workload: WorkloadInfo, seconds: float) -> list[BackfillHold]:
        """The holds that the workload would run into if it ran that long, and that do not yield to it."""
        ends = self.cache.now + seconds
        return [hold for hold in holds if ends > hold.backfill_until and not self._yields(hold, workload)]

    def within_own_quota(self, workload: WorkloadInfo, queue: ClusterQueueInfo) -> bool:
        if workload.holds_quota:
            return not queue.borrows_any(workload.allocation.quota)
        return not self.pending.least_demand(workload).borrows()

    def keep_quota(self, trial: Transaction, view: NodeView) -> None:
        for node, kept in quota_at_peak([each for each in self.calendar.coming if each.bit & view]):
            trial.charge(node, kept)
        for hold in self.holds.values():
            if hold.bit & view:
                trial.charge(hold.plan.queue, hold.kept_quota())

    # The turn of a class

    def pick(self, eq_class: EquivalenceClass) -> WorkloadInfo:
        """A held job has its class's turn, and else the first. If limits keep those out, a shorter one may backfill."""
        first = eq_class.first()
        if not self.in_force() or eq_class.queue.strict:
            return first
        held, demand = [hold.workload for hold in self._holds_in(eq_class)], eq_class.least_demand()
        fits_in = {CURRENT: demand.may_fit()}

        def has_room(workload: WorkloadInfo) -> bool:
            if (view := self.against(workload)) not in fits_in:
                fits_in[view] = self._may_fit(demand, view)
            return fits_in[view]

        if fits_in[CURRENT]:
            if found := next(filter(has_room, (*held, first)), None):
                return found
            if (gap := self._longest_gap()) > 0:
                short = (
                    next(
                        (each for _, each in lane.entries if self._estimates[each].occupies <= gap and has_room(each)),
                        None,
                    )
                    for lane in eq_class.lanes.values()
                )
                if found := min(filter(None, short), key=self.pending.rank_of, default=None):
                    return found
                self._shortest[eq_class] = min(self._estimates[each].occupies for each in eq_class.workloads())
        return held[0] if held else first

    def nominate(self, attempt: Attempt, proceed: Proceed) -> Nomination:
        """The owner of an open Reservation first tries the reserved nodes alone."""
        for each in self.calendar.coming:
            if each.open and not each.floats and each.owns(attempt.workload):
                view = attempt.view | each.outside_bit
                with Transaction() as trial:
                    self.keep_quota(trial, view)
                    nomination = self._nominator.nominate(attempt._replace(view=view, victim_rules=None))
                return nomination if nomination.allocation else proceed(attempt)
        return proceed(attempt)

    def explain(self, workload: WorkloadInfo, usual: Callable[[], Reason]) -> Reason | None:
        """Name the first Reservation that, with those that start before it, leaves too little for the workload."""
        demand, view = self.pending.least_demand(workload), CURRENT
        for each in self._reservations_against(workload) if self.calendar.coming and demand.may_fit() else ():
            view |= each.bit
            if not self._may_fit(demand, view):
                return reasons.Reserved(each.name, *each.window, each.open, self._estimates[workload].bound < math.inf)
        return None

    def _may_fit(self, demand: Demand, view: NodeView) -> bool:
        with Transaction() as trial:
            self.keep_quota(trial, view)
            return demand.may_fit(view)

    def _note_duration(self, workload: WorkloadInfo) -> None:
        eq_class, seconds = self.pending.class_of(workload), self._estimates[workload].occupies
        if seconds < self._shortest.get(eq_class, math.inf):
            self._shortest[eq_class], eq_class.lacked_under = seconds, None
        if workload.spec.timing.interruptible and eq_class not in self.calendar.lends_to:
            self.calendar.lends_to.add(eq_class)
            eq_class.lacked_under = None

    def _holds_in(self, eq_class: EquivalenceClass) -> list[BackfillHold]:
        class_of = self.pending.class_of
        return [hold for w, hold in self.holds.items() if w.state is State.PENDING and class_of(w) is eq_class]

    def _reservations_against(self, workload: WorkloadInfo) -> list[ReservationInfo]:
        return [each for each in self.calendar.coming if each.binds(workload, self.cache.now)]

    def _longest_gap(self) -> float:
        """A longer job than this can backfill nowhere, so it has no better chance than the first of its class."""
        if self.calendar.coming:
            return math.inf
        return max(hold.backfill_until for hold in self.holds.values()) - self.cache.now

    def _depends_on_cohort(self, queue: ClusterQueueInfo) -> bool:
        """Whether the quota of a cohort above the queue may let its jobs pass a hold."""
        return bool(queue.parent and queue.parent.parent) and any(
            hold.plan.queue.parent is not queue.parent for hold in self.holds.values()
        )

    def _yields(self, hold: BackfillHold, workload: WorkloadInfo) -> bool:
        """A job within its own quota passes another queue's hold, unless the held job has its own quota free too.

        Within one queue, between two such owners, and between two borrowers, the higher priority goes first.
        """
        queue, plan, outranks = workload.local.queue, hold.plan, workload.priority > hold.workload.priority
        if queue is None or queue is plan.queue or (plan.borrows if outranks else plan.only_lacks_nodes):
            return outranks
        if self.within_own_quota(workload, queue):
            return True
        # Against the queues outside a cohort, that cohort's quota counts as its queues' own.
        cohorts = takewhile(lambda node: node.parent and node not in plan.queue.lineage(), queue.lineage())
        return any(self._within_cohort(workload, queue, cohort) for cohort in cohorts if cohort is not queue)

    def _within_cohort(self, workload: WorkloadInfo, queue: ClusterQueueInfo, cohort: QuotaNode) -> bool:
        if workload.holds_quota:
            return not cohort.borrows_any(workload.allocation.quota)
        return all(
            any(
                all(queue.lender(key, amount).height <= cohort.height for key, amount in option.quota.items())
                for option in need.options
            )
            for need in self.pending.least_demand(workload).needs
        )
