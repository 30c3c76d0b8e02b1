"""What a job needs next, judged from where it stands and never from how it got there.

    no Workload -> waiting -> offered -> holding -> finished
                      ^                     |
                      +------ leaving <-----+

So it makes no difference whether an event was missed or repeated, or whether the controller has just started.
"""

import time
from collections.abc import Callable, Sequence
from functools import partial

from vez.api import kinds, names
from vez.api.core import decode_template
from vez.api.meta import find_condition
from vez.api.workload import Workload
from vez.controller import compose, transitions
from vez.controller.books import STOP_TIMEOUT, Books, pod_key, since
from vez.controller.chores import Chores
from vez.controller.events import Events
from vez.controller.gangs import OVERBOOKED, Gangs, live_pods, name_some
from vez.controller.jobs.base import Job
from vez.controller.mirror import Mirror
from vez.controller.runner import Step
from vez.controller.steps import Steps
from vez.controller.ticket import Booking, Eviction, Offer, Ticket
from vez.controller.transitions import holds

_DEFAULT_GRACE_SECONDS = 30
_UNDECIDED_SECONDS = 1.0  # Before the engine is asked again for a reason that it does not have yet.
_OUT_OF_SYNC = Eviction("OutOfSync", "The job was changed after it got its quota", counts=False)


