"""Counts what the leader does, mostly by comparing a Workload before and after each write, and logs each eviction."""

import logging
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, Protocol

import msgspec

from vez.api import kinds, pods, times
from vez.api.checkpoints import kept_work
from vez.api.config import Configuration, Metrics
from vez.api.core import Pod
from vez.api.meta import Condition
from vez.api.report import GpuTotals
from vez.api.workload import Workload
from vez.controller.metrics import catalog, gauges
from vez.controller.metrics.catalog import EventMetrics, QueueMetricPair, StateMetrics
from vez.controller.metrics.families import CounterFamily, HistogramFamily, Labels
from vez.engine.types.spec import Admit, Decision, Preemption, Timing, WorkloadRequest, is_gpu
from vez.io.clock import Clock
from vez.workloads import translate
from vez.workloads.state.cache import ClusterInformers
from vez.workloads.state.engine_sync import EngineSync
from vez.workloads.state.job_state import JobState
from vez.workloads.transitions import DEADLINE_AT_RISK, eviction_counts, eviction_reason

log = logging.getLogger(__name__)
eviction_log = logging.getLogger("vez.controller.evictions")

_PRUNE_SECONDS = 60.0
_LEAST_FORECAST_WAIT = 1.0  # A job that is expected to start sooner than this does not count as forecast.


class StartForecast(Protocol):
    """When a QueueReport expects a waiting job to start."""

    @property
    def expected(self) -> float: ...
    def outcome(self, started: float) -> str: ...


class _Preemptor(NamedTuple):
    """Noted when the engine decides, because the preemptor may be gone by the time that the eviction is written."""

    workload: str
    preemption: Preemption

    @property
    def cluster_queue(self) -> str:
        return self.preemption.preemptor_path.rpartition("/")[2]


class _WorkloadWrite(NamedTuple):
    """A write that has turned one of a Workload's conditions true."""

    state: JobState
    before: Workload
    after: Workload
    spec: WorkloadRequest | None
    queue: str
    priority_class: str
    now: float

    def since(self, type: str) -> float | None:
        """Seconds since the condition last changed, if the Workload has it."""
        return _age(self.after, type, self.now)

    def waited(self) -> float:
        """Seconds since the Workload was last requeued, or else since it was created."""
        requeued, created = self.since("Requeued"), self.after.metadata.creation_timestamp
        return max(0.0, self.now - times.parse_time(created)) if requeued is None and created else requeued or 0.0


