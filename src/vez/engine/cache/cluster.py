"""The engine's knowledge of the cluster, in one object."""

from vez.api.config import Configuration
from vez.engine.cache.allocations import AllocationCache
from vez.engine.cache.catalog import Catalog
from vez.engine.cache.neighbours import Neighbours
from vez.engine.cache.nodes import NodeCache
from vez.engine.cache.workload import WorkloadInfo


class ClusterCache:
    def __init__(self, config: Configuration, now: float) -> None:
        self.now = now
        """The time, as the caller last told it."""
        self.fair_sharing = config.fair_sharing.preemption_strategies if config.fair_sharing else ()
        """Fair sharing's preemption strategies. Empty without fair sharing."""
        self.nodes = NodeCache()
        self.catalog = Catalog(self.nodes, usage_ordering=config.admission_fair_sharing is not None)
        self.workloads: dict[str, WorkloadInfo] = {}
        self.allocations = AllocationCache(self.nodes, self.catalog)
        self.neighbours = Neighbours(self.nodes, self.workloads, self.allocations.stopping, self.catalog.labels_of)
