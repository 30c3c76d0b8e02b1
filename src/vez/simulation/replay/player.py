"""Plays a trace against the engine in virtual time, and records every run of every job."""

import gc
import hashlib
import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from typing import Literal

from msgspec import Struct

from vez.api import names, queues
from vez.api.checkpoints import kept_work
from vez.api.policy import Policy
from vez.api.reservation import DAY, Reservation
from vez.engine.types.reasons import Reason
from vez.engine.types.spec import Admit, Evict, NodeConstraints, PodSetSpec, Timing, WorkloadAdmission, WorkloadRequest
from vez.io.traces import TraceJob
from vez.io.traces.writing import write_csv
from vez.simulation.feasibility import obstacle_when_alone
from vez.simulation.loop import Simulation, StepBudget
from vez.simulation.replay.binder import Binder, Placement, names_hosts
from vez.simulation.replay.cluster import SimulatedCluster

Outcome = Literal["finished", "evicted", "aborted"]
"""A run is "aborted" if it was evicted while it was still starting up."""
_PATIENCE = 7 * DAY
_HORIZON = 366 * DAY
"""A job does not wait for a Reservation that ends more than this long after the trace's last arrival."""


class SimulatedRun(Struct, frozen=True, gc=False):
    """One stretch in which a job had GPUs.

    The job has them from `bound` to `freed`, and works from `start` to `end`. Before that it starts up, and after that
    it terminates.
    """

    job: TraceJob
    nodes: list[str]
    """One node name for each pod."""
    bound: float
    start: float
    end: float
    freed: float
    outcome: Outcome
    speed: float = 1


@dataclass(frozen=True)
class Schedule:
    """Everything that happened in one replay."""

    runs: list[SimulatedRun]
    """In order of start."""
    unplaced: list[tuple[TraceJob, str]]
    """The jobs that never finished, each with the reason."""

    def write(self, path: Path) -> None:
        """Write the CSV file of --runs."""
        rows = (
            (run.job.name, run.job.team, run.start, run.end, run.job.gpus, run.outcome, " ".join(run.nodes))
            for run in self.runs
            if run.outcome != "aborted"
        )
        write_csv(path, ("job", "team", "start", "end", "gpus", "outcome", "nodes"), rows)


class WorkloadBuilder:
    """Makes the engine's request for a job. The job's real duration is not part of it: a scheduler cannot know that."""

    def __init__(
        self, cluster: SimulatedCluster, checkpoint: float = 0, priorities: bool = True, interruptible: float = 0
    ) -> None:
        self._cluster = cluster
        self._checkpoint = checkpoint or None
        self._priorities = priorities
        self._interruptible = interruptible
        self._constraints = NodeConstraints(tolerations=(cluster.toleration,))
        specs = [policy.spec for policy in cluster.all(Policy)]
        self._team_labels = [spec.team_label for spec in specs if spec.team_label]
        self._user_labels = [spec.user_label for spec in specs if spec.user_label]
        self._pod_sets: dict[tuple[int, int], tuple[PodSetSpec]] = {}
        """Jobs of one shape share their pod set, so that the engine hashes it once and compares it by identity."""

    def spec(self, job: TraceJob) -> WorkloadRequest:
        local, shape = self._cluster.routes[job.team].metadata, (job.pods, job.gpus_per_pod)
        if shape not in self._pod_sets:
            requests = ((self._cluster.resource, job.gpus_per_pod),)
            pods = PodSetSpec(names.DEFAULT_POD_SET, job.pods, requests, constraints=self._constraints)
            self._pod_sets[shape] = (pods,)
        labels = {}
        for label in self._team_labels:
            labels[label] = job.team
        for label in self._user_labels:
            labels[label] = job.user
        return WorkloadRequest(
            key=job.name,
            namespace=local.namespace,
            queue=local.name,
            pod_sets=self._pod_sets[shape],
            priority=job.priority if self._priorities else 0,
            created=job.submit,
            timing=Timing(
                declared=job.time_limit,
                checkpoint=self._checkpoint,
                deadline=job.deadline,
                not_before=job.not_before,
                interruptible=job.interruptible or self._is_marked(job.name),
            ),
            submitter=job.user,
            labels=labels,
            stem=names.stem(job.name),
        )

    def _is_marked(self, name: str) -> bool:
        """The name decides, so every replay marks the same jobs, and a larger share marks those of a smaller one."""
        if not self._interruptible:
            return False
        return int.from_bytes(hashlib.sha256(name.encode()).digest()[:4]) < self._interruptible * 2**32


class NoRoomOnNodes(Reason, frozen=True):
    """The job was admitted by quota, but its pods cannot all be bound."""

    pods: int
    gpus_per_pod: int

    def __str__(self) -> str:
        return f"It gets quota, but the nodes have no room for {self.pods} x {self.gpus_per_pod} GPUs"