class MetricsRecorder:
    """The leader's metrics. They begin at zero each time that this replica wins the Lease."""

    def __init__(self, sync: EngineSync, cache: ClusterInformers, config: Configuration, clock: Clock) -> None:
        self.engine_available = sync.access.available
        self._clock = clock
        self._sync = sync
        self._cache = cache
        self._config = config
        self._settings = config.metrics or Metrics()
        self._counts = EventMetrics()
        self._preemptors: dict[str, _Preemptor] = {}  # By victim, until its eviction is written.
        self._forecasts: dict[str, StartForecast] = {}  # The first forecast for each waiting job.
        self._gpu_totals: tuple[GpuTotals, float] | None = None  # With the time of their snapshot.
        self._prune_at = 0.0
        self._unaccounted = 0
        self._counts.rebuilds.add((), 0)
        self._on_turning_true: dict[str, Callable[[_WorkloadWrite, Condition], None]] = {
            "QuotaReserved": self._reserved,
            "Admitted": self._admitted,
            "PodsReady": self._ready,
            "Evicted": self._evicted,
            "Finished": self._finished,
            DEADLINE_AT_RISK: self._warned,
        }

    # What the leader reports.

    def cycle_ended(self, decisions: list[Decision], seconds: float) -> None:
        """One cycle of the engine has made these decisions."""
        result = ("inadmissible",)
        for decision in decisions:
            if isinstance(decision, Admit):
                result = ("success",)
            elif preemption := decision.preemption:
                preemptor = self._sync.by_key.get(preemption.preemptor, preemption.preemptor)
                self._preemptors[decision.key] = _Preemptor(str(preemptor), preemption)
        self._counts.attempts.add(result)
        self._counts.attempt_seconds.observe(result, seconds)
        if self._clock.monotonic() > self._prune_at:
            self._prune()

    def workload_written(
        self, state: JobState, before: Workload | None, after: Workload, spec: WorkloadRequest | None = None
    ) -> None:
        """A write to a Workload was applied. `before` is None for a creation, and `spec` is from before the write."""
        try:
            if before is None:
                self._created(state, after)
            else:
                self._changed(state, before, after, spec)
        except Exception:
            log.exception("failed to count a write to %s", state)

    def pod_ungated(self, state: JobState, pod: Pod, gate: str) -> None:
        """A scheduling gate was taken off a pod."""
        if (workload := state.workload) and (admission := workload.status.admission):
            grouped = "true" if pods.group_name(pod.metadata) else "false"
            waited = _age(workload, "Admitted", self._clock.now()) or 0.0
            self._counts.gate_seconds.observe((admission.cluster_queue, gate, grouped), waited)

    def forecasts_made(self, gpus: GpuTotals | None, starts: Mapping[str, StartForecast], at: float) -> None:
        """The forecasts from the snapshot taken at `at` have arrived."""
        self._gpu_totals = (gpus, at) if gpus else None
        for key, start in starts.items():
            state = self._sync.by_key.get(key)
            if state and state.recorded is None and start.expected >= at + _LEAST_FORECAST_WAIT:
                self._forecasts.setdefault(key, start)

    def audited(self, gpus: int, new: int) -> None:
        """The audit has found `gpus` held and not charged, of which `new` were not found by the audit before."""
        self._unaccounted = gpus
        self._counts.found_unaccounted.add((), new)

    def continue_from(self, former: "MetricsRecorder") -> None:
        """Take over the counts of a leader whose engine has failed."""
        self._counts = former._counts
        self._counts.rebuilds.add(())

    # Counting a write to a Workload.

    def _created(self, state: JobState, workload: Workload) -> None:
        job, created = state.job, workload.metadata.creation_timestamp
        if job and created and (submitted := job.metadata.creation_timestamp):
            took = 0.0 if created == submitted else times.parse_time(created) - times.parse_time(submitted)
            self._counts.creation_seconds.observe((job.kind.name,), max(0.0, took))

    def _changed(self, state: JobState, before: Workload, after: Workload, spec: WorkloadRequest | None) -> None:
        held = {each.type for each in before.status.conditions if each.status == "True"}
        turned = [each for each in after.status.conditions if each.status == "True" and each.type not in held]
        admission = after.status.admission or before.status.admission
        if turned:
            source = after.spec.priority_class_ref
            local = self._cache.get(kinds.LOCAL_QUEUE, after.spec.queue_name, state.namespace)
            queue = admission.cluster_queue if admission else local.spec.cluster_queue if local else ""
            write = _WorkloadWrite(state, before, after, spec, queue, source.name if source else "", self._clock.now())
            for condition in turned:
                if count := self._on_turning_true.get(condition.type):
                    count(write, condition)
        if admission and after.status.admission is None and (reason := eviction_reason(after)):
            stopping = _age(after, "Evicted", self._clock.now()) or 0
            self._counts.eviction_seconds.observe((admission.cluster_queue, reason), stopping)

    def _reserved(self, write: _WorkloadWrite, _: Condition) -> None:
        self._add(self._counts.reserved, write)
        self._observe(self._counts.until_reserved, write, write.waited())
        if forecast := self._forecasts.pop(write.after.metadata.uid, None):
            error = write.now - forecast.expected
            self._counts.forecast_error.observe(("later" if error > 0 else "earlier",), abs(error))
            self._counts.forecasts.add((forecast.outcome(write.now),))

    def _admitted(self, write: _WorkloadWrite, _: Condition) -> None:
        self._add(self._counts.admitted, write)
        self._observe(self._counts.until_admitted, write, write.waited())
        if write.after.status.admission_checks:
            self._observe(self._counts.until_checked, write, write.since("QuotaReserved") or 0.0)
        if queue := self._cache.get(kinds.CLUSTER_QUEUE, write.queue):
            for cohort in gauges.cohort_path(self._cache, queue.spec.cohort_name):
                self._counts.admitted_in_cohort.add((cohort, write.priority_class))

    def _ready(self, write: _WorkloadWrite, condition: Condition) -> None:
        if condition.reason == "Started":
            self._observe(self._counts.until_ready, write, write.waited())
            self._observe(self._counts.admitted_until_ready, write, write.since("Admitted") or 0.0)

    def _evicted(self, write: _WorkloadWrite, condition: Condition) -> None:
        counts, before, queue = self._counts, write.before, write.queue
        preemptor = self._preemptors.pop(write.after.metadata.uid, None)
        if before.status.admission is None:
            return  # The Workload was deactivated while it waited.
        reason, cause, is_first = _eviction_cause(before, write.after, condition)
        self._add(counts.evicted, write, reason, cause)
        if is_first:
            counts.evicted_once.add((queue, reason, cause, write.priority_class))
        if (ready := _age(before, "PodsReady", write.now, only_if_true=True)) is not None:
            counts.ready_to_evicted.observe((queue, reason, cause), ready)
        if preemptor := preemptor if reason == "Preempted" else None:
            counts.preempted.add((preemptor.cluster_queue, preemptor.preemption.reason))
        usage = (each.usage.items() for each in translate.read_admission(before).pod_sets)
        gpus = sum(amount for each in usage for resource, amount in each if is_gpu(resource))
        ran = _age(before, "Admitted", write.now, only_if_true=True) or 0.0
        timing = write.spec.timing if write.spec else Timing()
        lost = 0.0 if timing.endless else gpus * (ran - kept_work(ran, timing.saves_every))  # A service loses no work.
        counts.evicted_gpus.add((queue,), gpus)
        counts.lost_work.add((queue,), lost)
        figures = {"gpus": gpus, "ran_seconds": round(ran, 1), "lost_gpu_seconds": round(lost, 1)}
        fields = {"cluster_queue": queue, "reason": reason, "underlying_cause": cause, **figures}
        _log_eviction(write, condition.message, fields, preemptor)

    def _finished(self, write: _WorkloadWrite, _: Condition) -> None:
        self._add(self._counts.finished, write)
        spec, job = write.spec, write.state.job
        if spec and spec.timing.deadline is not None and job and (outcome := job.outcome):
            ended = times.parse_time(outcome.at) if outcome.at else write.now  # Maybe while nobody led.
            met = outcome.succeeded and ended <= spec.timing.deadline
            self._counts.deadlines.add((spec.namespace, spec.queue, "met" if met else "missed"))

    def _warned(self, write: _WorkloadWrite, _: Condition) -> None:
        self._counts.deadline_warnings.add((write.state.namespace, write.after.spec.queue_name))

    def _add(self, pair: QueueMetricPair[CounterFamily], write: _WorkloadWrite, *labels: str) -> None:
        pair.cluster.add((write.queue, *labels, write.priority_class))
        pair.local.add((write.after.spec.queue_name, write.state.namespace, *labels, write.priority_class))

    def _observe(self, pair: QueueMetricPair[HistogramFamily], write: _WorkloadWrite, seconds: float) -> None:
        pair.cluster.observe((write.queue, write.priority_class), seconds)
        pair.local.observe((write.after.spec.queue_name, write.state.namespace, write.priority_class), seconds)

    # Scraping.

    def text(self) -> Iterator[str]:
        """The whole scrape, in parts between which the caller may pause. Many parts are empty."""
        scrape = StateMetrics()
        for _ in gauges.GaugeReader(self._sync, self._cache, self._config, scrape).read(self._clock.now()):
            yield ""
        if self._gpu_totals:
            gpus, at = self._gpu_totals
            for state, count in {"used": gpus.used, "free": gpus.free, "unavailable": gpus.unavailable}.items():
                scrape.gpus.add((state,), count)
            scrape.held_gpus.add((), gpus.held)
            scrape.stranded_gpus.add((), gpus.stranded)
            scrape.forecast_age.add((), round(self._clock.now() - at))
        scrape.unaccounted.add((), self._unaccounted)
        self._prune()
        for _, queue in self._cache.objects(kinds.CLUSTER_QUEUE):
            # Prometheus sees no increase in a series that begins above zero.
            self._counts.evicted_gpus.add((queue,), 0)
            self._counts.lost_work.add((queue,), 0)
        role = f'replica_role="{"leader" if self._config.leader_election.leader_elect else "standalone"}"'
        for family in (*self._counts, *scrape):
            yield from family.text(role if family.name.startswith("kueue_") else "")

    def _prune(self) -> None:
        """Drop the series of queues that are gone or not selected, and the notes about jobs that are gone."""
        self._prune_at = self._clock.monotonic() + _PRUNE_SECONDS
        cache, known = self._cache, self._sync.by_key
        queues, local_queues = cache.objects(kinds.CLUSTER_QUEUE), cache.objects(kinds.LOCAL_QUEUE)
        named = {each.spec.cohort_name for each in queues.values()} | {name for _, name in cache.objects(kinds.COHORT)}
        cluster_queues: set[Labels] = {(name,) for _, name in queues}
        owners: dict[Labels, set[Labels]] = {
            catalog.CLUSTER_QUEUE: cluster_queues,
            ("preempting_cluster_queue",): cluster_queues,
            catalog.COHORT: {(each,) for name in named for each in gauges.cohort_path(cache, name)},
            catalog.LOCAL_QUEUE: {
                key[::-1] for key, each in local_queues.items() if gauges.is_selected(self._settings, each)
            },
            catalog.OUR_LOCAL_QUEUE: set(local_queues),
        }
        for family in self._counts:
            for labels, present in owners.items():
                if family.labels[: len(labels)] == labels:
                    family.keep(len(labels), present)
        self._preemptors = {key: each for key, each in self._preemptors.items() if key in known}
        self._forecasts = {key: each for key, each in self._forecasts.items() if key in known}


