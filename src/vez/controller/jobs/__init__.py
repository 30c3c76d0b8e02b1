"""The kinds of job that vez manages. To add one, implement `base.Job` and list it here."""

from collections.abc import Iterable

from vez.controller.jobs.base import Job
from vez.controller.jobs.batch import BatchJob

_ADAPTERS: tuple[type[Job], ...] = (BatchJob,)


def adapters(frameworks: Iterable[str]) -> list[type[Job]]:
    """The adapters that a configuration's `integrations.frameworks` turns on."""
    wanted = set(frameworks)
    return [adapter for adapter in _ADAPTERS if adapter.framework in wanted]
