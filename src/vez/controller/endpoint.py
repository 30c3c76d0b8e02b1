"""One loopback address for the webhooks of all replicas, which is what a Service gives inside a cluster.

Every replica listens on the port that is registered, with SO_REUSEPORT, and the kernel deals the connections out. One
that dies drops out by itself. One that hangs does not, so the others move to a fresh port and leave it behind. They
find it by datagrams to the same port number, which the kernel deals out likewise, and which cost far less than TLS.
"""

import asyncio
import contextlib
import logging
import socket
import ssl
from collections.abc import AsyncIterator
from typing import Any, NamedTuple, Self

from aiohttp import web
from yarl import URL

from vez import kube
from vez.api.config import Configuration, Webhook
from vez.controller import certificate, install
from vez.errors import UserError

log = logging.getLogger(__name__)

_LOOPBACK = "127.0.0.1"
_KEPT_PORTS = 4  # Every API server takes a moment to hear of a move.
_PROBES = 4  # Each meets a given one of two replicas half of the time.
_KNOCK = b"vez?"
_TICK_SECONDS, _TICKS = 0.25, 8


class _Echo(asyncio.DatagramProtocol):
    def connection_made(self, transport: Any) -> None:
        self._reply = transport.sendto

    def datagram_received(self, data: bytes, addr: tuple[str | Any, int]) -> None:
        if data == _KNOCK:
            self._reply(b"here", addr)


class _Listener(NamedTuple):
    site: web.TCPSite
    echo: asyncio.DatagramTransport
    certificate: bytes


class Endpoint:
    def __init__(self, client: kube.Client, config: Configuration, runner: web.AppRunner) -> None:
        self._client = client.unqueued()
        self._config = config
        self._runner = runner
        self._listeners: dict[int, _Listener] = {}
        self._changed = asyncio.Event()
        self._watchers = [
            kube.Watcher(
                client,
                kind,
                on_change=lambda _: self._changed.set(),
                on_delete=lambda _: self._changed.set(),
                fields=f"metadata.name={install.NAME}",
            )
            for kind in install.REGISTRATIONS
        ]

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, client: kube.Client, config: Configuration, app: web.Application) -> AsyncIterator[Self]:
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await runner.setup()
        endpoint = cls(client, config, runner)
        try:
            yield endpoint
        finally:
            for port in list(endpoint._listeners):
                await endpoint._close(port)
            await runner.cleanup()

    async def register(self) -> None:
        """Serve, and replace what an earlier run registered. Replicas that run already will follow."""
        # Kueue's usual port is not insisted on, so that several clusters can be served from one machine.
        port = self._config.webhook.port
        try:
            await self._move(0 if port == Webhook().port else port)
        except OSError as error:
            raise UserError(f"cannot serve the webhooks: {error.strerror}. Choose another webhook.port") from error

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for watcher in self._watchers:
                tasks.create_task(watcher.run())
            tasks.create_task(self._follow())
            tasks.create_task(self._patrol())

    def _registered(self) -> dict[int, bytes]:
        """Ports and their certificates. The two configurations differ while a move is under way."""
        found = (each for watcher in self._watchers for each in watcher.objects.values())
        addresses = (hook.client_config for each in found for hook in each.webhooks)
        return {url.port: each.ca_bundle for each in addresses if (url := URL(each.url)).host == _LOOPBACK and url.port}

    async def _follow(self) -> None:
        while True:
            await self._changed.wait()
            self._changed.clear()
            for port, trusted in self._registered().items():
                try:
                    if not self._serves(port, trusted) and (ours := await self._certificate()).pem == trusted:
                        await self._listen(port, ours)
                except OSError as error:
                    log.warning("cannot serve the webhooks on port %d: %s", port, error.strerror)
                except kube.ApiError as error:
                    log.warning("cannot read the webhooks' certificate, and will try again: %s", error)
                    await asyncio.sleep(1)
                    self._changed.set()

    async def _patrol(self) -> None:
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            ports = list(self._registered())
            if not await _all_answer(ports * _PROBES) and ports == list(self._registered()):
                log.warning("a replica does not answer on the webhooks' port; moving them to another")
                try:
                    await self._move(0)
                except (OSError, kube.ApiError) as error:
                    log.warning("cannot move the webhooks, and will try again: %s", error)

    async def _move(self, port: int) -> None:
        ours = await self._certificate()
        if port and await _is_a_strangers(port, ours.pem):
            raise OSError(None, f"port {port} is in use")
        port = port or _free_port()
        await self._listen(port, ours)
        await install.register_webhooks(self._client, self._config, f"https://{_LOOPBACK}:{port}", ours.pem)

    async def _certificate(self) -> certificate.Certificate:
        return await certificate.shared(self._client, self._config.namespace, _LOOPBACK)

    def _serves(self, port: int, trusted: bytes) -> bool:
        return port in self._listeners and self._listeners[port].certificate == trusted

    async def _listen(self, port: int, ours: certificate.Certificate) -> None:
        if self._serves(port, ours.pem):
            return
        await self._close(port)
        site = web.TCPSite(self._runner, _LOOPBACK, port, ssl_context=ours.tls, reuse_port=True)
        echo, _ = await asyncio.get_running_loop().create_datagram_endpoint(_Echo, (_LOOPBACK, port), reuse_port=True)
        try:
            await site.start()
        except BaseException:
            echo.close()
            raise
        self._listeners[port] = _Listener(site, echo, ours.pem)
        for old in list(self._listeners)[:-_KEPT_PORTS]:
            if old not in self._registered():
                await self._close(old)

    async def _close(self, port: int) -> None:
        if listener := self._listeners.pop(port, None):
            listener.echo.close()
            await listener.site.stop()


def _free_port() -> int:
    """Asked for without SO_REUSEPORT, or it could be one that another cluster's replicas share."""
    while True:
        with socket.socket() as stream, socket.socket(type=socket.SOCK_DGRAM) as datagrams:
            stream.bind((_LOOPBACK, 0))
            with contextlib.suppress(OSError):
                datagrams.bind(stream.getsockname())
                return int(stream.getsockname()[1])


async def _is_a_strangers(port: int, trusted: bytes) -> bool:
    """Whether a server with another certificate listens there. The kernel would let us share its port."""
    tls = ssl.create_default_context(cadata=trusted.decode())
    try:
        async with asyncio.timeout(_TICK_SECONDS * _TICKS):
            _, writer = await asyncio.open_connection(_LOOPBACK, port, ssl=tls)
    except OSError as error:
        return isinstance(error, ssl.SSLError)
    writer.transport.abort()
    return False


async def _all_answer(ports: list[int]) -> bool:
    """The wait is counted in ticks, so that a pause of our own is not blamed on another replica."""
    with contextlib.ExitStack() as stack:
        waiting = [stack.enter_context(socket.socket(type=socket.SOCK_DGRAM)) for _ in ports]
        for caller, port in zip(waiting, ports, strict=True):
            caller.setblocking(False)
            caller.sendto(_KNOCK, (_LOOPBACK, port))
        for _ in range(_TICKS):
            await asyncio.sleep(_TICK_SECONDS)
            if not (waiting := [caller for caller in waiting if not _has_reply(caller)]):
                return True
    return False


def _has_reply(caller: socket.socket) -> bool:
    try:
        return bool(caller.recv(16))
    except OSError:
        return False
