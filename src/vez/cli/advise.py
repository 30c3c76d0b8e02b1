"""`vez advise`: says why jobs wait, and whether to buy GPUs."""

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import click
import msgspec
from rich.console import Console
from rich.text import Text

from vez.analysis import objectives as objectives_file
from vez.analysis.loadtest import saved
from vez.analysis.loadtest.money.need import WantedCapacity
from vez.analysis.sizing import commands, loading, serving, tables
from vez.analysis.sizing import report as reports
from vez.analysis.sizing.search import SizingSearch, run_search
from vez.api.errors import UserError
from vez.cli import options, output
from vez.cli.flags import replay
from vez.cli.flags.serving import need_options
from vez.cli.flags.sources import source_options
from vez.cli.options import heading
from vez.cli.text import plain
from vez.io.reports import pages
from vez.io.telemetry import Sources
from vez.simulation.replay.inputs import ReplayInputs
from vez.simulation.replay.player import ReplayConditions
from vez.simulation.replay.tables import describe_fleet, describe_trace

_READING = (*replay.HINTED, "critical_gpus")
_CONDITIONS = ("checkpoint", "restart", "startup", "termination", "placement", "priorities", "interruptible")


@click.command(cls=options.SectionedCommand)
@replay.inputs
@options.group(
    "setup",
    loading.CurrentSetup,
    heading("The fleet"),
    click.option("--add-nodes", metavar="[FLAVOR=]N", help="A request for more nodes: say what they would change."),
    heading("The jobs"),
    click.option("--history", type=options.FILE, help="A file of vez observe, in place of a trace and a fleet."),
    click.option("--since", metavar="TIME", help="With --history: a date, or a duration back from its end, like 30d."),
    heading("Today's queues", rarely_needed=True),
    click.option(
        "--policy",
        type=click.Choice(["kueue", "vez"]),
        help="What runs today.  [default: vez if the manifests have a Policy, else kueue]",
    ),
    replay.PREEMPT,
    replay.STRICT_FIFO,
    replay.SPEED,
)
@heading("Targets")
@options.group(
    "targets",
    loading.SizingTargets,
    click.option("--mean-wait", type=options.LONG_DURATION, help="The mean wait.  [default: 1h, if no other is set]"),
    click.option("--p95-wait", type=options.LONG_DURATION, help="95% of the jobs wait no longer."),
    click.option("--max-wait", type=options.LONG_DURATION, help="No job waits longer."),
    click.option(
        "--critical-wait", type=options.LONG_DURATION, help="The mean wait of jobs above the lowest priority."
    ),
    click.option("--deadlines-met", type=options.Number(0, 1), metavar="SHARE", help="Such as 0.95 of them."),
)
@click.option("--objectives", type=options.FILE, help="The targets of each class of job and each service.")
@heading("Prices and busy time")
@source_options
@heading("Serving", rarely_needed=True)
@click.option(
    "--capacity",
    "measured",
    type=options.FILE,
    multiple=True,
    help="A file of vez capacity --save. Give what runs today first, then the alternatives.",
)
@need_options
@heading("Output")
@options.duration("--max-time", "4m30s", "For all replays together.")
@click.option(
    "--save-replays",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="FOLDER",
    help="Write the files with which vez simulate repeats each count.",
)
@options.html_option
@options.json_option
@replay.conditions
def advise(
    inputs: ReplayInputs,
    conditions: ReplayConditions,
    setup: loading.CurrentSetup,
    targets: loading.SizingTargets,
    objectives: Path | None,
    sources: Sources,
    measured: tuple[Path, ...],
    need: WantedCapacity,
    max_time: float,
    save_replays: Path | None,
    html: Path | None,
    as_json: bool,
) -> None:
    """Say why jobs wait, and whether to buy more GPUs.

    It replays TRACE, or a history, under today's policy, pooled quotas and the Policy, and finds the fewest nodes that
    meet your targets under each. It exits with 1 if it can give no verdict.

    \b
      vez advise sacct.txt --nodes 12 --gpus-per-node 8 --add-nodes 4 --max-wait 12h --gpu-price 2.5 --html advice.html
      vez advise --history vez.db --objectives objectives.yaml --prometheus http://localhost:9090
    """
    if [bool(inputs.trace), inputs.generated, bool(setup.history)].count(True) != 1:
        raise UserError("give one of a trace, --history FILE and --synthetic")
    if need.demand() and not measured:
        raise UserError("--peak and --profile size a measured server; add --capacity FILE")
    replay.check(replace(inputs, trace=inputs.trace or setup.history), html)
    output.check_targets((html, inputs.save_trace), (objectives, need.profile, *measured))
    declared = objectives_file.read(objectives) if objectives else None
    results = {str(path): saved.load(path) for path in measured}
    commands.make_folder(save_replays)

    loaded = loading.load(inputs, conditions, setup, targets, declared, sources)
    baseline, warnings = loaded.baseline, loaded.warnings
    warnings += loading.unused_prices(loaded, {each.deployment.gpu_type for each in results.values()})
    demand = partial(serving.demand_of, need, sources, loaded.window, warnings)
    served = serving.appraise(results, declared, loaded.prices.per_flavor, demand)
    output.warn(warnings)

    search = SizingSearch(baseline)
    with Console(stderr=True).status("Replaying") as status:
        run_search(search, max_time, lambda: status.update(f"Replaying: {len(search.results)} replays done"))
    trace = [str(inputs.trace), *_flags_given(_READING)] if inputs.trace else []
    given = commands.UserArguments(inputs, trace, _flags_given(_CONDITIONS), save_replays)
    report = reports.build(search, given, served, warnings)
    about = [describe_trace(baseline.trace), describe_fleet(baseline.today.gpus, conditions)]
    if html:
        from vez.analysis.sizing import page

        pages.write(html, page.render(search, report, about))
    if as_json:
        output.print_json(replay.as_json(baseline.trace, baseline.today, conditions) | msgspec.structs.asdict(report))
    else:
        _print(report, about)
    sys.exit(1 if report.verdict.action == "none" else 0)


def _flags_given(names: tuple[str, ...]) -> list[str]:
    """Write out those of the named flags that the user gave, so that they can be passed on to `vez simulate`."""
    context, flags = click.get_current_context(), []
    for param in context.command.params:
        if param.name in names and context.get_parameter_source(param.name) != click.core.ParameterSource.DEFAULT:
            match value := context.params[param.name]:
                case bool():
                    flags += param.opts if value else param.secondary_opts
                case dict():
                    flags += [f"{param.opts[0]}={key}={each}" for key, each in value.items()]
                case _:
                    flags.append(f"{param.opts[0]}={str(value).removesuffix('.0')}")
    return flags


def _print(report: reports.SizingReport, about: list[str]) -> None:
    """Print the report. The verdict comes last, where it stays on the screen."""
    shown = [
        tables.causes(report.waiting) if report.waiting else None,
        tables.targets(report),
        tables.objectives(report),
        tables.fewest(report) if tables.needs(report) else None,
        *map(tables.ways, report.serving),
        tables.match(report),
    ]
    output.print_report(map(plain, about), [each.mapped(plain) for each in shown if each])
    lists = {
        "Assumptions": report.assumptions,
        "To check the counts": tables.commands(report),
        report.verdict.headline: tables.summary(report),
    }
    for title, lines in lists.items():
        if lines:
            output.print_lines([Text(), Text(plain(title), "bold"), *(Text(f"  {plain(line)}") for line in lines)])
