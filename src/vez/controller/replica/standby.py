"""What a replica does while it does not lead: it drops finished jobs from its cache, as a leader does."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from typing import Any, NoReturn

from vez.api import kinds, names, pods
from vez.controller.rate_limited_queue import in_slices
from vez.io.clock import SYSTEM_CLOCK
from vez.workloads import transitions
from vez.workloads.jobs.base import GenericJob
from vez.workloads.state.cache import ClusterInformers

_SWEEP_SECONDS = 5.0


async def stand_by(cache: ClusterInformers, adapters: Sequence[type[GenericJob]]) -> NoReturn:
    while True:
        await asyncio.sleep(_SWEEP_SECONDS)
        await forget_finished(cache, adapters)


async def forget_finished(cache: ClusterInformers, adapters: Sequence[type[GenericJob]]) -> None:
    """Drop finished pods, jobs and Workloads from the cache, unless they change while this pauses.

    A job stays while its Workload is unfinished or has its finalizer. A Workload stays while its job is unfinished.
    """

    def each(kind: kinds.Kind[Any]) -> AsyncIterator[Any]:
        return in_slices(list(cache.objects(kind).values()), SYSTEM_CLOCK)

    def forget(kind: kinds.Kind[Any], obj: Any) -> None:
        if cache.has_reached(kind, obj):
            cache.forget(kind, obj.metadata.name, obj.metadata.namespace)

    async for pod in each(kinds.POD):
        if pod.terminal and not pods.is_queued(pod.metadata):
            forget(kinds.POD, pod)
    ended, unfinished = {}, set()
    for adapter in adapters:
        async for obj in each(adapter.kind):
            if adapter(obj).outcome:
                ended[obj.metadata.uid] = adapter.kind, obj
            else:
                unfinished.add(obj.metadata.uid)
    async for workload in each(kinds.WORKLOAD):
        owners = {owner.uid for owner in workload.metadata.owner_references}
        is_finished = transitions.has_condition(workload, "Finished")
        if names.RESOURCE_IN_USE_FINALIZER in workload.metadata.finalizers or not is_finished:
            for uid in owners:
                ended.pop(uid, None)
        elif owners.isdisjoint(unfinished):
            forget(kinds.WORKLOAD, workload)
    async for kind, obj in in_slices(ended.values(), SYSTEM_CLOCK):
        forget(kind, obj)
