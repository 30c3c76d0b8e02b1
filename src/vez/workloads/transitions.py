"""The changes that a Workload's status goes through, with Kueue's conditions, and the questions asked of that status.

A function that returns `Json` returns the fields of the status to patch, in which None removes a field.
"""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from vez.api import names, pods, times
from vez.api.core import Pod
from vez.api.meta import Condition, ObjectMeta, find_condition, is_true
from vez.api.patches import Json
from vez.api.workload import Admission, AdmissionCheckState, EvictionCount, PodSetRequest, RequeueState, Workload
from vez.engine.types.spec import Lateness, Preemption
from vez.io.clock import SYSTEM_CLOCK, Clock

DEADLINE_AT_RISK = f"{names.VEZ_GROUP}/DeadlineAtRisk"
OUT_OF_TIME = "MaximumExecutionTimeExceeded"

_PREEMPTION_CAUSES = {
    "InClusterQueue": "its lower priority in the ClusterQueue",
    "InCohortReclamation": "a queue of the cohort taking its quota back",
    "InCohortFairSharing": "fair sharing in the cohort",
    "InCohortReclaimWhileBorrowing": "a queue of the cohort that borrows with a higher priority",
    "InTurn": "its having had its turn, as a job that is marked interruptible",
    "Recalled": "the end of the time for which it was lent held or reserved room",
}
_PREEMPTOR = re.compile(r"\(UID: ([^,\s]+), JobUID: ")

# The evictions that keep a workload out of its queue for a while, each with the reason for `Requeued` when it returns.
_REQUEUE_REASONS = {
    "Deactivated": "Reactivated",
    "ClusterQueueStopped": "ClusterQueueRestarted",
    "LocalQueueStopped": "LocalQueueRestarted",
    "PodsReadyTimeout": "BackoffFinished",
    "AdmissionCheck": "BackoffFinished",
}
_MAX_MESSAGE_LENGTH = 4096
_ADMITTED = "Admitted", True, "Admitted", "Has its quota and has passed every check"
_AWAITS_PODS = "PodsReady", False, "WaitForStart", "Its pods are not all ready yet"


class PendingEviction(NamedTuple):
    """An eviction that has been decided, and is not yet recorded on the Workload."""

    reason: str
    message: str
    preemption: Preemption | None = None
    counts: bool = True
    """Whether it is added to `schedulingStats`. False where the workload is only placed again."""
    cause: str = ""
    """Kueue's underlying cause, such as `WaitForStart`."""
    requeue: RequeueState | None = None
    """The backoff before the workload queues again."""

    @property
    def label(self) -> str:
        """The reason as conditions and events give it, such as `DeactivatedDueToAdmissionCheck`."""
        return f"{self.reason}DueTo{self.cause}" if self.cause and self.reason == "Deactivated" else self.reason


class ConditionEditor:
    """Edits a copy of an object's conditions. A condition keeps its transition time unless its status changes."""

    def __init__(self, metadata: ObjectMeta, conditions: Sequence[Condition], now: str) -> None:
        self._by_type = {condition.type: condition for condition in conditions}
        self._generation = metadata.generation
        self._now = now

    def get(self, type: str) -> Condition | None:
        return self._by_type.get(type)

    def set(self, type: str, value: bool, reason: str, message: str) -> None:
        status, old = "True" if value else "False", self.get(type)
        self._by_type[type] = Condition(
            type=type,
            status=status,
            reason=reason,
            message=message[:_MAX_MESSAGE_LENGTH],
            last_transition_time=old.last_transition_time if old and old.status == status else self._now,
            observed_generation=self._generation,
        )

    def all(self) -> list[Condition]:
        return list(self._by_type.values())


def _edit(workload: Workload, now: str) -> ConditionEditor:
    return ConditionEditor(workload.metadata, workload.status.conditions, now)


