"""What stops all admissions at once, whatever room there is."""

from __future__ import annotations

from vez.engine.workload import Workload


class Gate:
    """While it is closed no queue has a turn. What they were woken for is kept until it opens."""

    def __init__(self) -> None:
        self.awaits_readiness = False
        self.unready: dict[Workload, None] = {}
        """The admitted workloads whose pods are not all ready, if that is awaited."""

    @property
    def closed(self) -> bool:
        return bool(self.unready)

    def set_ready(self, workload: Workload, ready: bool) -> None:
        if ready:
            self.unready.pop(workload, None)
        elif self.awaits_readiness:
            self.unready[workload] = None
