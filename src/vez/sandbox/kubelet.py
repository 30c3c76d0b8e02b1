"""One stand-in for the kubelets of all virtual nodes: it plays each bound pod's script and reports nodes Ready."""

import asyncio
import contextlib
import logging
import math
import sys
import time
from collections.abc import Awaitable, Callable
from typing import Any

from vez import kube
from vez.api import kinds
from vez.api.core import Node, Pod
from vez.api.times import format_time, parse_time
from vez.errors import UserError
from vez.sandbox import pod_script
from vez.sandbox.exporter import Exporter
from vez.sandbox.pod_script import Script

log = logging.getLogger(__name__)

NODE_READY = "sandbox.vez.dev/ready"  # "false" on a node makes it NotReady.

_RESTART_SECONDS = 1.0  # The shortest life of a container that is restarted in place.


class Kubelet:
    def __init__(self, client: kube.Client) -> None:
        self._client = client
        self._tasks = asyncio.TaskGroup()
        self._players: dict[str, tuple[_Player, asyncio.Task[None]]] = {}  # By the pod's UID.

    async def run(self) -> None:
        pods = kube.Watcher(
            self._client, kinds.POD, fields="spec.nodeName!=", on_change=self._pod_changed, on_delete=self._pod_deleted
        )
        nodes = kube.Watcher(self._client, kinds.NODE, on_change=self._node_changed, on_delete=lambda _: None)
        exporter = Exporter(lambda: nodes.objects.values(), lambda: pods.objects.values())
        async with exporter.serving() as url, self._tasks:
            for watcher in (pods, nodes):
                self._tasks.create_task(watcher.run())
                await watcher.synced.wait()
            log.info("GPU metrics at %s", url)
            log.info("kubelet ready")

    def _pod_changed(self, pod: Pod) -> None:
        if known := self._players.get(pod.metadata.uid):
            known[0].update(pod)
        else:
            player = _Player(self._client, pod)
            self._players[pod.metadata.uid] = player, self._tasks.create_task(player.play())

    def _pod_deleted(self, pod: Pod) -> None:
        if known := self._players.pop(pod.metadata.uid, None):
            known[1].cancel()

    def _node_changed(self, node: Node) -> None:
        ready = node.metadata.annotations.get(NODE_READY) != "false"
        if node.ready != ready:
            self._tasks.create_task(self._report_node(node, ready))

    async def _report_node(self, node: Node, ready: bool) -> None:
        condition = {
            "type": "Ready",
            "status": str(ready),
            "reason": "KubeletReady" if ready else "KubeletNotReady",
            "lastTransitionTime": format_time(time.time()),
        }
        patch = {
            "metadata": {"resourceVersion": node.metadata.resource_version},  # A newer version gets its own report.
            "status": {
                "conditions": [*(other for other in node.status.conditions if other.type != "Ready"), condition]
            },
        }
        name = node.metadata.name
        await _insist(lambda: self._client.merge_patch(kinds.NODE, None, name, patch, subresource="status"))


class _Player:
    """The life of one pod on its node. Its annotations are read again whenever it changes."""

    def __init__(self, client: kube.Client, pod: Pod) -> None:
        self._client = client
        self._pod = pod
        self._changed = asyncio.Event()
        self._started = parse_time(pod.status.start_time) if pod.status.start_time else time.time()
        self._deleted = time.time() if pod.metadata.deletion_timestamp else math.inf
        self._restart_count = 0

    def update(self, pod: Pod) -> None:
        self._pod = pod
        if pod.metadata.deletion_timestamp:
            self._deleted = min(self._deleted, time.time())
        self._changed.set()

    async def play(self) -> None:
        if not self._pod.terminal:
            await self._run()
        await self._wait_until(lambda: self._deleted)
        metadata = self._pod.metadata
        await _insist(
            lambda: self._client.delete(kinds.POD, metadata.namespace, metadata.name, uid=metadata.uid, grace_seconds=0)
        )

    async def _run(self) -> None:
        if self._pod.status.phase != "Running" and not self._pod.metadata.deletion_timestamp:
            await self._report(pod_script.running_status(self._pod, self._started, self._restart_count))
        while True:
            await self._wait_until(self._end)
            script = Script.of(self._pod)
            if self._pod.terminal:
                return
            if self._pod.metadata.deletion_timestamp or not script.restarts:
                break
            self._started, self._restart_count = time.time(), self._restart_count + 1
            await self._report(pod_script.running_status(self._pod, self._started, self._restart_count))
        if self._pod.metadata.deletion_timestamp:
            script = script.cut_short()
        await self._report(pod_script.ended_status(self._pod, self._started, time.time(), self._restart_count, script))

    def _end(self) -> float:
        script = Script.of(self._pod)
        if self._pod.metadata.deletion_timestamp:
            return self._deleted + script.stop_seconds
        return self._started + max(script.run_seconds, _RESTART_SECONDS if script.restarts else 0.0)

    async def _wait_until(self, moment: Callable[[], float]) -> None:
        while (left := moment() - time.time()) > 0:
            self._changed.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(None if left == math.inf else left):
                    await self._changed.wait()

    async def _report(self, status: dict[str, Any]) -> None:
        metadata = self._pod.metadata
        patch = {"metadata": {"uid": metadata.uid}, "status": status}  # Never onto a successor of the same name.
        await _insist(
            lambda: self._client.merge_patch(kinds.POD, metadata.namespace, metadata.name, patch, subresource="status")
        )


async def _insist(write: Callable[[], Awaitable[object]]) -> None:
    """Repeat a write, which must be safe to repeat, until the API server has taken or refused it."""
    backoff = kube.Backoff()
    while True:
        try:
            await write()
        except (kube.Unavailable, kube.Uncertain):
            await asyncio.sleep(backoff.next())
            continue
        except (kube.NotFound, kube.Conflict):
            pass  # The object has gone or changed, and the watch will tell.
        except kube.ApiError as error:
            log.warning("a write was refused: %s", error)
        return


async def _serve(kubeconfig: str) -> None:
    async with kube.connect(kubeconfig) as client:
        await Kubelet(client).run()


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    try:
        asyncio.run(_serve(sys.argv[1]))
    except KeyboardInterrupt:
        sys.exit(130)
    except UserError as error:
        sys.exit(str(error))
