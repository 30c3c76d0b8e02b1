"""Where the metrics are served."""

import contextlib
import errno
import logging
import ssl
from collections.abc import AsyncIterator
from functools import partial
from http import HTTPStatus

from aiohttp import web
from prometheus_client import exposition

from vez import kube
from vez.api.config import Configuration
from vez.api.config.settings import Metrics
from vez.controller.metrics.access import Access
from vez.controller.metrics.tally import REGISTRY
from vez.errors import UserError

log = logging.getLogger(__name__)

PATH = "/metrics"
_LOOPBACK = "127.0.0.1"
_ADVICE = {
    HTTPStatus.UNAUTHORIZED: "send a ServiceAccount's token as a bearer token",
    HTTPStatus.FORBIDDEN: f"bind this user to a ClusterRole that may get the nonResourceURL {PATH}",
}


@contextlib.asynccontextmanager
async def serving(
    config: Configuration, client: kube.Client | None = None, tls: ssl.SSLContext | None = None
) -> AsyncIterator[None]:
    """With `tls`, on every interface and to those whom the API server allows. Without, on a free port of loopback.

    `metrics.bindAddress` overrides either address.
    """
    access = None
    if tls:
        assert client is not None, "tokens cannot be reviewed without a client"
        access = Access(client, PATH)
    address = (config.metrics or Metrics()).address() if config.metrics or tls else ("", 0)
    app = web.Application()
    app.router.add_get(PATH, partial(_scrape, access))
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        if address:
            host, port = address
            await _listen(runner, host or (None if tls else _LOOPBACK), port, tls)
        yield
    finally:
        await runner.cleanup()


async def _listen(runner: web.AppRunner, host: str | None, port: int, tls: ssl.SSLContext | None) -> None:
    try:
        await web.TCPSite(runner, host, port, ssl_context=tls).start()
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise UserError(f"cannot serve the metrics: {error.strerror}. Choose another metrics.bindAddress") from None
        # Replicas on one machine share a configuration, and each has metrics of its own.
        log.warning("metrics.bindAddress: port %d is taken, so the metrics are served on another", port)
        await web.TCPSite(runner, host, 0, ssl_context=tls).start()
    bound, port, *_ = runner.addresses[0]
    scheme = "https" if tls else "http"
    log.info("serving metrics at %s://%s:%d%s", scheme, f"[{bound}]" if ":" in bound else bound, port, PATH)


async def _scrape(access: Access | None, request: web.Request) -> web.StreamResponse:
    if access and (status := await access.check(request.headers.get("Authorization", ""))) != HTTPStatus.OK:
        return web.Response(status=status, text=f"{status.phrase}: {_ADVICE.get(status, 'try again')}\n")
    encode, content_type = exposition.choose_encoder(request.headers.get("Accept", ""))
    return web.Response(body=encode(REGISTRY), headers={"Content-Type": content_type})
