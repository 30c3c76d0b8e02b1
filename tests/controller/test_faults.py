"""The deciding part, run in this process against a real API server, with writes that go wrong and pods that hang."""

import asyncio
from collections.abc import AsyncIterator, Callable

import pytest

from tests.controller.in_process import Controller, Fault, Send, add_nodes, make_pod
from tests.controller.support import Team, assigned_nodes, condition, eventually, has
from vez import kube
from vez.api import kinds, names
from vez.controller.jobs.batch import BatchJob
from vez.controller.lifecycle import next_step
from vez.controller.replica import bootstrap, standby
from vez.controller.state import books
from vez.controller.state.mirror import Mirror
from vez.sandbox import fleet
from vez.sandbox.control_plane import ControlPlane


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
    for module in (books, next_step):
        monkeypatch.setattr(module, "STOP_TIMEOUT", 3.0)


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
    mirror = Mirror(team.client, [kinds.JOB])
    watching = asyncio.create_task(mirror.run())
    await mirror.synced()
    watching.cancel()

    standby.forget_finished(mirror, [BatchJob])

    kept = [name for kind in (kinds.JOB, kinds.WORKLOAD) for space, name in mirror.objects(kind) if space == team.name]
    assert kept == ["unnoticed", await team.workload_name("unnoticed")]


async def test_a_late_watch_event_does_not_undo_an_admission(controller: Controller, team: Team) -> None:
    await team.submit("first")
    name = (await team.waiting("first"))["metadata"]["name"]
    before = await team.client.get(kinds.WORKLOAD, team.name, name)
    await team.set_up(8)
    job = await team.started("first")
    await team.submit("second")

    controller.mirror.subscriber(kinds.WORKLOAD, before, False)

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


async def test_a_victim_that_does_not_stop_is_given_up_on(controller: Controller, team: Team, impatient: None) -> None:
    await team.set_up(16)
    for job in ("older", "newer"):
        await team.submit(job, terminationGracePeriodSeconds=0)
        await team.started(job)
        await team.patch("Job", job, status={"active": 1})
    await team.submit("high", urgent=True)

    stuck = (await team.event("StopOverdue"))["involvedObject"]["name"]
    other = "older" if "newer" in stuck else "newer"
    await team.patch("Job", other, status={"active": 0})

    await team.started("high")
    assert "admission" in (await team.get("Workload", stuck))["status"]


async def test_a_gang_whose_node_fails_before_ungating_is_placed_again(controller: Controller, team: Team) -> None:
    await add_nodes(team, 3)
    await team.submit("gang", pods=2)
    lost = assigned_nodes(await team.workload("gang", has("Admitted")))[1]
    await team.started("gang")
    await team.patch("Node", lost, spec={"taints": [{"key": "broken", "effect": "NoSchedule"}]})
    await until(lambda: controller.mirror.get(kinds.NODE, lost).spec.taints)

    await make_pod(team, "gang", "first")

    workload = await team.workload("gang", has("Evicted", "False"))
    assert lost not in assigned_nodes(workload)
    assert "schedulingStats" not in workload["status"]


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


async def test_a_deleted_jobs_pod_that_is_yet_to_be_bound_keeps_its_node(controller: Controller, team: Team) -> None:
    await add_nodes(team, 1)
    await team.submit("old")
    await make_pod(team, "old", "late")
    await team.until("Pod", "late", lambda found: not found["spec"].get("schedulingGates"))
    await team.submit("new")
    await team.waiting("new", "quota")

    await team.delete("Job", "old")

    await team.waiting("new", "node")
    await team.delete("Pod", "late")
    await team.started("new")


async def test_a_finished_job_is_forgotten(controller: Controller, team: Team) -> None:
    await team.set_up(8)
    await team.submit("job")
    await team.started("job")
    name = await team.workload_name("job")

    await team.complete("job")

    await until(lambda: not controller.mirror.get(kinds.JOB, "job", team.name))
    assert not controller.mirror.get(kinds.WORKLOAD, name, team.name)
    assert has("Finished")(await team.get("Workload", name))
