"""The flags that all commands share that replay a trace: which trace, on which fleet, and how its jobs behave."""

import contextlib
import functools
from pathlib import Path
from typing import Any

import click

from vez.cli import options, output
from vez.cli.options import heading
from vez.io import traces
from vez.io.traces import numbers
from vez.simulation.replay.cluster import MAX_NODES, SimulatedCluster
from vez.simulation.replay.inputs import ReplayInputs
from vez.simulation.replay.player import ReplayConditions
from vez.workloads import jobs


def check(given: ReplayInputs, *targets: Path | None) -> None:
    """Refuse flags that contradict each other, and output files that cannot be written."""
    given.check()
    read = (given.trace, given.team_nodes, given.config, *given.manifests, *given.reservations)
    output.check_targets((*targets, given.save_trace), read)


def as_json(trace: traces.Trace, cluster: SimulatedCluster, conditions: ReplayConditions) -> dict[str, Any]:
    """Describe what was replayed. Every JSON report starts with these fields."""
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
    options.integer("--nodes", 1, MAX_NODES, help="Nodes in the fleet."),
    options.integer("--gpus-per-node", 1, 1024, help="GPUs in each node."),
)
HINTED = ("columns", "time_unit", "duration_unit", "size_unit", "date_order", "decimal")
HINTS = (
    heading("If the trace is misread", rarely_needed=True),
    options.pairs(
        "--column", "columns", metavar="FIELD=NAME", help="The trace's column for a field, such as submit=queued_at."
    ),
    click.option("--time-unit", type=_UNIT, help="The unit of the trace's times, where they are numbers."),
    click.option("--duration-unit", type=_UNIT, help="The unit of its durations and time limits."),
    click.option("--size-unit", type=click.Choice(["gpus", "nodes"]), help="With nodes, jobs take whole nodes."),
    click.option("--date-order", type=click.Choice(["dmy", "mdy"]), help="How to read a date such as 01/02/2030."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The trace's decimal mark."),
)
QUEUE = options.pairs(
    "--queue",
    "queues",
    metavar="TEAM=NAMESPACE/NAME",
    help="With -f, a team's LocalQueue; TEAM may be *. By default, the one with its name or in its namespace.",
)


def _speed(flavor: str, text: str) -> float:
    with contextlib.suppress(ValueError):
        if flavor and 0.01 <= float(text) <= 100:
            return float(text)
    raise ValueError(f"{text[:40]!r} is not a flavor's factor from 0.01 to 100; write it like h100=2.5")


SPEED = options.pairs(
    "--speed",
    "speeds",
    metavar="FLAVOR=FACTOR",
    convert=_speed,
    help="Jobs run so many times as fast on this flavor as the trace says.",
)
PREEMPT = click.option("--preempt", is_flag=True, help="Let a job evict those of lower priority.")
STRICT_FIFO = click.option("--strict-fifo", is_flag=True, help="Let no job overtake the first in line.")


def _with_other_fields(command: options.Command) -> options.Command:
    """Add the fields of `ReplayInputs` that are not single flags."""

    @functools.wraps(command)
    def completed(**given: Any) -> None:
        hints = traces.Hints(**{name: given.pop(name) for name in HINTED})
        command(**given, hints=hints, warn=output.warn, frameworks=jobs.FRAMEWORKS)

    return completed


inputs = options.group(
    "inputs",
    ReplayInputs,
    click.argument("trace", type=options.FILE, required=False),
    _with_other_fields,
    heading("The fleet"),
    *EQUAL_NODES,
    click.option("--team-nodes", type=options.FILE, help="A CSV file of each team's name and number of nodes."),
    options.manifests("manifests", "Your own queues, nodes, Policy and Reservations: a file or a folder of manifests."),
    click.option(
        "--reservations",
        type=options.FILE_OR_FOLDER,
        multiple=True,
        help="Manifests of Reservations, for a fleet that -f does not describe.",
    ),
    click.option("--config", type=options.FILE, help="A Kueue Configuration file."),
    QUEUE,
    heading("The jobs"),
    options.integer(
        "--critical-gpus", 1, help="Make the jobs of at least N GPUs critical, in place of the trace's priorities."
    ),
    click.option("--synthetic", "generated", is_flag=True, help="Generate a trace, by default for 10,000 GPUs."),
    options.integer("--seed", 0, help="Which trace to generate.  [default: 0]"),
    click.option(
        "--deadlines",
        type=options.Number(0, 1),
        metavar="SHARE",
        help="Give this share of the generated jobs a deadline, such as 0.3.",
    ),
    *HINTS,
    click.option("--save-trace", type=options.FILE, help="Write the jobs as they were understood, in vez's own CSV."),
)


conditions = options.group(
    "conditions",
    ReplayConditions,
    heading("How jobs behave", rarely_needed=True),
    options.duration("--checkpoint", "1h", "Work between checkpoints. With 0, an evicted job starts over."),
    options.duration("--restart", "2m", "What a job loses on each run after its first."),
    click.option(
        "--interruptible",
        type=options.Number(0, 1),
        default=0,
        metavar="SHARE",
        help="Mark this share of the jobs, such as 0.5, as taking turns. They lose only --restart when evicted.",
    ),
    options.duration("--startup", "0", "How long a job has its GPUs before it starts to work."),
    options.duration("--termination", "0", "How long an evicted job keeps its GPUs."),
    click.option(
        "--placement",
        type=click.Choice(["spread", "pack"]),
        default=ReplayConditions.placement,
        show_default=True,
        help="Where kube-scheduler puts a pod if the queue has no topology: on the emptiest node or the fullest.",
    ),
    click.option("--priorities/--no-priorities", default=True, help="Whether the queue is told the jobs' priorities."),
)
