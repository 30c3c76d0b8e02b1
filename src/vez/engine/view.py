"""Read-only answers about the engine's workloads, nodes and quotas, for forecasts and commands."""

from collections import Counter

from msgspec import Struct

from vez.api.report import QuotaUse, ResourceUse
from vez.engine.cache.nodes import gpus_in
from vez.engine.cache.queues import queues_under
from vez.engine.cache.quota import QuotaNode
from vez.engine.plugins.estimates import Estimate
from vez.engine.plugins.registry import Registry
from vez.engine.plugins.teams import AHEAD
from vez.engine.scheduler.context import SchedulerContext
from vez.engine.types.spec import Usage
from vez.engine.types.states import State


class WorkloadView(Struct, frozen=True):
    """What decides one workload's turn."""

    cluster_queue: str | None
    priority: int
    """The priority in effect: raised by a Boost, and without a class that the workload may not use."""
    team: str | None
    """None without a Policy."""
    estimate: Estimate
    """The work that the workload had left when it started, or will have."""
    urgent: bool
    """The workload goes first within its priority, for its deadline."""
    past_usage: float
    """The score of its team or LocalQueue. Lower goes first."""
    held_start: float | None
    """When its hold, if it has one, expects it to start."""
    tree: str | None
    """The topmost cohort of its ClusterQueue, or else that queue."""
    work: float | None
    """The GPU-seconds that the workload is ordered by, before ageing. None unless it waits in the Policy's order."""
    ahead: bool
    """The workload is short or urgent, and goes before teams that have used less."""
    claiming: bool
    """The workload has evicted others, and waits for them to stop."""


class NodeUse(Struct, frozen=True):
    """How one node's GPUs are used."""

    name: str
    labels: dict[str, str]
    usable: bool
    gpus: int
    free: int
    held: int
    """The part of the free GPUs that a hold or a Reservation keeps from some jobs."""
    tenants: dict[str, int]
    """The GPUs of each workload here. Where no flavor has a topology, they are counted from its pods."""


class EngineView:
    """Ask it at once: its answers are only right until the engine next changes."""

    def __init__(self, context: SchedulerContext, plugins: Registry) -> None:
        self._cache = context.cache
        self._pending = context.pending
        self._plugins = plugins

    def workload(self, key: str) -> WorkloadView:
        workload, plugins = self._cache.workloads[key], self._plugins
        queue, spec, pending = workload.queue, workload.spec, workload.state is State.PENDING
        policy, team = queue.policy if queue else None, plugins.teams.of.get(workload)
        account = self._pending.position_of(workload).account if pending else team or workload.local
        estimates, hold = plugins.estimates, plugins.access.holds.get(workload)
        estimate = estimates.of[workload] if pending or workload.holds_quota else estimates.remaining(workload)
        by_team = pending and account is team
        return WorkloadView(
            cluster_queue=queue.name if queue else None,
            priority=workload.priority,
            team=policy.team(spec) if policy else None,
            estimate=estimate,
            urgent=workload in plugins.lateness.urgent,
            past_usage=account.score,
            held_start=hold.plan.start if hold else None,
            tree=queue.root.name if queue else None,
            work=workload.size * estimate.likely if by_team else None,
            ahead=by_team and self._pending.rank_of(workload)[1] == AHEAD,
            claiming=workload.state is State.CLAIMING,
        )

    def heeds_deadline(self, key: str) -> bool:
        queue = self._cache.workloads[key].local.queue
        return bool(queue and queue.policy and queue.policy.spec.deadlines.enabled)

    def waiting_in(self, cluster_queue: str) -> list[str]:
        """The workloads that wait in a queue, in order. Preemptors that wait for their victims come first."""
        queue = self._cache.catalog.queues.get(cluster_queue)
        if queue is None:
            return []
        claimants = (each for each in self._cache.allocations.claims if each.allocation.queue is queue)
        pending = (each for eq_class in self._pending.queues[queue].classes.values() for each in eq_class.workloads())
        return [workload.key for workload in (*claimants, *sorted(pending, key=self._pending.rank_of))]

    def nodes(self) -> list[NodeUse]:
        """The nodes that have GPUs."""
        uses = []
        # An owner's preference for its Reservation's nodes keeps the other nodes from nobody.
        all_limits = ~sum(each.outside_bit for each in self._plugins.calendar.coming)
        for node in self._cache.nodes.by_name.values():
            if gpus := gpus_in(node.allocatable):
                tenants: dict[str, int] = {}
                for pod in node.pods.values():
                    if pod.workload and not pod.leaving:
                        tenants[pod.workload] = tenants.get(pod.workload, 0) + gpus_in(dict(pod.amounts))
                tenants |= {key: gpus_in(allocated) for key, allocated in node.allocated.items()}
                # The engine may allocate a terminating pod's GPUs again, but they are not free until it has stopped.
                in_pods = sum(gpus_in(dict(pod.amounts)) for pod in node.pods.values())
                free = max(0, min(gpus_in(node.free), gpus - in_pods))
                held = max(0, free - gpus_in(node.free_under(all_limits)))
                uses.append(NodeUse(node.name, node.labels, node.usable, gpus, free, held, tenants))
        return uses

    def quotas(self, fair_sharing: bool) -> list[QuotaUse]:
        """The quota and usage of every ClusterQueue and cohort."""
        queues = (queue for queue in self._cache.catalog.queues.values() if queue.exists)
        nodes = dict.fromkeys(node for queue in queues for node in queue.lineage())
        return [_quota_use(node, fair_sharing) for node in nodes]

    def policy(self, cluster_queue: str) -> str | None:
        """The name of the Policy that selects the queue."""
        queue = self._cache.catalog.queues.get(cluster_queue)
        return queue.policy.name if queue and queue.policy else None

    def gpu_hours(self) -> dict[tuple[str, str], float]:
        """The faded past usage of each team, by the name of the Policy and its own name."""
        return self._plugins.teams.gpu_hours()


def _quota_use(node: QuotaNode, fair_sharing: bool) -> QuotaUse:
    queues = list(queues_under(node))
    nominal = _nominal(node)
    used: Counter[tuple[str, str]] = Counter()
    for queue in queues:
        used.update(queue.usage)
    resources = [
        ResourceUse(
            flavor=key[0],
            resource=key[1],
            quota=nominal.get(key, 0),
            used=used[key],
            borrowed=max(0, node.usage.get(key, 0) - node.total.get(key, 0)) if node.parent else 0,
        )
        for key in nominal | +used
    ]
    return QuotaUse(
        kind="ClusterQueue" if node in queues else "Cohort",
        name=node.name,
        parent=node.parent.name if node.parent else None,
        weight=node.weight,
        share=node.weighted_share() if fair_sharing else None,
        waiting=sum(local.pending for queue in queues for local in queue.locals),
        running=sum(queue.reserving for queue in queues),
        resources=resources,
    )


def _nominal(node: QuotaNode) -> Usage:
    nominal = Counter({key: quota.nominal for key, quota in node.quotas.items()})
    for child in node.children:
        nominal.update(_nominal(child))
    return dict(nominal)
