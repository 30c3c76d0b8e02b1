"""Working out why a workload waits. The cycle keeps no record of its refusals, so the numbers here are always live."""

from __future__ import annotations

from vez.engine import reasons
from vez.engine.demand import Demand, Gang, Option
from vez.engine.nomination import Nominator
from vez.engine.policy.planner import Planner
from vez.engine.queues import ClusterQueue
from vez.engine.reasons import Reason
from vez.engine.spec import Usage
from vez.engine.workload import Workload

_HOPE = {"NoRoom": 0, "QuotaInUse": 1, "NoRoomEver": 2, "ExceedsQuota": 3}


def why_blocked(nominator: Nominator, planner: Planner, queue: ClusterQueue, workload: Workload) -> Reason:
    cause = _without_policy(nominator, queue, workload)
    if hold := planner.holds.get(workload):
        return reasons.Held(len(hold.plan.nodes), hold.plan.start, workload.shape.sparing)
    if workload.shape.sparing:
        return reasons.WaitingIsCheaper(cause)
    if isinstance(cause, reasons.KeptForAnotherQueue) and (holds := planner.in_the_way(workload)):
        window = min((hold.promised for hold in holds if hold.rules.spec.backfill.enabled), default=None)
        return reasons.HeldForAnother(window)
    return cause


def _without_policy(nominator: Nominator, queue: ClusterQueue, workload: Workload) -> Reason:
    shape = workload.shape
    demand = nominator.least_demand(queue, shape)
    if reason := demand.refusal or _unmet_need(demand):
        return reason
    nomination = nominator.nominate(workload, queue, evict=False)
    if not nomination.booking:
        # Each pod set fits alone, but not beside the others.
        gangs = nomination.assignment.gangs
        return reasons.NoRoomTogether(tuple(dict.fromkeys(gang.flavor.name for gang in gangs)))
    if queue.strict and (queue.claimants or queue.line.head() is not shape):
        return reasons.BehindStrictHead(queue.name)
    return reasons.KeptForAnotherQueue()


def _unmet_need(demand: Demand) -> Reason | None:
    taken: Usage = {}
    for need in demand.needs:
        causes = []
        for option in need.options:
            if not (cause := _obstacle(demand.queue, option, taken)):
                taken |= {key: taken.get(key, 0) + amount for key, amount in option.quota.items()}
                break
            causes.append(cause)
        else:
            causes.sort(key=lambda cause: _HOPE[cause.kind])
            return causes[0] if len(causes) == 1 else reasons.NoFlavorFits(tuple(causes))
    return None


def _obstacle(queue: ClusterQueue, option: Option, taken: Usage) -> Reason | None:
    """What lasts is named before what passes."""
    needed = {key: taken.get(key, 0) + amount for key, amount in option.quota.items()}
    for key, amount in needed.items():
        if amount > queue.most(key):
            return reasons.ExceedsQuota(*key, amount, queue.most(key))
    for gang in option.gangs:
        if gang.request.most(empty=True) < gang.pods:
            return _no_room(gang, ever=False)
    for key, amount in needed.items():
        if amount > (available := max(0, queue.available(key))):
            return reasons.QuotaInUse(*key, amount, available)
    for gang in option.gangs:
        if gang.request.most() < gang.pods:
            return _no_room(gang, ever=True)
    return None


def _no_room(gang: Gang, ever: bool) -> Reason:
    request, tree = gang.request, gang.request.tree
    frees = [node.free for node in tree.nodes if node.accepts(request.constraints)]
    resource, per_pod = min(request.amounts, key=lambda each: sum(max(0, f.get(each[0], 0)) // each[1] for f in frees))
    amounts = [max(0, free.get(resource, 0)) for free in frees]
    return reasons.NoRoom(
        flavor=gang.flavor.name,
        pods=gang.pods,
        fitting=request.most(),
        level=tree.levels[request.within - 1] if request.within else None,
        resource=resource,
        per_pod=per_pod,
        free=sum(amounts),
        most_on_a_node=max(amounts, default=0),
        nodes=len(tree.nodes),
        accepting=len(frees),
        ever=ever,
    )
