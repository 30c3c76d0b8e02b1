"""Every change to a workload's state or allocation, with all the bookkeeping that goes with it.

`types/states.py` has the table of transitions. `_transition` looks the next state up there, takes the workload out of
what belongs to the old state, puts it into what belongs to the new one, and announces the event.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count

from vez.api.admission_checks import required_checks
from vez.engine.admission.nomination import Nomination
from vez.engine.cache.workload import Allocation, WorkloadInfo
from vez.engine.framework import Plugin, PreviousRun
from vez.engine.scheduler.context import SchedulerContext
from vez.engine.types.spec import (
    Admit,
    Decision,
    Evict,
    EvictionReason,
    Preemption,
    PreemptionInputs,
    WorkloadAdmission,
    WorkloadRequest,
    is_gpu,
)
from vez.engine.types.states import ALLOCATED, HOLDING_QUOTA, TRANSITIONS, State, WorkloadEvent


class WorkloadLifecycle:
    """Freed room belongs to the workload that it was freed for.

    A preemptor's room is allocated to it, as a claim, when its victims are chosen. Once they have stopped, it has the
    first turn.
    """

    def __init__(self, context: SchedulerContext) -> None:
        self.decisions: list[Decision] = []
        """The decisions that the caller has not yet been told. They are in effect already."""
        self.due: dict[WorkloadInfo, None] = {}
        """The preemptors whose victims have stopped."""
        self._context = context
        self._cache = context.cache
        self._allocations = context.cache.allocations
        self._events = context.events
        self._admissions = count()
        self._awaited_by: dict[WorkloadInfo, dict[WorkloadInfo, None]] = {}
        """For each victim, the preemptors whose claims wait for it."""

    # Waiting

    def enqueue(self, workload: WorkloadInfo) -> None:
        self._transition(workload, WorkloadEvent.QUEUED)

    def set_aside(self, workload: WorkloadInfo) -> None:
        """Take a workload out of its queue, or drop its claim. A workload that holds quota is left as it is."""
        self.due.pop(workload, None)
        if workload.state is State.CLAIMING:
            self._transition(workload, WorkloadEvent.CLAIM_DROPPED)
        elif workload.state is State.PENDING:
            self._transition(workload, WorkloadEvent.DEQUEUED)
        if workload.state is State.INACTIVE:
            self._events.workload(WorkloadEvent.SET_ASIDE, workload)

    def take_due(self) -> WorkloadInfo:
        """Return the next due preemptor to its queue. The room of its claim is then free for its nomination."""
        workload = next(iter(self.due))
        del self.due[workload]
        if workload.state is State.CLAIMING:
            self._transition(workload, WorkloadEvent.CLAIM_DUE)
        return workload

    # Starting

    def admit(self, nomination: Nomination) -> None:
        workload, allocation, admission = nomination.workload, nomination.allocation, nomination.admission()
        assert allocation
        self._start(workload, WorkloadEvent.ADMITTED, allocation, admission, self._cache.now)
        self._context.past_usage.charge(workload, 1)
        checks = required_checks(allocation.queue.spec, {flavor for flavor, _ in allocation.quota})
        self.decisions.append(Admit(workload.key, admission, checks, self._context.plugins.limits.due_back(workload)))

    def restore(self, workload: WorkloadInfo, admission: WorkloadAdmission, since: float) -> None:
        """Count an admission that was found in the cluster, whether or not it fits."""
        self.vacate(workload)
        self._start(
            workload, WorkloadEvent.RESTORED, self._allocations.read(workload.spec, admission), admission, since
        )

    def preempt(self, nomination: Nomination) -> None:
        """Give the preemptor its claim, and evict its victims."""
        workload, queue, victims = nomination.workload, nomination.queue, nomination.victims
        assert nomination.allocation
        inputs = {victim: self._preemption_inputs(nomination, victim) for victim in victims}
        workload.allocation = nomination.allocation
        self._transition(workload, WorkloadEvent.CLAIMED)
        for victim in victims or self._allocations.stopping.near(queue):
            self._allocations.claims[workload].add(victim)
            self._awaited_by.setdefault(victim, {})[workload] = None
        for victim, reason in victims.items():
            preemption = Preemption(reason, workload.key, queue.path, victim.allocation.queue.path, inputs[victim])
            self.evict(victim, "Preempted", preemption)

    # Running

    def describe(self, workload: WorkloadInfo, spec: WorkloadRequest, priority: int) -> None:
        """Give a new spec and priority to a workload that is not pending."""
        reprioritised = priority != workload.priority
        with self._changing(workload):
            workload.spec, workload.priority = spec, priority
            workload.evictions = max(workload.evictions, spec.evictions)
        if reprioritised and workload.state is State.ADMITTED:
            self._events.workload(WorkloadEvent.REPRIORITISED, workload)

    def reallocate(self, workload: WorkloadInfo, admission: WorkloadAdmission) -> None:
        """Change what a workload holds, whether or not that fits."""
        allocations, before = self._allocations, workload.allocation
        with self._changing(workload):
            allocations.count_quota(workload, -1)
            nodes = allocations.leave_nodes(workload)
            workload.allocation, workload.admission = allocations.read(workload.spec, admission), admission
            allocations.count_quota(workload, 1)
            allocations.take_nodes(workload)
            allocations.keep_pods(workload, nodes)
        self._events.workload(WorkloadEvent.REALLOCATED, workload, freed=before)

    # Stopping

    def evict(self, workload: WorkloadInfo, reason: EvictionReason, preemption: Preemption | None = None) -> None:
        workload.done += workload.kept_work(self._cache.now - workload.admitted_at)
        workload.evictions += reason == "Preempted"
        workload.waiting_since = self._cache.now
        self._transition(workload, WorkloadEvent.EVICTED)
        self.decisions.append(Evict(workload.key, reason, preemption))

    def note_stopping(self, workload: WorkloadInfo) -> None:
        self._transition(workload, WorkloadEvent.STOPPING)

    def give_up_on(self, workload: WorkloadInfo) -> None:
        self._transition(workload, WorkloadEvent.GIVEN_UP)
        self._stop_waiting_for(workload)

    def vacate(self, workload: WorkloadInfo) -> None:
        """Take from a workload whatever it has: its place in its queue, its claim or its quota."""
        if not workload.holds_quota:
            self.set_aside(workload)
            return
        evicted, allocation = workload.state is not State.ADMITTED, workload.allocation
        self._transition(workload, WorkloadEvent.RELEASED)
        if evicted:
            self._events.workload(WorkloadEvent.EVICTION_ENDED, workload, freed=allocation)
            self._stop_waiting_for(workload)

    # The bookkeeping of each state

    def _transition(self, workload: WorkloadInfo, event: WorkloadEvent) -> None:
        before = workload.state
        after = TRANSITIONS[before, event]
        freed = workload.allocation if before in ALLOCATED else None
        self._leave(workload, after)
        workload.state = after
        self._enter(workload, before)
        self._events.workload(event, workload, freed)

    def _leave(self, workload: WorkloadInfo, after: State) -> None:
        before, allocations, having = workload.state, self._allocations, self._context.plugins.having
        if before is State.PENDING:
            self._context.pending.remove(workload)
            for plugin in having[Plugin.dequeued]:
                plugin.dequeued(workload)
        elif before is State.CLAIMING:
            allocations.count_claim(workload, -1)
            for victim in allocations.claims.pop(workload):
                del self._awaited_by[victim][workload]
        elif before is State.ADMITTED:
            allocations.count_running(workload, -1)
        elif before is State.EVICTING:
            allocations.stopping.count(workload, -1)
        if before in HOLDING_QUOTA and after not in HOLDING_QUOTA:
            allocations.count_quota(workload, -1)
            allocations.forget_pods(workload, allocations.leave_nodes(workload), evicted=before is not State.ADMITTED)
            for plugin in having[Plugin.stopped]:
                plugin.stopped(workload)

    def _enter(self, workload: WorkloadInfo, before: State) -> None:
        after, allocations, plugins = workload.state, self._allocations, self._context.plugins
        if before in ALLOCATED and after not in ALLOCATED:
            del workload.allocation
            workload.admission, workload.admitted_at = None, 0.0
            workload.update_size()
        if after is State.PENDING:
            self._context.pending.add(workload, plugins.sort.position(workload))
            for plugin in plugins.having[Plugin.queued]:
                plugin.queued(workload)
        elif after is State.CLAIMING:
            allocations.count_claim(workload, 1)
            allocations.claims[workload] = set()
        elif after is State.ADMITTED:
            allocations.count_quota(workload, 1)
            allocations.take_nodes(workload)
            allocations.count_running(workload, 1)
            workload.update_size()
            for plugin in plugins.having[Plugin.started]:
                plugin.started(workload, None)
        elif after is State.EVICTING:
            allocations.stopping.count(workload, 1)

    @contextmanager
    def _changing(self, workload: WorkloadInfo) -> Iterator[None]:
        """Take a workload that holds quota out of the indexes and plugins for the length of a change."""
        having = self._context.plugins.having
        previous = PreviousRun(workload.spec, workload.allocation) if workload.holds_quota else None
        self._index(workload, -1)
        for plugin in having[Plugin.stopped] if previous else ():
            plugin.stopped(workload)
        yield
        workload.update_size()
        self._index(workload, 1)
        for plugin in having[Plugin.started] if previous else ():
            plugin.started(workload, previous)

    def _index(self, workload: WorkloadInfo, sign: int) -> None:
        if workload.state is State.ADMITTED:
            self._allocations.count_running(workload, sign)
            for each in workload.allocation.nodes:
                each.node.touch()  # The workload may rank elsewhere among the node's victims.
        elif workload.state is State.EVICTING:
            self._allocations.stopping.count(workload, sign)

    def _start(
        self,
        workload: WorkloadInfo,
        event: WorkloadEvent,
        allocation: Allocation,
        admission: WorkloadAdmission,
        since: float,
    ) -> None:
        workload.allocation, workload.admission = allocation, admission
        workload.admitted_at, workload.admission_order = since, next(self._admissions)
        self._transition(workload, event)

    def _stop_waiting_for(self, victim: WorkloadInfo) -> None:
        """If a victim is stuck, every claim is decided afresh."""
        claims = self._allocations.claims
        if victim.state is State.STUCK:
            self.due |= dict.fromkeys(claims)
        for claimant in self._awaited_by.pop(victim, ()):
            claims[claimant].remove(victim)
            if not claims[claimant]:
                self.due[claimant] = None

    def _preemption_inputs(self, nomination: Nomination, victim: WorkloadInfo) -> PreemptionInputs:
        ours, theirs, demand = nomination.queue, victim.allocation.queue, nomination.assignment.demand
        contested = nomination.assignment.contested
        key = min(contested, key=lambda key: (key not in victim.allocation.quota, not is_gpu(key[1]), key))
        ran = max(0.0, self._cache.now - victim.admitted_at)
        return PreemptionInputs(
            preemptor_priority=nomination.workload.priority,
            victim_priority=victim.priority,
            preemptor_gpus=sum(each.gpus * pods for each, pods in zip(demand.pod_sets, demand.counts, strict=True)),
            victim_gpus=victim.gpus_held,
            lost_gpu_seconds=victim.gpus_held * (ran - victim.kept_work(ran)),
            flavor=key[0],
            resource=key[1],
            preemptor_usage=ours.usage.get(key, 0),
            preemptor_nominal=ours.total.get(key, 0),
            victim_usage=theirs.usage.get(key, 0),
            victim_nominal=theirs.total.get(key, 0),
            preemptor_share=ours.weighted_share() if self._cache.fair_sharing else None,
            victim_share=theirs.weighted_share() if self._cache.fair_sharing else None,
        )
