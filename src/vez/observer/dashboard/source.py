"""Connects the snapshots to the cluster and to the worker: it keeps a `ChangeLog` subscribed to working watches."""

import pickle
from http import HTTPStatus

from vez.analysis.query import cluster
from vez.analysis.query.reading import Forbidden, Reader
from vez.api import kinds, memory
from vez.api import pods as marks
from vez.api.errors import UserError
from vez.io import kube
from vez.io.worker import Worker
from vez.observer.dashboard.assembly import SnapshotAssembler
from vez.observer.dashboard.changes import FILED_KINDS, GROUPED_KINDS, ChangeLog
from vez.observer.dashboard.messages import SnapshotReply, SnapshotRequest
from vez.observer.dashboard.snapshot import DashboardSnapshot
from vez.observer.packing import Packed, PackedCache
from vez.observer.recording.sight import SharedWatches
from vez.workloads.pods import pod_defaults

_OUT_OF_REACH = (HTTPStatus.NOT_FOUND, HTTPStatus.FORBIDDEN)
_SETTINGS = (
    *(kind for kind in cluster.SETTINGS if kind is not kinds.NODE),
    *pod_defaults.KINDS,
    kinds.QUEUE_REPORT,
    kinds.POLICY_MEMORY,
)
"""The recorder does not watch these, or not their statuses."""
_REQUIRED = tuple(kind for kind in _SETTINGS if kind in cluster.SETTINGS and kind not in kinds.VEZ_KINDS)


class SnapshotSource:
    """Takes the jobs, Workloads, bound pods and nodes from the recorder's watches, and watches the rest itself."""

    def __init__(self, client: kube.Client, shared: SharedWatches, worker: Worker) -> None:
        self._client = client
        self._shared = shared
        self._worker = worker
        self._assembler = SnapshotAssembler(self._ask)
        self._log = ChangeLog()
        self._borrowed: PackedCache | None = None
        self._own = PackedCache(client)

    async def refresh(self, watched: bool) -> tuple[DashboardSnapshot, float]:
        """A new snapshot, and the CPU time that it cost. Raises `UserError` or `WorkerDied`."""
        try:
            await self._follow()
        except kube.ApiError as error:
            raise UserError(f"the API server does not answer: {error}") from None
        return await self._assembler.refresh(self._log, watched)

    async def stop(self) -> None:
        await self._own.stop()
        await self._worker.stop()

    async def _ask(self, request: SnapshotRequest) -> SnapshotReply | None:
        reply: SnapshotReply | None = pickle.loads((await self._worker.ask([request])).body)
        return reply

    async def _follow(self) -> None:
        """Begin a new log, unless the watches of the present one are working.

        The recorder gets a new cache after an outage, when a watch can lag without showing it. So ours is replaced too.
        """
        await self._client.may_list(kinds.NODE)  # Only a request can tell: a quiet watch looks like a dead one.
        cache = await self._shared.current()
        if cache is self._borrowed and not any(self._own.watch(kind).absent for kind in _REQUIRED):
            return
        self._borrowed = None
        await self._own.stop()
        self._own, self._log = await self._watch_the_rest(), ChangeLog()
        cache.follow((kind for kind in cache.kinds if kind.name in (*FILED_KINDS, kinds.NODE.name)), self._see)
        self._own.follow(_SETTINGS, self._see)
        self._own.follow(GROUPED_KINDS, self._log.see_queued)
        self._borrowed = cache

    def _see(self, obj: Packed, gone: bool) -> None:
        self._log.see(obj, gone)

    async def _watch_the_rest(self) -> PackedCache:
        reader = Reader(self._client)
        if lacking := await reader.lacking(cluster.NEEDED):
            raise Forbidden("list", lacking)
        for kind in (*_REQUIRED, kinds.WORKLOAD):
            await reader.list(kind, fields="metadata.name=-")  # This raises if the cluster lacks the kind's version.
        cache = self._own = PackedCache(self._client)
        cache.watch(kinds.POLICY_MEMORY, fields=f"metadata.name={memory.NAME}", empty_on=_OUT_OF_REACH)
        cache.watch(kinds.POD, labels=f"{marks.MANAGED_LABEL}=true", empty_on=_OUT_OF_REACH)
        for each in (*_SETTINGS, *GROUPED_KINDS):
            cache.watch(each, empty_on=_OUT_OF_REACH)
        cache.start()
        await cache.synced()
        return cache
