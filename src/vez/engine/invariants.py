"""The slow, obvious way to every figure that the core keeps incrementally. Plugins check their own state."""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import TypeVar

from vez.engine.admission.nomination import Attempt
from vez.engine.cache.capacity import PodShape
from vez.engine.cache.cluster import ClusterCache
from vez.engine.cache.nodes import NodeCache, Vector, add
from vez.engine.cache.queues import queues_under
from vez.engine.cache.topology import TopologyTree
from vez.engine.cache.transaction import Transaction
from vez.engine.cache.victims import kueue_rank
from vez.engine.cache.workload import WorkloadInfo
from vez.engine.queue.pending import PendingQueue
from vez.engine.scheduler.context import SchedulerContext
from vez.engine.scheduler.lifecycle import WorkloadLifecycle
from vez.engine.scheduler.store import WorkloadStore
from vez.engine.types.checking import same
from vez.engine.types.gauges import CURRENT, EMPTY, VACATED, NodeView
from vez.engine.types.states import State

_Key = TypeVar("_Key")


def check(context: SchedulerContext, lifecycle: WorkloadLifecycle, store: WorkloadStore) -> None:
    cache, allocations = context.cache, context.cache.allocations
    workloads = list(cache.workloads.values())
    allocated = [each for each in workloads if each.allocated]
    same("evicting", set(allocations.evicting), {each for each in workloads if each.state is State.EVICTING})
    same("claims", set(allocations.claims), {each for each in workloads if each.state is State.CLAIMING})
    for claimant, victims in allocations.claims.items():
        waits = bool(victims) and victims <= allocations.evicting.keys()
        same(f"the claim of {claimant.key} ends", waits or claimant in lifecycle.due, True)
    same("allocations that are counted", [each.allocation.counted for each in allocated], [1] * len(allocated))
    for workload in workloads:
        queued = workload.state in (State.PENDING, State.CLAIMING)
        same(f"{workload.key} is queued", queued, not (workload.holds_quota or store.obstacle(workload)))
    _check_quota(cache, allocated)
    _check_rankings(cache)
    _check_stopping(cache)
    _check_local_queues(cache, workloads)
    _check_nodes(cache.nodes, allocated)
    for flavor in cache.catalog.flavors.values():
        for shape, view in flavor.built_tree.rooms() if flavor.built_tree else ():
            _check_room(flavor.tree, shape, view)
    for queue in cache.catalog.queues.values():
        pending = [each for each in workloads if each.state is State.PENDING and each.local.queue is queue]
        _check_pending(queue.name, context.pending.queues[queue], pending)


def check_settled(context: SchedulerContext) -> None:
    """Nothing waits that could start, unless it is behind a StrictFIFO head or a blocked head keeps its quota."""
    queues, limits = context.pending.queues, context.plugins.limits
    for queue in context.cache.catalog.queues.values():
        pending = queues[queue]
        head = pending.head()
        if pending.needs_sweep or (queue.strict and (queue.claims or not head)):
            continue
        # Where a blocked head keeps quota, the head that it holds back stays active, and so do the classes behind it.
        kept = any(other is not queue and other.strict and queues[other].classes for other in list(queues))
        for eq_class in [head] if queue.strict and head else pending.classes.values():
            # Pod sets take their flavors in turn, so with several, a fuller first flavor can be what lets them fit.
            by_luck = len(eq_class.pod_sets) > 1 and any(len(flavors) > 1 for flavors in queue.groups.values())
            if by_luck or (kept if eq_class in pending.active else eq_class.gave_way):
                continue
            eq_class.demands.clear()
            for workload in eq_class.workloads() if limits.in_force() and not queue.strict else [eq_class.first()]:
                attempt = Attempt(workload, eq_class, limits.against(workload))
                with Transaction() as trial:
                    limits.keep_quota(trial, attempt.view)
                    fits = context.nominator.nominate(attempt).allocation is not None
                same(f"{workload.key} waits though it fits", fits, False)


def _check_quota(cache: ClusterCache, allocated: list[WorkloadInfo]) -> None:
    catalog = cache.catalog
    for queue in catalog.queues.values():
        own = [each for each in allocated if each.allocation.queue is queue]
        same(f"usage of {queue.name}", _nonzero(queue.usage), _total(each.allocation.quota for each in own))
        holding = sum(each.holds_quota for each in own)
        same(f"counts of {queue.name}", (queue.reserving, queue.claims), (holding, len(own) - holding))
        levels = cache.allocations.running.by_queue.get(queue, {})
        running = {(priority, each) for priority, workloads in levels.items() for each in workloads}
        same(f"running in {queue.name}", running, {(e.priority, e) for e in own if e.state is State.ADMITTED})
        same(f"{queue.name} is in its tree", queue in set(queues_under(queue.root)), True)
    for node in (*catalog.queues.values(), *catalog.cohorts.values()):
        below = [each for each in allocated if each.state is State.ADMITTED and node in each.allocation.queue.lineage()]
        kept = {(key, level): held for key, levels in node.evictable.items() for level, held in levels.items()}
        held = _total({(key, e.priority): amount for key, amount in e.allocation.quota.items()} for e in below)
        same(f"evictable in {node.name}", kept, held)
    for cohort in catalog.cohorts.values():
        same(f"usage of {cohort.name}", _nonzero(cohort.usage), _total(child.overflow() for child in cohort.children))


