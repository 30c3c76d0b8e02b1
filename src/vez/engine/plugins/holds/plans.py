"""The soonest that a waiting job could start, and where, if every running job ended when it is expected to."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from heapq import merge
from itertools import chain
from operator import attrgetter, itemgetter
from typing import NamedTuple

from vez.engine.cache.neighbours import Scope
from vez.engine.cache.nodes import NodeInfo, Vector, add
from vez.engine.cache.queues import ClusterQueueInfo
from vez.engine.cache.topology import TopologyTree
from vez.engine.cache.transaction import Transaction
from vez.engine.cache.workload import Allocation
from vez.engine.demand import Demand, FlavorOption
from vez.engine.placement.filters import Objection
from vez.engine.placement.search import PlacementRequest
from vez.engine.placement.trial import TrialPlacement
from vez.engine.plugins.holds.expected_ends import ExpectedEnds, Opening
from vez.engine.types.gauges import EMPTY
from vez.engine.types.spec import Usage, is_gpu


@dataclass(slots=True, eq=False)
class HoldPlan:
    """When and where one job will start."""

    queue: ClusterQueueInfo
    start: float
    end: float = math.inf
    quota: Usage = field(default_factory=dict)
    spare_quota: Usage = field(default_factory=dict)
    """What the job's queue could still use once the job has started."""
    eager: bool = False
    """The plan keeps all the room that is free already, in case the jobs that it waits for end early."""
    borrows: bool = False
    only_lacks_nodes: bool = False
    """The job's quota is its queue's own, and is free already."""
    nodes: dict[NodeInfo, Vector] = field(default_factory=dict)
    """What the job needs on each node."""
    frees: list[tuple[int, list[float]]] = field(default_factory=list)
    """For each kind of pod on those nodes: its GPUs, and when there will be room for each such pod."""
    idle_quota: float = 0.0
    """The seconds for which the job's whole quota could be used, in place of the parts that wait for the rest."""
    not_before: float = 0.0
    """The part of the wait that no running job causes: the job's own not-before, and the plans before it."""
    beside: list[HoldPlan] = field(default_factory=list)
    """The earlier plans whose jobs will still be running when this job starts."""

    def unless_over(self, at: float) -> HoldPlan | None:
        return self if self.end > at else None

    def expected_idle(self, gpus: int, now: float) -> float:
        """The GPU-seconds that will be idle from now until the start, if nothing is backfilled."""
        if not self.nodes:
            return gpus * self.idle_quota
        return sum(each * (self.start - max(at, now)) for each, times in self.frees for at in times if at < self.start)

    def touches(self, allocation: Allocation) -> bool:
        """Whether the allocation is on the plan's nodes or, for a plan without nodes, uses its quota."""
        if self.nodes:
            return any(each.node in self.nodes for each in allocation.nodes)
        return self.shares_quota(allocation)

    def shares_quota(self, allocation: Allocation) -> bool:
        return allocation.queue.root is self.queue.root and not self.quota.keys().isdisjoint(allocation.quota)

    def has_own_quota(self) -> bool:
        """Whether the job's quota is free now, without borrowing."""
        queue = self.queue
        return queue.fits(self.quota) and not any(queue.would_borrow(key, each) for key, each in self.quota.items())

    def needed_on(self, node: NodeInfo) -> Vector:
        """What this job and those `beside` it need on the node together."""
        needed = dict(self.nodes[node])
        for other in self.beside:
            add(needed, other.nodes.get(node, {}).items())
        return needed


class FixedWindow(NamedTuple):
    """A Reservation, or the plan of a job with a not-before. A plan avoids it only if its job would run into it."""

    first_ending_after: Callable[[float], HoldPlan | None]
    duration: float
    """How long the job that is being planned for is assumed to run."""


_MOST_DETOURS = 16
"""A job that is longer than the gap between daily Reservations would be moved past them for ever."""
_LAST_RESORT = 1e300
"""The time of an opening on a node that the job's other pods use. It sorts last, and does not delay the plan."""


