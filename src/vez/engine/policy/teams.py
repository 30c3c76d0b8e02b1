"""The Policy's order: priority first, then the fewest points.

A job's points are its expected GPU-hours, plus a part of its team's past GPU-hours, less so much for each hour of
waiting. The sum is linear on purpose. Cutting a job into pieces gains a one-off lead, which is gone once the pieces
have been charged to the team; and all jobs age at one rate, so the order needs no upkeep as time passes.
"""

from __future__ import annotations

from vez.engine.policy.rules import Rules
from vez.engine.waiting import Account, Rank
from vez.engine.workload import Workload

HOUR = 3600


class Team(Account):
    def __init__(self, rules: Rules, now: float) -> None:
        super().__init__()
        self.rules = rules
        self.used = 0.0
        """GPU-hours, decayed."""
        self.at = now
        self.running = 0
        """GPUs."""
        self.advanced = 0.0
        """GPU-hours charged ahead for what runs, so that a burst of jobs takes turns with other teams at once."""

    def rank(self, workload: Workload) -> Rank:
        return -workload.priority, self.score + workload.place[0], workload.arrival

    def accrue(self, now: float) -> None:
        elapsed, half_life = now - self.at, self.rules.usage_half_life
        kept = 0.5 ** (elapsed / half_life) if half_life else 0.0
        self.used = self.used * kept + self.running * elapsed / HOUR * (1 + kept) / 2
        self.at = now
        self.set_score(self.rules.spec.order.usage_weight * (self.used + self.advanced))

    def count(self, workload: Workload, sign: int, now: float) -> None:
        """One of its jobs starts, or with a negative sign ends."""
        self.advanced = max(0.0, self.advanced + sign * workload.size * min(workload.estimate.likely / HOUR, 1.0))
        self.accrue(now)
        self.running += sign * workload.size


def points(workload: Workload, rules: Rules) -> float:
    """Its own part of its points, up to a term that is the same for every job at any one time."""
    return (workload.size * workload.estimate.likely + rules.spec.order.ageing * workload.spec.created) / HOUR
