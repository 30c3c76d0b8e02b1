"""Keeps the conversion of Kueue's CRDs pointed at vez. Every replica does, since there may be no leader."""

import asyncio
import contextlib
import dataclasses
import logging
from typing import Any, NoReturn

import msgspec

from vez import kube
from vez.api import crds, kinds
from vez.api.core import AnyObject
from vez.api.meta import ObjectMeta
from vez.api.model import Model
from vez.controller import installed
from vez.controller.endpoint import registration
from vez.controller.patches import Json

log = logging.getLogger(__name__)

_PAUSE_SECONDS = 0.5  # Replicas that disagree for a moment must not take turns at full speed.


class _DefinitionSpec(Model):
    conversion: Json = msgspec.field(default_factory=dict)


class _Definition(Model):
    metadata: ObjectMeta
    spec: _DefinitionSpec


class ConversionRoute:
    def __init__(self, client: kube.Client) -> None:
        self.address: Json = {}
        """A clientConfig without a path."""
        self._client = client.unqueued()
        self._reached: Json = {}
        self._changed = asyncio.Event()

    @property
    def is_current(self) -> bool:
        return self._reached == self.address

    def aim(self, address: Json) -> None:
        if address != self.address:
            self.address = address
            self._changed.set()

    async def run(self) -> None:
        narrow: Any = AnyObject
        kind = dataclasses.replace(kinds.CRD, model=narrow)
        watchers = [registration.watch_one(self._client, kind, name, self._changed) for name in installed.KUEUE_CRDS]
        async with asyncio.TaskGroup() as tasks:
            for watcher in watchers:
                tasks.create_task(watcher.run())
            for watcher in watchers:
                await watcher.synced.wait()
            await self._keep()

    async def _keep(self) -> NoReturn:
        complaint = ""
        while True:
            await self._changed.wait()
            self._changed.clear()
            address = self.address
            try:
                await point_at(self._client, address)
            except kube.ApiError as error:
                if complaint != (complaint := str(error)):
                    log.warning("cannot point the CRDs' conversion at vez, and will keep trying: %s", complaint)
                self._changed.set()
            else:
                self._reached, complaint = address, ""
            await asyncio.sleep(_PAUSE_SECONDS)


async def point_at(client: kube.Client, client_config: Json) -> None:
    """Send here the conversions of those CRDs that ask for it. `client_config` has no path.

    They are read by name, since a cluster's whole list of CRDs can run to many megabytes.
    One that points here already is not written, since a write makes the API server drop its watches of that kind.
    """
    wanted = crds.conversion(client_config)
    await asyncio.gather(*(_point(client, name, wanted) for name in installed.KUEUE_CRDS))


async def _point(client: kube.Client, name: str, wanted: Json) -> None:
    while True:
        try:
            found = await client.get(kinds.CRD, None, name, into=_Definition)
        except kube.NotFound:
            return
        if found.metadata.annotations.get(crds.CONVERSION_ANNOTATION) != "true" or found.spec.conversion == wanted:
            return
        # On this version only: a handover may be giving the CRD back to Kueue.
        changes = {"/metadata/resourceVersion": found.metadata.resource_version, "/spec/conversion": wanted}
        patch = [{"op": "add", "path": path, "value": value} for path, value in changes.items()]
        with contextlib.suppress(kube.Conflict):
            await client.json_patch(kinds.CRD, None, name, patch)
            return
