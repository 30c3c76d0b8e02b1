"""The Reservation, which sets nodes or GPUs aside for a time."""

# ruff: noqa: RUF012 (msgspec gives each instance its own empty list or dict)

from datetime import datetime, timedelta
from typing import Annotated, NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from msgspec import field

from vez.api import times
from vez.api.meta import ObjectMeta
from vez.api.model import UNIQUE, Model, ObjectName, Positive, Schema, ShortName, Timestamp, always
from vez.api.policy import API_VERSION, Span

DAY = 86400


class Window(NamedTuple):
    start: float
    end: float


class Owner(Model, kw_only=True):
    """A whole ClusterQueue, or one LocalQueue with its namespace."""

    cluster_queue: ObjectName | None = None
    namespace: ShortName | None = None
    local_queue: ObjectName | None = None


class ReservationSpec(Model, kw_only=True):
    owner: Owner | None = None
    """Whose jobs may use it. Unset, nobody's may, as for maintenance."""
    nodes: Annotated[list[ObjectName], UNIQUE, Schema(maxItems=5000)] = []
    node_selector: dict[str, str] = {}
    """The nodes that have these labels. With `nodes`, those of them that do."""
    gpus: Positive | None = None
    """So many GPUs, among the nodes above if any are given. Unset, those nodes are reserved whole."""
    flavor: ObjectName | None = None
    """The ResourceFlavor of those GPUs. Unset, it is the first that has them."""
    start: Timestamp
    end: Timestamp
    daily: bool = False
    """It comes back each day at the same time on the clock of `timeZone`."""
    time_zone: Annotated[str, Schema(maxLength=64)] = "UTC"
    drain: Span = "4h"
    """For how long before its start it keeps out jobs of which nobody knows how long they run."""

    def window(self, after: float) -> Window | None:
        """The first time range that ends after that moment. Raises ValueError if the spec is malformed."""
        first = Window(times.parse_time(self.start), times.parse_time(self.end))
        if first.end <= first.start or (self.daily and first.end - first.start >= DAY):
            raise ValueError("its end must lie after its start, and within a day of it if it is daily")
        if not self.daily:
            return first if first.end > after else None
        start, end = (datetime.fromtimestamp(each, self.zone()) for each in first)
        days = timedelta(days=max(0, (after - first.end) // DAY - 1))
        # A change to summer time can swallow a short range whole.
        while (end + days).timestamp() <= max(after, (start + days).timestamp()):
            days += timedelta(days=1)
        return Window((start + days).timestamp(), (end + days).timestamp())

    def zone(self) -> ZoneInfo:
        try:
            return ZoneInfo(self.time_zone)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError(f"{self.time_zone!r} is not a time zone; write it like Europe/Lisbon or UTC") from None


class Reservation(Model, kw_only=True):
    """Nodes or a number of GPUs, set aside for a time range: for one queue, or for nobody."""

    api_version: str = always(API_VERSION)
    kind: str = always("Reservation")
    metadata: ObjectMeta = field(default_factory=ObjectMeta)
    spec: ReservationSpec
