"""Lays out the figures of replays as tables, for both the terminal and the HTML report."""

from collections import Counter
from collections.abc import Callable, Mapping
from itertools import starmap
from typing import NamedTuple

from vez.api.wording import count
from vez.io.reports.tables import Table, amount, hours, percent
from vez.io.traces import Trace
from vez.simulation.replay.figures import EARLY, ScheduleFigures, WaitFigures
from vez.simulation.replay.player import ReplayConditions

_MAX_ROWS = 40
_WAIT_COLUMNS = ["Jobs", "Mean", "Median", "p95", "Longest"]


class TableRow(NamedTuple):
    """One figure as a row: its label, how to read it from a replay's figures, and how to write it."""

    name: str
    read: Callable[[ScheduleFigures], float | None]
    show: Callable[[float | None], str]

    def of(self, figures: ScheduleFigures) -> str:
        return self.show(self.read(figures))


CRITICAL_WAIT = TableRow("Critical wait", lambda f: f.critical_wait_h, hours)
MEAN_WAIT = TableRow("Mean wait", lambda f: f.mean_wait_h, hours)
WORST_TEAM_WAIT = TableRow("Worst team's wait", lambda f: f.worst_team_wait_h, hours)
STRANDED = TableRow("Stranded GPU-hours", lambda f: f.stranded_gpu_hours, amount)
LOST = TableRow("GPU time lost", lambda f: f.lost_percent, percent)
LONGEST_WAIT = TableRow("Longest wait", lambda f: f.max_wait_h, hours)
MISSED = TableRow("Missed deadlines", lambda f: f.missed_deadlines if f.deadlines else None, amount)
_ALWAYS = [
    TableRow("Jobs finished", lambda f: f.finished, amount),
    CRITICAL_WAIT,
    MEAN_WAIT,
    TableRow("p95 wait", lambda f: f.wait.p95_h if f.wait else None, hours),
    LONGEST_WAIT,
    WORST_TEAM_WAIT,
    TableRow("Mean completion time", lambda f: f.mean_completion_h, hours),
    TableRow("GPUs allocated", lambda f: f.allocation_percent, percent),
    TableRow("  while jobs wait", lambda f: f.allocation_while_waiting_percent, percent),
    STRANDED,
    TableRow("Evictions", lambda f: f.evictions, amount),
    TableRow(f"  within {EARLY // 60} min of a start", lambda f: f.early_evictions, amount),
    TableRow("GPU-hours lost", lambda f: f.lost_gpu_hours, amount),
    LOST,
]
_UNPLACED = TableRow("Jobs that never ran", lambda f: len(f.unplaced), amount)
_OVERHEAD = TableRow("GPU-hours starting and stopping", lambda f: f.overhead_gpu_hours, amount)
_DEADLINES = TableRow("Jobs with a deadline", lambda f: f.deadlines, amount)


def summary(results: Mapping[str, ScheduleFigures]) -> Table:
    """The main figures, with a column for each replay."""
    every = results.values()
    measures = [*_ALWAYS, *(each for each in (_OVERHEAD, _UNPLACED) if any(map(each.read, every)))]
    if any(figures.deadlines for figures in every):
        measures += [_DEADLINES, MISSED]
    return Table("Summary", ["", *results], [[each.name, *map(each.of, every)] for each in measures])


def never_ran(results: Mapping[str, ScheduleFigures]) -> list[str]:
    """A warning for each replay in which some jobs never ran. Its waits leave those out, and so look too good."""
    return [
        f"{name}: {count(len(figures.unplaced), 'job')} never ran, which its waits leave out. "
        f"The first is {figures.unplaced[0].job}: {figures.unplaced[0].reason}"
        for name, figures in results.items()
        if figures.unplaced
    ]


def details(figures: ScheduleFigures) -> list[Table]:
    teams = [
        [*_row(team, figures.wait_by_team[team]), amount(share.gpu_hours), percent(share.percent)]
        for team, share in sorted(figures.shares.items(), key=lambda each: -each[1].gpu_hours)
        if team in figures.wait_by_team
    ]
    tables = [
        Table("Wait by priority", ["Priority", *_WAIT_COLUMNS], [*starmap(_row, figures.wait_by_priority.items())]),
        Table("Wait by size", ["GPUs", *_WAIT_COLUMNS], [*starmap(_row, figures.wait_by_size.items())]),
        Table("Wait and share by team", ["Team", *_WAIT_COLUMNS, "GPU-hours", "Share"], teams),
        unplaced(figures),
    ]
    return [table.cut(_MAX_ROWS) for table in tables if table.rows]


def unplaced(figures: ScheduleFigures) -> Table:
    counts = Counter(each.reason for each in figures.unplaced)
    first = {each.reason: each.job for each in reversed(figures.unplaced)}
    rows = [[reason, amount(count), first[reason]] for reason, count in counts.most_common()]
    return Table("Jobs that never ran, and are in no other figure", ["Why", "Jobs", "First"], rows)


def describe_trace(trace: Trace) -> str:
    name = f"SYNTHETIC trace ({trace.name})" if trace.synthetic else trace.name
    days = (trace.jobs[-1].submit - trace.jobs[0].submit) / 86400
    left_out = f", {count(sum(each.rows for each in trace.skipped), 'row')} left out" if trace.skipped else ""
    return f"{name}: {count(len(trace.jobs), 'job')} of {count(len(trace.teams), 'team')} in {days:.1f} days{left_out}"


def describe_fleet(gpus: Mapping[str, int], conditions: ReplayConditions) -> str:
    times = {
        "checkpoint every": conditions.checkpoint,
        "restart": conditions.restart,
        "start-up": conditions.startup,
        "termination": conditions.termination,
    }
    parts = [f"{name} {hours(seconds / 3600)}" for name, seconds in times.items() if seconds]
    parts += ["no checkpoints"] * (not conditions.checkpoint) + ["priorities ignored"] * (not conditions.priorities)
    parts += [f"{100 * conditions.interruptible:g}% of the jobs interruptible"] * bool(conditions.interruptible)
    return f"Simulated on {count(len(gpus), 'node')} with {count(sum(gpus.values()), 'GPU')}; {', '.join(parts)}"


def _row(name: str, waits: WaitFigures) -> list[str]:
    return [name, amount(waits.jobs), *map(hours, (waits.mean_h, waits.median_h, waits.p95_h, waits.max_h))]
