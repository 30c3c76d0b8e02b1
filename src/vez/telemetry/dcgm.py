"""Busy time from the metrics of NVIDIA's DCGM exporter."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vez.api.verdict import show
from vez.telemetry import promql
from vez.telemetry.busy import BusyTime, Steps
from vez.telemetry.prometheus import Prometheus, in_pieces
from vez.telemetry.terms import ByPod, Failed, PodName, Window
from vez.telemetry.web import Server


class Metric(NamedTuple):
    name: str
    full: float
    """What a GPU reads that is busy all the time."""


ENGINE_ACTIVE = Metric("DCGM_FI_PROF_GR_ENGINE_ACTIVE", 1.0)
GPU_UTIL = Metric("DCGM_FI_DEV_GPU_UTIL", 100.0)
METRICS = (ENGINE_ACTIVE, GPU_UTIL)

# Where an earlier name exists, the later ones name the exporter's own pod. So a source has one choice for all series.
_POD_LABELS = ("exported_pod", "pod_name", "pod")
_NAMESPACE_LABELS = ("exported_namespace", "pod_namespace", "namespace")

_USUAL_INTERVAL = 30
_PROBE_SECONDS = 600
_MOST_STEPS = 1500
_FOUR_SLICES = re.compile(r"\bA30\b|RTX PRO 6000")
_STUCK_BELOW, _BUSY_ABOVE = 0.005, 0.5


def read_busy(server: Server, window: Window, metrics: Sequence[Metric] = METRICS) -> BusyTime:
    """Later metrics fill in where earlier ones are silent."""
    prometheus = Prometheus(server)
    try:
        return _read(prometheus, window, metrics)
    except Failed as failure:
        prometheus.source.failure = str(failure)
        return BusyTime(prometheus.source)


def _read(prometheus: Prometheus, window: Window, metrics: Sequence[Metric]) -> BusyTime:
    names = [metric.name for metric in metrics]
    interval = next(filter(None, (_scrape_interval(prometheus, name, window) for name in names)), None)
    if interval is None:
        raise Failed(f"it has no {' or '.join(names)} in this window; check its retention, or give --busy-metric")
    labels = set().union(*(prometheus.labels(name, window) for name in names))
    pod, namespace = (next(filter(labels.__contains__, each), "") for each in (_POD_LABELS, _NAMESPACE_LABELS))
    if not (pod and namespace):
        raise Failed("its GPU metrics name no pods; run the exporter with DCGM_EXPORTER_KUBERNETES=true")
    step = interval * 2 ** math.ceil(math.log2(max(1.0, (window[1] - window[0]) / interval / _MOST_STEPS)))
    queries = _Queries(namespace, pod, "UUID" if "UUID" in labels else "Hostname,hostname,gpu", interval, step, names)

    found = BusyTime(prometheus.source, step=step)
    pods: dict[PodName, Steps] = {}
    for metric in metrics:
        stuck, used = [], False
        for name, steps in _steps(prometheus, queries, metric, window):
            before = pods.get(name)
            if before is not None and _activity(before) < _STUCK_BELOW and _activity(steps) > _BUSY_ABOVE:
                stuck.append("/".join(name))
                before = None
            pods[name] = steps if before is None else _filled(before, steps)
            used |= pods[name] is not before
        if stuck:
            others = f" and {len(stuck) - 1:,} more" if stuck[1:] else ""
            found.source.note(
                f"{found.metrics[0]} stays at 0 for pod {show(min(stuck))}{others}, "
                f"where {metric.name} is high and is used instead"
            )
        if used:
            found.metrics.append(metric.name)
    if not pods:
        raise Failed("it has no valid GPU sample of any pod in this window")
    found.pods = ByPod(pods)
    return found


def _scrape_interval(prometheus: Prometheus, metric: str, window: Window) -> int | None:
    """In whole seconds, from the fullest series in the first stretch that has any."""

    def fullest(piece: Window) -> int | None:
        query = f"topk(1, count_over_time({metric}[{promql.last(_PROBE_SECONDS)}]))"
        counts = [
            (count, moment, series.metric)
            for series in prometheus.steps(query, piece, _PROBE_SECONDS)
            for moment, count in zip(*series.columns(), strict=True)
        ]
        if not counts:
            return None
        _, moment, labels = max(counts, key=lambda each: each[0])
        samples = prometheus.instant(f"{promql.series(metric, labels)}[{_PROBE_SECONDS}s]", moment)
        gaps = np.diff(samples[0].columns()[0]) if samples else np.empty(0)
        return max(1, round(float(np.median(gaps)))) if gaps.size else _USUAL_INTERVAL

    return next(filter(None, in_pieces(window, _PROBE_SECONDS, fullest)), None)


@dataclass(frozen=True)
class _Queries:
    """Each gives, for a pod and a step, a sum over the step's scrape intervals."""

    namespace: str
    pod: str
    gpu: str
    interval: int
    step: int
    metrics: Sequence[str]

    def measured(self, metric: Metric) -> str:
        """Pods that share a device by time-slicing hold equal parts of it."""
        held = self._by_holder("group", metric)
        return self._summed(f"{held} / on ({self._device}) group_left count by ({self._device}) ({held})")

    def busy(self, metric: Metric) -> str:
        """A device's reading is divided between its pods, whether each repeats it or reports its own part."""
        own, on_device = self._by_holder("max", metric), f"on ({self._device}) group_left"
        all_pods = f"clamp_min(sum by ({self._device}) ({own}), 1e-9)"
        whole = f"max by ({self._device}) ({self._valid(metric)})"
        return self._summed(f"{own} / {on_device} {all_pods} * {on_device} {whole} / {metric.full:g}")

    @property
    def _device(self) -> str:
        return f"{self.gpu},GPU_I_ID"

    @property
    def _holder(self) -> str:
        return f"{self.namespace},{self.pod},GPU_I_PROFILE,modelName"

    def _latest(self, selector: str) -> str:
        """Unlike a bare selector, this does not linger for five minutes after a series ends."""
        return f"last_over_time({selector}[{promql.last(self.interval)}])"

    def _valid(self, metric: Metric, matchers: str = "") -> str:
        """Blank values are huge numbers."""
        return f"({self._latest(f'{metric.name}{{{matchers}}}')} >= 0 <= {metric.full:g})"

    def _by_holder(self, aggregate: str, metric: Metric) -> str:
        """A GPU that is cut into MIG slices is read by its slices, for which GPU_UTIL means nothing."""
        sliced = self._latest(f'{{__name__=~"{"|".join(self.metrics)}",GPU_I_ID!=""}}')
        whole, slices = (self._valid(metric, f'{self.pod}!="",GPU_I_ID{test}""') for test in ("=", "!="))
        readings = f"{whole} unless on ({self.gpu}) {sliced}" + ("" if metric == GPU_UTIL else f" or {slices}")
        return f"{aggregate} by ({self._holder},{self._device}) ({readings})"

    def _summed(self, query: str) -> str:
        return f"sum_over_time(sum by ({self._holder}) ({query})[{promql.last(self.step)}:{self.interval}s])"