def with_condition(workload: Workload, now: str, type: str, value: bool, reason: str, message: str) -> Json:
    """The patch that sets one condition."""
    conditions = _edit(workload, now)
    conditions.set(type, value, reason, message)
    return {"conditions": conditions.all()}


def has_condition(workload: Workload, type: str) -> bool:
    return is_true(workload.status.conditions, type)


def since(workload: Workload, type: str, clock: Clock = SYSTEM_CLOCK) -> float:
    """When the condition last changed, or the present time if the Workload does not say."""
    condition = find_condition(workload.status.conditions, type)
    turned = condition.last_transition_time if condition else None
    return times.parse_time(turned) if turned else clock.now()


def is_given_up(workload: Workload) -> bool:
    """Whether `QuotaReserved` is False, which is how another controller gives up a Workload's quota.

    Kueue's library releases quota by server-side apply, which cannot remove an admission that vez wrote.
    """
    reserved = find_condition(workload.status.conditions, "QuotaReserved")
    return reserved is not None and reserved.status == "False"


def eviction_reason(workload: Workload) -> str:
    """The reason for the Workload's last eviction. Empty if it was never evicted, or has had quota since."""
    condition = find_condition(workload.status.conditions, "Evicted")
    return condition.reason if condition and condition.status == "True" else ""


def loan_terms(due_back: float) -> str:
    return (
        "It runs in room that is held for another job. If it is still running after "
        f"{times.format_time(due_back)}, it is evicted as soon as that job needs the room"
    )


def reserved(
    workload: Workload, admission: Admission, checks: Sequence[str], await_pods: bool, now: str, terms: str = ""
) -> Json:
    """The Workload gets quota. If it has no checks to pass, the same write admits it."""
    conditions = _edit(workload, now)
    message = f"Holds quota in ClusterQueue {admission.cluster_queue}{terms and '. '}{terms}"
    conditions.set("QuotaReserved", True, "QuotaReserved", message)
    for type in ("Evicted", "Preempted"):
        if (old := conditions.get(type)) and old.status == "True":
            conditions.set(type, False, "QuotaReserved", f"Previously: {old.message}")
    back = _requeue(workload, conditions)
    if await_pods:
        conditions.set(*_AWAITS_PODS)
    if not checks:
        conditions.set(*_ADMITTED)
    states = checked_by(workload, checks, now)
    return {"admission": admission, "conditions": conditions.all(), "resourceRequests": None, **states, **back}


def checked_by(workload: Workload, checks: Sequence[str], now: str) -> Json:
    """The Workload must pass exactly these checks. Those that it already has keep their state."""
    known = {check.name: check for check in workload.status.admission_checks}
    return {"admissionChecks": [known.get(name) or _pending_check(name, now) for name in checks] or None}


def admitted(workload: Workload, now: str) -> Json:
    return with_condition(workload, now, *_ADMITTED)


def _pending_check(name: str, now: str, retries: int | None = None) -> AdmissionCheckState:
    return AdmissionCheckState(name=name, state="Pending", last_transition_time=now, message="", retry_count=retries)


def _reset(check: AdmissionCheckState, now: str) -> AdmissionCheckState:
    retries = {"Retry": (check.retry_count or 0) + 1, "Pending": check.retry_count}.get(check.state)
    return _pending_check(check.name, now, retries)


def pods_ready(workload: Workload, ready: bool, now: str) -> Json:
    if not ready:
        return with_condition(
            workload, now, "PodsReady", False, "WaitForRecovery", "One of its pods is no longer ready"
        )
    old = find_condition(workload.status.conditions, "PodsReady")
    reason = "Recovered" if old and old.reason == "WaitForRecovery" else "Started"
    return with_condition(workload, now, "PodsReady", True, reason, "Its pods are all ready")


