"""`vez why`."""

from collections.abc import Iterator

import click
from rich.text import Text

from vez.api.report import Ahead
from vez.cli import asking, completion
from vez.cli.layout import Clock, count, line, prose, span
from vez.inquiry.explanation import Eviction, Explanation, explanation, kind_named
from vez.inquiry.states import NOT_REPORTED, JobState

_OUTLOOKS = {
    "OnTime": ("it is expected to meet it", "green"),
    "AtRisk": ("it is expected to meet it, but not if jobs run long", "yellow"),
    "Late": ("it is not expected to meet it", "red"),
    "Met": ("it met it", "green"),
    "Missed": ("it missed it", "red"),
}


def _job(_: click.Context, __: click.Parameter, name: str | None) -> str | None:
    prefix = (name or "").rpartition("/")[0]
    if prefix and not kind_named(prefix):
        asking.check_namespace(prefix.lower())
    return name


@click.command()
@click.argument("job", callback=_job, shell_complete=completion.jobs)
@asking.flags(asking.ALL, asking.WATCH)
def why(job: str, flags: asking.Flags) -> None:
    """Say why a job waits, who is ahead of it, and what would start it sooner.

    JOB is the name of a job of any kind or of a Workload, or KIND/NAME, or NAMESPACE/NAME. Each suggestion was tried on
    a copy of the engine.
    """
    asking.answer(flags, lambda reader: explanation(reader, flags.scope(reader), job), _draw)


def _draw(found: Explanation) -> Iterator[Text]:
    yield from prose(_headline(found.job, Clock(found.now)), "bold")
    yield from account(found)


def account(found: Explanation) -> Iterator[Text]:
    """All but the headline."""
    job, clock = found.job, Clock(found.now)
    if job.reason:
        yield from prose(f"{clock.retell(job.reason.message)}.")
        if job.unknown == NOT_REPORTED and job.waited_seconds:
            yield from prose("That is what its Workload says, and the numbers may be old.", "dim")
    if found.eviction:
        yield from prose(_eviction(found.eviction, clock))
    yield from _future(job, clock)
    if found.ahead:
        yield line()
        yield line("Ahead of it:", "bold")
        for group in found.ahead:
            yield from prose(_ahead(group), indent="  ")
    if found.suggestions:
        yield line()
        yield line("To start sooner:", "bold")
        for each in found.suggestions:
            yield from prose(f"{each.message}: it would start {clock.soon(each.start)}.", indent="  ")
    elif found.suggestions is not None and job.reason:
        yield line()
        yield from prose("Fewer pods, a looser topology or a declared duration would not start it sooner.", "dim")


def _headline(job: JobState, clock: Clock) -> str:
    size = f"{count(job.gpus, 'GPU')} in queue {job.queue}" if job.queue else count(job.gpus, "GPU")
    match job.state:
        case "Waiting":
            place = f", at position {job.position:,}" if job.position else ""
            return f"{job.title} has waited {span(job.waited_seconds or 0)} for {size}{place}."
        case "Running":
            since = f" It started {clock.relative(job.started)}" if job.started else ""
            wait = f", after a wait of {span(job.waited_seconds)}" if job.waited_seconds else ""
            return f"{job.title} runs on {size}.{since}{wait}{'.' if since else ''}"
        case "Starting" | "Stopping":
            return f"{job.title} is {job.state.lower()}, and holds {size}."
    return f"{job.title} {job.state.lower()}{f' {clock.relative(job.ended)}' if job.ended else ''}."


def _eviction(eviction: Eviction, clock: Clock) -> str:
    when = f" {clock.relative(eviction.at)}" if eviction.at else ""
    opening = f"It was evicted{when}" if eviction.count == 1 else f"It was evicted {eviction.count} times, last{when}"
    if not eviction.preempted:
        return f"{opening}: {eviction.cause}."
    other = f"a job of ClusterQueue {eviction.by_cluster_queue}" if eviction.by_cluster_queue else "another job"
    return f"{opening} for {eviction.by or other}, because of {eviction.cause}."


def _future(job: JobState, clock: Clock) -> Iterator[Text]:
    if job.start:
        at = f", at {clock.local(job.start.expected)}" if clock.until(job.start.expected) > 0 else ""
        yield from prose(f"Expected start: {clock.expected(job.start)}{at}.")
    if job.finish:
        length = (
            f", after a run of {span(job.duration_seconds)} ({job.duration_source})" if job.duration_seconds else ""
        )
        yield from prose(f"Expected end: {clock.expected(job.finish)}{length}.")
    if job.unknown:
        what = "start" if job.state == "Waiting" and not job.start else "end"
        yield from prose(f"Expected {what}: unknown, since {job.unknown.message}.")
    if job.deadline:
        words, style = _OUTLOOKS.get(job.outlook or "", ("whether it will meet it cannot be told", ""))
        if job.finish and (late := clock.until(job.finish.expected) - clock.until(job.deadline)) > 0:
            words = f"it is expected to miss it by {span(late)}"
        yield from prose(f"Deadline: {clock.both(job.deadline)}; {words}.", style)


def _ahead(group: Ahead) -> str:
    more = group.count - len(group.names)
    named = f": {', '.join(group.names)}{f' and {more:,} more' if more else ''}" if group.names else ""
    return f"{count(group.count, 'job')} {group.message} ({count(group.gpus, 'GPU')}){named}"
