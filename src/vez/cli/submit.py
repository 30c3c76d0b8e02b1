"""`vez submit`: creates a Job from flags."""

import contextlib
import dataclasses
from collections.abc import Iterator

import click
import yaml
from rich.text import Text

from vez.analysis.query import submission
from vez.analysis.query.submission import JobWishes, Submission, as_written
from vez.api import quantity, times
from vez.api.wording import count
from vez.cli import asking, completion, options, why
from vez.cli.layout import line, prose

_COMMAND = "vez.command"


class _WithCommand(click.Command):
    """Takes the words after `--` as the container's command. Click drops `--`, and would mix them up with NAME."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        at = args.index("--") if "--" in args else len(args)
        ctx.meta[_COMMAND] = tuple(args[at + 1 :])
        return super().parse_args(ctx, args[:at])

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND...]"]


def _deadline(text: str) -> str:
    """Accept a duration or an RFC 3339 time. A bare 18:00 is refused, since it could be a time of day or a duration."""
    if text[-1:].isalpha() and ":" not in text:
        with contextlib.suppress(click.BadParameter):
            text = as_written(options.DURATION.convert(text, None, None))
    times.parse_moment(text, 0)
    return text


def _duration(seconds: float) -> float:
    if seconds < 1:
        raise ValueError("write a second or more, like 90s, 5m or 1h30m")
    return seconds


def _quantity(text: str) -> str:
    if quantity.to_nanos(text) < 0:
        raise ValueError("it cannot be negative")
    return text


@click.command(cls=_WithCommand)
@options.group(
    "wishes",
    JobWishes,
    click.argument("name", required=False),
    click.option("--image", metavar="IMAGE", required=True, help="The container image."),
    click.option(
        "--queue",
        metavar="NAME",
        shell_complete=completion.queues,
        help="The LocalQueue, if the namespace has several.",
    ),
    options.integer("--gpus", 0, 1024, default=1, show_default=True, help="GPUs for each pod."),
    options.integer("--pods", 1, 100_000, default=1, show_default=True, help="Pods that start together."),
    click.option(
        "--cpu", metavar="AMOUNT", callback=options.checked(_quantity), help="Cores for each pod, like 8 or 500m."
    ),
    click.option(
        "--memory", metavar="AMOUNT", callback=options.checked(_quantity), help="Memory for each pod, like 64Gi."
    ),
    click.option(
        "--duration",
        type=options.LONG_DURATION,
        callback=options.checked(_duration),
        help="How long it should take, like 90m.",
    ),
    click.option(
        "--deadline",
        metavar="TIME",
        callback=options.checked(_deadline),
        help="When it should have ended: 36h, or 2030-01-31T18:00:00Z.",
    ),
    click.option("--interruptible", is_flag=True, help="It saves its work on SIGTERM, and takes turns with others."),
    click.option(
        "--topology", metavar="LEVEL", help="Keep all pods in one domain of this level: rack, or its whole label."
    ),
    click.option("--priority", metavar="CLASS", shell_complete=completion.priorities, help="A WorkloadPriorityClass."),
    options.pairs("-l", "--label", "labels", metavar="KEY=VALUE", help="Label the Job."),
)
@click.option("--dry-run", is_flag=True, help="Make nothing. Print the Job's manifest, under its expected start.")
@asking.flags()
def submit(wishes: JobWishes, dry_run: bool, flags: asking.Flags) -> None:
    """Make a Job from flags, and say when it should start.

    \b
      vez submit tune --image trainer:v2 --gpus 8 --duration 2h -- python tune.py
      vez submit --image trainer:v2 --gpus 8 --pods 4 --topology rack --deadline 36h --dry-run
    """
    wishes = dataclasses.replace(wishes, command=click.get_current_context().meta[_COMMAND])
    asking.answer(flags, lambda reader: submission.submit(reader, flags.own_namespace(reader), wishes, dry_run), _draw)


def _draw(made: Submission) -> Iterator[Text]:
    """A dry run prints the forecast as YAML comments, so that its output can go to `kubectl create -f -`."""
    if made.created:
        yield from _outcome(made, f"Submitted {made.name} in namespace {made.namespace}")
        return
    for each in _outcome(made, "Not submitted"):
        yield Text.assemble("# " if each else "#", each)
    yield from map(line, yaml.safe_dump(made.manifest, sort_keys=False).splitlines())


def _outcome(made: Submission, opening: str) -> Iterator[Text]:
    if made.forecast is None:
        yield line(f"{opening}.", "bold")
        return
    job = made.forecast.job
    place = f", at position {job.position:,}" if job.position else ""
    yield from prose(f"{opening}: {count(job.gpus, 'GPU')} in queue {job.queue}{place}.", "bold")
    if job.state == "Running":
        yield line("It has started.")
    yield from why.account(made.forecast)
