"""The controller as one process outside the cluster, from its start to its end."""

import asyncio
import contextlib
import gc
import logging
import signal
from pathlib import Path

from vez import kube
from vez.api import config as configuration
from vez.api.config import Configuration, Webhook
from vez.controller import certificate, install, jobs
from vez.controller.leader import Leader
from vez.controller.mirror import Mirror
from vez.controller.webhooks import Webhooks
from vez.errors import UserError

log = logging.getLogger(__name__)

_LOOPBACK = "127.0.0.1"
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
            await _serve(client, config)
        except* (kube.ApiError, UserError) as failures:
            error = failures.exceptions[0]
            raise error if isinstance(error, UserError) else UserError(f"cannot set up the cluster: {error}") from None


async def _serve(client: kube.Client, config: Configuration) -> None:
    await install.install_crds(client)
    mirror = Mirror(client, [adapter.kind for adapter in jobs.adapters(config.integrations.frameworks)])
    webhooks = Webhooks(mirror, config)
    leader = Leader(client, mirror, config)
    tls, trusted = certificate.self_signed(_LOOPBACK)
    # Kueue's usual port is not insisted on, so that several clusters can be served from one machine.
    port = 0 if config.webhook.port == Webhook().port else config.webhook.port
    try:
        async with webhooks.serve(_LOOPBACK, port, tls) as url, asyncio.TaskGroup() as tasks:
            tasks.create_task(mirror.run())
            await mirror.synced()
            await install.register_webhooks(client, config, url, trusted)
            await install.await_webhooks(client, webhooks)
            tasks.create_task(leader.run())
            await leader.deciding.wait()
            _calm_garbage_collector()
            log.info("controller ready")
    finally:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(leader.hand_over(), _FAREWELL_SECONDS)


def _unused_locally(config: Configuration) -> list[str]:
    given, usual = config.webhook, Webhook()
    unused = {"webhook.host": given.host != usual.host, "webhook.certDir": given.cert_dir != usual.cert_dir}
    why = "has no effect with --local, which serves on loopback with a certificate of its own"
    return [f"{name}: {why}" for name, is_given in unused.items() if is_given]


def _calm_garbage_collector() -> None:
    """Nearly all garbage here is freed by reference counts, and a full collection stalls every write and webhook."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000, 10, 10)
