"""Each team's share under a Policy: what it has used, and how far it has gone ahead of lighter teams.

Both follow only what happens to GPUs: the time for which the team's jobs had them, and for which its holds left them
idle. Nothing that a job declares enters either.
"""

import math
from collections import Counter
from heapq import nlargest

from vez.engine.cache.policy import PolicySettings
from vez.engine.cache.queues import Place, Rank, UsageAccount
from vez.engine.cache.quota import QuotaNode
from vez.engine.cache.workload import WorkloadInfo
from vez.engine.plugins.base import BasePlugin, Handle
from vez.engine.queue.events import ClusterEvent
from vez.engine.types.spec import TeamRecord
from vez.engine.types.states import WorkloadEvent

HOUR = 3600
DAY = 24 * HOUR
AHEAD = -math.inf
"""In a rank, this takes the place of the team's usage for a job that goes ahead."""
_PREPAID_HOURS = 24
"""A running GPU counts as so many hours more, so that a burst of jobs takes turns with other teams."""
_PAID_BACK = 0.7
"""A lead shrinks by this part of the team's share. So no more of a share than this can be taken ahead for long."""
_SHORT_FLEET_SECONDS = 72.0
"""A job is short if its GPU time is no more than the fleet gives in this time."""
_FORGOTTEN_GPU_HOURS = 1e-6
_MAX_RECORDS = 2000
"""So many teams are remembered over a restart, starting from those that have used most."""


class Team(UsageAccount):
    """One team under one Policy."""

    def __init__(self, policy: PolicySettings, now: float) -> None:
        self.policy = policy
        self.at = now
        self.used = 0.0
        """The faded GPU-hours, as of `at`."""
        self.lead = 0.0
        """The GPU-hours that the team has taken ahead of lighter teams and not yet paid back, as of `at`."""
        self.running = self.running_ahead = 0
        """The GPUs that the team's jobs hold, and the part of them whose jobs went ahead."""
        self.idle = self.idle_ahead = 0
        """The GPUs that its holds keep idle, and the part of them whose holds are out of turn."""
        self.waiting: dict[WorkloadInfo, None] = {}
        self.may_lead = True
        self.ahead_up_to = -math.inf
        """The team's jobs up to this place go ahead of lighter teams."""

    def rank(self, priority: int, place: Place) -> Rank:
        """The highest priority first. Then the jobs that go ahead, and then the teams that have used least."""
        return -priority, AHEAD if place[0] <= self.ahead_up_to else self.score, *place

    def accrue(self, now: float, share: float) -> None:
        hours, half_life = (now - self.at) / HOUR, self.policy.usage_half_life / HOUR
        kept = 0.5 ** (hours / half_life) if half_life else 0.0
        self.used = self.used * kept + (self.running + self.idle) * hours * (1 + kept) / 2
        self.lead = max(0.0, self.lead + (self.running_ahead + self.idle_ahead - _PAID_BACK * share) * hours)
        self.at = now

    @property
    def usage(self) -> float:
        return self.used + _PREPAID_HOURS * self.running

    @property
    def is_active(self) -> bool:
        return bool(self.waiting or self.running or self.idle)

    def has_lead_left(self, share: float) -> bool:
        return self.lead + _PREPAID_HOURS * self.running_ahead <= share * self.policy.max_lead / HOUR


