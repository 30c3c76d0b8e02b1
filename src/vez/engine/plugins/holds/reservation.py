"""One Reservation. It is a hold with a fixed time: limits on nodes and quota, for the jobs that would run into it."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from vez.api.reservation import DAY, ReservationSpec, Window
from vez.api.times import parse_duration
from vez.engine.cache.nodes import NodeInfo, Vector, gpus_in
from vez.engine.cache.queues import ClusterQueueInfo, FlavorInfo
from vez.engine.cache.quota import QuotaNode
from vez.engine.cache.workload import WorkloadInfo
from vez.engine.plugins.holds.expected_ends import ExpectedEnds
from vez.engine.plugins.holds.plans import HoldPlan
from vez.engine.types.spec import FlavorResource, Usage, is_gpu

_OVER = Window(math.inf, math.inf)
_SECONDS_TO_SAVE = 120.0


class ReservationInfo:
    """A Reservation either names whole nodes, or asks for a number of GPUs and floats over the nodes that have them."""

    def __init__(self, name: str, spec: ReservationSpec, bit: int, ends: ExpectedEnds) -> None:
        """Raises ValueError if the spec is malformed."""
        spec.window(0.0)
        self.name = name
        self.spec = spec
        self.drain = parse_duration(spec.drain)
        self.bit = bit
        """The Reservation's bit in a `NodeView`."""
        self.outside_bit = bit << 1
        """A second bit, which closes every other node. The owner's first try uses it."""
        self.window = _OVER
        """The current window, or else the next."""
        self.open = False
        self.nodes: dict[NodeInfo, int] = {}
        """The GPUs that are kept on each node. Where the Reservation floats, what its owner uses is not kept again."""
        self.queue: ClusterQueueInfo | None = None
        """The owner's ClusterQueue."""
        self.waiting_owners: dict[WorkloadInfo, None] = {}
        """The owner's pending workloads. The calendar keeps this."""
        self._ends = ends
        self._node_cache = ends.cache.nodes
        self._catalog = ends.cache.catalog
        self._pool: list[NodeInfo] = []
        """The nodes that the Reservation may float over."""
        self._outside: list[NodeInfo] = []
        self._quota: Usage = {}
        self._uncovered: dict[QuotaNode, Usage] = {}
        """Where quota is kept, and how much of it is neither used by the owner nor due back before the window."""
        self._covering: dict[WorkloadInfo, bool] = {}
        """The workloads that hold the rest of that quota, and for each whether it is the owner's."""
        self._owned_gpus = 0

    # Whom the Reservation concerns

    def owns(self, workload: WorkloadInfo) -> bool:
        owner, local = self.spec.owner, workload.local
        if owner and owner.local_queue:
            return local.name == owner.local_queue and local.namespace == owner.namespace
        return self.queue is not None and local.queue is self.queue

    def assumed_duration(self, workload: WorkloadInfo) -> float:
        """How long a job is assumed to run. One that cannot be trusted to end runs for at least `drain`."""
        estimate = self._ends.estimates[workload]
        seconds = estimate.bound if estimate.bound < math.inf else max(estimate.expected, self.drain)
        return min(seconds, workload.turn + self._notice)

    def binds(self, workload: WorkloadInfo, now: float) -> bool:
        if self.lends and workload.turn < math.inf:
            return False
        return now + self.assumed_duration(workload) > self.window.start and not self.owns(workload)

    @property
    def lends(self) -> bool:
        """Whether jobs that take turns may use the room in the window, since its owner has no job waiting for it."""
        return self.open and self.queue is not None and not self.waiting_owners

    @property
    def wanted_from(self) -> float:
        """From when jobs that take turns must give the room back. Infinite while the owner has no use for it."""
        if not self.spec.owner:
            return self.window.start - self._notice
        return self.window.start if self.waiting_owners and (self.has_room or not self.open) else math.inf

    def borrowers(self) -> list[WorkloadInfo]:
        """The jobs that will give way, on the reserved nodes or, without any, in the reserved quota."""
        if self.nodes:
            there = {each for node in self.nodes for each in self._ends.occupants(node)}
        else:
            there = {each for each in self._ends.running.values() if self._kept_from(each)}
        return sorted(filter(self._gives_way, there), key=lambda each: -each.admission_order)

    def in_the_way(self) -> Iterator[WorkloadInfo]:
        """The borrowers that must stop for a Reservation without an owner. Of quota, it takes only what it lacks."""
        freed: Counter[tuple[QuotaNode, FlavorResource]] = Counter()
        for workload in self.borrowers():
            kept = self._kept_from(workload)
            if self.nodes or any(node.available(key) + freed[node, key] < self._quota[key] for node, key in kept):
                freed.update({(node, key): workload.allocation.quota[key] for node, key in kept})
                yield workload

    def _kept_from(self, workload: WorkloadInfo) -> list[tuple[QuotaNode, FlavorResource]]:
        """Where the Reservation keeps quota that the workload uses."""
        allocation = workload.allocation
        shared = ((node, key) for node, amounts in self._uncovered.items() for key in amounts)
        return [(node, key) for node, key in shared if node.root is allocation.queue.root and key in allocation.quota]

    def _gives_way(self, workload: WorkloadInfo) -> bool:
        lent = bool(self.spec.owner) or workload.admitted_at < self.wanted_from
        return lent and workload.turn < math.inf and not self.owns(workload)

    @property
    def _notice(self) -> float:
        """An owner evicts when it needs the room. Without one, jobs are stopped early enough to save their work."""
        return 0.0 if self.spec.owner else _SECONDS_TO_SAVE

    @property
    def has_room(self) -> bool:
        """Whether the Reservation is open, and its owner has yet to use all of it."""
        return self.open and self._owned_gpus < sum(self._quota.values())

    def kept_quota(self) -> Iterable[tuple[QuotaNode, Usage]]:
        for node, amounts in self._uncovered.items():
            yield node, {key: amount for key, amount in amounts.items() if amount > 0}

    def as_plan(self, queue: ClusterQueueInfo, after: float) -> HoldPlan | None:
        """The first window that ends after that moment, as a plan that the holds of the queue must avoid."""
        window = self.window if after < self.window.end else self.spec.window(after)
        if window is None or window is _OVER:
            return None
        shared = any(node.root is queue.root for node in self._uncovered)
        quota = {key: max(0, amount - self._owned_gpus) for key, amount in self._quota.items()} if shared else {}
        nodes = {node: self._vector(node, gpus) for node, gpus in self.nodes.items()}
        return HoldPlan(self.queue if shared and self.queue else queue, *window, quota=quota, nodes=nodes)

    def overlaps(self, other: ReservationInfo) -> bool:
        shifts = (-DAY, 0, DAY) if self.spec.daily or other.spec.daily else (0,)
        return any(
            self.window.start + by < other.window.end and other.window.start < self.window.end + by for by in shifts
        )

    # Keeping the Reservation current

    def reset(self, now: float) -> None:
        """Work everything out afresh from the nodes and the queues. If it floats, call `choose_nodes` next."""
        catalog = self._catalog
        self.release()
        self.window = self.spec.window(now) or _OVER
        self.open = self.window.start <= now
        if self.window is _OVER:
            return
        self.queue = self._owning_queue()
        queues = [self.queue] if self.queue else list(catalog.queues.values())
        quotas = {key: catalog.flavors[key[0]] for each in queues for key in each.quotas if key[0] in catalog.flavors}
        flavors = {key: each for key, each in quotas.items() if is_gpu(key[1]) and self.spec.flavor in (None, key[0])}
        named = [node for node in self._node_cache.by_name.values() if self._names(node)]
        sizes = {
            key: sum(node.allocatable.get(key[1], 0) for node in _of(each, named)) for key, each in flavors.items()
        }
        if self.spec.gpus is None:
            self._quota = {key: size for key, size in sizes.items() if size}
            self._reserve_whole(named)
        elif key := next((key for key in sizes if sizes[key]), None) or next(iter(sizes), None):
            self._quota = {key: self.spec.gpus}
            self._pool = [node for node in named if node.usable and flavors[key].selects(node.labels)]
        if self.queue:
            self._uncovered = {self.queue: dict(self._quota)}
        elif unplaced := {key: amount for key, amount in self._quota.items() if not flavors[key].levels}:
            # Where vez does not place pods, quota is all that it can keep.
            self._uncovered = {
                queue.root: dict(unplaced) for queue in queues if not unplaced.keys().isdisjoint(queue.quotas)
            }
        for workload in self._ends.running.values():
            self._count(workload)

    @property
    def floats(self) -> bool:
        """Whether the Reservation is a number of GPUs, for which vez chooses the nodes."""
        return bool(self._pool)

    def choose_nodes(self, others: list[ReservationInfo]) -> int:
        """Take the nodes that are clear soonest, whole ones where possible. Returns how many nodes were looked at."""
        rivals = [other.nodes for other in others if other.overlaps(self)]
        room = {node: self._room_on(node) - sum(each.get(node, 0) for each in rivals) for node in self._pool}
        wanted, before, self.nodes = sum(self._quota.values()) - self._owned_gpus, self.nodes, {}

        def merit(node: NodeInfo) -> tuple[float, ...]:
            # Of the nodes that are clear in time, take the busiest. That leaves the free ones to long jobs.
            return (
                self._clear_at(node, min(wanted, room[node])),
                -min(wanted, room[node]),
                gpus_in(node.free),
                node not in before,
            )

        candidates = sorted((node for node in room if room[node] > 0), key=merit, reverse=True)
        while wanted > 0 and candidates:
            if room[candidates[-1]] > wanted:
                candidates.sort(key=merit, reverse=True)
            node = candidates.pop()
            self.nodes[node] = min(wanted, room[node])
            wanted -= self.nodes[node]
        for node in before.keys() - self.nodes.keys():
            self._node_cache.set_limit(node, self.bit, None)
        for node, gpus in self.nodes.items():
            self._set_limit(node, gpus + sum(each.get(node, 0) for each in rivals))
        return len(room)

    def started(self, workload: WorkloadInfo) -> None:
        self._count(workload)
        if not self.owns(workload) and any(each.node in self.nodes for each in workload.allocation.nodes):
            if self._leaves_in_time(workload):
                self._ends.lend(workload, self.window.start)
            elif self.floats:
                self._make_way_for(workload)

    def stopped(self, workload: WorkloadInfo) -> None:
        if workload in self._covering:
            self._cover(workload, self._covering.pop(workload), -1)

    def release(self) -> None:
        for nodes, bit in ((self.nodes, self.bit), (self._outside, self.outside_bit)):
            for node in nodes:
                self._node_cache.set_limit(node, bit, None)
        self.nodes, self._pool, self._outside = {}, [], []
        self._quota, self._uncovered, self._covering, self._owned_gpus = {}, {}, {}, 0

    def _owning_queue(self) -> ClusterQueueInfo | None:
        owner, catalog = self.spec.owner, self._catalog
        if owner and owner.local_queue:
            local = catalog.locals.get((owner.namespace or "", owner.local_queue))
            return local.queue if local else None
        return catalog.queues.get(owner.cluster_queue or "") if owner else None

    def _names(self, node: NodeInfo) -> bool:
        """Whether the spec's flavor, node names and selector all allow the node."""
        spec, catalog = self.spec, self._catalog
        if not node.allocatable or not (spec.gpus or spec.nodes or spec.node_selector):
            return False
        if spec.flavor and not (spec.flavor in catalog.flavors and _of(catalog.flavors[spec.flavor], [node])):
            return False
        return (not spec.nodes or node.name in spec.nodes) and spec.node_selector.items() <= node.labels.items()

    def _reserve_whole(self, nodes: list[NodeInfo]) -> None:
        self.nodes = {node: gpus_in(node.allocatable) for node in nodes}
        if self.open and self.queue and nodes:
            self._outside = [node for node in self._node_cache.by_name.values() if node not in self.nodes]
        for closed, bit in ((self.nodes, self.bit), (self._outside, self.outside_bit)):
            for node in closed:
                self._node_cache.set_limit(node, bit, {})

    def _leaves_in_time(self, workload: WorkloadInfo) -> bool:
        if self._gives_way(workload):
            return True
        return not self.open and workload.admitted_at + self.assumed_duration(workload) <= self.window.start

    def _count(self, workload: WorkloadInfo) -> None:
        due = not self.spec.owner and self._gives_way(workload) and self._ends.cache.now >= self.wanted_from
        leaves = self._leaves_in_time(workload) and not due
        if (leaves or self.owns(workload)) and not self._quota.keys().isdisjoint(workload.allocation.quota):
            self._covering[workload] = not leaves
            self._cover(workload, not leaves, 1)

    def _cover(self, workload: WorkloadInfo, owned: bool, sign: int) -> None:
        allocation = workload.allocation
        for key in self._quota.keys() & allocation.quota.keys():
            self._owned_gpus += sign * owned * allocation.quota[key]
            for node, amounts in self._uncovered.items():
                if key in amounts and node.root is allocation.queue.root:
                    amounts[key] -= sign * allocation.quota[key]

    def _staying(self, node: NodeInfo) -> list[WorkloadInfo]:
        return [each for each in self._ends.occupants(node) if not self._leaves_in_time(each)]

    def _room_on(self, node: NodeInfo) -> int:
        owned = (node.allocated[each.key] for each in self._staying(node) if self.owns(each))
        return gpus_in(node.capacity) - sum(map(gpus_in, owned))

    def _clear_at(self, node: NodeInfo, gpus: int) -> float:
        """When that many of the node's GPUs will be free, or 0 if that is in time for the window."""
        staying = self._staying(node)
        free, at = gpus_in(node.capacity) - sum(gpus_in(node.allocated[each.key]) for each in staying), 0.0
        for each in staying:
            if free < gpus and not self.owns(each):
                free, at = free + gpus_in(node.allocated[each.key]), self._ends.of[each]
        return at

    def _set_limit(self, node: NodeInfo, gpus: int) -> None:
        """Keep the GPUs, and the same share of the node's other resources."""
        kept, staying = self._vector(node, gpus), [node.allocated[each.key] for each in self._staying(node)]
        spare = {
            name: size - kept[name] - sum(each.get(name, 0) for each in staying) for name, size in node.capacity.items()
        }
        self._node_cache.set_limit(node, self.bit, spare)

    def _make_way_for(self, workload: WorkloadInfo) -> None:
        for node in {each.node for each in workload.allocation.nodes} & self.nodes.keys():
            allocated = node.allocated[workload.key]
            spare = {name: amount - allocated.get(name, 0) for name, amount in node.limits[self.bit].items()}
            self._node_cache.set_limit(node, self.bit, spare)

    def _vector(self, node: NodeInfo, gpus: int) -> Vector:
        whole = gpus_in(node.capacity)
        return {name: size * gpus // whole if gpus < whole else size for name, size in node.capacity.items()}


def _of(flavor: FlavorInfo, nodes: list[NodeInfo]) -> list[NodeInfo]:
    return [node for node in nodes if flavor.spec.node_labels.items() <= node.labels.items()]


def quota_at_peak(reservations: Sequence[ReservationInfo]) -> list[tuple[QuotaNode, Usage]]:
    """The quota to keep for these Reservations: in each cohort tree, the most that they need at any one time."""
    peaks: dict[tuple[QuotaNode, FlavorResource], list[tuple[QuotaNode, int]]] = {}
    for one in reservations:
        together: dict[tuple[QuotaNode, FlavorResource], list[tuple[QuotaNode, int]]] = {}
        for other in reservations:
            for node, kept in other.kept_quota() if other.window <= one.window and other.overlaps(one) else ():
                for key, amount in kept.items():
                    together.setdefault((node.root, key), []).append((node, amount))
        for place, parts in together.items():
            peaks[place] = max(peaks.get(place, []), parts, key=lambda parts: sum(amount for _, amount in parts))
    return [(node, {key: amount}) for (_, key), parts in peaks.items() for node, amount in parts]