class PlanningRound:
    """Plans for several jobs in order, each around the plans before it."""

    def __init__(self, ends: ExpectedEnds, now: float) -> None:
        self.steps = 0
        self._ends = ends
        self._now = now
        self._floating: list[HoldPlan] = []
        self._fixed: list[HoldPlan] = []
        self._earlier: list[HoldPlan] = []
        """The plans that the current draft must avoid."""

    def add(self, plan: HoldPlan, fixed: bool) -> None:
        (self._fixed if fixed else self._floating).append(plan)

    def draft(
        self, demand: Demand, duration: float, eager: bool, earliest: float, reserved: list[FixedWindow]
    ) -> HoldPlan | None:
        """The soonest plan. Each time that it runs into a fixed window, it is made again around that window."""
        windows = reserved + [FixedWindow(each.unless_over, duration) for each in self._fixed]
        met: dict[FixedWindow, HoldPlan] = {}
        for _ in range(_MOST_DETOURS):
            self._earlier = sorted(met.values(), key=attrgetter("start")) + self._floating
            plan = self._soonest(demand, HoldPlan(demand.queue, max(self._now, earliest), eager=eager))
            if plan is None:
                return None
            ahead = ((each, other) for each in windows if (other := each.first_ending_after(plan.start)))
            new = {
                each: other
                for each, other in ahead
                if other.start < plan.start + each.duration and not (each in met and met[each].end >= other.end)
            }
            if not new:
                plan.end = plan.start + duration
                plan.not_before = max([earliest, *(each.end for each in self._earlier if each.end <= plan.start)])
                plan.only_lacks_nodes = plan.has_own_quota()
                plan.beside = [other for other in self._floating if other.end > plan.start]
                return plan
            met |= new
        return None

    def _soonest(self, demand: Demand, plan: HoldPlan) -> HoldPlan | None:
        """Each need takes the flavor that can meet it first."""
        for need in demand.needs:
            drafts = filter(None, (self._extend(plan, option) for option in need.options))
            if not (soonest := min(drafts, key=lambda draft: draft.start, default=None)):
                return None
            plan = soonest
        return plan

    def _extend(self, so_far: HoldPlan, option: FlavorOption) -> HoldPlan | None:
        quota = so_far.quota | {key: so_far.quota.get(key, 0) + amount for key, amount in option.quota.items()}
        plan = HoldPlan(
            so_far.queue,
            so_far.start,
            eager=so_far.eager,
            quota=quota,
            nodes=dict(so_far.nodes),
            frees=list(so_far.frees),
        )
        for gang in option.gangs:
            if not self._add_pods(plan, gang.request, gang.pods) or (
                gang.leader and not self._add_pods(plan, gang.leader[1], 1)
            ):
                return None
        return plan if self._find_quota(plan) else None

    def _add_pods(self, plan: HoldPlan, request: PlacementRequest, pods: int) -> bool:
        """Give the plan the first openings that hold these pods, and move its start to the last of them."""
        tree = request.tree
        openings = self._ends.openings(request.unsliced_room(EMPTY))
        self.steps += len(openings)
        if self._earlier or plan.nodes:
            openings = self._around_others(openings, tree, plan)
        if request.filters:
            openings = self._permitted(request, openings)
        openings.sort()

        chosen = _first_to_gather(openings, request, pods, plan.start)
        if chosen is None:
            return False
        if len(chosen) > pods:
            # The last job to end frees more than is missing, so some room that is free before then need not be held.
            chosen = chosen[:pods] if plan.eager and not self._one_job_frees(tree, chosen[-pods:]) else chosen[-pods:]
        times = sorted(at for at, _ in chosen)
        if times[-1] == math.inf:
            return False
        plan.start = max([plan.start, *times[: bisect_left(times, _LAST_RESORT)][-1:]])
        plan.frees.append((sum(amount for name, amount in request.amounts if is_gpu(name)), times))
        one_pod = dict(request.amounts)
        for _, leaf in chosen:
            node = tree.nodes[leaf]
            if node in plan.nodes:
                plan.nodes[node] = dict(plan.nodes[node])
                add(plan.nodes[node], request.amounts)
            else:
                plan.nodes[node] = one_pod
        return True

    def _around_others(self, openings: list[Opening], tree: TopologyTree, plan: HoldPlan) -> list[Opening]:
        """Delay the openings that earlier plans take until their jobs end. The job's other pods take whole nodes."""
        claims = [(node, needed, other.end) for other in self._earlier for node, needed in other.nodes.items()]
        claims += [(node, node.capacity, _LAST_RESORT) for node in plan.nodes]
        times: dict[int, list[float]] = {node.trees[tree]: [] for node, _, _ in claims if tree in node.trees}
        for at, leaf in openings:
            if leaf in times:
                times[leaf].append(at)
        for node, needed, end in claims:
            if own := times.get(node.trees.get(tree, -1)):
                own.sort()
                share = max(amount / max(1, node.capacity.get(name, 0)) for name, amount in needed.items())
                taken = math.ceil(share * len(own))
                own[:taken] = (max(at, end) for at in own[:taken])
        return [each for each in openings if each[1] not in times] + [
            (at, leaf) for leaf in times for at in times[leaf]
        ]

    def _permitted(self, request: PlacementRequest, openings: list[Opening]) -> list[Opening]:
        """The openings that the pods' filters allow. A node with other pods in the way counts from when it is empty."""
        nodes = request.tree.nodes
        now, later = TrialPlacement([request], Scope(), spread=False), TrialPlacement([request], Scope(empty=True))
        now.avoid_refusals()
        usable = []
        for at, leaf in openings:
            objection = now.filters[request].objection(nodes[leaf])
            if objection is None:
                usable.append((at, leaf))
            elif objection in (Objection.PORT, Objection.ANTI_AFFINITY) and (
                there := self._ends.occupants(nodes[leaf])
            ):
                usable.append((max(at, self._ends.of[there[-1]]), leaf))
        left = later.offer_all(sorted(usable), lambda opening: (request, nodes[opening[1]]))
        return sorted((Counter(usable) - Counter(left)).elements())

    def _one_job_frees(self, tree: TopologyTree, openings: Sequence[Opening]) -> bool:
        """Whether all the openings come with the end of one job, which has a declared or enforced duration."""
        (at, leaf), (last, _) = openings[0], openings[-1]
        occupants = self._ends.occupants(tree.nodes[leaf])
        return at == last and any(self._ends.of[each] == at and self._ends.estimates[each].stated for each in occupants)

    def _find_quota(self, plan: HoldPlan) -> bool:
        """Move the start on until the quota is free too, and note what is spare then."""
        queue, keys, counted = plan.queue, plan.quota.keys(), self._now
        earlier = sorted(((each.end, each.queue, each.quota) for each in self._earlier), key=itemgetter(0))
        running = ((ends, w.allocation.queue, w.allocation.quota) for ends, _, w in self._ends.soonest_first)
        self.steps += len(earlier)
        with Transaction() as future:
            for _, holder, quota in earlier:
                future.charge(holder, quota)
            for ends, holder, quota in merge(running, earlier, key=itemgetter(0)):
                if holder.root is queue.root and not keys.isdisjoint(quota):
                    if ends == math.inf or (ends > plan.start and queue.fits(plan.quota)):
                        break
                    plan.start = max(plan.start, ends)
                    if not plan.nodes and ends > counted:
                        plan.idle_quota, counted = plan.idle_quota + _free_part(plan) * (ends - counted), ends
                    future.charge(holder, quota, -1)
                    self.steps += 1
            if not plan.nodes:
                plan.idle_quota += plan.start - counted
            plan.spare_quota = {key: queue.available(key) - amount for key, amount in plan.quota.items()}
            plan.borrows = any(queue.would_borrow(key, amount) for key, amount in plan.quota.items())
            return queue.fits(plan.quota)


