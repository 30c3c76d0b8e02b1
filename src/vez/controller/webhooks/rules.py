"""Which requests the API server sends to which webhook."""

import json
from collections.abc import Iterable
from typing import Any

from vez.api import frameworks, kinds, names, pods, review
from vez.api.config import Configuration
from vez.api.kinds import Kind
from vez.api.meta import LabelSelector, LabelSelectorRequirement
from vez.controller import jobs
from vez.controller.patches import Json

JOBS, PODS, SERVICES = "/jobs", "/pods", "/services"
DEFAULTS, SUBMITTER, VALIDATION, SLIM = "/defaults", "/submitter", "/validation", "/slim"
PROBE = "vez-probe-"
"""The `generateName` of a Workload that only tries the webhooks out."""
FIELD_MANAGER = "vez-controller"
"""What the leader signs its writes with."""

# A Policy or a Reservation is kept in Git. Our other settings are somebody's act, and record whose.
_SIGNED = (kinds.WORKLOAD, kinds.BOOST)
_OPTIONAL = {"failurePolicy": "Ignore", "timeoutSeconds": 1}


def definitions(config: Configuration, username: str) -> tuple[list[Json], list[Json]]:
    """The mutating and the validating ones. Neither sees a status update, and only `slim` sees our writes."""
    outside = LabelSelectorRequirement(
        key="kubernetes.io/metadata.name", operator="NotIn", values=("kube-system", config.namespace)
    )
    everywhere = LabelSelector(match_expressions=[outside])
    chosen = config.managed_jobs_namespace_selector
    managed = LabelSelector(match_labels=chosen.match_labels, match_expressions=[*chosen.match_expressions, outside])

    # Outside the cluster we share a user with whoever runs kubectl. The field manager tells the two apart.
    ours = (
        f"request.userInfo.username == {json.dumps(username)} "
        f"&& has(request.options.fieldManager) && request.options.fieldManager == '{FIELD_MANAGER}'"
    )
    creates = "request.operation == 'CREATE'"
    deleting = "has(object.metadata.deletionTimestamp)"
    edits = f"object.metadata.generation != oldObject.metadata.generation || !({_same('annotations')})"
    forges = f"{_submitter('object')} != {_submitter('oldObject')}"

    stamps = f"!({ours}) && ({creates} || {forges})"
    mutating = [
        _hook("defaults", DEFAULTS, review.DEFAULTED_KINDS, ["CREATE"], everywhere),
        _hook("submitter", SUBMITTER, _SIGNED, ["CREATE", "UPDATE"], everywhere, stamps),
        # It only saves work, so no Workload waits long for it.
        _hook("slim", SLIM, [kinds.WORKLOAD], ["CREATE"], everywhere, ours) | _OPTIONAL,
        # A pause must be possible while no controller answers, so that none starts to decide.
        _hook("pauses", SUBMITTER, [kinds.PAUSE], ["CREATE", "UPDATE"], everywhere, stamps) | _OPTIONAL,
    ]
    for adapter in jobs.adapters(config.integrations.frameworks):
        wanted = f"!({ours}) && ({creates} || !{deleting} || {forges})"
        hook = _hook(adapter.kind.plural, JOBS, [adapter.kind], ["CREATE", "UPDATE"], managed, wanted)
        mutating.append(hook | {"reinvocationPolicy": "IfNeeded"})  # To judge what later webhooks made of the job.
        if frameworks.CRON_JOB in adapter.reads:
            cron = [frameworks.CRON_JOB]
            mutating.append(_hook("cronjobs", SUBMITTER, cron, ["CREATE", "UPDATE"], managed, stamps))
    for kind in frameworks.SERVICE_KINDS:
        if kind.model.framework in config.integrations.frameworks:
            wanted = f"{creates} || !{deleting}"
            mutating.append(_hook(kind.plural, SERVICES, [kind], ["CREATE", "UPDATE"], managed, wanted))
    if jobs.gated_kinds(config.integrations.frameworks):
        # The pods of a job that has started are by far the most, and need nothing.
        new = f"!({_has('object', 'annotations', names.WORKLOAD_ANNOTATION)} && has(object.metadata.ownerReferences))"
        new = "true" if config.manage_jobs_without_queue_name else new
        queued = " || ".join(_has(each, "labels", pods.MANAGED_LABEL) for each in ("object", "oldObject"))
        edited = f"!{deleting} && ({queued}) && !({_same('labels')} && {_same('annotations')})"
        wanted = f"!({ours}) && ({creates} ? {new} : {edited})"
        mutating.append(_hook("pods", PODS, [kinds.POD], ["CREATE", "UPDATE"], managed, wanted))
    wanted = f"!({ours}) && ({creates} || !{deleting} && ({edits}))"
    judged = (*kinds.KUEUE_KINDS, *(kind for kind in kinds.VEZ_SETTINGS if kind is not kinds.PAUSE))
    validating = [
        _hook("validation", VALIDATION, judged, ["CREATE", "UPDATE"], everywhere, wanted),
        _hook("pauses", VALIDATION, [kinds.PAUSE], ["CREATE", "UPDATE"], everywhere, wanted) | _OPTIONAL,
    ]
    return mutating, validating


def _hook(
    name: str,
    path: str,
    about: Iterable[Kind[Any]],
    operations: list[str],
    namespaces: LabelSelector,
    condition: str = "",
) -> Json:
    return {
        "name": f"{name}.vez.dev",
        "path": path,
        "rules": [
            {"apiGroups": [each.group], "apiVersions": [each.version], "resources": [each.plural]}
            | {"operations": operations}
            for each in about
        ],
        "namespaceSelector": namespaces,
        "matchConditions": [{"name": "matters", "expression": condition}] if condition else [],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": "Fail",
        "timeoutSeconds": 5,
    }


def _metadata(version: str, field: str) -> str:
    return f"(has({version}.metadata.{field}) ? {version}.metadata.{field} : {{}})"


def _has(version: str, field: str, key: str) -> str:
    return f"('{key}' in {_metadata(version, field)})"


def _submitter(version: str) -> str:
    key, annotations = names.SUBMITTER_ANNOTATION, _metadata(version, "annotations")
    return f"('{key}' in {annotations} ? {version}.metadata.annotations['{key}'] : '')"


def _same(field: str) -> str:
    return f"{_metadata('object', field)} == {_metadata('oldObject', field)}"
