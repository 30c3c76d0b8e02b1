"""Which jobs get a Workload of their own."""

from vez.api import kinds
from vez.api.config import Configuration
from vez.controller import compose
from vez.controller.jobs.base import Job
from vez.controller.mirror import Mirror


class Ownership:
    def __init__(self, mirror: Mirror, config: Configuration) -> None:
        self._mirror = mirror
        self._config = config

    def manages(self, job: Job) -> bool:
        if not (compose.queue_name(job) or self._config.manage_jobs_without_queue_name):
            return False
        namespace = self._mirror.get(kinds.NAMESPACE, job.metadata.namespace)
        return namespace is not None and self._config.managed_jobs_namespace_selector.matches(namespace.metadata.labels)
