"""The question of how a workload could start, and its answer."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from vez.engine.cache.queues import ClusterQueueInfo, FlavorInfo
from vez.engine.cache.workload import Allocation, WorkloadInfo
from vez.engine.demand import Demand, FlavorOption
from vez.engine.placement import gangs
from vez.engine.placement.search import Gang
from vez.engine.preemption.search import VictimRules, Victims
from vez.engine.queue.pending import EquivalenceClass
from vez.engine.types.gauges import CURRENT, NodeView
from vez.engine.types.spec import FlavorResource, PodSetAdmission, Usage, WorkloadAdmission


class Attempt(NamedTuple):
    """The inputs of one try to start a workload, like kube-scheduler's CycleState. Plugins pass on edited copies."""

    workload: WorkloadInfo
    eq_class: EquivalenceClass
    view: NodeView = CURRENT
    """The limits on capacity that apply to the workload."""
    victim_rules: VictimRules | None = None
    """None if the workload must not evict."""
    claimant: bool = False
    """The workload has evicted already, so it may also count on the room of whoever else is being evicted."""

    @property
    def interrupts(self) -> bool:
        """Whether its victims come from a plugin's list, and not from the ClusterQueue's preemption policy."""
        return bool(self.victim_rules and self.victim_rules.only)

    def without_evicting(self) -> Attempt:
        return self._replace(victim_rules=None)


@dataclass(slots=True, eq=False)
class Assignment:
    """A flavor for each need of a demand, and the quota that this comes to. It names no nodes."""

    demand: Demand
    options: list[FlavorOption] = field(default_factory=list)
    """One for each need, as far as the needs could be met."""
    quota: Usage = field(default_factory=dict)
    gangs: list[Gang] = field(default_factory=list)
    """The pods that need nodes in those flavors."""
    borrowing: int = 0
    """The height of the cohort that must lend, and 0 within the queue's own quota."""
    contested: set[FlavorResource] = field(default_factory=set)
    """The quota for which somebody must be evicted."""
    passed: frozenset[FlavorInfo] = frozenset()
    """If the search stopped before a need's last flavor, the flavors up to and including the chosen one."""

    @property
    def complete(self) -> bool:
        return not self.demand.refusal and len(self.options) == len(self.demand.needs)

    def add(self, option: FlavorOption) -> None:
        self.options.append(option)
        self.gangs += option.gangs
        for key, amount in option.quota.items():
            self.quota[key] = self.quota.get(key, 0) + amount

    def contest_nodes(self) -> None:
        """Count all quota of the placed pods as contested: any workload in those flavors may be on their nodes."""
        placed = {gang.pod_set for gang in self.gangs}
        for need, option in zip(self.demand.needs, self.options, strict=True):
            if placed.intersection(need.pod_sets):
                self.contested.update(option.quota)


@dataclass(slots=True, eq=False)
class Nomination:
    """The best way that was found for a workload to start. Nothing is allocated or evicted yet."""

    attempt: Attempt
    assignment: Assignment
    allocation: Allocation | None = None
    """The quota and nodes that the workload would get. None if it cannot start."""
    victims: Victims = field(default_factory=dict)
    deferred: bool = False
    """The workload counts on the room of others that are already being evicted."""
    is_draft: bool = False
    """Victims have not been looked for yet."""

    @property
    def workload(self) -> WorkloadInfo:
        return self.attempt.workload

    @property
    def queue(self) -> ClusterQueueInfo:
        return self.assignment.demand.queue

    @property
    def must_wait(self) -> bool:
        """Whether the workload can only start once others have stopped."""
        return bool(self.victims) or self.deferred

    def fits(self) -> bool:
        """Whether the allocation could be made now."""
        found = self.allocation
        return found is not None and found.fits() and gangs.filters_accept(self.assignment.gangs, found.nodes)

    def kept_while_blocked(self) -> Allocation | None:
        """What a head that cannot start keeps from the heads after it, if it could start one day.

        That is what it asks for, as far as its queue may still use that.
        """
        queue, assignment = self.queue, self.assignment
        if not (queue.keeps_quota and assignment.complete and gangs.placeable_ever(assignment.gangs)):
            return None
        quota = {}
        for key, amount in assignment.quota.items():
            nominal, borrowing_limit, _ = queue.quotas.get(key, (0, None, None))
            limit = borrowing_limit if assignment.borrowing else 0
            quota[key] = amount if limit is None else max(0, min(amount, nominal + limit - queue.usage.get(key, 0)))
        return Allocation(queue, quota, gangs.nodes_if_alone(assignment.gangs))

    def admission(self) -> WorkloadAdmission:
        """The flavors, quota and nodes of each pod set, as a Workload's status records them."""
        assert self.allocation
        demand = self.assignment.demand
        chosen = list(zip(demand.needs, self.assignment.options, strict=True))
        pod_sets = []
        for index, (pod_set, usage) in enumerate(zip(demand.pod_sets, demand.totals, strict=True)):
            options = [option for need, option in chosen if index in need.pod_sets]
            flavors = {name: flavor for option in options for flavor, name in option.quota if name in usage}
            tree = next((gang.request.tree for option in options for gang in option.gangs), None)
            levels = () if tree is None else tree.levels[-1:] if tree.by_host else tree.levels
            domains: dict[tuple[str, ...], int] = {}
            for each in self.allocation.nodes:
                if each.pod_set == index:
                    values = tuple(each.node.labels[level] for level in levels)
                    domains[values] = domains.get(values, 0) + each.pods
            pinned = levels if domains else ()
            count = demand.counts[index]
            pod_sets.append(PodSetAdmission(pod_set.name, count, flavors, usage, pinned, tuple(domains.items())))
        return WorkloadAdmission(demand.queue.name, tuple(pod_sets))
