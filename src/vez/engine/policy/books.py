"""Applies the Policies to workloads as they queue, start and end: their rules, team, estimate and place in line."""

from __future__ import annotations

from vez.engine.agenda import Agenda
from vez.engine.policy.durations import UNKNOWN, Predictor
from vez.engine.policy.planner import Planner
from vez.engine.policy.rules import Rules
from vez.engine.policy.teams import Team, points
from vez.engine.queues import ClusterQueue
from vez.engine.workload import Workload

_ACCRUAL_SECONDS = 300.0
_FORGOTTEN_GPU_HOURS = 1e-6


class Books:
    def __init__(self, agenda: Agenda, planner: Planner) -> None:
        self.predictor = Predictor()
        self.teams: dict[tuple[str, str], Team] = {}
        """By Policy and name."""
        self._agenda = agenda
        self._planner = planner
        self._accrue_at = 0.0

    def enqueue(self, workload: Workload, queue: ClusterQueue) -> None:
        self._appraise(workload, queue)
        rules = workload.rules
        if rules and workload.team and _reorders(queue):
            workload.account, workload.place = workload.team, (points(workload, rules), workload.arrival)
        else:
            workload.account, workload.place = workload.local, (workload.spec.created, workload.arrival)
        queue.line.add(workload)
        if self._planner.holds:
            # It may be short enough to backfill where the others of its shape were not.
            queue.line.unpark(workload.shape)
        self._planner.queued(workload)

    def in_place(self, workload: Workload, queue: ClusterQueue) -> bool:
        """Whether a waiting workload is still filed as its queue would file it now."""
        return workload.rules is queue.rules and (workload.account is workload.team) == _reorders(queue)

    def dequeue(self, workload: Workload) -> None:
        workload.shape.line.remove(workload)
        self._planner.dequeued(workload)

    def start(self, workload: Workload) -> None:
        self._appraise(workload, workload.booking.queue)
        if workload.team:
            workload.team.count(workload, 1, self._agenda.now)
        self._planner.started(workload)

    def end(self, workload: Workload) -> None:
        if workload.team:
            workload.team.count(workload, -1, self._agenda.now)
        self._planner.ended(workload)

    def learn(self, workload: Workload) -> None:
        """It has run to its end."""
        seconds = workload.done + self._agenda.now - workload.admitted[0]
        self.predictor.learn(workload.spec, _user(workload), seconds)

    def accrue(self) -> None:
        now = self._agenda.now
        if now >= self._accrue_at:
            self._accrue_at = now + _ACCRUAL_SECONDS
            for key, team in list(self.teams.items()):
                team.accrue(now)
                if not (team.lanes or team.running or team.used > _FORGOTTEN_GPU_HOURS):
                    del self.teams[key]

    def team(self, rules: Rules, name: str) -> Team:
        team = self.teams.get((rules.name, name))
        if team is None:
            team = self.teams[rules.name, name] = Team(rules, self._agenda.now)
        team.rules = rules
        return team

    def _appraise(self, workload: Workload, queue: ClusterQueue) -> None:
        rules = workload.rules = queue.rules
        workload.team = self.team(rules, rules.team(workload.spec)) if rules else None
        default = rules.default_duration if rules else UNKNOWN.expected
        workload.estimate = self.predictor.estimate(workload.spec, _user(workload), default).less(workload.done)


def _reorders(queue: ClusterQueue) -> bool:
    return queue.rules is not None and queue.rules.spec.order.enabled and not queue.strict


def _user(workload: Workload) -> str:
    return workload.rules.user(workload.spec) if workload.rules else workload.spec.submitter or workload.spec.namespace
