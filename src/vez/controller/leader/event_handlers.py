"""Passes each watch event to the engine, and enqueues the other jobs that the event concerns."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from vez.api import kinds
from vez.api.core import Pod
from vez.api.kinds import Kind
from vez.controller.background.queue_status import QueueStatusWriter
from vez.controller.background.retention import Retention
from vez.controller.context import LeaderContext
from vez.controller.leader.engine_thread import EngineThread
from vez.controller.reconcile import priority
from vez.controller.reconcile.pod_ungater import PodUngater
from vez.engine import Engine
from vez.workloads.state.engine_sync import ENGINE_KINDS
from vez.workloads.state.job_state import JobState
from vez.workloads.state.pod_sync import pod_key, stuck_at

log = logging.getLogger(__name__)

_Event = tuple[Kind[Any], Any, bool]


@dataclass(frozen=True)
class EventHandlers:
    """The cache's subscriber. `EngineSync.see` enqueues an object's own job, and this class enqueues the others."""

    ctx: LeaderContext
    thread: EngineThread
    ungater: PodUngater
    statuses: QueueStatusWriter
    retention: Retention
    _stuck_timers: dict[str, asyncio.TimerHandle] = field(default_factory=dict)
    _wide_events: list[_Event] = field(default_factory=list)
    """Changes to nodes, queues and settings. Each can requeue every workload, so the engine takes it in on its thread.

    Those that come while the engine is occupied are taken in together.
    """

    def on_event(self, kind: Kind[Any], obj: Any, gone: bool) -> None:
        if kind not in ENGINE_KINDS:
            return self.thread.when_free(partial(self._handle, kind, obj, gone))
        self._wide_events.append((kind, obj, gone))
        if len(self._wide_events) == 1:
            self.thread.when_free(self._take_in_wide_events)
        return None

    def _take_in_wide_events(self) -> None:
        events = self._wide_events.copy()
        self._wide_events.clear()
        work = partial(_apply_and_requeue, self.ctx.sync.access.change(), events)
        self.thread.call_from_callback(work, partial(self._after_wide_events, events))

    def _after_wide_events(self, events: list[_Event], outcome: Callable[[], list[ValueError | None]]) -> None:
        try:
            for (kind, obj, _), problem in zip(events, outcome(), strict=True):
                if problem:
                    self._refused(kind, obj, problem)
                else:
                    self._after_setting(kind, obj)
        except Exception as error:
            self.ctx.failure.catch(error, whatever_its_origin=True)  # Some of the events may have been lost.

    def _handle(self, kind: Kind[Any], obj: Any, gone: bool) -> None:
        try:
            self.see(kind, obj, gone)
        except Exception as error:
            if not self.ctx.failure.catch(error):
                log.exception("failed to take in the %s %s", kind.name, name_of(obj))

    def see(self, kind: Kind[Any], obj: Any, gone: bool) -> None:
        """Handle one version of an object. A malformed one is logged, and a malformed queue says so in its status."""
        try:
            self.ctx.sync.see(kind, obj, gone)
            if kind is kinds.POD:
                self._after_pod(obj, gone)
            elif kind is kinds.WORKLOAD and not gone:
                self.retention.see(obj)
            elif kind in (kinds.WORKLOAD_PRIORITY_CLASS, kinds.PRIORITY_CLASS) and not gone:
                priority.class_changed(self.ctx, obj.metadata.name)
            elif kind in ENGINE_KINDS:
                self._after_setting(kind, obj)
        except ValueError as error:
            self._refused(kind, obj, error)

    def _refused(self, kind: Kind[Any], obj: Any, error: ValueError) -> None:
        log.warning("the %s %s cannot be used: %s", kind.name, name_of(obj), error)
        if kind in ENGINE_KINDS and kind in kinds.KUEUE_KINDS:
            self.statuses.set_problem(kind, obj, str(error))

    def cancel_timers(self) -> None:
        for timer in self._stuck_timers.values():
            timer.cancel()

    def _after_setting(self, kind: Kind[Any], obj: Any) -> None:
        sync, name = self.ctx.sync, obj.metadata.name
        self.statuses.set_problem(kind, obj, None)
        if kind is kinds.NODE:
            self._enqueue((*self.ungater.blocked, *self.ungater.unbound))
            sync.enqueue_keys(sync.engine.allocated_on(name))
        elif kind is kinds.CLUSTER_QUEUE:
            self._enqueue(sync.awaiting_checks)
        elif kind is kinds.NAMESPACE:
            self._enqueue(state for state in sync.by_name.values() if state.namespace == name)

    def _after_pod(self, pod: Pod, gone: bool) -> None:
        ctx, key, deadline = self.ctx, pod_key(pod), stuck_at(pod)
        if timer := self._stuck_timers.pop(key, None):
            timer.cancel()
        if pod.terminal and not ctx.sync.groups.knows(pod):
            ctx.cache.forget(kinds.POD, pod.metadata.name, pod.metadata.namespace)
        if gone or pod.terminal:
            self._enqueue(self.ungater.blocked)
        elif deadline and ctx.sync.pods.state_of(pod) and (left := deadline - ctx.clock.now()) > 0:
            self._stuck_timers[key] = asyncio.get_running_loop().call_later(left + 0.1, self._on_stuck_pod, pod)

    def _on_stuck_pod(self, pod: Pod) -> None:
        self.on_event(kinds.POD, pod, False)
        self._enqueue(self.ungater.blocked)
        message = "It is still terminating long after its grace period; its room on the node counts as in use"
        self.ctx.events.warning(kinds.POD, pod.metadata, "StuckTerminating", message)

    def _enqueue(self, states: Iterable[JobState]) -> None:
        for state in states:
            self.ctx.work_queue.add(state)


def _apply_and_requeue(engine: Engine, events: list[_Event]) -> list[ValueError | None]:
    """Returns for each object why it is malformed, if it is."""
    problems: list[ValueError | None] = []
    for _kind, obj, gone in events:
        try:
            (engine.delete if gone else engine.apply)(obj)
            problems.append(None)
        except ValueError as error:
            problems.append(error)
    _ = engine.view  # The engine requeues only at the next question, which could otherwise come on the event loop.
    return problems


def name_of(obj: Any) -> str:
    """`namespace/name`, or only the name of a cluster-scoped object."""
    return "/".join(filter(None, (obj.metadata.namespace, obj.metadata.name)))
