"""What vez keeps current beside other writers: its webhooks, the CRDs' conversion, and its own CRDs.

The parts run in the test's process, on an API server with no controller.
"""

import asyncio
import base64
import contextlib
import hashlib
import json
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any

import pytest
from aiohttp import web

from tests.controller.other_writers import AKS, check_that_additions_stay_and_damage_goes, edit, inject, until
from tests.controller.support import Json, eventually
from vez.admin.sandbox.control_plane import ControlPlane
from vez.api import crds, installed, kinds, names
from vez.api.config import Configuration
from vez.api.meta import LabelSelectorRequirement
from vez.controller.endpoint import certificate, repairs
from vez.controller.endpoint.conversion_route import ConversionRoute
from vez.controller.endpoint.in_cluster import ServiceEndpoint
from vez.controller.replica import bootstrap
from vez.io import kube
from vez.io.clock import Clock
from vez.workloads.webhook_config import registration

QUEUES, POLICIES = f"clusterqueues.{names.GROUP}", f"policies.{names.VEZ_GROUP}"


@pytest.fixture(scope="module")
def cluster(control_plane: ControlPlane) -> ControlPlane:
    return control_plane


@contextlib.asynccontextmanager
async def running(*work: Coroutine[Any, Any, object]) -> AsyncIterator[None]:
    async with asyncio.TaskGroup() as tasks:
        started = [tasks.create_task(each) for each in work]
        yield
        for task in started:
            task.cancel()


@contextlib.asynccontextmanager
async def leading(client: kube.Client, config: Configuration, *, emptied: bool = True) -> AsyncIterator[None]:
    """What a leader in a pod does for the webhook configurations, once the API server has reached it."""
    await bootstrap.create_namespaces(client, config)
    for kind, name in ((certificate.SECRET, installed.SECRET), *((each, "vez") for each in registration.KINDS)):
        with contextlib.suppress(kube.AlreadyExists):
            await client.create(kind, config.namespace, {"metadata": {"name": name}})
    endpoint = ServiceEndpoint(client, config, web.AppRunner(web.Application()), ConversionRoute(client))
    await endpoint._rotator.refresh()
    answering = asyncio.Event()
    answering.set()
    if emptied:
        await registration.withdraw(client)
    async with running(endpoint.run(), endpoint.maintain(answering)):
        for kind in registration.KINDS:
            await until(client, kind, "vez", lambda found: found.get("webhooks"))
        yield


async def test_exclusions_and_authorities_that_others_add_are_left_in_place(client: kube.Client) -> None:
    async with leading(client, Configuration()):
        await check_that_additions_stay_and_damage_goes(client)


@pytest.mark.parametrize(
    "damage",
    [
        lambda hook: hook.update(failurePolicy="Ignore"),
        lambda hook: hook["namespaceSelector"].update(matchLabels={"no": "namespace"}),
        lambda hook: hook["namespaceSelector"].update(matchExpressions=AKS),
        lambda hook: hook["rules"].pop(),
        lambda hook: inject(hook["clientConfig"], keep=False),
    ],
    ids=["policy", "selects-nothing", "selects-kube-system", "rule", "authority"],
)
async def test_damage_is_repaired(client: kube.Client, damage: Callable[[Json], object]) -> None:
    async with leading(client, Configuration()):
        before = await client.get(kinds.VALIDATING_WEBHOOKS, None, "vez", into=Json)
        await edit(client, kinds.VALIDATING_WEBHOOKS, "vez", lambda found: damage(found["webhooks"][0]))
        await until(client, kinds.VALIDATING_WEBHOOKS, "vez", lambda found: found["webhooks"] == before["webhooks"])


async def test_an_exclusion_from_an_earlier_configuration_is_removed(client: kube.Client) -> None:
    earlier = Configuration()
    excluded = LabelSelectorRequirement(key="team", operator="NotIn", values=("earlier",))
    earlier.managed_jobs_namespace_selector.match_expressions.append(excluded)
    async with leading(client, earlier):
        await until(client, kinds.MUTATING_WEBHOOKS, "vez", lambda found: "earlier" in repr(found["webhooks"]))

    async with leading(client, Configuration(), emptied=False):
        await until(client, kinds.MUTATING_WEBHOOKS, "vez", lambda found: "earlier" not in repr(found["webhooks"]))


