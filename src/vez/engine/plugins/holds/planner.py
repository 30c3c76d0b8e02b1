"""Makes the holds that are worth their idle time, keeps their plans current, and charges that time to their teams."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from vez.engine.admission.nomination import Attempt, Nomination
from vez.engine.cache.queues import ClusterQueueInfo
from vez.engine.cache.workload import Allocation, WorkloadInfo
from vez.engine.framework import Action, PreviousRun, Proceed
from vez.engine.plugins.base import BasePlugin, Handle
from vez.engine.plugins.holds.access import HoldAccess
from vez.engine.plugins.holds.budget import PlanningBudget
from vez.engine.plugins.holds.candidates import HoldCandidates
from vez.engine.plugins.holds.choice import Ground
from vez.engine.plugins.holds.expected_ends import ExpectedEnds
from vez.engine.plugins.holds.hold import BackfillHold
from vez.engine.plugins.holds.loans import Loans
from vez.engine.plugins.holds.plans import FixedWindow, HoldPlan, PlanningRound
from vez.engine.plugins.holds.worth import HoldWorth
from vez.engine.plugins.lateness import LatenessTracker
from vez.engine.plugins.teams import Teams
from vez.engine.queue.events import ClusterEvent
from vez.engine.scheduler.context import names_workload_on_error
from vez.engine.types import reasons
from vez.engine.types.checking import same
from vez.engine.types.reasons import Reason
from vez.engine.types.spec import HoldRecord
from vez.engine.types.states import State, WorkloadEvent

_SOONEST_RETRY = 300.0
_EAGER_AFTER = 3600.0
"""Until a job that is not urgent has waited this long, its nodes close only as early as the expected ends demand."""


class _Refusal(NamedTuple):
    retry_at: float
    planned_start: float


class HoldPlanner(BasePlugin, Action):
    def __init__(
        self,
        handle: Handle,
        access: HoldAccess,
        ends: ExpectedEnds,
        lateness: LatenessTracker,
        teams: Teams,
        loans: Loans,
    ) -> None:
        super().__init__(handle)
        self.holds = access.holds
        self.candidates = HoldCandidates(self.pending, teams, ends.estimates)
        self.recalled: dict[str, HoldRecord] = {}
        """The holds from before a restart, until their jobs are planned for again."""
        self._access = access
        self._calendar = access.calendar
        self._calendar_version = 0
        self._ends = ends
        self._lateness = lateness
        self._teams = teams
        self._loans = loans
        self._worth = HoldWorth(self.candidates, ends, self.pending)
        self._chosen: dict[WorkloadInfo, Ground] = {}
        """The workloads that may have a hold. Some have none, for want of a plan that is worth its idle time."""
        self._refused: dict[WorkloadInfo, _Refusal] = {}
        """The chosen workloads whose hold would have left too much idle."""
        self._unplanned: set[WorkloadInfo] = set()
        """The chosen workloads that have not been planned for yet."""
        self._plan_at = math.inf
        self._renewals = PlanningBudget(most_saved=20_000)
        self._first_plans = PlanningBudget(most_saved=200_000)
        """A budget of its own, so that a new hold need not wait for what the old ones have spent."""
        self.events.on_cluster(self.candidates.reconsider, ClusterEvent.CONFIG_CHANGED, ClusterEvent.NODE_CHANGED)
        changes = ClusterEvent.CONFIG_CHANGED, ClusterEvent.NODE_CHANGED, ClusterEvent.CAPACITY_GREW
        self.events.on_cluster(self._replan, *changes)
        self.events.on_workload(self.candidates.reordered, WorkloadEvent.REORDERED)

    # What happens to workloads

    def queued(self, workload: WorkloadInfo) -> None:
        self.candidates.count(workload.priority, 1, self.cache.now)
        self.candidates.add(workload, self.cache.now)
        self._recharge()

    def dequeued(self, workload: WorkloadInfo) -> None:
        assert workload.local.queue
        self.candidates.count(workload.priority, -1, self.cache.now)
        self.dismiss(workload, workload.local.queue)
        self._recharge()

    def dismiss(self, workload: WorkloadInfo, queue: ClusterQueueInfo) -> None:
        """The workload no longer waits, in its queue or for its not-before."""
        self.candidates.remove(workload, queue)
        self._refused.pop(workload, None)
        if hold := self.holds.get(workload):
            self._drop(hold)

    def started(self, workload: WorkloadInfo, previous: PreviousRun | None) -> None:
        self.candidates.count(workload.priority, 1, self.cache.now)
        allocation, ends_by = workload.allocation, workload.admitted_at + self._ends.estimates[workload].occupies
        for hold in self.holds.values():
            if hold.plan.only_lacks_nodes and not hold.plan.has_own_quota():
                hold.plan.only_lacks_nodes = False
                self._yields_differently(hold)
            touches = hold.plan.touches(allocation)
            lent = touches and not previous and not self._passes(hold, workload)
            if ends_by > hold.backfill_until or not (lent or self._ends.of[workload] <= hold.backfill_until):
                hold.make_way_for(allocation)
                if touches and not lent:
                    self._replan()
            elif lent:
                self._loans.lend(workload, hold.promised)
            if touches:
                self._count_idle(hold, allocation)
                if previous and previous.spec.timing != workload.spec.timing:
                    self._replan()

    def stopped(self, workload: WorkloadInfo) -> None:
        self.candidates.count(workload.priority, -1, self.cache.now)
        self._renewals.earn_a_finish()
        self._first_plans.earn_a_finish()
        allocation = workload.allocation
        self.candidates.stir(allocation.queue, self.cache.now)
        if len(self.holds) + len(self._refused) < len(self._chosen):
            self._replan()
        for hold in self.holds.values():
            # The end of a job that the plan waited for changes nothing, unless it was to be the last to end.
            touches = hold.plan.touches(allocation)
            foreseen = touches and self._ends.of[workload] < hold.plan.start
            if not foreseen and (hold.plan.shares_quota(allocation) or allocation.is_on_nodes_of(hold.plan.queue)):
                hold.recount(each.node for each in allocation.nodes if each.node.allocated)
                self._replan()
            if touches:
                self._count_idle(hold, allocation)
                if not foreseen:
                    self.candidates.confirm(hold.workload, hold.plan.queue)

    def nominate(self, attempt: Attempt, proceed: Proceed) -> Nomination:
        """A hold that was planned while a preemptor's victims stopped does not take the room that they left."""
        nomination = proceed(attempt)
        if attempt.claimant and attempt.view and (nomination.victims or not nomination.allocation):
            second = proceed(attempt._replace(view=self._access.reserved_against(attempt.workload)))
            return second if second.allocation else nomination
        return nomination

    def explain(self, workload: WorkloadInfo, usual: Callable[[], Reason]) -> Reason | None:
        if hold := self.holds.get(workload):
            return reasons.Held(len(hold.plan.nodes), hold.plan.start, sparing=False)
        if isinstance(usual(), reasons.KeptForAnotherQueue) and (holds := self._access.holds_against(workload)):
            until = min(hold.backfill_until for hold in holds)
            return reasons.HeldForAnother(until if until > self.cache.now else None)
        return None

    def check(self) -> None:
        coming = self._calendar.coming
        outside = {each.outside_bit for each in coming}
        limits = {
            (node, bit) for node in self.cache.nodes.by_name.values() for bit in node.limits if bit not in outside
        }
        held = {(node, hold.bit) for hold in self.holds.values() for node in hold.plan.nodes}
        same("limits on nodes", limits, held | {(node, each.bit) for each in coming for node in each.nodes})
        for workload, hold in self.holds.items():
            waits = workload.state is State.PENDING or isinstance(self.store.obstacle(workload), reasons.NotBefore)
            same(f"the held job {workload.key} waits", (waits, hold.policy), (True, hold.plan.queue.policy))
        for (_, name), team in self._teams.all.items():
            same(f"idle GPUs of {name}", team.idle, sum(h.charged[0] for h in self.holds.values() if h.team is team))

    def planned_start(self, workload: WorkloadInfo) -> float:
        """When the last plan for the workload had it start, with or without a hold. Now, if there was none."""
        if hold := self.holds.get(workload):
            return hold.plan.start
        return self._refused[workload].planned_start if workload in self._refused else self.cache.now

    # Planning

    def due_at(self) -> float:
        first_plans = self._first_plans.affordable_at if self._unplanned else math.inf
        return min(self.candidates.due, first_plans, max(self._plan_at, self._renewals.affordable_at))

    def run(self) -> None:
        now = self.cache.now
        if self._calendar_version != self._calendar.version:
            self._calendar_version = self._calendar.version
            self._access.version += 1
            self._replan()
        if now >= self.due_at():
            before, self._chosen = self._chosen, self.candidates.choose(now)
            if list(self._chosen.items()) != list(before.items()):
                changed = {each for each, ground in self._chosen.items() if before.get(each) is not ground}
                self._unplanned = changed | self._unplanned.intersection(self._chosen)
                self._refused = {w: why for w, why in self._refused.items() if w in self._chosen and w not in changed}
                self._access.version += 1
                self._plan_at = 0.0
            if now >= self._plan_at:
                self._plan(now, renew=now >= self._renewals.affordable_at)

    def _replan(self) -> None:
        """Capacity has come or gone that the plans did not count on."""
        if self._chosen:
            self._plan_at = 0.0

    def _plan(self, now: float, renew: bool) -> None:
        """Plan for the chosen workloads in order. Unless told to `renew` the existing plans, make only first plans."""
        for hold in [hold for hold in self.holds.values() if hold.workload not in self._chosen]:
            self._drop(hold)
        self._ends.revise(now)
        planning = PlanningRound(self._ends, now)
        for workload in self._chosen:
            self._plan_for(workload, planning, renew)
        (self._renewals if renew else self._first_plans).spend(planning.steps, now)
        self._loans.follow(self.holds.values())
        if renew:
            reviews = [hold.review_at(now) for hold in self.holds.values()]
            self._plan_at = min([*reviews, *(each.retry_at for each in self._refused.values())], default=math.inf)

    @names_workload_on_error
    def _plan_for(self, workload: WorkloadInfo, planning: PlanningRound, renew: bool) -> None:
        now, hold = self.cache.now, self.holds.get(workload)
        if not (renew or (workload in self._unplanned and now >= self._first_plans.affordable_at)):
            if hold:
                planning.add(hold.plan, fixed=workload.state is not State.PENDING)
                self.holds[workload] = self.holds.pop(workload)
            return
        self._unplanned.discard(workload)
        if workload in self._refused and now < self._refused[workload].retry_at:
            return
        self._refused.pop(workload, None)
        plan = self._draft(planning, workload)
        if plan and workload in self._lateness.urgent:
            self._lateness.expect_start(workload, plan.start)
        if plan and self._worth.judge(workload, plan, hold):
            planning.add(plan, fixed=workload.state is not State.PENDING)
            self._follow(workload, plan, now)
            return
        if plan:
            self._refused[workload] = _Refusal(now + max(_SOONEST_RETRY, (now - workload.waits_from) / 20), plan.start)
        if hold:
            self._drop(hold)

    def _draft(self, planning: PlanningRound, workload: WorkloadInfo) -> HoldPlan | None:
        queue, estimate, queued = workload.local.queue, self._ends.estimates[workload], workload.state is State.PENDING
        assert queue
        # A plan is eager where a delay would hurt, and evicting is no way out.
        eager = self.candidates.has_high_priority(workload) and queue.spec.preemption.within_cluster_queue == "Never"
        eager = eager and self.cache.now - workload.waits_from >= _EAGER_AFTER
        eager = queued and (eager or workload in self._lateness.urgent)
        others = (each for each in self._calendar.coming if not each.owns(workload))
        reserved = [FixedWindow(partial(each.as_plan, queue), each.assumed_duration(workload)) for each in others]
        earliest = 0.0 if queued else workload.spec.timing.not_before or 0.0
        return planning.draft(self.pending.least_demand(workload), estimate.expected, eager, earliest, reserved)

    def _follow(self, workload: WorkloadInfo, plan: HoldPlan, now: float) -> None:
        """Move the workload's hold to a new plan, or make its first."""
        hold = self.holds.pop(workload, None) or self._new_hold(workload, plan.queue, now)
        self.holds[workload] = hold
        if (plan.borrows, plan.only_lacks_nodes) != (hold.plan.borrows, hold.plan.only_lacks_nodes):
            self._yields_differently(hold)
        eased = hold.follow(plan)
        if hold.renew_promise(partial(self._passes, hold)):
            self._access.version += 1
            eased += plan.nodes
        self.events.cluster(ClusterEvent.LIMIT_EASED, plan.queue, eased)
        self._charge(hold, hold.idle_gpus)

    def _passes(self, hold: BackfillHold, workload: WorkloadInfo) -> bool:
        return not self._access.binding([hold], workload, math.inf)

    def _count_idle(self, hold: BackfillHold, changed: Allocation) -> None:
        hold.count_idle(each.node for each in changed.nodes)
        self._charge(hold, hold.idle_gpus)

    def _recharge(self) -> None:
        for hold in self.holds.values():
            if hold.idle_gpus:
                self._charge(hold, hold.idle_gpus)

    def _charge(self, hold: BackfillHold, gpus: int) -> None:
        """Idle GPUs count as the team's usage while another team waits."""
        gpus = gpus if gpus and self._teams.has_rival(hold.team, hold.plan.queue.root) else 0
        before, hold.charged = hold.charged, (gpus, bool(gpus) and self.candidates.is_out_of_turn(hold.workload))
        if hold.charged != before:
            self._teams.count_idle(hold.team, -before[0], before[1])
            self._teams.count_idle(hold.team, *hold.charged)

    def _yields_differently(self, hold: BackfillHold) -> None:
        """The jobs of other queues may no longer have to honour the hold."""
        self._access.version += 1
        if len(self.cache.catalog.queues) > 1:
            self.events.cluster(ClusterEvent.LIMIT_EASED, hold.plan.queue, hold.plan.nodes)

    def _new_hold(self, workload: WorkloadInfo, queue: ClusterQueueInfo, now: float) -> BackfillHold:
        team = self._teams.of[workload]
        assert queue.policy and team
        self.events.cluster(ClusterEvent.LIMIT_ADDED, queue)
        taken = sum(hold.bit for hold in self.holds.values())
        lowest_free_bit = ~taken & (taken + 1)
        hold = BackfillHold(workload, team, queue.policy, self._ends, HoldPlan(queue, now), lowest_free_bit, now, now)
        if record := self.recalled.pop(workload.key, None):
            hold.since, hold.promised, hold.idle = record.since, record.promised, record.idle_gpu_seconds
        return hold

    def _drop(self, hold: BackfillHold) -> None:
        self._access.version += 1
        self._charge(hold, 0)
        hold.release(hold.plan.nodes)
        del self.holds[hold.workload]
        self.events.cluster(ClusterEvent.LIMIT_EASED, hold.plan.queue, hold.plan.nodes)
        self._replan()
