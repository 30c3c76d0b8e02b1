"""One replica of the controller outside the cluster, from its start to its end."""

import asyncio
import contextlib
import gc
import logging
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from pathlib import Path
from typing import Any, NoReturn

from vez import kube
from vez.api import config as configuration
from vez.api.config import Configuration, Webhook
from vez.controller import hooks, install, jobs, metrics, standby
from vez.controller.endpoint import Endpoint
from vez.controller.leader import Leader
from vez.controller.mirror import Mirror
from vez.controller.webhooks import Webhooks
from vez.errors import UserError

log = logging.getLogger(__name__)

_SETUP_ATTEMPTS = 8
_FAREWELL_SECONDS = 3.0


async def run_until_signalled(config: Configuration, kubeconfig: Path | None, context: str | None) -> None:
    """Returns after SIGTERM or SIGINT. Raises UserError if it cannot start."""
    running = asyncio.create_task(run(config, kubeconfig, context))
    for how in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(how, running.cancel)
    with contextlib.suppress(asyncio.CancelledError):
        await running
    log.info("controller stopped")


async def run(config: Configuration, kubeconfig: Path | None, context: str | None) -> None:
    """Runs until it is cancelled."""
    limits = config.client_connection
    qps, burst = (limits.qps, limits.burst) if limits else (None, None)
    async with kube.connect(kubeconfig, context, qps, burst) as client:
        for warning in configuration.unsupported(config) + _unused_locally(config):
            log.warning("%s", warning)
        try:
            async with metrics.serving(config):
                await _Replica(client, config).run()
        except* (kube.ApiError, UserError) as failures:
            error: BaseException = failures
            while isinstance(error, BaseExceptionGroup):
                error = error.exceptions[0]
            raise error if isinstance(error, UserError) else UserError(f"cannot set up the cluster: {error}") from None


class _Replica:
    """Watches and serves the webhooks all the while, and leads whenever it holds the Lease."""

    def __init__(self, client: kube.Client, config: Configuration) -> None:
        self._client = client
        self._config = config
        self._adapters = jobs.adapters(config.integrations.frameworks)
        self._mirror = Mirror(client, [adapter.kind for adapter in self._adapters])
        self._election = kube.Election(client, config.leader_election)

    async def run(self) -> None:
        client, config = self._client, self._config
        await _insist(lambda: install.install_crds(client))
        await _insist(lambda: install.create_namespaces(client, config))
        webhooks = Webhooks(self._mirror, config)
        async with Endpoint.open(client, config, webhooks.application()) as endpoint, self._campaign():
            # A replica that wins before its first list has no need of a second.
            await self._election.tried.wait()
            async with _meanwhile(self._mirror.run()):
                await self._mirror.synced()
                await _insist(endpoint.register)
                async with _meanwhile(endpoint.run()):
                    await install.await_webhooks(client, webhooks)
                    await self._take_turns()

    @contextlib.asynccontextmanager
    async def _campaign(self) -> AsyncIterator[None]:
        try:
            async with _meanwhile(self._election.run()):
                yield
        finally:
            await _farewell(self._election.release())

    async def _take_turns(self) -> NoReturn:
        while True:
            if not self._election.term:
                _calm_garbage_collector()
                log.info("standing by, and serving webhooks; the Lease was last held by %s", self._election.holder)
            async with _meanwhile(standby.stand_by(self._mirror, self._adapters)):
                term = await self._election.win()
            async with _meanwhile(self._lead(term)):
                await term.ended()
            log.warning("lost the Lease; writing nothing until it is won again")

    async def _lead(self, term: kube.Term) -> None:
        """Every term begins like a cold start: with a consistent read and a new engine."""
        await self._mirror.catch_up(term.began)
        standby.forget_finished(self._mirror, self._adapters)
        leader = Leader(self._client.in_charge(hooks.FIELD_MANAGER, term.check), self._mirror, self._config)
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(leader.run())
                await leader.deciding.wait()
                log.info("controller ready")
                _calm_garbage_collector()
        finally:
            if not term.is_over:
                await _farewell(leader.hand_over())


@contextlib.asynccontextmanager
async def _meanwhile(work: Coroutine[Any, Any, object]) -> AsyncIterator[None]:
    """Run it beside the block, and no longer. Its failure is the block's."""
    async with asyncio.TaskGroup() as tasks:
        task = tasks.create_task(work)
        yield
        task.cancel()


async def _insist(step: Callable[[], Awaitable[None]]) -> None:
    """A step of the setup may be repeated, so a lost reply need not end the process."""
    backoff = kube.Backoff()
    for _ in range(_SETUP_ATTEMPTS - 1):
        with contextlib.suppress(kube.Uncertain):
            return await step()
        await asyncio.sleep(backoff.next())
    return await step()


async def _farewell(last_writes: Awaitable[None]) -> None:
    with contextlib.suppress(TimeoutError, kube.ApiError):
        await asyncio.wait_for(last_writes, _FAREWELL_SECONDS)


def _unused_locally(config: Configuration) -> list[str]:
    given, usual = config.webhook, Webhook()
    unused = {"webhook.host": given.host != usual.host, "webhook.certDir": given.cert_dir != usual.cert_dir}
    why = "has no effect with --local, which serves on loopback with a certificate of its own"
    return [f"{name}: {why}" for name, is_given in unused.items() if is_given]


def _calm_garbage_collector() -> None:
    """Nearly all garbage here is freed by reference counts, and a full collection stalls every write and webhook."""
    gc.unfreeze()  # The books of an earlier term may be among what was frozen.
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000, 10, 10)
