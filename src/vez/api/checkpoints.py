"""How much of an evicted job's work its checkpoints keep."""

from collections.abc import Mapping

from vez.api import names, times

ON_STOP = 0.001
"""The interval that stands for a job which saves its work when it is told to stop."""


def is_interruptible(annotations: Mapping[str, str]) -> bool:
    return annotations.get(names.INTERRUPTIBLE_ANNOTATION) == "true"


def interval(annotations: Mapping[str, str]) -> float | None:
    """The seconds of work between a job's checkpoints. None if it saves none, or its annotation is unreadable."""
    if is_interruptible(annotations):
        return ON_STOP
    return times.or_none(times.parse_positive_duration, annotations.get(names.CHECKPOINT_INTERVAL_ANNOTATION))


def kept_work(ran: float, interval: float | None, restart: float = 0.0) -> float:
    """Return the seconds of work that survive when a run is evicted after `ran` seconds.

    The run spends its first `restart` seconds loading the last checkpoint (pass 0 for a job's first run), and then
    saves after every `interval` seconds of work. Without an interval it saves nothing. For example, a run of 130
    minutes with hourly checkpoints keeps 120 minutes, but only 60 if its restart took 15.
    """
    worked = ran - restart
    return worked // interval * interval if interval and worked > 0 else 0.0
