"""The engine's interface: events go in through these methods, and decisions come out of `decide`."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from copy import deepcopy
from functools import wraps
from typing import Concatenate, NamedTuple, ParamSpec, TypeVar

from vez.api.config import Configuration
from vez.engine import invariants
from vez.engine.cache.nodes import NodeInfo
from vez.engine.cache.queues import LocalQueueInfo
from vez.engine.cache.transaction import Transaction
from vez.engine.cache.workload import WorkloadInfo
from vez.engine.framework import Plugin
from vez.engine.placement import inspection, replacement
from vez.engine.plugins import registry
from vez.engine.plugins.base import Handle
from vez.engine.scheduler.context import SchedulerContext, WorkloadError
from vez.engine.scheduler.cycle import Scheduler
from vez.engine.scheduler.explain import Explainer
from vez.engine.scheduler.intake import Intake
from vez.engine.scheduler.lifecycle import WorkloadLifecycle
from vez.engine.scheduler.store import WorkloadStore
from vez.engine.snapshot import PodEntry, Snapshot, WorkloadEntry
from vez.engine.types.reasons import Reason
from vez.engine.types.spec import (
    Amounts,
    ClusterObject,
    Decision,
    Host,
    Lateness,
    Memory,
    Move,
    PodSetSpec,
    QueueStatus,
    WorkloadAdmission,
    WorkloadRequest,
)
from vez.engine.types.states import HOLDING_QUOTA, State
from vez.engine.types.traits import Traits
from vez.engine.view import EngineView

_Result = TypeVar("_Result")
_Arguments = ParamSpec("_Arguments")
_Method = Callable[Concatenate["Engine", _Arguments], _Result]


class EngineFailure(NamedTuple):
    """An exception that escaped the engine. Trials are undone, but a real change may be half made."""

    error: Exception
    workload: str | None
    """The key of the waiting workload that the engine was working on, if any."""


def _entry_point(sync: bool) -> Callable[[_Method[_Arguments, _Result]], _Method[_Arguments, _Result]]:
    """Record an exception in `Engine.failure`. With `sync`, first work out the consequences of earlier changes."""

    def decorate(method: _Method[_Arguments, _Result]) -> _Method[_Arguments, _Result]:
        @wraps(method)
        def wrapper(engine: Engine, /, *args: _Arguments.args, **named: _Arguments.kwargs) -> _Result:
            try:
                if sync:
                    engine._intake.sync()
                return method(engine, *args, **named)
            except Exception as error:
                if sync or not isinstance(error, ValueError):  # That is a malformed object, which changes nothing.
                    engine.failure = EngineFailure(error, error.key if isinstance(error, WorkloadError) else None)
                raise

        return wrapper

    return decorate


_records = _entry_point(sync=False)
"""For the methods that only record a change, so that a burst of them stays cheap."""
_synced = _entry_point(sync=True)
"""For every other method."""


class Engine:
    """Events may come in any order, and an event about an unknown workload or pod is ignored."""

    def __init__(self, config: Configuration, now: float = 0.0) -> None:
        self.failure: EngineFailure | None = None
        """Once this is set, build a new engine and do not use this one again."""
        self._config = config
        self._resources = registry.resource_model(config)
        context = self._context = SchedulerContext(config, now, self._resources)
        self._cache = context.cache
        self._lifecycle = WorkloadLifecycle(context)
        self._store = WorkloadStore(context, self._lifecycle)
        self._registry = registry.Registry(Handle(context, self._store))
        self._plugins = context.plugins = self._registry.plugins
        for gate in self._plugins.gates:
            self._store.watch_for(gate)
        self._intake = Intake(context, self._lifecycle, self._store)
        self._scheduler = Scheduler(context, self._lifecycle, self._store)
        self._explainer = Explainer(context, self._store)
        self._former_preemptors: dict[str, None] = {}
        """The keys of the workloads that restored victims name as their preemptors."""

    @classmethod
    def of(cls, snapshot: Snapshot) -> Engine:
        """Build an engine from a snapshot. Malformed objects are left out, as the controller leaves them out."""
        engine = cls(snapshot.config, snapshot.now)
        for source in snapshot.objects:
            with suppress(ValueError):
                engine.apply(source)
        engine._load(snapshot)
        return engine

    @_synced
    def _load(self, snapshot: Snapshot) -> None:
        for key, history in snapshot.histories.items():
            if local := self._cache.catalog.locals.get(key):
                local.history = deepcopy(history)
                self._context.past_usage.rescore(local)
        if snapshot.memory:
            self._registry.recall(snapshot.memory)
        self._registry.cap.evicted = list(snapshot.evicted)
        for entry in snapshot.entries:
            workload = self._store.record(self._store.prepare(entry.spec))
            workload.done, workload.waiting_since = entry.done, entry.queued or workload.waiting_since
        # A job's estimate takes in those that run already, so they come first, in the order in which they started.
        for entry in sorted(snapshot.entries, key=lambda each: each.since if each.admission else math.inf):
            if entry.admission:
                self.restore(entry.spec, entry.admission, entry.since, entry.leaving)
            else:
                self._store.requeue(self._cache.workloads[entry.spec.key])
        for pod in snapshot.pods:
            self.set_pod(pod.key, pod.node, pod.requests, pod.workload, pod.terminating, pod.traits)

    @_synced
    def snapshot(self) -> Snapshot:
        """Copy the engine's state. Later changes to the engine do not alter the snapshot."""
        evicted = (State.EVICTING, State.STUCK)
        entries = [
            WorkloadEntry(
                each.spec, each.admission, each.admitted_at, each.state in evicted, each.done, each.waiting_since
            )
            for each in self._cache.workloads.values()
        ]
        pods = [PodEntry(key, pod.node.name, *pod[1:]) for key, pod in self._cache.nodes.pods.items()]
        for local in self._cache.catalog.locals.values():
            self._context.past_usage.catch_up(local)
        histories = {key: deepcopy(local.history) for key, local in self._cache.catalog.locals.items()}
        objects, capped = list(self._intake.objects.values()), list(self._registry.cap.evicted)
        return Snapshot(self._cache.now, self._config, objects, entries, pods, self.memory(), histories, capped)

    # Time

    @_records
    def advance(self, now: float) -> None:
        """Tell the engine the time. An earlier time than the last is ignored."""
        context = self._context
        self._cache.now = max(now, self._cache.now)
        context.queues.advance(now)
        now = self._cache.now
        if self._intake.is_outdated() and now >= min(self._next_plugin_timer(), context.past_usage.next_sample):
            self._intake.sync()
        for plugin in self._plugins.having[Plugin.advance]:
            plugin.advance(now)
        if now >= context.past_usage.next_sample:
            context.past_usage.sample_all()

    @property
    def next_timer(self) -> float | None:
        """When to call `advance` and `decide` even if nothing else happens."""
        at = min(self._context.past_usage.next_sample, self.next_change)
        return at if at < math.inf else None

    @property
    def next_change(self) -> float:
        """Like `next_timer`, but infinite for never, and without the samples of past usage, which may come late."""
        turns = math.inf if self._plugins.blocks_all() else self._context.queues.next_timer()
        return min(turns, self._next_action(), self._next_plugin_timer())

    def _next_action(self) -> float:
        at = min([action.due_at() for action in self._plugins.actions], default=math.inf)
        interruption = min([each.due_at() for each in self._plugins.interrupters], default=math.inf)
        return interruption if interruption < at and not self._plugins.blocks_all() else at

    def _next_plugin_timer(self) -> float:
        return min([plugin.next_timer() for plugin in self._plugins.having[Plugin.next_timer]], default=math.inf)

    # The cluster

    @_records
    def apply(self, source: ClusterObject) -> None:
        """Take in a new or changed object. Raises ValueError, and changes nothing, if it is malformed."""
        self._intake.set_object(source, exists=True)

    @_records
    def delete(self, source: ClusterObject) -> None:
        self._intake.set_object(source, exists=False)

    @_records
    def set_pod(
        self,
        key: str,
        node: str,
        requests: Amounts,
        workload: str | None,
        terminating: bool = False,
        traits: Traits | None = None,
    ) -> None:
        """Take in a pod that is on a node, given by name or hostname. A pod of no workload counts until it is gone."""
        self._intake.set_pod(key, node, requests, workload, terminating, traits)

    @_records
    def remove_pod(self, key: str) -> None:
        self._intake.remove_pod(key)

    # Workloads

    @_synced
    def submit(self, spec: WorkloadRequest) -> None:
        """Take in a new or changed workload. One that is admitted keeps its allocation."""
        self._store.submit(spec)

    @_synced
    def restore(
        self,
        spec: WorkloadRequest,
        admission: WorkloadAdmission,
        since: float,
        evicted: bool = False,
        preemptor: str | None = None,
    ) -> None:
        """Count an admission that was found in the cluster, as it is and whether or not it fits."""
        workload = self._store.record(self._store.prepare(spec))
        self._lifecycle.restore(workload, admission, since)
        if evicted:
            self._lifecycle.note_stopping(workload)
            if preemptor:
                self._former_preemptors[preemptor] = None
        self._store.requeue(workload)

    @_synced
    def reallocate(self, key: str, admission: WorkloadAdmission) -> None:
        """The workload now holds this instead, in the same ClusterQueue: fewer pods, or other nodes.

        Quota follows `usage` and nodes follow `domains`, whatever `count` is, and whether or not it fits.
        """
        workload = self._in_state(key, *HOLDING_QUOTA)
        if workload and admission != workload.admission:
            self._lifecycle.reallocate(workload, admission)

    @_synced
    def replace_node(self, key: str, node: str, staying: Container[tuple[str, int]] = ()) -> WorkloadAdmission | None:
        """Allocate other nodes to the workload's pods on this node, except for the pod sets and ranks in `staying`.

        Returns None, and changes nothing, if there are none. Each pod keeps its rank, so a node can be listed twice.
        """
        workload, failed = self._in_state(key, State.ADMITTED), self._cache.nodes.find(node)
        if workload is None or failed is None:
            return None
        return self._move(workload, replacement.moves_off(failed, workload, staying, self._cache.nodes), failed)

    @_synced
    def move_pods(self, key: str, moves: Sequence[Move]) -> WorkloadAdmission | None:
        """Allocate nodes afresh to these pods, in order. Returns None, and changes nothing, unless all find one."""
        workload = self._in_state(key, State.ADMITTED)
        return self._move(workload, moves, None) if workload else None

    def _move(self, workload: WorkloadInfo, moves: Sequence[Move], avoid: NodeInfo | None) -> WorkloadAdmission | None:
        view = self._registry.access.reserved_against(workload)
        if admission := replacement.carry_out(moves, workload, self._cache, view, avoid):
            self.reallocate(workload.key, admission)
        return admission

    def await_readiness(self) -> None:
        """From now on, admit nothing while an admitted workload is not ready. Copies of the engine do not wait."""
        self._registry.readiness.enabled = True

    @_synced
    def set_ready(self, key: str, ready: bool) -> None:
        """A workload is not ready when it is admitted or restored, and is not waited for once it is evicted."""
        if workload := self._in_state(key, State.ADMITTED):
            gate = self._registry.readiness
            (gate.mark_ready if ready else gate.mark_unready)(workload)

    @_synced
    def stopping(self, key: str) -> None:
        """The workload is being evicted, for a cause that the engine did not decide."""
        if workload := self._in_state(key, State.ADMITTED):
            self._lifecycle.note_stopping(workload)

    @_synced
    def give_up_on(self, key: str) -> None:
        """An evicted workload does not stop. Its allocation goes on counting, and its preemptor looks elsewhere."""
        if workload := self._in_state(key, State.EVICTING):
            self._lifecycle.give_up_on(workload)

    @_synced
    def release(self, key: str) -> None:
        """The workload has stopped, or its admission was never recorded. It waits again, in its old place."""
        if workload := self._in_state(key, *HOLDING_QUOTA):
            if workload.state is State.ADMITTED:
                self._context.past_usage.charge(workload, -1)
            self._lifecycle.vacate(workload)
            self._store.requeue(workload)

    @_synced
    def remove(self, key: str, finished: bool = False) -> None:
        """The workload finished or was deleted."""
        if workload := self._cache.workloads.get(key):
            self._store.remove(workload, finished)

    def _in_state(self, key: str, *states: State) -> WorkloadInfo | None:
        workload = self._cache.workloads.get(key)
        return workload if workload and workload.state in states else None

    # Decisions

    @property
    def busy(self) -> bool:
        """Whether `decide` has anything to do."""
        return bool(
            ((self._context.queues.busy or self._lifecycle.due) and not self._plugins.blocks_all())
            or self._lifecycle.decisions
            or self._former_preemptors
            or self._next_action() <= self._cache.now
            or self._intake.is_outdated()
        )

    @_synced
    def decide(self) -> list[Decision]:
        """Run one cycle, which may decide nothing. Call it for as long as the engine is `busy`."""
        while self._former_preemptors:
            if workload := self._in_state(self._former_preemptors.popitem()[0], State.PENDING):
                self._lifecycle.due[workload] = None
        self._scheduler.cycle()
        self._intake.sync()
        decisions, self._lifecycle.decisions = self._lifecycle.decisions, []
        return decisions

    # Questions about the plugins

    @property
    def paused(self) -> bool:
        """Whether a Pause stops admissions."""
        return bool(self._registry.pauses.blocks_all())

    @property
    def evictions_paused(self) -> bool:
        """Whether there is any Pause. Only what a person asks for, by deactivating or draining, is then evicted."""
        return self._registry.pauses.widest is not None

    @_synced
    def lateness(self, key: str) -> Lateness | None:
        """None unless the workload has a deadline, under a Policy, that it is not expected to meet."""
        workload = self._cache.workloads.get(key)
        return self._registry.lateness.late.get(workload) if workload else None

    @_synced
    def take_lateness_changes(self) -> list[str]:
        """The workloads that have become late, or are no longer, since the last call."""
        return [workload.key for workload in self._registry.lateness.take_changes()]

    @_synced
    def memory(self) -> Memory:
        return self._registry.memory(self._cache.now)

    @_synced
    def recall(self, memory: Memory) -> None:
        """Take up what an earlier engine had learnt. Call it after the Policies are applied, and before workloads.

        What that engine evicted last is not known, so under a cap this one preempts nothing in its first minute.
        """
        self._registry.cap.assume_used_up()
        self._registry.recall(memory)

    def charged(self, pod_set: PodSetSpec) -> Amounts:
        """What one pod of the pod set counts for against quota, after exclusions and transformations."""
        return self._resources.quota_of(pod_set)

    # Questions about workloads and nodes

    @property
    @_synced
    def view(self) -> EngineView:
        return EngineView(self._context, self._registry)

    @_synced
    def reason(self, key: str) -> Reason | None:
        """Why the workload waits. None if it does not, or if it is about to have its turn."""
        workload = self._cache.workloads.get(key)
        return self._explainer.reason(workload) if workload else None

    @_synced
    def take_reason_changes(self) -> list[str]:
        """The waiting workloads that have a first reason, or another kind of reason, since the last call."""
        return [workload.key for workload in self._explainer.take_changes()]

    @_synced
    def blocking_pods(self, key: str) -> list[str]:
        """The terminating pods that must be gone before this workload's pods can all be bound."""
        workload = self._in_state(key, State.ADMITTED)
        return inspection.blocking_pods(workload, self._cache) if workload else []

    @_synced
    def misplaced(self, key: str, hosts: Container[str | None] | None = None) -> str | None:
        """The name of a node that is allocated to the workload but could no longer take its pods.

        With `hosts`, only the nodes that have one of these hostname labels are looked at.
        """
        workload = self._in_state(key, State.ADMITTED)
        with self._without_claims():
            node = workload and inspection.misplaced(workload, hosts, self._cache)
        return node.name if node else None

    @_synced
    def unsuited_flavor(self, key: str) -> str | None:
        """A flavor that the workload holds, and that its pods' selector or affinity has since come to rule out."""
        workload = self._in_state(key, State.ADMITTED)
        return inspection.unsuited_flavor(workload, self._cache) if workload else None

    @_synced
    def failed_hosts(self, key: str) -> list[Host]:
        """The workload's nodes that are gone, not Ready or cordoned, or have a taint that it does not tolerate."""
        workload = self._in_state(key, State.ADMITTED)
        if workload is None:
            return []
        doubtful = [each for each in workload.allocation.nodes if each.node.taints or not each.node.usable]
        return [node.describe() for node in dict.fromkeys(inspection.unaccepting(workload, doubtful, self._cache))]

    def host(self, hostname: str) -> Host | None:
        node = self._cache.nodes.by_hostname.get(hostname)
        return node.describe() if node else None

    def allocated_on(self, node: str) -> list[str]:
        """The workloads that have room on a node, which is given by its name or its hostname."""
        found = self._cache.nodes.find(node)
        return list(found.allocated) if found else []

    @_synced
    def overbooked(self, key: str) -> bool:
        """Whether the workload's allocation passes a quota limit or overfills a node."""
        workload = self._in_state(key, State.ADMITTED)
        if workload is None:
            return False
        with self._without_claims() as trial:
            trial.remove(workload.allocation)
            return not workload.allocation.fits()

    def cluster_queue_status(self, name: str) -> QueueStatus:
        queue = self._cache.catalog.queue(name)
        self._intake.sync()  # Only now, so that an unknown queue is linked, and learns why it is inactive.
        with self._without_claims():
            return queue.status(fair_sharing=bool(self._cache.fair_sharing))

    @_synced
    def local_queue_status(self, namespace: str, name: str) -> QueueStatus:
        local = self._cache.catalog.locals.get((namespace, name)) or LocalQueueInfo(namespace, name)
        self._context.past_usage.catch_up(local)
        return local.status()

    @_synced
    def cohort_share(self, name: str) -> int | None:
        cohort = self._cache.catalog.cohorts.get(name)
        with self._without_claims():
            return cohort.weighted_share() if cohort and self._cache.fair_sharing else None

    def _without_claims(self) -> Transaction:
        """A claim overlaps with its victims' allocations, so questions about what is really held leave it out."""
        trial = Transaction()
        trial.remove_all(self._cache.allocations.claims)
        return trial

    @_synced
    def check(self) -> None:
        """Recompute every derived figure from scratch. Raises AssertionError if one differs."""
        invariants.check(self._context, self._lifecycle, self._store)
        for plugin in self._plugins.all:
            plugin.check()
        if not (self.busy or self._context.queues.has_unoffered_capacity or self._plugins.blocks_all()):
            invariants.check_settled(self._context)