class Teams(BasePlugin):
    def __init__(self, handle: Handle) -> None:
        super().__init__(handle)
        self.all: dict[tuple[str, str], Team] = {}
        """Each team, by the name of the Policy and its own name."""
        self.of: dict[WorkloadInfo, Team | None] = {}
        """The team that each workload had when it was last queued or started. None without a Policy."""
        self.ahead: set[WorkloadInfo] = set()
        """The workloads whose current or last run began ahead of a lighter team."""
        self.changed: dict[Team, None] = {}
        """The teams that may have gained or lost the right to go ahead. `settle` decides."""
        self._active: dict[Team, None] = {}
        """The teams that have had jobs since the last accrual. The others are brought up to date when they get one."""
        self._forget_at = 0.0
        self._busy = 0
        self._fleet, self._fleet_at = 0.0, self.cache.now
        """The most GPUs that were busy at once. It is halved each day, so that it follows a fleet that shrinks."""
        self._share = 0.0
        self._trees: dict[WorkloadInfo, QuotaNode] = {}
        self._queued: dict[QuotaNode, Counter[Team]] = {}
        """For each cohort tree, the teams that have pending jobs there."""
        self.events.on_workload(self._forget, WorkloadEvent.REMOVED)
        self.events.on_cluster(self._regroup, ClusterEvent.CONFIG_CHANGED)

    def assign(self, workload: WorkloadInfo) -> Team | None:
        policy = queue.policy if (queue := workload.queue) else None
        team = self.of[workload] = self._team(policy, policy.team(workload.spec)) if policy else None
        return team

    # Who waits

    def queued(self, workload: WorkloadInfo) -> None:
        if (team := self.of[workload]) and (queue := workload.queue):
            self._trees[workload] = queue.root
            self._queued.setdefault(queue.root, Counter())[team] += 1

    def dequeued(self, workload: WorkloadInfo) -> None:
        if (root := self._trees.pop(workload, None)) and (team := self.of[workload]):
            teams = self._queued[root]
            teams[team] -= 1
            if not teams[team]:
                del teams[team]
            if not teams:
                del self._queued[root]

    def has_rival(self, team: Team, root: QuotaNode, lighter: bool = False) -> bool:
        """Whether another team waits in this cohort tree, or with `lighter` one that has used less."""
        below = team.score if lighter else math.inf
        return any(other.score < below and other is not team for other in self._queued.get(root, ()))

    # What is used

    def count_running(self, team: Team, gpus: int, ahead: bool, free_seconds: float = 0.0) -> None:
        """One of the team's jobs starts, or with negative GPUs ends. Its first `free_seconds` are not charged."""
        team.accrue(self.cache.now, self._share)
        team.used = max(0.0, team.used - gpus * free_seconds / HOUR)
        team.running += gpus
        team.running_ahead += gpus * ahead
        self._busy += gpus
        self.pending.set_score(team, team.usage)
        if ahead and team.may_lead != team.has_lead_left(self._current_share()):
            self.changed[team] = None

    def count_idle(self, team: Team, gpus: int, ahead: bool) -> None:
        """One of the team's holds keeps so many more GPUs idle."""
        team.accrue(self.cache.now, self._share)
        team.idle += gpus
        team.idle_ahead += gpus * ahead

    def accrue_all(self) -> list[Team]:
        """Bring every team up to date. Returns those that have gained or lost the right to go ahead."""
        now = self.cache.now
        self._fleet, self._fleet_at = max(self._busy, self._fleet * 0.5 ** ((now - self._fleet_at) / DAY)), now
        before, self._share = self._share, self._current_share()
        self._active = {team: None for team in self._active if team.is_active}
        if now >= self._forget_at:
            self._forget_at = now + DAY
            self._accrue_idle()
            self.all = {key: t for key, t in self.all.items() if t.is_active or t.used + t.lead > _FORGOTTEN_GPU_HOURS}
        changed = []
        for team in self._active:
            team.accrue(now, before)
            team.score = team.usage
            if self._decide(team, self._share):
                changed.append(team)
        self.pending.rerank_all(self._active)
        return changed

    def gpu_hours(self) -> dict[tuple[str, str], float]:
        self._accrue_idle()
        return {key: team.used for key, team in self.all.items()}

    def _accrue_idle(self) -> None:
        for team in self.all.values():
            if team not in self._active:
                team.accrue(self.cache.now, self._share)

    def settle(self) -> list[Team]:
        """Returns the teams that a start or an end has given the right to go ahead, or taken it from."""
        teams, self.changed, changed = self.changed, {}, []
        for team in teams:
            if self._decide(team, self._current_share()):
                changed.append(team)
            self.pending.rerank(team)
        return changed

    def _current_share(self) -> float:
        """The GPUs that each team would have if those that wait shared the fleet."""
        return max(self._fleet, self._busy) / max(2, sum(map(len, self._queued.values())))

    def _decide(self, team: Team, share: float) -> bool:
        """Set which of the team's jobs go ahead. Returns whether it has gained or lost the right to."""
        before, team.may_lead = team.may_lead, team.has_lead_left(share)
        short = place_of(_SHORT_FLEET_SECONDS * max(self._fleet, self._busy), self.cache.now, team.policy)
        team.ahead_up_to = short if team.may_lead else -math.inf
        return team.may_lead != before

    # Memory

    def records(self) -> list[TeamRecord]:
        for team in self.all.values():
            team.accrue(self.cache.now, self._share)
        heaviest = nlargest(_MAX_RECORDS, self.all.items(), key=lambda item: item[1].used)
        return [TeamRecord(*key, team.used, team.lead) for key, team in heaviest]

    def recall(self, records: list[TeamRecord], at: float) -> None:
        for record in records:
            if policy := self.cache.catalog.policies.get(record.policy):
                team = self._team(policy, record.name)
                team.used, team.lead, team.at = record.gpu_hours, record.lead, min(at, team.at)
                team.accrue(self.cache.now, self._share)
                self.pending.set_score(team, team.usage)

    def _team(self, policy: PolicySettings, name: str) -> Team:
        team = self.all.get((policy.name, name))
        if team is None:
            team = self.all[policy.name, name] = Team(policy, self.cache.now)
        team.policy = policy
        if team not in self._active:
            self._active[team] = None
            team.accrue(self.cache.now, self._share)
            team.score = team.usage
            self._decide(team, self._current_share())
        return team

    def _regroup(self) -> None:
        for workload in [each for each, root in self._trees.items() if each.queue and each.queue.root is not root]:
            self.dequeued(workload)
            self.queued(workload)

    def _forget(self, workload: WorkloadInfo) -> None:
        self.of.pop(workload, None)
        self.ahead.discard(workload)


def place_of(gpu_seconds: float, waits_from: float, policy: PolicySettings) -> float:
    """The logarithm of a job's work, plus its ageing. All jobs age at one rate, so places need no upkeep."""
    return math.log2(max(gpu_seconds, 1.0)) + policy.spec.order.ageing * waits_from / DAY
