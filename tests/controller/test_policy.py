"""The Policy under a real API server: what it is told about jobs, and what outlives the controller."""

import json
import signal
from collections.abc import AsyncIterator, Callable

import pytest

from tests.controller.support import Json, Team, condition, eventually, has
from vez.admin.sandbox.control_plane import ControlPlane
from vez.api import kinds, memory, names
from vez.api.names import EXPECTED_DURATION_ANNOTATION as DURATION
from vez.api.names import SUBMITTER_ANNOTATION as SUBMITTER
from vez.io import kube

HELD = "held for it"
KEPT_OUT = "expected to end by"


@pytest.fixture(autouse=True)
async def no_policy_is_left(cluster: ControlPlane, team: Team) -> AsyncIterator[None]:
    yield
    for job in await team.all("Job"):
        await team.delete("Job", job["metadata"]["name"])
    for policy in await team.all("Policy"):
        await team.delete("Policy", policy["metadata"]["name"])
    assert "Traceback" not in cluster.processes.log("controller")


async def remembered(team: Team, wanted: Callable[[Json], object]) -> Json:
    return await team.until("PolicyMemory", memory.NAME, wanted)


def holds(stored: Json) -> list[str]:
    return [hold["job"] for hold in stored.get("holds", [])]


async def block(team: Team) -> None:
    """Half of the quota is busy for two hours, and a critical job waits for all of it."""
    await team.set_up(16, preemption={})
    await team.submit("busy", annotations={DURATION: "2h"})
    await team.started("busy")
    await team.submit("critical", pods=2, urgent=True)
    await team.waiting("critical")


async def hold(team: Team, **policy: object) -> None:
    await block(team)
    await team.create("Policy", spec=policy)
    await team.waiting("critical", HELD)


def standalone(team: Team, **annotations: str) -> Json:
    pod_set = {"name": "main", "count": 1, "template": team.job("any")["spec"]["template"]}
    return {"metadata": {"annotations": annotations}, "spec": {"queueName": team.name, "podSets": [pod_set]}}


async def test_a_policy_is_applied_changed_and_removed_and_evicts_nothing(team: Team) -> None:
    await hold(team, backfill={"enabled": False})
    await team.submit("long", 4, annotations={DURATION: "9h"})
    await team.submit("short", 4, annotations={DURATION: "10m"})
    await team.waiting("short")
    await remembered(team, lambda stored: holds(stored) == [f"{team.name}/critical"])

    await team.patch("Policy", spec={"backfill": {"enabled": True}})
    await team.started("short")
    assert await team.is_suspended("long")

    await team.delete("Policy")
    await team.started("long")
    await remembered(team, lambda stored: not holds(stored))
    assert not any(condition(workload, "Evicted") for workload in await team.all("Workload"))


@pytest.mark.parametrize(
    "edit",
    [
        {"metadata": {"annotations": {DURATION: "10m"}}},
        {"metadata": {"labels": {names.MAX_EXEC_TIME_LABEL: "600"}}},
        {"spec": {"activeDeadlineSeconds": 600}},
    ],
    ids=["declared", "kueues-limit", "enforced"],
)
async def test_a_waiting_job_backfills_once_it_says_that_it_is_short(team: Team, edit: Json) -> None:
    await hold(team)
    await team.submit("job")
    await team.waiting("job", KEPT_OUT)

    await team.patch("Job", "job", **edit)

    await team.started("job")
    assert await team.is_suspended("critical")


async def test_a_hold_follows_the_edited_duration_of_a_running_job(team: Team) -> None:
    await hold(team)
    [before] = (await remembered(team, lambda stored: holds(stored) == [f"{team.name}/critical"]))["holds"]

    await team.patch("Job", "busy", metadata={"annotations": {DURATION: "1h"}})

    await remembered(team, lambda stored: stored["holds"][0]["expectedStart"] < before["expectedStart"])
    assert not await team.is_suspended("busy")


async def test_a_workload_without_a_job_speaks_for_itself_but_not_for_another_user(team: Team) -> None:
    await hold(team)
    created = await team.create("Workload", "alone", **standalone(team, **{SUBMITTER: "someone-else"}))
    await team.until("Workload", "alone", has("QuotaReserved", "False"))

    edit = {"annotations": {DURATION: "10m", SUBMITTER: "someone-else"}}
    await team.patch("Workload", "alone", metadata=edit)

    admitted = await team.until("Workload", "alone", has("Admitted"))
    assert [each["metadata"]["annotations"][SUBMITTER] for each in (created, admitted)] == ["admin", "admin"]


async def test_a_long_wait_earns_a_hold_though_nothing_else_happens(team: Team) -> None:
    await team.create("Policy", spec={"holds": {"after": "3s", "minPriority": 1000}})
    await block(team)

    await team.waiting("critical", HELD)


