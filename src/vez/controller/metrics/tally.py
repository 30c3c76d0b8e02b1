"""The controller's Prometheus metrics, and where they are served."""

import collections
import logging
import time
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from vez.api.config import Configuration
from vez.api.core import Pod
from vez.api.workload import Workload
from vez.controller.books import Books
from vez.controller.mirror import Mirror
from vez.controller.ticket import Ticket
from vez.controller.transitions import DEADLINE_AT_RISK, holds
from vez.engine.spec import Decision, WorkloadSpec

log = logging.getLogger(__name__)

_QUEUE = ("namespace", "local_queue")

REGISTRY = CollectorRegistry()
DEADLINE_WARNINGS = Counter(
    "vez_deadline_warnings_total", "Times that a job was found unable to meet its deadline", _QUEUE, registry=REGISTRY
)
DEADLINES = Counter(
    "vez_deadlines_total", "Jobs with a deadline that have ended", (*_QUEUE, "outcome"), registry=REGISTRY
)


class Tally:
    """Hears what the leader does, and counts it."""

    def __init__(self, books: Books, mirror: Mirror, config: Configuration) -> None:
        self._gauges = Gauges(books)

    def open(self) -> None:
        REGISTRY.register(self._gauges)

    def close(self) -> None:
        REGISTRY.unregister(self._gauges)

    def decided(self, decisions: list[Decision], seconds: float) -> None:
        """One cycle of the engine has ended."""

    def written(
        self, ticket: Ticket, before: Workload | None, after: Workload, spec: WorkloadSpec | None = None
    ) -> None:
        """A write to a Workload was applied. `spec` is what the engine knew of it before."""
        turned = {each.type for each in after.status.conditions if holds(after, each.type)}
        turned -= {type for type in turned if before and holds(before, type)}
        if DEADLINE_AT_RISK in turned:
            DEADLINE_WARNINGS.labels(ticket.namespace, after.spec.queue_name).inc()
        outcome = ticket.job.outcome if ticket.job else None
        if "Finished" in turned and outcome and spec and spec.timing.deadline is not None:
            met = outcome.succeeded and time.time() <= spec.timing.deadline
            DEADLINES.labels(spec.namespace, spec.queue, "met" if met else "missed").inc()

    def ungated(self, ticket: Ticket, pod: Pod, gate: str) -> None:
        """A scheduling gate was taken off a pod."""


class Gauges(Collector):
    """Read from the leader's books when they are asked for, so they cost nothing otherwise."""

    def __init__(self, books: Books) -> None:
        self._books = books

    def collect(self) -> Iterator[GaugeMetricFamily]:
        late: collections.Counter[tuple[str, str]] = collections.Counter()
        for ticket in self._books.by_key.values():
            if (spec := ticket.spec) and spec.timing.deadline is not None:
                late[spec.namespace, spec.queue] += self._books.lateness(ticket) is not None
        help = "Jobs that wait or run, and are not expected to meet their deadline"
        gauge = GaugeMetricFamily("vez_deadlines_at_risk", help, labels=_QUEUE)
        for queue, count in late.items():
            gauge.add_metric(queue, count)
        yield gauge
