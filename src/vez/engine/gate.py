"""What holds back admissions or preemptions in the whole fleet, whatever room there is."""

from __future__ import annotations

import math

from vez.api.incidents import PauseSpec
from vez.engine.cap import EvictionCap
from vez.engine.nomination import Nomination
from vez.engine.workload import Workload


class Gate:
    """While it is closed no queue has a turn. What they were woken for is kept until it opens."""

    def __init__(self) -> None:
        self.closed = False
        self.awaits_readiness = False
        self.unready: dict[Workload, None] = {}
        """The admitted workloads whose pods are not all ready, if that is awaited."""
        self.pause: PauseSpec | None = None
        """The widest that there is. Any stops preemption."""
        self.paused = False
        """Admissions are paused too."""
        self.cap = EvictionCap()
        self._pauses: dict[str, PauseSpec] = {}

    def set_ready(self, workload: Workload, ready: bool) -> None:
        if ready:
            self.unready.pop(workload, None)
        elif self.awaits_readiness:
            self.unready[workload] = None
        self.closed = self.paused or bool(self.unready)

    def set_pause(self, name: str, spec: PauseSpec | None) -> None:
        self._pauses.pop(name, None)
        if spec:
            self._pauses[name] = spec
        by_name = (self._pauses[name] for name in sorted(self._pauses))
        self.pause = min(by_name, key=lambda each: each.evictions_only, default=None)
        self.paused = self.pause is not None and not self.pause.evictions_only
        self.closed = self.paused or bool(self.unready)

    def evicts_at(self, nomination: Nomination, now: float) -> float:
        """When its victims, if it has any, may be evicted."""
        if not (nomination.victims and (self.pause or self.cap.gpus)):
            return now
        gpus = sum(victim.gpus_held for victim in nomination.victims)
        return math.inf if self.pause else self.cap.allows_at(nomination.workload, gpus, now)
