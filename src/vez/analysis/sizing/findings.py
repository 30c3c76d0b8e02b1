"""Draws figures from the replays of a search. The structs here are part of the JSON of `vez advise`."""

from typing import Literal

from msgspec import Struct

from vez.analysis.sizing.goals import Figure, Goal
from vez.analysis.sizing.scenario import Scenario, jobs_for
from vez.analysis.sizing.search import NOT_SEARCHED, Cause, Option, SizingSearch

_Status = Literal["met", "missed", "unknown"]


class CauseShare(Struct):
    """The part of today's waiting that one cause explains."""

    cause: Cause
    gpu_hours: float | None
    """None if the input says nothing about this cause. Any waiting that it explains then counts as shortage."""
    percent: float | None


class WaitingBreakdown(Struct):
    """Today's waiting in GPU-hours (each job's GPUs times its wait), divided among its causes."""

    gpu_hours: float
    causes: list[CauseShare]
    main_cause: Cause | None


class TargetStanding(Struct):
    """How one replay did on one goal. Times are in seconds, and shares are between 0 and 1."""

    name: str
    owner: str
    figure: Figure
    goal: float
    value: float | None
    status: _Status


class WeeklyNodes(Struct):
    """The fewest nodes for one week alone. Unless `settled`, the two counts may be None or more than one apart."""

    nodes: int | None
    missed_at: int | None
    settled: bool


class NodesNeeded(Struct, kw_only=True):
    """The fewest nodes of one flavor that meet the goals, with the other flavors as they are today."""

    flavor: str
    nodes: int | None
    """A replay met the goals with this many nodes."""
    missed_at: int | None
    """A replay missed the goals with this many nodes."""
    settled: bool
    """Whether the search finished."""
    more_gpus: int | None
    monthly_cost: float | None
    """The cost of the difference from today's nodes."""
    weeks: list[WeeklyNodes]
    confirm: list[str]
    """The `vez simulate` commands that reproduce both counts."""


class OptionOutcome(Struct, kw_only=True):
    """How one way of running the queues does. All fields but `fewest` are for today's fleet."""

    name: Option
    same_as: Option | None
    """An earlier option that comes to the same scenario, if there is one."""
    met: bool | None
    targets: list[TargetStanding]
    never_ran: int | None
    waiting_gpu_hours: float | None
    fewest: list[NodesNeeded]


class NodeRequest(Struct, kw_only=True):
    """How today's policy does with the extra nodes of --add-nodes."""

    flavor: str
    nodes: int
    gpus: int
    monthly_cost: float | None
    met: bool
    targets: list[TargetStanding]
    never_ran: int
    waiting_gpu_hours: float


def waiting(search: SizingSearch) -> WaitingBreakdown | None:
    """Remove the causes one after another, and credit each with the waiting that disappears.

    For example, if 100 GPU-hours of waiting fall to 70 with pooled quotas, quota explains 30. A step that adds waiting
    is credited with none, and what is left at the end is true shortage.
    """
    baseline, results = search.baseline, search.results
    if not all(each in results for each in (search.today, *search.without_cause.values())):
        return None
    total = left = results[search.today].waiting_gpu_hours
    parts: dict[Cause, float | None] = {}
    for cause, scenario in search.without_cause.items():
        after = min(left, results[scenario].waiting_gpu_hours)
        parts[cause], left = left - after, after
    parts["shortage"] = left
    if not baseline.facts.busy:
        parts["idle"] = None
    if not baseline.facts.knows_services:
        parts["serving"] = None
    percents = {cause: 100 * part / total for cause, part in parts.items() if total and part is not None}
    causes = [CauseShare(cause, part, percents.get(cause)) for cause, part in parts.items()]
    return WaitingBreakdown(total, causes, max(parts, key=lambda cause: parts[cause] or 0) if total else None)


def outcome(search: SizingSearch, name: Option, scenario: Scenario) -> OptionOutcome:
    first = next((other for other, its in search.options.items() if its == scenario), name)
    result = search.results.get(scenario)
    searched = search.today in search.results and not search.objections
    return OptionOutcome(
        name=name,
        same_as=None if first == name else first,
        met=result.met if result else None,
        targets=standings(search, scenario),
        never_ran=result.never_ran if result else None,
        waiting_gpu_hours=result.waiting_gpu_hours if result else None,
        fewest=[need(search, scenario, flavor) for flavor in search.baseline.flavors if searched],
    )


def request(search: SizingSearch) -> NodeRequest | None:
    baseline, scenario = search.baseline, search.requested
    if not (scenario and (result := search.results.get(scenario))):
        return None
    return NodeRequest(
        flavor=scenario.flavor,
        nodes=scenario.added,
        gpus=baseline.gpus(scenario.flavor, scenario.added),
        monthly_cost=baseline.monthly_cost(scenario.flavor, scenario.added),
        met=result.met,
        targets=standings(search, scenario),
        never_ran=result.never_ran,
        waiting_gpu_hours=result.waiting_gpu_hours,
    )


def standings(search: SizingSearch, scenario: Scenario) -> list[TargetStanding]:
    goals, result = search.baseline.goals, search.results.get(scenario)
    values = result.values if result and result.values else [None] * len(goals)
    return [_standing(goal, value) for goal, value in zip(goals, values, strict=True)]


def _standing(goal: Goal, value: float | None) -> TargetStanding:
    status: _Status = "unknown" if value is None else "met" if goal.allows(value) else "missed"
    return TargetStanding(goal.name, goal.owner, goal.figure, goal.limit, value, status)


def need(search: SizingSearch, scenario: Scenario, flavor: str) -> NodesNeeded:
    baseline = search.baseline
    found, owned = search.fewest(scenario, flavor), baseline.flavors[flavor]
    added = None if found.met is None else found.met - owned.nodes
    weeks = [
        search.fewest(scenario._replace(week=week), flavor) for week in baseline.separate_weeks if not scenario.turns
    ]
    return NodesNeeded(
        flavor=flavor,
        nodes=found.met,
        missed_at=found.missed,
        settled=found.next is None,
        more_gpus=None if added is None else added * owned.gpus_per_node,
        monthly_cost=None if added is None else baseline.monthly_cost(flavor, added),
        weeks=[WeeklyNodes(each.met, each.missed, each.next is None and each != NOT_SEARCHED) for each in weeks],
        confirm=[],
    )


def more_demand_percent(search: SizingSearch) -> float:
    """By what percentage the GPU-hours grow in the scenario with more demand."""
    plain, more = (jobs_for(search.baseline, Scenario(more=more))[1] for more in (False, True))
    before, after = (sum(job.gpus * job.duration for job in jobs) for jobs in (plain, more))
    return 100 * (after / before - 1) if before else 0