async def test_a_writer_that_keeps_damaging_is_answered_ever_more_slowly(client: kube.Client) -> None:
    moments = []
    async with leading(client, Configuration()):
        for _ in range(4):
            await client.merge_patch(kinds.MUTATING_WEBHOOKS, None, "vez", {"webhooks": None})
            await until(client, kinds.MUTATING_WEBHOOKS, "vez", lambda found: found.get("webhooks"))
            moments.append(asyncio.get_running_loop().time())
    await registration.withdraw(client)

    assert moments[-1] - moments[-2] > 0.5


def test_the_pauses_between_repairs_grow_to_a_minute_and_are_reset() -> None:
    now, pauses = [0.0], []
    paced = repairs.RepairBackoff("the object", Clock(monotonic=lambda: now[0]))
    for quiet in (*[0] * 11, 300):
        now[0] += paced.seconds_until_next() + quiet
        paced.record()
        pauses.append(paced.seconds_until_next())

    assert pauses == [0, 0, 1, 2, 4, 8, 16, 32, 60, 60, 60, 0]


async def test_a_conversion_keeps_added_authorities_and_regains_ours(
    cluster: ControlPlane, client: kube.Client
) -> None:
    def address(crd: Json) -> Json:
        return crd["spec"]["conversion"]["webhook"]["clientConfig"]

    await bootstrap.install_crds(client)
    cohorts, route = f"cohorts.{names.GROUP}", ConversionRoute(client)
    ours = base64.b64encode(cluster.credentials.tls.authority.encode()).decode()
    route.aim({"service": {"namespace": "vez-system", "name": "vez"}, "caBundle": ours})
    async with running(route.run()):
        await eventually(lambda: asyncio.sleep(0, route.is_current))
        added = await edit(client, kinds.CRD, QUEUES, lambda crd: inject(address(crd), keep=True))
        await edit(client, kinds.CRD, cohorts, lambda crd: inject(address(crd), keep=False))
        await until(client, kinds.CRD, cohorts, lambda crd: address(crd)["caBundle"] == ours)

    assert address(await client.get(kinds.CRD, None, QUEUES, into=Json)) == address(added)


def spec_fields(crd: Json) -> Json:
    return crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]


@pytest.mark.parametrize("revision", [None, crds.REVISION + 1], ids=["from-before-revisions", "newer"])
async def test_our_own_crds_are_updated_but_never_to_an_older_revision(
    cluster: ControlPlane, client: kube.Client, revision: int | None
) -> None:
    def as_another_version(crd: Json) -> None:
        crd["metadata"].setdefault("annotations", {})[crds.REVISION_ANNOTATION] = revision and str(revision)
        spec_fields(crd).popitem()
        spec_fields(crd)["another"] = {"type": "string"}

    await bootstrap.install_crds(client)
    current = await client.get(kinds.CRD, None, POLICIES, into=Json)
    ours, kueues = [await edit(client, kinds.CRD, name, as_another_version) for name in (POLICIES, QUEUES)]

    async with kube.connect(cluster.controller_kubeconfig()) as controller:
        await asyncio.gather(bootstrap.install_crds(controller), bootstrap.install_crds(controller))

    after = await client.get(kinds.CRD, None, POLICIES, into=Json)
    assert after["spec"] == (ours if revision else current)["spec"]
    assert after["metadata"]["generation"] == ours["metadata"]["generation"] + (not revision)
    assert (await client.get(kinds.CRD, None, QUEUES, into=Json))["spec"] == kueues["spec"]


async def test_a_replica_that_may_not_update_a_crd_says_so_and_starts(
    cluster: ControlPlane, client: kube.Client, caplog: pytest.LogCaptureFixture
) -> None:
    """As after an upgrade that changed only the image."""
    await bootstrap.install_crds(client)
    await client.merge_patch(kinds.CRD, None, POLICIES, {"metadata": {"annotations": None}})
    for command in (
        "create serviceaccount reader",
        "create clusterrole reader --verb=get --resource=customresourcedefinitions",
        "create clusterrolebinding reader --clusterrole=reader --serviceaccount=default:reader",
    ):
        cluster.kubectl(*command.split()).check_returncode()

    async with kube.connect(cluster.kubeconfig_of("default", "reader")) as reader:
        await bootstrap.install_crds(reader)

    assert f"cannot update the CRD {POLICIES}" in caplog.text


def test_a_change_to_our_own_crds_raises_their_revision() -> None:
    """If this fails, raise `crds.REVISION`, so that an upgrade installs the change. Then put both new values here."""
    specs = [each["spec"] for each in crds.definitions() if each["spec"]["group"] == names.VEZ_GROUP]
    digest = hashlib.sha256(json.dumps(specs, sort_keys=True).encode()).hexdigest()[:12]

    assert (crds.REVISION, digest) == (4, "a129aa90df44")
