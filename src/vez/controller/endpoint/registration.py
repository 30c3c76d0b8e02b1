"""Our two webhook configurations. They are filled in and emptied, and whoever installed them deletes them."""

import asyncio
import contextlib
import dataclasses
import json
from typing import Any

from msgspec import field

from vez import kube
from vez.api import kinds, names
from vez.api.config import Configuration
from vez.api.core import AnyObject
from vez.api.kinds import Kind
from vez.api.meta import ObjectMeta
from vez.api.model import Model
from vez.controller import installed
from vez.controller.patches import Json
from vez.controller.webhooks import rules

KINDS = (kinds.MUTATING_WEBHOOKS, kinds.VALIDATING_WEBHOOKS)
PROBED = {rules.SUBMITTER, rules.VALIDATION}
"""The paths that `probe` reaches: one of each configuration."""

_WHO_AM_I = Kind("SelfSubjectReview", "authentication.k8s.io", "v1", "selfsubjectreviews", False, AnyObject)


class _Address(Model):
    ca_bundle: bytes = b""


class Hook(Model):
    name: str
    client_config: _Address


class Registration(Model):
    metadata: ObjectMeta
    webhooks: list[Hook] = field(default_factory=list)


def watchers(client: kube.Client, changed: asyncio.Event) -> list[kube.Watcher[Any]]:
    """Their objects are `Registration`s."""
    narrow: Any = Registration
    return [watch_one(client, dataclasses.replace(kind, model=narrow), installed.NAME, changed) for kind in KINDS]


def watch_one(
    client: kube.Client, kind: Kind[Any], name: str, changed: asyncio.Event, namespace: str | None = None
) -> kube.Watcher[Any]:
    def wake(_: object) -> None:
        changed.set()

    fields = f"metadata.name={name}"
    return kube.Watcher(client, kind, on_change=wake, on_delete=wake, namespace=namespace, fields=fields)


async def wanted(client: kube.Client, config: Configuration, address: Json) -> dict[Kind[Any], list[Json]]:
    """The webhooks of each configuration. `address` is a clientConfig without a path."""
    identity = (await client.create(_WHO_AM_I, None, {}, dry_run=True)).decode(dict[str, Any])
    definitions = rules.definitions(config, identity["status"]["userInfo"]["username"])
    for hook in (hook for listed in definitions for hook in listed):
        path = hook.pop("path")
        at = {"url": address["url"] + path} if "url" in address else {"service": address["service"] | {"path": path}}
        hook["clientConfig"] = address | at
    return dict(zip(KINDS, definitions, strict=True))


async def withdraw(client: kube.Client) -> None:
    for kind in KINDS:
        with contextlib.suppress(kube.NotFound):
            await client.merge_patch(kind, None, installed.NAME, {"webhooks": None})


async def probe(client: kube.Client, config: Configuration) -> str:
    """Try a Workload out, and return what kept it from passing through our webhooks, if anything did."""
    template = {"spec": {"containers": [{"name": "probe", "image": "none"}]}}
    pod_set = {"name": names.DEFAULT_POD_SET, "count": 1, "template": template}
    workload = {"metadata": {"generateName": rules.PROBE}, "spec": {"podSets": [pod_set]}}
    namespace = "kube-public" if config.namespace == "default" else "default"  # Neither can be deleted.
    body = json.dumps({"apiVersion": kinds.WORKLOAD.api_version, "kind": kinds.WORKLOAD.name, **workload}).encode()
    try:
        # Sent once: the client would repeat it in silence for as long as a webhook is out of reach.
        reply = await client.transport.request(
            "POST", kinds.WORKLOAD.path(namespace), {"dryRun": "All"}, body, harmless=True, patience=0
        )
    except kube.Refused:
        return ""  # Somebody's policy forbids it, which says nothing against us.
    except kube.ApiError as error:
        return str(error)
    annotations = json.loads(reply)["metadata"].get("annotations", ())
    return "" if names.SUBMITTER_ANNOTATION in annotations else "they were not called"
