"""What the engine is told about a workload, and what it decides about it. All of these are plain values.

Amounts are integers: thousandths for cpu, whole units for everything else. Times are seconds on the caller's clock.
"""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from vez.api import queues
from vez.api.checkpoints import ON_STOP
from vez.api.core import Namespace, Node, NodeSelectorTerm, Toleration
from vez.api.incidents import Boost, Pause
from vez.api.policy import Policy
from vez.api.reservation import Reservation
from vez.engine.types.traits import Filters, Refusals, Traits

ClusterObject = (
    queues.ClusterQueue
    | queues.Cohort
    | queues.LocalQueue
    | queues.ResourceFlavor
    | queues.Topology
    | queues.AdmissionCheck
    | Policy
    | Reservation
    | Pause
    | Boost
    | Namespace
    | Node
)
"""The Kubernetes objects that the engine reads as they are."""

Amounts = tuple[tuple[str, int], ...]
"""Pairs of a resource and its amount, sorted by resource."""

FlavorResource = tuple[str, str]
Usage = dict[FlavorResource, int]
"""Amounts of quota, such as `{("h100", "nvidia.com/gpu"): 8}`."""

BOOSTED = 2**31
"""The priority of a workload with a Boost, which is above that of any priority class."""


def is_gpu(resource: str) -> bool:
    return resource.endswith("/gpu")


class Slice(Struct, frozen=True):
    """Pods come in groups of `size`, and each group stays within one domain of `level`."""

    level: str
    size: int


class TopologyRequest(Struct, frozen=True, cache_hash=True):
    """How close together pods must be. With neither level, they go anywhere."""

    required: str | None = None
    preferred: str | None = None
    slices: tuple[Slice, ...] = ()
    """The outermost layer comes first."""
    group: str | None = None
    """Pod sets of one group (a leader and its workers) share a flavor and a domain."""


class NodeConstraints(Struct, frozen=True, cache_hash=True):
    """Which nodes a pod accepts."""

    selector: tuple[tuple[str, str], ...] = ()
    affinity: tuple[NodeSelectorTerm, ...] = ()
    tolerations: tuple[Toleration, ...] = ()

    def selects(self, labels: Mapping[str, str], node_name: str) -> bool:
        """Whether a node meets the node selector and the node affinity. Taints are not looked at."""
        if self.selector and any(labels.get(key) != value for key, value in self.selector):
            return False
        return not self.affinity or any(term.matches(labels, node_name) for term in self.affinity)


class PodSetSpec(Struct, frozen=True, cache_hash=True):
    """A number of equal pods."""

    name: str
    count: int
    requests: Amounts
    """What one pod requests."""
    min_count: int | None = None
    constraints: NodeConstraints = NodeConstraints()
    topology: TopologyRequest | None = None
    """None unless the user asked for topology. `TopologyRequest()` is an explicit "unconstrained"."""
    variants: tuple[NodeConstraints, ...] = ()
    """The constraints of single pods that were edited to accept other nodes. The flavor must suit all of them."""
    filters: Filters | None = None
    """Set by the engine, and only where other pods or a refusal can rule out a node for this workload."""

    @property
    def least(self) -> int:
        """The fewest pods that the pod set can start with, under partial admission."""
        return min(self.min_count or self.count, self.count)

    @property
    def gpus(self) -> int:
        """The GPUs of one pod."""
        return sum(amount for name, amount in self.requests if is_gpu(name))


class Timing(Struct, frozen=True):
    """What a job says about time. Only a Policy acts on it."""

    declared: float | None = None
    """The duration that the job's owner expects."""
    enforced: float | None = None
    """The duration after which the job is stopped. Unlike `declared`, this can be relied on."""
    checkpoint: float | None = None
    """Seconds of work between checkpoints. Without any, an eviction loses the whole run."""
    endless: bool = False
    """The job is a service, so no plan counts on getting its GPUs back."""
    deadline: float | None = None
    """When the job should have finished."""
    not_before: float | None = None
    interruptible: bool = False
    """The job saves its work when it is told to stop, and agrees to take turns."""

    @property
    def saves_every(self) -> float | None:
        return ON_STOP if self.interruptible else self.checkpoint


class WorkloadRequest(Struct, frozen=True):
    """A workload as the caller describes it: what it needs, and from which queue."""

    key: str
    """Unique and opaque. A workload that is made again under the same name needs a new key."""
    namespace: str
    queue: str
    """The name of a LocalQueue in the namespace."""
    pod_sets: tuple[PodSetSpec, ...]
    priority: int = 0
    created: float = 0
    active: bool = True
    timing: Timing = Timing()
    submitter: str = ""
    labels: dict[str, str] = {}
    """Where a Policy looks for the team and the user."""
    evictions: int = 0
    """How often the cluster has recorded that the workload was preempted."""
    backoff_until: float = 0
    """The workload stays out of its queue until this time."""
    name: str = ""
    """The name of the Workload object."""
    priority_class: str = ""
    """The WorkloadPriorityClass or PriorityClass that the priority comes from."""
    traits: tuple[Traits, ...] = ()
    """One for each pod set, if known. They are kept apart so that labels do not split an equivalence class."""
    refusals: Refusals | None = None
    held_back: str = ""
    """Why the workload is not active, if the cause is not that somebody deactivated it."""
    stem: str = ""
    """The job's name without the parts that differ between runs of the same thing."""

    @property
    def gpus(self) -> int:
        return sum([each.count * amount for each in self.pod_sets for name, amount in each.requests if is_gpu(name)])


