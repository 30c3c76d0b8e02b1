"""`vez rank`."""

import sys
from dataclasses import replace
from pathlib import Path

import click

from vez.cli import options, output, serving_options
from vez.cli.text import plain
from vez.serving import comparison, meaning, saved


@click.command()
@click.argument("results", type=options.FILE, nargs=-1, required=True)
@serving_options.need_options
@serving_options.html_option
@options.json_option
def rank(results: tuple[Path, ...], need: serving_options.Need, html: Path | None, as_json: bool) -> None:
    """Name the cheapest of several measured servers that meets the targets.

    RESULTS are files written by `vez capacity --save`, with the same tasks and targets. It exits with 1 if none meets
    the targets. One file is enough to size a fleet or to draw its report.

    \b
      vez rank h100.json l40s.json small-model.json --html report.html
      vez rank h100.json --profile day.csv
    """
    output.check_targets((html,), (*results, need.profile))
    ranked = comparison.rank({name: saved.load(path) for name, path in _named(results).items()}, need.demand())
    best, doubts = comparison.choice(ranked), comparison.doubts(ranked)
    output.warn(doubts)
    serving_options.write_page(html, ranked)
    if as_json:
        rows = list(map(_row, ranked))
        output.print_json({"cheapest": best and best.name, "results": rows, "warnings": doubts})
    else:
        _print(ranked)
    sys.exit(0 if best else 1)


def _named(paths: tuple[Path, ...]) -> dict[str, Path]:
    """By their names alone, unless two share one."""
    short = {path.name: path for path in paths}
    return short if len(short) == len(set(paths)) else {str(path): path for path in paths}


def _print(ranked: list[comparison.Option]) -> None:
    lines = [*meaning.verdict(ranked), meaning.targets(ranked[0].saved.result)]
    tables = (replace(each, rows=[list(map(plain, row)) for row in each.rows]) for each in meaning.tables(ranked))
    output.print_report(map(plain, lines), tables)


def _row(option: comparison.Option) -> dict[str, object]:
    result = option.saved.result
    return {
        "name": option.name,
        "model": result.model,
        "deployment": option.saved.deployment,
        "meets_targets": option.meets_targets,
        "sustainable_rate": result.sustainable_rate,
        "limited_by": result.limited_by,
        "good_per_second": result.good_per_second,
        "quality": result.quality,
        **serving_options.as_json(option),
    }
