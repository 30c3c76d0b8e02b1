"""The hard scenario: three backlogs that are costly to decide on, one after another on one full fleet, and a gang.

All ClusterQueues are in one cohort with fair sharing. Those with an even number run jobs, and so borrow the quota of
the others. All jobs but the gang have the same number of GPUs, so each finish lets one waiting job start.
"""

import asyncio
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from benchmarks.cluster import manifests, scenarios
from benchmarks.cluster.driver import Driver
from benchmarks.cluster.manifests import NODE_GPUS, Job, Json
from benchmarks.cluster.process import ManagedProcess
from vez.admin.sandbox.fleet import GPU, HOSTNAME, RACK
from vez.api import kinds
from vez.api.kinds import Kind

SETTINGS = {"fairSharing": {"preemptionStrategies": ["LessThanOrEqualToFinalShare", "LessThanInitialShare"]}}
"""What this scenario adds to the controller's Configuration."""

_GPU_MEMORY_MIB = 128 * 1024
_REFILLS = 5


def queues(nodes: int) -> Iterator[tuple[Kind[Any], str, Json]]:
    """300 queues for 1,250 nodes, with equal quotas. One more queue owns the rest, which is enough for the gang."""
    teams, gpus = _teams(nodes), nodes * NODE_GPUS
    share = (gpus - _gang(nodes).gpus) // teams
    for team, quota in enumerate([*[share] * teams, gpus - teams * share]):
        quotas = {GPU: quota, "memory": f"{quota * _GPU_MEMORY_MIB}Mi"}
        flavor = {"name": "gpu", "resources": [{"name": name, "nominalQuota": quotas[name]} for name in quotas]}
        spec = {
            "namespaceSelector": {},
            "cohortName": "all",
            "preemption": {"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any"},
            "resourceGroups": [{"coveredResources": list(quotas), "flavors": [flavor]}],
        }
        yield kinds.CLUSTER_QUEUE, f"team-{team}", {"spec": spec}
        yield kinds.LOCAL_QUEUE, f"team-{team}", {"spec": {"clusterQueue": f"team-{team}"}}


async def scenario(driver: Driver) -> None:
    controller = driver.controller
    assert isinstance(controller, ManagedProcess)
    with controller.stalls.running():
        for load in (fill, crowded, selectors, memory, gang):
            figures = driver.figures[load.__name__] = {}
            async with driver.phase(load.__name__):
                await load(driver, figures)
            figures["stall_ms"] = controller.stalls.take_longest_ms()


async def fill(driver: Driver, figures: Json) -> None:
    """Time how fast the borrowers' jobs are submitted and started, until the fleet is full."""
    teams = itertools.cycle(_borrowers(driver.nodes))
    jobs = [_job(driver, f"running-{index}", next(teams)) for index in range(driver.jobs)]
    submitting = asyncio.gather(*map(driver.submit, jobs))
    seconds = await scenarios.time_until(driver, submitting, lambda: len(driver.tracker.running) == len(jobs))
    figures["per_s"] = round(len(jobs) / seconds, 1)


async def crowded(driver: Driver, figures: Json) -> None:
    """Each borrower has a job waiting, and may look for victims in all the other queues."""
    await _backlog(driver, figures, (_job(driver, f"crowded-{team}", team) for team in _borrowers(driver.nodes)))


async def selectors(driver: Driver, figures: Json) -> None:
    """One queue has a waiting job for each node, with a selector for that node."""
    hosts = (node["metadata"]["labels"][HOSTNAME] for node in manifests.nodes(driver.nodes))
    jobs = (_job(driver, f"selector-{index}")._replace(host=host) for index, host in enumerate(hosts))
    await _backlog(driver, figures, jobs)


async def memory(driver: Driver, figures: Json) -> None:
    """One queue has 2,000 waiting jobs for 1,250 nodes, and no two of them ask for the same memory."""
    jobs = (_job(driver, f"memory-{index}") for index in range(driver.nodes * 8 // 5))
    sized = (job._replace(memory_mib=job.gpus * _GPU_MEMORY_MIB // 2 + index) for index, job in enumerate(jobs))
    await _backlog(driver, figures, sized)


async def gang(driver: Driver, figures: Json) -> None:
    """An urgent gang takes its quota back from the borrowers, while the last backlog still waits."""
    tracker, job, stops = driver.tracker, _gang(driver.nodes), driver.tracker.stops
    seconds = await scenarios.time_until(driver, driver.submit(job), lambda: job.name in tracker.running)
    figures["start_s"] = round(seconds, 2)
    await tracker.quiet(3)
    figures["victims"] = tracker.stops - stops


async def _backlog(driver: Driver, figures: Json, jobs: Iterable[Job]) -> None:
    """Replace the waiting jobs with these. Then time the first start after a restart, and the start after a finish."""
    tracker = driver.tracker
    await asyncio.gather(*map(driver.complete, tracker.open.keys() - tracker.running.keys()))
    await asyncio.gather(*map(driver.submit, jobs))
    await tracker.until(lambda: tracker.queued.issuperset(tracker.open))
    await tracker.quiet(3)
    finishing, *others = scenarios.jobs_to_finish(driver)
    figures["restart_s"] = round(await scenarios.restart_time(driver, finishing), 2)
    figures["refill_ms"] = scenarios.median_and_max_ms(await scenarios.refill_times(driver, others[:_REFILLS]))


def _job(driver: Driver, name: str, team: int = 0) -> Job:
    return Job(name, pod_gpus=driver.nodes * NODE_GPUS // driver.jobs, team=team)


def _gang(nodes: int) -> Job:
    """512 GPUs in as few racks as possible, or a quarter of the fleet if that is less."""
    return Job("gang", pods=min(64, nodes // 4), team=_teams(nodes), within=RACK, required=False, urgent=True)


def _teams(nodes: int) -> int:
    return max(12, nodes * 6 // 25)


def _borrowers(nodes: int) -> range:
    return range(0, _teams(nodes), 2)