def infeasible_jobs(jobs: Sequence[TraceJob], cluster: SimulatedCluster) -> list[tuple[TraceJob, str]]:
    """The jobs that could not start even with the cluster to themselves, each with the reason."""
    engine = cluster.under([]).reserved([]).engine(0)
    binder, workloads = Binder(cluster, "pack"), WorkloadBuilder(cluster)

    def check_nodes(spec: WorkloadRequest, admission: WorkloadAdmission) -> Reason | None:
        (pods,) = spec.pod_sets
        ((_, gpus),) = pods.requests
        if (nodes := binder.bind(admission, gpus)) is None:
            return NoRoomOnNodes(pods.count, gpus)
        binder.unbind(nodes, gpus)
        return None

    shapes = [(id(cluster.routes[job.team]), job.pods, job.gpus_per_pod) for job in jobs]
    samples = dict(zip(shapes, jobs, strict=True))
    obstacles = {key: obstacle_when_alone(engine, workloads.spec(job), check_nodes) for key, job in samples.items()}
    return [(job, str(obstacle)) for job, shape in zip(jobs, shapes, strict=True) if (obstacle := obstacles[shape])]


@dataclass(frozen=True)
class ReplayConditions:
    """How the simulated jobs and kube-scheduler behave. Times are in seconds."""

    checkpoint: float = 3600
    """The work between two checkpoints. With 0, an evicted job starts over."""
    restart: float = 120
    """The time that a job loses on each run after its first."""
    startup: float = 0
    """The time from getting nodes to starting work."""
    termination: float = 0
    """The time from an eviction to freeing the nodes."""
    placement: Placement = "spread"
    priorities: bool = True
    """Whether the engine is told the jobs' priorities."""
    interruptible: float = 0
    """The share of the jobs that take turns, and keep all their work when they are evicted."""


@dataclass(slots=True)
class _ActiveJob:
    """A job that has arrived and has not finished."""

    job: TraceJob
    saves_every: float | None
    work_left: float
    """The seconds of work, at a speed of 1, that no checkpoint has saved yet."""
    restart: float = 0
    nodes: list[str] = field(default_factory=list)
    pods: list[str] = field(default_factory=list)
    """The keys of the pods that the engine was told about."""
    bound: float = 0
    """When the job got its nodes."""
    speed: float = 1
    terminating: bool = False


def replay(
    jobs: Sequence[TraceJob],
    cluster: SimulatedCluster,
    conditions: ReplayConditions,
    progress: Callable[[int], None] = lambda _: None,
) -> Schedule:
    """Replay jobs, which must be in order of arrival.

    After each instant, `progress` is called with the number of jobs that have finished or can never start.
    """
    return Replay(jobs, cluster, conditions).play(progress)


@contextmanager
def rare_garbage_collection() -> Iterator[None]:
    """For work on a whole trace, which keeps most of the objects that it makes. Collecting them would free little."""
    usual = gc.get_threshold()
    gc.set_threshold(20_000, *usual[1:])
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def _scheduled_moments(jobs: Sequence[TraceJob], cluster: SimulatedCluster) -> set[float]:
    """The not-before times and the ends of Reservations. A job may wait for these however long the fleet is idle.

    Only the first window of a daily Reservation is included: a job that finds no gap within a week never will.
    """
    windows = (each.spec.window(jobs[0].submit) for each in cluster.all(Reservation))
    ends = {window.end for window in windows if window and window.end <= jobs[-1].submit + _HORIZON}
    return ends | {job.not_before for job in jobs if job.not_before is not None}


