"""The rules for a Policy, and for the annotations with which a job tells it about time."""

from collections.abc import Mapping

from vez.api import labels, names, times
from vez.api.meta import ObjectMeta
from vez.api.policy import Policy
from vez.api.review import unsupported
from vez.api.verdict import Verdict, nearest, show

_TIMING = (names.EXPECTED_DURATION_ANNOTATION, names.CHECKPOINT_INTERVAL_ANNOTATION)
_PREFIX = f"{names.VEZ_GROUP}/"
_FEATURES = {f"{_PREFIX}deadline": "deadlines", f"{_PREFIX}not-before": "earliest starts"}


def check_policy(policy: Policy, verdict: Verdict) -> None:
    spec = policy.spec
    positive = {"defaultDuration": spec.default_duration, "holds.maxIdle": spec.holds.max_idle}
    for path, text in positive.items():
        _check_positive(text, f"spec.{path}", verdict)
    not_negative = {
        "order.usageHalfLife": spec.order.usage_half_life,
        "holds.after": spec.holds.after,
        "preemption.minRunTime": spec.preemption.min_run_time,
        "preemption.restartTime": spec.preemption.restart_time,
    }
    for path, text in not_negative.items():
        if times.parse_duration(text) < 0:
            verdict.refuse(f"spec.{path}", f"is {show(text)}; make it 0s or longer")
    for path, key in (("teamLabel", spec.team_label), ("userLabel", spec.user_label)):
        if key is not None:
            labels.check_key(key, f"spec.{path}", verdict)


def check_annotations(metadata: ObjectMeta, verdict: Verdict) -> None:
    """Of a job or a Workload."""
    for key, text in metadata.annotations.items():
        path = f"metadata.annotations[{key}]"
        if key in _TIMING:
            _check_positive(text, path, verdict)
        elif key in _FEATURES:
            unsupported.warn(path, _FEATURES[key], verdict)
        elif key.startswith(_PREFIX) and key != names.SUBMITTER_ANNOTATION:
            guess = nearest(key.removeprefix(_PREFIX), (known.removeprefix(_PREFIX) for known in _TIMING))
            fix = f"did you mean {_PREFIX}{guess}?" if guess else "remove it"
            verdict.warn(path, f"is not a key that vez reads; {fix}")
    check_misplaced(metadata.labels, "metadata.labels", verdict)


def check_misplaced(entries: Mapping[str, str], path: str, verdict: Verdict) -> None:
    for key in _TIMING:
        if key in entries:
            verdict.warn(f"{path}[{key}]", "has no effect here; move it to metadata.annotations")


def warn_without_policy(annotations: Mapping[str, str], before: Mapping[str, str], verdict: Verdict) -> None:
    """For a job whose ClusterQueue no Policy selects, which only the cluster can tell."""
    for key in _TIMING:
        if key in annotations and annotations[key] != before.get(key):
            why = "has no effect until an administrator applies a Policy that selects the job's ClusterQueue"
            verdict.warn(f"metadata.annotations[{key}]", why)


def _check_positive(text: str, path: str, verdict: Verdict) -> None:
    try:
        times.parse_positive_duration(text)
    except ValueError as error:
        verdict.refuse(path, str(error))
