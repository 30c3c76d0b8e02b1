"""`vez compare`."""

import sys
from dataclasses import replace
from pathlib import Path

import click
import msgspec

from vez.api.verdict import alternatives, show
from vez.cli import options, output, replaying
from vez.errors import UserError
from vez.simulator import ladder, parallel, presets, quotas, tables
from vez.simulator.replay import Conditions
from vez.traces import Trace

_PLACES = {"spread": "emptiest node", "pack": "fullest node that has room"}


@click.command()
@click.option("--html", type=options.FILE, help="Write a report with plots, as one file that needs no other.")
@click.option(
    "--rung",
    "chosen",
    metavar="NAME",
    multiple=True,
    help="Replay only these: quotas, borrowing, fair-sharing, topology or vez.",
)
@click.option(
    "--preempt/--no-preempt", default=None, help="Whether the rungs above fixed quotas evict.  [default: they do]"
)
@options.json_option
@replaying.inputs
@replaying.conditions
def compare(
    inputs: replaying.Inputs,
    conditions: Conditions,
    html: Path | None,
    chosen: tuple[str, ...],
    preempt: bool | None,
    as_json: bool,
) -> None:
    """Replay one history of jobs under several policies, side by side.

    The rungs are fixed quotas for each team; borrowing and preemption; plus Admission Fair Sharing; plus topology; plus
    the vez Policy. Quotas follow --team-nodes, or else each team's demand. With -f, it compares your own manifests
    without a Policy and with one. It exits with 1 if no job could run.

    \b
      vez compare --synthetic --html report.html
      vez compare jobs.csv --nodes 120 --gpus-per-node 8
    """
    inputs.check(html)
    trace, rungs, notes = _ladder(inputs, conditions, preempt)
    rungs = _only(rungs, chosen)
    clusters = inputs.reserve([rung.cluster for rung in rungs], trace)
    with output.progress_bar("Replaying", len(trace.jobs) * len(rungs)) as progress:
        measured = parallel.measure_all(trace.jobs, clusters, conditions, progress)
    results = {rung.name: figures for rung, figures in zip(rungs, measured, strict=True)}
    output.warn(tables.never_ran(results))
    if html:
        from vez.reports import pages
        from vez.simulator import page

        pages.write(html, page.comparison(trace, rungs, conditions, results, notes))
    if as_json:
        listed = [{"name": r.name, "meaning": r.meaning} | msgspec.structs.asdict(results[r.name]) for r in rungs]
        found = {"notes": notes, "steps": ladder.steps(results), "rungs": listed}
        output.print_json(replaying.as_json(trace, rungs[0].cluster, conditions) | found)
    else:
        about = [tables.describe_trace(trace), tables.describe_fleet(rungs[0].cluster.gpus, conditions), *notes]
        about += ["", *(f"{rung.name:<14}{rung.meaning}" for rung in rungs)]
        output.print_report(about, [tables.summary(results), *map(tables.step, ladder.steps(results))])
    sys.exit(0 if any(figures.finished for figures in measured) else 1)


def _ladder(
    inputs: replaying.Inputs, conditions: Conditions, preempt: bool | None
) -> tuple[Trace, list[ladder.Rung], list[str]]:
    policy = presets.default_policy(conditions.restart)
    placement = (
        f"Without topology each pod goes to the {_PLACES[conditions.placement]}, "
        "and an admitted job that fits on no nodes holds its quota and waits."
    )
    if inputs.manifests:
        if preempt is not None:
            raise UserError("with -f, each ClusterQueue says how it preempts; drop --preempt and --no-preempt")
        trace, cluster = inputs.on_manifests()
        return trace, ladder.with_and_without(cluster, policy), [placement]
    trace, fleet, owned = inputs.on_equal_nodes()
    gpus, basis = quotas.divide(fleet, trace.jobs, owned)
    rungs = ladder.standard(fleet, gpus, policy, preempt=preempt is not False)
    if inputs.config:
        config = inputs.configuration()
        rungs = [replace(rung, cluster=replace(rung.cluster, config=config)) for rung in rungs]
    return trace, rungs, [basis, placement]


def _only(rungs: list[ladder.Rung], chosen: tuple[str, ...]) -> list[ladder.Rung]:
    names = [rung.name for rung in rungs]
    if unknown := [name for name in chosen if name not in names]:
        raise UserError(f"--rung: there is no {show(unknown[0])}; choose from {alternatives(names)}")
    return [rung for rung in rungs if not chosen or rung.name in chosen]
