"""What the chaos test has found, played without chance."""

import asyncio
import signal

from tests.controller.support import Team
from vez.api import names


async def test_a_new_leader_releases_a_victim_that_was_half_stopped(control_plane):
    await asyncio.to_thread(control_plane.start_controller)
    async with control_plane.connect() as client:
        team = Team(client)
        await team.create("Namespace")
        await team.set_up(8)
        await team.submit("victim")
        await team.started("victim")
        await team.patch("Job", "victim", status={"active": 1, "startTime": "2030-01-01T00:00:00Z"})
        await team.submit("urgent", urgent=True)
        await team.until("Job", "victim", lambda job: names.STOPPING_ANNOTATION in job["metadata"]["annotations"])

        control_plane.stop_controller(signal.SIGKILL)
        await team.patch("Job", "victim", status={"active": 0})
        await asyncio.to_thread(control_plane.start_controller)

        await team.started("urgent")
        assert await team.is_suspended("victim")
