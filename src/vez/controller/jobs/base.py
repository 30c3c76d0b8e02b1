"""The interface of a job kind.

An adapter wraps one version of one object. It answers questions about it and words patches for it, and does no I/O:
the controller sends each patch, wraps the reply and asks again.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from vez.api import names
from vez.api.core import PodTemplateSpec
from vez.api.kinds import Kind
from vez.api.meta import ObjectMeta
from vez.api.workload import PodSet
from vez.controller.patches import Patch


class Outcome(NamedTuple):
    succeeded: bool
    message: str


class Shape(NamedTuple):
    """What one pod set of a job should look like."""

    template: PodTemplateSpec
    pods: int | None
    """None leaves the job's own count alone."""


class Job(ABC):
    kind: ClassVar[Kind[Any]]
    framework: ClassVar[str]
    """Its name in `integrations.frameworks`."""
    suspend_path: ClassVar[tuple[str, ...]]
    """The way to the flag that holds the job back, which the webhook sets."""
    reads: ClassVar[tuple[Kind[Any], ...]] = ()
    """The other kinds that the controller must be allowed to read for it."""

    def __init__(self, obj: Any) -> None:
        self.obj = obj

    @property
    def metadata(self) -> ObjectMeta:
        metadata: ObjectMeta = self.obj.metadata
        return metadata

    @cached_property
    def workload_name(self) -> str:
        metadata = self.metadata
        return self.prebuilt or names.workload_name(self.kind.name, self.kind.group, metadata.name, metadata.uid)

    @property
    def prebuilt(self) -> str:
        """The name of a Workload that somebody else makes for it, if it has one."""
        key = names.PREBUILT_WORKLOAD_LABEL
        return self.metadata.annotations.get(key) or self.metadata.labels.get(key, "")

    @property
    def serving(self) -> bool:
        """Whether it runs until it is deleted, so that no plan may count on its ending."""
        return False

    def reclaimable(self) -> dict[str, int]:
        """By pod set, how many of its pods have succeeded and will not be replaced."""
        return {}

    @property
    @abstractmethod
    def suspended(self) -> bool: ...

    @property
    @abstractmethod
    def active(self) -> bool:
        """Whether its own controller still counts pods that run. Terminating ones do not count."""

    @property
    @abstractmethod
    def ready(self) -> bool:
        """Whether each of its pods is ready or has succeeded."""

    @property
    @abstractmethod
    def outcome(self) -> Outcome | None:
        """How it ended, if it has."""

    @property
    @abstractmethod
    def started_as(self) -> str | None:
        """The name of the Workload whose admission its templates carry."""

    @property
    @abstractmethod
    def stopping(self) -> bool:
        """Whether `suspend` has been applied, and `restore` has more to do."""

    @property
    @abstractmethod
    def time_limit(self) -> int | None:
        """The seconds of running after which its own controller ends it."""

    @abstractmethod
    def counts(self) -> list[int]:
        """The pods in each pod set."""

    @abstractmethod
    def pod_sets(self) -> list[PodSet]:
        """What it asks for, in a stable order. Raises ValueError if an annotation is malformed."""

    @abstractmethod
    def start(self, shapes: Sequence[Shape]) -> Patch:
        """The next patch that has it run in these shapes. With none, it goes on as it is."""

    @abstractmethod
    def suspend(self) -> Patch:
        """Begin to stop it. This changes the object even if it is suspended already."""

    @abstractmethod
    def restore(self, shapes: Sequence[Shape]) -> Patch | None:
        """The next patch that brings a suspended job back to these shapes, or None if there is none to make now."""
