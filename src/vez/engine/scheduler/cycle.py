"""The admission cycle. `Scheduler.cycle` is all of it, and the methods after it are its steps."""

from collections import Counter

from vez.engine.admission.nomination import Nomination
from vez.engine.cache.queues import ClusterQueueInfo
from vez.engine.cache.quota import QuotaNode
from vez.engine.cache.transaction import Transaction
from vez.engine.cache.workload import Allocation, WorkloadInfo
from vez.engine.framework import Plugin
from vez.engine.queue.pending import EquivalenceClass
from vez.engine.scheduler import head_order
from vez.engine.scheduler.attempts import Attempts
from vez.engine.scheduler.context import SchedulerContext
from vez.engine.scheduler.inadmissible import InadmissibleWorkloads
from vez.engine.scheduler.lifecycle import WorkloadLifecycle
from vez.engine.scheduler.store import WorkloadStore

_SEARCHES_A_CYCLE = 8
"""So many heads of one crowded cohort tree look for victims in a cycle, and the others are postponed.

Up to half of each later cycle's searches go to those, which leaves room for the heads that have come up since.
"""


class Scheduler:
    def __init__(self, context: SchedulerContext, lifecycle: WorkloadLifecycle, store: WorkloadStore) -> None:
        self._cache = context.cache
        self._plugins = context.plugins
        self._queues = context.queues
        self._pending = context.pending
        self._past_usage = context.past_usage
        self._nominator = context.nominator
        self._lifecycle = lifecycle
        self._store = store
        self._attempts = Attempts(context)
        self._inadmissible = InadmissibleWorkloads(context)
        self._in_turn = head_order.by_share if context.cache.fair_sharing else head_order.by_priority

    def cycle(self) -> None:
        """Give the head of each queue one try."""
        # 1. A preemptor whose victims have stopped takes their room, before anybody else has a turn.
        if self._lifecycle.due and not self._plugins.blocks_all():
            self._serve_preemptor(self._lifecycle.take_due())
            return

        # 2. Run the plugins' actions. While a gate blocks all admissions, that is all.
        for action in self._plugins.actions:
            action.run()
        if self._plugins.blocks_all():
            return

        # 3. Take the head of each queue that some event has woken.
        self._inadmissible.forget_readings()
        queues = self._queues.take(self._inadmissible.best_helped)
        resumed = self._resume() if self._queues.postponed else []
        heads = self._heads([queue for queue in queues if queue not in self._queues.postponed]) if queues else []

        # 4. Count the last cycle's admissions as past usage. As in Kueue, that is after the next heads are chosen.
        self._past_usage.post_charges()

        if heads or resumed:
            # 5. Nominate: find flavors, nodes and, if need be, victims for each head. Nothing is allocated yet.
            nominations = [
                *map(self._attempts.draft, resumed),
                *self._nominate(heads, alone=len(heads) + len(resumed) == 1),
            ]

            # 6. Serve the heads in turn.
            self._serve_all(nominations)

        # 7. Leave the queues alone until something happens that can help them.
        self._inadmissible.watch_new()
        self._queues.end_cycle(queues)

        # 8. If that was all, one workload may interrupt others that have agreed to give way.
        if not (self._queues.busy or self._lifecycle.due):
            self._interrupt()

    def _interrupt(self) -> None:
        for plugin in self._plugins.interrupters:
            for workload, victims in plugin.interruptions() if plugin.due_at() <= self._cache.now else ():
                nomination = self._attempts.nominate(workload, among=victims)
                if nomination.allocation and nomination.victims:
                    self._commit(nomination)
                    return

    def _serve_preemptor(self, workload: WorkloadInfo) -> None:
        """Nominate afresh, since nodes and quotas may have changed while the victims stopped."""
        nomination = self._attempts.nominate(workload, claimant=True)
        if nomination.allocation:
            self._commit(nomination)

    def _resume(self) -> list[WorkloadInfo]:
        """The heads of the first few postponed queues of each tree. So one tree cannot hold up the others."""
        resumed, heads = Counter[QuotaNode](), []
        for queue in list(self._queues.postponed):
            if resumed[queue.root] < _SEARCHES_A_CYCLE // 2:
                if (head := self._pending.queues[queue].head()) and not (queue.claims and queue.strict):
                    resumed[queue.root] += 1
                    heads.append(self._plugins.limits.pick(head))
                else:
                    del self._queues.postponed[queue]
        return heads

    def _heads(self, queues: list[ClusterQueueInfo]) -> list[WorkloadInfo]:
        """Classes that plainly cannot start are made inadmissible on the way, without a nomination."""
        queues = [queue for queue in queues if not (queue.claims and queue.strict)]
        one_by_one = self._order_of_failures_matters([queue for queue in queues if not queue.crowded])
        for queue in queues:
            if not queue.strict and (queue.crowded or not one_by_one):
                self._inadmissible.sift(queue)
        return [self._plugins.limits.pick(head) for queue in queues if (head := self._pending.queues[queue].head())]

    def _order_of_failures_matters(self, queues: list[ClusterQueueInfo]) -> bool:
        """In Kueue each blocked class costs its queue a cycle, and that can decide whose workload is admitted first."""
        if len(queues) < 2:
            return bool(self._past_usage.charged)
        active = (each for queue in queues for each in self._pending.queues[queue].active)
        return any(each.queue.strict or not self._nominator.cannot_start(each) for each in active)

    def _nominate(self, heads: list[WorkloadInfo], alone: bool) -> list[Nomination]:
        classes = {workload: self._pending.class_of(workload) for workload in heads}
        blocked = {workload for workload in heads if self._nominator.cannot_start(classes[workload])}
        nominations = []
        for workload, eq_class in classes.items():
            # A blocked head is only worth a nomination for the quota that it keeps from the others.
            if workload in blocked and (len(blocked) == len(heads) or not eq_class.queue.keeps_quota):
                self._pass_over(eq_class)
            elif eq_class.queue.crowded and not alone and self._nominator.evicting_may_help(eq_class):
                # Hundreds of heads would all choose the same victims, so each looks for them only in its turn.
                nominations.append(self._attempts.draft(workload))
            else:
                nominations.append(self._attempts.nominate(workload))
        return nominations

    def _serve_all(self, nominations: list[Nomination]) -> None:
        """A head that can start is admitted, or evicts its victims. One that cannot may keep quota from later heads."""
        can_start = sum([bool(each.allocation or each.is_draft) for each in nominations])
        kept: list[Allocation] = []
        searches: dict[QuotaNode, int] = {}
        with Transaction() as keeping:
            for nomination in self._in_turn(nominations, self._seniority):
                can_start -= bool(nomination.allocation or nomination.is_draft)
                queue, contended, may_keep = nomination.queue, len(nominations) > 1, can_start > 0
                if nomination.is_draft:
                    searches[queue.root] = searches.get(queue.root, 0) + 1
                    if searches[queue.root] > _SEARCHES_A_CYCLE and not kept:
                        self._queues.postponed[queue] = None
                        continue
                    self._queues.postponed.pop(queue, None)
                    with _without(kept):
                        nomination = self._attempts.nominate(nomination.workload)
                    contended, may_keep = bool(kept) or self._is_gated(nomination.workload), may_keep and queue.strict
                if nomination.allocation:
                    self._serve_around(kept, nomination, contended)
                    continue
                if may_keep and (allocation := nomination.kept_while_blocked()):
                    kept.append(allocation)
                    keeping.add(allocation)
                self._pass_over(nomination.attempt.eq_class)

    def _seniority(self, nomination: Nomination) -> tuple[float, ...]:
        workload = nomination.workload
        return -workload.priority, self._plugins.sort.due(workload), workload.spec.created, workload.arrival

    def _serve_around(self, kept: list[Allocation], nomination: Nomination, contended: bool) -> None:
        """Under a Policy, what blocked heads keep does not stop a workload that is within its own queue's quota."""
        waived = kept if nomination.queue.policy and not nomination.assignment.borrowing else []
        if not contended:
            self._commit(nomination)
            return
        with _without(waived):
            if confirmed := self._confirm(nomination, quota_kept=bool(kept) and not waived):
                self._commit(confirmed)

    def _confirm(self, nomination: Nomination, quota_kept: bool) -> Nomination | None:
        """The nomination, or a new one, if the earlier heads of this cycle have left the workload a way to start."""
        workload, queue, eq_class = nomination.workload, nomination.queue, nomination.attempt.eq_class
        if self._is_gated(workload) or not self._attempts.still_permitted(nomination):
            self._queues.activate(queue)
            return None
        still_fits = self._attempts.still_fits(nomination)
        # Even where it still fits, the earlier heads may have used up what the limits on capacity leave over.
        if still_fits and not self._plugins.limits.in_force():
            return nomination
        if still_fits or (not nomination.victims and queue.fits(nomination.assignment.quota)):
            retry = self._attempts.nominate(workload)
            if retry.allocation:
                return retry
            if not quota_kept:
                self._pass_over(eq_class)
                return None
        # Its nodes may have been lost to another cohort tree, whose admissions do not activate this one.
        more_flavors = eq_class.scan.skip(nomination.assignment.passed, quota_kept and not queue.strict)
        if more_flavors or self._queues.any_tree_changed:
            self._queues.activate(queue)
        return None

    def _is_gated(self, workload: WorkloadInfo) -> bool:
        """Whether an earlier turn of this cycle may have closed a gate to the workload."""
        return bool(self._plugins.blocks_all()) or workload in self._store.to_recheck

    def _commit(self, nomination: Nomination) -> None:
        nomination.attempt.eq_class.scan.reset()
        for plugin in self._plugins.having[Plugin.committing]:
            plugin.committing(nomination)
        if nomination.must_wait:
            self._lifecycle.preempt(nomination)
        else:
            self._lifecycle.admit(nomination)

    def _pass_over(self, eq_class: EquivalenceClass) -> None:
        """A StrictFIFO head stays in the way. Any other becomes inadmissible, with all of its class."""
        if eq_class.queue.strict:
            eq_class.scan.reset()
        else:
            self._inadmissible.add(eq_class)
            self._queues.activate(eq_class.queue)


def _without(allocations: list[Allocation]) -> Transaction:
    trial = Transaction()
    for allocation in allocations:
        trial.remove(allocation)
    return trial
