"""Puts queued pods, and the services that make them, together into jobs. No I/O."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from vez.api import kinds, names
from vez.api import pods as marks
from vez.api.core import Pod
from vez.api.frameworks.services import Deployment, Service
from vez.api.kinds import Kind
from vez.api.meta import is_stale
from vez.api.workload import Workload
from vez.controller import jobs
from vez.controller.jobs.base import Job
from vez.controller.jobs.gated import GatedJob
from vez.controller.jobs.pods import PodGroup, SinglePod
from vez.controller.jobs.services import ServiceGroup

_SERVICES = {adapter.framework: adapter for adapter in jobs.SERVICES}


class _Place(NamedTuple):
    adapter: type[GatedJob]
    namespace: str
    name: str
    """Of the service or the group, or a single pod's UID."""
    number: int = 0


class Groups:
    """Calls `file` with a job each time that a part of it changes, and whether nothing is left of it."""

    def __init__(self, frameworks: Iterable[str], file: Callable[[Job, bool], None]) -> None:
        self.kinds: list[Kind[Any]] = jobs.gated_kinds(frameworks)
        self._file = file
        self._places: dict[str, _Place] = {}  # By the pod's UID.
        self._members: dict[_Place, dict[str, Pod]] = {}
        self._services: dict[_Place, Service] = {}  # By the place of its first group.
        self._jobs: dict[_Place, GatedJob] = {}

    def knows(self, pod: Pod) -> bool:
        return pod.metadata.uid in self._places

    def answers_for(self, workload: Workload) -> bool:
        """Whether it was made for such a job, so that it is not needed if there is none."""
        metadata, ours = workload.metadata, {(kind.api_version, kind.name) for kind in self.kinds}
        marked = names.JOB_UID_LABEL in metadata.labels or marks.GROUP_WORKLOAD_ANNOTATION in metadata.annotations
        owners = {(each.api_version, each.kind) for each in metadata.owner_references}
        return marked and bool(owners) and owners <= ours

    def see_pod(self, pod: Pod, gone: bool) -> None:
        uid = pod.metadata.uid
        former = self._places.get(uid)
        if former and not gone and is_stale(pod, self._members[former][uid]):
            return
        place = None if gone or kinds.POD not in self.kinds else _place_of(pod)
        if former and former != place:
            del self._places[uid], self._members[former][uid]
            self._announce(former)
        if place:
            self._places[uid] = place
            self._members.setdefault(place, {})[uid] = pod
            self._announce(place)

    def see_service(self, service: Service, gone: bool) -> None:
        adapter = _SERVICES[service.framework]
        first = _Place(adapter, service.metadata.namespace, service.metadata.name)
        before = self._services.pop(first, None)
        if not gone and service.is_queued:
            self._services[first] = service
        elif before is None:
            return
        numbers = set(range(max(adapter.groups_of(each) for each in (service, before) if each)))
        numbers |= {place.number for place in self._members if place[:3] == first[:3]}
        for number in sorted(numbers):
            self._announce(first._replace(number=number))

    def _announce(self, place: _Place) -> None:
        if not self._members.get(place):
            self._members.pop(place, None)
        former, job = self._jobs.pop(place, None), self._job(place, list(self._members.get(place, {}).values()))
        if former and (job is None or job.identity != former.identity):
            self._file(former, True)
        if job:
            self._jobs[place] = job
            self._file(job, False)

    def _job(self, place: _Place, pods: list[Pod]) -> GatedJob | None:
        adapter = place.adapter
        if not issubclass(adapter, ServiceGroup):
            return adapter(next((pod for pod in pods if pod.live), pods[0]), pods) if pods else None
        service = self._services.get(place._replace(number=0))
        # A rolling update may add groups for a while, and pods hold their quota until they are told to go.
        wanted = service and (place.number < adapter.groups_of(service) or any(pod.live for pod in pods))
        return adapter(service, pods, place.number) if service and wanted else None


def _place_of(pod: Pod) -> _Place | None:
    metadata = pod.metadata
    if not marks.is_queued(metadata):
        return None
    parent = metadata.annotations.get(marks.PARENT_ANNOTATION, "")
    if adapter := _SERVICES.get(parent):
        found = adapter.place_of(pod)
        return _Place(adapter, metadata.namespace, *found) if found else None
    if pod.terminal and marks.MANAGED_FINALIZER not in metadata.finalizers and parent != Deployment.framework:
        return None  # It has been let go, and its group's name may be used again.
    if name := marks.group_name(metadata):
        return _Place(PodGroup, metadata.namespace, name)
    return _Place(SinglePod, metadata.namespace, metadata.uid)