def _steps(
    prometheus: Prometheus, queries: _Queries, metric: Metric, window: Window
) -> Iterator[tuple[PodName, Steps]]:
    def ask(piece: Window) -> list[tuple[PodName, np.ndarray]]:
        """Rows of a step's end, busy seconds and measured seconds."""
        rows = []
        for column, query in ((2, queries.measured(metric)), (1, queries.busy(metric))):
            for series in prometheus.steps(query, piece, queries.step):
                ends, sums = series.columns()
                table = np.zeros((len(ends), 3))
                table[:, 0], table[:, column] = ends, sums * queries.interval * _gpus(series.metric)
                rows.append(((series.metric.get(queries.namespace, ""), series.metric.get(queries.pod, "")), table))
            if not rows:
                break
        return rows

    tables = defaultdict(list)
    for piece in in_pieces(window, queries.step, ask):
        for name, table in piece:
            tables[name].append(table)
    while tables:
        name, parts = tables.popitem()
        table = np.concatenate(parts)
        ends, step_of = np.unique(table[:, 0], return_inverse=True)
        busy, measured = (np.bincount(step_of, table[:, column]).astype(float) for column in (1, 2))
        if (some := measured > 0).any():
            yield name, Steps(ends[some], busy[some], measured[some])


def _gpus(labels: Mapping[str, str]) -> float:
    """A slice such as `3g.40gb` is three sevenths of most GPUs."""
    size = re.search(r"(\d)g\.", labels.get("GPU_I_PROFILE", ""))
    return min(1.0, int(size[1]) / (4 if _FOUR_SLICES.search(labels.get("modelName", "")) else 7)) if size else 1.0


def _activity(steps: Steps) -> float:
    return float(steps.busy.sum() / steps.measured.sum())


def _filled(preferred: Steps, other: Steps) -> Steps:
    missing = ~np.isin(other.ends, preferred.ends)
    if not missing.any():
        return preferred
    return Steps(*(np.concatenate([ours, theirs[missing]]) for ours, theirs in zip(preferred, other, strict=True)))
