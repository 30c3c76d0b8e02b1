"""The admission cycle, and the claims that keep freed room for whoever freed it."""

from __future__ import annotations

import math

from vez.engine.admission import turns
from vez.engine.admission.nomination import Nomination, Nominator
from vez.engine.admission.pauses import Pauses
from vez.engine.holds.planner import Planner
from vez.engine.policy.tracker import Tracker
from vez.engine.preemption.cheap import CheapPreemption
from vez.engine.preemption.inputs import inputs_of
from vez.engine.queues.cluster_queue import ClusterQueue
from vez.engine.spec import Admit, Decision, Evict, EvictionReason, Preemption
from vez.engine.waiting.agenda import Agenda
from vez.engine.waiting.line import Shape
from vez.engine.waiting.parking import Parking
from vez.engine.workloads.ledger import Ledger
from vez.engine.workloads.workload import Booking, State, Workload, lifted


class Scheduler:
    def __init__(
        self, ledger: Ledger, agenda: Agenda, nominator: Nominator, planner: Planner, tracker: Tracker, pauses: Pauses
    ) -> None:
        self._pauses = pauses
        self._planner = planner
        self._tracker = tracker
        self._parking = Parking(nominator, planner)
        self._parked: list[tuple[ClusterQueue, Shape]] = []
        self.decisions: list[Decision] = []
        self.claimants: dict[Workload, None] = {}
        self.due: dict[Workload, None] = {}
        """Preemptors whose turn comes before any queue's, since their victims have left."""
        self._ledger = ledger
        self._agenda = agenda
        self._nominator = nominator
        self._in_turn = turns.by_share if nominator.strategies else turns.by_priority

    def cycle(self) -> None:
        """Give the head of each queue one try."""
        if self._pauses.blocking:
            self._planner.refresh()
            return
        if self.due:
            self._serve_claimant(next(iter(self.due)))
            return

        self._planner.refresh()
        self._parking.reset()
        queues = self._agenda.take(self._parking.foremost)
        heads = self._heads(queues)
        # As in Kueue, a queue's next head is already chosen when the charge for its last admission counts.
        for queue in self._ledger.post_charges():
            self._agenda.stir(queue)
        hopeless = {queue for queue, workload in heads if self._nominator.hopeless(queue, workload.shape)}
        nominations = []
        for queue, workload in heads:
            # A blocked head is only worth a nomination for what it reserves against the others.
            if queue in hopeless and (len(hopeless) == len(heads) or not queue.reserves):
                self._pass_over(queue, workload.shape)
            else:
                nominations.append(self._nominate(workload, queue))
        self._serve(nominations)
        while self._parked:
            self._parking.note_parked(*self._parked.pop())
        self._agenda.rest(queues)

    def _heads(self, queues: list[ClusterQueue]) -> list[tuple[ClusterQueue, Workload]]:
        queues = [queue for queue in queues if not (queue.claimants and queue.strict)]
        in_step = self._in_step([queue for queue in queues if not queue.crowded])
        for queue in queues:
            if not queue.strict and (queue.crowded or not in_step):
                self._parking.sift(queue)
        return [(queue, self._planner.access.pick(queue, head)) for queue in queues if (head := queue.line.head())]

    def _in_step(self, queues: list[ClusterQueue]) -> bool:
        """Whether blocked shapes must each have a cycle of their own, since that decides who of the others is first."""
        if len(queues) < 2:
            return bool(self._ledger.charged)
        return any(q.strict or not self._nominator.hopeless(q, shape) for q in queues for shape in q.line.awake)

    def _serve(self, nominations: list[Nomination]) -> None:
        hopefuls = sum(nomination.booking is not None for nomination in nominations)
        reserved: list[Booking] = []
        for nomination in self._in_turn(nominations):
            if nomination.booking:
                hopefuls -= 1
                self._try(nomination, contended=len(nominations) > 1, reserved=bool(reserved))
                continue
            if hopefuls and nomination.reserves:
                reserved.append(_reservation(nomination))
                reserved[-1].put()
            self._pass_over(nomination.queue, nomination.workload.shape)
        for booking in reserved:
            booking.lift()

    def _pass_over(self, queue: ClusterQueue, shape: Shape) -> None:
        if queue.strict:
            shape.scan.finish()
        else:
            queue.line.park(shape)
            self._parked.append((queue, shape))
            self._agenda.stir(queue)

    def _nominate(self, workload: Workload, queue: ClusterQueue, claimant: bool = False) -> Nomination:
        """Its best way to start, around the holds that it must honour, and evicting only where that is worth it."""
        rules, now = workload.rules, self._agenda.now
        cheap = self._nominator.cheap = CheapPreemption(rules, now) if rules and rules.spec.preemption.enabled else None
        access = self._planner.access
        if own_nodes := access.own_nodes(workload):
            with access.view_under(own_nodes | access.against(workload)):
                nomination = self._nominator.nominate(workload, queue, evict=False)
            if nomination.booking:
                return nomination
        with access.view_of(workload):
            nomination = self._nominate_around_leaving(workload, queue, claimant)
            promised = self._planner.holds[workload].promised if workload in self._planner.holds else math.inf
            if cheap and nomination.victims and not cheap.approves(workload, nomination.victims, promised):
                nomination = self._nominator.nominate(workload, queue, evict=False)
            workload.shape.evicts_at = self._pauses.evicts_at(nomination, now)
            if workload.shape.evicts_at > now:
                self._agenda.remind(queue, workload.shape.evicts_at)
                nomination = self._nominator.nominate(workload, queue, evict=False)
        workload.shape.sparing = bool(cheap and cheap.retry < math.inf)
        if cheap and not nomination.booking:
            self._agenda.remind(queue, max(cheap.retry, now + 1))
        return nomination

    def _nominate_around_leaving(self, workload: Workload, queue: ClusterQueue, claimant: bool) -> Nomination:
        """Plan as if those who are leaving had left, so that nobody is evicted for room that is coming anyway."""
        if not self._ledger.leaving:
            return self._nominator.nominate(workload, queue)
        with lifted(self._leaving_near(queue)):
            nomination = self._nominator.nominate(workload, queue)
        if nomination.booking and not nomination.victims and not nomination.booking.fits():
            at_once = self._nominator.nominate(workload, queue, evict=False)
            if at_once.booking or not claimant:
                return at_once
            nomination.deferred = True
        return nomination

    def _leaving_near(self, queue: ClusterQueue) -> list[Workload]:
        return [
            workload
            for workload in self._ledger.leaving
            if workload.booking.queue.root is queue.root or queue.shares_nodes(workload.booking)
        ]

    def _try(self, nomination: Nomination, contended: bool, reserved: bool) -> None:
        """Carry a nomination out, unless an earlier head of this cycle took its room, its victims or its chance."""
        workload, queue = nomination.workload, nomination.queue
        now = self._agenda.now
        if contended and (self._pauses.blocking or self._pauses.evicts_at(nomination, now) > now):
            self._agenda.stir(queue)
            return
        still_fits = not contended or self._still_fits(nomination)
        # Even where it still fits, the heads before it may have used up what the holds leave spare.
        if not still_fits or (contended and self._planner.access.restricted):
            worth_a_retry = still_fits or (not nomination.victims and queue.fits(nomination.assignment.quota))
            retry = self._nominate(workload, queue) if worth_a_retry else None
            if retry and not (retry.booking or reserved):
                self._pass_over(queue, workload.shape)
                return
            if not (retry and retry.booking):
                # What it lost on nodes may have been lost to another tree, which does not stir this one.
                more_flavors = workload.shape.scan.skip(nomination.assignment.passed, reserved and not queue.strict)
                if more_flavors or self._agenda.moving:
                    self._agenda.stir(queue)
                return
            nomination = retry
        self._carry_out(nomination)

    def _still_fits(self, nomination: Nomination) -> bool:
        assert nomination.booking
        if not nomination.victims:
            return nomination.booking.fits()
        if any(victim.state is not State.ADMITTED for victim in nomination.victims):
            return False
        with lifted([*self._leaving_near(nomination.queue), *nomination.victims]):
            return nomination.booking.fits()

    def _carry_out(self, nomination: Nomination) -> None:
        workload, queue, booking = nomination.workload, nomination.queue, nomination.booking
        assert booking
        workload.shape.scan.finish()
        self._tracker.dequeue(workload)
        self._agenda.stir(queue)
        if nomination.victims or nomination.deferred:
            self._claim(nomination, booking)
            return
        admission = nomination.assignment.admission(booking)
        self._ledger.open(workload, booking, admission, self._agenda.now)
        self._ledger.charge_history(workload, self._agenda.now)
        self.decisions.append(Admit(workload.key, admission, queue.checks_on({flavor for flavor, _ in booking.quota})))

    def _claim(self, nomination: Nomination, booking: Booking) -> None:
        workload, queue = nomination.workload, nomination.queue
        workload.state, workload.booking = State.CLAIMING, booking
        workload.victims = set(nomination.victims or self._leaving_near(queue))
        self.claimants[workload] = queue.claimants[workload] = None
        now, fair_sharing = self._agenda.now, bool(self._nominator.strategies)
        inputs = {victim: inputs_of(nomination, victim, now, fair_sharing) for victim in nomination.victims}
        self._pauses.cap.spend(workload, sum(each.victim_gpus for each in inputs.values()), now)
        booking.put()
        for victim, reason in nomination.victims.items():
            victim.evicted_by = (victim.evicted_by or {}) | {workload.key: self._nominator.era}
            preemption = Preemption(reason, workload.key, queue.path, victim.booking.queue.path, inputs[victim])
            self.evict(victim, "Preempted", preemption)

    def evict(self, workload: Workload, reason: EvictionReason, preemption: Preemption | None = None) -> None:
        self._ledger.mark_leaving(workload)
        restart = workload.rules.restart_time if workload.rules else 0.0
        workload.done += workload.saved(self._agenda.now - workload.admitted[0], restart)
        workload.evictions += reason == "Preempted"
        workload.queued = self._agenda.now
        self._agenda.evicting(workload.booking.queue)
        self.decisions.append(Evict(workload.key, reason, preemption))

    def start_era(self) -> None:
        """Priorities have changed, so a job may have cause to evict a former victim again."""
        self._nominator.era += 1

    def stop_waiting_for(self, victim: Workload) -> None:
        for claimant in self.claimants:
            assert claimant.victims is not None
            claimant.victims.discard(victim)
            if not claimant.victims or victim.state is State.STUCK:
                self.due[claimant] = None

    def drop_claim(self, workload: Workload) -> Booking:
        booking = workload.booking
        booking.lift()
        del self.claimants[workload], booking.queue.claimants[workload], workload.booking
        workload.state, workload.victims = State.ASIDE, None
        return booking

    def _serve_claimant(self, workload: Workload) -> None:
        """Decide afresh, since nodes and quotas may have changed. Nobody else has a turn in between."""
        del self.due[workload]
        queue = workload.local.queue
        assert queue
        if workload.state is State.CLAIMING:
            booking = self.drop_claim(workload)
            self._agenda.freed(queue, (seat.node for seat in booking.seats))
            workload.state = State.WAITING
            self._tracker.enqueue(workload, queue)
        nomination = self._nominate(workload, queue, claimant=True)
        if nomination.booking:
            self._carry_out(nomination)


def _reservation(nomination: Nomination) -> Booking:
    """What a blocked head keeps from the heads after it: what it asks for, as far as its queue may still use that."""
    queue, assignment = nomination.queue, nomination.assignment
    quota = {}
    for key, amount in assignment.quota.items():
        nominal, borrowing_limit, _ = queue.quotas.get(key, (0, None, None))
        limit = borrowing_limit if assignment.borrowing else 0
        quota[key] = amount if limit is None else max(0, min(amount, nominal + limit - queue.usage.get(key, 0)))
    return Booking(queue, quota, assignment.seats_if_alone())
