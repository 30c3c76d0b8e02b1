"""Keeps the engine in step with what the API server has recorded, and keeps its decisions until they are written.

The engine learns that quota is free only from a Workload that says so, whether a watch or the reply to a write brought
it. So an admission is never written before the releases that it depends on, and a restart arrives at the same state.
"""

import logging
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from msgspec.structs import replace

from vez.api import kinds, names
from vez.api.config import Configuration
from vez.api.core import Pod
from vez.api.kinds import Kind
from vez.api.meta import find_condition, is_stale
from vez.api.workload import Workload
from vez.engine import ClusterObject, Engine
from vez.engine.types.spec import Admit, Decision, Evict, Lateness, Move, WorkloadAdmission, WorkloadRequest
from vez.io.clock import Clock
from vez.workloads import jobs, transitions, translate
from vez.workloads.jobs.base import GenericJob
from vez.workloads.jobs.pods import PodGroup
from vez.workloads.jobs.suspendable import LookUp, SuspendableJob
from vez.workloads.pods import charges, pod_defaults
from vez.workloads.pods.placement_hints import PlacementHints
from vez.workloads.state.awaiting_checks import AwaitingChecks
from vez.workloads.state.cache import FLEET_KINDS
from vez.workloads.state.engine_access import EngineAccess, EngineReader
from vez.workloads.state.groups import Groups
from vez.workloads.state.job_state import AssumedAdmission, JobState, RecordedAdmission
from vez.workloads.state.pod_sync import PodSync
from vez.workloads.transitions import PendingEviction, has_condition, since

log = logging.getLogger(__name__)

ENGINE_KINDS: tuple[Kind[Any], ...] = tuple(dict.fromkeys((kinds.POLICY, *FLEET_KINDS, *kinds.VEZ_SETTINGS)))
"""The kinds that the engine takes as they are, in the order in which they are loaded."""

_EVICTION_MESSAGES = {
    "ClusterQueueStopped": "Its ClusterQueue is stopped",
    "LocalQueueStopped": "Its LocalQueue is stopped",
    "ReservationBegins": "It is marked interruptible, and runs in room that a Reservation is about to close",
}


