"""`vez advise`."""

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import click
import msgspec
from rich.text import Text

from vez import objectives as objectives_file
from vez.advice import confirm, runner, serving, tables
from vez.advice import report as reports
from vez.advice.study import Study
from vez.cli import advising, options, output, replaying, serving_objectives, serving_options, source_options
from vez.cli.text import plain
from vez.errors import UserError
from vez.objectives import Judgement, Service
from vez.serving import economics, saved
from vez.simulator.replay import Conditions
from vez.simulator.tables import describe_fleet, describe_trace
from vez.telemetry import Sources, Window

_READING = ("columns", "time_unit", "duration_unit", "size_unit", "date_order", "decimal", "critical_gpus")
_CONDITIONS = ("checkpoint", "restart", "startup", "termination", "placement", "priorities")


@click.command()
@advising.targets
@click.option("--objectives", type=options.FILE, help="The targets of each class of job and each service.")
@advising.today
@source_options.source_options
@click.option(
    "--capacity",
    "measured",
    type=options.FILE,
    multiple=True,
    help="A file of vez capacity --save. Give what runs today first, then the alternatives.",
)
@serving_options.need_options
@click.option("--max-time", type=options.DURATION, default="4m30s", show_default=True, help="For all replays together.")
@click.option(
    "--save-replays",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="FOLDER",
    help="Write the files with which vez simulate repeats each count.",
)
@serving_options.html_option
@options.json_option
@replaying.inputs
@replaying.conditions
def advise(
    inputs: replaying.Inputs,
    conditions: Conditions,
    today: advising.Today,
    targets: advising.Targets,
    objectives: Path | None,
    sources: Sources,
    measured: tuple[Path, ...],
    need: serving_options.Need,
    max_time: float,
    save_replays: Path | None,
    html: Path | None,
    as_json: bool,
) -> None:
    """Say why jobs wait, and whether to buy more GPUs.

    It replays TRACE, or a history, under today's policy, pooled quotas and the Policy, and finds the fewest nodes that
    meet your targets under each. It exits with 1 if it can give no verdict.

    \b
      vez advise sacct.txt --nodes 120 --gpus-per-node 8 --p95-wait 4h --gpu-price 2.5 --html advice.html
      vez advise --history vez.db --objectives objectives.yaml --prometheus http://localhost:9090
    """
    if [bool(inputs.trace), inputs.generated, bool(today.history)].count(True) != 1:
        raise UserError("give one of a trace, --history FILE and --synthetic")
    if need.demand() and not measured:
        raise UserError("--peak and --profile size a measured server; add --capacity FILE")
    replace(inputs, trace=inputs.trace or today.history).check(html)
    output.check_targets((html, inputs.save_trace), (objectives, need.profile, *measured))
    declared = objectives_file.read(objectives) if objectives else None
    results = {str(path): saved.load(path) for path in measured}
    _make(save_replays)

    gathered = advising.gather(inputs, conditions, today, targets, declared, sources)
    case, warnings = gathered.case, gathered.warnings
    warnings += advising.unused_prices(gathered, {each.deployment.gpu_type for each in results.values()})
    demand = partial(_demand, need, sources, gathered.window, warnings)
    served = serving.appraise(results, declared, gathered.prices.per_flavor, demand)
    judged = [each for pair in served.today for each in _estimated(*pair)]
    output.warn(warnings)

    study = Study(case)
    with output.spinner("Replaying") as say:
        runner.run(study, max_time, lambda: say(f"{len(study.trials)} replays done"))
    report = reports.build(study, _given(inputs, save_replays), served.serving, judged, warnings)
    about = [describe_trace(case.trace), describe_fleet(case.today.gpus, conditions)]
    if html:
        from vez.advice import page
        from vez.reports import pages

        pages.write(html, page.render(study, report, about))
    if as_json:
        output.print_json(replaying.as_json(case.trace, case.today, conditions) | msgspec.structs.asdict(report))
    else:
        _print(report, about)
    sys.exit(1 if report.verdict.action == "none" else 0)


def _make(folder: Path | None) -> None:
    """Its files have common names, so it must not hold any."""
    try:
        if folder:
            folder.mkdir(exist_ok=True)
            if any(folder.iterdir()):
                raise UserError(f"{folder}: is not empty; give --save-replays a new folder")
    except OSError as error:
        raise UserError(f"{folder}: {error.strerror}; give a path that you can write to") from None


def _demand(
    need: serving_options.Need, sources: Sources, window: Window | None, warnings: list[str], service: Service | None
) -> economics.Demand | None:
    """That of the flags, or else the busiest hour that the service's own counter shows."""
    if (given := need.demand()) or not (window and service and service.counters):
        return given
    if not (counter := sources.counter(service.counters.results, window)):
        return None
    warnings += counter.source.warnings()
    hours = range(int(window[0]), int(window[1]), 3600)
    peak = max((counter.within((start, start + 3600)) or 0 for start in hours), default=0) / 3600
    return replace(need, peak=peak).demand() if peak else None


def _estimated(service: Service, result: saved.Saved) -> list[Judgement]:
    """What a measurement says of real traffic is an estimate."""
    judged = serving_objectives.judge(service, result)
    return [msgspec.structs.replace(each, estimate=each.status in ("met", "missed")) for each in judged]


def _given(inputs: replaying.Inputs, folder: Path | None) -> confirm.Given:
    trace = [str(inputs.trace), *_typed(_READING)] if inputs.trace else []
    return confirm.Given(trace, _typed(_CONDITIONS), inputs.team_nodes, inputs.config, inputs.reservations, folder)


def _typed(names: tuple[str, ...]) -> list[str]:
    """Those of these flags that the user gave, to pass on."""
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


def _print(report: reports.Report, about: list[str]) -> None:
    """The verdict comes last, where the eye is."""
    shown = [
        tables.causes(report.waiting) if report.waiting else None,
        tables.targets(report),
        tables.objectives(report),
        tables.fewest(report) if tables.needs(report) else None,
        *map(tables.ways, report.serving),
        tables.match(report),
    ]
    safe = [
        replace(each, title=plain(each.title), rows=[[*map(plain, row)] for row in each.rows], note=plain(each.note))
        for each in shown
        if each
    ]
    output.print_report(map(plain, about), safe)
    sections = {
        "Assumptions": report.assumptions,
        "To check the counts": tables.commands(report),
        report.verdict.headline: tables.summary(report),
    }
    for title, lines in sections.items():
        if lines:
            output.print_lines([Text(), Text(plain(title), "bold"), *(Text(f"  {plain(line)}") for line in lines)])
