"""Kueue's Admission Fair Sharing: the LocalQueue that has used least in the past goes first.

Past usage is a moving average. After `t` seconds it has moved towards what is held now by the fraction
`1 - 0.5 ** (t / half_life)`.
"""

import math

from vez.api.config import AdmissionFairSharing
from vez.engine.cache.cluster import ClusterCache
from vez.engine.cache.queues import LocalQueueInfo
from vez.engine.cache.workload import WorkloadInfo
from vez.engine.queue.events import ClusterEvent, Events
from vez.engine.queue.pending import PendingWorkloads
from vez.engine.types.spec import Usage, UsageHistory
from vez.engine.types.states import WorkloadEvent


class PastUsage:
    """Keeps the history and the score of each LocalQueue. Without the setting, every score is 0."""

    def __init__(
        self, settings: AdmissionFairSharing | None, cache: ClusterCache, pending: PendingWorkloads, events: Events
    ) -> None:
        self.charged: dict[LocalQueueInfo, None] = {}
        """The LocalQueues whose score does not yet show their latest admissions."""
        self._half_life = float(settings.usage_half_life_time) if settings else 0.0
        self._interval = float(settings.usage_sampling_interval) if settings else math.inf
        self._weights = settings.resource_weights if settings else {}
        self._cache = cache
        self._pending = pending
        self._events = events
        self.next_sample = cache.now + self._interval
        self._last_sample = cache.now
        self._dormant: set[LocalQueueInfo] = set()
        """The LocalQueues that had no workloads at the last sample. Their usage only fades, which can wait."""
        events.on_workload(lambda workload: self.catch_up(workload.local), WorkloadEvent.QUEUED, WorkloadEvent.RESTORED)

    def charge(self, workload: WorkloadInfo, sign: int) -> None:
        """Charge one sampling interval in advance for an admission, or with a negative sign refund it.

        This makes a burst of admissions take turns between LocalQueues, even between two samples.
        """
        if workload.allocation.queue.by_usage:
            _add(workload.local.history, workload.allocation.quota, sign * self._fraction(self._interval))
            self._sample(workload.local)
            self.charged[workload.local] = None

    def post_charges(self) -> None:
        """Let the order of the queues show the charges."""
        charged, self.charged = self.charged, {}
        for local in charged:
            self.rescore(local)
            if local.queue:
                self._events.cluster(ClusterEvent.ORDER_CHANGED, local.queue)

    def rescore(self, local: LocalQueueInfo) -> None:
        self._pending.set_score(local, self._score(local))

    def catch_up(self, local: LocalQueueInfo) -> None:
        """Let a LocalQueue's history and score show the samples that it was left out of."""
        if local in self._dormant:
            self._dormant.remove(local)
            self._fade(local.history, self._last_sample)
            self.rescore(local)

    def sample_all(self) -> None:
        self._last_sample, self.next_sample = self._cache.now, self._cache.now + self._interval
        attached = [local for local in self._cache.catalog.locals.values() if local.queue]
        self._dormant = {local for local in attached if not local.workloads}
        used = [local for local in attached if local.workloads]
        for local in used:
            self._sample(local)
        self._pending.set_scores({local: self._score(local) for local in used})
        for queue in self._cache.catalog.queues.values():
            if queue.strict and queue.by_usage:
                self._events.cluster(ClusterEvent.ORDER_CHANGED, queue)

    def _sample(self, local: LocalQueueInfo) -> None:
        _add(local.history, local.usage, self._fade(local.history, self._cache.now))

    def _fade(self, history: UsageHistory, now: float) -> float:
        """Returns the fraction that was taken off."""
        fraction = self._fraction(max(0.0, now - history.at))
        history.consumed = {name: amount * (1 - fraction) for name, amount in history.consumed.items()}
        history.at = max(history.at, now)
        return fraction

    def _score(self, local: LocalQueueInfo) -> float:
        """The weighted sum of its past usage, over the LocalQueue's own weight."""
        if not (local.queue and local.queue.by_usage):
            return 0.0
        weighted = sum(self._weights.get(name, 1) * amount for name, amount in sorted(local.history.consumed.items()))
        return weighted / local.weight if local.weight > 0 else math.inf

    def _fraction(self, seconds: float) -> float:
        return -math.expm1(-math.log(2) * seconds / self._half_life) if self._half_life else 0.0


def _add(history: UsageHistory, usage: Usage, factor: float) -> None:
    for (_, resource), amount in usage.items():
        plain = amount / 1000 if resource == "cpu" else amount
        history.consumed[resource] = max(0.0, history.consumed.get(resource, 0.0) + factor * plain)
