"""The controller's forecasts on a real API server: QueueReports, deadlines and their metrics."""

import asyncio
import os
import re
import signal
import time
from collections.abc import AsyncIterator, Callable
from pathlib import Path

import aiohttp
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.controller.support import Json, Team, condition, eventually, has
from vez.admin.sandbox.control_plane import ControlPlane
from vez.api.names import DEADLINE_ANNOTATION as DEADLINE
from vez.api.names import EXPECTED_DURATION_ANNOTATION as DURATION
from vez.api.names import NOT_BEFORE_ANNOTATION as NOT_BEFORE
from vez.api.times import format_time, parse_time
from vez.io import kube

AT_RISK = "vez.dev/DeadlineAtRisk"
HOUR = 3600

needs_proc = pytest.mark.skipif(not Path("/proc/self/stat").exists(), reason="reads the processes from /proc")


@pytest.fixture(autouse=True)
async def a_queue_with_a_policy(cluster: ControlPlane, team: Team) -> AsyncIterator[None]:
    await team.create("Policy", spec={"clusterQueues": [team.name]})
    await team.set_up(8, preemption={})
    yield
    assert "Traceback" not in cluster.processes.log("controller")


async def report(team: Team, wanted: Callable[[Json], object]) -> Json:
    return await team.until("QueueReport", team.name, wanted)


def jobs(found: Json) -> dict[str, Json]:
    return {job["name"]: job for job in found.get("jobs", [])}


async def admitted_at(team: Team, job: str) -> float:
    return parse_time(condition(await team.workload(job, has("Admitted")), "Admitted")["lastTransitionTime"])


async def metric(cluster: ControlPlane, team: Team, name: str, **labels: str) -> float | None:
    url = re.findall(r"metrics at (http://127\.0\.0\.1:\d+/metrics)", cluster.processes.log("controller"))[-1]
    async with aiohttp.request("GET", url) as response:
        samples = [each for family in text_string_to_metric_families(await response.text()) for each in family.samples]
    labels |= {"namespace": team.name, "local_queue": team.name}
    return next((each.value for each in samples if (each.name, each.labels) == (name, labels)), None)