def _free_part(plan: HoldPlan) -> float:
    """The part of the plan's scarcest quota that is free."""
    return max(0.0, min([1.0, *(plan.queue.available(key) / amount for key, amount in plan.quota.items() if amount)]))


def _first_to_gather(
    openings: list[Opening], request: PlacementRequest, pods: int, earliest: float
) -> Sequence[Opening] | None:
    """The openings, in order, of the domain that first has enough for the pods, up to when they could start."""
    tree = request.tree
    if request.layers or request.within:
        stream: Iterable[Opening] = openings
        for depth, size in reversed(request.layers):
            stream = chain.from_iterable(_bundles(stream, tree, depth, size))
        first = next(_bundles(stream, tree, request.within, pods), None)
        if first is None or request.layers:
            return first
        leaves = tree.leaves[request.within][tree.domain_of[request.within][first[0][1]]]
        openings = [opening for opening in openings if opening[1] in leaves]
    if len(openings) < pods:
        return None
    return openings[: bisect_right(openings, (max(openings[pods - 1][0], earliest), math.inf))]


def _bundles(openings: Iterable[Opening], tree: TopologyTree, depth: int, size: int) -> Iterator[Sequence[Opening]]:
    """Yield the openings of one domain of that depth, each time that it has gathered `size` of them."""
    domains = tree.domain_of[depth]
    gathered: dict[int, list[Opening]] = {}
    for opening in openings:
        bundle = gathered.setdefault(domains[opening[1]], [])
        bundle.append(opening)
        if len(bundle) == size:
            yield gathered.pop(domains[opening[1]])
