"""The rows of a history file. Times are Unix seconds, and a span runs from `start` up to `end`."""

import math
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from vez.api.checkpoints import ON_STOP

OPEN = math.inf
"""The `end` of a span that has not ended. `History` replaces it with the last observed moment."""

MAX_MOMENT = 1e12
MAX_COUNT = 10**12

# No observer writes a value outside these bounds, so one that is read comes from damage.
_Moment = Annotated[float, Meta(ge=-MAX_MOMENT, le=MAX_MOMENT)]
_End = Annotated[float, Meta(ge=-MAX_MOMENT)]
_Seconds = Annotated[float, Meta(ge=-(2.0**63), le=2.0**63)]
_Interval = Annotated[float, Meta(ge=0, le=2.0**63)]
_Count = Annotated[int, Meta(ge=0, le=MAX_COUNT)]

Outcome = Literal["running", "finished", "failed", "evicted", "deleted", "unknown"]
"""How a run ended. The outcome is unknown if the job vanished while the cluster was not observed."""

Reason = Literal["quota", "room", "order", "victims", "checks", "paused", "blocked", "unknown"]
"""Why a job waited.

    quota    its quota was in use
    room     the quota was free, but no nodes had room
    order    other jobs had to go first, or room was being held
    victims  the jobs that it preempted were stopping
    checks   an admission check was pending
    paused   it was told to wait, or its queue was stopped
    blocked  it could never start with the queues as they were
    unknown  no reason was given
"""


class _SqlRow(Struct, frozen=True, gc=False, array_like=True):
    """The base of all rows. It is array-like, so that msgspec can build one straight from a table's cells."""


class JobRow(_SqlRow, frozen=True, kw_only=True):
    """One Workload, under the name of the job that owns it."""

    id: str
    """The Workload's UID. Waits, runs and pods refer to this, because a name can be used again."""
    name: str
    namespace: str = ""
    team: str = ""
    user: str = ""
    local_queue: str = ""
    cluster_queue: str = ""
    labels: dict[str, str] = {}
    priority: int = 0
    pods: _Count = 1
    """The number of its pods that have GPUs, or of all its pods if none has."""
    gpus: _Count
    """The GPUs of all its pods together."""
    submitted: _Moment
    ended: _Moment | None = None
    """When the job finished, failed or was deleted."""
    declared: _Seconds | None = None
    """The expected duration or time limit that its owner declared, in seconds."""
    deadline: _Moment | None = None
    not_before: _Moment | None = None
    checkpoint: _Interval | None = None
    """Seconds between checkpoints. If it is None, an eviction loses the whole run."""
    service: bool = False
    """Whether the job is a service, which is not meant to end."""
    results: float | None = None
    verified: float | None = None
    unit: str = ""

    @property
    def interruptible(self) -> bool:
        return self.checkpoint == ON_STOP


class Wait(_SqlRow, frozen=True, kw_only=True):
    """A span in which a job waited for one kind of reason."""

    job: str
    number: int = 1
    """1 for the job's first wait, 2 for its second, and so on."""
    start: _Moment
    end: _End = OPEN
    reason: Reason = "unknown"
    message: str = ""


class RunRow(_SqlRow, frozen=True, kw_only=True):
    """A span in which a job was admitted. The run's `PodSpan`s tell which GPUs it really held, and for how long."""

    job: str
    number: int = 1
    """1 for the job's first run, 2 for its second, and so on."""
    start: _Moment
    end: _End = OPEN
    gpus: _Count
    """The GPUs that the run was admitted with."""
    flavor: str = ""
    """The flavor of its GPUs. If its pod sets have several, this is the first."""
    nodes: tuple[str, ...] = ()
    """The node of each pod, where that is known."""
    pods: tuple[str, ...] = ()
    """The names of its GPU pods, in the job's namespace."""
    outcome: Outcome = "running"
    cause: str = ""
    """The reason of the eviction, such as Preempted."""
    estimated: bool = False
    """The run began or ended while the cluster was not observed, and its objects do not tell exactly when."""
    whole: bool = True
    """The run's pods were not recorded, as in format 1, so it counts with all its GPUs from start to end."""


class PodSpan(_SqlRow, frozen=True, kw_only=True):
    """A span in which a pod of a run held GPUs: from its binding until it stopped, which may be after the run's end.

    A span without a `name` is an estimate. It stands for all the pods that the run had on one flavor while the cluster
    was not observed.
    """

    job: str
    run: int = 1
    id: str
    name: str = ""
    node: str = ""
    flavor: str = ""
    gpus: _Count
    start: _Moment
    end: _End = OPEN
    state: Literal["running", "succeeded", "stopped"] = "running"
    """A pod has succeeded if it did all its work, so a later eviction of its job loses none of that work."""
    estimated: bool = False


class ResultsRow(_SqlRow, frozen=True, kw_only=True):
    """The results that one source, such as a pod, reported for a job. The `JobRow` has the total."""

    job: str
    source: str
    results: float
    verified: float | None = None
    unit: str = ""


class OutsidePod(_SqlRow, frozen=True, kw_only=True):
    """A pod that held GPUs without passing through a queue."""

    id: str
    name: str
    namespace: str = ""
    team: str = ""
    labels: dict[str, str] = {}
    node: str = ""
    flavor: str = ""
    gpus: _Count
    service: bool = False
    start: _Moment
    end: _End = OPEN


class NodeSpan(_SqlRow, frozen=True, kw_only=True):
    """A span in which a GPU node was in the cluster and none of these fields changed."""

    name: str
    start: _Moment
    end: _End = OPEN
    gpus: _Count
    flavor: str = ""
    available: bool = True
    """The node was Ready and not cordoned."""
    labels: dict[str, str] = {}


class ManifestRow(_SqlRow, frozen=True, kw_only=True):
    """A span in which a queue, flavor, topology, priority class, Policy or Reservation had one spec."""

    name: str
    """Kind, namespace and name, joined by slashes."""
    start: _Moment
    end: _End = OPEN
    body: dict[str, Any]


class Watch(_SqlRow, frozen=True, kw_only=True):
    """A span in which the observer saw the cluster without a break. The time between two of them is a *gap*."""

    start: _Moment
    end: _Moment


Row = JobRow | Wait | RunRow | PodSpan | ResultsRow | OutsidePod | NodeSpan | ManifestRow | Watch


class JobTimeline(Struct, gc=False):
    """Everything that was recorded of one job: its row, its waits and runs in order, and its pods."""

    job: JobRow
    waits: list[Wait] = []
    runs: list[RunRow] = []
    pods: list[PodSpan] = []

    def held(self) -> list[tuple[RunRow, list[PodSpan]]]:
        """Each run with the pods that held GPUs for it. Every count of GPU time starts from this."""
        by_run = {run.number: [estimated_pods(run, run.start, run.end)] if run.whole else [] for run in self.runs}
        for pod in self.pods:
            by_run[pod.run].append(pod)
        return [(run, by_run[run.number]) for run in self.runs]


def estimated_pods(run: RunRow, start: float, end: float) -> PodSpan:
    """One estimated span with all of a run's GPUs, for a time in which its pods were not recorded."""
    return PodSpan(
        job=run.job,
        run=run.number,
        id=f"{run.number} {start}",
        flavor=run.flavor,
        gpus=run.gpus,
        start=start,
        end=end,
        state="running" if run.outcome == "running" and end == run.end else "stopped",
        estimated=True,
    )
