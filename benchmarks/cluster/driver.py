"""Makes the writes of the administrator, the users, the Job controller and the garbage collector."""

import asyncio
import contextlib
import sys
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from benchmarks.cluster import manifests
from benchmarks.cluster.manifests import NAMESPACE, Job, Json
from benchmarks.cluster.process import MeasuredProcess
from benchmarks.cluster.tracker import Tracker
from vez.api import kinds
from vez.api.errors import UserError
from vez.api.kinds import Kind
from vez.api.times import format_time
from vez.io import kube


@dataclass
class Driver:
    """One run of a scenario: its cluster and size, the actions that its phases take, and the figures so far."""

    client: kube.Client
    controller: MeasuredProcess
    nodes: int
    jobs: int
    policy: bool
    patience: float
    tracker: Tracker = field(default_factory=Tracker)
    figures: Json = field(default_factory=dict)
    own_writes: Counter[str] = field(default_factory=Counter)
    """The benchmark's writes by resource, which are subtracted from the API server's counts."""

    @contextlib.asynccontextmanager
    async def phase(self, name: str) -> AsyncIterator[None]:
        print(f"{name} ...", file=sys.stderr)
        try:
            async with asyncio.timeout(self.patience):
                yield
        except TimeoutError:
            self.figures["timed_out"] = name
            raise

    async def run_phases(self, *phases: Callable[["Driver"], Awaitable[None]]) -> None:
        for phase in phases:
            async with self.phase(phase.__name__):
                await phase(self)

    async def build_fleet(self, queues: Iterable[tuple[Kind[Any], str, Json]]) -> None:
        if any(await asyncio.gather(self.client.list(kinds.NODE), self.client.list(kinds.JOB))):
            raise UserError("the cluster has nodes or Jobs. The benchmark fills one with its own, so give it a new one")
        await self.client.create(kinds.NAMESPACE, None, {"metadata": {"name": NAMESPACE}})
        await asyncio.gather(*(self.client.create(kinds.NODE, None, node) for node in manifests.nodes(self.nodes)))
        for kind, name, body in (*manifests.settings(self.policy), *queues):
            await self._create_once_served(kind, {"metadata": {"name": name}, **body})

    async def warm_up(self) -> None:
        """Run one job, which shows that the controller is ready without relying on its log."""
        job = Job("warm-up")
        self.tracker.expect(job)
        await self._create_once_served(kinds.JOB, job.manifest(self.policy))
        await self.tracker.until(lambda: job.name in self.tracker.running)
        await self.complete(job.name)
        await self.tracker.quiet(2)

    async def _create_once_served(self, kind: Kind[Any], manifest: Json) -> None:
        """Retries, since the controller may still be installing its CRDs or starting its webhooks."""
        while True:
            with contextlib.suppress(kube.NotFound, kube.Unavailable):
                await self.client.create(kind, NAMESPACE, manifest)
                return
            await asyncio.sleep(0.2)

    async def submit(self, job: Job) -> None:
        self.tracker.expect(job)
        self.own_writes["jobs"] += 1
        await self.client.create(kinds.JOB, NAMESPACE, job.manifest(self.policy))

    async def dry_run(self) -> float:
        """Submit a Job as a dry run, which passes through the webhooks. Returns the seconds that it took."""
        began = time.monotonic()
        await self.client.create(kinds.JOB, NAMESPACE, Job("dry-run").manifest(self.policy), dry_run=True)
        return time.monotonic() - began

    async def complete(self, name: str) -> None:
        self.tracker.close(name)
        now = format_time(time.time())
        conditions = [{"type": type, "status": "True"} for type in ("SuccessCriteriaMet", "Complete")]
        status = {"startTime": now, "completionTime": now, "conditions": conditions}
        self.own_writes["jobs/status"] += 1
        await self.client.merge_patch(kinds.JOB, NAMESPACE, name, {"status": status}, subresource="status")

    async def complete_running(self) -> None:
        await asyncio.gather(*map(self.complete, list(self.tracker.running)))

    async def delete(self, name: str) -> None:
        """Delete a Job whose Workload has finished, and that Workload."""
        workload = self.tracker.finished[name]
        await self.client.delete(kinds.JOB, NAMESPACE, name)
        with contextlib.suppress(kube.NotFound):
            await self.client.delete(kinds.WORKLOAD, NAMESPACE, workload)

    async def set_stop_policy(self, policy: str) -> None:
        self.own_writes["clusterqueues"] += 1
        await self.client.merge_patch(kinds.CLUSTER_QUEUE, None, manifests.QUEUE, {"spec": {"stopPolicy": policy}})