class Lifecycle:
    def __init__(
        self,
        *,
        mirror: Mirror,
        books: Books,
        steps: Steps,
        gangs: Gangs,
        events: Events,
        adapters: Sequence[type[Job]],
        manages: Callable[[Job], bool],
        wake_in: Callable[[Ticket, float], None],
        reasons: Chores,
        finalizers: Chores,
    ) -> None:
        self._mirror = mirror
        self._books = books
        self._steps = steps
        self._gangs = gangs
        self._events = events
        self._adapters = {(adapter.kind.api_version, adapter.kind.name): adapter for adapter in adapters}
        self._manages = manages
        self._wake_in = wake_in
        self._reasons = reasons
        self._finalizers = finalizers

    def plan(self, ticket: Ticket) -> Step | None:
        self._gangs.blocked.discard(ticket)
        job, workload = ticket.job, ticket.workload
        if workload is None:
            return self._without_workload(ticket)
        if holds(workload, "Finished"):
            return self._finished(ticket, workload)
        if job and (outcome := job.outcome):
            reason = "Succeeded" if outcome.succeeded else "Failed"
            return Step(partial(self._steps.finish, reason=reason, message=outcome.message))
        if step := self._ownerless(ticket, workload):
            return step
        if workload.metadata.deletion_timestamp:
            return self._deleted(ticket, workload)
        if ticket.offer and (step := self._offered(ticket, workload, ticket.offer)):
            return step
        if ticket.booking is None:
            return self._waiting(ticket, workload) or self._deadline(ticket, workload)
        if holds(workload, "Evicted"):
            return self._leaving(ticket, workload, ticket.booking)
        if ticket.eviction is None:
            verdict = self._holding(ticket, workload, ticket.booking)
            if not isinstance(verdict, Eviction):
                return verdict or self._deadline(ticket, workload)
            self._books.evict(ticket, verdict)
        return Step(self._steps.evict)

    def _without_workload(self, ticket: Ticket) -> Step | None:
        job = ticket.job
        if job is None or job.outcome or job.metadata.deletion_timestamp or not self._manages(job):
            return None
        return self._stop(ticket) or (None if job.stopping else Step(self._steps.create))

    def _finished(self, ticket: Ticket, workload: Workload) -> Step | None:
        job = ticket.job
        if job and not job.outcome and not job.metadata.deletion_timestamp and (step := self._stop(ticket)):
            return step
        if not _has_finalizer(workload):
            return None
        return Step(self._steps.drop_finalizer, None if workload.metadata.deletion_timestamp else self._finalizers)

    def _ownerless(self, ticket: Ticket, workload: Workload) -> Step | None:
        """End a Workload whose job is gone, whether or not the garbage collector comes for it."""
        metadata, owner = workload.metadata, workload.metadata.controller
        if ticket.job:
            gone = ticket.job.metadata.deletion_timestamp is not None
        elif owner is None:  # A job that is deleted without its dependants takes its owner reference along.
            gone = names.JOB_UID_LABEL in metadata.labels and _has_finalizer(workload) and not metadata.owner_references
        elif (adapter := self._adapters.get((owner.api_version, owner.kind))) and not ticket.standalone:
            if not ticket.job_gone:
                return Step(partial(self._steps.find_owner, adapter=adapter))
            gone = True
        else:
            gone = False
        if not gone:
            return None
        if metadata.deletion_timestamp and _has_finalizer(workload):
            return Step(self._steps.drop_finalizer)
        return Step(partial(self._steps.finish, reason="OwnerNotFound", message="Its job was deleted"))

    def _deleted(self, ticket: Ticket, workload: Workload) -> Step | None:
        """Only the Workload was deleted. Its job stops, and then queues again with a new one."""
        if step := self._stop(ticket):
            return step
        return Step(self._steps.drop_finalizer) if _has_finalizer(workload) and _has_stopped(ticket) else None

    def _offered(self, ticket: Ticket, workload: Workload, offer: Offer) -> Step | None:
        assert ticket.spec is not None
        may_land = offer.unsettled_at == workload.metadata.resource_version
        current = (ticket.spec.queue, ticket.spec.pod_sets) == (offer.spec.queue, offer.spec.pod_sets)
        if may_land or (current and ticket.spec.active and ticket.eviction is None):
            return Step(self._steps.reserve)
        self._books.withdraw(ticket)
        return None

    def _waiting(self, ticket: Ticket, workload: Workload) -> Step | None:
        if job := ticket.job:
            if not self._manages(job):
                return Step(self._steps.delete)
            if step := self._stop(ticket):
                return step
            if job.started_as != ticket.name and not _agree(ticket, job, workload):
                return Step(self._steps.follow)
        if ticket.benched_until:
            if (left := ticket.benched_until - time.time()) > 0:
                self._wake_in(ticket, left)
                return None
            self._books.unbench(ticket)
        return self._reprioritize(ticket, workload) or self._explain(ticket, workload)

    def _reprioritize(self, ticket: Ticket, workload: Workload) -> Step | None:
        job, current = ticket.job, compose.class_name(workload)
        if job and not compose.same_class(job, workload):
            # With quota held, one WorkloadPriorityClass may be swapped for another, but not be added or removed.
            swapped = current and job.metadata.labels.get(names.PRIORITY_CLASS_LABEL)
            if swapped or not ticket.booking:
                return Step(self._steps.change_class)
        if ticket.check_priority:
            source = self._mirror.get(kinds.WORKLOAD_PRIORITY_CLASS, current)
            if source and source.value != workload.spec.priority:
                return Step(partial(self._steps.change_priority, value=source.value))
            ticket.check_priority = False
        return None

    def _explain(self, ticket: Ticket, workload: Workload) -> Step | None:
        if not workload.spec.active:
            requeued = find_condition(workload.status.conditions, "Requeued")
            marked = requeued and requeued.status == "False" and requeued.reason.startswith("Deactivated")
            return None if marked else Step(self._steps.mark_inactive, self._reasons)
        if not ticket.unexplained:
            return None
        if (left := ticket.explain_after - time.time()) > 0:
            self._wake_in(ticket, left)
            return None
        if ticket.problem:
            kind, reason, message = ticket.problem, "Inadmissible", ticket.problem
        elif why := self._books.engine.reason(ticket.key):
            kind, reason, message = why.kind, why.condition, str(why)
        else:
            self._wake_in(ticket, _UNDECIDED_SECONDS)
            return None
        if ticket.explained is None and transitions.says(workload, reason, message):
            ticket.explained, ticket.warned = kind, True
        if ticket.explained == kind:
            ticket.unexplained = False
            return None
        return Step(partial(self._steps.explain, kind=kind, reason=reason, message=message), self._reasons)

    def _deadline(self, ticket: Ticket, workload: Workload) -> Step | None:
        books = self._books
        lateness = books.lateness(ticket)
        if (lateness is not None) == holds(workload, transitions.DEADLINE_AT_RISK):
            return None
        # Just after a restart, the engine and the forecasts have yet to find the job late.
        undecided = books.engine.busy or (ticket.booking is None and books.foreseen is None)
        left = _UNDECIDED_SECONDS if lateness is None and undecided else ticket.deadline_after - time.time()
        if left > 0:
            self._wake_in(ticket, left)
            return None
        return Step(partial(self._steps.tell_deadline, lateness=lateness), self._reasons)

    def _holding(self, ticket: Ticket, workload: Workload, booking: Booking) -> Step | Eviction | None:
        if not workload.spec.active:
            return None  # The engine is about to evict it.
        if verdict := self._checked(workload):
            return verdict
        job, admitted = ticket.job, holds(workload, "Admitted")
        if job is None:
            step = self._gangs.plan(ticket, workload, booking) if admitted else None
        elif not admitted or job.stopping:
            step = self._stop(ticket)
        elif job.started_as == ticket.name or (booking.found and not job.suspended):
            step = self._started(ticket, job, workload, booking)
        elif job.suspended:
            step = self._start(ticket, job, workload, booking)
        else:  # Its user was quicker, and its pods would run where they are not booked.
            step = self._stop(ticket)
        return step or self._reprioritize(ticket, workload)

    def _checked(self, workload: Workload) -> Step | Eviction | None:
        checks = workload.status.admission_checks
        for check in checks:
            if check.state == "Rejected":
                why = f"The admission check {check.name} rejected it: {check.message}"
                return Step(partial(self._steps.deactivate, why=why))
        for check in checks:
            if check.state == "Retry":
                return Eviction("AdmissionCheck", f"The admission check {check.name} asks to retry: {check.message}")
        if not holds(workload, "Admitted") and all(check.state == "Ready" for check in checks):
            return Step(self._steps.admit)
        return None

    def _start(self, ticket: Ticket, job: Job, workload: Workload, booking: Booking) -> Step | Eviction:
        if not _agree(ticket, job, workload):
            return _OUT_OF_SYNC
        if booking.found and self._books.engine.overbooked(ticket.key):
            return OVERBOOKED
        return Step(self._steps.start)

    def _started(self, ticket: Ticket, job: Job, workload: Workload, booking: Booking) -> Step | Eviction | None:
        if not compose.within_admission(job, workload):
            return _OUT_OF_SYNC
        if not job.suspended:
            return self._gangs.plan(ticket, workload, booking)
        # Its user suspended it, which is not how a job is paused. It may have been moved to another queue meanwhile.
        return Step(self._steps.start) if compose.queue_name(job) == workload.spec.queue_name else _OUT_OF_SYNC

    def _leaving(self, ticket: Ticket, workload: Workload, booking: Booking) -> Step | None:
        owner = workload.metadata.controller
        ours = ticket.job is not None or owner is None or ticket.standalone  # Else its own controller releases it.
        if not booking.overdue:
            self._expect_stop(ticket, workload, booking)
        return self._stop(ticket) or (Step(self._steps.release) if ours and _has_stopped(ticket) else None)

    def _expect_stop(self, ticket: Ticket, workload: Workload, booking: Booking) -> None:
        allowed = STOP_TIMEOUT + (_DEFAULT_GRACE_SECONDS if ticket.problem else _grace_seconds(workload))
        if (left := since(workload, "Evicted") + allowed - time.time()) > 0:
            self._wake_in(ticket, left)
        elif not _has_stopped(ticket) or ticket.job is None:
            booking.overdue = True
            self._books.give_up_on(ticket)
            pods = [pod_key(pod) for pod in ticket.pods.values()]
            left_over = f", and still has {name_some(pods)}" if pods else ""
            message = f"It has not stopped {allowed:.0f} s after its eviction{left_over}; its quota stays in use"
            self._events.warning(kinds.WORKLOAD, workload.metadata, "StopOverdue", message)

    def _stop(self, ticket: Ticket) -> Step | None:
        """The next write on the way to a job that is suspended and as its user wrote it."""
        job = ticket.job
        if job is None:
            return None
        # A start that may still land is shut out by any write on the same version. None is sent to a job that is
        # being stopped, and suspending that again would change nothing, not even its version.
        may_start = ticket.start_unsettled_at == job.metadata.resource_version and not job.stopping
        may_run = not job.suspended or may_start
        patch = job.suspend() if may_run else job.restore(compose.original_shapes(job, ticket.workload))
        return Step(partial(self._steps.stop, patch=patch)) if patch else None


def _agree(ticket: Ticket, job: Job, workload: Workload) -> bool:
    """Comparing templates is the dearest part of a plan, so it is done once for a pair of versions."""
    versions = job.metadata.resource_version, workload.metadata.uid, workload.metadata.generation
    if ticket.agreed != versions and compose.same_request(job, workload):
        ticket.agreed = versions
    return ticket.agreed == versions


def _has_stopped(ticket: Ticket) -> bool:
    job = ticket.job
    if job is None:
        return True
    # A job's count of active pods lags behind pods that were only just made.
    owners = (owner.uid for pod in live_pods(ticket) for owner in pod.metadata.owner_references)
    return job.suspended and not job.stopping and not job.active and job.metadata.uid not in owners


def _has_finalizer(workload: Workload) -> bool:
    return names.RESOURCE_IN_USE_FINALIZER in workload.metadata.finalizers


def _grace_seconds(workload: Workload) -> int:
    graces = (decode_template(each.template).spec.termination_grace_period_seconds for each in workload.spec.pod_sets)
    return max((_DEFAULT_GRACE_SECONDS if grace is None else grace for grace in graces), default=0)
