"""The adapters for a StatefulSet, and for one group of a LeaderWorkerSet."""

from collections.abc import Iterable
from functools import cached_property

from vez.api import frameworks, names
from vez.api import pods as marks
from vez.api.core import Pod
from vez.api.frameworks import services
from vez.api.meta import OwnerReference
from vez.api.workload import PodSet, Workload
from vez.controller.jobs.base import Marks, Outcome, reference_to
from vez.controller.jobs.gated import GatedJob
from vez.controller.jobs.templated import pod_set
from vez.controller.patches import Json


class ServiceGroup(GatedJob):
    """The pods of a service that share a Workload. A service's groups are numbered from 0."""

    obj: services.Service

    def __init__(self, obj: services.Service, pods: Iterable[Pod] = (), index: int = 0) -> None:
        super().__init__(obj, pods)
        self.index = index

    @staticmethod
    def place_of(pod: Pod) -> tuple[str, int] | None:
        """The name of a pod's service, and the number of its group."""
        raise NotImplementedError

    @staticmethod
    def groups_of(service: services.Service) -> int:
        raise NotImplementedError

    @property
    def identity(self) -> str:
        return f"{self.metadata.uid}.{self.index}"

    @property
    def prebuilt(self) -> str:
        return ""

    @cached_property
    def size(self) -> int:
        return sum(role.pods for role in self.obj.roles())

    @property
    def replaces_pods(self) -> bool:
        return True

    @property
    def serving(self) -> bool:
        return True

    @property
    def outcome(self) -> Outcome | None:
        return None

    def is_ready_on(self, workload: Workload) -> bool:
        """The pods that `kubectl scale` adds have no place, and are not waited for."""
        return self.ready_pods >= min(self.size, sum(each.count for each in workload.spec.pod_sets))

    def pod_sets(self) -> list[PodSet]:
        return [pod_set(role) for role in self.obj.roles()]

    def role(self, pod: Pod, workload: Workload | None = None) -> str:
        first, *others = self.obj.roles()
        return others[0].name if others and services.LEADER_NAME_ANNOTATION in pod.metadata.annotations else first.name

    def enrolment(self, pod: Pod) -> Json:
        if marks.group_name(pod.metadata) == self.workload_name:
            return {}
        own = self.metadata.labels
        labels = {key: own[key] for key in (names.QUEUE_LABEL, names.PRIORITY_CLASS_LABEL) if key in own}
        return {"labels": labels | {marks.MANAGED_LABEL: "true"}, "annotations": self._membership(pod)}

    def _membership(self, pod: Pod) -> dict[str, str]:
        return {
            marks.GROUP_NAME: self.workload_name,
            names.PREBUILT_WORKLOAD_LABEL: self.workload_name,
            marks.GROUP_SIZE_ANNOTATION: str(self.size),
            marks.SERVING_ANNOTATION: "true",
            marks.ROLE_ANNOTATION: self.role(pod),
        }

    def owners(self) -> list[OwnerReference]:
        return [reference_to(self.kind, self.metadata)]

    def marks(self) -> Marks:
        annotations = {
            marks.GROUP_WORKLOAD_ANNOTATION: "true",
            marks.OWNER_KIND_ANNOTATION: f"{self.kind.api_version}, Kind={self.kind.name}",
            marks.OWNER_NAME_ANNOTATION: self.metadata.name,
        }
        return Marks(super().marks().labels, annotations)

    def may_use(self, workload: Workload) -> bool:
        return True  # Its name has a digest of the service's UID.


class Deployment(ServiceGroup):
    """Only for the warnings about one. Each of its pods is a `SinglePod`."""

    kind = frameworks.DEPLOYMENT
    framework = services.Deployment.framework


class StatefulSet(ServiceGroup):
    kind = frameworks.STATEFUL_SET
    framework = services.StatefulSet.framework

    @staticmethod
    def place_of(pod: Pod) -> tuple[str, int] | None:
        owner = pod.metadata.controller
        return (owner.name, 0) if owner and owner.kind == frameworks.STATEFUL_SET.name else None

    @staticmethod
    def groups_of(service: services.Service) -> int:
        return min(service.spec.replicas, 1)

    def _membership(self, pod: Pod) -> dict[str, str]:
        one_by_one = {marks.FAST_ADMISSION_ANNOTATION: "true", marks.INDEX_SOURCE_ANNOTATION: services.POD_INDEX_LABEL}
        return super()._membership(pod) | one_by_one


class LeaderWorkerSet(ServiceGroup):
    kind = frameworks.LEADER_WORKER_SET
    framework = services.LeaderWorkerSet.framework

    @staticmethod
    def place_of(pod: Pod) -> tuple[str, int] | None:
        name, index = (
            pod.metadata.labels.get(key, "") for key in (services.SET_NAME_LABEL, services.GROUP_INDEX_LABEL)
        )
        return (name, int(index)) if name and index.isdecimal() else None

    @staticmethod
    def groups_of(service: services.Service) -> int:
        return min(service.spec.replicas, services.MAX_GROUPS)

    @cached_property
    def workload_name(self) -> str:
        return names.workload_name(
            self.kind.name, self.kind.group, f"{self.metadata.name}-{self.index}", self.metadata.uid
        )

    def marks(self) -> Marks:
        labels, annotations = super().marks()
        return Marks(labels, annotations | {names.COMPONENT_ANNOTATION: str(self.index)})
