"""One replica of the controller, from its start to its end."""

import asyncio
import contextlib
import dataclasses
import logging
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from pathlib import Path
from typing import Any, NoReturn

from aiohttp import web

from vez.api import config as configuration
from vez.api import installed
from vez.api.config import Configuration, Webhook, in_pod
from vez.api.errors import UserError
from vez.controller import metrics
from vez.controller.endpoint import in_cluster
from vez.controller.endpoint.conversion_route import ConversionRoute
from vez.controller.endpoint.loopback import LoopbackEndpoint
from vez.controller.leader.leadership import Leadership
from vez.controller.reconcile.unqueued import UnqueuedReporter
from vez.controller.replica import bootstrap, memory, standby
from vez.controller.replica.health import Probes
from vez.controller.webhooks.server import Webhooks
from vez.io import kube
from vez.io.interlock import Interlock
from vez.workloads import jobs
from vez.workloads.state.cache import ClusterInformers
from vez.workloads.webhook_config import rules

log = logging.getLogger(__name__)

_SETUP_ATTEMPTS = 8
_LAST_WRITES_SECONDS = 3.0
_DRAIN_SECONDS = 5.0
"""How long a pod goes on serving after SIGTERM, because its Service takes a moment to stop sending it requests."""


@dataclasses.dataclass(frozen=True)
class ControllerOptions:
    """The flags of `vez controller`."""

    local: bool = False
    default_policy: bool = False
    kubeconfig: Path | None = None
    context: str | None = None


async def run_until_signalled(config: Configuration, options: ControllerOptions) -> None:
    """Returns after SIGTERM or SIGINT. Raises UserError if it cannot start."""
    probes = Probes()
    running = asyncio.create_task(_run(config, options, probes))

    def stop() -> None:
        probes.stopping = True
        running.cancel()

    for how in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(how, stop)
    with contextlib.suppress(asyncio.CancelledError):
        await running
    log.info("controller stopped")


async def _run(config: Configuration, options: ControllerOptions, probes: Probes) -> None:
    limits = config.client_connection
    qps, burst = (limits.qps, limits.burst) if limits else (None, None)
    async with kube.connect(options.kubeconfig, options.context, qps, burst) as client:
        for warning in configuration.unsupported(config) + _ignored_settings(config, options.local):
            log.warning("%s", warning)
        if not options.local:
            config = in_pod.adapt(config, client.transport.namespace)
        try:
            await _Replica(client, config, options, probes).run()
        except* (kube.ApiError, UserError) as failures:
            error: BaseException = failures
            while isinstance(error, BaseExceptionGroup):
                error = error.exceptions[0]
            raise error if isinstance(error, UserError) else UserError(f"cannot set up the cluster: {error}") from None


