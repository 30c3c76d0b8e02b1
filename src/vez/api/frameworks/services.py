"""Deployment, StatefulSet and LeaderWorkerSet, which keep their pods running, and have no flag to suspend them."""

from typing import ClassVar

from msgspec import Raw, field

from vez.api import names, pods
from vez.api.core import decode_template
from vez.api.frameworks.base import NO_TEMPLATE, OperatorJob, Role
from vez.api.model import Model

POD_INDEX_LABEL = "apps.kubernetes.io/pod-index"
SET_NAME_LABEL = "leaderworkerset.sigs.k8s.io/name"
GROUP_INDEX_LABEL = "leaderworkerset.sigs.k8s.io/group-index"
WORKER_INDEX_LABEL = "leaderworkerset.sigs.k8s.io/worker-index"
LEADER_NAME_ANNOTATION = "leaderworkerset.sigs.k8s.io/leader-name"
"""On the workers alone."""

MAX_GROUPS = 10_000


class _Status(Model, kw_only=True):
    ready_replicas: int = 0


class _Spec(Model, kw_only=True):
    replicas: int = 1


class Service(OperatorJob, kw_only=True):
    """Its roles are those of one Workload."""

    framework: ClassVar[str]
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)

    @property
    def suspended(self) -> bool:
        return self.status.ready_replicas == 0

    @property
    def parent(self) -> str:
        """The framework that gates its pods. A LeaderWorkerSet passes its own on to its StatefulSets."""
        return decode_template(self.roles()[-1].template).metadata.annotations.get(pods.PARENT_ANNOTATION, "")

    @property
    def is_queued(self) -> bool:
        return self.parent == self.framework


class _Replicas(_Spec, kw_only=True):
    template: Raw = NO_TEMPLATE


class Deployment(Service, kw_only=True):
    framework: ClassVar[str] = "deployment"
    spec: _Replicas = field(default_factory=_Replicas)

    def roles(self) -> list[Role]:
        return [Role(names.DEFAULT_POD_SET, ("template",), self.spec.template, 1)]


class StatefulSet(Service, kw_only=True):
    framework: ClassVar[str] = "statefulset"
    spec: _Replicas = field(default_factory=_Replicas)

    def roles(self) -> list[Role]:
        return [Role(names.DEFAULT_POD_SET, ("template",), self.spec.template, self.spec.replicas, POD_INDEX_LABEL)]


class _GroupTemplate(Model, kw_only=True):
    leader_template: Raw = NO_TEMPLATE
    worker_template: Raw = NO_TEMPLATE
    size: int = 1


class _Groups(_Spec, kw_only=True):
    leader_worker_template: _GroupTemplate = field(default_factory=_GroupTemplate)


class LeaderWorkerSet(Service, kw_only=True):
    framework: ClassVar[str] = "leaderworkerset.x-k8s.io/leaderworkerset"
    spec: _Groups = field(default_factory=_Groups)

    def roles(self) -> list[Role]:
        group, at = self.spec.leader_worker_template, "leaderWorkerTemplate"
        all = Role(names.DEFAULT_POD_SET, (at, "workerTemplate"), group.worker_template, group.size, WORKER_INDEX_LABEL)
        if group.leader_template == NO_TEMPLATE:
            return [all]
        leader = Role("leader", (at, "leaderTemplate"), group.leader_template, 1)
        return [leader, all._replace(name="worker", pods=group.size - 1)]
