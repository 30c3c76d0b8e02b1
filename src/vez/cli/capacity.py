"""`vez capacity`."""

import contextlib
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import click
import msgspec
from rich.console import Console
from rich.status import Status

from vez import objectives
from vez.cli import layout, options, output, serving_objectives, serving_options, serving_try
from vez.cli.serving_options import Number
from vez.cli.source_options import busy_options
from vez.cli.text import plain
from vez.errors import UserError
from vez.serving import arrivals, comparison, endpoint, meaning, saved, summary, tasks
from vez.serving.driver import Counts
from vez.serving.gpus import ServerGpus
from vez.serving.measure import measure
from vez.serving.result import Result, Settings, Targets, Trial
from vez.telemetry import Sources

_RATE = Number(0.001, 1_000_000)


@dataclass(frozen=True, kw_only=True)
class Asked:
    """The flags that say what to measure, and how."""

    url: str
    model: str
    task_file: Path
    latency: float
    attainment: float = 0.9
    ttft: float | None = None
    min_quality: float | None = None
    grader: str = "contains"
    rate: float | None = None
    max_rate: float | None = None
    max_time: float = 600
    arrivals: str = "poisson"
    seed: int = 0
    api: Literal["chat", "completions"] = "chat"
    stream: bool = True
    max_tokens: int | None = None
    temperature: float | None = None
    timeout: float | None = None
    api_key_env: str | None = None
    processes: int | None = None


@click.command()
@options.group(
    "asked",
    Asked,
    click.argument("url"),
    click.option("--model", required=True, is_eager=True, help="The model's name on the server."),
    click.option("--tasks", "task_file", type=options.FILE, required=True, help="JSON lines with prompt and answer."),
    click.option("--latency", type=options.DURATION, required=True, help="The time within which an answer must end."),
    click.option(
        "--attainment",
        type=Number(0, 1, min_open=True, max_open=True),
        default=0.9,
        show_default=True,
        help="The share of requests that must be answered on time.",
    ),
    click.option("--ttft", type=options.DURATION, help="The time within which an answer must begin."),
    click.option(
        "--min-quality",
        type=Number(0, 1),
        help="The share of answers that must be right.  [default: the attainment times the quality at rest]",
    ),
    click.option(
        "--grader",
        default="contains",
        show_default=True,
        help="exact, contains, regex, number, json-schema, or FILE.py:FUNCTION.",
    ),
    click.option("--rate", type=_RATE, help="Check this one rate, in requests a second, and exit with 1 if it fails."),
    click.option("--max-rate", type=_RATE, help="Try no higher rate."),
    click.option("--max-time", type=options.DURATION, default="10m", show_default=True, help="For all of it."),
    click.option("--arrivals", default="poisson", show_default=True, help="poisson, constant, or a CSV file of times."),
    click.option(
        "--seed", type=click.IntRange(0, 2**63 - 1), default=0, help="Of the arrivals and the order of tasks."
    ),
    click.option("--api", type=click.Choice(["chat", "completions"]), default="chat", show_default=True),
    click.option("--stream/--no-stream", default=True, show_default=True),
    click.option("--max-tokens", type=click.IntRange(1, 2**31), help="For tasks that do not set max_tokens."),
    click.option("--temperature", type=Number(0, 100), help="[default: the server's]"),
    click.option("--timeout", type=options.DURATION, help="For one request.  [default: 60s, or 5 times --latency]"),
    click.option(
        "--api-key-env", metavar="NAME", help=f"The variable with the key.  [default: {endpoint.KEY_VARIABLE}]"
    ),
    click.option("--processes", type=click.IntRange(1, 256), help="The most that may send.  [default: cores, up to 8]"),
)
@serving_try.option
@serving_objectives.option
@serving_options.deployment_options
@serving_options.need_options
@busy_options
@click.option("--server-pods", metavar="NAMESPACE/PREFIX", help="With --prometheus: how the server's pods are named.")
@serving_options.save_option
@serving_options.html_option
@options.json_option
def capacity(
    asked: Asked,
    trying: bool,
    service: objectives.Service | None,
    declared: serving_options.Declared,
    need: serving_options.Need,
    sources: Sources,
    server_pods: str | None,
    save: Path | None,
    html: Path | None,
    as_json: bool,
) -> None:
    """Find the highest rate at which an inference server answers both on time and correctly.

    URL is that of an OpenAI-compatible server, up to /v1. It is loaded until it fails, so take one that serves nobody
    else, or set --max-rate. Ctrl-C reports what has been measured so far.

    \b
      vez capacity http://localhost:8000 --model llama --tasks tasks.jsonl --latency 2s --min-quality 0.8
      vez capacity http://localhost:8000 --model llama --tasks tasks.jsonl --latency 2s --rate 12
      vez capacity --try --html report.html
    """
    output.check_targets((save, html), (asked.task_file, Path(asked.arrivals), need.profile, serving_objectives.file()))
    deployment, demand = declared.deployment(), need.demand()
    gpus = _server_gpus(sources, server_pods)
    if gpus:
        output.warn(gpus.problems())
    with serving_try.serving() if trying else contextlib.nullcontext(asked.url) as url:
        result = run(replace(asked, url=url))
    if gpus:
        result = gpus.added_to(result)
    output.warn(result.warnings)
    option = comparison.appraise("The server", saved.Saved(deployment=deployment, result=result), demand)
    judged = serving_objectives.judge(service, option.saved) if service else []
    try:
        if save:
            saved.write(save, option.saved)
        serving_options.write_page(html, [option])
    finally:  # A full disk must not cost the measurement.
        if as_json:
            output.print_json(msgspec.structs.asdict(result) | serving_options.as_json(option) | {"objectives": judged})
        else:
            lines, costs = list(summary.lines(result)), meaning.lines(option)
            tables = [*summary.tables(result), *([objectives.table(judged)] if judged else [])]
            output.print_report(map(plain, [*lines, "", *costs] if costs else lines), tables)
    sys.exit(exit_status(result) or int(any(each.status == "missed" for each in judged)))


