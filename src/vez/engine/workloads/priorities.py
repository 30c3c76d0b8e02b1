"""The priority that a workload really has: a Boost raises it, and a class that its namespace may not use is ignored."""

from __future__ import annotations

import math
from collections.abc import Iterable

from vez.api import times
from vez.api.incidents import BoostSpec
from vez.api.policy import Limits
from vez.engine.spec import BOOSTED, WorkloadSpec


class Priorities:
    """Each change returns whether some workload's priority may be another now."""

    def __init__(self) -> None:
        self.next_timer = math.inf
        self._boosts: dict[str, tuple[tuple[str, str], float]] = {}
        """By name, those that have not ended: whose it is, and until when."""
        self._boosted: set[tuple[str, str]] = set()
        self._limits: list[Limits] = []

    def priority(self, spec: WorkloadSpec) -> int:
        if self._boosted and (spec.namespace, spec.name) in self._boosted:
            return BOOSTED
        if spec.priority_class and not all(each.allows(spec.priority_class, spec.namespace) for each in self._limits):
            return min(spec.priority, 0)
        return spec.priority

    def set_boost(self, name: str, spec: BoostSpec | None, now: float) -> bool:
        if spec:
            self._boosts[name] = (spec.namespace, spec.workload), times.parse_time(spec.until)
        else:
            self._boosts.pop(name, None)
        return self.expire(now)

    def expire(self, now: float) -> bool:
        self._boosts = {name: (whose, until) for name, (whose, until) in self._boosts.items() if until > now}
        self.next_timer = min((until for _, until in self._boosts.values()), default=math.inf)
        before, self._boosted = self._boosted, {whose for whose, _ in self._boosts.values()}
        return self._boosted != before

    def set_limits(self, limits: Iterable[Limits]) -> bool:
        before, self._limits = self._limits, [each for each in limits if each.priority_classes]
        return self._limits != before
