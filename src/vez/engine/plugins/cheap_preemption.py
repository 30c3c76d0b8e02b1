"""A Policy's cheap preemption: evict whoever loses least work, and wait while that costs less than evicting.

Cost may put an eviction off for `maxDelay` at most. It never puts off one that takes back lent quota, which waits only
until its victims have run for `minRunTime`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import NamedTuple
from weakref import WeakKeyDictionary

from vez.engine.admission.nomination import Attempt, Nomination
from vez.engine.cache.policy import PolicySettings
from vez.engine.cache.workload import WorkloadInfo
from vez.engine.framework import Proceed, VictimPolicy
from vez.engine.plugins.base import BasePlugin, Handle
from vez.engine.plugins.holds.access import HoldAccess
from vez.engine.plugins.holds.expected_ends import ExpectedEnds
from vez.engine.plugins.lateness import LatenessTracker
from vez.engine.preemption.search import VictimOrder
from vez.engine.queue.pending import EquivalenceClass
from vez.engine.types import reasons
from vez.engine.types.reasons import Reason
from vez.engine.types.spec import BOOSTED

_FORESIGHT = 600.0
"""Seconds of waiting that are counted in advance, so that an eviction which loses next to nothing is made at once."""
_LOOK_AGAIN = 60.0
_WAIT_WEIGHT = 10
_WORTH_A_SEARCH = 8 * 3600.0


class _Delay(NamedTuple):
    until: float
    """When the class evicts at the latest."""
    costly: bool
    """Its victims would lose too much. If false, they have yet to run for minRunTime."""


@dataclass(slots=True)
class _LastTry:
    """What this plugin decided in the last try of one equivalence class."""

    delay: _Delay | None = None
    retry_at: float = math.inf
    permitted: bool = False
    could_evict_since: float = math.inf
    """Since when, over any number of tries, only its victims' minRunTime has kept the class from starting."""


