"""What the API server holds, kept current by watches.

A mirror decides nothing and writes nothing, so it can be kept warm by a process that is not in charge. Whoever takes
charge subscribes, and starts from what it holds.
"""

import asyncio
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeVar

from vez import kube
from vez.api import kinds
from vez.api.kinds import Kind
from vez.api.model import Model

M = TypeVar("M", bound=Model)

Key = tuple[str, str]
Subscriber = Callable[[Kind[Any], Any, bool], None]
"""Gets the kind, the object, and whether it is gone."""
Follower = Callable[[Any, bool], None]
"""Gets the object, and whether it is gone."""

_ALWAYS = (
    *kinds.KUEUE_KINDS,
    *kinds.VEZ_SETTINGS,
    kinds.NAMESPACE,
    kinds.NODE,
    kinds.PRIORITY_CLASS,
    kinds.POD,
)
# A pod that has ended holds nothing, so it may as well be gone.
_FIELDS = {kinds.POD.name: "status.phase!=Succeeded,status.phase!=Failed"}


class Mirror:
    def __init__(self, client: kube.Client, job_kinds: Iterable[Kind[Any]]) -> None:
        self.subscriber: Subscriber | None = None
        self._followers: dict[Kind[Any], list[Follower]] = {}
        self._watchers: dict[Kind[Any], kube.Watcher[Any]] = {
            kind: kube.Watcher(
                client,
                kind,
                on_change=partial(self._tell, kind, False),
                on_delete=partial(self._tell, kind, True),
                fields=_FIELDS.get(kind.name, ""),
            )
            for kind in (*_ALWAYS, *job_kinds)
        }

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for watcher in self._watchers.values():
                tasks.create_task(watcher.run())

    async def synced(self) -> None:
        """Returns once every kind has been listed."""
        for watcher in self._watchers.values():
            await watcher.synced.wait()

    async def catch_up(self, moment: float) -> None:
        """Returns once it shows all that was stored before this moment of `time.monotonic`."""
        await asyncio.gather(*(watcher.catch_up(moment) for watcher in self._watchers.values()))

    def follow(self, followed: Iterable[Kind[Any]], follower: Follower) -> None:
        """Hear of the present objects of these kinds and of every change to them, whoever is in charge."""
        for kind in followed:
            self._followers.setdefault(kind, []).append(follower)
            for obj in self.objects(kind).values():
                follower(obj, False)

    def objects(self, kind: Kind[M]) -> dict[Key, M]:
        """By namespace, which is empty for a cluster-scoped kind, and name."""
        return self._watchers[kind].objects

    def get(self, kind: Kind[M], name: str, namespace: str = "") -> M | None:
        return self.objects(kind).get((namespace, name))

    def has_reached(self, kind: Kind[Any], obj: Any) -> bool:
        """Whether the watch shows this very version of the object."""
        watched = self.objects(kind).get((obj.metadata.namespace, obj.metadata.name))
        return watched is not None and watched.metadata.resource_version == obj.metadata.resource_version

    def forget(self, kind: Kind[Any], name: str, namespace: str) -> None:
        """Free the memory of an object that no longer matters. It comes back if it changes."""
        self.objects(kind).pop((namespace, name), None)

    def _tell(self, kind: Kind[Any], gone: bool, obj: Any) -> None:
        if self.subscriber is not None:
            self.subscriber(kind, obj, gone)
        for follower in self._followers.get(kind, ()):
            follower(obj, gone)


def is_stale(candidate: Any, known: Any) -> bool:
    """Whether a version of an object is older than the one known, as a watch's is when a reply overtakes it."""
    new, old = candidate.metadata.resource_version, known.metadata.resource_version
    return bool((len(new), new) < (len(old), old))
