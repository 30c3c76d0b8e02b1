"""The fleet, its queues and the Jobs: twenty teams share one topology-aware ClusterQueue, ordered by past usage."""

import itertools
import random
from collections.abc import Iterator
from typing import Any, NamedTuple

from vez.admin.sandbox.fleet import BLOCK, GPU, HOSTNAME, POOL, RACK, VirtualFleet
from vez.api import kinds, names
from vez.api.kinds import Kind

Json = dict[str, Any]

NAMESPACE = QUEUE = "bench"
NODE_GPUS = 8
_TEAMS = 20
_RACKS_PER_BLOCK, _NODES_PER_RACK = 5, 25
# (pods, GPUs per pod): the percentage of jobs with that size.
_MIX = {(1, 1): 30, (1, 2): 15, (1, 4): 15, (1, 8): 30, (2, 8): 6, (4, 8): 3, (8, 8): 1}
_DURATIONS = ("10m", "30m", "1h", "4h", "12h")


class Job(NamedTuple):
    """A Job to submit. Its pods must share one domain of the topology level `within`, or should if not `required`."""

    name: str
    pods: int = 1
    pod_gpus: int = NODE_GPUS
    team: int = 0
    duration: str = "1h"
    within: str = RACK
    required: bool = True
    urgent: bool = False
    host: str | None = None
    """The only node that it may run on."""
    memory_mib: int = 0

    @property
    def gpus(self) -> int:
        return self.pods * self.pod_gpus

    def manifest(self, declare_duration: bool) -> Json:
        labels = {names.QUEUE_LABEL: f"team-{self.team}"}
        if self.urgent:
            labels[names.PRIORITY_CLASS_LABEL] = "urgent"
        annotations = {names.EXPECTED_DURATION_ANNOTATION: self.duration} if declare_duration else {}
        limits = {GPU: self.pod_gpus} | ({"memory": f"{self.memory_mib}Mi"} if self.memory_mib else {})
        container = {"name": "main", "image": "trainer", "resources": {"limits": limits}}
        topology = names.REQUIRED_TOPOLOGY_ANNOTATION if self.required else names.PREFERRED_TOPOLOGY_ANNOTATION
        selector = {"nodeSelector": {HOSTNAME: self.host}} if self.host else {}
        template = {
            "metadata": {"annotations": {topology: self.within}},
            "spec": {"restartPolicy": "Never", "containers": [container], **selector},
        }
        spec = {"parallelism": self.pods, "completions": self.pods, "completionMode": "Indexed", "template": template}
        return {
            "metadata": {"name": self.name, "labels": labels, "annotations": annotations},
            "spec": spec | {"suspend": True},
        }


def backlog(count: int) -> Iterator[Job]:
    """Random jobs, which are the same in every run."""
    rng = random.Random(0)
    for index in range(count):
        [(pods, gpus)] = rng.choices(list(_MIX), list(_MIX.values()))
        yield Job(f"job-{index}", pods, gpus, rng.randrange(_TEAMS), rng.choice(_DURATIONS))


def hero(nodes: int) -> Job:
    """An urgent gang of 512 GPUs in one block, or of half the fleet if that is less. Its team has no other jobs."""
    return Job("hero", pods=min(64, nodes // 2), team=_TEAMS, within=BLOCK, urgent=True)


def nodes(count: int) -> Iterator[Json]:
    return itertools.islice(VirtualFleet(count, _RACKS_PER_BLOCK, _NODES_PER_RACK, NODE_GPUS).nodes(), count)


def settings(policy: bool) -> Iterator[tuple[Kind[Any], str, Json]]:
    """The objects that every scenario has beside its queues."""
    yield kinds.TOPOLOGY, "fleet", {"spec": {"levels": [{"nodeLabel": level} for level in (BLOCK, RACK, HOSTNAME)]}}
    yield kinds.RESOURCE_FLAVOR, "gpu", {"spec": {"nodeLabels": {POOL: "gpu"}, "topologyName": "fleet"}}
    yield kinds.WORKLOAD_PRIORITY_CLASS, "urgent", {"value": 1000}
    if policy:  # The defaults, except that the large gang may evict jobs that have only just started.
        yield kinds.POLICY, "default", {"spec": {"preemption": {"minRunTime": "0s"}}}


def queues(nodes: int) -> Iterator[tuple[Kind[Any], str, Json]]:
    flavor = {"name": "gpu", "resources": [{"name": GPU, "nominalQuota": nodes * NODE_GPUS}]}
    spec = {
        "namespaceSelector": {},
        "admissionScope": {"admissionMode": "UsageBasedAdmissionFairSharing"},
        "preemption": {"withinClusterQueue": "LowerPriority"},
        "resourceGroups": [{"coveredResources": [GPU], "flavors": [flavor]}],
    }
    yield kinds.CLUSTER_QUEUE, QUEUE, {"spec": spec}
    for team in range(_TEAMS + 1):
        yield kinds.LOCAL_QUEUE, f"team-{team}", {"spec": {"clusterQueue": QUEUE}}
