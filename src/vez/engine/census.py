"""Read-only answers about workloads and nodes as they stand, for forecasts and commands."""

from __future__ import annotations

from dataclasses import dataclass

from msgspec import Struct

from vez.engine.catalog import Catalog
from vez.engine.nodes import Fleet, Vector
from vez.engine.policy.books import Books
from vez.engine.policy.durations import Estimate
from vez.engine.policy.planner import Planner
from vez.engine.roster import Roster
from vez.engine.spec import is_gpu
from vez.engine.workload import Workload


class Standing(Struct, frozen=True):
    cluster_queue: str | None
    team: str | None
    """Under a Policy."""
    estimate: Estimate
    """Of the work that it had left when it started, or will have."""
    urgent: bool
    """It goes first within its priority, for its deadline."""
    past_usage: float
    """The score of whoever its usage is counted for. Lower goes first."""
    held_start: float | None
    """When its hold, if it has one, expects it to start."""


class NodeUse(Struct, frozen=True):
    """In GPUs."""

    name: str
    labels: dict[str, str]
    usable: bool
    gpus: int
    free: int
    held: int
    """Of the free ones, those that a hold or a Reservation keeps from some jobs."""
    tenants: dict[str, int]
    """By workload. Where no flavor has a topology, it is their pods that count."""


@dataclass(frozen=True)
class Census:
    _fleet: Fleet
    _catalog: Catalog
    _roster: Roster
    _books: Books
    _planner: Planner

    def standing(self, key: str) -> Standing:
        workload = self._roster.workloads[key]
        queue = workload.booking.queue if workload.holds_quota else workload.local.queue
        hold = self._planner.holds.get(workload)
        return Standing(
            cluster_queue=queue.name if queue else None,
            team=queue.rules.team(workload.spec) if queue and queue.rules else None,
            estimate=workload.estimate if workload.lane or workload.holds_quota else self._books.foresee(workload),
            urgent=workload.urgent,
            past_usage=(workload.team or workload.local).score,
            held_start=hold.plan.start if hold else None,
        )

    def line(self, cluster_queue: str) -> list[str]:
        """Who waits in it, in order. Those whose victims are leaving come first; those set aside are not in it."""
        queue = self._catalog.queues.get(cluster_queue)
        if queue is None:
            return []
        waiting = (workload for shape in queue.line.shapes.values() for workload in shape.workloads())
        return [workload.key for workload in (*queue.claimants, *sorted(waiting, key=Workload.rank))]

    def nodes(self) -> list[NodeUse]:
        """Those that have GPUs."""
        uses = []
        for node in self._fleet.nodes.values():
            if gpus := _gpus(node.allocatable):
                tenants: dict[str, int] = {}
                for pod in node.pods.values():
                    if pod.workload and not pod.leaving:
                        tenants[pod.workload] = tenants.get(pod.workload, 0) + _gpus(dict(pod.amounts))
                tenants |= {key: _gpus(booked) for key, booked in node.booked.items()}
                free = _gpus(node.free)
                held = free - _gpus(node.free_under(-1))
                uses.append(NodeUse(node.name, node.labels, node.usable, gpus, free, held, tenants))
        return uses


def _gpus(vector: Vector) -> int:
    return sum(max(0, amount) for resource, amount in vector.items() if is_gpu(resource))
