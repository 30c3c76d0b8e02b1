"""`vez uninstall` on a cluster with running, gated and waiting jobs. The tests go in order."""

import asyncio
import dataclasses
import json

import pytest

from tests.controller.support import Team, eventually
from tests.packaging.support import kueues_webhooks, vez
from vez import kube
from vez.api import crds, kinds, names
from vez.controller import installed
from vez.errors import UserError
from vez.packaging.removal import uninstall
from vez.sandbox import fleet

QUEUES = "clusterqueues.kueue.x-k8s.io"
THEIRS = "example.com/theirs"


@pytest.fixture
async def team(sandbox):
    async with sandbox.connect() as client:
        team = Team(client)
        team.name = "team"
        yield team


def run(plane, *flags):
    return asyncio.to_thread(vez, "uninstall", f"--kubeconfig={plane.kubeconfig}", *flags)


def is_running(pod):
    return pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]


async def versions(team):
    found = [each for kind in ("Pod", "Job", "Workload", "ClusterQueue") for each in await team.all(kind)]
    return [(each["metadata"].get("finalizers"), each["spec"]) for each in found]


async def test_the_sandbox_runs_the_controller_under_the_charts_account(team):
    """The webhooks let the controller's own writes pass, by the name that the API server knows it by."""
    registered = await team.client.get(kinds.VALIDATING_WEBHOOKS, None, "vez", into=dict)

    assert "system:serviceaccount:kueue-system:vez" in registered["webhooks"][0]["matchConditions"][0]["expression"]


async def test_it_refuses_while_a_controller_runs_outside_the_cluster(sandbox, team):
    await team.create("Namespace")
    await team.set_up(8, nodes={fleet.BLOCK: "b1"})
    await team.submit("running")
    await team.pods("running", 1, is_running)
    await team.submit("waiting")
    await team.waiting("waiting")

    result = await run(sandbox)

    assert result.returncode == 2 and "a vez controller still runs" in result.stderr
    await team.client.create(kinds.JOB, team.name, team.job("still-served"), dry_run=True)


async def test_a_dry_run_changes_nothing(sandbox, team):
    spec = {"containers": [{"name": "main", "image": "trainer"}]}
    spec["schedulingGates"] = [{"name": name} for name in (names.ADMISSION_GATE, THEIRS, names.TOPOLOGY_GATE)]
    await team.create("Pod", "gated", metadata={"finalizers": [f"{names.GROUP}/managed", THEIRS]}, spec=spec)
    before = await versions(team)

    result = await run(sandbox, "--dry-run")

    assert "Would restart, to get the gate out of the template:\n  Job team/running\n" in result.stdout
    assert result.stdout.endswith("another queue starts them:\n  Job team/waiting\n")
    assert await versions(team) == before


async def test_what_kueue_needs_is_left(sandbox, team):
    """As after a handover, the CRDs no longer ask for vez."""

    async def invite(value):
        for name in await team.client.list(kinds.CRD):
            if name.metadata.name in invited:
                patch = {"metadata": {"annotations": {crds.CONVERSION_ANNOTATION: value}}}
                await team.client.merge_patch(kinds.CRD, None, name.metadata.name, patch)

    invited = (await uninstall.run(team.client, dry_run=True, keep_running=False)).conversions
    await asyncio.to_thread(sandbox.stop_controller)
    await team.client.create(kinds.VALIDATING_WEBHOOKS, None, kueues_webhooks())
    before = await versions(team)
    with pytest.raises(UserError, match="still needs vez to convert it"):
        await uninstall.run(team.client, dry_run=False, keep_running=False)
    await invite(None)

    report = await uninstall.run(team.client, dry_run=False, keep_running=False)

    assert report.left_to_kueue and "jobs.vez.dev" in report.webhooks
    assert await versions(team) == before
    await invite("true")
    await team.client.delete(kinds.VALIDATING_WEBHOOKS, None, "kueue")


async def test_running_jobs_can_be_spared(sandbox, team):
    [pod] = await team.pods("running", 1, is_running)

    result = await run(sandbox, "--keep-running", "--json")

    assert (result.returncode, json.loads(result.stdout)["still_gated"]) == (1, ["Job team/running"])
    assert await team.pods("running", 1, is_running) == [pod]
    gated = await team.get("Pod", "gated")
    assert (gated["metadata"]["finalizers"], gated["spec"]["schedulingGates"]) == ([THEIRS], [{"name": THEIRS}])


async def test_nothing_that_blocks_is_left(sandbox, team):
    report = await uninstall.run(team.client, dry_run=False, keep_running=False)

    assert (report.restarted, report.suspended) == (["Job team/running"], ["Job team/waiting"])
    job = await team.get("Job", "running")
    assert not job["spec"]["suspend"] and "schedulingGates" not in job["spec"]["template"]["spec"]
    await team.pods("running", 1, is_running)
    assert (await uninstall.run(team.client, dry_run=False, keep_running=False)).restarted == []
    for kind in ("ClusterQueue", "ResourceFlavor", "Topology"):
        await team.patch(kind, metadata={"labels": {"edited": "yes"}})
        await team.delete(kind)
        assert await team.get(kind) is None
    assert not any(each["metadata"].get("finalizers") for each in await team.all("Workload"))
    assert (await team.client.get(kinds.CRD, None, QUEUES, into=dict))["spec"]["conversion"] == {"strategy": "None"}


async def test_a_new_install_serves_the_older_version_again(sandbox, team):
    old = dataclasses.replace(kinds.CLUSTER_QUEUE, version="v1beta1")
    with pytest.raises(kube.NotFound):
        await team.client.list(old)

    await asyncio.to_thread(sandbox.start_controller)

    await team.create("ClusterQueue", spec={"cohortName": "all"})
    [queue] = await eventually(lambda: team.client.list(old, into=dict))
    assert queue["spec"]["cohort"] == "all"
    assert installed.SHELVED_ANNOTATION not in (await team.client.get(kinds.CRD, None, QUEUES)).metadata.annotations