def short_of_pods(workload: Workload, short: bool, now: str) -> Json:
    """A pod group has begun, or ceased, to wait for replacement pods."""
    reason, some = (eviction_reason(workload) or "PodsFailed", "Some") if short else ("PodsReady", "None")
    message = f"{some} of its pods must be replaced"
    return with_condition(workload, now, "WaitingForReplacementPods", short, reason, message)


def _requeue(workload: Workload, conditions: ConditionEditor) -> Json:
    """Set `Requeued` if it was false. Returns the fields that end a backoff."""
    if (old := conditions.get("Requeued")) and old.status == "False":
        reason = _REQUEUE_REASONS.get(old.reason.partition("DueTo")[0], "BackoffFinished")
        conditions.set("Requeued", True, reason, "Is back in its queue")
    return {"requeueState": {"requeueAt": None}} if backoff_end(workload) else {}


def backoff_end(workload: Workload) -> float:
    """When the Workload's backoff ends, or 0 if it has none."""
    state = workload.status.requeue_state or RequeueState()
    return times.parse_time(state.requeue_at) if state.requeue_at else 0


def waiting(workload: Workload, reason: str, message: str, requests: list[PodSetRequest], now: str) -> Json:
    """The Workload waits for this reason. Only one that is really in its queue counts as requeued."""
    conditions = _edit(workload, now)
    conditions.set("QuotaReserved", False, reason, message)
    if reason != "Pending" or backoff_end(workload) > times.parse_time(now):
        return {"conditions": conditions.all()}
    back = _requeue(workload, conditions)
    return {"conditions": conditions.all(), "resourceRequests": requests, **back}


def gives_reason(workload: Workload, reason: str, message: str) -> bool:
    """Whether the status already gives this reason for waiting, ignoring the numbers in the message."""
    old = find_condition(workload.status.conditions, "QuotaReserved")
    return old is not None and old.reason == reason and re.sub(r"\d+", "", old.message) == re.sub(r"\d+", "", message)


def deactivation(workload: Workload) -> PendingEviction:
    """The eviction of an inactive Workload. It has a cause if the controller, not a user, deactivated it."""
    target = find_condition(workload.status.conditions, "DeactivationTarget")
    why, cause = (f"{target.message}. ", target.reason) if target else ("", "")
    return PendingEviction(
        "Deactivated", f"{why}It was deactivated; set spec.active to true to queue it again", cause=cause
    )


def evicted(workload: Workload, eviction: PendingEviction, now: str) -> Json:
    conditions = _edit(workload, now)
    conditions.set("Evicted", True, eviction.label, eviction.message)
    if eviction.preemption:
        conditions.set("Preempted", True, eviction.preemption.reason, eviction.message)
    if workload.status.admission is None:
        conditions.set("Requeued", False, eviction.label, eviction.message)
    status: Json = {"conditions": conditions.all(), "unhealthyNodes": None}
    if eviction.reason == "Deactivated":  # Whoever makes it active again gives it a fresh start.
        status["conditions"] = [each for each in conditions.all() if each.type != "DeactivationTarget"]
        status["requeueState"] = None
    elif eviction.requeue:
        status["requeueState"] = eviction.requeue
    if eviction.counts and workload.status.admission is not None:
        status["schedulingStats"] = {"evictions": _one_more(workload, eviction.reason, eviction.cause)}
    return status


def eviction_counts(workload: Workload) -> dict[tuple[str, str], int]:
    """How often the Workload has been evicted, by reason and underlying cause."""
    stats = workload.status.scheduling_stats
    return {(each.reason, each.underlying_cause): each.count for each in stats.evictions} if stats else {}


def _one_more(workload: Workload, reason: str, cause: str) -> list[EvictionCount]:
    counts = eviction_counts(workload)
    counts[reason, cause] = counts.get((reason, cause), 0) + 1
    return [EvictionCount(reason=key[0], underlying_cause=key[1], count=count) for key, count in counts.items()]


