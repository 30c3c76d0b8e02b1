"""`vez uninstall`."""

import asyncio
from collections.abc import Iterator
from pathlib import Path

import click

from vez import kube
from vez.cli import options, output
from vez.cli.text import plain
from vez.errors import UserError
from vez.packaging.removal.uninstall import Report, run
from vez.wording import count

_LISTED = 20
_DONE = ("Stopped", "Removed", "Restarted")


@click.command()
@click.option("--dry-run", is_flag=True, help="Say what would be done, and change nothing.")
@click.option(
    "--keep-running",
    is_flag=True,
    help="Restart no job. One whose template cannot change then keeps its gate, as will its new pods.",
)
@click.option("--context", help="Use this context of the kubeconfig.")
@click.option("--kubeconfig", type=options.FILE, help="Use this file instead of $KUBECONFIG.")
@options.json_option
def uninstall(dry_run: bool, keep_running: bool, context: str | None, kubeconfig: Path | None, as_json: bool) -> None:
    """Stop vez, and take its webhooks, finalizers and scheduling gates out of a cluster. No queue is deleted.

    Gated pods start, and suspended jobs stay so. A running Job on a topology flavor is restarted, since Kubernetes
    lets the gate out of its template in no other way. If Kueue runs the cluster, its finalizers and gates are left
    alone. Exits with 1 if a gate remains.
    """

    async def connected() -> Report:
        async with kube.connect(kubeconfig, context) as client:
            return await run(client, dry_run=dry_run, keep_running=keep_running)

    try:
        report = asyncio.run(connected())
    except kube.ApiError as error:
        raise UserError(f"cannot uninstall: {error}. Run this again once that is put right") from None
    if as_json:
        output.print_json(report)
    else:
        click.echo(plain("\n".join(_lines(report))))
    if report.still_gated:
        raise click.exceptions.Exit(1)


def _lines(report: Report) -> Iterator[str]:
    stop, remove, restart = ("Would stop", "Would remove", "Would restart") if report.dry_run else _DONE
    for name in report.stopped:
        yield f"{stop} the {name}."
    webhooks, definitions = count(len(report.webhooks), "webhook"), count(len(report.conversions), "CRD")
    yield f"{remove} {webhooks}, and the conversion of {definitions}."
    if report.left_to_kueue:
        yield "Kueue runs this cluster, or a migration does, so the finalizers and gates stay."
        return
    finalized, gated = (count(len(each), "object") for each in (report.finalizers, report.gates))
    yield f"{remove} the finalizers of {finalized}, and the gates of {gated}."
    yield from _listing(f"{restart}, to get the gate out of the template:", report.restarted)
    yield from _listing("These keep a gate in their template, which holds back their new pods:", report.still_gated)
    yield from _listing("These stay suspended until you resume them, or another queue starts them:", report.suspended)


def _listing(heading: str, names: list[str]) -> Iterator[str]:
    if names:
        yield f"\n{heading}"
        yield from (f"  {name}" for name in names[:_LISTED])
        if len(names) > _LISTED:
            yield f"  and {len(names) - _LISTED:,} more; --json lists all"
