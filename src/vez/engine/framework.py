"""The extension points. The core makes Kueue's decisions, and calls plugins here for everything else.

| Extension point  | Decides                                        | Providers |
|------------------|------------------------------------------------|-----------|
| `ResourceModel`  | What a pod demands of quota                    | One       |
| `QueueSort`      | A workload's priority, and its place in line   | One       |
| `AdmissionGate`  | Whether a workload may be in its queue at all  | Any       |
| `CapacityLimits` | Which free capacity a workload may not use     | One       |
| `VictimPolicy`   | Who may be a victim, in which order, and when  | Any       |
| `Interrupter`    | Who has agreed to give way, and to whom        | Any       |
| `Action`         | What else happens at the start of each cycle   | Any       |

Every plugin also has the hooks of `Plugin`, and may subscribe to `Events`. It keeps its own state, and the core never
reads that. `plugins/registry.py` lists the plugins in use.
"""

import math
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from vez.engine.admission.nomination import Attempt, Nomination
from vez.engine.cache.nodes import PodInfo
from vez.engine.cache.queues import ClusterQueueInfo
from vez.engine.cache.transaction import Transaction
from vez.engine.cache.workload import Allocation, WorkloadInfo
from vez.engine.preemption.search import VictimOrder, Victims, VictimSearch
from vez.engine.queue.pending import EquivalenceClass, Position
from vez.engine.types.gauges import CURRENT, NodeView
from vez.engine.types.reasons import Reason
from vez.engine.types.spec import ClusterObject, WorkloadRequest
from vez.engine.types.states import WorkloadEvent

Proceed = Callable[[Attempt], Nomination]


class PreviousRun(NamedTuple):
    """How a workload that goes on running was before a change."""

    spec: WorkloadRequest
    allocation: Allocation


class Plugin:
    """The hooks that any plugin may have. A hook that a plugin does not override is never called."""

    # The cluster

    def object_changed(self, source: ClusterObject, exists: bool) -> None:
        """An object was applied or deleted. Raise ValueError, and change nothing, if it is malformed."""

    def pod_changed(self, key: str, before: PodInfo | None, after: PodInfo | None) -> None:
        """A pod was bound to a node, changed, or went away."""

    def is_outdated(self) -> bool:
        """Whether `refresh` has work to do."""
        return False

    def refresh(self) -> None:
        """Work out the consequences of earlier changes. This runs before the engine next decides or answers."""

    # Time

    def next_timer(self) -> float:
        """When the plugin next needs `advance` to be called."""
        return math.inf

    def advance(self, now: float) -> None:
        """The time has moved on."""

    # Workloads. Each `queued` is followed by one `dequeued`, and each `started` by one `stopped`.

    def prepare(self, spec: WorkloadRequest) -> WorkloadRequest:
        """See a new or changed workload before the core does, and possibly amend it."""
        return spec

    def queued(self, workload: WorkloadInfo) -> None:
        """The workload has entered its queue."""

    def dequeued(self, workload: WorkloadInfo) -> None:
        """The workload has left its queue, whether to start or not."""

    def started(self, workload: WorkloadInfo, previous: PreviousRun | None) -> None:
        """The workload holds quota. A change to a running workload is a `stopped` and then this, with `previous`."""

    def stopped(self, workload: WorkloadInfo) -> None:
        """The workload has given its allocation back. `workload.allocation` still says what that was."""

    def is_current(self, workload: WorkloadInfo) -> bool:
        """False if a change to its queue means that a pending or running workload must be queued or started afresh."""
        return True

    # Decisions

    def nominate(self, attempt: Attempt, proceed: Proceed) -> Nomination:
        """Wrap one try to start a workload. A plugin may edit the attempt, and may call `proceed` more than once."""
        return proceed(attempt)

    def committing(self, nomination: Nomination) -> None:
        """The nomination is about to be carried out."""

    def explain(self, workload: WorkloadInfo, usual: Callable[[], Reason]) -> Reason | None:
        """Why a pending workload waits, if this plugin is the cause. `usual` gives the reason by Kueue's rules."""
        return None

    def check(self) -> None:
        """Recompute the plugin's state from scratch. Raises AssertionError if it differs."""


class QueueSort(Plugin):
    """The order of a queue. This base class is Kueue's order."""

    def priority(self, spec: WorkloadRequest, queue: ClusterQueueInfo | None) -> int:
        return spec.priority

    def position(self, workload: WorkloadInfo) -> Position:
        """Where a workload belongs as it enters its queue. `WorkloadStore.reposition` asks again."""
        return Position(workload.local, (workload.spec.created, workload.arrival))

    def due(self, workload: WorkloadInfo) -> float:
        """Orders the heads of different queues that have the same priority. The earliest goes first."""
        return math.inf


