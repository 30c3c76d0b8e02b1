"""Puts a `SizingReport` into sentences and tables, for both the terminal and the HTML page."""

from dataclasses import replace

from vez.analysis.objectives import table as judgements
from vez.analysis.sizing.findings import NodeRequest, NodesNeeded, OptionOutcome, TargetStanding, WaitingBreakdown
from vez.analysis.sizing.report import SizingReport
from vez.analysis.sizing.search import Cause, Option
from vez.analysis.sizing.serving import ServiceComparison
from vez.analysis.sizing.verdict import describe
from vez.api.wording import count
from vez.io.reports.tables import UNKNOWN, Table, amount, figure, hours, percent

_GOALS_NAMED = 4
CAUSES: dict[Cause, tuple[str, str]] = {
    "quota": ("Quota", "GPUs were free, but in another team's quota or in none."),
    "fragmentation": ("Fragmentation", "GPUs were free, but in pieces too small for the pods that waited."),
    "idle": ("Idle allocations", "Jobs held GPUs and hardly used them."),
    "serving": ("Serving footprint", "Services, and pods outside the queues, held the GPUs."),
    "order": ("Order", "Jobs went in a poor order, as when small ones keep passing a large one. The Policy's part."),
    "shortage": ("True shortage", "What is left without all of those: more work came at once than the fleet can do."),
}
OPTIONS: dict[Option, tuple[str, str]] = {
    "today": ("Today's policy", "The queues as they are."),
    "pooled": ("Pooled quotas", "One queue over all nodes, in which the team that has used least goes first."),
    "policy": ("The Policy", "Pooled, with vez's Policy: it holds nodes for large jobs, and fills the gaps."),
    "reclaim": ("Reclaiming idle", "Pooled, with the Policy, and idle allocations are taken back."),
    "turns": ("With turns", "As the last, and every job saves its work when told to stop and is marked interruptible."),
}


def causes(waiting: WaitingBreakdown) -> Table:
    if not waiting.gpu_hours:
        return Table("Why the queue grew", [], [], "No job waited in the replay of today's policy.")
    rows = [[CAUSES[each.cause][0], amount(each.gpu_hours), percent(each.percent)] for each in waiting.causes]
    rows.append(["All waiting", amount(waiting.gpu_hours), percent(100)])
    note = "Causes are taken away in this order, and each gets the waiting that goes with it."
    unknown = " A dash is unknown, and counts as shortage." * any(each.gpu_hours is None for each in waiting.causes)
    return Table("Why the queue grew", ["Cause", "Waiting GPU-hours", "Share"], rows, note + unknown)


def summary(report: SizingReport) -> list[str]:
    """The sentences below the verdict's headline."""
    said = [*report.verdict.reasons, *_of_the_request(report), *_of_turns(report)]
    if report.waiting and (main := report.waiting.main_cause):
        share = next(each.percent for each in report.waiting.causes if each.cause == main)
        what = "the waiting that the targets allow" if report.options[0].met else "today's waiting"
        said.append(f"The largest cause of {what} is {CAUSES[main][0].lower()}, with {percent(share)}.")
    goals = "; ".join(f"{each.name}, {_value(each, each.goal)}" for each in report.options[0].targets[:_GOALS_NAMED])
    more = ", and others" * (len(report.options[0].targets) > _GOALS_NAMED)
    return [*said, f"The targets: {goals}{more}.", *map(serving_advice, report.serving), trust(report)]


def _of_turns(report: SizingReport) -> list[str]:
    """What marking the jobs would save, in the flavor where that is most."""
    pairs = zip(report.options[-1].fewest, report.turns.fewest, strict=True)
    savings = [
        (plain.more_gpus - marked.more_gpus, plain.nodes, marked.nodes)
        for plain, marked in pairs
        if plain.settled and marked.settled and plain.more_gpus is not None and marked.more_gpus is not None
    ]
    if not savings:
        return []
    gpus, before, after = max(savings, key=lambda each: each[0])
    if gpus <= 0:
        return ["Marking the jobs interruptible would save no GPUs."]
    return [
        f"Marking every job interruptible would save {count(gpus, 'GPU')}: "
        f"under the Policy, {count(after or 0, 'node')} would meet the targets in place of {amount(before)}."
    ]