def _check_rankings(cache: ClusterCache) -> None:
    """Asking for the rankings of each flavor also has them kept, so the next check sees whether they have followed."""
    running = cache.allocations.running
    for flavor in cache.catalog.flavors:
        using = [each for each in running.by_key.values() if any(key[0] == flavor for key in each.allocation.quota)]
        plain = running.rankings(frozenset([flavor]), kueue_rank)
        levels = [(queue, priority) for queue, priorities in running.by_queue.items() for priority in priorities]
        for rankings in (plain, running.by_usage(frozenset([flavor]))):
            kept = sorted(entry for level in levels for entry in rankings.level(*level))
            same(f"victims in {flavor}", kept, sorted((rankings.rank(each), each) for each in using))
        for cohort in cache.catalog.cohorts.values():
            below = ((child, each) for each in using for child in each.allocation.queue.lineage())
            ranks = sorted((plain.rank(each), child) for child, each in below if child.parent is cohort)
            firsts = {child: rank for rank, child in reversed(ranks)}
            same(f"first victims in {cohort.name}", {child: rank for rank, child in plain.children(cohort)}, firsts)


def _check_stopping(cache: ClusterCache) -> None:
    """Counting the stopping workloads as gone gives the same as taking each of them out."""
    catalog, stopping = cache.catalog, cache.allocations.stopping
    owners, nodes = [*catalog.queues.values(), *catalog.cohorts.values()], cache.nodes.by_name.values()
    with ExitStack() as blocks:
        for root in {owner.root for owner in owners}:
            blocks.enter_context(root.without_stopping())
        usage = [(_nonzero(each.usage), each.share()) for each in owners]
    free = [_nonzero(node.free_under(CURRENT, stopping_gone=True)) for node in nodes]
    with Transaction() as trial:
        trial.remove_all(stopping.workloads)
        same("usage without the stopping", usage, [(_nonzero(each.usage), each.share()) for each in owners])
        same("free without the stopping", free, [_nonzero(node.free) for node in nodes])


def _check_local_queues(cache: ClusterCache, workloads: list[WorkloadInfo]) -> None:
    for local in cache.catalog.locals.values():
        own = [each for each in workloads if each.local is local]
        holding = [each for each in own if each.holds_quota]
        pending = sum(each.spec.active and not each.holds_quota for each in own)
        same(f"workloads of {local.name}", set(local.workloads), {each.key for each in own})
        same(f"counts of {local.name}", (local.reserving, local.pending), (len(holding), pending))
        same(f"usage of {local.name}", _nonzero(local.usage), _total(each.allocation.quota for each in holding))


def _check_nodes(nodes: NodeCache, allocated: list[WorkloadInfo]) -> None:
    free = {node: node.capacity_from_pods() for node in nodes.by_name.values()}
    held: dict[tuple[str, str], Vector] = {}
    for workload in allocated:
        for node, amounts, pods, _ in workload.allocation.nodes:
            add(free.setdefault(node, {}), amounts, -pods)
            if workload.holds_quota:
                add(held.setdefault((node.name, workload.key), {}), amounts, pods)
    for node, vector in free.items():
        same(f"capacity of {node.name}", _nonzero(node.capacity), _nonzero(node.capacity_from_pods()))
        same(f"free on {node.name}", _nonzero(node.free), _nonzero(vector))
    kept = {(node.name, key): vector for node in nodes.by_name.values() for key, vector in node.allocated.items()}
    same("allocations on nodes", kept, held)


def _check_room(tree: TopologyTree, shape: PodShape, view: NodeView) -> None:
    room, counts = tree.room(shape, view), []
    for node in tree.nodes:
        free = (
            node.capacity_without_unqueued()
            if view == VACATED
            else node.capacity
            if view == EMPTY
            else node.free_under(view)
        )
        pods = min(free.get(name, 0) // amount for name, amount in shape.amounts)
        counts.append(max(0, pods) * node.accepts(shape.constraints))
    for depth in range(tree.bottom, -1, -1):
        sums = counts if depth == tree.bottom else [sum(counts[each] for each in span) for span in tree.children[depth]]
        counts = [pods - pods % dict(shape.layers).get(depth, 1) for pods in sums]
        same(f"most room in {tree.flavor}", room.most(depth), max(counts, default=0))
        same(f"room in {tree.flavor}", [room.counts(depth)[domain] for domain in range(len(counts))], counts)
        roomy = (domain for domain, pods in enumerate(counts) if pods)
        same("its index", list(room.ascending(depth)), sorted(roomy, key=counts.__getitem__))


def _check_pending(name: str, queue: PendingQueue, pending: list[WorkloadInfo]) -> None:
    classes = queue.classes.values()
    same(f"pending in {name}", Counter(each for eq_class in classes for each in eq_class.workloads()), Counter(pending))
    for eq_class in classes:
        same("the first of a class", eq_class.rank(), min(lane.rank() for lane in eq_class.lanes.values()))
    head = queue.head()
    same("the head", head.rank() if head else None, min((each.rank() for each in queue.active), default=None))


def _total(usages: Iterable[dict[_Key, int]]) -> dict[_Key, int]:
    total: Counter[_Key] = Counter()
    for usage in usages:
        total.update(usage)
    return _nonzero(total)


def _nonzero(amounts: Mapping[_Key, int]) -> dict[_Key, int]:
    return {key: amount for key, amount in amounts.items() if amount}
