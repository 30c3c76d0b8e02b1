"""The engine's one door: events go in by these methods, and decisions come out of `decide`."""

from __future__ import annotations

import math

from vez.api import core, quantity, times
from vez.api import queues as api
from vez.api.config import Configuration
from vez.api.policy import Policy
from vez.engine import explain, invariants, reasons, status
from vez.engine.agenda import Agenda
from vez.engine.catalog import Catalog
from vez.engine.demand import constraints_on
from vez.engine.ledger import Ledger
from vez.engine.nodes import Fleet, Node, Pod, footprint
from vez.engine.nomination import Nominator
from vez.engine.policy.books import Books
from vez.engine.policy.planner import Planner
from vez.engine.queues import LocalQueue
from vez.engine.roster import Roster
from vez.engine.scheduler import Scheduler
from vez.engine.spec import Admission, Amounts, Decision, Memory, QueueStatus, WorkloadSpec
from vez.engine.usage import Decay, History
from vez.engine.workload import State, Workload, lifted

ClusterObject = (
    api.ClusterQueue
    | api.Cohort
    | api.LocalQueue
    | api.ResourceFlavor
    | api.Topology
    | api.AdmissionCheck
    | Policy
    | core.Namespace
    | core.Node
)


class Engine:
    """Events may come in any order, and an event about an unknown workload or pod is ignored."""

    def __init__(self, config: Configuration, now: float = 0.0) -> None:
        decay = _decay(config)
        strategies = config.fair_sharing.preemption_strategies if config.fair_sharing else ()
        self._fleet = Fleet()
        self._catalog = Catalog(self._fleet, usage_ordering=decay is not None)
        leaving: dict[Workload, None] = {}
        self._agenda = Agenda(self._catalog, leaving)
        self._nominator = Nominator(strategies, tuple(config.resources.exclude_resource_prefixes))
        self._planner = Planner(self._fleet.view, self._agenda, self._nominator)
        self._books = Books(self._agenda, self._planner)
        self._ledger = Ledger(self._fleet, self._catalog, decay, self._books, leaving)
        self._scheduler = Scheduler(self._ledger, self._agenda, self._nominator, self._planner, self._books)
        self._roster = Roster(self._catalog, self._ledger, self._agenda, self._scheduler, self._books)
        self._agenda.now = now
        self._next_sample = now + decay.interval if decay else math.inf
        self._held: set[Workload] = set()
        self._former_preemptors: dict[str, None] = {}

    # Time

    def advance(self, now: float) -> None:
        """Tell the engine the time. It never runs backwards."""
        self._agenda.advance(now)
        self._books.accrue()
        now = self._agenda.now
        if self._ledger.decay and now >= self._next_sample:
            self._link()
            self._next_sample = now + self._ledger.decay.interval
            for local in self._catalog.locals.values():
                self._ledger.sample(local, now)
                if local.queue and local.queue.strict and local.lanes:
                    self._agenda.stir(local.queue)

    @property
    def next_timer(self) -> float | None:
        """When to call `advance` and `decide` even if nothing else happens."""
        at = min(self._next_sample, self._agenda.next_timer, self._planner.next_timer)
        return at if at < math.inf else None

    # The cluster

    def apply(self, source: ClusterObject) -> None:
        """Take in a new or changed object. Raises ValueError, and changes nothing, if it is malformed."""
        self._store(source, exists=True)

    def delete(self, source: ClusterObject) -> None:
        self._store(source, exists=False)

    def _store(self, source: ClusterObject, exists: bool) -> None:
        name, catalog = source.metadata.name, self._catalog
        match source:
            case core.Node():
                self._set_node(name, source if exists else None)
            case core.Namespace():
                self._set_namespace(name, source.metadata.labels if exists else {})
            case api.LocalQueue():
                self._set_local_queue(source, exists)
            case api.ClusterQueue():
                catalog.set_queue(name, source if exists else None)
            case api.Cohort():
                catalog.set_cohort(name, source if exists else None)
            case api.ResourceFlavor():
                catalog.set_flavor(name, source if exists else None)
            case api.Topology():
                catalog.set_topology(name, source if exists else None)
            case Policy():
                catalog.set_policy(name, source if exists else None)
            case api.AdmissionCheck():
                catalog.set_check(name, source if exists else None)

    def _set_node(self, name: str, source: core.Node | None) -> None:
        node = self._fleet.node(name)
        labels = node.labels
        if self._fleet.update(name, source):
            self._planner.reconsider()
            for flavor in self._catalog.flavors.values():
                if flavor.selects(labels) or flavor.selects(node.labels):
                    if labels != node.labels:
                        flavor.uproot()
                    for queue in flavor.queues:
                        self._agenda.freed(queue)
        self._fleet.discard_if_gone(node)

    def _set_namespace(self, name: str, labels: dict[str, str]) -> None:
        if self._catalog.set_namespace(name, labels):
            self._link()
            for local in [local for local in self._catalog.locals.values() if local.namespace == name]:
                self._refile(local)

    def _set_local_queue(self, source: api.LocalQueue, exists: bool) -> None:
        spec = source.spec if exists else None
        weight = quantity.to_float(spec.fair_sharing.weight) if spec else 1.0
        local = self._catalog.local(source.metadata.namespace, source.metadata.name)
        if spec != local.spec:
            if spec and not local.spec:
                local.history = _recorded_history(source) or History(at=self._agenda.now)
            queue = self._catalog.queue(spec.cluster_queue) if spec else None
            if queue is not local.queue:
                for workload in local.workloads:
                    self._roster.set_aside(workload)
                local.attach(queue)
            local.spec, local.weight = spec, weight
            if local.workloads:
                self._link()
            self._refile(local)
        self._catalog.discard_if_gone(local)

    def _refile(self, local: LocalQueue) -> None:
        self._ledger.rescore(local)
        for workload in list(local.workloads):
            self._roster.file(workload)
        if local.queue:
            self._agenda.stir(local.queue)

    def _link(self) -> None:
        """Work out the consequences of changes to the administrator's objects."""
        if self._catalog.stale:
            changed = self._catalog.link()
            self._agenda.regroup()
            self._planner.reconsider()
            self._nominator.era += 1
            for queue in changed:
                queue.line.forget_demands()
                for local in list(queue.locals):
                    self._refile(local)
                for workload in [each for running in queue.running.values() for each in running]:
                    self._roster.file(workload)
                self._agenda.freed(queue)

    # Pods

    def set_pod(self, key: str, node: str, requests: Amounts, workload: str | None, terminating: bool = False) -> None:
        """A pod that is bound and has not ended. One of no workload counts as use until it is gone."""
        pod = Pod(self._fleet.node(node), footprint(requests), workload, terminating and workload is not None)
        if self._fleet.pods.get(key) == pod:
            return
        before = self._fleet.pop_pod(key)
        self._fleet.put_pod(key, pod)
        owner = self._roster.workloads.get(workload or "")
        if owner and owner.holds_quota and not pod.leaving and (left := self._ledger.follow(owner, pod)):
            self._agenda.freed_nodes([left])
        self._recount(pod.node)
        if before and before.node is not pod.node:
            self._recount(before.node)

    def remove_pod(self, key: str) -> None:
        if pod := self._fleet.pop_pod(key):
            self._recount(pod.node)

    def _recount(self, node: Node) -> None:
        if node.recount():
            self._planner.replan()
            self._agenda.freed_nodes([node])
        self._fleet.discard_if_gone(node)

    # Workloads

    def submit(self, spec: WorkloadSpec) -> None:
        """Take in a new or changed workload. One that is admitted keeps its booking."""
        known = self._roster.workloads.get(spec.key)
        if known is None or known.spec != spec:
            self._link()
            workload = self._roster.enter(spec)
            self._roster.file(workload)
            if known is None and workload.lane and workload.local.queue:
                self._agenda.arrived(workload.local.queue)

    def restore(
        self,
        spec: WorkloadSpec,
        admission: Admission,
        since: float,
        evicted: bool = False,
        preemptor: str | None = None,
    ) -> None:
        """Book an admission that was found in the cluster, as it is and whether or not it fits."""
        self._link()
        workload = self._roster.enter(spec)
        self._roster.vacate(workload)
        self._ledger.open(workload, self._ledger.read(spec, admission), since)
        if evicted:
            self._ledger.mark_leaving(workload)
            if preemptor:
                self._former_preemptors[preemptor] = None
        self._roster.file(workload)

    def stopping(self, key: str) -> None:
        """The workload is being evicted, for a cause that the engine did not decide."""
        if workload := self._in_state(key, State.ADMITTED):
            self._ledger.mark_leaving(workload)

    def give_up_on(self, key: str) -> None:
        """An evicted workload does not stop. It goes on counting, and its preemptor looks elsewhere."""
        if workload := self._in_state(key, State.LEAVING):
            self._ledger.mark_stuck(workload)
            self._scheduler.stop_waiting_for(workload)
            self._agenda.freed(workload.booking.queue, (seat.node for seat in workload.booking.seats))

    def release(self, key: str) -> None:
        """The workload has stopped, or its admission was never recorded. It waits again, in its old place."""
        if workload := self._in_state(key, State.ADMITTED, State.LEAVING, State.STUCK):
            self._link()
            if workload.state is State.ADMITTED:
                self._ledger.charge_history(workload, self._agenda.now, -1)
            self._roster.vacate(workload)
            self._roster.file(workload)

    def remove(self, key: str, finished: bool = False) -> None:
        """The workload finished or was deleted."""
        if workload := self._roster.workloads.get(key):
            self._nominator.era += 1
            if finished and workload.state is State.ADMITTED:
                self._books.learn(workload)
            self._roster.forget(workload)

    def _in_state(self, key: str, *states: State) -> Workload | None:
        workload = self._roster.workloads.get(key)
        return workload if workload and workload.state in states else None

    # Decisions

    @property
    def busy(self) -> bool:
        scheduler = self._scheduler
        return bool(
            self._agenda.busy
            or self._planner.next_timer <= self._agenda.now
            or scheduler.due
            or scheduler.decisions
            or self._catalog.stale
            or self._former_preemptors
        )

    def decide(self) -> list[Decision]:
        """Run one cycle, which may decide nothing. Call it for as long as the engine is `busy`."""
        self._link()
        while self._former_preemptors:
            if workload := self._in_state(self._former_preemptors.popitem()[0], State.WAITING):
                self._scheduler.due[workload] = None
        self._scheduler.cycle()
        decisions, self._scheduler.decisions = self._scheduler.decisions, []
        return decisions

    # Questions

    def reason(self, key: str) -> reasons.Reason | None:
        """Why the workload waits. None if it does not, or if it is about to have its turn."""
        self._link()
        workload = self._roster.workloads.get(key)
        if workload is None or workload.holds_quota:
            return None
        if workload.victims is not None:
            return reasons.AwaitingVictims(len(workload.victims))
        return self._why(workload) if workload.lane else self._roster.obstacle(workload)

    def _why(self, workload: Workload) -> reasons.Reason | None:
        queue = workload.local.queue
        assert queue
        if self._agenda.unsettled(queue):
            return None
        return explain.why_blocked(self._nominator, self._planner, queue, workload)

    def take_reason_changes(self) -> list[str]:
        """The waiting workloads that have a first reason, or another kind of reason, since the last call."""
        self._link()
        untold, self._roster.untold = self._roster.untold | self._scheduler.claimants, {}
        held = self._planner.holds
        untold |= dict.fromkeys(self._held ^ held.keys())
        self._held = set(held)
        retried, self._agenda.retried = self._agenda.retried, {}
        shapes = dict.fromkeys(shape for queue in retried for shape in queue.line.shapes.values())
        for shape in shapes | dict.fromkeys(each.shape for each in untold if each.lane):
            reason = self._why(next((each for each in shape.workloads() if each not in held), None) or shape.first())
            if reason is None:
                waiting = dict.fromkeys(shape.workloads())
                self._roster.untold |= {each: None for each in untold if each in waiting} or {shape.first(): None}
                untold = {each: None for each in untold if each not in waiting}
            elif reason.kind != shape.reported:
                shape.reported = reason.kind
                untold |= dict.fromkeys(shape.workloads())
        return [
            workload.key for workload in untold if not workload.holds_quota and workload.key in self._roster.workloads
        ]

    def memory(self) -> Memory:
        return self._books.memory()

    def recall(self, memory: Memory) -> None:
        """Take up what an earlier engine had learnt. Call it after the Policies are applied, and before workloads."""
        self._books.recall(memory, self._catalog.policies)

    def blocking_pods(self, key: str) -> list[str]:
        """The terminating pods that must be gone before this workload's pods can all be bound."""
        workload = self._in_state(key, State.ADMITTED)
        nodes = dict.fromkeys(seat.node for seat in workload.booking.seats) if workload else ()
        return [pod for node in nodes for pod in node.pods_in_the_way(key)]

    def misplaced(self, key: str) -> str | None:
        """A node that is booked for the workload but could no longer take its pods."""
        workload = self._in_state(key, State.ADMITTED)
        if workload is None:
            return None
        booking = workload.booking
        flavors = [self._catalog.flavors[name] for name, _ in booking.quota if name in self._catalog.flavors]
        for node, _, pods, index in booking.seats:
            pod_set = workload.spec.pod_sets[index]
            if pods and not any(f.selects(node.labels) and node.accepts(constraints_on(f, pod_set)) for f in flavors):
                return node.name
        with lifted(self._scheduler.claimants):
            overfilled = booking.overfilled()
        return overfilled.name if overfilled else None

    def overbooked(self, key: str) -> bool:
        """Whether the workload's booking passes a quota limit or overfills a node."""
        self._link()
        workload = self._in_state(key, State.ADMITTED)
        if workload is None:
            return False
        with lifted([workload, *self._scheduler.claimants]):
            return not workload.booking.fits()

    def cluster_queue_status(self, name: str) -> QueueStatus:
        queue = self._catalog.queue(name)
        self._link()
        with lifted(self._scheduler.claimants):
            return status.of_cluster_queue(queue, fair_sharing=bool(self._nominator.strategies))

    def local_queue_status(self, namespace: str, name: str) -> QueueStatus:
        self._link()
        return status.of_local_queue(self._catalog.locals.get((namespace, name)) or LocalQueue(namespace, name))

    def cohort_share(self, name: str) -> int | None:
        self._link()
        cohort = self._catalog.cohorts.get(name)
        with lifted(self._scheduler.claimants):
            return status.weighted_share(cohort) if cohort and self._nominator.strategies else None

    def check(self) -> None:
        """Recompute every derived figure from scratch. Raises AssertionError if one differs."""
        self._link()
        invariants.check(self._fleet, self._catalog, self._ledger, self._scheduler, self._roster)
        invariants.check_plans(self._fleet, self._books, self._planner, self._roster)
        if not self.busy and not self._agenda.gathering:
            invariants.check_settled(self._catalog, self._nominator, self._planner)


def _decay(config: Configuration) -> Decay | None:
    sharing = config.admission_fair_sharing
    if sharing is None:
        return None
    return Decay(float(sharing.usage_half_life_time), float(sharing.usage_sampling_interval), sharing.resource_weights)


def _recorded_history(source: api.LocalQueue) -> History | None:
    record = source.status.fair_sharing.admission_fair_sharing_status if source.status.fair_sharing else None
    if record is None:
        return None
    consumed = {resource: quantity.to_float(amount) for resource, amount in record.consumed_resources.items()}
    return History(consumed, times.parse_time(record.last_update))
