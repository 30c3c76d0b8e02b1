"""The writes in a job's life. `lifecycle` chooses among them.

Every write names the version that it was worked out from. Its reply goes into the books like a watch event, and after
a conflict the object is read again; either way the next step is then chosen afresh.
"""

import logging
import time
from collections.abc import Sequence
from typing import Any

from vez import kube
from vez.api import kinds, names, times
from vez.api.kinds import Kind
from vez.api.meta import find_condition
from vez.api.workload import Workload
from vez.controller import compose, transitions, translate
from vez.controller.books import DEACTIVATED, Books
from vez.controller.events import Events
from vez.controller.jobs.base import Job
from vez.controller.metrics import Tally
from vez.controller.mirror import Mirror
from vez.controller.patches import Json, Patch
from vez.controller.runner import pause_after
from vez.controller.ticket import Eviction, Ticket
from vez.engine.spec import Lateness

log = logging.getLogger(__name__)

# Seconds before a waiting Workload's reason is rewritten for the first, second, third and any later time.
_EXPLANATION_GAPS = (0.5, 4.0, 16.0, 60.0)
_DEADLINE_GAP = 3.0


class Steps:
    def __init__(
        self,
        client: kube.Client,
        mirror: Mirror,
        books: Books,
        events: Events,
        tally: Tally,
        copied_labels: Sequence[str],
    ) -> None:
        self._client = client
        self._mirror = mirror
        self._books = books
        self._events = events
        self._tally = tally
        self._copied_labels = copied_labels

    # From the job to its Workload.

    async def create(self, ticket: Ticket) -> None:
        job = _job(ticket)
        workload = compose.workload_for(job, await self._priority(job), self._copied_labels)
        try:
            reply = await self._client.create(kinds.WORKLOAD, ticket.namespace, workload)
        except kube.AlreadyExists:
            await self._reread_workload(ticket)
            return
        self._tally.written(ticket, None, created := reply.decode())
        self._books.see_workload(ticket, created)
        self._events.routine(job.kind, job.metadata, "CreatedWorkload", f"Created the Workload {ticket}")

    async def follow(self, ticket: Ticket) -> None:
        """Bring the Workload of a waiting job up to date with it."""
        job = _job(ticket)
        wanted = compose.workload_for(job, compose.Priority()).spec
        spec = {
            "podSets": wanted.pod_sets,
            "queueName": wanted.queue_name or None,
            "maximumExecutionTimeSeconds": wanted.maximum_execution_time_seconds,
        }
        if await self._patch_workload(ticket, Patch({"spec": spec})):
            self._events.routine(job.kind, job.metadata, "UpdatedWorkload", f"Updated the Workload {ticket}")

    async def change_class(self, ticket: Ticket) -> None:
        source, value = await self._priority(_job(ticket))
        if ticket.workload:
            await self._patch_workload(ticket, Patch({"spec": {"priorityClassRef": source, "priority": value}}))

    async def change_priority(self, ticket: Ticket, value: int) -> None:
        await self._patch_workload(ticket, Patch({"spec": {"priority": value}}))

    async def _priority(self, job: Job) -> compose.Priority:
        source = compose.priority_source(job, self._mirror.objects(kinds.PRIORITY_CLASS).values())
        if source is None:
            return compose.Priority()
        return compose.Priority(source, (await self._look_up(kinds.BY_NAME[source.kind], source.name)).value)

    async def _look_up(self, kind: Kind[Any], name: str) -> Any:
        """An object that was made a moment ago may not be in the mirror yet."""
        try:
            return self._mirror.get(kind, name) or await self._client.get(kind, None, name)
        except kube.NotFound:
            raise ValueError(f"the {kind.name} {name} does not exist; create it, or name another") from None

    # Waiting.

    async def explain(self, ticket: Ticket, kind: str, reason: str, message: str) -> None:
        assert ticket.spec is not None
        workload = _workload(ticket)
        requests = translate.resource_requests(ticket.spec)
        if await self._patch_status(ticket, transitions.waiting(workload, reason, message, requests, _now())):
            ticket.explained = kind
            ticket.explain_after = time.time() + _EXPLANATION_GAPS[min(ticket.explanations, len(_EXPLANATION_GAPS) - 1)]
            ticket.explanations += 1
            if reason == "Pending" and not ticket.warned:
                ticket.warned = True
                self._events.warning(kinds.WORKLOAD, workload.metadata, "Pending", message)

    async def mark_inactive(self, ticket: Ticket) -> None:
        await self._record_eviction(ticket, DEACTIVATED)

    async def tell_deadline(self, ticket: Ticket, lateness: Lateness | None) -> None:
        workload, job = _workload(ticket), ticket.job
        if not await self._patch_status(ticket, transitions.deadline(workload, lateness, _now())):
            return
        ticket.deadline_after = time.time() + _DEADLINE_GAP
        if lateness:
            kind, about = (job.kind, job.metadata) if job else (kinds.WORKLOAD, workload.metadata)
            self._events.warning(kind, about, "DeadlineAtRisk", transitions.lateness_message(lateness))

    # Starting.

    async def reserve(self, ticket: Ticket) -> None:
        workload, offer = _workload(ticket), ticket.offer
        assert offer is not None
        status = transitions.reserved(workload, offer.admission, offer.decision.checks, _now())
        try:
            written = await self._patch_status(ticket, status)
        except kube.Uncertain:
            offer.unsettled_at = workload.metadata.resource_version
            raise
        except kube.Refused:
            if ticket.offer is offer and offer.unsettled_at != workload.metadata.resource_version:
                ticket.refusals += 1
                self._books.withdraw(ticket, bench_for=pause_after(ticket.refusals + 2))
            raise
        if written:
            queue = offer.admission.cluster_queue
            self._events.routine(kinds.WORKLOAD, workload.metadata, "QuotaReserved", f"Got quota in {queue}")
            if not offer.decision.checks:
                self._events.routine(kinds.WORKLOAD, workload.metadata, "Admitted", f"Admitted by {queue}")

    async def admit(self, ticket: Ticket) -> None:
        workload = _workload(ticket)
        if await self._patch_status(ticket, transitions.admitted(workload, _now())):
            self._events.routine(kinds.WORKLOAD, workload.metadata, "Admitted", "Passed every admission check")

    async def deactivate(self, ticket: Ticket, why: str) -> None:
        workload = _workload(ticket)
        if await self._patch_workload(ticket, Patch({"spec": {"active": False}})):
            self._events.warning(kinds.WORKLOAD, workload.metadata, "AdmissionCheckRejected", why)

    async def start(self, ticket: Ticket) -> None:
        job, workload = _job(ticket), _workload(ticket)
        admission = workload.status.admission
        assert admission is not None
        resumes = job.started_as == ticket.name
        used = set() if resumes else {name for each in admission.pod_set_assignments for name in each.flavors.values()}
        flavors = {name: await self._look_up(kinds.RESOURCE_FLAVOR, name) for name in used}
        if ticket.job is not job or ticket.workload is not workload:
            return
        try:
            patch = job.start([] if resumes else compose.admitted_shapes(workload, flavors))
        except ValueError as error:
            self._events.warning(job.kind, job.metadata, "FailedToStart", str(error))
            await self.finish(ticket, "FailedToStart", str(error))
            return
        try:
            written = await self._patch_job(ticket, patch)
        except kube.Uncertain:
            ticket.start_unsettled_at = job.metadata.resource_version
            raise
        if written and not patch.subresource:
            self._events.routine(job.kind, job.metadata, "Started", f"Admitted by {admission.cluster_queue}")

    # Stopping.

    async def evict(self, ticket: Ticket) -> None:
        assert ticket.eviction is not None
        await self._record_eviction(ticket, ticket.eviction)

    async def _record_eviction(self, ticket: Ticket, eviction: Eviction) -> None:
        workload = _workload(ticket)
        if not await self._patch_status(ticket, transitions.evicted(workload, eviction, _now())):
            return
        log.info("%s is evicted: %s", ticket, eviction.message)
        self._events.notable(kinds.WORKLOAD, workload.metadata, f"EvictedDueTo{eviction.reason}", eviction.message)
        if eviction.preemption:
            self._events.notable(kinds.WORKLOAD, workload.metadata, "Preempted", eviction.message)
            preemptor = self._books.by_key.get(eviction.preemption.preemptor)
            if preemptor and preemptor.workload:
                message = f"Preempted the workload {ticket} (UID: {workload.metadata.uid})"
                self._events.notable(kinds.WORKLOAD, preemptor.workload.metadata, "PreemptedWorkload", message)

    async def stop(self, ticket: Ticket, patch: Patch) -> None:
        job, workload = _job(ticket), ticket.workload
        if not job.suspended and (workload is None or workload.status.admission is None):
            # Watches are not ordered against each other: an admission may be on its way.
            await self._reread_workload(ticket)
            if ticket.job is not job or _version(ticket.workload) != _version(workload):
                return
        if await self._patch_job(ticket, patch) and not job.suspended:
            self._events.notable(job.kind, job.metadata, "Stopped", _why_stopped(workload))

    async def release(self, ticket: Ticket) -> None:
        await self._patch_status(ticket, transitions.released(_workload(ticket), _now()))

    # The end.

    async def finish(self, ticket: Ticket, reason: str, message: str) -> None:
        job = ticket.job
        if await self._patch_status(ticket, transitions.finished(_workload(ticket), reason, message, _now())) and job:
            self._events.routine(job.kind, job.metadata, "FinishedWorkload", f"The Workload {ticket} is finished")

    async def find_owner(self, ticket: Ticket, adapter: type[Job]) -> None:
        """The watch has not shown the Workload's owner. Ask whether it is late or gone."""
        owner = _workload(ticket).metadata.controller
        assert owner is not None
        job = await self._read_job(adapter, ticket.namespace, owner.name, owner.uid)
        if job and job.workload_name != ticket.name:
            ticket.standalone = True
        else:
            self._books.see_job(ticket, job)

    async def drop_finalizer(self, ticket: Ticket) -> None:
        rest = [each for each in _workload(ticket).metadata.finalizers if each != names.RESOURCE_IN_USE_FINALIZER]
        await self._patch_workload(ticket, Patch({"metadata": {"finalizers": rest}}))

    async def delete(self, ticket: Ticket) -> None:
        version = _version(ticket.workload)
        try:
            await self._client.delete(kinds.WORKLOAD, ticket.namespace, ticket.name, resource_version=version)
        except (kube.Conflict, kube.NotFound):
            log.debug("%s changed before it was deleted", ticket)
        await self._reread_workload(ticket)

    def report(self, ticket: Ticket, error: Exception) -> None:
        """Tell the user of a failure that trying again is unlikely to cure."""
        if not isinstance(error, kube.Refused | ValueError):
            return
        if ticket.workload:
            self._events.warning(kinds.WORKLOAD, ticket.workload.metadata, "UpdateFailed", str(error))
        elif ticket.job:
            self._events.warning(ticket.job.kind, ticket.job.metadata, "ErrWorkloadCompose", str(error))

    # Conditional writes. Each returns whether it was applied.

    async def _patch_status(self, ticket: Ticket, status: Json) -> bool:
        return await self._patch_workload(ticket, Patch({"status": status}, "status"))

    async def _patch_workload(self, ticket: Ticket, patch: Patch) -> bool:
        before, spec = _workload(ticket), ticket.spec
        written = await patch_if_unchanged(self._client, kinds.WORKLOAD, before, patch)
        if written is None:
            await self._reread_workload(ticket)
        else:
            self._tally.written(ticket, before, written, spec)
            self._books.see_workload(ticket, written)
        return written is not None

    async def _patch_job(self, ticket: Ticket, patch: Patch) -> bool:
        job = _job(ticket)
        adapter, metadata = type(job), job.metadata
        written = await patch_if_unchanged(self._client, job.kind, job.obj, patch)
        now = (
            adapter(written)
            if written
            else await self._read_job(adapter, ticket.namespace, metadata.name, metadata.uid)
        )
        self._books.see_job(ticket, now)
        return written is not None

    async def _reread_workload(self, ticket: Ticket) -> None:
        known = ticket.workload
        try:
            self._books.see_workload(ticket, await self._client.get(kinds.WORKLOAD, ticket.namespace, ticket.name))
        except kube.NotFound:
            if known:
                self._books.see_workload(ticket, known, gone=True)

    async def _read_job(self, adapter: type[Job], namespace: str, name: str, uid: str) -> Job | None:
        try:
            job = adapter(await self._client.get(adapter.kind, namespace, name))
        except kube.NotFound:
            return None
        return job if job.metadata.uid == uid else None


