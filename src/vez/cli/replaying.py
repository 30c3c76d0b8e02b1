"""What every command that replays a trace is told: which trace, on which fleet, and how jobs behave."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import click

from vez import traces
from vez.api import config as configuration
from vez.api.reservation import Reservation
from vez.cli import options, output
from vez.errors import UserError
from vez.simulator import manifests
from vez.simulator.cluster import MAX_NODES, Cluster
from vez.simulator.presets import Fleet
from vez.simulator.replay import Conditions
from vez.traces import numbers, synthetic, team_nodes, writing


@dataclass(frozen=True)
class Inputs:
    trace: Path | None
    generated: bool
    seed: int | None
    nodes: int | None
    gpus_per_node: int | None
    team_nodes: Path | None
    manifests: tuple[Path, ...]
    config: Path | None
    queues: dict[str, str]
    columns: dict[str, str]
    time_unit: str | None
    duration_unit: str | None
    size_unit: Literal["gpus", "nodes"] | None
    date_order: Literal["dmy", "mdy"] | None
    decimal: Literal[".", ","] | None
    critical_gpus: int | None
    save_trace: Path | None
    deadlines: float | None
    reservations: tuple[Path, ...]
    waits: bool = False
    """Whether to read the waits that the trace records."""
    recorded: traces.Trace | None = None
    """Jobs that come from elsewhere, in place of a trace."""

    def check(self, *targets: Path | None) -> None:
        """Refuse flags that contradict each other, and files to write that cannot be written."""
        if bool(self.trace or self.recorded) == self.generated:
            raise UserError("give either a trace, or --synthetic for a generated one")
        if self.seed is not None and not self.generated:
            raise UserError("--seed is for --synthetic; a replay itself has no randomness")
        if self.deadlines is not None and not self.generated:
            raise UserError("--deadlines is for --synthetic; give your own trace a column named deadline")
        if self.manifests and self.team_nodes:
            raise UserError("the manifests say what each team has; leave out --team-nodes")
        if self.queues and not self.manifests:
            raise UserError("--queue chooses among the LocalQueues of manifests; add -f, or leave it out")
        sources = (self.trace, self.team_nodes, self.config, *self.manifests, *self.reservations)
        output.check_targets((*targets, self.save_trace), sources)

    def configuration(self) -> configuration.Configuration:
        if self.config is None:
            return configuration.Configuration()
        settings = configuration.load(self.config)
        output.warn(configuration.unsupported(settings))
        return settings

    def on_manifests(self) -> tuple[traces.Trace, Cluster]:
        if (self.nodes is None) != (self.gpus_per_node is None):
            raise UserError("give both --nodes and --gpus-per-node, or neither and have Nodes in the manifests")
        fleet = Fleet(self.nodes, self.gpus_per_node) if self.nodes and self.gpus_per_node else None
        cluster, warnings = manifests.load(self.manifests, self.configuration(), fleet)
        output.warn(warnings)
        trace = self.read(len(cluster.gpus), max(cluster.gpus.values()))
        return trace, manifests.with_teams(cluster, trace.teams, self.queues)

    def on_equal_nodes(self) -> tuple[traces.Trace, Fleet, dict[str, int] | None]:
        """The trace, the fleet, and each team's nodes if a file gives them."""
        size = self.gpus_per_node or (synthetic.GPUS_PER_NODE if self.generated else None)
        if size is None or not (self.nodes or self.team_nodes or self.generated):
            raise UserError("describe the fleet with --nodes and --gpus-per-node, or give its manifests with -f")
        trace = self.read(self.nodes or synthetic.NODES, size)
        owned = team_nodes.read(self.team_nodes, trace.teams) if self.team_nodes else None
        nodes = self.nodes or (sum(owned.values()) if owned else synthetic.NODES)
        if nodes > MAX_NODES:
            raise UserError(f"{self.team_nodes}: adds up to {nodes:,} nodes, and a replay has at most {MAX_NODES:,}")
        return trace, Fleet(nodes, size), owned

    def reserve(self, clusters: list[Cluster], trace: traces.Trace) -> list[Cluster]:
        """Each cluster with the Reservations of --reservations beside its own."""
        added, warnings = manifests.load_reservations(self.reservations)
        clusters = [each.reserved([*each.all(Reservation), *added]) for each in clusters]
        warnings += [warning for each in clusters for warning in manifests.idle_reservations(each, trace.jobs)]
        output.warn(dict.fromkeys(warnings))
        return clusters

    def read(self, nodes: int, gpus_per_node: int) -> traces.Trace:
        if self.recorded:
            trace = self.recorded
        elif self.trace:
            hints = traces.Hints(
                gpus_per_node=gpus_per_node,
                columns=self.columns,
                time_unit=self.time_unit,
                duration_unit=self.duration_unit,
                size_unit=self.size_unit,
                date_order=self.date_order,
                decimal=self.decimal,
                waits=self.waits,
            )
            trace = traces.read(self.trace, hints)
        else:
            trace = synthetic.generate(self.seed or 0, nodes, gpus_per_node)
            if self.deadlines:
                trace = synthetic.with_deadlines(trace, self.deadlines, self.seed or 0)
        if self.critical_gpus:
            trace = trace.with_critical(self.critical_gpus)
        trace = replace(trace, name=trace.name.encode(errors="replace").decode())
        output.warn(f"{trace.name}: {note}" for note in trace.notes)
        output.warn(f"{trace.name}: left out {each}" for each in trace.skipped)
        if self.save_trace:
            writing.write_trace(self.save_trace, trace)
        return trace


