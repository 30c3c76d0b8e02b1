"""A workload as the engine tracks it, and what is booked for it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING, NamedTuple

from vez.engine.nodes import Node
from vez.engine.spec import Amounts, Usage, WorkloadSpec

if TYPE_CHECKING:
    from vez.engine.queues import ClusterQueue, LocalQueue
    from vez.engine.waiting import Lane, Shape


class State(Enum):
    ASIDE = auto()
    """It cannot be queued: it is deactivated, or its queue is missing, stopped or not for its namespace."""
    WAITING = auto()
    CLAIMING = auto()
    """Room is booked for it, and it starts once its victims have left."""
    ADMITTED = auto()
    LEAVING = auto()
    """It is evicted, and holds its booking until it has stopped."""
    STUCK = auto()
    """It is evicted and does not stop, so nobody counts on its room any more."""


class Seat(NamedTuple):
    """Some pods of one pod set on one node."""

    node: Node
    amounts: Amounts
    pods: int
    pod_set: int


@dataclass(slots=True, eq=False)
class Booking:
    queue: ClusterQueue
    quota: Usage
    seats: list[Seat] = field(default_factory=list)

    def put(self, sign: int = 1) -> None:
        self.queue.charge(self.quota, sign)
        for node, amounts, pods, _ in self.seats:
            node.take(amounts, sign * pods)

    def lift(self) -> None:
        self.put(-1)

    def overfilled(self) -> Node | None:
        """A node that has less than nothing left, while this booking is put."""
        for node, amounts, _, _ in self.seats:
            if any(node.free[resource] < 0 for resource, _ in amounts):
                return node
        return None

    def fits(self) -> bool:
        """Whether it could be put."""
        if not self.queue.fits(self.quota):
            return False
        self.put()
        fits = self.overfilled() is None
        self.lift()
        return fits


class Workload:
    __slots__ = (
        "admitted",
        "arrival",
        "booking",
        "evicted_by",
        "key",
        "lane",
        "local",
        "priority",
        "spec",
        "state",
        "victims",
    )
    booking: Booking
    """Set while it claims, is admitted, leaves or is stuck."""

    def __init__(self, spec: WorkloadSpec, local: LocalQueue, arrival: int) -> None:
        self.key = spec.key
        self.spec = spec
        self.priority = spec.priority
        self.local = local
        self.arrival = arrival
        """Orders workloads that were created in the same second."""
        self.state = State.ASIDE
        self.lane: Lane | None = None
        self.admitted = (0.0, 0)
        """When, and as the how-manieth."""
        self.victims: set[Workload] | None = None
        """Whom its claim still waits for."""
        self.evicted_by: dict[str, int] | None = None
        """Its preemptors, each with the era in which it last evicted this workload."""

    @property
    def shape(self) -> Shape:
        assert self.lane, "only a waiting workload has a shape"
        return self.lane.shape

    @property
    def holds_quota(self) -> bool:
        return self.state in (State.ADMITTED, State.LEAVING, State.STUCK)


@contextmanager
def lifted(workloads: Iterable[Workload]) -> Iterator[None]:
    """For a moment, as if these workloads held nothing."""
    bookings = [workload.booking for workload in workloads]
    for booking in bookings:
        booking.lift()
    try:
        yield
    finally:
        for booking in bookings:
            booking.put()
