"""Leave nothing behind that blocks: no webhook, conversion, finalizer or gate. Every step can be run again."""

import asyncio
import contextlib

import msgspec

from vez import kube
from vez.api import kinds
from vez.api.config import Configuration
from vez.controller import installed
from vez.controller.endpoint import registration
from vez.controller.replica.interlock import Interlock
from vez.errors import UserError
from vez.packaging.removal import barrier, gates, marks, shelving, stopping


class Report(msgspec.Struct, kw_only=True):
    """What was done, or in a dry run would be. An object is written as `Kind namespace/name`."""

    dry_run: bool
    left_to_kueue: bool = False
    stopped: list[str] = []
    webhooks: list[str] = []
    conversions: list[str] = []
    finalizers: list[str] = []
    gates: list[str] = []
    restarted: list[str] = []
    suspended: list[str] = []
    still_gated: list[str] = []


async def run(client: kube.Client, *, dry_run: bool, keep_running: bool) -> Report:
    rival = await _rival(client)
    if await barrier.stands(client):
        raise UserError(
            "a migration has not ended, and new jobs would be refused for good. "
            "Finish it with `vez migrate --yes` or `vez migrate --back --yes`, and then uninstall"
        )
    converted = await shelving.converted_by_vez(client)
    if rival and converted:
        raise UserError(
            f"Kueue or a migration is at work, but the CRD {converted[0].name} still needs vez to convert it. "
            "Finish with `vez migrate`, and then uninstall"
        )
    report = Report(dry_run=dry_run, left_to_kueue=bool(rival), conversions=[each.name for each in converted])
    if not dry_run:
        await shelving.store_as_current(client, converted)
    report.stopped = await stopping.stop_controllers(client, dry_run)
    report.webhooks = await _registered(client)
    if not dry_run:
        await registration.withdraw(client)
        await shelving.shelve(client, converted)
    if rival:
        return report  # Its jobs wait behind the same gates, and it counts on the same finalizers.
    # The templates come first, so that no gated pod is made after the pods have been gone through.
    jobs = await gates.strip_templates(client, dry_run=dry_run, keep_running=keep_running)
    report.finalizers, pods = await marks.strip(client, dry_run)
    report.gates, report.restarted = jobs.stripped + pods, jobs.restarted
    report.suspended, report.still_gated = jobs.suspended, jobs.still_gated
    return report


async def _rival(client: kube.Client) -> str:
    rival = Interlock(client, Configuration())
    for kind in (kinds.CRD, kinds.LEASE, *registration.KINDS):  # A watch would keep trying for ever.
        if not await client.may_list(kind):
            raise UserError(f"you lack the right to list {kind.plural}; run this as an administrator of the cluster")
    looking = asyncio.create_task(rival.released())
    while not (looking.done() or rival.why):
        await asyncio.sleep(0.02)
    looking.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await looking
    return rival.why


async def _registered(client: kube.Client) -> list[str]:
    found = []
    for kind in registration.KINDS:
        with contextlib.suppress(kube.NotFound):
            configuration = await client.get(kind, None, installed.NAME, into=registration.Registration)
            found += [hook.name for hook in configuration.webhooks]
    return found
