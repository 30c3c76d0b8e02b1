"""Which jobs will miss their deadlines."""

from __future__ import annotations

from vez.engine.spec import Lateness
from vez.engine.workload import Workload


class Deadlines:
    def __init__(self) -> None:
        self.late: dict[Workload, Lateness] = {}
        self._changed: dict[Workload, None] = {}

    def take_changes(self) -> list[Workload]:
        changed, self._changed = self._changed, {}
        return list(changed)