def _of_the_request(report: SizingReport) -> list[str]:
    if not (asked := report.request) or report.verdict.action == "none":
        return []
    today = report.options[0]
    outcome = f"{'still ' * (asked.met == today.met)}{'meet' if asked.met else 'miss'}"
    return [
        f"The request is for {describe(asked)}. "
        f"With it today's policy would {outcome} the targets, and the waiting would go from "
        f"{amount(today.waiting_gpu_hours)} to {amount(asked.waiting_gpu_hours)} GPU-hours."
    ]


def reasons(report: SizingReport) -> Table:
    ordered = sorted(report.recorded_reasons.items(), key=lambda each: -each[1])
    rows = [[reason, amount(gpu_hours)] for reason, gpu_hours in ordered]
    note = "A queue says that quota is in use whether or not GPUs are free elsewhere."
    return Table("The reasons that the queue gave at the time", ["Reason", "Waiting GPU-hours"], rows, note)


def distinct(report: SizingReport) -> list[OptionOutcome]:
    """The options that are not the same as an earlier one."""
    return [each for each in report.options if not each.same_as] + [report.turns] * (report.turns.met is not None)


def targets(report: SizingReport) -> Table:
    options: list[OptionOutcome | NodeRequest] = [*distinct(report), *filter(None, [report.request])]
    rows = [
        [_named(goal), _value(goal, goal.goal), *(_standing(each.targets[at]) for each in options)]
        for at, goal in enumerate(options[0].targets)
    ]
    if any(each.never_ran for each in options):
        rows.append(["Jobs that never run", "0", *(amount(each.never_ran) for each in options)])
    rows.append(["All targets", "", *({True: "met", False: "missed", None: UNKNOWN}[each.met] for each in options)])
    same = [
        f"{OPTIONS[each.name][0]}: the same as {OPTIONS[each.same_as][0].lower()}."
        for each in report.options
        if each.same_as
    ]
    header = ["Target", "Goal", *(OPTIONS[each.name][0] for each in distinct(report))]
    header += [f"Today's, +{report.request.gpus:,} GPUs"] if report.request else []
    return Table("The targets on today's fleet", header, rows, " ".join(same))


def objectives(report: SizingReport) -> Table | None:
    if not report.objectives:
        return None
    note = "Quality and cost per result of jobs are measured by vez cost."
    return replace(judgements(report.objectives), title="The objectives today", note=note)


def needs(report: SizingReport) -> list[tuple[str, NodesNeeded]]:
    several = len(report.flavors) > 1
    return [
        (OPTIONS[option.name][0] + f", {need.flavor}" * several, need)
        for option in distinct(report)
        for need in option.fewest
    ]


def fewest(report: SizingReport) -> Table:
    owned = {each.name: each.nodes for each in report.flavors}
    rows = [
        [
            name,
            amount(owned[need.flavor]),
            _count(need),
            amount(need.missed_at),
            _signed(need.more_gpus),
            _signed(need.monthly_cost),
            _weeks(need),
        ]
        for name, need in needs(report)
    ]
    header = ["Option", "Nodes today", "Met with", "Missed with", "GPUs", "Cost a month", "A week needs"]
    note = "GPUs and cost are the difference from today."
    if any(need.weeks for _, need in needs(report)):
        note += " The last column runs from the quietest week to the busiest."
    else:
        header, rows = header[:-1], [row[:-1] for row in rows]
    note += " Time ran out before every search was finished; --max-time gives more." * (not report.finished)
    return Table("The fewest nodes that meet the targets", header, rows, note)


def match(report: SizingReport) -> Table | None:
    if not (found := report.match):
        return None
    sides = found.recorded, found.replayed
    rows = [
        ["Mean wait", *(hours(each.mean_h) for each in sides)],
        ["95% wait at most", *(hours(each.p95_h) for each in sides)],
        ["Longest wait", *(hours(each.max_h) for each in sides)],
        ["Jobs that waited over 5 min", *(percent(each.waited_percent) for each in sides)],
    ]
    return Table("The replay against the record", ["Until the first start", "Recorded", "Replayed"], rows)


def trust(report: SizingReport) -> str:
    """One sentence on how close the replay of today's policy is to the recorded waits."""
    if not (found := report.match):
        why = "time ran out" if report.options[0].met is None else "no job has both its arrival and its start on record"
        return f"The replay was not checked against real waits, since {why}."
    how = "is close to" if found.close else "is far from"
    return (
        f"The replay of today's policy {how} the record: a mean wait of {hours(found.replayed.mean_h)} "
        f"against {hours(found.recorded.mean_h)}, over {count(found.jobs, 'job')}."
    )