def forecasters(cluster: ControlPlane) -> list[int]:
    """The live processes that a controller of this cluster has started."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if b"vez.controller.background.forecaster" in (process / "cmdline").read_bytes():
                found += [int(process.name)] * (bytes(cluster.kubeconfig) in (process / "environ").read_bytes())
        except OSError:
            continue
    return found


async def test_a_report_gives_positions_and_starts_and_names_no_job_of_another_namespace(
    client: kube.Client, team: Team
) -> None:
    other, third = Team(client), Team(client)
    for each in (other, third):
        await each.create("Namespace")
        await each.create("LocalQueue", spec={"clusterQueue": team.name})
    await other.submit("secret-running", annotations={DURATION: "2h"})
    began = await admitted_at(other, "secret-running")
    await third.submit("secret-waiting", annotations={DURATION: "1h"})
    await team.submit("mine", annotations={DURATION: "9h"})

    found = await report(team, lambda found: jobs(found).get("mine", {}).get("position") == 2)

    mine = jobs(found)["mine"]
    assert parse_time(mine["start"]["expected"]) == pytest.approx(began + 3 * HOUR, abs=30)
    assert mine["start"]["earliest"] < mine["start"]["expected"] <= mine["start"]["latest"]
    assert [(each["count"], each["gpus"]) for each in mine["ahead"]] == [(1, 8)]
    assert "secret" not in str(found)
    await report(third, lambda found: list(jobs(found)) == ["secret-waiting"])


async def test_a_report_is_written_only_when_it_changes_and_goes_with_its_queue(team: Team) -> None:
    quiet = Team(team.client)
    await quiet.create("Namespace")
    await quiet.set_up(8)
    await quiet.submit("too-large", pods=2, annotations={DURATION: "1h"})
    before = await report(quiet, lambda found: jobs(found).get("too-large", {}).get("suggestions"))

    await team.submit("job")
    await report(team, lambda found: found.get("running") == 1)
    await asyncio.sleep(1)  # Times are whole seconds.
    await team.complete("job")
    await report(team, lambda found: not jobs(found))
    await team.submit("another")
    await report(team, jobs)

    assert await report(quiet, bool) == before
    await quiet.delete("LocalQueue")
    await quiet.until_gone("QueueReport")


async def test_a_deadline_that_cannot_be_met_is_said_at_once_and_the_job_still_runs(
    cluster: ControlPlane, team: Team
) -> None:
    await team.submit("late", annotations={DURATION: "2h", DEADLINE: "1h"})

    began = await admitted_at(team, "late")
    message = condition(await team.workload("late", has(AT_RISK)), AT_RISK)["message"]
    [finish] = re.findall(r"earliest finish is (\S+),", message)
    assert parse_time(finish) == pytest.approx(began + 2 * HOUR, abs=30)
    event = await team.event("DeadlineAtRisk")
    assert (event["type"], event["involvedObject"]["name"], event["message"]) == ("Warning", "late", message)
    assert await metric(cluster, team, "vez_deadlines_at_risk") == 1
    assert await metric(cluster, team, "vez_deadline_warnings_total") == 1
    await report(team, lambda found: jobs(found).get("late", {}).get("outlook") == "Late")

    await team.patch("Job", "late", metadata={"annotations": {DEADLINE: "5h"}})

    await team.workload("late", has(AT_RISK, "False"))
    assert await metric(cluster, team, "vez_deadlines_at_risk") == 0
    await team.complete("late")
    assert await eventually(lambda: metric(cluster, team, "vez_deadlines_total", outcome="met")) == 1


@pytest.mark.parametrize("deadline", ["3h", "80h"], ids=["urgent", "found by a forecast"])
async def test_a_job_that_waits_behind_a_long_one_is_late_until_that_ends(team: Team, deadline: str) -> None:
    await team.submit("long", annotations={DURATION: "99h"})
    began = await admitted_at(team, "long")

    await team.submit("due", annotations={DURATION: "1h", DEADLINE: deadline})

    message = condition(await team.workload("due", has(AT_RISK)), AT_RISK)["message"]
    [finish] = re.findall(r"earliest finish is (\S+),", message)
    assert parse_time(finish) == pytest.approx(began + 100 * HOUR, abs=30)
    await team.delete("Job", "long", propagation="Background")
    await team.workload("due", has(AT_RISK, "False"))


async def test_a_job_starts_by_itself_at_its_not_before(team: Team) -> None:
    moment = int(time.time()) + 3
    await team.submit("patient", annotations={NOT_BEFORE: format_time(moment)})

    assert await admitted_at(team, "patient") >= moment


async def test_a_reservation_is_backfilled_and_forecast_and_frees_its_gpus_when_it_ends(team: Team) -> None:
    now = int(time.time())
    window = {"start": format_time(now + HOUR), "end": format_time(now + 2 * HOUR)}
    await team.create("Reservation", spec={"gpus": 8, "flavor": team.name, **window})
    await team.submit("probe", 1, annotations={NOT_BEFORE: window["start"]})
    await report(team, lambda found: jobs(found).get("probe", {}).get("start", {}).get("expected") == window["end"])

    await team.submit("long", 4, annotations={DURATION: "3h"})
    await team.submit("short", 4, annotations={DURATION: "10m"})

    await team.started("short")
    await team.waiting("long", "Reservation")
    end = int(time.time()) + 2
    await team.patch("Reservation", spec={"start": format_time(now), "end": format_time(end)})
    assert await admitted_at(team, "long") >= end


@needs_proc
async def test_the_forecasting_process_is_replaced_if_it_dies_and_dies_with_the_controller(
    cluster: ControlPlane, team: Team
) -> None:
    async def one_runs() -> list[int]:
        await team.patch("Policy", spec={"order": {"ageing": 1 + time.time() % 1}})
        return forecasters(cluster)

    async def none_runs() -> bool:
        return not forecasters(cluster)

    [first] = await eventually(one_runs)
    os.kill(first, signal.SIGKILL)
    await team.submit("job")
    await report(team, lambda found: "job" in jobs(found))
    assert await eventually(one_runs) != [first]

    await asyncio.to_thread(cluster.stop_controller, signal.SIGKILL)

    await eventually(none_runs)
    cluster.start_controller()
