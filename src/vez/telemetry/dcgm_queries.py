"""The PromQL for busy time, fitted to how a Prometheus labels and scrapes the DCGM exporter."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vez.telemetry import promql
from vez.telemetry.prometheus import Prometheus, Series, in_pieces
from vez.telemetry.terms import Failed, Window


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


@dataclass(frozen=True)
class Queries:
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


def fitted(prometheus: Prometheus, window: Window, metrics: Sequence[str]) -> Queries:
    for pod in _POD_LABELS:
        for metric in metrics:
            if example := _example(prometheus, metric, pod, window):
                gaps = np.diff(example.columns()[0])
                interval = max(1, round(float(np.median(gaps)))) if gaps.size else _USUAL_INTERVAL
                step = interval * 2 ** math.ceil(math.log2(max(1.0, (window[1] - window[0]) / interval / _MOST_STEPS)))
                namespace = next((label for label in _NAMESPACE_LABELS if label in example.metric), "namespace")
                gpu = "UUID" if "UUID" in example.metric else "Hostname,hostname,gpu"
                return Queries(namespace, pod, gpu, interval, step, metrics)
    if any(_example(prometheus, metric, "__name__", window) for metric in metrics):
        raise Failed("its GPU metrics name no pod in this window; check that the exporter runs in Kubernetes mode")
    raise Failed(f"it has no {' or '.join(metrics)} in this window; check its retention, or give --busy-metric")


def _example(prometheus: Prometheus, metric: str, label: str, window: Window) -> Series | None:
    """Samples of the fullest series with that label, from the first stretch of the window that has any."""
    query = f'topk(1, count_over_time({{__name__="{metric}",{label}!=""}}[{promql.last(_PROBE_SECONDS)}]))'
    for piece in in_pieces(window, _PROBE_SECONDS, lambda piece: prometheus.steps(query, piece, _PROBE_SECONDS)):
        counts = [(count, at, series) for series in piece for at, count in zip(*series.columns(), strict=True)]
        if counts:
            _, at, series = max(counts, key=lambda each: each[0])
            return next(
                iter(prometheus.instant(f"{promql.series(metric, series.metric)}[{_PROBE_SECONDS}s]", at)), None
            )
    return None
