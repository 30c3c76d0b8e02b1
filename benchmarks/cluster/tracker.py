"""Follows which jobs run and which nodes they are allocated, by watching Jobs and Workloads."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable

from benchmarks.cluster import manifests
from vez.api import core, kinds
from vez.api.meta import is_true
from vez.api.workload import Workload
from vez.io import kube


class Tracker:
    """`overbooked` counts the admissions that put too many GPUs on a node, or that placed only part of a job."""

    def __init__(self) -> None:
        self.open: dict[str, manifests.Job] = {}  # Submitted, and not yet completed.
        self.queued: set[str] = set()  # The jobs that have a Workload.
        self.running: dict[str, manifests.Job] = {}
        self.finished: dict[str, str] = {}  # The name of each finished Workload, by its job's name.
        self.running_gpus = self.starts = self.stops = self.overbooked = 0
        self._jobs: dict[str, manifests.Job] = {}
        self._allocations: dict[str, Counter[str]] = {}
        self._node_gpus: Counter[str] = Counter()
        self._changed = asyncio.Event()
        self._changed_at = time.monotonic()

    async def run(self, client: kube.Client) -> None:
        jobs = kube.Watcher(client, kinds.JOB, on_change=self.see_job, on_delete=lambda _: None)
        workloads = kube.Watcher(client, kinds.WORKLOAD, on_change=self.see_workload, on_delete=self._forget_workload)
        await asyncio.gather(jobs.run(), workloads.run())

    def expect(self, job: manifests.Job) -> None:
        self.open[job.name] = self._jobs[job.name] = job

    def close(self, name: str) -> None:
        del self.open[name]
        self._stop(name)

    def nodes_of(self, name: str) -> frozenset[str]:
        return frozenset(self._allocations.get(name, ()))

    async def until(self, reached: Callable[[], object]) -> None:
        while not reached():
            self._changed.clear()
            await self._changed.wait()

    async def quiet(self, seconds: float) -> None:
        """Returns once no Job or Workload has changed for that many seconds."""
        await asyncio.sleep(seconds)
        while (left := self._changed_at + seconds - time.monotonic()) > 0:
            await asyncio.sleep(left)

    def see_job(self, seen: core.Job) -> None:
        name = seen.metadata.name
        if seen.spec.suspend:
            self.stops += self._stop(name)
        elif name in self.open and name not in self.running:
            self.running[name] = self.open[name]
            self.running_gpus += self.open[name].gpus
            self.starts += 1
        self._touch()

    def see_workload(self, workload: Workload) -> None:
        """A job keeps its nodes until its Workload records their release, even if it is evicted or complete."""
        name, admission = _job_name(workload), workload.status.admission
        self.queued.add(name)
        if is_true(workload.status.conditions, "Finished"):
            self._release(name)
            self.finished[name] = workload.metadata.name
        elif admission is None:
            self._release(name)
        else:
            job, placed = self._jobs[name], admission.pod_set_assignments[0].topology_assignment
            domains = placed.domains() if placed else ()
            self._allocate(job, Counter({values[-1]: pods * job.pod_gpus for values, pods in domains}))
        self._touch()

    def _forget_workload(self, workload: Workload) -> None:
        self._release(_job_name(workload))
        self.finished.pop(_job_name(workload), None)
        self._touch()

    def _allocate(self, job: manifests.Job, allocation: Counter[str]) -> None:
        if allocation != self._allocations.get(job.name):
            self._release(job.name)
            self._allocations[job.name] = allocation
            self._node_gpus.update(allocation)
            overfull = any(self._node_gpus[node] > manifests.NODE_GPUS for node in allocation)
            self.overbooked += overfull or allocation.total() != job.gpus

    def _release(self, name: str) -> None:
        self._node_gpus.subtract(self._allocations.pop(name, {}))

    def _stop(self, name: str) -> bool:
        job = self.running.pop(name, None)
        self.running_gpus -= job.gpus if job else 0
        return job is not None

    def _touch(self) -> None:
        self._changed_at = time.monotonic()
        self._changed.set()


def _job_name(workload: Workload) -> str:
    return workload.metadata.owner_references[0].name
