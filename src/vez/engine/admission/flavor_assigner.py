"""Choosing a flavor for each need, by quota and the ClusterQueue's flavorFungibility. Nodes play no part here."""

from collections.abc import Callable, Collection
from enum import IntEnum
from typing import NamedTuple

from vez.engine.admission.nomination import Assignment
from vez.engine.cache.queues import ClusterQueueInfo, FlavorInfo
from vez.engine.cache.transaction import Transaction
from vez.engine.cache.workload import WorkloadInfo
from vez.engine.demand import Demand, FlavorOption, ResourceNeed
from vez.engine.types.spec import FlavorResource, Usage

Oracle = Callable[[FlavorResource, int], Collection[WorkloadInfo]]
"""Says whom the workload would evict to get that amount of one quota. Kueue calls this the preemption oracle."""


class Fit(IntEnum):
    """How well a workload fits one quota. Higher is better."""

    NEVER = 0
    NO_VICTIMS = 1
    """Evicting would be allowed and would help, but there is nobody whom the workload may evict."""
    PREEMPT = 2
    RECLAIM = 3
    """All the victims are borrowers in other queues."""
    NOW = 4


class FlavorVerdict(NamedTuple):
    fit: Fit
    borrowing: int
    """The height of the cohort that must lend, and 0 within the queue's own quota."""


class FlavorAssigner:
    """It serves one nomination, during which quota does not change, so it judges each amount once."""

    def __init__(self, queue: ClusterQueueInfo, fair_sharing: bool, oracle: Oracle, interrupts: bool) -> None:
        preemption = queue.spec.preemption
        self._queue = queue
        self._fungibility = queue.spec.flavor_fungibility
        self._oracle = oracle
        self._verdicts: dict[tuple[FlavorResource, int, bool], FlavorVerdict] = {}
        self._evicts_to_borrow = (
            interrupts
            or preemption.borrow_within_cohort.policy != "Never"
            or (fair_sharing and preemption.reclaim_within_cohort != "Never")
        )

    def assign(self, demand: Demand, avoid: Collection[FlavorInfo] = ()) -> Assignment:
        """The assignment is incomplete if some need has no flavor outside `avoid` that could ever serve it."""
        assignment = Assignment(demand)
        for need in () if demand.refusal else demand.needs:
            choice = self._choose(need, assignment, avoid)
            if choice is None:
                break
            option, verdicts = choice
            assignment.add(option)
            for key, verdict in verdicts.items():
                assignment.borrowing = max(assignment.borrowing, verdict.borrowing)
                if verdict.fit < Fit.NOW:
                    assignment.contested.add(key)
        return assignment

    def _choose(
        self, need: ResourceNeed, so_far: Assignment, avoid: Collection[FlavorInfo]
    ) -> tuple[FlavorOption, dict[FlavorResource, FlavorVerdict]] | None:
        """The first flavor that is good enough, or else the best. A pod set is placed by one flavor at most."""
        placed = any(gang.pod_set in need.pod_sets for gang in so_far.gangs)
        best, best_merit = None, self._merit(FlavorVerdict(Fit.NEVER, 0))
        for option in need.options:
            if option.flavor in avoid or (placed and option.gangs):
                continue
            verdicts = self._judge(option, so_far.quota, alone=len(need.options) == 1)
            worst = min(verdicts.values(), key=self._merit)
            if self._good_enough(worst):
                flavors = self._queue.groups[next(iter(option.quota))[1]]
                if option.flavor is not flavors[-1]:
                    so_far.passed |= frozenset(flavors[: flavors.index(option.flavor) + 1])
                return option, verdicts
            if worst.fit and self._merit(worst) > best_merit:
                best, best_merit = (option, verdicts), self._merit(worst)
        return best

    def _judge(self, option: FlavorOption, taken: Usage, alone: bool) -> dict[FlavorResource, FlavorVerdict]:
        verdicts, known = {}, self._verdicts
        for key, amount in option.quota.items():
            asked = key, taken.get(key, 0) + amount, alone
            verdicts[key] = known.get(asked) or known.setdefault(asked, self._verdict(*asked))
        return verdicts

    def _verdict(self, key: FlavorResource, amount: int, alone: bool) -> FlavorVerdict:
        queue = self._queue
        lender = queue.lender(key, amount)
        if amount <= max(0, queue.available(key)):
            return FlavorVerdict(Fit.NOW, lender.height)
        may_evict = amount <= queue.total.get(key, 0) or lender.parent or self._evicts_to_borrow
        if amount > queue.most(key) or not may_evict:
            return FlavorVerdict(Fit.NEVER, 0)
        # With one flavor, the answer could only give the head an earlier turn in its cohort, unless that is crowded.
        victims = [] if alone and (queue.parent is None or queue.crowded) else self._oracle(key, amount)
        if not victims:
            return FlavorVerdict(Fit.NO_VICTIMS, lender.height)
        with Transaction() as trial:
            for victim in victims:
                trial.remove(victim.allocation, nodes=False)
            borrowing = queue.lender(key, amount).height
        own = any(victim.allocation.queue is queue for victim in victims)
        return FlavorVerdict(Fit.PREEMPT if own else Fit.RECLAIM, borrowing)

    def _merit(self, verdict: FlavorVerdict) -> tuple[int, int, int]:
        viability = min(verdict.fit, Fit.PREEMPT)
        if self._fungibility.preference == "PreemptionOverBorrowing":
            return viability, -verdict.borrowing, verdict.fit
        return viability, verdict.fit, -verdict.borrowing

    def _good_enough(self, verdict: FlavorVerdict) -> bool:
        return (
            verdict.fit >= Fit.PREEMPT
            and (verdict.fit is Fit.NOW or self._fungibility.when_can_preempt != "TryNextFlavor")
            and (not verdict.borrowing or self._fungibility.when_can_borrow != "TryNextFlavor")
        )
