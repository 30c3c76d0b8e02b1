"""The plugins of every engine. To add one, write its module and list it here under its extension point."""

from vez.api.config import Configuration
from vez.engine.framework import Plugins
from vez.engine.plugins.base import Handle
from vez.engine.plugins.cheap_preemption import CheapPreemptionPolicy
from vez.engine.plugins.deadlines import DeadlineGate
from vez.engine.plugins.estimates import Estimates
from vez.engine.plugins.eviction_cap import EvictionCap
from vez.engine.plugins.gates import BackoffGate, NamespaceGate, ReadinessGate
from vez.engine.plugins.holds.access import HoldAccess
from vez.engine.plugins.holds.calendar import ReservationCalendar
from vez.engine.plugins.holds.expected_ends import ExpectedEnds
from vez.engine.plugins.holds.loans import Loans
from vez.engine.plugins.holds.planner import HoldPlanner
from vez.engine.plugins.lateness import LatenessTracker
from vez.engine.plugins.order import PolicyOrder
from vez.engine.plugins.pauses import Pauses
from vez.engine.plugins.pod_filters import PodFilters
from vez.engine.plugins.priorities import Priorities
from vez.engine.plugins.repeated_evictions import RepeatedEvictions
from vez.engine.plugins.resources import TransformedRequests
from vez.engine.plugins.teams import Teams
from vez.engine.plugins.turns import TurnTaking
from vez.engine.types.spec import Memory


def resource_model(config: Configuration) -> TransformedRequests:
    return TransformedRequests(config.resources)


class Registry:
    """Builds the plugins. Those that the engine's own methods ask about are kept as attributes."""

    def __init__(self, handle: Handle) -> None:
        self.estimates = estimates = Estimates(handle)
        self.teams = teams = Teams(handle)
        self.lateness = lateness = LatenessTracker(handle, estimates)
        self.pauses = pauses = Pauses(handle)
        self.readiness = readiness = ReadinessGate(handle)
        self.cap = cap = EvictionCap(handle, pauses)
        ends = ExpectedEnds(handle, estimates)
        self.calendar = calendar = ReservationCalendar(handle, ends)
        self.access = access = HoldAccess(handle, ends, calendar)
        self.loans = loans = Loans(handle, ends, calendar, pauses)
        self.holds = holds = HoldPlanner(handle, access, ends, lateness, teams, loans)
        cheap = CheapPreemptionPolicy(handle, access, ends, lateness)
        deadlines = DeadlineGate(handle, lateness, teams, holds)
        priorities, filters, backoff = Priorities(handle), PodFilters(handle), BackoffGate(handle)
        order = PolicyOrder(handle, priorities, teams, deadlines)
        bookkeeping = estimates, order, teams, ends, loans

        self.plugins = Plugins(
            sort=order,
            limits=access,
            gates=[
                NamespaceGate(handle),
                backoff,
                deadlines,
                pauses,
                readiness,
            ],
            victim_policies=[
                RepeatedEvictions(handle),
                cheap,
                pauses,
                cap,
            ],
            interrupters=[
                loans,
                TurnTaking(handle, order, teams, lateness, holds.candidates),
            ],
            actions=[
                calendar,
                holds,
            ],
            first=[*bookkeeping, pauses, cap, calendar, access, cheap, holds, filters, priorities, backoff],
        )

    def memory(self, now: float) -> Memory:
        holds = [hold.record() for hold in self.access.holds.values()]
        run_times, progress = dict(self.estimates.run_times), self.estimates.progress()
        return Memory(now, run_times, self.teams.records(), holds, self.loans.records(), progress)

    def recall(self, memory: Memory) -> None:
        self.estimates.recall(memory.durations, memory.progress)
        self.loans.recalled = dict(memory.loans)
        self.teams.recall(memory.teams, memory.at)
        self.holds.recalled = {record.key: record for record in memory.holds}
