"""Which waiting jobs deserve a hold: those of high priority, and those that have waited long."""

from __future__ import annotations

import math
from bisect import bisect_left, insort
from itertools import islice

from vez.engine.nomination import Nominator
from vez.engine.queues import ClusterQueue
from vez.engine.waiting import Shape
from vez.engine.workload import Workload

MAX_HOLDS = 8
"""In the whole fleet. Each is planned around those before it."""

_Place = tuple[int, int, int, Workload]


class Holders:
    def __init__(self, nominator: Nominator) -> None:
        self.due = math.inf
        """When the choice may next be another."""
        self.lapsed: dict[Workload, float] = {}
        """Whose hold left too much idle, and until when it goes without."""
        self._nominator = nominator
        self._waiting: dict[ClusterQueue, dict[int, dict[Workload, None]]] = {}
        self._chosen: dict[ClusterQueue, dict[Workload, _Place]] = {}
        self._foremost: list[_Place] = []
        """The choices of all queues, in order."""
        self._due: dict[ClusterQueue, float] = {}
        self._priorities: dict[int, int] = {}
        """How many workloads of each priority run or wait."""

    def count(self, priority: int, sign: int) -> None:
        if priority not in self._priorities and priority < min(self._priorities, default=priority):
            self.reconsider()
        self._priorities[priority] = self._priorities.get(priority, 0) + sign
        if not self._priorities[priority]:
            del self._priorities[priority]

    def add(self, workload: Workload, queue: ClusterQueue) -> None:
        if (rules := workload.rules) and rules.spec.holds.enabled:
            self._waiting.setdefault(queue, {}).setdefault(workload.priority, {})[workload] = None
            self._revisit(queue, workload.spec.created + rules.hold_after)
            self.moved(workload, queue)

    def moved(self, workload: Workload, queue: ClusterQueue) -> None:
        """It has a new place in line."""
        if queue in self._waiting and (queue.strict or self.is_high(workload)):
            self._revisit(queue, 0.0)

    def remove(self, workload: Workload, queue: ClusterQueue) -> None:
        self.lapsed.pop(workload, None)
        levels = self._waiting.get(queue, {})
        if workload in levels.get(workload.priority, ()):
            del levels[workload.priority][workload]
            if not levels[workload.priority]:
                del levels[workload.priority]
            if workload in self._chosen.get(queue, ()):
                self._set_choice(queue, [each for each in self._chosen[queue] if each is not workload])
                self._revisit(queue, 0.0)
            elif queue.strict:
                self._revisit(queue, 0.0)

    def lapse(self, workload: Workload, queue: ClusterQueue, until: float) -> None:
        self.lapsed[workload] = until
        self._revisit(queue, 0.0)

    def reconsider(self) -> None:
        for queue in self._waiting:
            self._revisit(queue, 0.0)

    def is_high(self, workload: Workload) -> bool:
        least = workload.rules.spec.holds.min_priority if workload.rules else math.inf
        return workload.priority > min(self._priorities) if least is None else workload.priority >= least

    def choose(self, now: float) -> list[Workload]:
        """In the order in which they are to be planned for."""
        if now >= self.due:
            self.lapsed = {workload: until for workload, until in self.lapsed.items() if until > now}
            for queue in [queue for queue, due in self._due.items() if due <= now]:
                del self._due[queue]
                if not self._waiting.get(queue):
                    self._waiting.pop(queue, None)
                self._set_choice(queue, self._choose_in(queue, now) if queue in self._waiting else [])
            self.due = min(self._due.values(), default=math.inf)
        return [each for *_, each in self._foremost[:MAX_HOLDS]]

    def _set_choice(self, queue: ClusterQueue, chosen: list[Workload]) -> None:
        for place in self._chosen.pop(queue, {}).values():
            del self._foremost[bisect_left(self._foremost, place)]
        for index, each in enumerate(chosen):
            place = self._chosen.setdefault(queue, {})[each] = (-each.priority, index, each.arrival, each)
            insort(self._foremost, place)

    def _revisit(self, queue: ClusterQueue, at: float) -> None:
        self._due[queue] = min(at, self._due.get(queue, at))
        self.due = min(at, self.due)

    def _choose_in(self, queue: ClusterQueue, now: float) -> list[Workload]:
        """By priority: the one that has waited longest, if that is long, and at a high priority the first in line."""
        rules, chosen = queue.rules, list[Workload]()
        if rules is None:
            return chosen
        can_ever_fit: dict[Shape, bool] = {}

        def eligible(workload: Workload) -> bool:
            shape = workload.shape
            if shape not in can_ever_fit:
                can_ever_fit[shape] = self._nominator.least_demand(queue, shape).possible_ever()
            if workload in self.lapsed:
                self._revisit(queue, self.lapsed[workload])
                return False
            at_head = not queue.strict or (queue.line.head() is shape and shape.first() is workload)
            return can_ever_fit[shape] and at_head and workload not in chosen

        for _, waiting in sorted(self._waiting[queue].items(), reverse=True):
            if oldest := next(filter(eligible, waiting), None):
                long = oldest.spec.created + rules.hold_after
                if long <= now:
                    chosen.append(oldest)
                else:
                    self._revisit(queue, long)
                if self.is_high(oldest):
                    in_line = filter(eligible, queue.line.in_order(oldest.priority))
                    chosen += list(islice(in_line, rules.spec.holds.max - len(chosen)))
            if len(chosen) == rules.spec.holds.max:
                break
        return chosen
