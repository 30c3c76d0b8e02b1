"""Turns the engine's snapshots into QueueReports in a worker process, so that no forecast ever delays an admission.

`ForecastProcess` runs in the controller, and `handler` in the worker.
"""

import asyncio
import contextlib
import dataclasses
import gc
import hashlib
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any, NamedTuple

import msgspec

from vez.api import times
from vez.api.report import Expectation, GpuTotals, QueueReport
from vez.api.workload import Workload
from vez.engine.snapshot import Snapshot
from vez.engine.types.spec import Lateness
from vez.io.worker import Worker
from vez.simulation import forecast

_CHUNK = 150
_LISTS = ("objects", "entries", "pods")
_LONGEST_SECONDS = 600
_SLACK_SECONDS = 5.0


class Draft(NamedTuple):
    """An encoded QueueReport that is ready to be written."""

    namespace: str
    name: str
    digest: bytes
    """A hash of the report without the time at which it was computed, so that an unchanged one is not written again.

    That time is also left out where it recurs, as in a suggestion that would start a job at once.
    """
    has_jobs: bool
    body: bytes


class Start(NamedTuple):
    """When a report says that a waiting job will start, in Unix seconds."""

    expected: float
    earliest: float
    latest: float

    def outcome(self, started: float) -> str:
        """Whether the job started "before", "within" or "after" the forecast range.

        Five seconds of slack are allowed, because reports give whole seconds, and a start is recorded a moment after
        the end that it waited for.
        """
        if started < self.earliest - _SLACK_SECONDS:
            return "before"
        return "after" if started > self.latest + _SLACK_SECONDS else "within"


class ForecastAnswer(NamedTuple):
    """What the worker computes from one snapshot."""

    drafts: list[Draft]
    late: dict[str, Lateness]
    """The waiting jobs that are expected to miss their deadline, by key."""
    starts: dict[str, Start]
    """The forecast start of each reported job, by its Workload's UID."""
    gpus: GpuTotals | None
    cpu_seconds: float = 0.0


class ForecastProcess:
    """The controller's end of the worker that makes forecasts."""

    def __init__(self) -> None:
        self._worker = Worker(f"{__name__}:handler", timeout=_LONGEST_SECONDS)

    async def ask(self, snapshot: Snapshot, workloads: list[Workload]) -> ForecastAnswer:
        """Raises `WorkerDied`."""
        reply = await self._worker.ask(_parts(snapshot, workloads))
        return msgspec.msgpack.decode(reply.body, type=ForecastAnswer)._replace(cpu_seconds=reply.cpu_seconds)

    async def stop(self) -> None:
        """Free the worker's memory. The worker keeps nothing between requests, and the next `ask` starts it again."""
        await self._worker.stop()


def _parts(snapshot: Snapshot, workloads: list[Workload]) -> Iterator[object]:
    """The request, with its long lists cut up so that making and pickling one part does not stall the controller."""
    yield dataclasses.replace(snapshot, objects=[], entries=[], pods=[])
    for name in _LISTS:
        yield from ((name, items) for items in _chunks(getattr(snapshot, name)))
    for some in _chunks(workloads):
        yield "jobs", [(each.metadata.uid, *each.known_as) for each in some]


def _chunks(items: list[Any]) -> Iterator[list[Any]]:
    return (items[start : start + _CHUNK] for start in range(0, len(items), _CHUNK))


@contextlib.asynccontextmanager
async def handler() -> AsyncIterator[Callable[..., Awaitable[bytes]]]:
    gc.set_threshold(20_000, 1, 1)  # Each engine that a forecast has done with is cyclic garbage.
    yield _answer


async def _answer(snapshot: Snapshot, *chunks: tuple[str, list[Any]]) -> bytes:
    jobs: dict[str, forecast.JobRef] = {}
    for part, items in chunks:
        if part == "jobs":
            jobs.update((key, forecast.JobRef(kind, name)) for key, kind, name in items)
        else:
            getattr(snapshot, part).extend(items)
    asyncio.get_running_loop().call_soon(gc.collect)  # It runs once the answer is sent.
    return msgspec.msgpack.encode(_summarise(forecast.SnapshotReporter(snapshot, jobs)))


def _summarise(reporter: forecast.SnapshotReporter) -> ForecastAnswer:
    reports = reporter.reports()
    starts = {job.workload_uid: _start(job.start) for report in reports for job in report.jobs if job.start}
    return ForecastAnswer(list(map(_draft, reports)), reporter.late(), starts, reporter.gpus)


def _start(expectation: Expectation) -> Start:
    latest = times.parse_time(expectation.latest) if expectation.latest else math.inf
    return Start(times.parse_time(expectation.expected), times.parse_time(expectation.earliest), latest)


def _draft(report: QueueReport) -> Draft:
    body = msgspec.json.encode(report)
    timeless = body.replace(msgspec.json.encode(report.computed), b"now")
    metadata, digest = report.metadata, hashlib.blake2b(timeless, digest_size=16).digest()
    return Draft(metadata.namespace, metadata.name, digest, bool(report.jobs), body)
