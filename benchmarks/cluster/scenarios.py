"""The load, cold-start and soak scenarios, and their phases. Each phase adds its results to `Driver.figures`."""

import asyncio
import math
import random
import signal
import statistics
import time
from collections.abc import Awaitable, Callable

from benchmarks.cluster import manifests, metrics, webhook
from benchmarks.cluster.driver import Driver
from benchmarks.cluster.manifests import NODE_GPUS, Job, Json
from benchmarks.cluster.process import ManagedProcess

_SUBMITS, _REFILLS, _SOAK_SAMPLES = 30, 10, 20
_DRY_RUN_INTERVAL = 0.05
_STANDBY_SECONDS = 20


async def load(driver: Driver) -> None:
    before = metrics.writes(await metrics.read(driver.client)) - driver.own_writes
    await driver.run_phases(submit, intake, fill, refill, hero, drain)
    writes = metrics.writes(await metrics.read(driver.client)) - driver.own_writes - before
    jobs = _SUBMITS + driver.jobs + 1
    driver.figures["writes_per_job"] = round(writes.total() / jobs, 2)
    driver.figures["writes"] = dict(writes.most_common())


async def cold_start(driver: Driver) -> None:
    await driver.run_phases(intake, fill, restart, failover)


async def soak(driver: Driver) -> None:
    """Run and delete every job, with twice as many in the cluster as there are nodes, and sample the memory."""
    tracker, jobs = driver.tracker, manifests.backlog(driver.jobs)
    rss: dict[int, int] = {}
    driver.figures["rss_mib_after_jobs"] = rss
    passed = 0

    async def one_after_another() -> None:
        nonlocal passed
        for job in jobs:
            await driver.submit(job)
            while job.name not in tracker.running:
                await asyncio.sleep(0.5)
            await driver.complete(job.name)
            while job.name not in tracker.finished:
                await asyncio.sleep(0.5)
            await driver.delete(job.name)
            passed += 1

    began = time.monotonic()
    async with asyncio.TaskGroup() as tasks:
        for _ in range(2 * driver.nodes):
            tasks.create_task(one_after_another())
        for sample in range(1, _SOAK_SAMPLES + 1):
            goal = driver.jobs * sample // _SOAK_SAMPLES
            async with driver.phase(f"soak to {goal} jobs"):
                while passed < goal:
                    await asyncio.sleep(0.1)
            rss[goal] = driver.controller.rss_mib()
    driver.figures["soak_per_s"] = round(driver.jobs / (time.monotonic() - began), 1)


async def submit(driver: Driver) -> None:
    """On an idle fleet, time from the creation of a Job until it is unsuspended."""
    times = []
    for index in range(_SUBMITS):
        times.append(await _time_to_next_start(driver, driver.submit(Job(f"single-{index}"))))
        await driver.complete_running()
        await driver.tracker.quiet(0.15)
    driver.figures["submit_ms"] = median_and_max_ms(times)


async def intake(driver: Driver) -> None:
    """With the queue stopped, time how fast the backlog's Jobs are created and get their Workloads."""
    tracker = driver.tracker
    await driver.set_stop_policy("Hold")
    await tracker.quiet(2)
    goal = len(tracker.queued) + driver.jobs
    submitting = asyncio.gather(*map(driver.submit, manifests.backlog(driver.jobs)))
    seconds = await time_until(driver, submitting, lambda: len(tracker.queued) >= goal)
    driver.figures["intake_per_s"] = round(driver.jobs / seconds, 1)
    await tracker.quiet(3)


async def fill(driver: Driver) -> None:
    """Resume the queue, and time until 95% of the GPUs are taken. Meanwhile, time the webhooks with dry runs."""
    tracker, goal = driver.tracker, 0.95 * driver.nodes * NODE_GPUS
    calls_before, starts_before = metrics.webhook_calls(await metrics.read(driver.client)), tracker.starts
    dry_runs, answers = [], []
    async with webhook.caller(driver.client, Job("dry-run").manifest(driver.policy)) as call:
        lift = driver.set_stop_policy("None")
        filling = asyncio.create_task(time_until(driver, lift, lambda: tracker.running_gpus >= goal))
        while not filling.done():
            dry_runs.append(asyncio.create_task(driver.dry_run()))
            if call:
                answers.append(asyncio.ensure_future(call()))
            await asyncio.wait([filling], timeout=_DRY_RUN_INTERVAL)
        driver.figures["fill_per_s"] = round((tracker.starts - starts_before) / filling.result(), 1)
        round_trips, direct = await asyncio.gather(*dry_runs), await asyncio.gather(*answers)
    calls = metrics.webhook_calls(await metrics.read(driver.client)) - calls_before
    bound = metrics.percentile_bound(calls, 0.99)
    driver.figures["webhook"] = {
        "calls": calls[math.inf],
        "direct_p99_ms": _p99_ms(direct) if direct else None,
        "p99_at_most_ms": bound and round(1000 * bound),
        # The API server's buckets jump from 100 to 500 ms. The whole request, as we saw it, is a second bound.
        "round_trip_p99_ms": _p99_ms(round_trips),
    }
    await tracker.quiet(3)