def as_json(trace: traces.Trace, cluster: Cluster, conditions: Conditions) -> dict[str, Any]:
    """What was replayed, with which every report starts."""
    return {
        "trace": {
            "name": trace.name,
            "synthetic": trace.synthetic,
            "jobs": len(trace.jobs),
            "skipped": trace.skipped,
            "notes": trace.notes,
        },
        "fleet": {"nodes": len(cluster.gpus), "gpus": sum(cluster.gpus.values())},
        "conditions": conditions,
    }


_UNIT = click.Choice(list(numbers.SECONDS_IN))

EQUAL_NODES = (
    click.option("--nodes", type=click.IntRange(1, MAX_NODES), metavar="N", help="Nodes in the fleet."),
    click.option("--gpus-per-node", type=click.IntRange(1, 1024), metavar="N", help="GPUs in each node."),
)
HINTS = (
    click.option(
        "--column",
        "columns",
        metavar="FIELD=NAME",
        multiple=True,
        callback=options.pairs,
        help="The trace's column for a field, such as submit=queued_at.",
    ),
    click.option("--time-unit", type=_UNIT, help="The unit of the trace's times, where they are numbers."),
    click.option("--duration-unit", type=_UNIT, help="The unit of its durations and time limits."),
    click.option("--size-unit", type=click.Choice(["gpus", "nodes"]), help="With nodes, jobs take whole nodes."),
    click.option("--date-order", type=click.Choice(["dmy", "mdy"]), help="How to read a date such as 01/02/2030."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The trace's decimal mark."),
)
QUEUE = click.option(
    "--queue",
    "queues",
    metavar="TEAM=NAMESPACE/NAME",
    multiple=True,
    callback=options.pairs,
    help="With -f, a team's LocalQueue; TEAM may be *. By default, the one with its name or in its namespace.",
)


def _speeds(context: click.Context, param: click.Parameter, values: tuple[str, ...]) -> dict[str, float]:
    speeds = {}
    for flavor, text in options.pairs(context, param, values).items():
        try:
            speeds[flavor] = float(text)
        except ValueError:
            speeds[flavor] = 0
        if not (flavor and 0.01 <= speeds[flavor] <= 100):
            raise click.BadParameter(f"{text[:40]!r} is not a flavor's factor from 0.01 to 100; write it like h100=2.5")
    return speeds


SPEED = click.option(
    "--speed",
    "speeds",
    metavar="FLAVOR=FACTOR",
    multiple=True,
    callback=_speeds,
    help="Jobs run so many times as fast on this flavor as the trace says.",
)
PREEMPT = click.option("--preempt", is_flag=True, help="Let a job evict those of lower priority.")
STRICT_FIFO = click.option("--strict-fifo", is_flag=True, help="Let no job overtake the first in line.")

inputs = options.group(
    "inputs",
    Inputs,
    click.argument("trace", type=options.FILE, required=False),
    click.option("--synthetic", "generated", is_flag=True, help="Generate a trace, by default for 10,000 GPUs."),
    click.option("--seed", type=click.IntRange(0), metavar="N", help="Which trace to generate.  [default: 0]"),
    click.option(
        "--deadlines",
        type=click.FloatRange(0, 1),
        metavar="SHARE",
        help="Give this share of the generated jobs a deadline, such as 0.3.",
    ),
    *EQUAL_NODES,
    click.option("--team-nodes", type=options.FILE, help="A CSV file of each team's name and number of nodes."),
    click.option(
        "-f",
        "--filename",
        "manifests",
        type=click.Path(path_type=Path),
        multiple=True,
        help="Your own queues, nodes, Policy and Reservations: a file or a folder of manifests.",
    ),
    click.option(
        "--reservations",
        type=click.Path(path_type=Path),
        multiple=True,
        help="Manifests of Reservations, for a fleet that -f does not describe.",
    ),
    click.option("--config", type=options.FILE, help="A Kueue Configuration file."),
    QUEUE,
    *HINTS,
    click.option(
        "--critical-gpus",
        type=click.IntRange(1),
        metavar="N",
        help="Make the jobs of at least N GPUs critical, in place of the trace's priorities.",
    ),
    click.option("--save-trace", type=options.FILE, help="Write the jobs as they were understood, in vez's own CSV."),
)


def _time(flag: str, default: str, meaning: str) -> options.Option:
    return click.option(flag, type=options.DURATION, default=default, show_default=True, help=meaning)


conditions = options.group(
    "conditions",
    Conditions,
    _time("--checkpoint", "1h", "Work between checkpoints. With 0, an evicted job starts over."),
    _time("--restart", "2m", "What a job loses on each run after its first."),
    _time("--startup", "0", "How long a job has its GPUs before it starts to work."),
    _time("--termination", "0", "How long an evicted job keeps its GPUs."),
    click.option(
        "--placement",
        type=click.Choice(["spread", "pack"]),
        default=Conditions.placement,
        show_default=True,
        help="Where kube-scheduler puts a pod if the queue has no topology: on the emptiest node or the fullest.",
    ),
    click.option("--priorities/--no-priorities", default=True, help="Whether the queue is told the jobs' priorities."),
)