class EngineSync:
    """Holds the `JobState` of every job, and makes every change to the engine that follows from one.

    `enqueue` is called for each job that needs reconciling. Whoever reconciles it calls `apply_defaults` first.
    `look_up` finds the other objects that an adapter reads.
    """

    def __init__(
        self,
        engine: Engine,
        config: Configuration,
        clock: Clock,
        enqueue: Callable[[JobState], None] | None = None,
        look_up: LookUp = lambda *_: None,
    ) -> None:
        self.engine: EngineReader = engine
        self.access = EngineAccess(engine, clock)
        self.hints = PlacementHints()
        self.groups = Groups(config.integrations.frameworks, self.file_job)
        self.pods = PodSync(self.access, clock, self.groups, self.state_named)
        self.by_name: dict[tuple[str, str], JobState] = {}
        """Every job, by the namespace and name of its Workload."""
        self.by_key: dict[str, JobState] = {}
        """The jobs whose Workloads the engine knows."""
        self.awaiting_checks = AwaitingChecks()
        self.forecast_lateness: dict[str, Lateness] | None = None
        """The waiting jobs that the latest forecasts expect to be late. None until there are forecasts."""
        self._config = config
        self._clock = clock
        self._enqueue = enqueue or self.apply_defaults
        self._look_up = look_up
        self._defaults = pod_defaults.PodDefaults()
        self._by_job: dict[str, JobState] = {}
        self._spared: set[JobState] = set()  # They would be evicted if evictions were not paused.
        self._old_defaults: set[JobState] = set()  # They were read before their pods' defaults last changed.
        self._receivers: dict[Kind[Any], Callable[[Any, bool], None]] = {
            **dict.fromkeys(ENGINE_KINDS, self._see_setting),
            **dict.fromkeys(pod_defaults.KINDS, self._see_defaults),
            **{
                each.kind: partial(self._see_job_object, each) for each in jobs.adapters(config.integrations.frameworks)
            },
            **{kind: self.groups.see_service for kind in self.groups.kinds if kind is not kinds.POD},
            kinds.WORKLOAD: self._see_workload_object,
            kinds.POD: self._see_pod_object,
        }
        self.kinds = tuple(self._receivers)
        """The kinds that `see` takes in, each after those that it depends on."""

    def state_named(self, namespace: str, name: str) -> JobState:
        """The record for the Workload of this name, which is created if there is none."""
        state = self.by_name.get((namespace, name))
        if state is None:
            state = self.by_name[namespace, name] = JobState(namespace, name)
        return state

    def enqueue_keys(self, keys: Iterable[str]) -> None:
        """Have the jobs with these keys reconciled, as far as they still exist."""
        for state in filter(None, map(self.by_key.get, keys)):
            self._enqueue(state)

    def forget(self, state: JobState) -> None:
        del self.by_name[state.namespace, state.name]
        self.see_job(state, None)
        self._spared.discard(state)
        state.workload = None

    # Objects come in.

    def see(self, kind: Kind[Any], obj: Any, gone: bool = False) -> None:
        """Take in a new version of an object, or its deletion. Raises ValueError if the object is malformed."""
        if receive := self._receivers.get(kind):
            receive(obj, gone)

    def finish_loading(self) -> Iterator[None]:
        """After a whole cluster has been loaded: do what otherwise happens as each job is reconciled or ends.

        Yields wherever the caller may pause.
        """
        for state in list(self.by_name.values()):
            if state.pods:
                self.charge_excess(state)
            if state.job and state.recorded:
                state.recorded.ended_unseen = state.job.outcome is not None
            yield

    def _see_setting(self, obj: ClusterObject, gone: bool) -> None:
        if gone:
            self.access.change().delete(obj)
        else:
            self.access.change().apply(obj)

    def _see_defaults(self, source: pod_defaults.LimitRange | pod_defaults.RuntimeClass, gone: bool) -> None:
        """Have the waiting Workloads read again. That is costly, so each is read when its job is reconciled."""
        self._defaults.see(source, gone)
        for state in list(self.by_key.values()):
            if state.recorded is None and source.metadata.namespace in ("", state.namespace):
                self._old_defaults.add(state)
                self._enqueue(state)

    def apply_defaults(self, state: JobState) -> None:
        """Read the Workload again if its pods' defaults have changed. An admitted one keeps its requests."""
        if state in self._old_defaults:
            self._old_defaults.remove(state)
            if state.recorded is None:
                state.generation = -1
                self._update(state)

    def _see_pod_object(self, pod: Pod, gone: bool) -> None:
        if state := self.pods.see(pod, gone):
            self._enqueue(state)

    # Jobs.

    def _see_job_object(self, adapter: type[SuspendableJob], obj: Any, gone: bool) -> None:
        self.file_job(adapter(obj, self._look_up), gone)

    def file_job(self, job: GenericJob, gone: bool = False) -> None:
        """File a job under its Workload's name. If that Workload is another job's, it gets a record of its own."""
        namespace = job.metadata.namespace
        former = self._by_job.get(job.identity)
        if former and not gone and not job.supersedes(former.job, ""):
            return
        state = self.state_named(namespace, job.workload_name)
        workload = state.workload
        unclaimed = workload is None or not workload.metadata.owner_references
        if (workload and not job.may_use(workload)) or (unclaimed and state.job and state is not former):
            state = self.state_named(namespace, f"unplaced-{job.identity}")
        self._enqueue(state)
        if former and former is not state:
            self._enqueue(former)
            self.see_job(former, None)
        if not gone:
            self.see_job(state, job)
        elif state.job is None or state is former:
            self.see_job(state, None)
            state.deleted_job = job.identity

    def see_job(self, state: JobState, job: GenericJob | None) -> None:
        """Take in a version of this record's job, unless a newer one is known. None means that the job is gone."""
        known = state.job
        if known and (job is None or job.identity != known.identity):
            self._by_job.pop(known.identity, None)
            state.deleted_job = known.identity
            known = state.job = None
        if job and job.supersedes(known, state.deleted_job):
            state.job, self._by_job[job.identity] = job, state
            self._refresh(state)

    def see_owner(self, state: JobState, uid: str, job: GenericJob | None) -> None:
        """Take in what the API server answered when asked for a Workload's owner, which the watch had not shown."""
        if job is None:
            state.deleted_job = uid
        elif job.workload_name == state.name:
            state.deleted_job = ""
            self.file_job(job)
        else:
            state.standalone = True

    # Workloads.

    def _see_workload_object(self, workload: Workload, gone: bool) -> None:
        state = self.state_named(workload.metadata.namespace, workload.metadata.name)
        # The job was reconciled after the reply to our own write. Only a finished one waits for the watch as well.
        if gone or state.workload is None or is_stale(state.workload, workload) or has_condition(workload, "Finished"):
            self._enqueue(state)
        self.see_workload(state, workload, gone)

    def see_workload(self, state: JobState, workload: Workload, gone: bool = False) -> None:
        """Take in a version of this record's Workload, unless a newer one is known."""
        known, uid = state.workload, workload.metadata.uid
        if gone or (workload.metadata.deletion_timestamp and not workload.metadata.finalizers):
            if known and known.metadata.uid == uid:
                self._replace(state, None)
        elif uid != state.deleted_workload and not (known and is_stale(workload, known)):
            if known and known.metadata.uid == uid:
                state.workload = workload
                if known.metadata.resource_version == workload.metadata.resource_version:
                    return  # Each of our writes comes back twice, as a reply and as a watch event.
            else:
                self._replace(state, workload)
            self._update(state)

    def _replace(self, state: JobState, workload: Workload | None) -> None:
        """Another Workload, or none, has this name from now on."""
        if state.workload:
            state.deleted_workload = state.key
            self._remove(state, finished=False)
        state.workload, state.generation, state.standalone = workload, -1, False
        state.reason.set_kind(None)
        for pod in state.pods.values():
            self.pods.count_on_node(pod, state)

    def _update(self, state: JobState) -> None:
        """Tell the engine what the Workload says now."""
        self.access.status_changed()  # The queues' statuses show more than the engine knows, such as passed checks.
        workload = state.known_workload
        finished, admission = has_condition(workload, "Finished"), workload.status.admission
        if (finished and not (admission and state.ungated_pods())) or (
            workload.metadata.deletion_timestamp and admission is None
        ):
            self._remove(state, finished=finished and _ran_to_its_end(workload, state.recorded))
            return
        gates = workload.metadata.annotations.get(names.ADMISSION_GATED_BY_ANNOTATION, "")
        released = state.recorded is not None and admission is None  # The defaults of its pods may have changed.
        edited = state.generation != workload.metadata.generation or gates != state.admission_gates
        if edited or released or not state.spec:
            state.admission_gates = gates
            self._read(state, workload)
        else:
            self._refresh(state)
        if admission:
            self._hold_quota(state, workload)
        elif state.recorded:
            self._release_quota(state)

    def _read(self, state: JobState, workload: Workload) -> None:
        """Parse the Workload's spec, which is costly and so is done once for each generation."""
        try:
            spec, state.problem = translate.with_defaults(workload, self._defaults)
        except ValueError as error:
            spec, state.problem = translate.bare_spec(workload), f"The Workload cannot be read: {error}"
            log.warning("%s: %s", state, state.problem)
        spec = self._completed(spec, workload, state.job)
        if state.spec and state.spec.active != spec.active:
            state.reason.set_kind("")
        if state.problem or state.admission_gates or state.spec:
            state.reason.mark_outdated()
        state.generation = workload.metadata.generation
        self.by_key[spec.key] = state
        self._set_spec(state, spec)

    def _refresh(self, state: JobState) -> None:
        """Pass on what can change without a new generation of the Workload, such as the job's annotations."""
        if state.spec and state.workload:
            spec = self._completed(state.spec, state.workload, state.job)
            if spec != state.spec or state.lacks_pods != _lacks_pods(state):
                self._set_spec(state, spec)

    def _completed(self, spec: WorkloadRequest, workload: Workload, job: GenericJob | None) -> WorkloadRequest:
        if workload.status.admission is None:
            spec = translate.after_earlier_runs(spec, workload, self._config.readiness, self._clock)
        return translate.for_policy(self.hints.applied_to(spec, workload, job), workload, job)

    def _set_spec(self, state: JobState, spec: WorkloadRequest) -> None:
        """A Workload that is found already admitted is not submitted: `_hold_quota` restores it."""
        state.spec = spec
        if state.recorded or state.known_workload.status.admission is None:
            self._submit(state)

    def _submit(self, state: JobState) -> None:
        assert state.spec is not None
        if state.lacks_pods != _lacks_pods(state):
            state.lacks_pods = not state.lacks_pods
            state.reason.mark_outdated()
        why = "" if state.recorded or not state.spec.active else state.held_back
        self.access.change().submit(replace(state.spec, active=False, held_back=why) if why else state.spec)

    def _hold_quota(self, state: JobState, workload: Workload) -> None:
        """The Workload shows an admission: the one that was assumed, one from elsewhere, or a change to a known one."""
        admission = workload.status.admission
        assert admission is not None and state.spec is not None
        evicted, began = has_condition(workload, "Evicted"), since(workload, "QuotaReserved", self._clock)
        known, reclaimed = state.recorded, workload.reclaimed
        if state.assumed and state.assumed.admission == admission:
            state.recorded = RecordedAdmission(admission, False, began, reclaimed)
            self._submit(state)
        elif known is None or (
            known.admission != admission
            and (admission.cluster_queue, began) != (known.admission.cluster_queue, known.since)
        ):
            preemptor = transitions.preemptor_of(workload) if evicted else None
            self.access.change().restore(state.spec, translate.read_admission(workload), began, evicted, preemptor)
            state.recorded, state.eviction = RecordedAdmission(admission, True, began, reclaimed), None
        elif (known.admission, known.reclaimed) != (admission, reclaimed):  # Moved to other nodes, or shrunk.
            known.admission, known.reclaimed, known.moving_to = admission, reclaimed, None
            self.access.change().reallocate(state.key, translate.read_admission(workload))
        state.assumed, state.refused_admissions = None, 0
        if evicted:
            state.eviction = None
        if known and known.surcharged:
            self.charge_excess(state)
        if evicted or (workload.metadata.deletion_timestamp and not (state.recorded and state.recorded.lingers)):
            self.access.change().stopping(state.key)
        if has_condition(workload, "Admitted"):
            self.awaiting_checks.discard(state)
        else:
            self.awaiting_checks.add(state)

    def _release_quota(self, state: JobState) -> None:
        state.recorded = state.eviction = None
        state.reason.restart()
        self.awaiting_checks.discard(state)
        self.access.change().release(state.key)
        self._submit(state)

    def _remove(self, state: JobState, finished: bool) -> None:
        if self.by_key.pop(state.key, None):
            self.access.change().remove(state.key, finished)
            for pod in state.pods.values():
                if not pod.spec.node_name:
                    self.pods.count_on_node(pod, state)
        state.spec = state.assumed = state.recorded = state.eviction = None
        self.awaiting_checks.discard(state)
        self._old_defaults.discard(state)

    # Decisions and forecasts come out.

    def assume(self, decision: Decision) -> None:
        """Keep a decision of the engine in the job's record, and have the job reconciled so that it is written."""
        state = self.by_key[decision.key]
        assert state.spec is not None
        if isinstance(decision, Admit):
            state.assumed = AssumedAdmission(decision, translate.write_admission(decision.admission), state.spec)
        else:
            state.eviction = self._eviction(decision, state.known_workload)
        self._enqueue(state)

    def _eviction(self, decision: Evict, workload: Workload) -> PendingEviction:
        if decision.reason == "Deactivated":
            return transitions.deactivation(workload)
        if decision.preemption is None:
            return PendingEviction(decision.reason, _EVICTION_MESSAGES[decision.reason])
        preemptor = self.by_key.get(decision.preemption.preemptor)
        message = transitions.preemption_message(decision.preemption, preemptor.workload if preemptor else None)
        return PendingEviction(decision.reason, message, decision.preemption)

    def see_reason_changes(self, keys: Iterable[str]) -> None:
        """These workloads wait for another kind of reason than before."""
        for state in filter(None, map(self.by_key.get, keys)):
            if not state.reason.outdated:
                state.reason.mark_outdated()
                self._enqueue(state)

    def see_forecasts(self, late: dict[str, Lateness]) -> None:
        before, self.forecast_lateness = self.forecast_lateness or {}, late
        self.enqueue_keys(before | late)

    def lateness(self, state: JobState) -> Lateness | None:
        """How the job is expected to miss its deadline, if it is.

        The engine knows at once, but plans only for a few urgent jobs. The forecasts cover the other waiting jobs.
        """
        if known := self.engine.lateness(state.key):
            return known
        late = self.forecast_lateness.get(state.key) if self.forecast_lateness and state.recorded is None else None
        return late if late and state.spec and late.deadline == state.spec.timing.deadline else None

    # What the reconciler finds out.

    def charge_excess(self, state: JobState) -> None:
        """Charge what the pods hold beyond their admission, and keep a finished Workload's quota while a pod runs."""
        workload = state.workload
        if workload is None or workload.status.admission is None:
            return
        if has_condition(workload, "Finished") and bool(state.ungated_pods()) != bool(state.recorded):
            self._update(state)
        recorded, spec = state.recorded, state.spec
        if recorded is None or spec is None or recorded.moving_to:
            return
        pods = state.charged_pods()
        exceeds = bool(pods and charges.excess_pods(pods, workload, spec.pod_sets))
        if exceeds or recorded.surcharged:
            recorded.surcharged, admission = exceeds, translate.read_admission(workload)
            owed = charges.with_surcharge(admission, pods, self.engine.charged) if exceeds else admission
            self.access.change().reallocate(state.key, owed)

    def linger(self, state: JobState, recorded: RecordedAdmission) -> None:
        """A deleted Workload's pods run on. The engine stops counting on their quota, and may preempt them."""
        assert state.spec is not None
        recorded.lingers = True
        self.access.change().restore(state.spec, translate.read_admission(state.known_workload), recorded.since)
        self.charge_excess(state)

    def withdraw(self, state: JobState) -> None:
        """Undo an assumed admission that can no longer be recorded."""
        state.assumed = state.eviction = None
        self.access.change().release(state.key)

    def withdraw_refused(self, state: JobState, retry_at: float) -> None:
        """Undo an assumed admission that the API server has refused, and let other jobs use the quota meanwhile."""
        state.refused_admissions += 1
        self.withdraw(state)
        self.set_aside(state, retry_at)

    def set_aside(self, state: JobState, until: float) -> None:
        """Keep the Workload out of its queue. The reconciler ends that when the time has come, by passing 0."""
        state.set_aside_until = until
        self._submit(state)

    def evict(self, state: JobState, eviction: PendingEviction) -> None:
        """Begin an eviction for a cause that the engine cannot see."""
        state.eviction = eviction
        self.access.change().stopping(state.key)

    def may_evict(self, state: JobState) -> bool:
        """False while a Pause stops evictions. The job is then reconciled again by `resume_evictions`."""
        if self.engine.evictions_paused:
            self._spared.add(state)
        return not self.engine.evictions_paused

    def resume_evictions(self) -> None:
        while self._spared and not self.engine.evictions_paused:
            self._enqueue(self._spared.pop())

    def give_up_on(self, state: JobState, recorded: RecordedAdmission) -> None:
        """An evicted job has not stopped in time, so its preemptor should look for other victims."""
        recorded.overdue = True
        self.access.change().give_up_on(state.key)

    def set_ready(self, state: JobState, recorded: RecordedAdmission, ready: bool) -> None:
        recorded.ready = ready
        self.access.change().set_ready(state.key, ready)

    def replace_node(self, state: JobState, node: str, staying: Container[tuple[str, int]]) -> bool:
        """Move the job off a node, except for the (pod set, rank) pairs in `staying`. False if there is no room."""
        return self._move(state, self.access.change().replace_node(state.key, node, staying))

    def move_pods(self, state: JobState, moves: Sequence[Move]) -> bool:
        """Find other nodes for some of the job's pods. False if there is no room."""
        return self._move(state, self.access.change().move_pods(state.key, moves))

    def _move(self, state: JobState, moved: WorkloadAdmission | None) -> bool:
        if moved and state.recorded:
            state.recorded.moving_to = translate.moved(state.recorded.admission, moved)
        return moved is not None

    def move_written(self, recorded: RecordedAdmission) -> None:
        recorded.moving_to = None


def _lacks_pods(state: JobState) -> bool:
    job, workload = state.job, state.workload
    if workload is None or workload.status.admission:
        return False
    if isinstance(job, PodGroup):
        return not job.prebuilt and job.is_short(workload)
    return job is None and has_condition(workload, "WaitingForReplacementPods")


def _ran_to_its_end(workload: Workload, recorded: RecordedAdmission | None) -> bool:
    """Whether a finished Workload shows how long such jobs run: it was not deleted, and did not fail to start."""
    finished = find_condition(workload.status.conditions, "Finished")
    watched = recorded is not None and not recorded.ended_unseen and has_condition(workload, "Admitted")
    return watched and finished is not None and finished.reason in ("Succeeded", "Failed")