def run(asked: Asked) -> Result:
    _check(asked)
    server = endpoint.at(asked.url, asked.api_key_env)
    given, pattern = tasks.read(asked.task_file, asked.grader), arrivals.read(asked.arrivals)
    targets = Targets(
        latency=asked.latency, attainment=asked.attainment, ttft=asked.ttft, min_quality=asked.min_quality
    )
    settings = Settings(
        api=asked.api,
        stream=asked.stream,
        arrivals=pattern.kind,
        grader=asked.grader,
        max_tokens=asked.max_tokens,
        temperature=asked.temperature,
        seed=asked.seed,
        timeout=asked.timeout or max(60, 5 * asked.latency),
        max_time=asked.max_time,
        max_rate=asked.max_rate,
        rate=asked.rate,
    )
    with Console(stderr=True, markup=False, highlight=False).status("Connecting", refresh_per_second=4) as status:
        return measure(server, asked.model, given, pattern, targets, settings, _Progress(status), asked.processes)


def exit_status(result: Result) -> int:
    return 130 if result.interrupted else 0 if result.sustainable_rate else 1


def _server_gpus(sources: Sources, pods: str | None) -> ServerGpus | None:
    if not sources.prometheus and pods is None:
        return None
    namespace, slash, prefix = (pods or "").partition("/")
    if not (sources.prometheus and namespace and slash):
        raise UserError(
            "GPU busy time needs both --prometheus URL and --server-pods NAMESPACE/PREFIX, like chat/llama-"
        )
    return ServerGpus(sources, namespace, prefix)


def _check(asked: Asked) -> None:
    for name in ("latency", "ttft", "timeout", "max_time"):
        if getattr(asked, name) == 0:
            raise UserError(f"--{name.replace('_', '-')} is 0; give a duration like 500ms, 2s or 10m")
    if asked.ttft and not asked.stream:
        raise UserError("--ttft needs a stream; leave out --no-stream")
    if asked.timeout and asked.timeout < asked.latency:
        raise UserError("--timeout is shorter than --latency, so it would fail answers that are on time; raise it")
    if asked.rate and asked.max_rate and asked.rate > asked.max_rate:
        raise UserError("--rate is above --max-rate; leave one of them out")


@dataclass(frozen=True)
class _Progress:
    """A line for each trial, and on a terminal one more that moves."""

    status: Status

    def during(self, doing: str, counts: Counts, seconds_left: float) -> None:
        if self.status.console.is_terminal:
            so_far = f"{counts.sent:,} sent, {counts.open:,} open, {counts.missed:,} late or failed"
            self.status.update(f"{doing}: {so_far}; at most {layout.span(max(0, seconds_left))} left")

    def after(self, trial: Trial) -> None:
        self.status.console.print(summary.trial_line(trial), soft_wrap=True)
