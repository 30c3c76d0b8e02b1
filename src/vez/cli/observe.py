"""`vez observe`."""

import asyncio
import logging

import click

from vez.api import labels
from vez.api.verdict import Verdict
from vez.cli import options
from vez.cli.text import plain
from vez.observer import service

_SHORTEST_KEEP = 3600


class _PlainFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return plain(super().format(record))


def _check_keep(_: click.Context, __: click.Parameter, seconds: float | None) -> float | None:
    if seconds is not None and seconds < _SHORTEST_KEEP:
        raise click.BadParameter("that would drop nearly all of the history; give 1h or more, like 90d")
    return seconds


def _check_label(_: click.Context, __: click.Parameter, key: str | None) -> str | None:
    verdict = Verdict()
    if key is not None:
        labels.check_key(key, "", verdict)
    if verdict.problems:
        raise click.BadParameter(f"{key!r:.80} is not the key of a label; write it like team or example.com/team")
    return key


@click.command()
@options.group(
    "given",
    service.Options,
    click.argument("file", type=options.FILE),
    click.option(
        "--keep",
        type=options.DURATION,
        callback=_check_keep,
        help="Drop what ended longer ago than this, such as 90d. Without it, all is kept.",
    ),
    click.option(
        "--team-label",
        metavar="KEY",
        callback=_check_label,
        help="The label that names a job's team. Without one, the team is the namespace.",
    ),
    click.option("--context", help="Use this context of the kubeconfig."),
    click.option("--kubeconfig", type=options.FILE, help="Use this file instead of $KUBECONFIG."),
)
def observe(given: service.Options) -> None:
    """Record a cluster's waits, runs, evictions and nodes in FILE, without writing to the cluster.

    The cluster may be run by vez or by Kueue. FILE is SQLite; it is made if need be, and added to otherwise. The
    command logs `observer ready` once it records, and runs until Ctrl-C or SIGTERM.
    """
    handler = logging.StreamHandler()
    handler.setFormatter(_PlainFormatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("vez").setLevel(logging.INFO)
    asyncio.run(service.run_until_signalled(given))