def flavors(report: SizingReport) -> Table:
    rows = [
        [each.name, amount(each.nodes), amount(each.gpus_per_node), figure(each.gpu_price), figure(each.speed)]
        for each in report.flavors
    ]
    return Table("The fleet", ["Flavor", "Nodes", "GPUs a node", "Price of a GPU-hour", "Speed"], rows)


def ways(serving: ServiceComparison) -> Table:
    rows = [
        [
            each.name,
            each.model,
            each.flavor or UNKNOWN,
            percent(None if each.quality is None else 100 * each.quality),
            amount(each.replicas),
            figure(each.gpus),
            amount(each.monthly_cost),
            figure(each.cost_per_1000_verified),
            f"missed: {each.misses}" if each.misses else "met",
        ]
        for each in serving.ways
    ]
    header = ["Result", "Model", "Flavor", "Quality", "Replicas", "GPUs", "Cost a month", "Per 1,000", "Targets"]
    note = "Estimates from measurements. The first row is taken to be what runs today."
    return Table(f"Serving {serving.service}", header, rows, " ".join([note, *serving.doubts]))


def serving_advice(serving: ServiceComparison) -> str:
    best = next((each for each in serving.ways if each.name == serving.cheapest), None)
    if not best:
        priceless = any(not each.misses for each in serving.ways)
        why = "the results have no GPUs or prices to compare by" if priceless else "no result meets its targets"
        return f"Serving {serving.service}: {why}."
    way = best.model + (f" on {best.flavor}" if best.flavor else "")
    said = f"keep {way}" if best is serving.ways[0] else f"{way} is the cheapest that meets the targets"
    if best.replicas is None:
        return f"Serving {serving.service}: {said}. --peak gives the replicas needed."
    said += f". A peak of {figure(serving.peak)} requests a second needs {count(best.replicas, 'replica')}"
    gains = [f"saves {amount(serving.monthly_saving)} a month"] * ((serving.monthly_saving or 0) > 0)
    gains += [f"frees {figure(serving.gpus_freed)} GPUs"] * ((serving.gpus_freed or 0) > 0)
    return f"Serving {serving.service}: {said}{', which ' * bool(gains)}{' and '.join(gains)} (an estimate)."


def commands(report: SizingReport) -> list[str]:
    """The commands that reproduce each node count, as lines for a shell."""
    lines, unwritten = [], []
    for name, need in needs(report):
        counts = {"met": need.nodes, "missed": need.missed_at}
        said = [f"{word} with {nodes:,}" for word, nodes in counts.items() if nodes is not None]
        if len(need.confirm) < len(said):
            unwritten.append(name)
        elif said:
            lines += [f"# {name}: {', '.join(said)}", *need.confirm]
    if unwritten:
        lines.append(f"# {'; '.join(unwritten)}: --save-replays FOLDER writes the files that these need")
    return lines


def _named(goal: TargetStanding) -> str:
    return f"{goal.name} ({goal.owner})" if goal.owner else goal.name


def _value(goal: TargetStanding, value: float) -> str:
    if goal.figure == "deadlines_met":
        return percent(100 * value)
    return f"{value / 3600:.2f} h" if 3570 <= value < 36000 else hours(value / 3600)


def _standing(goal: TargetStanding) -> str:
    return UNKNOWN if goal.value is None else f"{_value(goal, goal.value)}, {goal.status}"


def _count(need: NodesNeeded) -> str:
    if need.nodes is None:
        return "none" if need.settled else "not found yet"
    return f"{need.nodes:,}" if need.settled else f"{need.nodes:,} or fewer"


def _signed(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:+,.0f}" if value else "0"


def _weeks(need: NodesNeeded) -> str:
    counts = [each.nodes for each in need.weeks if each.nodes is not None]
    if not counts:
        return UNKNOWN
    span = f"{min(counts):,}" if len(set(counts)) == 1 else f"{min(counts):,} to {max(counts):,}"
    if len(counts) < len(need.weeks):
        return f"{span} in {len(counts)} of {len(need.weeks)} weeks"
    return span if all(each.settled for each in need.weeks) else f"about {span}"
