"""Decides who has a hold, keeps the plans current, and tells the cycle what each job may use."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager
from heapq import nsmallest

from vez.engine.agenda import Agenda
from vez.engine.nodes import Fleet
from vez.engine.nomination import Nominator
from vez.engine.policy.endings import Endings
from vez.engine.policy.holds import Hold, honouring
from vez.engine.policy.plans import Plan, Planning
from vez.engine.policy.rules import Rules
from vez.engine.queues import ClusterQueue
from vez.engine.waiting import Shape
from vez.engine.workload import Booking, Workload
from vez.engine.policy.tune import T

_REST_PER_EFFORT = 0.00005
"""The seconds for which plans stand, for each step that they took, so that planning never crowds out admission."""


class Planner:
    def __init__(self, fleet: Fleet, agenda: Agenda, nominator: Nominator) -> None:
        self.holds: dict[Workload, Hold] = {}
        """In the order in which they were planned, each around those before it."""
        self.lapsed: dict[Workload, float] = {}
        """Whose hold left too much idle, and until when it goes without."""
        self.endings = Endings()
        self._fleet = fleet
        self._agenda = agenda
        self._nominator = nominator
        self._waiting: dict[Rules, dict[int, dict[Workload, None]]] = {}
        self._priorities: dict[int, int] = {}
        """How many workloads of each priority run or wait."""
        self._holders: list[Workload] = []
        self._choose_at = math.inf
        self._plan_at = math.inf
        self._rest_until = 0.0

    # What happens to workloads

    def queued(self, workload: Workload) -> None:
        self._count(workload, 1)
        if (rules := workload.rules) and rules.spec.holds.enabled:
            self._waiting.setdefault(rules, {}).setdefault(workload.priority, {})[workload] = None
            due = self._agenda.now if self._is_high(workload.priority, rules) else workload.spec.created + rules.hold_after
            self._choose_at = min(self._choose_at, due)

    def dequeued(self, workload: Workload) -> None:
        self._count(workload, -1)
        if (rules := workload.rules) and rules.spec.holds.enabled:
            del self._waiting[rules][workload.priority][workload]
            if not self._waiting[rules][workload.priority]:
                del self._waiting[rules][workload.priority]
            if not self._waiting[rules]:
                del self._waiting[rules]
        self.lapsed.pop(workload, None)
        if workload in self._holders:
            self._holders.remove(workload)
            self._choose_at = self._agenda.now
        if hold := self.holds.get(workload):
            self._drop(hold)

    def started(self, workload: Workload) -> None:
        self._count(workload, 1)
        self.endings.add(workload)
        workload.lent_until = math.inf
        for hold in self.holds.values():
            if not self._backfills(workload, hold):
                hold.concede(workload.booking, self.endings)
                if hold.touches(workload.booking) and not self._binds(hold, workload):
                    self.replan()
            elif hold.touches(workload.booking):
                workload.lent_until = min(workload.lent_until, hold.promised)

    def ended(self, workload: Workload) -> None:
        self._count(workload, -1)
        self.endings.remove(workload)
        booking = workload.booking
        for hold in self.holds.values():
            # The end of a job that the plan waited for changes nothing, unless it was the last to end.
            foreseen = workload.ends < hold.plan.start and hold.touches(booking)
            if not foreseen and (hold.shares_quota(booking) or hold.plan.queue.shares_nodes(booking)):
                hold.recount((seat.node for seat in booking.seats if seat.node.booked), self.endings)
                self.replan()

    def replan(self) -> None:
        """Room has come or gone that the plans did not count on."""
        if self._holders:
            self._plan_at = min(self._plan_at, max(self._agenda.now, self._rest_until))

    def reconsider(self) -> None:
        """The fleet or the configuration has changed, so other jobs may deserve a hold."""
        self.replan()
        if self._waiting:
            self._choose_at = min(self._choose_at, max(self._agenda.now, self._rest_until))

    def _count(self, workload: Workload, sign: int) -> None:
        priorities = self._priorities
        if workload.priority not in priorities and workload.priority < min(priorities, default=0):
            self.reconsider()
        priorities[workload.priority] = priorities.get(workload.priority, 0) + sign
        if not priorities[workload.priority]:
            del priorities[workload.priority]

    # What a workload may use

    def view_of(self, workload: Workload) -> AbstractContextManager[None]:
        return honouring(self._fleet.view, self.in_the_way(workload))

    def in_the_way(self, workload: Workload) -> list[Hold]:
        return [h for h in self._ahead_of(workload) if self._binds(h, workload) and not self._backfills(workload, h)]

    def pick(self, queue: ClusterQueue, shape: Shape) -> Workload:
        """Whom to try for a shape: its first, unless holds keep that one out and would let a shorter one in."""
        first = shape.first()
        if not self.holds or queue.strict:
            return first
        verdicts: dict[int, bool] = {}

        def has_room(workload: Workload) -> bool:
            holds = self.in_the_way(workload)
            view = sum(hold.bit for hold in holds)
            if view not in verdicts:
                with honouring(self._fleet.view, holds):
                    verdicts[view] = self._nominator.least_demand(queue, shape).possible()
            return verdicts[view]

        holders = [each for each in self.holds if each.lane and each.shape is shape]
        if found := next(filter(has_room, (*holders, first)), None):
            return found
        window = max(hold.promised for hold in self.holds.values()) - self._agenda.now
        lanes = shape.lanes.values() if window > 0 and self._nominator.least_demand(queue, shape).possible() else ()
        short = (next((w for w in lane.workloads if w.estimate.bound <= window and has_room(w)), None) for lane in lanes)
        return min(filter(None, short), key=Workload.rank, default=holders[0] if holders else first)

    def _ahead_of(self, workload: Workload) -> Iterator[Hold]:
        for holder, hold in self.holds.items():
            if holder is workload:
                return
            yield hold

    def _binds(self, hold: Hold, workload: Workload) -> bool:
        """A hold yields to higher priorities. Another queue's guaranteed quota goes before a holder that borrows."""
        queue, outranks = workload.local.queue, workload.priority > hold.workload.priority
        if queue is None or queue is hold.plan.queue:
            return not outranks
        guaranteed = queue.within_nominal(workload.spec)
        return not (guaranteed or outranks) if hold.plan.borrows else not (guaranteed and outranks)

    def _backfills(self, workload: Workload, hold: Hold) -> bool:
        rules = hold.workload.rules
        assert rules
        return rules.spec.backfill.enabled and self._agenda.now + workload.estimate.bound <= hold.promised

    # Planning

    @property
    def next_timer(self) -> float:
        return min(self._choose_at, self._plan_at)

    def refresh(self) -> None:
        now = self._agenda.now
        if now >= self._choose_at:
            before = self._holders
            self._choose_holders(now)
            if self._holders != before or len(self.holds) < len(before):
                self._plan_at = now
        if now >= self._plan_at:
            self._plan_all(now)

    def _is_high(self, priority: int, rules: Rules) -> bool:
        least = rules.spec.holds.min_priority
        return priority > min(self._priorities) if least is None else priority >= least

    def _choose_holders(self, now: float) -> None:
        self.lapsed = {workload: until for workload, until in self.lapsed.items() if until > now}
        self._choose_at = min(self.lapsed.values(), default=math.inf)
        self._holders = []
        for rules, levels in self._waiting.items():
            chosen: list[Workload] = []
            for priority in sorted(levels, reverse=True):
                if (places := rules.spec.holds.max - len(chosen)) > 0:
                    chosen += self._most_deserving(levels[priority], places, rules, self._is_high(priority, rules), now)
            self._holders += chosen
        self._holders.sort(key=lambda workload: -workload.priority)

    def _most_deserving(
        self, waiting: dict[Workload, None], places: int, rules: Rules, high: bool, now: float
    ) -> list[Workload]:
        """The longest waits first, once they are long; then, at a high priority, the first in line."""
        holdable: dict[Shape, bool] = {}

        def eligible(workload: Workload) -> bool:
            queue, shape = workload.local.queue, workload.shape
            assert queue
            if shape not in holdable:
                holdable[shape] = self._nominator.least_demand(queue, shape).possible_ever()
            at_head = not queue.strict or (queue.line.head() is shape and shape.first() is workload)
            return holdable[shape] and at_head and workload not in self.lapsed

        cutoff = now - rules.hold_after
        next_up = min((each.spec.created for each in waiting if each.spec.created > cutoff), default=math.inf)
        self._choose_at = min(self._choose_at, max(next_up + rules.hold_after, now + 1))
        old = (each for each in waiting if each.spec.created <= cutoff and eligible(each))
        chosen = nsmallest(min(places, T("aged", 1)), old, key=lambda each: (each.spec.created, each.arrival))
        others = (each for each in waiting if each not in chosen and eligible(each)) if high else ()
        return chosen + nsmallest(places - len(chosen), others, key=Workload.rank)

    def _plan_all(self, now: float) -> None:
        for hold in list(self.holds.values()):
            if hold.workload not in self._holders:
                self._drop(hold)
        self.endings.extend_overdue(now)
        planning = Planning(self.endings, now)
        for workload in self._holders:
            assert workload.local.queue
            demand = self._nominator.least_demand(workload.local.queue, workload.shape)
            if plan := planning.plan(demand, workload.estimate.expected):
                self._hold(workload, plan, now)
            elif workload in self.holds:
                self._drop(self.holds[workload])

        holds = self.holds.values()
        self._rest_until = now + _REST_PER_EFFORT * sum(hold.plan.effort for hold in holds)
        self._plan_at = min((self._review_at(hold, now) for hold in holds), default=math.inf)

    def _hold(self, workload: Workload, plan: Plan, now: float) -> None:
        bits = sum(hold.bit for hold in self.holds.values())
        hold = self.holds.pop(workload, None) or Hold(workload, Plan(plan.queue, now), ~bits & (bits + 1), now, now)
        self.holds[workload] = hold
        hold.count_idle(plan, now)
        hold.promised = min(hold.promised, plan.start)
        if T("renew", 0) and hold.promised <= now:
            hold.promised = now + min(plan.start - now, T("renew", 0))
        self._agenda.offer(plan.queue, hold.follow(plan, self.endings))
        assert workload.rules
        if hold.idle >= workload.size * workload.rules.max_idle:
            self.lapsed[workload] = now + max(workload.rules.max_idle, 1.0)
            self._choose_at = now
            self._drop(hold)

    def _review_at(self, hold: Hold, now: float) -> float:
        """When a blocker falls overdue, and before the hold can have left more idle than it may."""
        rules = hold.workload.rules
        assert rules
        overdue = hold.plan.start if hold.plan.start > now else math.inf
        return max(now + 1, min(overdue, now + rules.max_idle - hold.idle / hold.workload.size))

    def _drop(self, hold: Hold) -> None:
        hold.withdraw()
        del self.holds[hold.workload]
        self._agenda.offer(hold.plan.queue, hold.plan.nodes)
        self._plan_at = self._agenda.now
