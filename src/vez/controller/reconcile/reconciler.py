"""Chooses a job's next step from where the job stands, and never from how it got there.

    no Workload -> pending -> assumed -> holding quota -> leftover pods -> finished
                      ^                       |
                      +------- evicted <------+

A job is assumed between the engine's decision and the write that records it. It has leftover pods if it has ended or
was deleted while some of its pods run on. Since only the present state counts, it makes no difference whether an event
was missed or repeated, or whether the controller has just started.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from vez.api import kinds, names, times
from vez.api import pods as marks
from vez.api.core import decode_template
from vez.api.meta import OwnerReference
from vez.api.workload import Workload
from vez.controller.context import LeaderContext, StepOrEviction
from vez.controller.rate_limited_queue import RateLimitedQueue
from vez.controller.reconcile import audit, eviction_rules, priority, relocation, strays, workload_status
from vez.controller.reconcile.handler import Handler
from vez.controller.reconcile.pod_ungater import PodUngater, name_some
from vez.controller.reconcile.unqueued import missed_the_webhook
from vez.controller.work_queue import ReconcileStep, pause_after
from vez.io import kube
from vez.workloads import compose, jobs, transitions
from vez.workloads.jobs.base import GenericJob
from vez.workloads.jobs.gated import GatedJob
from vez.workloads.jobs.suspendable import SuspendableJob
from vez.workloads.pods import reclaiming
from vez.workloads.state.job_state import AssumedAdmission, JobState, RecordedAdmission
from vez.workloads.state.ownership import Ownership
from vez.workloads.state.pod_sync import STOP_TIMEOUT, pod_key
from vez.workloads.transitions import PendingEviction, has_condition, since

_DEFAULT_GRACE_SECONDS = 30
_COLLECTION_SECONDS = 5.0  # How long the garbage collector is given to delete the pods of a deleted job.


@dataclass(slots=True)
class _UncertainAdmission:
    version: str = ""
    """The Workload's version at a write that got no clear answer. While it keeps that version, the write may land."""


