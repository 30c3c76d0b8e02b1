"""A hold: the quota and nodes on which a waiting job is planned to start.

A hold allocates nothing. It records what will be left over once its job has started, and that is a limit on what may go
to any job that would still be running then. Jobs that end sooner (backfill) and jobs that outrank it do not see it.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from vez.engine.cache.nodes import NodeInfo, gpus_in
from vez.engine.cache.policy import PolicySettings
from vez.engine.cache.workload import Allocation, WorkloadInfo
from vez.engine.plugins.holds.expected_ends import ExpectedEnds
from vez.engine.plugins.holds.plans import HoldPlan
from vez.engine.plugins.teams import Team
from vez.engine.types.spec import HoldRecord, Usage, is_gpu

MAX_HOLDS = 8
"""The most holds in the whole fleet. Each is planned around those before it."""
_SOONEST_REVIEW = 60.0


@dataclass(slots=True, eq=False)
class BackfillHold:
    workload: WorkloadInfo
    team: Team
    policy: PolicySettings
    ends: ExpectedEnds
    plan: HoldPlan
    bit: int
    """The hold's bit in a `NodeView`."""
    since: float
    counted: float
    """The time up to which `idle` is counted."""
    idle: float = 0.0
    """The GPU-seconds that the hold has left unused."""
    idle_gpus: int = 0
    charged: tuple[int, bool] = (0, False)
    """The idle GPUs that the team is being charged for, and whether they add to its lead."""
    promised: float = math.inf
    """When backfilled jobs must have ended. Their overruns never move it, so they cannot delay the job for ever."""
    _idle_on: dict[NodeInfo, int] = field(default_factory=dict)

    @property
    def backfill_until(self) -> float:
        return self.promised if self.policy.spec.backfill.enabled else -math.inf

    def follow(self, plan: HoldPlan) -> list[NodeInfo]:
        """Move to a new plan, touching only the nodes that change. Returns those on which the hold may keep less."""
        shared = {node for each in (self.plan, plan) for other in each.beside for node in other.nodes}
        before, self.plan = self.plan.nodes, plan
        released = [node for node in before if node not in plan.nodes]
        self.release(released)
        changed = [node for node, needed in plan.nodes.items() if before.get(node) != needed or node in shared]
        self.recount(changed)
        self.count_idle(released + changed)
        return released + [node for node in changed if node in before]

    def recount(self, nodes: Iterable[NodeInfo]) -> None:
        for node in nodes:
            if node in self.plan.nodes:
                self.ends.cache.nodes.set_limit(node, self.bit, self.ends.spare_after(node, self.plan.needed_on(node)))

    def release(self, nodes: Iterable[NodeInfo]) -> None:
        for node in nodes:
            self.ends.cache.nodes.set_limit(node, self.bit, None)

    def renew_promise(self, passes: Callable[[WorkloadInfo], bool]) -> bool:
        """Follow the plan. The promise moves later only for jobs that are older than the hold or that `passes` it.

        Returns whether it moved later.
        """
        before, plan = self.promised, self.plan
        self.promised = min(plan.start, max(before, plan.not_before))
        for ends, workload in self.ends.latest_first(plan.start) if plan.start > self.promised else ():
            if ends <= self.promised:
                break
            older = workload.admitted_at <= self.since and self.ends.lent_until[workload] == math.inf
            if plan.touches(workload.allocation) and (older or passes(workload)):
                self.promised = ends
                break
        return self.promised > before

    def make_way_for(self, allocation: Allocation) -> None:
        """A job has started that will still be running when the held job starts, so less is left over."""
        for key in allocation.quota.keys() & self.plan.quota.keys() if self.plan.shares_quota(allocation) else ():
            self.plan.spare_quota[key] -= allocation.quota[key]
        self.recount(each.node for each in allocation.nodes)

    def kept_quota(self) -> Usage:
        """The quota that is free now, and that the held job will need."""
        plan = self.plan
        kept = {key: plan.queue.available(key) - max(0, spare) for key, spare in plan.spare_quota.items()}
        return {key: min(amount, plan.quota[key]) for key, amount in kept.items() if amount > 0}

    def record(self) -> HoldRecord:
        nodes = [node.name for node in self.plan.nodes]
        idle = self.idle_by(self.ends.cache.now)
        return HoldRecord(self.workload.key, self.since, self.promised, idle, self.plan.start, nodes)

    def review_at(self, now: float) -> float:
        """When to plan again: half way to the start, since a job that is still there is expected to run longer."""
        if self.plan.start <= now:
            return now + max(_SOONEST_REVIEW, (now - self.since) / 4)
        return max(now + 1, min(self.plan.start, now + max(_SOONEST_REVIEW, (self.plan.start - now) / 2)))

    def idle_by(self, now: float) -> float:
        return self.idle + self.idle_gpus * (now - self.counted)

    def count_idle(self, nodes: Iterable[NodeInfo]) -> None:
        """Bring `idle` up to date, and count again what is idle on these nodes, or else in the quota."""
        now, plan, idle_on = self.ends.cache.now, self.plan, self._idle_on
        self.idle, self.counted = self.idle_by(now), now
        for node in nodes:
            idle_on.pop(node, None)
            if node in plan.nodes and (free := gpus_in(node.free)):
                idle_on[node] = min(gpus_in(plan.nodes[node]), free - gpus_in(node.free_under(self.bit)))
        if plan.nodes:
            self.idle_gpus = sum(idle_on.values())
        elif any(is_gpu(resource) for _, resource in plan.quota):
            self.idle_gpus = sum(amount for (_, resource), amount in self.kept_quota().items() if is_gpu(resource))
        else:  # The job's GPUs, if it has any, are charged under another name.
            kept, whole = self.kept_quota(), self.workload.spec.gpus
            parts = (whole * kept.get(key, 0) // amount for key, amount in plan.quota.items() if amount)
            self.idle_gpus = min(parts, default=0)
