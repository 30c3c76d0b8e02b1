"""Asks an engine about the cluster in a worker process, by the code of `vez queue`, `why`, `nodes` and `usage`."""

import asyncio
import contextlib
import gc
import pickle
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator

from vez.analysis.query import explanation, nodes, usage
from vez.api.incidents import Pause
from vez.api.reservation import DAY, Reservation
from vez.api.wording import count
from vez.engine.snapshot import PodEntry
from vez.engine.types.spec import is_gpu
from vez.observer import allocator
from vez.observer.dashboard.forecasting import BackgroundForecasts
from vez.observer.dashboard.messages import ClusterSurvey, SnapshotReply, SnapshotRequest
from vez.observer.dashboard.mirror import ClusterMirror, MirroredJob
from vez.observer.dashboard.snapshot import ShownReservation
from vez.simulation.forecast import SnapshotReporter
from vez.simulation.forecast.forecasts import Forecaster
from vez.simulation.forecast.standing import Standings

_REACH = 7 * DAY
"""How far before and after now the windows of a Reservation are listed."""


@contextlib.asynccontextmanager
async def handler(
    team_label: str | None, namespaces: tuple[str, ...]
) -> AsyncIterator[Callable[[SnapshotRequest], Awaitable[bytes]]]:
    """The entry point of the `Worker`. Requests and replies are in `messages`."""
    allocator.keep_heap_small()
    surveyor = ClusterSurveyor(team_label, namespaces)
    # Nearly all garbage is a whole engine. It is cheapest to collect that as it is dropped, and never while it grows.
    gc.freeze()
    gc.disable()

    async def answer(request: SnapshotRequest) -> bytes:
        reply = await surveyor.answer(request)
        asyncio.get_running_loop().call_soon(gc.collect, 0)  # It runs once the reply is sent.
        return pickle.dumps(reply)

    yield answer


class ClusterSurveyor:
    """Keeps the mirror and the forecasts from one request to the next."""

    def __init__(self, team_label: str | None, namespaces: tuple[str, ...]) -> None:
        self._namespaces = namespaces
        self._mirror = ClusterMirror(team_label, namespaces)
        self._forecasts = BackgroundForecasts()

    async def answer(self, request: SnapshotRequest) -> SnapshotReply | None:
        """None asks for the whole cluster again."""
        with self._forecasts.answering():
            if (changed := await self._mirror.update(request.changes, request.fresh)) is None:
                return None
            return SnapshotReply(changed, await self._survey(request.watched) if request.last else None)

    async def _survey(self, watched: bool) -> ClusterSurvey:
        began, state, everyone = time.process_time(), self._mirror.state(), self._mirror.jobs()
        now = state.snapshot.now
        queued = [job for job in everyone if job.queued and self._mirror.shows(job.namespace)]
        shown = [job for job in queued if not job.ended]
        reporter = SnapshotReporter(state.snapshot, {})
        forecaster = Forecaster(reporter.state, [job.key for job in shown if job.entry])
        forecasts, standings = await self._forecasts.of(forecaster, watched), Standings(reporter.state)
        return ClusterSurvey(
            now=now,
            forecast_at=self._forecasts.latest.now if self._forecasts.latest else None,
            standings={job.handle: standings.of(job.key, forecasts[job.key]) if job.entry else None for job in shown},
            evicted_by=self._evicted_by(shown, everyone),
            unreleased=[job.key for job in queued if job.ended and job.holds_quota],
            nodes=nodes.nodes_of(state, reporter),
            accounts=usage.accounts(reporter, self._namespaces),
            reservations=[each for source in state.all(Reservation) if (each := _reserved(source, now)).windows],
            in_use=_in_use(queued, state.snapshot.pods),
            pauses=list(map(_paused, state.all(Pause))),
            warnings=list(self._presentable(self._mirror.warnings)),
            seconds=time.process_time() - began,
        )

    def _evicted_by(self, shown: list[MirroredJob], everyone: list[MirroredJob]) -> dict[str, str]:
        victims = [job for job in shown if job.preemptor]
        by_key = {job.key: job for job in everyone} if victims else {}
        return {
            job.handle: explanation.name_seen_from(job.namespace, other.namespace, other.name)
            for job in victims
            if (other := by_key.get(job.preemptor)) and self._mirror.shows(other.namespace)
        }

    def _presentable(self, warnings: list[str]) -> Iterator[str]:
        """The warnings as sentences. A dashboard that is limited to some namespaces hides them, as they may name
        others.
        """
        if self._namespaces and warnings:
            warnings = ["the cluster's account is incomplete or old; `vez queue -A` tells an administrator why"]
        return (f"{each[0].upper()}{each[1:]}{'' if each[-1] == '?' else '.'}" for each in dict.fromkeys(warnings))


def _in_use(jobs: list[MirroredJob], pods: list[PodEntry]) -> dict[str, int]:
    held, by_team = Counter[str | None](), Counter[str]()
    for pod in pods:
        held[pod.workload] += sum(amount for resource, amount in pod.requests if is_gpu(resource))
    for job in jobs:
        if gpus := held.get(job.key):
            by_team[job.team] += gpus
    return dict(by_team)


def _reserved(reservation: Reservation, now: float) -> ShownReservation:
    spec, windows, after = reservation.spec, list[tuple[float, float]](), now - _REACH
    with contextlib.suppress(ValueError):
        while (window := spec.window(after)) and window.start < now + _REACH:
            windows.append(window)
            after = window.end
    what = count(spec.gpus, "GPU") if spec.gpus else count(len(spec.nodes), "node") if spec.nodes else "whole nodes"
    return ShownReservation(reservation.metadata.name, what, windows)


def _paused(pause: Pause) -> str:
    what = "Evictions are paused" if pause.spec.evictions_only else "Admissions and evictions are paused"
    return f"{what}: {pause.spec.reason}" if pause.spec.reason else f"{what}."