class _Replica:
    """Keeps the cache and the servers running. While the interlock is released, it also competes for the Lease."""

    def __init__(self, client: kube.Client, config: Configuration, options: ControllerOptions, probes: Probes) -> None:
        self._client = client
        self._config = config
        self._options = options
        self._probes = probes
        self._adapters = jobs.adapters(config.integrations.frameworks)
        self._cache = ClusterInformers(client, jobs.watched(config.integrations.frameworks))
        self._may_list = asyncio.Event()
        self._leader: Leadership | None = None  # While it leads.
        self._election = kube.Election(client, config.leader_election)
        self._interlock = Interlock(client, config)
        self._webhooks = Webhooks(self._cache, config)
        app = self._webhooks.application()
        app.middlewares.append(probes.guard)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        self._route = ConversionRoute(client)
        endpoint = LoopbackEndpoint if options.local else in_cluster.ServiceEndpoint
        self._endpoint = endpoint(client, config, self._runner, self._route)

    async def run(self) -> None:
        """Run until cancelled. Conversions are answered before anything is listed, since a list may need them."""
        client, config, options, endpoint = self._client, self._config, self._options, self._endpoint
        async with contextlib.AsyncExitStack() as stack:
            await stack.enter_async_context(_in_background(memory.GarbageCollector(self._cache).run()))
            await self._runner.setup()
            stack.push_async_callback(self._runner.cleanup)
            if options.local:
                await _retry(lambda: bootstrap.create_namespaces(client, config))
            await _retry(endpoint.start)
            await stack.enter_async_context(self._probes.serving(config.health, "127.0.0.1" if options.local else None))
            await stack.enter_async_context(metrics.serving(config, self._tally, client, endpoint.tls))
            address = self._route.address
            await _retry(lambda: bootstrap.install_crds(client, address, with_policy=options.default_policy))
            await stack.enter_async_context(_in_background(self._watch()))
            await stack.enter_async_context(_in_background(endpoint.run()))
            stack.push_async_callback(self._drain)
            await stack.enter_async_context(_in_background(self._route.run()))
            while True:
                async with _in_background(self._stand_by_for_interlock()):
                    await self._interlock.released()
                async with _in_background(self._stand_for_election()):
                    await self._interlock.engaged()

    def _tally(self) -> metrics.MetricsRecorder | None:
        return self._leader.metrics if self._leader else None

    async def _watch(self) -> None:
        await self._may_list.wait()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._cache.run())
            await self._cache.synced()
            self._probes.synced.set()

    async def _drain(self) -> None:
        if self._probes.stopping and not self._options.local:
            await asyncio.sleep(_DRAIN_SECONDS)

    async def _stand_by_for_interlock(self) -> None:
        """Once the interlock has a reason to hold vez back, withdraw the webhooks and log that reason."""
        while not self._interlock.why:
            await asyncio.sleep(0.1)
        self._may_list.set()
        await self._withdraw()
        async with _in_background(standby.stand_by(self._cache, self._adapters)):
            logged = ""
            while True:
                if logged != (logged := self._interlock.why) and logged:
                    log.info("standing by, deciding nothing: %s", logged)
                await asyncio.sleep(1)

    async def _withdraw(self) -> None:
        backoff = kube.Backoff()
        while True:
            try:
                return await self._endpoint.withdraw()
            except kube.ApiError as error:
                log.warning("cannot take our webhooks out, and will try again: %s", error)
            await asyncio.sleep(backoff.next())

    async def _stand_for_election(self) -> None:
        try:
            async with _in_background(self._election.run()):
                # A leader's cache must be newer than its term. Trying for the Lease first saves a second list.
                await self._election.tried.wait()
                self._may_list.set()
                while True:
                    async with _in_background(self._stand_by()):
                        term = await self._election.win()
                    async with _in_background(self._lead(term)):
                        await term.ended()
                    log.warning("lost the Lease; writing nothing until it is won again")
        finally:
            await _last_writes(self._election.release())

    async def _stand_by(self) -> NoReturn:
        await self._probes.synced.wait()
        serving = "" if self._options.local else ", and serving webhooks"
        log.info("standing by%s; the Lease was last held by %s", serving, self._election.holder)
        await standby.stand_by(self._cache, self._adapters)

    async def _lead(self, term: kube.LeaderTerm) -> None:
        """Lead for one term. Every term begins like a cold start: with a consistent read and a new engine."""
        await _retry_while_unreachable(self._endpoint.take_over)  # First, since a list may need conversions.
        await self._probes.synced.wait()
        await _retry_while_unreachable(lambda: self._endpoint.register(self._webhooks))
        answering = asyncio.Event()
        await self._cache.catch_up(term.began)
        await standby.forget_finished(self._cache, self._adapters)
        client = self._client.in_charge(rules.FIELD_MANAGER, term.check)
        leader = Leadership(client, self._cache, self._config)
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(leader.run())
                tasks.create_task(self._endpoint.maintain(answering))
                await leader.deciding.wait()
                self._leader = leader
                tasks.create_task(UnqueuedReporter(client, self._cache, self._config).run())
                await answering.wait()
                log.info("controller ready")
        finally:
            self._leader = None
            if not term.is_over:
                await _last_writes(leader.hand_over())


@contextlib.asynccontextmanager
async def _in_background(work: Coroutine[Any, Any, object]) -> AsyncIterator[None]:
    """Run a coroutine while the block runs, and cancel it at the end. If it fails, the block fails."""
    async with asyncio.TaskGroup() as tasks:
        task = tasks.create_task(work)
        yield
        task.cancel()


async def _retry(step: Callable[[], Awaitable[None]]) -> None:
    """Repeat a step of the setup a few times if its reply is lost. Every such step is safe to repeat."""
    backoff = kube.Backoff()
    for _ in range(_SETUP_ATTEMPTS - 1):
        with contextlib.suppress(kube.Uncertain):
            return await step()
        await asyncio.sleep(backoff.next())
    return await step()


async def _retry_while_unreachable(step: Callable[[], Awaitable[None]]) -> None:
    """Repeat a step at the start of a term. If the API server stays away, the end of the term cancels this."""
    backoff = kube.Backoff()
    while True:
        try:
            return await step()
        except (kube.Unavailable, kube.Uncertain) as error:
            log.warning("cannot register the webhooks, and will try again: %s", error)
        await asyncio.sleep(backoff.next())


async def _last_writes(writes: Awaitable[None]) -> None:
    """Give the writes at the end of a term a few seconds. If they fail, the replica stops all the same."""
    with contextlib.suppress(TimeoutError, kube.ApiError):
        await asyncio.wait_for(writes, _LAST_WRITES_SECONDS)


def _ignored_settings(config: Configuration, local: bool) -> list[str]:
    given, usual = config.webhook, Webhook()
    unused = []
    if local and given.host != usual.host:
        unused.append("webhook.host: has no effect with --local, which serves on loopback")
    if given.cert_dir != usual.cert_dir:
        unused.append(f"webhook.certDir: has no effect; the certificate is in the Secret {installed.SECRET}")
    return unused