class CheapPreemptionPolicy(BasePlugin, VictimPolicy):
    def __init__(self, handle: Handle, access: HoldAccess, ends: ExpectedEnds, lateness: LatenessTracker) -> None:
        super().__init__(handle)
        self._access = access
        self._ends = ends
        self._lateness = lateness
        self._tries: WeakKeyDictionary[EquivalenceClass, _LastTry] = WeakKeyDictionary()
        self._order: tuple[object, VictimOrder | None] = (None, None)
        """The order of victims, after the Policy and the time that it holds for."""

    def victim_order(self, preemptor: WorkloadInfo) -> VictimOrder | None:
        if not (policy := _enabled_policy(preemptor)):
            return None
        if (policy, self.cache.now) != self._order[0]:
            self._order = (policy, self.cache.now), partial(self._rank, policy)
        return self._order[1]

    def nominate(self, attempt: Attempt, proceed: Proceed) -> Nomination:
        eq_class = attempt.eq_class
        if attempt.interrupts:
            return proceed(attempt)
        if not ((policy := _enabled_policy(attempt.workload)) and attempt.victim_rules):
            self._tries.pop(eq_class, None)
            return proceed(attempt)
        last = self._tries.get(eq_class)
        this = self._tries[eq_class] = _LastTry(could_evict_since=last.could_evict_since if last else math.inf)
        rules = attempt.victim_rules._replace(clear_nodes=True, cost=partial(self._worth_saving, policy))
        attempt = attempt._replace(victim_rules=rules)
        nomination = proceed(attempt)
        if not nomination.allocation and (reclaim := self._reclaim_attempt(attempt, this)):
            second = proceed(reclaim)
            nomination = second if second.victims else nomination
        if not nomination.allocation and this.delay and this.delay.costly and not eq_class.queue.strict:
            nomination = self._for_the_oldest(attempt, proceed, policy, this) or nomination
        if not nomination.allocation:
            self.queues.retry_at(eq_class.queue, max(this.retry_at, self.cache.now + 1))
            if this.delay.costly if this.delay else not (this.permitted or self.cache.allocations.evicting):
                this.could_evict_since = math.inf
        return nomination

    def permits(self, nomination: Nomination, reclaims: bool) -> bool:
        if nomination.attempt.interrupts or not (policy := _enabled_policy(nomination.workload)):
            return True
        this = self._tries[nomination.attempt.eq_class]
        permitted = nomination.workload.priority == BOOSTED or (
            (reclaims or self._is_worth_it(policy, nomination, this))
            and self._have_run_enough(policy, nomination, this)
        )
        this.permitted |= permitted
        return permitted

    def committing(self, nomination: Nomination) -> None:
        if last := self._tries.get(nomination.attempt.eq_class):
            last.could_evict_since = math.inf

    def explain(self, workload: WorkloadInfo, usual: Callable[[], Reason]) -> Reason | None:
        last = self._tries.get(self.pending.class_of(workload))
        if not (last and last.delay):
            return None
        if last.delay.costly and (hold := self._access.holds.get(workload)):
            return reasons.Held(len(hold.plan.nodes), hold.plan.start, sparing=True, evicts_by=last.delay.until)
        return reasons.WaitingIsCheaper(usual(), *last.delay)

    def _for_the_oldest(
        self, attempt: Attempt, proceed: Proceed, policy: PolicySettings, this: _LastTry
    ) -> Nomination | None:
        """Only the first of a class has a try. So one behind it that has waited for `maxDelay` takes that try."""
        oldest = min(attempt.eq_class.workloads(), key=attrgetter("waiting_since"))
        if (latest := oldest.waiting_since + policy.max_delay) > self.cache.now:
            this.retry_at, this.delay = min(this.retry_at, latest), _Delay(latest, costly=True)
            return None
        nomination = proceed(attempt._replace(workload=oldest, view=self._access.against(oldest), claimant=False))
        return nomination if nomination.victims else None

    def _reclaim_attempt(self, attempt: Attempt, this: _LastTry) -> Attempt | None:
        """A try against borrowers alone. Taking back quota must not wait for the jobs or holds of one's own queue."""
        workload, queue = attempt.workload, attempt.eq_class.queue
        assert attempt.victim_rules
        may_reclaim = queue.parent is not None and queue.spec.preemption.reclaim_within_cohort != "Never"
        if (attempt.claimant and attempt.view) or not (may_reclaim and self._access.within_own_quota(workload, queue)):
            return None
        view = self._access.against_reclaim(workload, attempt.claimant)
        if view == attempt.view and not (this.delay and this.delay.costly):
            return None
        return attempt._replace(view=view, victim_rules=attempt.victim_rules._replace(reclaim_only=True))

    def _rank(self, policy: PolicySettings, candidate: WorkloadInfo) -> tuple[float, ...]:
        """Last come jobs that were often evicted. First come backfilled jobs that overran.

        A job that has just started counts the rest of its minRunTime tenfold as lost. To put it last could cost days
        of an old job's work, to save the preemptor a minute.
        """
        protected = max(0.0, candidate.admitted_at + policy.min_run_time - self.cache.now)
        spared = _often_evicted(policy, candidate), not self._overran(candidate)
        return *spared, candidate.priority, self._lost_seconds(policy, candidate) + _WAIT_WEIGHT * protected

    def _worth_saving(self, policy: PolicySettings, victim: WorkloadInfo) -> float:
        """The GPU-seconds that the victim loses, unless that is too little to search again for."""
        if _often_evicted(policy, victim):
            return math.inf
        lost = 0.0 if self._overran(victim) else victim.size * self._lost_seconds(policy, victim)
        return lost if lost >= _WORTH_A_SEARCH else 0.0

    def _is_worth_it(self, policy: PolicySettings, nomination: Nomination, this: _LastTry) -> bool:
        if wait := self._wait_instead(policy, nomination):
            latest = nomination.workload.waiting_since + policy.max_delay
            if self.cache.now < latest:
                this.retry_at, this.delay = min(this.retry_at, self.cache.now + wait, latest), _Delay(latest, True)
                return False
        return True

    def _have_run_enough(self, policy: PolicySettings, nomination: Nomination, this: _LastTry) -> bool:
        """The preemptor waits for minRunTime only once. Otherwise a stream of short jobs could keep it out for ever."""
        youngest = max(victim.admitted_at for victim in nomination.victims)
        at = min(youngest + policy.min_run_time, this.could_evict_since + policy.min_run_time)
        if at <= self.cache.now:
            return True
        this.could_evict_since = min(this.could_evict_since, self.cache.now)
        this.retry_at, this.delay = min(this.retry_at, at), _Delay(at, costly=False)
        return False

    def _wait_instead(self, policy: PolicySettings, nomination: Nomination) -> float:
        """How long to wait before asking again, and 0 if evicting is worth it now.

        Jobs end earlier and later than expected, so this is the ski-rental rule: evict once the wait so far has cost as
        much as the eviction would. Waiting costs `costOfWaiting` times the preemptor's GPUs each second, and evicting
        costs the victims' GPUs times their lost seconds. If a hold will start the preemptor anyway, and the rest of
        that wait costs less than evicting, it waits. An urgent job does not wait past its latest start.
        """
        preemptor, victims, now = nomination.workload, nomination.victims, self.cache.now
        promised = hold.promised if (hold := self._access.holds.get(preemptor)) else math.inf
        latest_start = self._lateness.latest_start(preemptor) if preemptor in self._lateness.urgent else None
        waited, ahead = now - preemptor.waiting_since, promised - now
        # A checkpoint, or the end of another job, may make the eviction cheap in the meantime.
        soon = max(waited / 4, _LOOK_AGAIN)
        if any(_often_evicted(policy, victim) for victim in victims):
            return soon
        if latest_start is not None and max(promised, now + _FORESIGHT) >= latest_start:
            return 0.0
        cost = sum(each.size * self._lost_seconds(policy, each) for each in victims if not self._overran(each))
        rate = policy.spec.preemption.cost_of_waiting * preemptor.size
        if ahead > 0 and ahead * rate < cost:
            wait = ahead
        elif (waited + _FORESIGHT) * rate < cost:
            wait = cost / rate - waited - _FORESIGHT if rate else math.inf
        else:
            return 0.0
        return min(wait, soon, math.inf if latest_start is None else latest_start - _FORESIGHT - now)

    def _lost_seconds(self, policy: PolicySettings, victim: WorkloadInfo) -> float:
        """The victim's work since its last checkpoint, plus the restart that it would need."""
        ran = self.cache.now - victim.admitted_at
        return ran - victim.kept_work(ran, policy.restart_time) + policy.restart_time

    def _overran(self, candidate: WorkloadInfo) -> bool:
        """Whether the job was backfilled into held GPUs, and is still there after they were needed back."""
        return self._ends.lent_until[candidate] < self.cache.now


def _enabled_policy(preemptor: WorkloadInfo) -> PolicySettings | None:
    policy = queue.policy if (queue := preemptor.local.queue) else None
    return policy if policy and policy.spec.preemption.enabled else None


def _often_evicted(policy: PolicySettings, candidate: WorkloadInfo) -> bool:
    return candidate.evictions >= policy.spec.preemption.max_evictions