class AdmissionGate(Plugin):
    """Keeps workloads out of their queues. A workload that is kept out takes no turns, and gets no hold.

    `blocks` is asked when a workload arrives or changes, and when its queues change. For any other cause, the gate must
    name the events in `recheck_on`, or call `WorkloadStore.requeue` itself, such as from a timer.
    """

    recheck_on: Collection[WorkloadEvent] = ()
    """When one of these happens to a workload, `blocks` is asked again for each waiting workload of its `group`."""

    def group(self, workload: WorkloadInfo) -> Hashable:
        return None

    def blocks(self, workload: WorkloadInfo) -> Reason | None:
        """Why the workload must stay out of its queue. This is also asked to explain, so it must change nothing."""
        return None

    def blocked(self, workload: WorkloadInfo) -> None:
        """The workload was kept out of its queue by this gate."""

    def blocks_all(self) -> Reason | None:
        """Why nothing at all may be admitted now. Workloads keep their places, and their turns come afterwards."""
        return None


class CapacityLimits(Plugin):
    """Keeps some free capacity from some workloads. Each limit is one bit of a `NodeView`. This base class has none."""

    version = 0
    """Rises whenever some limit may have stopped applying to some equivalence class."""

    def in_force(self) -> bool:
        return False

    def beneficiaries(self) -> Collection[WorkloadInfo]:
        """The workloads that capacity is kept for. Their reasons differ from those of their classes."""
        return ()

    def against(self, workload: WorkloadInfo) -> NodeView:
        """The limits that apply to one workload."""
        return CURRENT

    def against_class(self, eq_class: EquivalenceClass, borrows: bool, memo: dict[Hashable, NodeView]) -> NodeView:
        """The limits that apply to every workload of a class. `memo` lasts until something is allocated or freed."""
        return CURRENT

    def may_have_eased(self, queue: ClusterQueueInfo, borrows_less: bool) -> bool:
        """Whether fewer limits may apply to the queue's classes than when they were last looked at, in this version."""
        return False

    def due_back(self, workload: WorkloadInfo) -> float | None:
        """If kept capacity was lent to a running workload, the time from which it may be evicted for that."""
        return None

    def keep_quota(self, trial: Transaction, view: NodeView) -> None:
        """Charge the quota that these limits keep. What they keep on nodes is in `NodeInfo.limits`."""

    def pick(self, eq_class: EquivalenceClass) -> WorkloadInfo:
        """Which workload has the turn of its class."""
        return eq_class.first()


class VictimPolicy(Plugin):
    """Narrows what a ClusterQueue's preemption policy allows. It can never widen that."""

    def spares(self, search: VictimSearch, candidate: WorkloadInfo) -> bool:
        """Whether the candidate must not be a victim. The search's trial is under way when this is asked."""
        return False

    def victim_order(self, preemptor: WorkloadInfo) -> VictimOrder | None:
        """The order in which this preemptor takes its victims. The first policy that gives one decides."""
        return None

    def permits(self, nomination: Nomination, reclaims: bool) -> bool:
        """Whether the chosen victims may be evicted now. A policy that refuses must have the queue retried later.

        `reclaims` says that the preemptor would take back quota which its queue or cohort has lent.
        """
        return True

    def still_permits(self, nomination: Nomination) -> bool:
        """Asked again just before the eviction, if other heads have had their turns since `permits`."""
        return True


class Interrupter(Plugin):
    """Evicts workloads on terms that they have accepted, whatever the ClusterQueue's preemption policy allows."""

    def due_at(self) -> float:
        """When `interruptions` is next worth asking. That happens only once the queues have nothing left to try."""
        return math.inf

    def interruptions(self) -> Iterator[tuple[WorkloadInfo, Victims]]:
        """Pending workloads, each with all whom it may evict, in order. The first that can start that way does."""
        return iter(())


class Action(Plugin):
    """Work that is done at the start of a cycle, before any head has its turn."""

    def due_at(self) -> float:
        """When the engine must run a cycle for this action's sake."""
        return math.inf

    def run(self) -> None:
        """Called in every cycle, due or not."""


@dataclass
class Plugins:
    """The plugins of one engine, by extension point. Each list is called in order."""

    sort: QueueSort = field(default_factory=QueueSort)
    limits: CapacityLimits = field(default_factory=CapacityLimits)
    gates: Sequence[AdmissionGate] = ()
    victim_policies: Sequence[VictimPolicy] = ()
    interrupters: Sequence[Interrupter] = ()
    actions: Sequence[Action] = ()
    first: Sequence[Plugin] = ()
    """The plugins whose `Plugin` hooks must run in a set order, and those that serve no extension point."""

    def __post_init__(self) -> None:
        everything = (*self.first, self.sort, self.limits, *self.gates, *self.victim_policies)
        self.all = list(dict.fromkeys((*everything, *self.interrupters, *self.actions)))
        self.having = _ByHook(self.all)
        """`having[Plugin.started]` lists the plugins that override that hook."""

    def blocks_all(self) -> Reason | None:
        gates: list[AdmissionGate] = self.having[AdmissionGate.blocks_all]
        for gate in gates:
            if reason := gate.blocks_all():
                return reason
        return None


class _ByHook(dict[Callable[..., object], list[Any]]):
    def __init__(self, plugins: list[Plugin]) -> None:
        self._plugins = plugins

    def __missing__(self, hook: Callable[..., object]) -> list[Any]:
        self[hook] = [each for each in self._plugins if getattr(type(each), hook.__name__, hook) is not hook]
        return self[hook]
