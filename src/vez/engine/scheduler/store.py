"""Takes in new, changed and removed workloads, and decides whether each belongs in its queue."""

from collections.abc import Hashable
from functools import partial
from itertools import count

from msgspec.structs import replace

from vez.engine.cache.queues import LocalQueueInfo
from vez.engine.cache.workload import WorkloadInfo
from vez.engine.framework import AdmissionGate, Plugin
from vez.engine.queue.events import ClusterEvent
from vez.engine.scheduler.context import SchedulerContext
from vez.engine.scheduler.lifecycle import WorkloadLifecycle
from vez.engine.types import reasons
from vez.engine.types.spec import EvictionReason, WorkloadRequest
from vez.engine.types.states import State, WorkloadEvent


class WorkloadStore:
    """The workloads themselves are in `ClusterCache.workloads`."""

    def __init__(self, context: SchedulerContext, lifecycle: WorkloadLifecycle) -> None:
        self.to_recheck: dict[WorkloadInfo, None] = {}
        """The waiting workloads about which some gate may have changed its mind."""
        self._context = context
        self._workloads = context.cache.workloads
        self._catalog = context.cache.catalog
        self._events = context.events
        self._lifecycle = lifecycle
        self._arrivals = count()
        self._groups: dict[AdmissionGate, dict[Hashable, dict[WorkloadInfo, None]]] = {}
        """For each gate that rechecks on events, the workloads of each of its groups."""

    def watch_for(self, gate: AdmissionGate) -> None:
        """Subscribe to the events that the gate names."""
        if gate.recheck_on:
            self._groups[gate] = {}
            self._events.on_workload(partial(self._recheck_group, gate), *gate.recheck_on)

    def submit(self, spec: WorkloadRequest) -> None:
        known, spec = self._workloads.get(spec.key), self.prepare(spec)
        if known and known.spec.labels != spec.labels and _only_other_labels_differ(known, spec):
            known.spec = spec
        elif known is None or known.spec != spec:
            workload = self.record(spec)
            self.requeue(workload)
            if known is None and workload.state is State.PENDING:
                self._events.workload(WorkloadEvent.SUBMITTED, workload)

    def prepare(self, spec: WorkloadRequest) -> WorkloadRequest:
        for plugin in self._context.plugins.having[Plugin.prepare]:
            spec = plugin.prepare(spec)
        return spec

    def record(self, spec: WorkloadRequest) -> WorkloadInfo:
        """Record a new or changed workload. Unless it keeps an allocation, it is inactive until `requeue`."""
        workload, priority = self._workloads.get(spec.key), self._priority(spec)
        if workload is None:
            local = self._catalog.local(spec.namespace, spec.queue)
            workload = WorkloadInfo(spec.key, spec, local, next(self._arrivals), spec.created)
            self._workloads[spec.key] = workload
        else:
            if not (workload.state is State.CLAIMING and _same_need(spec, workload.spec)):
                self._lifecycle.set_aside(workload)
            self._unlist(workload)
        self._lifecycle.describe(workload, spec, priority)
        self._list(workload)
        return workload

    def remove(self, workload: WorkloadInfo, finished: bool) -> None:
        if workload.state is State.PENDING:
            self._events.workload(WorkloadEvent.WITHDRAWN, workload)
        elif workload.state is State.ADMITTED and finished:
            self._events.workload(WorkloadEvent.FINISHED, workload)
        self._lifecycle.vacate(workload)
        self._unlist(workload)
        del self._workloads[workload.key]
        self._events.workload(WorkloadEvent.REMOVED, workload)
        self.to_recheck.pop(workload, None)
        self._catalog.discard_if_gone(workload.local)

    def requeue(self, workload: WorkloadInfo) -> None:
        """Queue, block or evict a workload, as its own spec, its queues and the gates now demand."""
        if workload.spec.priority_class and workload.priority != self._priority(workload.spec):
            self.record(workload.spec)  # Its ClusterQueue has gained or lost a Policy.
        if workload.holds_quota:
            if not self._is_current(workload):
                self._lifecycle.describe(workload, workload.spec, workload.priority)
            if workload.state is State.ADMITTED and (reason := _must_stop(workload)):
                self._lifecycle.evict(workload, reason)
            return
        if workload.spec.queue != workload.local.name:
            self._move(workload, self._catalog.local(workload.spec.namespace, workload.spec.queue))
        gate, obstacle = self._first_obstacle(workload)
        if obstacle:
            self._lifecycle.set_aside(workload)
            if gate:
                gate.blocked(workload)
            self._events.workload(WorkloadEvent.BLOCKED, workload)
        elif workload.state is State.INACTIVE or (workload.state is State.PENDING and not self._is_current(workload)):
            self._lifecycle.set_aside(workload)
            self._lifecycle.enqueue(workload)

    def evict(self, workload: WorkloadInfo, reason: EvictionReason) -> None:
        """Evict a running workload for a plugin's own cause, with no preemptor."""
        if workload.state is State.ADMITTED:
            self._lifecycle.evict(workload, reason)

    def recheck(self) -> None:
        """Ask the gates again about the workloads in `to_recheck`."""
        while self.to_recheck:
            workloads, self.to_recheck = self.to_recheck, {}
            for workload in workloads:
                self.requeue(workload)

    def reposition(self, workload: WorkloadInfo) -> None:
        """Ask the `QueueSort` again where a pending workload belongs."""
        pending, position = self._context.pending, self._context.plugins.sort.position(workload)
        if position != pending.position_of(workload):
            pending.remove(workload)
            pending.add(workload, position)
        self._events.workload(WorkloadEvent.REORDERED, workload)
        self._events.cluster(ClusterEvent.ORDER_CHANGED, workload.local.queue)

    def reprioritise(self) -> None:
        """Ask the `QueueSort` again for every priority. A claim stands, since its victims are already stopping."""
        self._events.cluster(ClusterEvent.PRIORITIES_CHANGED)
        for workload in self._workloads.values():
            if workload.priority != self._priority(workload.spec):
                self.requeue(self.record(workload.spec))

    def obstacle(self, workload: WorkloadInfo) -> reasons.Reason | None:
        """What keeps a workload out of its queue."""
        return self._first_obstacle(workload)[1]

    def _first_obstacle(self, workload: WorkloadInfo) -> tuple[AdmissionGate | None, reasons.Reason | None]:
        if not workload.spec.active:
            return None, reasons.Deactivated(workload.spec.held_back)
        if problem := workload.local.problem:
            return None, reasons.QueueUnavailable(*problem)
        for gate in self._context.plugins.gates:
            if reason := gate.blocks(workload):
                return gate, reason
        return None, None

    def _is_current(self, workload: WorkloadInfo) -> bool:
        return all(plugin.is_current(workload) for plugin in self._context.plugins.having[Plugin.is_current])

    def _priority(self, spec: WorkloadRequest) -> int:
        known, local = self._workloads.get(spec.key), self._catalog.locals.get((spec.namespace, spec.queue))
        queue = known.allocation.queue if known and known.holds_quota else local.queue if local else None
        return self._context.plugins.sort.priority(spec, queue)

    def _recheck_group(self, gate: AdmissionGate, workload: WorkloadInfo) -> None:
        group = self._groups[gate].get(gate.group(workload), ())
        self.to_recheck |= {each: None for each in group if not each.holds_quota}

    def _move(self, workload: WorkloadInfo, local: LocalQueueInfo) -> None:
        self._unlist(workload)
        self._catalog.discard_if_gone(workload.local)
        workload.local = local
        self._list(workload)

    def _list(self, workload: WorkloadInfo) -> None:
        """Enter a workload in its LocalQueue and in the gates' groups."""
        workload.local.workloads[workload.key] = None
        workload.local.pending += workload.spec.active and not workload.holds_quota
        for gate, groups in self._groups.items():
            groups.setdefault(gate.group(workload), {})[workload] = None

    def _unlist(self, workload: WorkloadInfo) -> None:
        del workload.local.workloads[workload.key]
        workload.local.pending -= workload.spec.active and not workload.holds_quota
        for gate, groups in self._groups.items():
            del groups[group := gate.group(workload)][workload]
            if not groups[group]:
                del groups[group]


def _only_other_labels_differ(workload: WorkloadInfo, spec: WorkloadRequest) -> bool:
    """An edit to a label that names neither team nor user must not cost a workload its place or its hold."""
    before, policy = workload.spec, workload.queue.policy if workload.queue else None
    same_owner = not policy or (policy.team(before), policy.user(before)) == (policy.team(spec), policy.user(spec))
    return same_owner and replace(before, labels=spec.labels) == spec


def _same_need(one: WorkloadRequest, other: WorkloadRequest) -> bool:
    """Whether a claim that was made for one spec also holds for the other."""
    fields = ("pod_sets", "queue", "priority", "active", "backoff_until")
    same = all(getattr(one, name) == getattr(other, name) for name in fields)
    return same and one.timing.not_before == other.timing.not_before


def _must_stop(workload: WorkloadInfo) -> EvictionReason | None:
    if not workload.spec.active:
        return "Deactivated"
    if workload.local.spec and workload.local.spec.stop_policy == "HoldAndDrain":
        return "LocalQueueStopped"
    if workload.allocation.queue.spec.stop_policy == "HoldAndDrain":
        return "ClusterQueueStopped"
    return None
