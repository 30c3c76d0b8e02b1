"""Finds the best way for one workload to start: on free capacity, by evicting, or with fewer pods."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from functools import cache, partial

from vez.engine.admission.flavor_assigner import FlavorAssigner
from vez.engine.admission.nomination import Assignment, Attempt, Nomination
from vez.engine.cache.cluster import ClusterCache
from vez.engine.cache.queues import FlavorInfo
from vez.engine.cache.transaction import Transaction
from vez.engine.cache.workload import Allocation, WorkloadInfo
from vez.engine.demand import Demand
from vez.engine.placement import gangs
from vez.engine.placement.search import Gang
from vez.engine.preemption import by_node, cheaper, classic, fair_sharing, listed, shortcut
from vez.engine.preemption.search import Victims, VictimSearch, evicts_above
from vez.engine.queue.pending import EquivalenceClass
from vez.engine.types.spec import FlavorResource, Usage

_Answers = dict[tuple[FlavorResource, int], Victims]
"""The victims that were found for an amount of one quota, while flavors were chosen."""


class Nominator:
    """Each step runs on the live quota and nodes, and leaves them as they were."""

    def __init__(self, cluster: ClusterCache) -> None:
        self._running = cluster.allocations.running
        self._strategies = cluster.fair_sharing

    def cannot_start(self, eq_class: EquivalenceClass) -> bool:
        """A quick test of whether a nomination would find nothing. True is certain, and False is not."""
        least = eq_class.least_demand()
        return bool(least.refusal) or not (least.may_fit() or self.evicting_may_help(eq_class))

    def evicting_may_help(self, eq_class: EquivalenceClass) -> bool:
        """A quick test. False is certain, and True is not."""
        queue, priority = eq_class.queue, eq_class.priority
        if priority <= evicts_above(queue, self._running):
            return False
        return bool(self._strategies) or all(
            any(
                all(classic.may_get_by_evicting(queue, priority, *each) for each in quota.items() if each[1])
                for quota in (option.quota for option in need.options)
            )
            for need in eq_class.least_demand().needs
        )

    def nominate(self, attempt: Attempt) -> Nomination:
        if attempt.victim_rules and not (attempt.interrupts or self.evicting_may_help(attempt.eq_class)):
            attempt = attempt.without_evicting()
        scan = attempt.eq_class.scan
        if scan.passed:
            later = self._with_most_pods(attempt, scan.passed)
            if later.allocation or scan.yielded:
                return later
        return self._with_most_pods(attempt, frozenset())

    def _with_most_pods(self, attempt: Attempt, avoid: frozenset[FlavorInfo]) -> Nomination:
        """Partial admission: all pod sets shrink in step, by as little as lets the workload start."""
        eq_class = attempt.eq_class
        full = self._in_any_flavor(attempt, eq_class.demand(), avoid)
        if full.allocation or not (steps := sum(each.count - each.least for each in eq_class.pod_sets)):
            return full

        @cache
        def shrunk(step: int) -> Nomination:
            counts = tuple(each.count - (each.count - each.least) * step // steps for each in eq_class.pod_sets)
            return self._in_any_flavor(attempt, eq_class.demand(counts), avoid)

        step = bisect_left(range(steps + 1), True, key=lambda step: shrunk(step).allocation is not None)
        return shrunk(step) if step <= steps else full

    def _in_any_flavor(self, attempt: Attempt, demand: Demand, avoid: frozenset[FlavorInfo]) -> Nomination:
        """First choose flavors by quota, and then nodes. If a flavor has no room on its nodes, try the others."""
        answers: _Answers = {}

        def oracle(key: FlavorResource, amount: int) -> Victims:
            answers[key, amount] = self._find_victims(attempt, self._by_rank, {key: amount}, {key})
            return answers[key, amount]

        assigner = FlavorAssigner(demand.queue, bool(self._strategies), oracle, attempt.interrupts)
        first = latest = self._choose_nodes(attempt, assigner.assign(demand, avoid), answers)
        while not latest.allocation and latest.assignment.complete and latest.assignment.gangs:
            avoid |= {gang.flavor for gang in latest.assignment.gangs}
            latest = self._choose_nodes(attempt, assigner.assign(demand, avoid), answers)
        return latest if latest.allocation else first

    def _choose_nodes(self, attempt: Attempt, assignment: Assignment, answers: _Answers) -> Nomination:
        """Find the nodes for an assignment, and the victims if it needs any."""
        if not assignment.complete:
            return Nomination(attempt, assignment)
        if not assignment.contested and (allocation := _place(attempt, assignment, evicting=False)):
            return Nomination(attempt, assignment, allocation)
        if not (attempt.victim_rules and gangs.placeable_ever(assignment.gangs)):
            return Nomination(attempt, assignment)
        assignment.contest_nodes()
        victims = self._choose_victims(attempt, assignment, answers)
        with Transaction() as trial:
            trial.remove_all(victims)
            allocation = _place(attempt, assignment, evicting=True) if victims else None
        return Nomination(attempt, assignment, allocation, victims)

    def _choose_victims(self, attempt: Attempt, assignment: Assignment, answers: _Answers) -> Victims:
        assert attempt.victim_rules
        # With one quota and no nodes to find, the choice of flavor has already asked this very question.
        asked = next(iter(assignment.quota.items()), None)
        if (
            asked
            and asked in answers
            and not attempt.victim_rules.cost
            and len(assignment.quota) == 1
            and not assignment.gangs
        ):
            return answers[asked]

        def search(algorithm: Callable[[VictimSearch], Victims], needed: Collection[WorkloadInfo]) -> Victims:
            return self._find_victims(
                attempt, algorithm, assignment.quota, assignment.contested, assignment.gangs, needed
            )

        if victims := search(self._by_rank, ()):
            cost = attempt.victim_rules.cost
            return cheaper.improve(victims, cost, partial(search, self._by_rank)) if cost else victims
        # The search may have failed because it evicted the very pods that these pods must be near.
        if (needed := gangs.affinity_targets(assignment.gangs)) and (victims := search(self._by_rank, needed)):
            return victims
        if attempt.victim_rules.clear_nodes and assignment.gangs:
            return search(by_node.find_victims, needed)
        return {}

    def _find_victims(
        self,
        attempt: Attempt,
        algorithm: Callable[[VictimSearch], Victims],
        quota: Usage,
        contested: set[FlavorResource],
        placed: Sequence[Gang] = (),
        needed: Collection[WorkloadInfo] = (),
    ) -> Victims:
        workload, eq_class, view, rules, _ = attempt
        if rules is None:
            return {}
        with Transaction() as trial:
            queue = eq_class.queue
            return algorithm(
                VictimSearch(trial, self._running, rules, workload, queue, quota, contested, placed, view, needed)
            )

    def _by_rank(self, search: VictimSearch) -> Victims:
        if search.rules.only:
            return listed.find_victims(search)
        if shortcut.is_hopeless(search):
            return {}
        queue = search.queue
        if self._strategies and queue.parent and queue.spec.preemption.reclaim_within_cohort != "Never":
            return fair_sharing.find_victims(search, self._strategies)
        return classic.find_victims(search)


def _place(attempt: Attempt, assignment: Assignment, evicting: bool) -> Allocation | None:
    nodes = gangs.choose_nodes(assignment.gangs, attempt.view, evicting)
    return None if nodes is None else Allocation(assignment.demand.queue, assignment.quota, nodes)
