"""A Policy's settings in the form that the plugins read."""

from vez.api.policy import Policy
from vez.api.times import parse_duration
from vez.engine.types.spec import WorkloadRequest

_RESTARTS_A_TURN = 5


class PolicySettings:
    """The spec of a Policy, with each of its durations in seconds. An edit to the Policy makes a new object."""

    def __init__(self, policy: Policy) -> None:
        spec = self.spec = policy.spec
        self.name = policy.metadata.name
        self.default_duration = parse_duration(spec.default_duration)
        self.usage_half_life = parse_duration(spec.order.usage_half_life)
        self.hold_first_after = parse_duration(spec.holds.first_after)
        self.hold_after = parse_duration(spec.holds.after)
        self.max_idle = parse_duration(spec.holds.max_idle)
        self.urgent_within = parse_duration(spec.deadlines.urgent_within)
        self.max_lead = parse_duration(spec.order.max_lead)
        self.min_run_time = parse_duration(spec.preemption.min_run_time)
        self.max_delay = parse_duration(spec.preemption.max_delay)
        self.restart_time = parse_duration(spec.preemption.restart_time)
        self.turn = max(self.min_run_time, _RESTARTS_A_TURN * self.restart_time, 1.0)
        """How long an interruptible job runs before it can be interrupted, so that each run repays its restart."""

    def team(self, workload: WorkloadRequest) -> str:
        return workload.labels.get(self.spec.team_label or "") or workload.namespace

    def user(self, workload: WorkloadRequest) -> str:
        return workload.labels.get(self.spec.user_label or "") or workload.submitter or self.team(workload)
