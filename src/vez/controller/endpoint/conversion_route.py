"""Keeps the conversion of Kueue's CRDs pointed at vez. Every replica does, since there may be no leader."""

import asyncio
import dataclasses
import logging
from typing import Any, NoReturn

from vez import kube
from vez.api import kinds
from vez.api.core import AnyObject
from vez.controller import installed
from vez.controller.endpoint import registration
from vez.controller.patches import Json
from vez.controller.webhooks import conversion

log = logging.getLogger(__name__)

_PAUSE_SECONDS = 0.5  # Replicas that disagree for a moment must not take turns at full speed.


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
                await conversion.point_at(self._client, address)
            except kube.ApiError as error:
                if complaint != (complaint := str(error)):
                    log.warning("cannot point the CRDs' conversion at vez, and will keep trying: %s", complaint)
                self._changed.set()
            else:
                self._reached, complaint = address, ""
            await asyncio.sleep(_PAUSE_SECONDS)