class PodSetAdmission(Struct, frozen=True):
    """The flavors, quota and nodes that one pod set was given."""

    name: str
    count: int
    flavors: dict[str, str]
    """The flavor of each resource."""
    usage: dict[str, int]
    """The quota of each resource, for all pods together."""
    levels: tuple[str, ...] = ()
    """The node labels that the pods are pinned by. Empty where the flavor has no topology."""
    domains: tuple[tuple[tuple[str, ...], int], ...] = ()
    """The values of those labels and the pods that go there, in rank order."""


class WorkloadAdmission(Struct, frozen=True):
    cluster_queue: str
    pod_sets: tuple[PodSetAdmission, ...]


class Host(Struct, frozen=True):
    """A node as the engine knows it."""

    name: str
    hostname: str
    """The node's hostname label, which is how admissions and node selectors name it."""
    labels: dict[str, str]
    ready: bool
    cordoned: bool
    """It is Ready, and takes no new pods."""


class Move(Struct, frozen=True):
    """Some pods of an admitted workload that need other nodes."""

    pod_set: str
    ranks: tuple[int, ...]
    constraints: NodeConstraints | None = None
    """These pods' own constraints, if they differ from the pod set's."""


class Admit(Struct, frozen=True):
    """The workload's quota and nodes are allocated. If that cannot be recorded, undo it with `Engine.release`."""

    key: str
    admission: WorkloadAdmission
    checks: tuple[str, ...] = ()
    """The AdmissionChecks that must be Ready before the workload runs."""
    due_back: float | None = None
    """If the workload was lent held room, the time from which it is evicted when a held job needs that room."""


EvictionReason = Literal["Preempted", "ClusterQueueStopped", "LocalQueueStopped", "Deactivated", "ReservationBegins"]
PreemptionReason = Literal[
    "InClusterQueue",
    "InCohortReclamation",
    "InCohortFairSharing",
    "InCohortReclaimWhileBorrowing",
    "InTurn",
    "Recalled",
]


class PreemptionInputs(Struct, frozen=True):
    """The figures behind a preemption, taken just before it was decided."""

    preemptor_priority: int
    victim_priority: int
    preemptor_gpus: int
    victim_gpus: int
    lost_gpu_seconds: float
    """The victim's work since its last checkpoint."""
    flavor: str
    resource: str
    """The contested quota. The usage and nominal figures below are of this quota, in each side's ClusterQueue."""
    preemptor_usage: int
    preemptor_nominal: int
    victim_usage: int
    victim_nominal: int
    preemptor_share: int | None
    victim_share: int | None
    """The weighted shares of the two ClusterQueues, under fair sharing."""


class Preemption(Struct, frozen=True):
    reason: PreemptionReason
    preemptor: str
    preemptor_path: str
    """The preemptor's cohorts and ClusterQueue, such as /org/research/team-a."""
    victim_path: str
    inputs: PreemptionInputs | None = None


class Evict(Struct, frozen=True):
    """The workload must stop. It keeps what it holds until `Engine.release`."""

    key: str
    reason: EvictionReason
    preemption: Preemption | None = None


Decision = Admit | Evict


class Lateness(Struct, frozen=True):
    """A deadline that is not expected to be met."""

    deadline: float
    earliest_finish: float


class QueueStatus(Struct, frozen=True):
    """The current state of a ClusterQueue or LocalQueue."""

    active: bool
    reason: str
    """Kueue's reason for the Active condition."""
    message: str
    pending: int
    reserving: int
    usage: Usage
    """Every flavor and resource of the ClusterQueue in the order of its spec, then whatever else is still held."""
    borrowed: Usage
    weighted_share: int | None = None
    """Only for a ClusterQueue, and only under fair sharing."""
    consumed: dict[str, float] | None = None
    """A LocalQueue's decayed past usage under Admission Fair Sharing, in plain units (cores, not thousandths)."""
    consumed_at: float = 0


class HoldRecord(Struct, frozen=True):
    """What is remembered of a hold over a restart."""

    key: str
    since: float
    promised: float
    """When the jobs that were backfilled into the hold must have ended."""
    idle_gpu_seconds: float
    start: float
    """When the held job is now expected to start."""
    nodes: list[str]


class TeamRecord(Struct, frozen=True):
    """What is remembered of a team's past usage over a restart."""

    policy: str
    name: str
    gpu_hours: float
    lead: float = 0.0


class Memory(Struct, frozen=True):
    """What the Policies have learnt, which the cluster's other objects do not tell. Losing it costs only accuracy."""

    at: float
    durations: dict[str, list[float]]
    """The latest run times of each group of similar jobs. The group that was updated longest ago comes first."""
    teams: list[TeamRecord]
    holds: list[HoldRecord]
    loans: dict[str, float] = {}
    """By workload key, when each running job that was lent held room must give it back."""
    progress: dict[str, float] = {}
    """By workload key, the seconds of work that each evicted job has kept from its earlier runs."""


class UsageHistory(Struct):
    """A LocalQueue's past usage under Admission Fair Sharing. The engine updates its own copy in place."""

    consumed: dict[str, float] = {}
    """The moving average of each resource, in plain units (cores, not thousandths)."""
    at: float = 0.0
    """When the average was last updated."""


class EvictedGpus(Struct, frozen=True, order=True):
    """GPUs that a preemption evicted, which count against the eviction cap until some time."""

    until: float
    gpus: int