class Reconciler:
    """Has one method for each stage in the diagram above. `WorkQueue` runs the steps that they return."""

    def __init__(self, ctx: LeaderContext, ungater: PodUngater, handlers: Iterable[Handler[Any]]) -> None:
        self._ctx = ctx
        self._ungater = ungater
        self._handlers = {handler.held_by: handler for handler in handlers}
        self._manages = Ownership(ctx.cache, ctx.config).manages
        adapters = jobs.adapters(ctx.config.integrations.frameworks)
        self._adapters = {(adapter.kind.api_version, adapter.kind.name): adapter for adapter in adapters}

    def reconcile(self, state: JobState) -> ReconcileStep | None:
        """The job's next write, or None if it needs none now. A job that is over for good is forgotten."""
        if self._ctx.failure.error is not None:
            return None
        self._ungater.forget(state)
        self._ctx.sync.apply_defaults(state)
        if state.job and state.workload and not state.job.may_use(state.workload):
            self._ctx.sync.file_job(state.job)
        self._ctx.sync.charge_excess(state)
        step = self._handler(state.job).maintain(state, state.job) if state.job else None
        if step := step or (self._by_stage(state, state.workload) if state.workload else self._without_workload(state)):
            return step
        if self._can_forget(state):
            self._forget(state)
        return None

    def take_over(self, state: JobState) -> None:
        """Allow for what may have happened to a job before this leader started."""
        priority.recheck(state)
        if state.job:
            self._handler(state.job).take_over(state, state.job)

    def report(self, state: JobState, error: Exception) -> None:
        """A step has failed. If trying again is unlikely to cure that, tell the user with an event."""
        if self._ctx.failure.catch(error) or not isinstance(error, kube.Refused | ValueError):
            return
        if state.workload:
            self._ctx.events.warning(kinds.WORKLOAD, state.workload.metadata, "UpdateFailed", str(error))
        elif state.job:
            self._ctx.events.warning(state.job.kind, state.job.metadata, "ErrWorkloadCompose", str(error))

    def _by_stage(self, state: JobState, workload: Workload) -> ReconcileStep | None:
        ctx, job = self._ctx, state.job
        if has_condition(workload, "Finished"):
            return self._finished(state, workload)
        if isinstance(over := job.over if job else self._job_is_gone(state, workload), ReconcileStep):
            return over
        if over and state.recorded and state.ungated_pods():
            return self._leftover_pods(state, workload, state.recorded)
        if over:
            return self._job_ended(state, workload)
        if workload.metadata.deletion_timestamp:
            return self._workload_deleted(state, workload)
        if state.assumed and (step := self._assumed(state, workload, state.assumed)):
            return step
        if workload.spec.active and has_condition(workload, "DeactivationTarget"):
            return ReconcileStep(ctx.writer.patch_workload, state, {"spec": {"active": False}})
        if state.recorded is None:
            return self._pending(state, workload) or workload_status.deadline(ctx, state, workload)
        if has_condition(workload, "Evicted"):
            return self._evicted(state, workload, state.recorded)
        if state.eviction:
            return ReconcileStep(ctx.writer.evict, state, state.eviction)
        verdict = self._holding_quota(state, workload, state.recorded)
        return self._as_step(state, verdict) or workload_status.deadline(ctx, state, workload)

    # The stages, in the order of a job's life.

    def _without_workload(self, state: JobState) -> ReconcileStep | None:
        job = state.job
        namespace = self._ctx.cache.get(kinds.NAMESPACE, state.namespace)
        if namespace and namespace.metadata.deletion_timestamp:
            return self._stop(state) if job and not job.over and self._manages(job) else None
        if job is None or job.over or not self._manages(job):
            return ReconcileStep(audit.restore_charge, self._ctx, state) if audit.found_uncharged(state) else None
        if missed_the_webhook(job):
            return None
        if step := self._stop(state):
            return step
        if state.name != job.workload_name:
            message = f"The Workload {job.workload_name} belongs to another job; name another"
            self._ctx.warn_once(state, job.kind, job.metadata, "WorkloadNameConflict", message)
            return None
        return None if job.prebuilt else self._handler(job).create_workload(state, job)

    def _pending(self, state: JobState, workload: Workload) -> ReconcileStep | None:
        ctx = self._ctx
        if job := state.job:
            if not self._manages(job):
                return ReconcileStep(ctx.writer.delete_workload, state)
            if step := self._stop(state) or self._handler(job).update_workload(state, job, workload):
                return step
            if self._retention_has_ended(state, workload) and (step := self._handler(job).delete(state, job)):
                return step
            if not job.prebuilt and (gates := compose.admission_gates(job.metadata)) != state.admission_gates:
                annotations = {names.ADMISSION_GATED_BY_ANNOTATION: gates or None}
                return ReconcileStep(ctx.writer.patch_workload, state, {"metadata": {"annotations": annotations}})
        elif step := relocation.end_pinned_pods(ctx, state):
            return step
        if state.set_aside_until:
            if not ctx.is_due(state, state.set_aside_until):
                return None
            ctx.sync.set_aside(state, 0)
        step = priority.update(ctx, state, workload) or workload_status.pod_progress(ctx, state, workload)
        return step or workload_status.waiting_reason(ctx, state, workload)

    def _retention_has_ended(self, state: JobState, workload: Workload) -> bool:
        """Whether the controller deactivated the job, and `afterDeactivatedByKueue` has passed since."""
        kept = self._ctx.config.retention.after_deactivated_by_kueue
        if kept is None or workload.spec.active or "DueTo" not in transitions.eviction_reason(workload):
            return False
        return self._ctx.is_due(state, since(workload, "Evicted", self._ctx.clock) + kept)

    def _assumed(self, state: JobState, workload: Workload, assumed: AssumedAdmission) -> ReconcileStep | None:
        """Record the admission, or undo it if the job has changed since the engine decided."""
        assert state.spec is not None
        may_land = assumed.memo(_UncertainAdmission).version == workload.metadata.resource_version
        current = (state.spec.queue, state.spec.pod_sets) == (assumed.spec.queue, assumed.spec.pod_sets)
        if workload.status.reclaimable_pods and state.job:
            current &= not reclaiming.asks_too_little(workload, state.job.needed(workload))
        if may_land or (current and state.spec.active and state.eviction is None and not state.held_back):
            return ReconcileStep(self._reserve_quota, state, workload, assumed)
        self._ctx.sync.withdraw(state)
        return None

    async def _reserve_quota(self, state: JobState, workload: Workload, assumed: AssumedAdmission) -> None:
        ctx, checks, uncertain = self._ctx, assumed.decision.checks, assumed.memo(_UncertainAdmission)
        await_pods = ctx.config.readiness is not None
        terms = transitions.loan_terms(due_back) if (due_back := assumed.decision.due_back) else ""
        status = transitions.reserved(workload, assumed.admission, checks, await_pods, ctx.clock.timestamp(), terms)
        try:
            written = await ctx.writer.patch_status(state, status)
        except kube.Uncertain:
            uncertain.version = workload.metadata.resource_version
            raise
        except kube.Refused:
            if state.assumed is assumed and uncertain.version != workload.metadata.resource_version:
                ctx.sync.withdraw_refused(state, ctx.clock.now() + pause_after(state.refused_admissions + 3))
            raise
        if written:
            queue = assumed.admission.cluster_queue
            ctx.events.routine(kinds.WORKLOAD, workload.metadata, "QuotaReserved", f"Got quota in {queue}")
            if terms:
                ctx.events.notable(kinds.WORKLOAD, workload.metadata, "Backfilled", terms)
            if not checks:
                ctx.events.routine(kinds.WORKLOAD, workload.metadata, "Admitted", f"Admitted by {queue}")

    def _holding_quota(self, state: JobState, workload: Workload, recorded: RecordedAdmission) -> StepOrEviction:
        ctx = self._ctx
        if not workload.spec.active:
            return None  # The engine is about to evict it.
        verdict = eviction_rules.verdict(ctx, state, workload) or workload_status.admission_checks(ctx, state, workload)
        if verdict := verdict or strays.limit(ctx, state, workload, recorded):
            return verdict
        if not has_condition(workload, "Admitted"):
            verdict = self._stop(state)
        elif state.job:
            verdict = self._handler(state.job).run(state, state.job, workload, recorded)
        else:
            verdict = self._ungater.ungate(state, workload, recorded, state.live_pods())
        return verdict or priority.update(ctx, state, workload) or workload_status.pod_progress(ctx, state, workload)

    def _evicted(self, state: JobState, workload: Workload, recorded: RecordedAdmission) -> ReconcileStep | None:
        """Stop the job, and then release its quota. Another controller's Workload is left to that controller."""
        ours = state.job is not None or workload.metadata.controller is None or state.standalone
        if not recorded.overdue:
            self._give_up_if_overdue(state, workload, recorded)
        if not (ours or transitions.is_given_up(workload)):
            return None
        if step := self._stop(state) or strays.stop(self._ctx, state, everything=recorded.overdue):
            return step
        if not self._has_stopped(state):
            return None
        return self._ctx.status_step(state, transitions.released(workload, self._ctx.clock))

    def _give_up_if_overdue(self, state: JobState, workload: Workload, recorded: RecordedAdmission) -> None:
        ctx = self._ctx
        allowed = STOP_TIMEOUT + (_DEFAULT_GRACE_SECONDS if state.problem else _grace_seconds(workload))
        overdue = ctx.is_due(state, since(workload, "Evicted", ctx.clock) + allowed)
        if overdue and (not self._has_stopped(state) or state.job is None):
            ctx.sync.give_up_on(state, recorded)
            pods = [pod_key(pod) for pod in state.pods.values()]
            left_over = f", and still has {name_some(pods)}" if pods else ""
            message = f"It has not stopped {allowed:.0f} s after its eviction{left_over}; its quota stays in use"
            ctx.events.warning(kinds.WORKLOAD, workload.metadata, "StopOverdue", message)

    def _workload_deleted(self, state: JobState, workload: Workload) -> ReconcileStep | None:
        """Only the Workload was deleted, not its job. It keeps its finalizer until the job has stopped."""
        job = state.job
        if step := self._handler(job).cancel(state, job) if job and self._manages(job) else self._stop(state):
            return step
        if job is None and state.recorded and state.ungated_pods():
            return self._leftover_pods(state, workload, state.recorded)
        if step := strays.stop(self._ctx, state) if job else None:
            return step
        return self._drop_finalizer(state, workload) if job is None or self._has_stopped(state) else None

    def _leftover_pods(self, state: JobState, workload: Workload, recorded: RecordedAdmission) -> ReconcileStep | None:
        """The Workload is charged for the pods that are left, and can be evicted like any other."""
        ctx = self._ctx
        if has_condition(workload, "Evicted"):
            return strays.stop(ctx, state, everything=True)
        if state.eviction:
            return ReconcileStep(ctx.writer.evict, state, state.eviction)
        if (deleted := workload.metadata.deletion_timestamp) and not recorded.lingers:
            if not ctx.is_due(state, times.parse_time(deleted) + _COLLECTION_SECONDS):
                return None
            ctx.sync.linger(state, recorded)
        if not workload.spec.active:
            return None  # The engine is about to evict it.
        if has_condition(workload, "DeactivationTarget"):
            return ReconcileStep(ctx.writer.patch_workload, state, {"spec": {"active": False}})
        verdict = strays.limit(ctx, state, workload, recorded) or eviction_rules.out_of_time(ctx, state, workload)
        return self._as_step(state, verdict) or workload_status.reclaimable_pods(ctx, state, workload, {})

    def _job_is_gone(self, state: JobState, workload: Workload) -> ReconcileStep | bool:
        """For a Workload without a known job: whether it had one that is gone, or else the step that finds out."""
        metadata, owner = workload.metadata, workload.metadata.controller
        if self._ctx.sync.groups.answers_for(workload):
            return True
        if owner is None:  # Deleting a job without its dependants removes the owner reference.
            has_finalizer = names.RESOURCE_IN_USE_FINALIZER in metadata.finalizers
            return names.JOB_UID_LABEL in metadata.labels and has_finalizer and not metadata.owner_references
        if (adapter := self._adapters.get((owner.api_version, owner.kind))) and not state.standalone:
            return state.deleted_job == owner.uid or ReconcileStep(self._find_owner, state, adapter, owner)
        return False

    async def _find_owner(self, state: JobState, adapter: type[SuspendableJob], owner: OwnerReference) -> None:
        job = await self._ctx.writer.read_job(adapter, state.namespace, owner.name, owner.uid)
        self._ctx.sync.see_owner(state, owner.uid, job)

    def _job_ended(self, state: JobState, workload: Workload) -> ReconcileStep | None:
        """Finish the Workload of a job that has ended or gone, whether or not the garbage collector will delete it."""
        metadata, writer = workload.metadata, self._ctx.writer
        if state.job and (outcome := state.job.outcome):
            return ReconcileStep(writer.finish, state, "Succeeded" if outcome.succeeded else "Failed", outcome.message)
        if metadata.deletion_timestamp and (step := self._drop_finalizer(state, workload)):
            return step
        if marks.GROUP_WORKLOAD_ANNOTATION in metadata.annotations:  # The next pod group may want its name.
            return None if metadata.deletion_timestamp else ReconcileStep(writer.delete_workload, state)
        return ReconcileStep(writer.finish, state, "OwnerNotFound", "Its job was deleted")

    def _finished(self, state: JobState, workload: Workload) -> ReconcileStep | None:
        job, deleted = state.job, workload.metadata.deletion_timestamp
        if job and not job.over and (step := self._stop(state)):
            return step
        if state.recorded:
            return self._leftover_pods(state, workload, state.recorded)
        if step := self._drop_finalizer(state, workload, None if deleted else self._ctx.background.finalizers):
            return step
        # Without an admission it cannot be charged for its pods, and its name is needed for a Workload that can.
        in_the_way = audit.found_uncharged(state) and (job is None or job.over)
        return ReconcileStep(self._ctx.writer.delete_workload, state) if in_the_way and not deleted else None

    def _can_forget(self, state: JobState) -> bool:
        """Whether the job has ended and the watches have caught up with our writes, so no older version can follow."""
        job, workload, cache = state.job, state.workload, self._ctx.cache
        if state.pods or self._ctx.sync.by_name.get((state.namespace, state.name)) is not state:
            return False
        if isinstance(job, GatedJob):
            return False  # Such a job goes when its last pod does.
        if job and not (job.outcome and cache.has_reached(job.kind, job.obj)):
            return False
        if workload is None:
            return cache.get(kinds.WORKLOAD, state.name, state.namespace) is None
        return has_condition(workload, "Finished") and cache.has_reached(kinds.WORKLOAD, workload)

    def _forget(self, state: JobState) -> None:
        self._ctx.cache.forget(kinds.WORKLOAD, state.name, state.namespace)
        if job := state.job:
            self._ctx.cache.forget(job.kind, job.metadata.name, state.namespace)
        self._ctx.work_queue.forget(state)
        self._ctx.sync.forget(state)

    # What several stages share.

    def _handler(self, job: GenericJob) -> Handler[Any]:
        return self._handlers[job.held_by]

    def _as_step(self, state: JobState, verdict: StepOrEviction) -> ReconcileStep | None:
        """An eviction is told to the engine at once, and becomes the step that records it."""
        if not isinstance(verdict, PendingEviction):
            return verdict
        self._ctx.sync.evict(state, verdict)
        return ReconcileStep(self._ctx.writer.evict, state, verdict)

    def _stop(self, state: JobState) -> ReconcileStep | None:
        job = state.job
        return self._handler(job).stop(state, job) or strays.stop(self._ctx, state) if job else None

    def _has_stopped(self, state: JobState) -> bool:
        job = state.job
        return (job is None or self._handler(job).has_stopped(state, job)) and not state.ungated_pods()

    def _drop_finalizer(
        self, state: JobState, workload: Workload, queue: RateLimitedQueue | None = None
    ) -> ReconcileStep | None:
        others = [each for each in workload.metadata.finalizers if each != names.RESOURCE_IN_USE_FINALIZER]
        if others == workload.metadata.finalizers:
            return None
        return ReconcileStep(self._ctx.writer.patch_workload, state, {"metadata": {"finalizers": others}}, queue=queue)


def _grace_seconds(workload: Workload) -> int:
    graces = (decode_template(each.template).spec.termination_grace_period_seconds for each in workload.spec.pod_sets)
    return max((_DEFAULT_GRACE_SECONDS if grace is None else grace for grace in graces), default=0)
