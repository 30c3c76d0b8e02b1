"""What a controller outside the cluster puts into it: the CRDs and namespaces that are missing, and its webhooks."""

import asyncio
import base64
import contextlib
import logging
from typing import Any

from msgspec import field

from vez import kube
from vez.api import crds, kinds, names
from vez.api.config import Configuration
from vez.api.core import AnyObject
from vez.api.kinds import Kind
from vez.api.meta import ObjectMeta
from vez.api.model import Model
from vez.controller import hooks, webhooks
from vez.controller.patches import Json
from vez.errors import UserError

log = logging.getLogger(__name__)

NAME = "vez"
"""Of both webhook configurations."""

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
    mutating, validating = hooks.definitions(config, identity["status"]["userInfo"]["username"])
    for kind, listed in ((kinds.MUTATING_WEBHOOKS, mutating), (kinds.VALIDATING_WEBHOOKS, validating)):
        for hook in listed:
            address = {"url": url + hook.pop("path"), "caBundle": base64.b64encode(certificate).decode()}
            hook["clientConfig"] = address
        try:
            await client.merge_patch(kind, None, NAME, {"webhooks": listed})
        except kube.NotFound:
            try:
                await client.create(kind, None, {"metadata": {"name": NAME}, "webhooks": listed})
            except kube.AlreadyExists:  # Another replica is starting too.
                await client.merge_patch(kind, None, NAME, {"webhooks": listed})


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