def released(workload: Workload, clock: Clock) -> Json:
    """An evicted Workload has stopped, and gives its quota back."""
    now = clock.timestamp()
    conditions = _edit(workload, now)
    cause = conditions.get("Evicted")
    assert cause is not None
    conditions.set("QuotaReserved", False, "Pending", cause.message)
    conditions.set("Admitted", False, "NoReservation", "Holds no quota")
    conditions.set("Requeued", cause.reason.partition("DueTo")[0] not in _REQUEUE_REASONS, cause.reason, cause.message)
    if conditions.get("PodsReady"):
        conditions.set(*_AWAITS_PODS)
    admitted_at = since(workload, "Admitted", clock)
    ran = max(0, int(times.parse_time(now) - admitted_at)) if has_condition(workload, "Admitted") else 0
    in_all = ran + (workload.status.accumulated_past_execution_time_seconds or 0)
    return {
        "admission": None,
        "admissionChecks": [_reset(check, now) for check in workload.status.admission_checks] or None,
        "accumulatedPastExecutionTimeSeconds": None if cause.reason.endswith(OUT_OF_TIME) else in_all or None,
        "conditions": conditions.all(),
    }


def why_stopped(workload: Workload | None) -> tuple[str, str]:
    """The reason and the message with which the Workload's job or pods are stopped."""
    if workload is None:
        return "NoMatchingWorkload", "It has no Workload"
    if workload.metadata.deletion_timestamp:
        return "WorkloadDeleted", "Its Workload was deleted"
    evicted = find_condition(workload.status.conditions, "Evicted")
    if evicted and evicted.status == "True" and workload.status.admission:
        return f"WorkloadEvictedDueTo{evicted.reason}", evicted.message
    return "NotAdmitted", "It is not admitted"


def pod_marked(type: str, reason: str, message: str, now: str, pod: Pod) -> Json:
    """The fields of a pod's status that say why it is being ended: the condition `type`, and `DisruptionTarget`."""
    conditions = ConditionEditor(pod.metadata, pod.status.conditions, now)
    for each in (type, pods.DISRUPTION_TARGET):
        conditions.set(each, True, reason, message)
    return {"conditions": conditions.all()}


def deadline(workload: Workload, lateness: Lateness | None, now: str) -> Json:
    if lateness:
        return with_condition(workload, now, DEADLINE_AT_RISK, True, "ExpectedLate", lateness_message(lateness))
    message = "It is no longer expected to miss a deadline"
    return with_condition(workload, now, DEADLINE_AT_RISK, False, "NotExpectedLate", message)


def lateness_message(lateness: Lateness) -> str:
    missed = f"It is not expected to meet its deadline of {times.format_time(lateness.deadline)}"
    if lateness.earliest_finish > times.LAST_TIME:
        return f"{missed}, and no finish is in sight"
    by = times.format_duration(math.ceil(min(lateness.earliest_finish - lateness.deadline, 2**33)))
    return f"{missed}: its earliest finish is {times.format_time(lateness.earliest_finish)}, {by} later"


def preemption_message(preemption: Preemption, preemptor: Workload | None) -> str:
    """The victim's message.

    It names the preemptor only by UID, because that may be in another namespace. `preemptor_of` reads the UID back.
    """
    job = preemptor.metadata.labels.get(names.JOB_UID_LABEL) if preemptor else None
    return (
        f"Preempted for a workload (UID: {preemption.preemptor}, JobUID: {job or 'UNKNOWN'}) "
        f"because of {_PREEMPTION_CAUSES[preemption.reason]}; "
        f"preemptor path: {preemption.preemptor_path}; preemptee path: {preemption.victim_path}"
    )


def preemptor_of(workload: Workload) -> str | None:
    """The UID of the workload that is preempting this one, as vez or Kueue recorded it."""
    condition = find_condition(workload.status.conditions, "Preempted")
    found = _PREEMPTOR.search(condition.message) if condition and condition.status == "True" else None
    return found[1] if found else None
