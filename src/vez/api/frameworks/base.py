"""What the operators' kinds share: a flag that holds the job back, and some pod templates with a count each.

A merge patch replaces a list whole, so a model keeps the items of any list that holds a template as they came.
"""

from typing import Any, NamedTuple

import msgspec
from msgspec import Raw, field

from vez.api.meta import ObjectMeta
from vez.api.model import Model

Json = dict[str, Any]
Path = tuple[str | int, ...]

NO_TEMPLATE = Raw(b"{}")


class Role(NamedTuple):
    """So many pods from one template, which become one pod set."""

    name: str
    path: Path
    """The way from the job's `spec` to the template."""
    template: Raw
    """With whatever the operator adds that takes resources."""
    pods: int
    index_label: str | None = None
    sub_groups: int | None = None
    """The number of Jobs that the pods are spread over, each of which counts its own from 0."""


class OperatorJob(Model, kw_only=True):
    metadata: ObjectMeta = field(default_factory=ObjectMeta)

    @property
    def suspended(self) -> bool:
        raise NotImplementedError

    def roles(self) -> list[Role]:
        """With the names and in the order that Kueue gives them. Raises ValueError if the spec is malformed."""
        raise NotImplementedError


def raw(value: object) -> Raw:
    return Raw(msgspec.json.encode(value))


def field_path(path: Path) -> str:
    """As messages name a field of the spec."""
    return "spec" + "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
