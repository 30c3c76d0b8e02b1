"""Sends the worker what has changed, and joins its survey to the jobs that it has described, to make a snapshot."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping

from vez.analysis.query import nodes
from vez.analysis.query.nodes import NodeRow
from vez.api import times
from vez.api.wording import count, span
from vez.io.reports.colours import TEAM_COLOURS
from vez.io.worker import WorkerDied
from vez.observer.dashboard.changes import ChangeLog, ClusterChanges
from vez.observer.dashboard.messages import ClusterSurvey, SnapshotReply, SnapshotRequest
from vez.observer.dashboard.snapshot import (
    DashboardSnapshot,
    KnownJob,
    NodeTenant,
    ShownJob,
    ShownNode,
    SnapshotContext,
)
from vez.observer.packing import Packed

_FILES_PER_REQUEST = 500
_OVERDUE_SECONDS = 30
_PHASE_ORDER = {"Running": 0, "Starting": 1, "Stopping": 2, "Waiting": 3}


class SnapshotAssembler:
    """It remembers the jobs, the teams' colours, and since when each job has been overdue."""

    def __init__(self, ask: Callable[[SnapshotRequest], Awaitable[SnapshotReply | None]]) -> None:
        self._ask = ask
        self._followed: ChangeLog | None = None
        """The log that the worker and `_known` are in step with."""
        self._known: dict[str, KnownJob] = {}
        self._colours: dict[str, int] = {}
        self._health = ControllerHealth()

    async def refresh(self, log: ChangeLog, watched: bool) -> tuple[DashboardSnapshot, float]:
        """A new snapshot, and the CPU time that it cost. That leaves out the changes, which no pause would save."""
        changes = await asyncio.to_thread(log.take, log.detach_notes())
        in_step, self._followed = self._followed is log, None
        if not (in_step and (survey := await self._send(changes, False, watched))):
            self._known.clear()
            survey = await self._send(log.everything(), True, watched)
        assert survey is not None
        self._followed, began = log, time.process_time()
        snapshot = await asyncio.to_thread(self._assemble, survey, log.reports)
        return snapshot, survey.seconds + time.process_time() - began

    async def _send(self, changes: ClusterChanges, fresh: bool, watched: bool) -> ClusterSurvey | None:
        """None if the worker must have the whole cluster again."""
        settings, files = changes
        for start in range(0, len(files) or 1, _FILES_PER_REQUEST):
            end = start + _FILES_PER_REQUEST
            part = ClusterChanges([] if start else settings, files[start:end])
            if (
                reply := await self._ask(SnapshotRequest(part, fresh and not start, end >= len(files), watched))
            ) is None:
                if fresh:
                    raise WorkerDied("it was replaced before it had the whole cluster")
                return None
            for handle, known in reply.changed.items():
                if known:
                    self._known[handle] = known
                else:
                    self._known.pop(handle, None)
        return reply.survey if reply else None

    def _assemble(self, survey: ClusterSurvey, reports: Mapping[tuple[str, str], Packed]) -> DashboardSnapshot:
        jobs = sorted(self._jobs(survey, SnapshotContext(survey.now, dict(reports))), key=_order)
        places = {job.known.id: index for index, job in enumerate(jobs)}
        # Without QueueReports, Kueue may be running the cluster, and would start other jobs than we expect.
        overdue = self._health.notices(jobs, survey.unreleased, survey.now) if reports else []
        older = survey.forecast_at if survey.forecast_at != survey.now else None
        return DashboardSnapshot(
            now=times.format_time(survey.now),
            gpus=nodes.total(survey.nodes),
            nodes=[ShownNode(each.name, each.domains, each.gpus, _tenants(each, places)) for each in survey.nodes],
            jobs=jobs,
            accounts=survey.accounts,
            reservations=survey.reservations,
            colours=self._colour(jobs),
            notices=[*survey.pauses, *overdue, *survey.warnings],
            in_use=survey.in_use,
            older_forecasts=None if older is None else times.format_time(older),
        )

    def _jobs(self, survey: ClusterSurvey, context: SnapshotContext) -> Iterable[ShownJob]:
        for handle, standing in survey.standings.items():
            known = self._known[handle]
            agrees = standing and standing.running == (known.facts.summary.state in ("Running", "Starting"))
            yield ShownJob(known, standing if agrees else None, survey.evicted_by.get(handle), context)

    def _colour(self, jobs: list[ShownJob]) -> dict[str, int]:
        """Give a colour to each of the teams with the most GPUs. A team keeps its colour for as long as it is among
        them.
        """
        gpus = Counter(dict.fromkeys(self._colours, 0))
        for job in jobs:
            gpus[job.team] += 0 if job.waits else job.brief.gpus
        largest = [name for name, _ in gpus.most_common(len(TEAM_COLOURS))]
        kept = {name: self._colours[name] for name in largest if name in self._colours}
        spare = (index for index in range(len(TEAM_COLOURS)) if index not in kept.values())
        self._colours = kept | dict(zip(sorted(set(largest) - kept.keys()), spare, strict=False))
        return self._colours


def _order(job: ShownJob) -> tuple[object, ...]:
    """The order of `vez queue`, with the namespace last instead of first."""
    brief, position = job.brief, job.standing.forecast.position if job.standing else None
    place = position or (0 if _is_due(job) else math.inf)
    return _PHASE_ORDER[brief.state], place, brief.started or "", brief.name, brief.namespace


def _is_due(job: ShownJob) -> bool:
    """Whether the engine would start the job at once."""
    return job.standing is not None and job.standing.reason is None and job.expected_start is not None


def _tenants(node: NodeRow, places: Mapping[str, int]) -> list[NodeTenant]:
    named = [NodeTenant(*each) for each in sorted((places[id], gpus) for id, gpus in node.jobs.items() if id in places)]
    others = node.gpus.used - sum(each.gpus for each in named)
    return [*named, NodeTenant(None, others)] if others > 0 else named


class ControllerHealth:
    """Notices that the controller is down, by the jobs that are overdue to start or hold quota after their end.

    This is quicker than waiting for its QueueReports to become stale, which takes minutes.
    """

    def __init__(self) -> None:
        self._since: dict[str, float] = {}

    def notices(self, jobs: Iterable[ShownJob], unreleased: Iterable[str], now: float) -> list[str]:
        """A warning if any job has been in such a state for over 30 seconds, and otherwise nothing."""
        undone = [*(job.id for job in jobs if job.waits and _is_due(job)), *unreleased]
        self._since = {id: self._since.get(id, now) for id in undone}
        overdue = sum(now - since > _OVERDUE_SECONDS for since in self._since.values())
        if not overdue:
            return []
        return [
            f"The controller should have started or released {count(overdue, 'job')} over "
            f"{span(_OVERDUE_SECONDS)} ago. Is it running?"
        ]
