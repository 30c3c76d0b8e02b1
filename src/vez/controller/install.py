"""What a controller outside the cluster puts into it: the CRDs and namespaces that are missing, and its webhooks."""

import asyncio
import base64
import contextlib
import json
import logging
from collections.abc import Iterable
from typing import Any

from msgspec import field

from vez import kube
from vez.api import crds, kinds, names, review
from vez.api.config import Configuration
from vez.api.core import AnyObject
from vez.api.kinds import Kind
from vez.api.meta import LabelSelector, LabelSelectorRequirement, ObjectMeta
from vez.api.model import Model
from vez.controller import jobs, webhooks
from vez.controller.patches import Json
from vez.errors import UserError

log = logging.getLogger(__name__)

NAME = "vez"
"""Of both webhook configurations."""

FIELD_MANAGER = "vez-controller"
"""What the leader signs its writes with."""

_WHO_AM_I = Kind("SelfSubjectReview", "authentication.k8s.io", "v1", "selfsubjectreviews", False, AnyObject)
_PATIENCE_SECONDS = 30


class _Address(Model):
    url: str = ""
    ca_bundle: bytes = b""


class _Hook(Model):
    client_config: _Address


class Registration(Model):
    """Of a webhook configuration, only where it sends the API server."""

    metadata: ObjectMeta
    webhooks: list[_Hook] = field(default_factory=list)


REGISTRATIONS = tuple(
    Kind(kind.name, kind.group, kind.version, kind.plural, kind.namespaced, Registration)
    for kind in (kinds.MUTATING_WEBHOOKS, kinds.VALIDATING_WEBHOOKS)
)


async def create_namespaces(client: kube.Client, config: Configuration) -> None:
    """Those of the certificate and the Lease."""
    for name in {config.namespace, config.leader_election.resource_namespace}:
        try:
            await client.get(kinds.NAMESPACE, None, name)
        except kube.NotFound:
            with contextlib.suppress(kube.AlreadyExists):
                await client.create(kinds.NAMESPACE, None, {"metadata": {"name": name}})
                log.info("created the namespace %s", name)


async def install_crds(client: kube.Client) -> None:
    """A CRD that is there already, Kueue's own for instance, is left as it is."""
    await asyncio.gather(*(_install_crd(client, definition) for definition in crds.definitions()))


async def _install_crd(client: kube.Client, definition: Json) -> None:
    name, wanted = definition["metadata"]["name"], definition["spec"]["versions"][0]["name"]
    try:
        installed = await client.get(kinds.CRD, None, name, into=dict[str, Any])
    except kube.NotFound:
        installed = definition
        with contextlib.suppress(kube.AlreadyExists):
            await client.create(kinds.CRD, None, definition)
            log.info("installed the CRD %s", name)
    if not any(version["name"] == wanted and version["served"] for version in installed["spec"]["versions"]):
        fix = "Upgrade it to the one of Kueue v0.19" if wanted == names.VERSION else "Run the vez that installed it"
        raise UserError(f"the CRD {name} does not serve {wanted}. {fix}")
    try:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            while not (await client.get(kinds.CRD, None, name)).established:
                await asyncio.sleep(0.05)
    except TimeoutError:
        raise UserError(f"the CRD {name} is not being served. See `kubectl describe crd {name}`") from None


async def register_webhooks(client: kube.Client, config: Configuration, url: str, certificate: bytes) -> None:
    """Replaces what was registered before."""
    identity = (await client.create(_WHO_AM_I, None, {}, dry_run=True)).decode(dict[str, Any])
    mutating, validating = _webhooks(config, identity["status"]["userInfo"]["username"])
    for kind, hooks in ((kinds.MUTATING_WEBHOOKS, mutating), (kinds.VALIDATING_WEBHOOKS, validating)):
        for hook in hooks:
            address = {"url": url + hook.pop("path"), "caBundle": base64.b64encode(certificate).decode()}
            hook["clientConfig"] = address
        try:
            await client.merge_patch(kind, None, NAME, {"webhooks": hooks})
        except kube.NotFound:
            try:
                await client.create(kind, None, {"metadata": {"name": NAME}, "webhooks": hooks})
            except kube.AlreadyExists:  # Another replica is starting too.
                await client.merge_patch(kind, None, NAME, {"webhooks": hooks})


async def await_webhooks(client: kube.Client, served: webhooks.Webhooks) -> None:
    """Returns once the API server has called this process from both configurations.

    If it never does, the webhooks are taken out again, since they would refuse every job.
    """
    probe = {"metadata": {"generateName": webhooks.PROBE}}
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_PATIENCE_SECONDS):
            while not {webhooks.DEFAULTS, webhooks.VALIDATION} <= served.answered:
                with contextlib.suppress(kube.Unavailable):
                    await client.create(kinds.RESOURCE_FLAVOR, None, probe, dry_run=True)
                await asyncio.sleep(0.02)
            return
    for kind in (kinds.MUTATING_WEBHOOKS, kinds.VALIDATING_WEBHOOKS):
        await client.delete(kind, None, NAME)
    raise UserError(
        "the API server does not reach the webhooks on loopback. With --local it must run on this machine, "
        "outside any container, and no other webhook for Kueue's kinds may be down"
    )


def _webhooks(config: Configuration, username: str) -> tuple[list[Json], list[Json]]:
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
        _hook("defaults", webhooks.DEFAULTS, review.DEFAULTED_KINDS, ["CREATE"], everywhere),
        _hook("submitter", webhooks.SUBMITTER, [kinds.WORKLOAD], ["CREATE", "UPDATE"], everywhere, stamps),
        # It only saves work, so no Workload waits long for it.
        _hook("slim", webhooks.SLIM, [kinds.WORKLOAD], ["CREATE"], everywhere, ours)
        | {"failurePolicy": "Ignore", "timeoutSeconds": 1},
    ]
    for adapter in jobs.adapters(config.integrations.frameworks):
        wanted = f"!({ours}) && ({creates} || !{deleting} || {forges})"
        hook = _hook(adapter.kind.plural, webhooks.JOBS, [adapter.kind], ["CREATE", "UPDATE"], managed, wanted)
        mutating.append(hook | {"reinvocationPolicy": "IfNeeded"})  # To judge what later webhooks made of the job.
    wanted = f"!({ours}) && ({creates} || !{deleting} && ({edits}))"
    judged = (*kinds.KUEUE_KINDS, kinds.POLICY, kinds.RESERVATION)
    return mutating, [_hook("validation", webhooks.VALIDATION, judged, ["CREATE", "UPDATE"], everywhere, wanted)]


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


def _submitter(version: str) -> str:
    key, annotations = names.SUBMITTER_ANNOTATION, _metadata(version, "annotations")
    return f"('{key}' in {annotations} ? {version}.metadata.annotations['{key}'] : '')"


def _same(field: str) -> str:
    return f"{_metadata('object', field)} == {_metadata('oldObject', field)}"
