"""The controller's Prometheus metrics, and where they are served."""

import contextlib
import errno
import logging
from collections import Counter as Tally
from collections.abc import AsyncIterator, Iterator

from aiohttp import web
from prometheus_client import CollectorRegistry, Counter, exposition
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from vez.api.config import Configuration
from vez.controller.books import Books
from vez.errors import UserError

log = logging.getLogger(__name__)

_LOOPBACK = "127.0.0.1"
_QUEUE = ("namespace", "local_queue")

REGISTRY = CollectorRegistry()
DEADLINE_WARNINGS = Counter(
    "vez_deadline_warnings_total", "Times that a job was found unable to meet its deadline", _QUEUE, registry=REGISTRY
)
DEADLINES = Counter(
    "vez_deadlines_total", "Jobs with a deadline that have ended", (*_QUEUE, "outcome"), registry=REGISTRY
)


class Gauges(Collector):
    """Read from the leader's books when they are asked for, so they cost nothing otherwise."""

    def __init__(self, books: Books) -> None:
        self._books = books

    def collect(self) -> Iterator[GaugeMetricFamily]:
        late: Tally[tuple[str, str]] = Tally()
        for ticket in self._books.by_key.values():
            if (spec := ticket.spec) and spec.timing.deadline is not None:
                late[spec.namespace, spec.queue] += self._books.lateness(ticket) is not None
        help = "Jobs that wait or run, and are not expected to meet their deadline"
        gauge = GaugeMetricFamily("vez_deadlines_at_risk", help, labels=_QUEUE)
        for queue, count in late.items():
            gauge.add_metric(queue, count)
        yield gauge


@contextlib.asynccontextmanager
async def serving(config: Configuration) -> AsyncIterator[None]:
    """On loopback unless a host is given, and on a free port unless one is."""
    address = config.metrics.address() if config.metrics else ("", 0)
    app = web.Application()
    app.router.add_get("/metrics", _scrape)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        if address:
            await _listen(runner, *address)
        yield
    finally:
        await runner.cleanup()


async def _listen(runner: web.AppRunner, host: str, port: int) -> None:
    try:
        await web.TCPSite(runner, host or _LOOPBACK, port).start()
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise UserError(f"cannot serve the metrics: {error.strerror}. Choose another metrics.bindAddress") from None
        # Replicas on one machine share a configuration, and each has metrics of its own.
        log.warning("metrics.bindAddress: port %d is taken, so the metrics are served on another", port)
        await web.TCPSite(runner, host or _LOOPBACK, 0).start()
    host, port, *_ = runner.addresses[0]
    log.info("serving metrics at http://%s:%d/metrics", f"[{host}]" if ":" in host else host, port)


async def _scrape(request: web.Request) -> web.Response:
    encode, content_type = exposition.choose_encoder(request.headers.get("Accept", ""))
    return web.Response(body=encode(REGISTRY), headers={"Content-Type": content_type})
