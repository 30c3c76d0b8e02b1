"""One head's try to start: the nominator's answer, with the plugins' limits and vetoes applied."""

from dataclasses import replace
from functools import partial

from vez.engine.admission.nomination import Attempt, Nomination
from vez.engine.cache.stopping import departures
from vez.engine.cache.transaction import Transaction
from vez.engine.cache.workload import WorkloadInfo
from vez.engine.framework import Plugin, Proceed, VictimPolicy
from vez.engine.preemption.search import VictimRules, Victims, VictimSearch
from vez.engine.scheduler.context import SchedulerContext, names_workload_on_error
from vez.engine.types.states import State


class Attempts:
    def __init__(self, context: SchedulerContext) -> None:
        self._plugins = context.plugins
        self._pending = context.pending
        self._nominator = context.nominator
        self._stopping = context.cache.allocations.stopping
        self._through_plugins: Proceed = self._within_limits
        for plugin in reversed(self._plugins.having[Plugin.nominate]):
            self._through_plugins = partial(plugin.nominate, proceed=self._through_plugins)

    @names_workload_on_error
    def nominate(self, workload: WorkloadInfo, claimant: bool = False, among: Victims | None = None) -> Nomination:
        """With `among`, the victims are chosen from those alone, whatever the ClusterQueue's policy allows."""
        orders = (each.victim_order(workload) for each in self._plugins.having[VictimPolicy.victim_order])
        rules = VictimRules(self._spares, next(filter(None, orders), None), only=among)
        view = self._plugins.limits.against(workload)
        return self._through_plugins(Attempt(workload, self._pending.class_of(workload), view, rules, claimant))

    @names_workload_on_error
    def draft(self, workload: WorkloadInfo) -> Nomination:
        """A nomination without victims, which is enough to tell when the workload's turn is."""
        attempt = Attempt(workload, self._pending.class_of(workload), self._plugins.limits.against(workload))
        return replace(self._within_limits(attempt), is_draft=True)

    def still_fits(self, nomination: Nomination) -> bool:
        """Whether a nomination holds after the turns of other heads."""
        if not nomination.victims:
            return nomination.fits()
        if any(victim.state is not State.ADMITTED for victim in nomination.victims):
            return False
        assert nomination.allocation
        with self._stopping.gone(nomination.queue), Transaction() as trial:
            trial.place(departures(each.node for each in nomination.allocation.nodes))
            trial.remove_all(nomination.victims)
            return nomination.fits()

    def still_permitted(self, nomination: Nomination) -> bool:
        return not nomination.victims or all(each.still_permits(nomination) for each in self._plugins.victim_policies)

    def _spares(self, search: VictimSearch, candidate: WorkloadInfo) -> bool:
        for policy in self._plugins.having[VictimPolicy.spares]:  # noqa: SIM110 (a generator doubles the cost)
            if policy.spares(search, candidate):
                return True
        return False

    def _within_limits(self, attempt: Attempt) -> Nomination:
        with Transaction() as trial:
            if attempt.view:
                self._plugins.limits.keep_quota(trial, attempt.view)
            nomination = self._as_if_evicted_had_left(attempt)
            if nomination.victims:
                reclaims = self._reclaims(nomination)
                if not all(each.permits(nomination, reclaims) for each in self._plugins.victim_policies):
                    return self._nominator.nominate(attempt.without_evicting())
            return nomination

    def _as_if_evicted_had_left(self, attempt: Attempt) -> Nomination:
        """Count those who are being evicted as gone, so that nobody is evicted for room that is coming anyway."""
        if not (self._stopping.workloads and attempt.victim_rules):
            return self._nominator.nominate(attempt)
        with self._stopping.gone(attempt.eq_class.queue):
            nomination = self._nominator.nominate(attempt)
        if nomination.allocation and not nomination.victims and not nomination.fits():
            at_once = self._nominator.nominate(attempt.without_evicting())
            if at_once.allocation or not attempt.claimant:
                return at_once
            nomination.deferred = True
        return nomination

    def _reclaims(self, nomination: Nomination) -> bool:
        """Whether the preemptor ends up within the quota of a queue or cohort that one of its victims is outside of."""
        queue, assignment = nomination.queue, nomination.assignment
        others = {victim.allocation.queue for victim in nomination.victims} - {queue}
        if not others:
            return False
        with self._stopping.gone(queue), Transaction() as trial:
            trial.remove_all(nomination.victims)
            trial.charge(queue, assignment.quota)
            owner = next((node for node in queue.lineage() if not node.borrows_any(assignment.contested)), queue.root)
        return any(owner not in other.lineage() for other in others)