def _age(workload: Workload, type: str, now: float, only_if_true: bool = False) -> float | None:
    for each in workload.status.conditions:
        if each.type == type and each.last_transition_time and (each.status == "True" or not only_if_true):
            return max(0.0, now - times.parse_time(each.last_transition_time))
    return None


def _eviction_cause(before: Workload, after: Workload, evicted: Condition) -> tuple[str, str, bool]:
    """The reason, the underlying cause, and whether this is the Workload's first eviction with that pair."""
    earlier = eviction_counts(before)
    for key, count in eviction_counts(after).items():
        if count > earlier.get(key, 0):
            return *key, count == 1
    reason, _, underlying = evicted.reason.partition("DueTo")
    return reason, underlying, False


def _log_eviction(write: _WorkloadWrite, message: str, fields: Mapping[str, object], by: _Preemptor | None) -> None:
    state, spec = write.state, write.after.spec
    extra: dict[str, object] = {"event": "eviction", "workload": str(state), "local_queue": spec.queue_name}
    if job := state.job:
        extra["job"] = f"{job.kind.name}/{job.metadata.name}"
    extra |= {**fields, "priority": spec.priority or 0}
    if by:
        extra |= {"preemptor": by.workload, "preemptor_cluster_queue": by.cluster_queue}
        extra |= {"preemption": by.preemption.reason, "inputs": msgspec.to_builtins(by.preemption.inputs)}
    eviction_log.info("%s is evicted: %s", state, message, extra=extra)
