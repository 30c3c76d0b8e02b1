"""Busy time from the metrics of NVIDIA's DCGM exporter."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from vez.api.verdict import show
from vez.telemetry import dcgm_queries
from vez.telemetry.busy import BusyTime, Steps
from vez.telemetry.dcgm_queries import METRICS, Metric, Queries
from vez.telemetry.prometheus import Prometheus, in_pieces
from vez.telemetry.terms import ByPod, Failed, PodName, Window
from vez.telemetry.web import Server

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
    queries = dcgm_queries.fitted(prometheus, window, [metric.name for metric in metrics])
    found = BusyTime(prometheus.source, step=queries.step)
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


def _steps(prometheus: Prometheus, queries: Queries, metric: Metric, window: Window) -> Iterator[tuple[PodName, Steps]]:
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
