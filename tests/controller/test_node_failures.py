"""Nodes that fail under a topology assignment, with the real Job controller and kube-scheduler."""

from collections.abc import AsyncIterator

import pytest

from tests.controller.support import Json, Team, assigned_nodes, condition, eventually, has
from vez.sandbox import fleet
from vez.sandbox.control_plane import ControlPlane
from vez.sandbox.kubelet import NODE_READY
from vez.sandbox.pod_script import RUN_TIME

FOREVER = {RUN_TIME: "forever"}
ONE_RACK, ONE_BLOCK = {fleet.RACK: "b1-r1"}, {fleet.BLOCK: "b1"}
BROKEN = {"key": "example.com/broken", "effect": "NoSchedule"}


@pytest.fixture(scope="module")
def cluster(sandbox: ControlPlane) -> ControlPlane:
    return sandbox


@pytest.fixture(autouse=True)
async def mend_the_nodes(cluster: ControlPlane, team: Team) -> AsyncIterator[None]:
    yield
    for job in await team.all("Job"):
        await team.delete("Job", job["metadata"]["name"])
    for node in await team.all("Node"):
        await team.patch("Node", node["metadata"]["name"], spec={"taints": None})

    async def empty() -> bool:
        return not await team.all("Pod") and not await team.all("Workload")

    await eventually(empty)
    assert "Traceback" not in cluster.processes.log("controller")


def runs(pod: Json) -> bool:
    return pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]


async def set_ready(team: Team, node: str, ready: bool) -> None:
    await team.patch("Node", node, metadata={"annotations": {NODE_READY: str(ready).lower()}})
    await team.until("Node", node, has("Ready", str(ready)))


async def test_the_booking_stays_with_a_pod_that_outlives_its_node_being_not_ready(team: Team) -> None:
    await team.set_up(16, nodes=ONE_RACK)
    await team.submit("first", pod_annotations=FOREVER)
    [pod] = await team.pods("first", 1, runs)
    node = pod["spec"]["nodeName"]
    down_long_ago = {"type": "Ready", "status": "False", "lastTransitionTime": "2020-01-01T00:00:00Z"}
    await set_ready(team, node, False)
    await team.patch("Node", node, status={"conditions": [down_long_ago]})
    await team.submit("too-large", pods=2)
    await team.waiting("too-large")  # By now the controller has seen the node go down.
    await set_ready(team, node, True)

    await team.submit("second", pod_annotations=FOREVER)

    [other] = await team.pods("second", 1, runs)
    first = await team.workload("first")
    assert assigned_nodes(first) == [node] != [other["spec"]["nodeName"]] and not condition(first, "Evicted")


async def test_only_the_pod_of_a_failed_node_moves(team: Team) -> None:
    await team.set_up(32, nodes=ONE_BLOCK)
    await team.submit("gang", pods=2, pod_annotations=FOREVER)
    healthy, lost = await team.pods("gang", 2, runs)

    await team.patch("Node", lost["spec"]["nodeName"], spec={"taints": [BROKEN]})
    await team.delete("Pod", lost["metadata"]["name"])

    pods = await team.pods("gang", 2, runs)
    workload = await team.workload("gang")
    assert pods[0]["metadata"]["uid"] == healthy["metadata"]["uid"] and not condition(workload, "Evicted")
    assert [pod["spec"]["nodeName"] for pod in pods] == assigned_nodes(workload)
    assert lost["spec"]["nodeName"] not in assigned_nodes(workload)


async def test_a_gang_is_evicted_when_no_node_can_replace_the_failed_one(team: Team) -> None:
    await team.set_up(32, nodes=ONE_RACK)
    await team.submit("gang", pods=2, pod_annotations=FOREVER)
    _, lost = await team.pods("gang", 2, runs)

    await team.patch("Node", lost["spec"]["nodeName"], spec={"taints": [BROKEN]})
    await team.delete("Pod", lost["metadata"]["name"])

    await team.workload("gang", has("Requeued", reason="NodeFailures"))
    assert await team.is_suspended("gang")


async def test_a_pod_that_was_pinned_to_a_node_that_then_fails_ends_up_elsewhere(team: Team) -> None:
    await team.set_up(32, nodes=ONE_BLOCK)
    await team.submit("gang", pods=2, pod_annotations=FOREVER, schedulerName="none")
    pinned = await team.pods("gang", 2, lambda pod: not pod["spec"].get("schedulingGates"))
    kept, failed = (pod["spec"]["nodeSelector"][fleet.HOSTNAME] for pod in pinned)

    await team.patch("Node", failed, spec={"taints": [BROKEN]})

    def is_pinned_elsewhere(pod: Json) -> bool:
        return pod["spec"]["nodeSelector"].get(fleet.HOSTNAME) not in (None, failed)

    pods = await team.pods("gang", 2, is_pinned_elsewhere)
    assert [pod["spec"]["nodeSelector"][fleet.HOSTNAME] for pod in pods] == assigned_nodes(await team.workload("gang"))
    assert pods[0]["spec"]["nodeSelector"][fleet.HOSTNAME] == kept
    assert has("TerminatedByKueue")(await team.get("Pod", pinned[1]["metadata"]["name"]))
