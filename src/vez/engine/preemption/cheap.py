"""Cheap preemption: what an eviction costs, whom it must spare, and when waiting is the better deal."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass

from vez.engine.policy.rules import Rules
from vez.engine.workloads.workload import Workload

_FORESIGHT = 600.0
"""The seconds of waiting that count in advance, so that an eviction which loses next to nothing is made at once."""
_LOOK_AGAIN = 60.0


@dataclass(slots=True)
class CheapPreemption:
    """One preemptor's view of its candidates, at one moment."""

    rules: Rules
    now: float
    retry: float = math.inf
    """When an eviction that is not made now may be allowed, or worth it."""

    def spares(self, candidate: Workload) -> bool:
        if candidate.evictions >= self.rules.spec.preemption.max_evictions:
            return True
        of_age = candidate.admitted[0] + self.rules.min_run_time
        if of_age > self.now:
            self.retry = min(self.retry, of_age)
        return of_age > self.now

    def rank(self, candidate: Workload) -> tuple[float, ...]:
        return not self._overran(candidate), candidate.priority, self._lost_seconds(candidate)

    def approves(self, preemptor: Workload, victims: Collection[Workload], promised: float) -> bool:
        """Whether to evict these now, given when the preemptor's hold should start it anyway.

        Jobs end earlier and later than expected, so this is the skier's rule for renting or buying: evict once the wait
        has cost as much as the eviction would. But never when what is left of a promised wait costs less than that.
        An urgent job does not wait past its latest start.
        """
        if preemptor.urgent and max(promised, self.now + _FORESIGHT) >= preemptor.latest_start:
            return True
        cost = sum(each.size * self._lost_seconds(each) for each in victims if not self._overran(each))
        rate = self.rules.spec.preemption.cost_of_waiting * preemptor.size
        waited, ahead = self.now - preemptor.queued, promised - self.now
        if ahead > 0 and ahead * rate < cost:
            wait = ahead
        elif (waited + _FORESIGHT) * rate < cost:
            wait = cost / rate - waited - _FORESIGHT if rate else math.inf
        else:
            return True
        # A checkpoint may make it cheap before then.
        self.retry = min(self.retry, self.now + min(wait, max(waited / 4, _LOOK_AGAIN)))
        if preemptor.urgent:
            self.retry = min(self.retry, preemptor.latest_start - _FORESIGHT)
        return False

    def _lost_seconds(self, victim: Workload) -> float:
        ran = self.now - victim.admitted[0]
        return ran - victim.saved(ran, self.rules.restart_time) + self.rules.restart_time

    def _overran(self, candidate: Workload) -> bool:
        return candidate.lent_until < self.now
