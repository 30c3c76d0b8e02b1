"""A leader in this process, against a real API server, with writes that go wrong and pods that hang."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable
from typing import Any

import pytest

from tests.controller.in_process import Controller, Fault, Send, add_nodes, make_pod
from tests.controller.support import Team, assigned_nodes, condition, eventually, has
from vez.admin.sandbox import fleet
from vez.admin.sandbox.control_plane import ControlPlane
from vez.api import kinds, names
from vez.controller.reconcile import audit
from vez.controller.replica import bootstrap, standby
from vez.engine.preemption.search import VictimSearch
from vez.io import kube
from vez.workloads.jobs.batch import BatchJob
from vez.workloads.state import pod_sync
from vez.workloads.state.cache import ClusterInformers


@pytest.fixture(scope="module")
def cluster(control_plane: ControlPlane) -> ControlPlane:
    return control_plane


ADMISSION, START = "Admission(", "'suspend': False"


@pytest.fixture
async def controller(cluster: ControlPlane, caplog: pytest.LogCaptureFixture) -> AsyncIterator[Controller]:
    async with cluster.connect() as client:
        await bootstrap.install_crds(client)
        controller = Controller(client)
        await controller.start()
        yield controller
        await controller.stop()
    assert not [record.message for record in caplog.get_records("call") if record.exc_info]


@pytest.fixture
def impatient(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(pod_sync, "STOP_TIMEOUT", 3.0)


async def refuse(_: Send) -> None:
    raise kube.Refused("denied by a policy")


def hold_back(held: list[Send]) -> Fault:
    async def fault(send: Send) -> None:
        held.append(send)
        raise kube.Uncertain("timed out")

    return fault


async def until(holds: Callable[[], object]) -> None:
    async def probe() -> object:
        return holds()

    await eventually(probe)


async def test_a_refused_admission_is_undone(controller: Controller, team: Team) -> None:
    controller.faults["unwanted", ADMISSION] = refuse
    await team.set_up(8)
    await team.submit("unwanted")
    assert (await team.event("UpdateFailed"))["message"] == "denied by a policy"

    await team.submit("next")
    await team.started("next")

    controller.faults.clear()
    await team.complete("next")
    await team.started("unwanted")


async def test_an_admission_that_may_still_land_keeps_its_quota(controller: Controller, team: Team) -> None:
    held: list[Send] = []
    controller.faults["first", ADMISSION] = hold_back(held)
    await team.set_up(8)
    await team.submit("first")
    await until(lambda: held)

    await team.submit("second")
    await team.waiting("second", "quota is free for 0")
    await held[0]()

    await team.started("first")
    assert await team.is_suspended("second")


async def test_a_start_that_lands_after_an_eviction_is_shut_out(controller: Controller, team: Team) -> None:
    held: list[Send] = []
    controller.faults["low", START] = hold_back(held)
    await team.set_up(8)
    await team.submit("low")
    await until(lambda: held)

    await team.submit("high", urgent=True)
    await team.started("high")

    with pytest.raises(kube.Conflict):
        await held[0]()


async def test_a_former_leaders_start_that_lands_after_an_eviction_is_shut_out(
    controller: Controller, team: Team
) -> None:
    held: list[Send] = []
    controller.faults["low", START] = hold_back(held)
    await team.set_up(8)
    await team.submit("low")
    await until(lambda: held)
    await controller.stop()
    controller.faults["low", START] = refuse  # So the new leader has no start of its own to be unsure of.
    await controller.start()

    await team.submit("high", urgent=True)
    await team.started("high")

    with pytest.raises(kube.Conflict):
        await held[0]()


async def test_a_standby_forgets_only_what_is_over(controller: Controller, team: Team) -> None:
    await team.set_up(16)
    for job in ("over", "unnoticed"):
        await team.submit(job)
        await team.started(job)
    await team.complete("over")
    await team.workload("over", lambda workload: not workload["metadata"].get("finalizers"))
    await controller.stop()
    await team.complete("unnoticed")
    cache = ClusterInformers(team.client, [kinds.JOB])
    watching = asyncio.create_task(cache.run())
    await cache.synced()
    watching.cancel()

    await standby.forget_finished(cache, [BatchJob])

    kept = [name for kind in (kinds.JOB, kinds.WORKLOAD) for space, name in cache.objects(kind) if space == team.name]
    assert kept == ["unnoticed", await team.workload_name("unnoticed")]


async def test_a_late_watch_event_does_not_undo_an_admission(controller: Controller, team: Team) -> None:
    await team.submit("first")
    name = (await team.waiting("first"))["metadata"]["name"]
    before = await team.client.get(kinds.WORKLOAD, team.name, name)
    await team.set_up(8)
    job = await team.started("first")
    await team.submit("second")

    controller.cache.subscriber(kinds.WORKLOAD, before, False)

    await team.waiting("second", "quota is free for 0")
    assert await team.get("Job", "first") == job


async def test_a_bug_in_one_jobs_step_stops_nobody(
    controller: Controller, team: Team, caplog: pytest.LogCaptureFixture
) -> None:
    async def crash(_: Send) -> None:
        controller.faults.clear()
        raise RuntimeError("a bug")

    controller.faults["first", START] = crash
    await team.set_up(16)
    for job in ("first", "second"):
        await team.submit(job)
        await team.started(job)

    assert "a bug" in caplog.text
    caplog.clear()


async def test_what_happens_during_a_long_search_is_taken_in_after_it(
    controller: Controller, team: Team, monkeypatch: pytest.MonkeyPatch
) -> None:
    evict, began, may_end = VictimSearch.evict, threading.Event(), threading.Event()

    def slow(*arguments: Any) -> None:
        evict(*arguments)  # The victim's quota now looks free.
        began.set()
        may_end.wait(60)

    await team.set_up(9)
    await team.submit("low")
    await team.started("low")
    monkeypatch.setattr(VictimSearch, "evict", slow)
    await team.submit("high", urgent=True)
    await until(began.is_set)

    await team.submit("small", 1)
    await team.delete("Job", "high")
    await until(lambda: not controller.cache.get(kinds.JOB, "high", team.name))
    may_end.set()

    await team.started("small")
    await team.started("low")


@pytest.mark.parametrize("lasting", [False, True])
async def test_a_failed_decision_leaves_nothing_behind(
    controller: Controller, team: Team, monkeypatch: pytest.MonkeyPatch, caplog: pytest.LogCaptureFixture, lasting: bool
) -> None:
    evict = VictimSearch.evict

    def crash(*arguments: Any) -> None:
        evict(*arguments)  # The victim's quota now looks free.
        if not lasting:
            monkeypatch.undo()
        raise RuntimeError("a bug")

    await team.set_up(9)
    await team.submit("low")
    await team.started("low")
    monkeypatch.setattr(VictimSearch, "evict", crash)

    await team.submit("high", urgent=True)

    await (team.event("DecisionFailed") if lasting else team.started("high"))
    assert await team.is_suspended("low") != lasting == await team.is_suspended("high")
    await team.submit("small", 1)
    await team.started("small")
    await team.submit("large")
    await team.waiting("large", "quota is free for 0")
    assert f"vez_engine_rebuilds_total {1 + lasting}" in "".join(controller.leader.metrics.text())
    await team.delete("Job", "high")
    caplog.clear()


async def test_the_audit_counts_what_it_cannot_charge_and_charges_what_it_can(
    controller: Controller, team: Team, monkeypatch: pytest.MonkeyPatch
) -> None:
    def unaccounted(gpus: int) -> Callable[[], bool]:
        return lambda: f"\nvez_unaccounted_gpus {gpus}\n" in "".join(controller.leader.metrics.text())

    monkeypatch.setattr(audit, "PERIOD_SECONDS", 0.1)
    await controller.stop()
    metadata = {"labels": {names.LOCAL_QUEUE_LABEL: team.name}, "annotations": {names.WORKLOAD_ANNOTATION: "lost"}}
    await team.create(
        "Pod", "left", metadata=metadata, spec=team.job("any", 6, nodeName="n")["spec"]["template"]["spec"]
    )
    await controller.start()
    await until(unaccounted(6))

    await team.set_up(8)

    await until(unaccounted(0))
    await team.submit("next", 4)
    await team.waiting("next", "quota")
    await team.delete("Pod", "left", grace_seconds=0)
    await team.started("next")


async def test_the_pods_that_a_finished_job_leaves_keep_its_quota(controller: Controller, team: Team) -> None:
    """The workers of an MPIJob run on like this after the job has finished."""
    await add_nodes(team, 1)
    await team.submit("over")
    await make_pod(team, "over", "worker", *assigned_nodes(await team.workload("over", has("Admitted"))))
    await until(lambda: controller.cache.get(kinds.POD, "worker", team.name))

    await team.complete("over")

    await team.submit("next")
    await team.waiting("next", "quota")
    await team.submit("high", urgent=True)
    await team.workload("over", has("Finished", reason="Succeeded"))
    assert has("DisruptionTarget")(await team.get("Pod", "worker"))
    await team.started("high")


async def test_no_workload_is_made_in_a_namespace_that_is_being_deleted(
    controller: Controller, team: Team, caplog: pytest.LogCaptureFixture
) -> None:
    other = Team(team.client)
    await other.create("Namespace")
    await team.submit("job")
    name = (await team.waiting("job"))["metadata"]["name"]
    await team.delete("Namespace")
    await until(lambda: controller.cache.get(kinds.NAMESPACE, team.name).metadata.deletion_timestamp)

    await team.delete("Workload", name)

    await team.until_gone("Workload", name)
    await other.submit("later")
    await other.waiting("later")
    assert "being terminated" not in caplog.text


async def test_a_workload_that_requests_more_than_its_limit_is_not_admitted(controller: Controller, team: Team) -> None:
    await team.set_up(8)
    container = {"name": "main", "resources": {"requests": {fleet.GPU: 3}, "limits": {fleet.GPU: 2}}}
    pod_set = {"template": {"spec": {"containers": [container]}}}

    await team.create("Workload", "greedy", spec={"queueName": team.name, "podSets": [pod_set]})

    workload = await team.until("Workload", "greedy", has("QuotaReserved", "False", "Inadmissible"))
    assert "above its own limit" in condition(workload, "QuotaReserved")["message"]


async def test_an_admission_by_another_that_overbooks_is_revoked(controller: Controller, team: Team) -> None:
    await team.set_up(8)
    await team.submit("first")
    granted = (await team.workload("first", has("Admitted")))["status"]
    written = await team.submit("second")
    workload = await team.waiting("second")

    await team.patch("Workload", workload["metadata"]["name"], status=granted)

    await team.workload("second", has("Requeued", reason="Overbooked"))
    assert (await team.get("Job", "second"))["metadata"]["generation"] == written["metadata"]["generation"]
    assert not await team.is_suspended("first")


async def test_a_restart_keeps_freed_room_for_the_preemptor(controller: Controller, team: Team) -> None:
    await team.set_up(16)
    for job in ("quick", "slow"):
        await team.submit(job)
        await team.started(job)
    await team.patch("Job", "slow", status={"active": 1})
    await team.submit("high", 16, urgent=True)
    await team.workload("quick", has("Admitted", "False"))
    await team.workload("slow", has("Preempted"))

    await controller.stop()
    await controller.start()
    await team.submit("small", 1)
    await team.waiting("small")
    await team.patch("Job", "slow", status={"active": 0})

    await team.started("high")
    assert (await team.workload("quick"))["status"]["schedulingStats"]["evictions"][0]["count"] == 1


async def test_a_gang_whose_node_fails_before_ungating_is_placed_again(controller: Controller, team: Team) -> None:
    await add_nodes(team, 3)
    await team.submit("gang", pods=2)
    lost = assigned_nodes(await team.workload("gang", has("Admitted")))[1]
    await team.started("gang")
    await team.patch("Node", lost, spec={"taints": [{"key": "broken", "effect": "NoSchedule"}]})
    await until(lambda: controller.cache.get(kinds.NODE, lost).spec.taints)

    await make_pod(team, "gang", "first")

    await team.until("Pod", "first", lambda found: not found["spec"].get("schedulingGates"))
    workload = await team.workload("gang")
    assert lost not in assigned_nodes(workload)
    assert "schedulingStats" not in workload["status"]


async def test_ungating_leaves_the_gates_of_others(controller: Controller, team: Team) -> None:
    await add_nodes(team, 1)
    await team.submit("job")
    template, other = (await team.started("job"))["spec"]["template"], {"name": "example.com/other"}
    gates = [other, *template["spec"]["schedulingGates"]]

    await team.create("Pod", "pod", metadata=template["metadata"], spec=template["spec"] | {"schedulingGates": gates})

    await team.until("Pod", "pod", lambda found: found["spec"]["schedulingGates"] == [other])


async def test_a_cordon_costs_a_job_without_pods_nothing(controller: Controller, team: Team) -> None:
    await add_nodes(team, 2)
    await team.submit("first")
    [node] = assigned_nodes(await team.workload("first", has("Admitted")))
    await team.started("first")
    await team.patch("Node", node, spec={"unschedulable": True})
    await until(lambda: controller.cache.get(kinds.NODE, node).spec.unschedulable)

    await team.submit("second")

    await team.started("second")
    assert assigned_nodes(await team.workload("first", has("Admitted"))) == [node]


async def test_a_gang_waits_for_a_terminating_pod_and_moves_on_if_it_is_stuck(
    controller: Controller, team: Team, impatient: None
) -> None:
    await add_nodes(team, 2)
    nodes = {}
    for job in ("old", "other"):
        await team.submit(job)
        [nodes[job]] = assigned_nodes(await team.workload(job, has("Admitted")))
    await make_pod(team, "old", "hung", nodes["old"])
    await team.submit("new")
    await team.complete("old")
    await team.delete("Pod", "hung", grace_seconds=1)
    await make_pod(team, "new", "successor")

    workload = await team.workload("new", has("Requeued", reason="NodeFailures"))

    assert f"{team.name}/hung" in condition(workload, "Requeued")["message"]
    assert (await team.get("Pod", "successor"))["spec"]["schedulingGates"] == [{"name": names.TOPOLOGY_GATE}]
    await team.complete("other")
    pod = await team.until("Pod", "successor", lambda found: not found["spec"].get("schedulingGates"))
    assert pod["spec"]["nodeSelector"][fleet.HOSTNAME] == nodes["other"]


async def test_a_deleted_jobs_pod_that_is_yet_to_be_bound_keeps_its_quota(controller: Controller, team: Team) -> None:
    await add_nodes(team, 1)
    await team.submit("old")
    await make_pod(team, "old", "late")
    await team.until("Pod", "late", lambda found: not found["spec"].get("schedulingGates"))
    await team.submit("new")
    await team.waiting("new", "quota")

    await team.delete("Job", "old")

    await until(lambda: not controller.cache.get(kinds.JOB, "old", team.name))
    await team.submit("small", 1)
    await team.waiting("small", "quota")
    await team.delete("Job", "small")
    await team.delete("Pod", "late")
    await team.started("new")


async def test_a_finished_job_is_forgotten(controller: Controller, team: Team) -> None:
    await team.set_up(8)
    await team.submit("job")
    await team.started("job")
    name = await team.workload_name("job")

    await team.complete("job")

    await until(lambda: not controller.cache.get(kinds.JOB, "job", team.name))
    assert not controller.cache.get(kinds.WORKLOAD, name, team.name)
    assert has("Finished")(await team.get("Workload", name))
