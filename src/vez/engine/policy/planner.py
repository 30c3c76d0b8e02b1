"""Keeps the holds and their plans current, and tells the cycle what each job may use."""

from __future__ import annotations

import math
from collections.abc import Iterable
from contextlib import AbstractContextManager
from itertools import takewhile

from vez.engine.agenda import Agenda
from vez.engine.gauges import Gauge
from vez.engine.nodes import View
from vez.engine.nomination import Nominator
from vez.engine.policy.budget import Budget
from vez.engine.policy.endings import Endings
from vez.engine.policy.holders import Holders
from vez.engine.policy.holds import Hold, honouring
from vez.engine.policy.plans import Plan, Planning
from vez.engine.queues import ClusterQueue
from vez.engine.quota import QuotaNode
from vez.engine.spec import HoldRecord
from vez.engine.waiting import Shape
from vez.engine.workload import Workload


class Planner:
    def __init__(self, view: View, agenda: Agenda, nominator: Nominator) -> None:
        self.holds: dict[Workload, Hold] = {}
        """In the order in which they were planned, each around those before it."""
        self.epoch = 0
        """Changes whenever a hold may have stopped being in the way of some shape."""
        self.holders = Holders(nominator)
        self.endings = Endings()
        self.recalled: dict[str, HoldRecord] = {}
        """Holds from before a restart, until their jobs are planned for again."""
        self._view = view
        self._agenda = agenda
        self._nominator = nominator
        self._chosen: list[Workload] = []
        self._plan_at = math.inf
        self._unplanned: set[Workload] = set()
        """Chosen, and not yet planned for."""
        self._renewals = Budget(most_saved=20_000)
        self._first_plans = Budget(most_saved=200_000)
        """Apart, so that a new hold need not wait for what the old ones have spent."""

    # What happens to workloads

    def queued(self, workload: Workload, queue: ClusterQueue) -> None:
        self.holders.count(workload.priority, 1)
        self.holders.add(workload, queue)

    def dequeued(self, workload: Workload, queue: ClusterQueue) -> None:
        self.holders.count(workload.priority, -1)
        self.holders.remove(workload, queue)
        if hold := self.holds.get(workload):
            self._drop(hold)

    def started(self, workload: Workload) -> None:
        self.holders.count(workload.priority, 1)
        self.endings.add(workload)
        workload.lent_until = math.inf
        for hold in self.holds.values():
            if self._agenda.now + workload.estimate.bound > hold.backfill_until:
                hold.concede(workload.booking, self.endings)
                if hold.touches(workload.booking) and not self._binding([hold], workload, math.inf):
                    self.replan()
            elif hold.touches(workload.booking):
                workload.lent_until = min(workload.lent_until, hold.promised)

    def ended(self, workload: Workload) -> None:
        self.holders.count(workload.priority, -1)
        self.endings.remove(workload)
        self._renewals.earn_a_finish()
        self._first_plans.earn_a_finish()
        booking = workload.booking
        if len(self.holds) < len(self._chosen):
            self.replan()
        for hold in self.holds.values():
            # The end of a job that the plan waited for changes nothing, unless it was the last to end.
            foreseen = workload.ends < hold.plan.start and hold.touches(booking)
            if not foreseen and (hold.shares_quota(booking) or hold.plan.queue.shares_nodes(booking)):
                hold.recount((seat.node for seat in booking.seats if seat.node.booked), self.endings)
                self.replan()

    def replan(self) -> None:
        """Room has come or gone that the plans did not count on."""
        if self._chosen:
            self._plan_at = 0.0

    def reconsider(self) -> None:
        """The fleet or the configuration has changed, so other jobs may deserve a hold."""
        self.holders.reconsider()
        self.replan()

    # What a workload may use

    def view_of(self, workload: Workload) -> AbstractContextManager[None]:
        return honouring(self._view, self.in_the_way(workload))

    def view_under(self, bits: int) -> AbstractContextManager[None]:
        return honouring(self._view, [hold for hold in self.holds.values() if hold.bit & bits])

    def reading(self, gauge: Gauge, bits: int) -> int:
        """As those see it who honour the holds with these bits."""
        if isinstance(gauge.owner, QuotaNode):
            with self.view_under(bits):
                return gauge.read()
        self._view.honoured = bits
        reading, self._view.honoured = gauge.read(), 0
        return reading

    def in_the_way(self, workload: Workload) -> list[Hold]:
        ahead = takewhile(lambda hold: hold.workload is not workload, self.holds.values())
        return self._binding(ahead, workload, workload.estimate.bound)

    def in_the_way_of_all(self, shape: Shape) -> int:
        """The bits of the holds that keep out every workload of a shape."""
        ahead = takewhile(lambda hold: hold.workload.shape is not shape, self.holds.values())
        return sum(hold.bit for hold in self._binding(ahead, shape.first(), shape.shortest))

    def pick(self, queue: ClusterQueue, shape: Shape) -> Workload:
        """Whom to try for a shape: its first, unless the holds keep that one out and would let a shorter one in."""
        first = shape.first()
        if not self.holds or queue.strict:
            return first
        holders = [each for each in self.holds if each.lane and each.shape is shape]
        demand = self._nominator.least_demand(queue, shape)
        verdicts = {0: demand.possible()}

        def has_room(workload: Workload) -> bool:
            holds = self.in_the_way(workload)
            bits = sum(hold.bit for hold in holds)
            if bits not in verdicts:
                with honouring(self._view, holds):
                    verdicts[bits] = demand.possible()
            return verdicts[bits]

        if verdicts[0]:
            if found := next(filter(has_room, (*holders, first)), None):
                return found
            window = max(hold.backfill_until for hold in self.holds.values()) - self._agenda.now
            lanes = (lane.workloads for lane in shape.lanes.values() if window > 0)
            short = (
                next((each for each in lane if each.estimate.bound <= window and has_room(each)), None)
                for lane in lanes
            )
            if found := min(filter(None, short), key=Workload.rank, default=None):
                return found
            shape.shortest = min(each.estimate.bound for each in shape.workloads()) if window > 0 else shape.shortest
        return holders[0] if holders else first

    def _binding(self, holds: Iterable[Hold], workload: Workload, seconds: float) -> list[Hold]:
        """A hold yields to higher priorities. Another queue's guaranteed quota goes before a holder that borrows."""
        queue, ends, binding = workload.local.queue, self._agenda.now + seconds, []
        guaranteed = None
        for hold in holds:
            outranks = workload.priority > hold.workload.priority
            if ends <= hold.backfill_until:
                continue
            if queue is None or queue is hold.plan.queue or outranks == hold.plan.borrows:
                yields = outranks
            else:
                yields = guaranteed = self._guaranteed(workload, queue) if guaranteed is None else guaranteed
            if not yields:
                binding.append(hold)
        return binding

    def _guaranteed(self, workload: Workload, queue: ClusterQueue) -> bool:
        """Whether it lies within its queue's own quota."""
        if workload.lane:
            return not self._nominator.least_demand(queue, workload.shape).borrows()
        return not queue.borrows_any(workload.booking.quota)

    # Planning

    @property
    def next_timer(self) -> float:
        first_plans = self._first_plans.affordable_at if self._unplanned else math.inf
        return min(self.holders.due, first_plans, max(self._plan_at, self._renewals.affordable_at))

    def refresh(self) -> None:
        now = self._agenda.now
        if now >= self.next_timer:
            before, self._chosen = self._chosen, self.holders.choose(now)
            if self._chosen != before:
                self._unplanned = {each for each in self._chosen if each in self._unplanned or each not in before}
                self.epoch += 1
                self._plan_at = 0.0
            if now >= self._plan_at:
                self._plan(now, renew=now >= self._renewals.affordable_at)

    def _plan(self, now: float, renew: bool) -> None:
        """Unless told to `renew` the plans that there are, only make the first plans."""
        for hold in [hold for hold in self.holds.values() if hold.workload not in self._chosen]:
            self._drop(hold)
        self.endings.extend_overdue(now)
        planning = Planning(self.endings, now)
        for workload in self._chosen:
            if renew or (workload in self._unplanned and now >= self._first_plans.affordable_at):
                self._unplanned.discard(workload)
                if plan := self._draft(planning, workload):
                    self._hold(workload, plan, now)
                elif workload in self.holds:
                    self._drop(self.holds[workload])
            elif workload in self.holds:
                self.holds[workload] = self.holds.pop(workload)
                planning.plans.append(self.holds[workload].plan)
        (self._renewals if renew else self._first_plans).spend(planning.steps, now)
        if renew:
            self._plan_at = min((hold.review_at(now) for hold in self.holds.values()), default=math.inf)

    def _draft(self, planning: Planning, workload: Workload) -> Plan | None:
        queue = workload.local.queue
        assert queue
        # One that may evict has a way out if the room does not come; one that only waited long is in no hurry.
        eager = self.holders.is_high(workload) and queue.spec.preemption.within_cluster_queue == "Never"
        return planning.plan(self._nominator.least_demand(queue, workload.shape), workload.estimate.expected, eager)

    def _hold(self, workload: Workload, plan: Plan, now: float) -> None:
        hold = self.holds.pop(workload, None) or self._new_hold(workload, plan.queue, now)
        self.holds[workload] = hold
        self.epoch += plan.borrows != hold.plan.borrows
        hold.count_idle(plan, now)
        hold.promised = min(hold.promised, plan.start)
        self._agenda.offer(plan.queue, hold.follow(plan, self.endings))
        if hold.idle >= hold.idle_allowed:
            self.holders.lapse(workload, plan.queue, now + max(hold.rules.max_idle, 1.0))
            self._drop(hold)

    def _new_hold(self, workload: Workload, queue: ClusterQueue, now: float) -> Hold:
        assert workload.rules
        self._agenda.freed(queue)
        bits = sum(hold.bit for hold in self.holds.values())
        hold = Hold(
            workload, workload.rules, self._view, Plan(queue, now), bit=~bits & (bits + 1), since=now, counted=now
        )
        if record := self.recalled.pop(workload.key, None):
            hold.since, hold.promised, hold.idle = record.since, record.promised, record.idle_gpu_seconds
        return hold

    def _drop(self, hold: Hold) -> None:
        self.epoch += 1
        hold.withdraw()
        del self.holds[hold.workload]
        self._agenda.offer(hold.plan.queue, hold.plan.nodes)
        self.replan()
