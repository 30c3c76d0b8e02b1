"""The rules for a Policy, and for the `vez.dev` annotations, such as those that give a job's duration and deadline."""

from collections.abc import Iterable, Mapping, Sequence

from vez.api import labels, names, quantity, times
from vez.api.meta import ObjectMeta
from vez.api.policy import Policy, PolicySpec
from vez.api.verdict import Verdict, nearest, show

_DURATIONS = (names.EXPECTED_DURATION_ANNOTATION, names.CHECKPOINT_INTERVAL_ANNOTATION)
_MOMENTS = (names.DEADLINE_ANNOTATION, names.NOT_BEFORE_ANNOTATION)
_TIMING = (*_DURATIONS, *_MOMENTS, names.INTERRUPTIBLE_ANNOTATION)
_COUNTS = (names.RESULTS_ANNOTATION, names.VERIFIED_ANNOTATION)
_READ = (*_TIMING, *_COUNTS, names.RESULT_UNIT_ANNOTATION)
_WRITTEN = (names.SUBMITTER_ANNOTATION, names.TRAIN_ADMISSION_ANNOTATION)
_PREFIX = f"{names.VEZ_GROUP}/"


def check_policy(policy: Policy, verdict: Verdict) -> None:
    spec = policy.spec
    positive = {"defaultDuration": spec.default_duration, "holds.maxIdle": spec.holds.max_idle}
    for path, text in positive.items():
        with verdict.refusing(f"spec.{path}"):
            times.parse_positive_duration(text)
    not_negative = {
        "order.usageHalfLife": spec.order.usage_half_life,
        "order.maxLead": spec.order.max_lead,
        "holds.firstAfter": spec.holds.first_after,
        "holds.after": spec.holds.after,
        "deadlines.urgentWithin": spec.deadlines.urgent_within,
        "preemption.minRunTime": spec.preemption.min_run_time,
        "preemption.maxDelay": spec.preemption.max_delay,
        "preemption.restartTime": spec.preemption.restart_time,
    }
    for path, text in not_negative.items():
        if times.parse_duration(text) < 0:
            verdict.refuse(f"spec.{path}", f"is {show(text)}; make it 0s or longer")
    for path, key in (("teamLabel", spec.team_label), ("userLabel", spec.user_label)):
        if key is not None:
            labels.check_key(key, f"spec.{path}", verdict)


def check_annotations(metadata: ObjectMeta, verdict: Verdict) -> None:
    """Checks the `vez.dev` annotations of a job or a Workload."""
    for key, text in metadata.annotations.items():
        path = _path(key)
        if key in _DURATIONS:
            with verdict.refusing(path):
                times.parse_positive_duration(text)
        elif key in _MOMENTS:
            with verdict.refusing(path):
                times.parse_moment(text, 0)
        elif key == names.INTERRUPTIBLE_ANNOTATION:
            if text not in ("true", "false"):
                verdict.refuse(path, f'is {show(text)}; write "true" or "false"')
        elif key in _COUNTS:
            try:
                quantity.parse_count(text)
            except ValueError as error:
                verdict.warn(path, str(error))
        elif key.startswith(_PREFIX) and key not in (*_READ, *_WRITTEN):
            guess = nearest(key.removeprefix(_PREFIX), (known.removeprefix(_PREFIX) for known in _READ))
            fix = f"did you mean {_PREFIX}{guess}?" if guess else "remove it"
            verdict.warn(path, f"is not a key that vez reads; {fix}")
    check_misplaced(metadata.labels, "metadata.labels", verdict)


def check_misplaced(entries: Mapping[str, str], path: str, verdict: Verdict) -> None:
    """Warns of `vez.dev` keys among labels or a template's annotations, where nothing reads them."""
    for key in _READ:
        if key in entries:
            verdict.warn(f"{path}[{key}]", "has no effect here; move it to metadata.annotations")


def retimed(new: ObjectMeta, old: ObjectMeta | None) -> list[str]:
    """The annotations about time that a job gains or changes. An update is not warned again about the others."""
    before = old.annotations if old else {}
    return [key for key in _TIMING if key in new.annotations and new.annotations[key] != before.get(key)]


def warn_without_queue(new: ObjectMeta, old: ObjectMeta | None, verdict: Verdict) -> None:
    for key in retimed(new, old):
        verdict.warn(_path(key), f"has no effect on a job that is in no queue; add the label {names.QUEUE_LABEL}")


def warn_without_policy(
    new: ObjectMeta, old: ObjectMeta | None, possible: Sequence[PolicySpec], verdict: Verdict
) -> None:
    """Warns of time annotations that no Policy will act on. `possible` are the Policies that may apply to the job."""
    for key in retimed(new, old):
        if not possible:
            why = "has no effect until an administrator applies a Policy that selects the job's ClusterQueue"
            verdict.warn(_path(key), why)
        elif key in _MOMENTS and not any(spec.deadlines.enabled for spec in possible):
            verdict.warn(_path(key), "has no effect, since the Policy of the job's ClusterQueue has deadlines off")
        elif key == names.INTERRUPTIBLE_ANNOTATION and not any(spec.turns.enabled for spec in possible):
            verdict.warn(_path(key), "gives no turns, since the Policy of the job's ClusterQueue has turns off")


def check_moments(new: ObjectMeta, old: ObjectMeta | None, now: float, waits: bool, verdict: Verdict) -> None:
    """Warns of a deadline or a not-before time that has passed, and of a deadline that the job cannot meet.

    `waits` says that the job has not started, so that all of its work still lies ahead.
    """
    annotations, changed = new.annotations, retimed(new, old)
    created = times.parse_time(old.creation_timestamp) if old and old.creation_timestamp else now
    moments = {key: times.parse_moment(annotations[key], created) for key in _MOMENTS if key in annotations}
    for key, moment in moments.items():
        if moment < now and key in changed:
            origin = "" if ":" in annotations[key] else "; a duration counts from the job's creation"
            verdict.warn(_path(key), f"is {show(annotations[key])}, which passed {_span(now - moment)} ago{origin}")

    deadline = moments.get(names.DEADLINE_ANNOTATION)
    if deadline is None or deadline < now or not waits:
        return
    start = max(now, moments.get(names.NOT_BEFORE_ANNOTATION, now))
    declared = annotations.get(names.EXPECTED_DURATION_ANNOTATION)
    if deadline <= start and start > now:
        why = f"is no later than {names.NOT_BEFORE_ANNOTATION}, so the job will be late; move one of them"
        verdict.warn(_path(names.DEADLINE_ANNOTATION), why)
    elif declared and start + times.parse_duration(declared) > deadline:
        left = f"{_span(deadline - start)}{f' after {names.NOT_BEFORE_ANNOTATION}' if start > now else ''}"
        why = f"leaves {left}, but the job is expected to take {declared}; it will run, and be late"
        verdict.warn(_path(names.DEADLINE_ANNOTATION), why)


def check_priority_class(name: str, namespace: str, path: str, policies: Iterable[Policy], verdict: Verdict) -> None:
    """Refuses a priority class that a Policy does not allow in the namespace.

    The message does not say who may use the class, since the job's author may have no right to know other namespaces.
    """
    for policy in policies:
        if not policy.spec.limits.allows(name, namespace):
            fix = f"ask an administrator to add it to spec.limits.priorityClasses of Policy {policy.metadata.name}"
            verdict.refuse(path, f"namespace {namespace} may not use the class {show(name)}; use another, or {fix}")
            return


def _path(key: str) -> str:
    return f"metadata.annotations[{key}]"


def _span(seconds: float) -> str:
    return times.format_duration(round(seconds))
