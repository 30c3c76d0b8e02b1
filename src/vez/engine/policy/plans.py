"""The soonest that a waiting job could start, and where, if every running job ended when it is expected to."""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from heapq import merge
from itertools import chain
from operator import itemgetter

from vez.engine.demand import Demand, Option
from vez.engine.nodes import Node, Vector, add
from vez.engine.placement import Request
from vez.engine.policy.endings import Endings, Opening
from vez.engine.queues import ClusterQueue
from vez.engine.spec import Usage, is_gpu
from vez.engine.topology import Sort, Tree


@dataclass(slots=True, eq=False)
class Plan:
    queue: ClusterQueue
    start: float
    end: float = math.inf
    quota: Usage = field(default_factory=dict)
    spare_quota: Usage = field(default_factory=dict)
    """What its queue could still use once it has started."""
    eager: bool = False
    """It keeps all the room that is free already, in case the jobs that it waits for end early."""
    borrows: bool = False
    nodes: dict[Node, Vector] = field(default_factory=dict)
    """What it needs on each."""
    idle_gpus: int = 0
    """How many of the GPUs on those nodes are free already."""


class Planning:
    """Plans for several jobs, each around those before it."""

    def __init__(self, endings: Endings, now: float) -> None:
        self.steps = 0
        self._endings = endings
        self._now = now
        self.plans: list[Plan] = []

    def plan(self, demand: Demand, duration: float, eager: bool) -> Plan | None:
        """Each need takes the flavor that can meet it first."""
        plan = Plan(demand.queue, self._now, eager=eager)
        for need in demand.needs:
            drafts = filter(None, (self._extend(plan, option) for option in need.options))
            if not (soonest := min(drafts, key=lambda draft: draft.start, default=None)):
                return None
            plan = soonest
        plan.end = plan.start + duration
        self.plans.append(plan)
        return plan

    def _extend(self, so_far: Plan, option: Option) -> Plan | None:
        quota = so_far.quota | {key: so_far.quota.get(key, 0) + amount for key, amount in option.quota.items()}
        plan = Plan(
            so_far.queue,
            so_far.start,
            eager=so_far.eager,
            quota=quota,
            nodes=dict(so_far.nodes),
            idle_gpus=so_far.idle_gpus,
        )
        for gang in option.gangs:
            if not self._seat(plan, gang.request, gang.pods) or (
                gang.leader and not self._seat(plan, gang.leader[1], 1)
            ):
                return None
        return plan if self._find_quota(plan) else None

    def _seat(self, plan: Plan, request: Request, pods: int) -> bool:
        tree = request.tree
        openings = self._endings.openings(tree.room(Sort(request.amounts, request.constraints), empty=True))
        self.steps += len(openings)
        if self.plans or plan.nodes:
            # A node planned for another counts as taken whole. The job's own other pods share one only if they must.
            taken = {node: earlier.end for earlier in self.plans for node in earlier.nodes}
            taken |= dict.fromkeys(plan.nodes, _LAST_RESORT)
            until = {node.trees[tree]: end for node, end in taken.items() if tree in node.trees}
            openings = [(until[each[1]], each[1]) if until.get(each[1], 0) > each[0] else each for each in openings]
        openings.sort()

        chosen = _first_to_gather(openings, request, pods)
        if chosen is None:
            return False
        if len(chosen) > pods:
            # The last job to end frees more than is missing, so some room that is free before then need not be held.
            chosen = chosen[:pods] if plan.eager and not self._one_job_frees(tree, chosen[-pods:]) else chosen[-pods:]
        times = sorted(at for at, _ in chosen)
        if times[-1] == math.inf:
            return False
        plan.start = max([plan.start, *times[: bisect_left(times, _LAST_RESORT)][-1:]])
        plan.idle_gpus += bisect_right(times, 0) * sum(amount for name, amount in request.amounts if is_gpu(name))
        one_pod = dict(request.amounts)
        for _, leaf in chosen:
            node = tree.nodes[leaf]
            if node in plan.nodes:
                plan.nodes[node] = dict(plan.nodes[node])
                add(plan.nodes[node], request.amounts)
            else:
                plan.nodes[node] = one_pod
        return True

    def _one_job_frees(self, tree: Tree, openings: Sequence[Opening]) -> bool:
        """Whether they all come with the end of one job, which has said when that is."""
        (at, leaf), (last, _) = openings[0], openings[-1]
        tenants = self._endings.tenants(tree.nodes[leaf])
        return at == last and any(each.ends == at and each.estimate.stated for each in tenants)

    def _find_quota(self, plan: Plan) -> bool:
        """Move the start on until the quota is free too, and note what is spare then."""
        queue, keys = plan.queue, plan.quota.keys()
        earlier = sorted(((each.end, each.queue, each.quota) for each in self.plans), key=itemgetter(0))
        running = ((ends, w.booking.queue, w.booking.quota) for ends, _, w in self._endings.soonest_first)
        changes = [(holder, quota, 1) for _, holder, quota in earlier]
        for holder, quota, _ in changes:
            holder.charge(quota)
        for ends, holder, quota in merge(running, earlier, key=itemgetter(0)):
            if holder.root is queue.root and not keys.isdisjoint(quota):
                if ends == math.inf or (ends > plan.start and queue.fits(plan.quota)):
                    break
                plan.start = max(plan.start, ends)
                holder.charge(quota, -1)
                changes.append((holder, quota, -1))
        fits = queue.fits(plan.quota)
        plan.spare_quota = {key: queue.available(key) - amount for key, amount in plan.quota.items()}
        plan.borrows = any(queue.would_borrow(key, amount) for key, amount in plan.quota.items())
        self.steps += len(changes)
        for holder, quota, sign in changes:
            holder.charge(quota, -sign)
        return fits


_LAST_RESORT = 1e300


def _first_to_gather(openings: list[Opening], request: Request, pods: int) -> Sequence[Opening] | None:
    """The openings, in order, of the domain that first has enough for the pods, up to that moment."""
    tree = request.tree
    if request.layers or request.within:
        stream: Iterable[Opening] = openings
        for depth, size in reversed(request.layers):
            stream = chain.from_iterable(_bundles(stream, tree, depth, size))
        earliest = next(_bundles(stream, tree, request.within, pods), None)
        if earliest is None or request.layers:
            return earliest
        leaves = tree.leaves[request.within][tree.domain_of[request.within][earliest[0][1]]]
        openings = [opening for opening in openings if opening[1] in leaves]
    if len(openings) < pods:
        return None
    return openings[: bisect_right(openings, (openings[pods - 1][0], math.inf))]


def _bundles(openings: Iterable[Opening], tree: Tree, depth: int, size: int) -> Iterator[Sequence[Opening]]:
    """Each time that one domain of that depth has so many openings together."""
    domains = tree.domain_of[depth]
    gathered: dict[int, list[Opening]] = {}
    for opening in openings:
        bundle = gathered.setdefault(domains[opening[1]], [])
        bundle.append(opening)
        if len(bundle) == size:
            yield gathered.pop(domains[opening[1]])