async def test_only_jobs_that_ran_to_their_end_are_learnt_from(cluster: ControlPlane, team: Team) -> None:
    await team.set_up(24)
    for user in ("deleted", "unseen", "finished"):
        job = team.job(user)
        job["metadata"]["labels"] |= {"user": user, "team": f"{user}-team"}
        await team.create("Job", **job)
        await team.started(user)
    await team.create("Policy", spec={"userLabel": "user", "teamLabel": "team"})
    await team.delete("Job", "deleted", propagation="Background")

    async def one_is_over() -> bool:
        return any(map(has("Finished"), await team.all("Workload")))

    await eventually(one_is_over)
    cluster.stop_controller()
    await team.complete("unseen")
    cluster.start_controller()
    await team.workload("unseen", has("Finished"))
    await team.complete("finished")

    def users(stored: Json) -> set[str]:
        return {each["of"].split()[0] for each in stored.get("durations", [])}

    stored = await remembered(team, lambda stored: "finished" in users(stored))
    assert not users(stored) & {"deleted", "unseen"}
    assert "finished-team" in {each["name"] for each in stored["teams"]}


async def test_holds_and_predictions_outlive_the_controller(cluster: ControlPlane, team: Team) -> None:
    await hold(team)
    await team.submit("first", 3, annotations={DURATION: "10m"})
    await team.started("first")
    await team.patch("Job", "first", metadata={"annotations": {DURATION: None}})
    await team.complete("first")
    await team.workload("first", has("Finished"))

    assert cluster.stop_controller() == 0
    before = await team.get("PolicyMemory", memory.NAME)
    cluster.start_controller()

    await team.submit("unlike", 5)
    await team.submit("alike", 3)
    await team.started("alike")
    await team.waiting("unlike", KEPT_OUT)
    await team.complete("alike")
    after = await remembered(team, lambda stored: stored["durations"] != before["durations"])
    assert holds(after) == holds(before) == [f"{team.name}/critical"]
    assert after["holds"][0]["since"] == before["holds"][0]["since"]


@pytest.mark.parametrize(
    "damage", [{"format": 2, "novelty": True}, {"durations": [{"of": "x", "latest": [-1]}]}], ids=["newer", "damaged"]
)
async def test_an_unusable_memory_costs_one_line_and_is_replaced(
    cluster: ControlPlane, team: Team, damage: Json
) -> None:
    await hold(team)
    await remembered(team, lambda stored: holds(stored) == [f"{team.name}/critical"])
    cluster.stop_controller(signal.SIGKILL)
    await team.patch("PolicyMemory", memory.NAME, **damage)

    cluster.start_controller()

    stored = await remembered(team, lambda stored: not damage.items() <= stored.items())
    assert (stored["format"], holds(stored), "novelty" in stored) == (1, [f"{team.name}/critical"], False)
    assert cluster.processes.log("controller").count("PolicyMemory") == 1


async def test_bad_durations_are_refused_with_an_example(team: Team) -> None:
    with pytest.raises(kube.Refused, match=r"spec\.holds\.after: '7d' is not a duration; write it like 90s"):
        await team.create("Policy", spec={"holds": {"after": "7d"}})
    with pytest.raises(kube.Refused, match=r"expected-duration\]: '2 hours' is not a duration; write it like 90s"):
        await team.submit("job", annotations={DURATION: "2 hours"})


async def test_a_duration_draws_a_warning_until_a_policy_covers_the_queue(cluster: ControlPlane, team: Team) -> None:
    job = {"apiVersion": kinds.JOB.api_version, "kind": "Job"} | team.job("job", annotations={DURATION: "1h"})

    def warns() -> bool:
        result = cluster.kubectl("create", "-n", team.name, "--dry-run=server", "-f", "-", stdin=json.dumps(job))
        assert result.returncode == 0
        return "applies a Policy" in result.stderr

    async def is_quiet() -> bool:
        return not warns()

    await team.set_up(8)
    await team.create("Policy", spec={"clusterQueues": ["other"]})
    await team.until("LocalQueue", team.name, has("Active"))
    assert warns()
    await team.patch("Policy", spec={"clusterQueues": [team.name]})
    await eventually(is_quiet)


async def test_a_backfilled_job_is_told_its_terms_and_they_are_remembered(team: Team) -> None:
    await hold(team)
    await team.submit("guest", 4, annotations={DURATION: "10m"})
    await team.started("guest")

    stored = await remembered(team, lambda stored: stored.get("loans"))
    terms = f"still running after {stored['loans'][0]['dueBack']}, it is evicted"
    assert terms in condition(await team.workload("guest"), "QuotaReserved")["message"]
    assert terms in (await team.event("Backfilled"))["message"]


async def test_a_marked_job_takes_turns_and_its_progress_is_remembered(team: Team) -> None:
    await team.set_up(8, preemption={})
    await team.create("Policy", spec={"preemption": {"minRunTime": "2s", "restartTime": "0s"}})
    with pytest.raises(kube.ApiError, match='write "true" or "false"'):
        await team.submit("unsure", annotations={names.INTERRUPTIBLE_ANNOTATION: "yes"})
    await team.submit("long", annotations={DURATION: "24h", names.INTERRUPTIBLE_ANNOTATION: "true"})
    await team.started("long")

    await team.submit("short", annotations={DURATION: "1m"})
    await team.started("short")
    assert condition(await team.workload("long"), "Preempted")["reason"] == "InTurn"
    await remembered(team, lambda stored: [each for each in stored.get("progress", []) if each["seconds"] >= 2])

    await team.complete("short")
    await team.started("long")
