"""The interface of a job kind.

An adapter wraps one version of one object. It answers questions about it and words patches for it, and does no I/O:
the controller sends each patch, wraps the reply and asks again.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from vez.api import frameworks, names
from vez.api.core import PodTemplateSpec
from vez.api.kinds import Kind
from vez.api.meta import Condition, ObjectMeta
from vez.api.verdict import Verdict
from vez.api.workload import PodSet
from vez.controller.patches import Patch

Defaults = dict[tuple[str, ...], object]
"""Values by the way to their fields."""


class Outcome(NamedTuple):
    succeeded: bool
    message: str
    at: str | None = None

    @classmethod
    def among(cls, conditions: Iterable[Condition], success: str) -> "Outcome | None":
        """Kinds have their own words for success, and all call failure Failed."""
        ends = (each for each in conditions if each.type in (success, "Failed") and each.status == "True")
        return next((cls(each.type == success, each.message, each.last_transition_time) for each in ends), None)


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
    built_from: ClassVar[tuple[Kind[Any], ...]] = ()
    """Those of them that its pod sets depend on."""
    look_up: ClassVar[Callable[[Kind[Any], str, str], Any]] = staticmethod(lambda *_: None)
    """Finds an object of those kinds. The process's mirror puts its own `get` here."""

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
        key, owner = names.PREBUILT_WORKLOAD_LABEL, self.metadata.controller
        if owner and owner.kind in frameworks.BY_NAME:
            return ""  # An operator copies a job's labels to what it makes, but the Workload is that job's.
        return self.metadata.annotations.get(key) or self.metadata.labels.get(key, "")

    @property
    def serving(self) -> bool:
        """Whether it runs until it is deleted, so that no plan may count on its ending."""
        return False

    @property
    def exempt(self) -> bool:
        """Whether it is never queued, whatever its labels say."""
        return False

    @property
    def priority_class(self) -> str:
        """A PriorityClass that the job names for itself, which goes before those of its pods."""
        return ""

    @property
    def version(self) -> str:
        """It changes whenever its pod sets may have."""
        return self.metadata.resource_version

    @property
    def pods_path(self) -> str:
        """The field that a warning about its pods names."""
        return "spec"

    def defaults(self) -> Defaults:
        """What the webhook fills into a queued job as it is created, besides the flag."""
        return {}

    def review(self, verdict: Verdict) -> None:  # noqa: B027
        """Apply the rules that need more than the object, and so are not in `vez.api.review`."""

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
