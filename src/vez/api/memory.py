"""The PolicyMemory: the one object in which the controller saves the Policies' holds, past usage and run times."""

from vez.api.meta import VezObject
from vez.api.model import Model, Timestamp, always

NAME = "vez"
FORMAT = 1
"""Raise this when a field changes its meaning. A controller reads only the format that it writes."""


class Hold(Model, kw_only=True):
    """The nodes and quota that are kept for a waiting job."""

    job: str
    """The job as namespace/name. A Workload that no job owns gives its own name."""
    workload_uid: str
    expected_start: Timestamp | None = None
    node_count: int = 0
    nodes: list[str] = []
    """The names of the held nodes. A very long list is cut short, and `node_count` has the total."""
    since: Timestamp
    backfill_until: Timestamp | None = None
    idle_gpu_seconds: float = 0


class TeamUsage(Model, kw_only=True):
    """A team's past GPU-hours under one Policy, decayed."""

    policy: str
    name: str
    gpu_hours: float
    urgent_gpu_hours: float = 0
    """The GPU-hours that the team has taken ahead of lighter teams, and has yet to pay back."""


class Durations(Model, kw_only=True):
    """The latest run times, or related figures, of one user's jobs of one sort."""

    of: str
    latest: list[float]


class Loan(Model, kw_only=True):
    """A running job that was lent held room, and the time from which it is evicted when that room is needed."""

    workload_uid: str
    due_back: Timestamp


class Progress(Model, kw_only=True):
    """The work that an evicted job has kept from its earlier runs."""

    workload_uid: str
    seconds: float


class PolicyMemory(VezObject, kw_only=True):
    """The Policies' holds, past usage and run times. The controller writes it, and losing it costs only accuracy."""

    kind: str = always("PolicyMemory")
    format: int = 0
    written: Timestamp | None = None
    holds: list[Hold] = []
    loans: list[Loan] = []
    progress: list[Progress] = []
    teams: list[TeamUsage] = []
    durations: list[Durations] = []
    """The entries that were updated most recently come first."""