async def refill(driver: Driver) -> None:
    driver.figures["refill_ms"] = median_and_max_ms(await refill_times(driver, jobs_to_finish(driver)[:_REFILLS]))


async def refill_times(driver: Driver, finishing: list[str]) -> list[float]:
    """With a full fleet and a backlog, time from the completion of each of these Jobs until another Job starts."""
    times = []
    for name in finishing:
        times.append(await _time_to_next_start(driver, driver.complete(name)))
        await driver.tracker.quiet(1.5)
    return times


async def hero(driver: Driver) -> None:
    """Time from the creation of an urgent gang, which must preempt others in one block, until it is unsuspended."""
    tracker, job = driver.tracker, manifests.hero(driver.nodes)
    driver.figures["hero_s"] = round(
        await time_until(driver, driver.submit(job), lambda: job.name in tracker.running), 2
    )
    await tracker.quiet(3)
    driver.figures["hero_victims"] = tracker.stops


async def drain(driver: Driver) -> None:
    """Time the rest of the backlog, completing each Job as soon as it starts."""
    tracker = driver.tracker
    left, began = len(tracker.open), time.monotonic()
    while tracker.open:
        await tracker.until(lambda: tracker.running)
        await driver.complete_running()
    driver.figures["drain_per_s"] = round(left / (time.monotonic() - began), 1)
    await tracker.quiet(4)  # The controller's deferred writes must be counted too.


async def restart(driver: Driver) -> None:
    driver.figures["cold_start_s"] = round(await restart_time(driver, jobs_to_finish(driver)[0]), 2)
    driver.figures["stopped_by_restart"] = driver.tracker.stops


async def restart_time(driver: Driver, finishing: str) -> float:
    """Stop the controller and complete this Job. Then time from the controller's launch until a Job starts."""
    controller = driver.controller
    assert isinstance(controller, ManagedProcess)
    await asyncio.to_thread(controller.stop)
    await driver.complete(finishing)
    seconds = await _time_to_next_start(driver, asyncio.to_thread(controller.start))
    await driver.tracker.quiet(3)
    return seconds


async def failover(driver: Driver) -> None:
    """With a standby running, kill or pause the leader and free one node. Then time until a Job starts."""
    controller = driver.controller
    assert isinstance(controller, ManagedProcess)
    for how in (signal.SIGKILL, signal.SIGSTOP):
        controller.add_standby()
        await asyncio.sleep(_STANDBY_SECONDS)
        controller.fail_over(how)
        seconds = await _time_to_next_start(driver, driver.complete(jobs_to_finish(driver)[0]))
        driver.figures[f"after_{how.name.lower()}_s"] = round(seconds, 2)
        controller.stop_old_leader()
        await driver.tracker.quiet(3)
    driver.figures["stopped_by_failover"] = driver.tracker.stops


def jobs_to_finish(driver: Driver) -> list[str]:
    """The largest running jobs that need only one node, each on another node, in a random order."""
    tracker = driver.tracker
    gpus = max(job.gpus for job in tracker.running.values() if job.pods == 1)
    largest = sorted(job.name for job in tracker.running.values() if (job.pods, job.gpus) == (1, gpus))
    names = list({tracker.nodes_of(name): name for name in largest}.values())
    return random.Random(0).sample(names, len(names))


async def _time_to_next_start(driver: Driver, action: Awaitable[object]) -> float:
    before = driver.tracker.starts
    return await time_until(driver, action, lambda: driver.tracker.starts > before)


async def time_until(driver: Driver, action: Awaitable[object], reached: Callable[[], object]) -> float:
    began = time.monotonic()
    await action
    await driver.tracker.until(reached)
    return time.monotonic() - began


def median_and_max_ms(seconds: list[float]) -> Json:
    return {"median": round(1000 * statistics.median(seconds), 1), "max": round(1000 * max(seconds), 1)}


def _p99_ms(seconds: list[float]) -> int:
    return round(1000 * sorted(seconds)[math.ceil(0.99 * len(seconds)) - 1])
