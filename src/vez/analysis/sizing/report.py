"""Gathers the verdict of `vez advise`, its evidence and its assumptions into one report."""

from msgspec import Struct

from vez.analysis.objectives import Judgement
from vez.analysis.sizing import commands, findings, validation, verdict
from vez.analysis.sizing.baseline import IDLE_BELOW, MONTH_H
from vez.analysis.sizing.layouts import UniformLayout
from vez.analysis.sizing.scenario import IDLE_GRACE
from vez.analysis.sizing.search import SizingSearch
from vez.analysis.sizing.serving import ServiceComparison, ServingSummary


class FlavorSummary(Struct):
    """One flavor of today's fleet, or one that could be bought."""

    name: str
    nodes: int
    gpus_per_node: int
    gpu_price: float | None
    speed: float


class SizingReport(Struct, kw_only=True):
    """The JSON of `vez advise`."""

    verdict: verdict.SizingVerdict
    waiting: findings.WaitingBreakdown | None
    recorded_reasons: dict[str, float]
    options: list[findings.OptionOutcome]
    turns: findings.OptionOutcome
    """The last option, if every job were marked interruptible too."""
    request: findings.NodeRequest | None
    objectives: list[Judgement]
    """How each class of job does under today's policy, and each measured service as it runs today."""
    serving: list[ServiceComparison]
    match: validation.ReplayMatch | None
    """None if the input records no waits."""
    flavors: list[FlavorSummary]
    days: float
    replays: int
    finished: bool
    """Whether every search finished within the time limit."""
    assumptions: list[str]
    warnings: list[str]


def build(
    search: SizingSearch, given: commands.UserArguments, served: ServingSummary, warnings: list[str]
) -> SizingReport:
    baseline, options = search.baseline, [findings.outcome(search, *each) for each in search.options.items()]
    turns = findings.outcome(search, "turns", search.turns)
    for option, unsized in zip([*options, turns], [*search.options.values(), search.turns], strict=True):
        for need in option.fewest:
            for nodes in (count for count in (need.nodes, need.missed_at) if count is not None):
                scenario = search.sized(unsized, need.flavor, nodes)
                name = f"{option.same_as or option.name}-{need.flavor}-{nodes}"
                need.confirm += filter(None, [commands.command(baseline, given, scenario, name)])
    today = search.results.get(search.today)
    of_jobs = [found for each in baseline.classes for found in each.judge(today.job_times if today else [])]
    prices, speeds = baseline.prices, baseline.speeds
    return SizingReport(
        verdict=verdict.decide(search),
        waiting=findings.waiting(search),
        recorded_reasons=baseline.facts.reasons,
        options=options,
        turns=turns,
        request=findings.request(search),
        objectives=[*of_jobs, *served.today],
        serving=served.services,
        match=validation.compare(baseline, today.job_times) if today else None,
        flavors=[
            FlavorSummary(name, fleet.nodes, fleet.gpus_per_node, prices.get(name), speeds.get(name, 1))
            for name, fleet in baseline.flavors.items()
        ],
        days=baseline.days,
        replays=len(search.results),
        finished=not search.wanted(),
        assumptions=_assumptions(search),
        warnings=warnings,
    )


def _assumptions(search: SizingSearch) -> list[str]:
    baseline, searched, more_percent = search.baseline, not search.objections, findings.more_demand_percent(search)
    layout, facts = baseline.layout, baseline.facts
    equal = isinstance(layout, UniformLayout)
    flavors, footprint = len(baseline.flavors), baseline.serving_gpus
    deferred, weekly = any(job.not_before for job in baseline.batch), searched and baseline.separate_weeks
    said = {
        "Every figure is simulated. Jobs arrive as they did whatever the waits, and nodes never fail.": 1,
        "Waits do not always fall as nodes are added. Each count was replayed, and so was the one that missed; "
        "counts further away may differ.": searched,
        "With turns, every job but the services saves its work when told to stop, and loses only --restart.": searched,
        "A new node goes to the team with the most work a node.": isinstance(layout, UniformLayout) and layout.owned,
        "Quotas follow the number of nodes. With pooled quotas, any job may run on any flavor.": not equal,
        "One flavor changes at a time, and the others stay as they are today.": flavors > 1,
        "Flavors are compared by GPUs, since not all have a price.": flavors > max(1, len(baseline.prices)),
        f"Costs are the GPUs' price for {MONTH_H} hours a month, in the currency of that price.": baseline.prices,
        "No price was given, so nothing is costed. --gpu-price gives one.": not baseline.prices,
        f"Busy time is known for {len(facts.busy):,} jobs. The {len(baseline.idle):,} that were busy for less than "
        f"{IDLE_BELOW:.0%} of their time are idle, and reclaiming leaves each its busy time and "
        f"{IDLE_GRACE // 60} minutes.": facts.busy,
        "Busy time is unknown, so some of the shortage may be idle allocations. "
        "--history with --prometheus tells them apart.": not facts.busy,
        "A trace does not say which jobs serve, so all of them count as batch jobs.": not facts.knows_services,
        "Services run as they were recorded, and pods outside the queues hold their average GPUs.": footprint,
        "The wait for a job's own earliest start is not counted, though vez simulate counts it.": deferred,
        f"Jobs with a pod larger than any node are left out: {len(baseline.oversized):,}.": baseline.oversized,
        "Each week is replayed alone, from the jobs that would still run at its start had none waited.": weekly,
        f"For 20% more demand, every fifth job comes twice. That adds {more_percent:.0f}% to the GPU-hours.": searched,
    }
    offered = {name: fleet.gpus_per_node for name, fleet in baseline.flavors.items() if not fleet.nodes}
    return [
        *baseline.notes,
        *(text for text, holds in said.items() if holds),
        *(f"The fleet has no {name}. Its nodes would have {gpus} GPUs." for name, gpus in offered.items()),
        *(f"Reading the jobs: {note}." for note in baseline.trace.notes),
        *(f"Left out of the trace: {rows}." for rows in baseline.trace.skipped),
    ]