class Replay(Simulation):
    """A simulation whose jobs arrive as a trace says. A job's name is its workload key."""

    def __init__(self, jobs: Sequence[TraceJob], cluster: SimulatedCluster, conditions: ReplayConditions) -> None:
        super().__init__(cluster.engine(jobs[0].submit), jobs[0].submit, _PATIENCE, StepBudget())
        self.unplaced = infeasible_jobs(jobs, cluster)
        """The jobs that are known so far never to finish, each with the reason."""
        refused = {job.name for job, _ in self.unplaced}
        self._arrivals = deque(job for job in jobs if job.name not in refused)
        self._total = len(jobs)
        self._conditions = conditions
        self._cluster = cluster
        self._engine_sees_nodes = any(flavor.spec.topology_name for flavor in cluster.all(queues.ResourceFlavor))
        self._workloads = WorkloadBuilder(
            cluster, conditions.checkpoint, conditions.priorities, conditions.interruptible
        )
        self._binder = Binder(cluster, conditions.placement)
        self._active: dict[str, _ActiveJob] = {}
        self._unbound: dict[str, WorkloadAdmission] = {}
        """The jobs that hold quota but fit on no nodes, in order of admission."""
        self._jobs_on_nodes = 0
        self._undisturbed_from = math.inf if cluster.all(Reservation) else -math.inf
        """From when on a job on nodes stays there unless another waits: none terminates, and no Reservation evicts."""
        self._moments = deque(sorted(_scheduled_moments(jobs, cluster)))
        self.runs: list[SimulatedRun] = []
        """The runs that have ended so far, in order of their end."""

    def play(self, progress: Callable[[int], None]) -> Schedule:
        with rare_garbage_collection():
            self._loop(after_instant=lambda: progress(self._total - len(self._arrivals) - len(self._active)))
        for name, active in self._active.items():
            job = active.job
            reason = NoRoomOnNodes(job.pods, job.gpus_per_pod) if name in self._unbound else self.engine.reason(name)
            self.unplaced.append((job, str(reason)))
        return Schedule(sorted(self.runs, key=attrgetter("start", "end")), self.unplaced)

    def unfinished(self) -> Iterator[tuple[TraceJob, float]]:
        """The jobs that have arrived and not finished, each with the start of its present run, or else with `now`."""
        for active in self._active.values():
            yield active.job, self._start_of(active) if active.nodes and not active.terminating else self.now

    # Time and events

    def _done(self) -> bool:
        return not (self._arrivals or self._active)

    def _next_event(self) -> float:
        while self._moments and self._moments[0] <= self.now:
            self._moments.popleft()
        arrival = self._arrivals[0].submit if self._arrivals else math.inf
        return min(arrival, self._moments[0]) if self._moments else arrival

    def _next_engine_timer(self) -> float:
        if not self._arrivals and self._jobs_on_nodes == len(self._active) and self.now >= self._undisturbed_from:
            return self.engine.next_change  # No job will wait again, so the samples of past usage cannot matter.
        return math.inf if (timer := self.engine.next_timer) is None else timer

    def _needs_engine_timers(self) -> bool:
        return 0 < self._jobs_on_nodes < len(self._active)

    def _apply_events(self, ended: list[str]) -> None:
        for name in ended:
            active = self._active[name]
            if active.terminating:
                self._unbind(active)
                self.engine.release(name)
            else:
                self.runs.append(self._run_of(active, "finished", freed=self.now))
                self._unbind(self._active.pop(name))
                self.engine.remove(name, finished=True)
        if ended and self._unbound:
            self._bind_waiting()
        while self._arrivals and self._arrivals[0].submit <= self.now:
            job = self._arrivals.popleft()
            spec = self._workloads.spec(job)
            self._active[job.name] = _ActiveJob(job, spec.timing.saves_every, job.duration)
            self.engine.submit(spec)

    # The engine's decisions

    def _admit(self, decision: Admit) -> None:
        if not self._bind(self._active[decision.key], decision.admission):
            self._unbound[decision.key] = decision.admission

    def _evict(self, decision: Evict) -> bool:
        if self._unbound.pop(decision.key, None):
            return True
        active, conditions = self._active[decision.key], self._conditions
        ran, freed = self.now - active.bound - conditions.startup, self.now + conditions.termination
        self.runs.append(self._run_of(active, "evicted" if ran >= 0 else "aborted", freed))
        if ran >= 0:
            active.work_left -= kept_work(ran, active.saves_every, active.restart) * active.speed
            active.restart = conditions.restart
        if conditions.termination:
            active.terminating = True
            self._undisturbed_from = max(self._undisturbed_from, freed)
            self._run_ends.set(decision.key, freed)
        return not active.terminating

    def _release(self, keys: list[str]) -> None:
        for name in keys:
            if self._active[name].nodes:
                self._unbind(self._active[name])
            self.engine.release(name)
        self._bind_waiting()

    def _run_of(self, active: _ActiveJob, outcome: Outcome, freed: float) -> SimulatedRun:
        start = self._start_of(active)
        return SimulatedRun(active.job, active.nodes, active.bound, start, self.now, freed, outcome, active.speed)

    def _start_of(self, active: _ActiveJob) -> float:
        return min(active.bound + self._conditions.startup, self.now)

    # Nodes

    def _bind(self, active: _ActiveJob, admission: WorkloadAdmission) -> bool:
        """Put the job's pods on nodes and start its run. Return False if they do not all fit."""
        job, resource = active.job, self._cluster.resource
        nodes = self._binder.bind(admission, job.gpus_per_pod)
        if nodes is None:
            return False
        active.nodes, active.bound = nodes, self.now
        active.speed = self._cluster.speeds.get(admission.pod_sets[0].flavors[resource], 1)
        self._jobs_on_nodes += 1
        end = self.now + self._conditions.startup + active.restart + active.work_left / active.speed
        self._run_ends.set(job.name, end)
        if self._engine_sees_nodes and not names_hosts(admission):
            active.pods = [f"{job.name}/{index}" for index in range(job.pods)]
            for pod, node in zip(active.pods, nodes, strict=True):
                self.engine.set_pod(pod, node, ((resource, job.gpus_per_pod),), job.name)
        return True

    def _bind_waiting(self) -> None:
        for name, admission in list(self._unbound.items()):
            if self._bind(self._active[name], admission):
                del self._unbound[name]

    def _unbind(self, active: _ActiveJob) -> None:
        self._binder.unbind(active.nodes, active.job.gpus_per_pod)
        for pod in active.pods:
            self.engine.remove_pod(pod)
        self._run_ends.cancel(active.job.name)
        active.nodes, active.pods, active.terminating = [], [], False
        self._jobs_on_nodes -= 1
