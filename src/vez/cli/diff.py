"""`vez diff`: shows what a change to the queues would do."""

import sys
from collections.abc import Iterator
from pathlib import Path

import click
from rich.text import Text

from vez.analysis.query.diff import AffectedJob, ManifestChange, ObjectChange, change
from vez.api import manifests
from vez.api.wording import count
from vez.cli import asking, options
from vez.cli.layout import Cell, columns, line, prose

_CAUSES = {
    "InClusterQueue": "it has a lower priority",
    "InCohortReclamation": "borrowed quota is taken back",
    "InCohortFairSharing": "fair sharing in the cohort",
    "InCohortReclaimWhileBorrowing": "a queue borrows with a higher priority",
    "InTurn": "it is marked interruptible, and has had its turn",
    "Recalled": "the held or reserved room that it was lent is needed",
    "ReservationBegins": "it is marked interruptible, and a Reservation begins",
    "ClusterQueueStopped": "its ClusterQueue is stopped",
    "LocalQueueStopped": "its LocalQueue is stopped",
}


@click.command()
@options.manifests(
    "paths", "A file or folder of manifests, or - for standard input. It can be given again.", required=True
)
@asking.flags()
def diff(paths: tuple[Path, ...], flags: asking.Flags) -> None:
    """Say which jobs a change to the queues would start, evict or strand.

    Nothing is applied. A job is stranded if it could start some day under today's settings, but never after the
    change. The command exits with 1 if a job would be evicted or stranded.
    """
    wanted = manifests.read(*(Path("/dev/stdin") if path == Path("-") else path for path in paths))
    found = asking.answer(flags, lambda reader: change(reader, flags.own_namespace(reader), wanted), _draw)
    sys.exit(1 if found.evicts or found.strands else 0)


def _draw(found: ManifestChange) -> Iterator[Text]:
    changed = [each for each in found.objects if each.change != "Unchanged"]
    for each in changed:
        yield from prose(_sentence(each))
    if unchanged := len(found.objects) - len(changed):
        yield line(f"{count(unchanged, 'object')} unchanged.", "dim")
    effects = (("start", "green", found.starts), ("evict", "red", found.evicts), ("strand", "yellow", found.strands))
    if rows := [[line(verb, style), *row_of(job)] for verb, style, jobs in effects for job in jobs]:
        yield line()
        yield from columns(("EFFECT", "NAMESPACE", "NAME", "GPUS", "WHY"), rows, numbers=("GPUS",))
    yield line()
    totals = [
        f"{verb} {count(len(jobs), 'job')} ({count(sum(job.gpus for job in jobs), 'GPU')})"
        for verb, _, jobs in effects
        if jobs
    ]
    *others, last = totals or ["start, evict and strand no job"]
    yield from prose(f"Applied now, it would {', '.join(others) + ' and ' if others else ''}{last}.", "bold")
    if not found.complete:
        yield from prose(
            "So much would happen that the end of it was not reached; more jobs may be affected.", "yellow"
        )


def _sentence(change: ObjectChange) -> str:
    quotas = [
        f"quota for {each.resource} of flavor {each.flavor} "
        + (f"from {each.before} to {each.after or 'none'}" if each.before else f"set to {each.after}")
        for each in change.quotas
    ]
    details = [*quotas, *(field for field in change.fields if not (quotas and field == "resourceGroups"))]
    return f"{change.kind} {change.name} is {change.change.lower()}{': ' if details else ''}{'; '.join(details)}."


def row_of(job: AffectedJob) -> list[Cell]:
    cause = _CAUSES.get(job.cause or "", job.cause)
    return [job.namespace, job.name, job.gpus, f"for {job.by}: {cause}" if job.by else cause]