async def patch_if_unchanged(client: kube.Client, kind: Kind[Any], obj: Any, patch: Patch) -> Any:
    """Patch this very version of an object. Returns the new version, or None if the object has changed or is gone."""
    metadata = obj.metadata
    body = {**patch.body, "metadata": {**patch.body.get("metadata", {}), "resourceVersion": metadata.resource_version}}
    try:
        reply = await client.merge_patch(kind, metadata.namespace, metadata.name, body, subresource=patch.subresource)
    except (kube.Conflict, kube.NotFound):
        return None
    return reply.decode()


def _why_stopped(workload: Workload | None) -> str:
    if workload is None:
        return "It has no Workload"
    if workload.metadata.deletion_timestamp:
        return "Its Workload was deleted"
    evicted = find_condition(workload.status.conditions, "Evicted")
    return (
        evicted.message if evicted and evicted.status == "True" and workload.status.admission else "It is not admitted"
    )


def _job(ticket: Ticket) -> Job:
    assert ticket.job is not None
    return ticket.job


def _workload(ticket: Ticket) -> Workload:
    assert ticket.workload is not None
    return ticket.workload


def _version(workload: Workload | None) -> str | None:
    return workload.metadata.resource_version if workload else None


def _now() -> str:
    return times.format_time(time.time())
