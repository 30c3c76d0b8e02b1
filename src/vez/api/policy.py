"""The Policy, which makes the ClusterQueues that it selects schedule by durations, deadlines and past usage."""

from typing import Annotated

from msgspec import field

from vez.api.meta import VezObject
from vez.api.model import (
    LABEL_KEY,
    UNIQUE,
    Count,
    Int32,
    Model,
    ObjectName,
    Positive,
    Schema,
    ShortName,
    always,
    keyed_by,
)

Span = Annotated[str, Schema(maxLength=64, format="go-duration")]
"""A duration such as 90s or 1h30m."""
Label = Annotated[str, Schema(maxLength=316, pattern=LABEL_KEY)]
Factor = Annotated[float, Schema(minimum=0, maximum=1e6)]


class Order(Model, kw_only=True):
    """Within a priority, the team that has used least goes first, and within a team the job with the least work."""

    enabled: bool = True
    usage_half_life: Span = "168h"
    ageing: Factor = 1.0
    """How often a job's expected GPU time is halved, for its place in line, by each day of waiting."""
    max_lead: Span = "16h"
    """How far short, urgent and overdue jobs may take a team ahead: the GPU-hours of its share in this time."""


class Holds(Model, kw_only=True):
    """A hold keeps the quota and nodes that come free soonest for a blocked job of high priority or a long wait."""

    enabled: bool = True
    min_priority: Int32 | None = None
    """The lowest priority that counts as high. If unset, any priority above the lowest that runs or waits does."""
    first_after: Span = "10m"
    """The first in line of the jobs that have waited this long gets a hold, if that is worth its idle time."""
    after: Span = "168h"
    """The oldest job gets a hold once it has waited this long, whatever its position and whatever that leaves idle."""
    max: Annotated[int, Schema(minimum=1, maximum=16)] = 1
    """The most holds at a time in each ClusterQueue for the jobs that are first in line."""
    max_idle: Span = "48h"
    """A hold is made only if it is expected to leave idle no more GPU-hours than its job would use in this time."""


class Backfill(Model, kw_only=True):
    """Lends held GPUs to jobs that are expected to end before the GPUs are needed."""

    enabled: bool = True


class CheapPreemption(Model, kw_only=True):
    """Evicts the jobs that lose the least work. A preemptor may wait for a cheaper moment, unless it reclaims quota."""

    enabled: bool = True
    min_run_time: Span = "1m"
    max_delay: Span = "1h"
    """The longest that a job which may evict waits for a cheaper moment."""
    max_evictions: Count = 50
    """A job that was preempted this often is the last choice of victim, and is worth waiting `maxDelay` for."""
    restart_time: Span = "2m"
    """What a victim loses on top of its work since the last checkpoint."""
    cost_of_waiting: Factor = 0.5
    """The GPU-hours of lost work that one GPU-hour of the preemptor's wait is worth."""


class Deadlines(Model, kw_only=True):
    """A job that is about to miss its deadline goes first and may get a hold. None starts before its not-before."""

    enabled: bool = True
    urgent_within: Span = "12h"
    """A job is urgent once its slack, the time left until it must start to meet its deadline, is no more than this."""
    max_holds: Annotated[int, Schema(minimum=0, maximum=16)] = 4
    """The most holds for urgent jobs at a time in each ClusterQueue."""


class Turns(Model, kw_only=True):
    """A job that is marked interruptible gives way to much shorter ones, and may use held and reserved room."""

    enabled: bool = True


class PriorityClassLimit(Model, kw_only=True):
    name: ObjectName
    """The name of a WorkloadPriorityClass or a PriorityClass."""
    namespaces: Annotated[list[ShortName], UNIQUE, Schema(maxItems=1000)] = []
    """The only namespaces that may use the class."""


class Limits(Model, kw_only=True):
    """Limits for the whole fleet, whichever ClusterQueues the Policy selects. Those of all Policies apply together."""

    evicted_gpus_per_minute: Positive | None = field(default=None, name="evictedGPUsPerMinute")
    """The most GPUs that preemption may take in any minute. A larger preemption waits for a minute without any."""
    priority_classes: Annotated[list[PriorityClassLimit], keyed_by("name", maxItems=256)] = []

    def allows(self, priority_class: str, namespace: str) -> bool:
        return all(namespace in each.namespaces for each in self.priority_classes if each.name == priority_class)


class PolicySpec(Model, kw_only=True):
    cluster_queues: Annotated[list[ObjectName], UNIQUE] = []
    """An empty list selects every ClusterQueue that no other Policy names."""
    team_label: Label | None = None
    """The label of a job that names its team. If unset, the team is the namespace."""
    user_label: Label | None = None
    """The label of a job that names its user. If unset, the user is whoever submitted it."""
    default_duration: Span = "1h"
    """The expected duration of a job that declares none, if no similar job has run before."""
    order: Order = field(default_factory=Order)
    holds: Holds = field(default_factory=Holds)
    backfill: Backfill = field(default_factory=Backfill)
    deadlines: Deadlines = field(default_factory=Deadlines)
    turns: Turns = field(default_factory=Turns)
    preemption: CheapPreemption = field(default_factory=CheapPreemption)
    limits: Limits = field(default_factory=Limits)

    def covers(self, cluster_queue: str) -> bool:
        """Whether the Policy selects this ClusterQueue. Another Policy may still take precedence."""
        return not self.cluster_queues or cluster_queue in self.cluster_queues


class Policy(VezObject, kw_only=True):
    """Holds, backfill, deadlines, an order by past usage and expected GPU-hours, turns, and cheap preemption."""

    kind: str = always("Policy")
    spec: PolicySpec = field(default_factory=PolicySpec)
