"""The terms on which held and reserved room is lent, and taking it back.

A job that is backfilled on its own word, or as one that takes turns, is due back at a time fixed when it starts.
From then on a held job may evict it, whatever the ClusterQueue allows. A job that vez backfilled on its own prediction
has promised nothing, and is never evicted for that.
"""

import math
from collections.abc import Iterable, Iterator

from vez.engine.cache.workload import WorkloadInfo
from vez.engine.framework import Interrupter, PreviousRun
from vez.engine.plugins.base import BasePlugin, Handle
from vez.engine.plugins.holds.calendar import ReservationCalendar
from vez.engine.plugins.holds.expected_ends import ExpectedEnds
from vez.engine.plugins.holds.hold import BackfillHold
from vez.engine.plugins.pauses import Pauses
from vez.engine.preemption.search import Victims
from vez.engine.types.states import State

_GRACE_SECONDS = 1800.0
_OVERRUN = 1.25
"""A job may overrun the promised start by the grace, and its own word by this factor, as honest jobs do."""
_LOOK_AGAIN = 60.0


class Loans(BasePlugin, Interrupter):
    def __init__(self, handle: Handle, ends: ExpectedEnds, calendar: ReservationCalendar, pauses: Pauses) -> None:
        super().__init__(handle)
        self.recalled: dict[str, float] = {}
        """The loans from before a restart, until their jobs are found running."""
        self._ends = ends
        self._calendar = calendar
        self._pauses = pauses
        self._in_turns: dict[WorkloadInfo, None] = {}
        """The borrowers that take turns. Unlike a job's word, their loans end with the holds."""
        self._ready: dict[WorkloadInfo, None] = {}
        """The held jobs that wait only for loans."""
        self._takers = 0
        """How many running jobs are marked interruptible."""
        self._looked: tuple[float, int] = (-math.inf, 0)
        """When the Reservations were last looked at, and the calendar's `demands` by then."""

    def lend(self, workload: WorkloadInfo, promised: float) -> None:
        """The workload has just been backfilled into a hold."""
        self._ends.lend(workload, promised)
        estimate, due = self._ends.estimates[workload], workload.admitted_at + workload.turn
        if due <= promised:
            self._in_turns[workload] = None
        elif estimate.stated:
            due = max(promised + _GRACE_SECONDS, workload.admitted_at + _OVERRUN * estimate.bound)
        else:
            return
        if due < self._ends.due_back.get(workload, math.inf):
            self._ends.set_due_back(workload, due)

    def follow(self, holds: Iterable[BackfillHold]) -> None:
        """The holds have new plans."""
        holds, now = list(holds), self.cache.now
        for workload in [w for w in self._in_turns if not any(hold.plan.touches(w.allocation) for hold in holds)]:
            del self._in_turns[workload]
            self._ends.set_due_back(workload, None)
        self._ready = {hold.workload: None for hold in holds if hold.plan.start <= now and self._ends.due_back}

    def started(self, workload: WorkloadInfo, previous: PreviousRun | None) -> None:
        self._takers += workload.spec.timing.interruptible
        if due := self.recalled.pop(workload.key, None):
            self._ends.set_due_back(workload, due)
        if workload in self._ends.due_back and workload.spec.timing.interruptible:
            self._in_turns[workload] = None

    def stopped(self, workload: WorkloadInfo) -> None:
        self._takers -= workload.spec.timing.interruptible
        self._in_turns.pop(workload, None)

    def records(self) -> dict[str, float]:
        return {workload.key: due for workload, due in self._ends.due_back.items()}

    def due_at(self) -> float:
        if self._ready:
            return 0.0
        if not (self._takers and self._calendar.coming):
            return math.inf
        looked, demands = self._looked
        if demands != self._calendar.demands:
            return 0.0
        times = (each.wanted_from for each in self._calendar.coming)
        return min(at if at > looked else looked + _LOOK_AGAIN for at in times)

    def interruptions(self) -> Iterator[tuple[WorkloadInfo, Victims]]:
        now = self.cache.now
        while self._ready:
            del self._ready[holder := next(iter(self._ready))]
            due = (each for each, at in self._ends.due_back.items() if at <= now and each.priority <= holder.priority)
            yield from _recall(holder, due)
        if self.due_at() > now:
            return
        for reservation in [each for each in self._calendar.coming if each.wanted_from <= now]:
            if owners := self._calendar.first_owners(reservation):
                borrowers = reservation.borrowers()
                for owner in owners:
                    yield from _recall(owner, borrowers)
            elif not self._pauses.widest:
                for workload in list(reservation.in_the_way()):
                    self.store.evict(workload, "ReservationBegins")
        self._looked = now, self._calendar.demands


def _recall(lender: WorkloadInfo, borrowers: Iterable[WorkloadInfo]) -> Iterator[tuple[WorkloadInfo, Victims]]:
    """Jobs that save their work go first, and then those that started last."""
    running = [each for each in borrowers if each.state is State.ADMITTED]
    if running and lender.state is State.PENDING:
        running.sort(key=lambda each: (not each.spec.timing.interruptible, -each.admission_order))
        yield lender, dict.fromkeys(running, "Recalled")
