"""Cheap preemption: what an eviction costs, whom it must spare, and when waiting is the better deal."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass

from vez.engine.policy.rules import Rules
from vez.engine.workload import Workload
from vez.engine.policy.tune import T


@dataclass(slots=True)
class Thrift:
    """One preemptor's view of its candidates, at one moment."""

    rules: Rules
    now: float
    retry: float = math.inf
    """When a candidate that is spared for its youth comes of age."""

    def spares(self, candidate: Workload) -> bool:
        if candidate.evictions >= self.rules.spec.preemption.max_evictions:
            return True
        of_age = candidate.admitted[0] + self.rules.min_run_time
        if of_age > self.now:
            self.retry = min(self.retry, of_age)
        return of_age > self.now

    def rank(self, candidate: Workload) -> tuple[float, ...]:
        return not self._overran(candidate), candidate.priority, self._lost_seconds(candidate)

    def worth_it_at(self, preemptor: Workload, victims: Collection[Workload], natural_start: float) -> float:
        """From when on it is better to evict these than to wait.

        Nobody knows when the room would free by itself, so this is the skier's rule for renting or buying: evict once
        the wait has cost as much as the eviction would. A little of the wait that is expected counts in advance.
        """
        cost = sum(each.size * self._lost_seconds(each) for each in victims if not self._overran(each))
        rate = self.rules.spec.preemption.cost_of_waiting * preemptor.size
        if not cost:
            return self.now
        if not rate:
            return math.inf
        ahead = max(0.0, natural_start - self.now)
        if T("sure", 0) and ahead * rate < cost * T("sure", 0):
            return max(natural_start, self.now + 60)
        return preemptor.queued + cost / rate - min(ahead, T("ahead", 600))

    def _lost_seconds(self, victim: Workload) -> float:
        ran = self.now - victim.admitted[0]
        return ran - victim.saved(ran, self.rules.restart_time) + self.rules.restart_time

    def _overran(self, candidate: Workload) -> bool:
        return candidate.lent_until < self.now and T("overran", 1)
