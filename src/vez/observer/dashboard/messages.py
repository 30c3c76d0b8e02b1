"""What the server and the snapshot worker send each other.

A job's *handle* is the UID of its Workload or, if it has none, another text that no other job has.
"""

from typing import NamedTuple

from vez.analysis.query.nodes import NodeRow
from vez.analysis.query.usage import TeamAccount
from vez.observer.dashboard.changes import ClusterChanges
from vez.observer.dashboard.snapshot import KnownJob, ShownReservation
from vez.simulation.forecast.standing import JobStanding


class SnapshotRequest(NamedTuple):
    """Many changes are sent in several requests, so that neither process ever has all of them decoded."""

    changes: ClusterChanges
    fresh: bool
    """The worker is to forget the cluster first, because all of it is about to be sent."""
    last: bool
    """No more changes follow, so the reply is to have a survey."""
    watched: bool
    """Whether a page is open."""


class ClusterSurvey(NamedTuple):
    """The parts of a snapshot that can change without a change to a job's own objects."""

    now: float
    forecast_at: float | None
    standings: dict[str, JobStanding | None]
    """By handle, every job to be shown."""
    evicted_by: dict[str, str]
    unreleased: list[str]
    """The ids of the jobs that have ended and still hold quota."""
    nodes: list[NodeRow]
    """Their jobs are given by id."""
    accounts: list[TeamAccount]
    reservations: list[ShownReservation]
    in_use: dict[str, int]
    pauses: list[str]
    warnings: list[str]
    seconds: float
    """The CPU time of the survey. On the clock, a busy machine would lengthen the next pause as well."""


class SnapshotReply(NamedTuple):
    changed: dict[str, KnownJob | None]
    """By handle, each job that was read again. None if it has ended, is deleted or may not be shown."""
    survey: ClusterSurvey | None
