"""Measure how the engine's CPU time grows from 1,000 GPUs to 10,000, on hard loads and on random mixes of them.

Nodes, queues, running jobs and waiting jobs all grow tenfold, so a growth of 10 is linear. The phases are:

fill     start a backlog on an empty fleet
restart  load a full fleet and its backlog, decide until nothing is left, and explain every waiting job
finish   one job ends, and the engine starts what it can and reports the changed reasons; the mean of many
urgent   a job with a launcher and workers, for a twentieth of the fleet, evicts whom it may
"""

import argparse
import gc
import math
import random
import time
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from itertools import pairwise
from typing import Any

from vez.api import core, queues
from vez.api.config import AdmissionFairSharing, Configuration, FairSharingConfig
from vez.api.model import from_dict
from vez.api.policy import Policy
from vez.api.times import Duration
from vez.engine import Engine
from vez.engine.types import spec

GPU, HOST, GIB = "nvidia.com/gpu", "kubernetes.io/hostname", 1 << 30
SIZES = (1, 10)
FINISHES = 30


@dataclass(frozen=True)
class Load:
    queues: int = 0
    """ClusterQueues for each 1,000 GPUs. 0 means one for the whole fleet."""
    depth: int = 1
    """Levels of cohorts."""
    flavors: int = 1
    topology: bool = True
    shapes: str = "few"
    """What makes the waiting jobs differ: only their sizes, their memory too, or a selector for one node."""
    waiting: int = 200
    """Waiting jobs for each 1,000 GPUs."""
    owners_wait: bool = True
    """Half of the queues borrow all that the others own. If false, only the borrowers have jobs waiting."""
    fair_sharing: bool = False
    by_usage: bool = False
    within: str = "Never"
    reclaim: str = "Never"
    borrow: str = "Never"
    policy: bool = False

    def __str__(self) -> str:
        changed = (each.name for each in fields(self) if getattr(self, each.name) != each.default)
        return " ".join(f"{name}={getattr(self, name)}" for name in changed)


_CROWDED = {"queues": 30, "topology": False, "waiting": 15, "owners_wait": False, "reclaim": "Any"}
LOADS = {
    "crowded": Load(**_CROWDED),
    "fair-sharing": Load(**_CROWDED, fair_sharing=True),
    "selectors": Load(shapes="selector", waiting=125),
    "memory": Load(shapes="memory"),
    "urgent": Load(within="LowerPriority", waiting=0),
}
_CHOICES: dict[str, tuple[Any, ...]] = {
    "queues": (0, 30, 30),
    "depth": (1, 2, 6),
    "flavors": (1, 1, 5),
    "topology": (True, True, False),
    "shapes": ("few", "memory", "selector"),
    "owners_wait": (False, True),
    "fair_sharing": (False, True),
    "by_usage": (False, False, True),
    "within": ("Never", "LowerPriority", "LowerOrNewerEqualPriority"),
    "reclaim": ("Never", "LowerPriority", "Any"),
    "borrow": ("Never", "LowerPriority"),
    "policy": (False, True),
}


def random_load(seed: int) -> Load:
    rng = random.Random(seed)
    chosen = {name: rng.choice(values) for name, values in _CHOICES.items()}
    return Load(**chosen | ({"borrow": "Never"} if chosen["reclaim"] == "Never" else {}))


class Scene:
    """An engine with the objects of a load, and the jobs that run and wait in it."""

    def __init__(self, load: Load, size: int) -> None:
        self.load, self.rng, self.now = load, random.Random(1), 100_000.0
        strategies = ["LessThanOrEqualToFinalShare", "LessThanInitialShare"]
        config = Configuration(
            fair_sharing=FairSharingConfig(preemption_strategies=strategies) if load.fair_sharing else None,
            admission_fair_sharing=AdmissionFairSharing(usage_half_life_time=Duration(86400)),
        )
        self.engine = Engine(config, self.now)
        self.nodes, self.teams = 125 * size, (load.queues or 30) * size
        self.running: dict[str, None] = {}
        self.stopping: list[str] = []
        self.decisions = 0
        self.deadline = math.inf
        """The CPU time at which to give up."""
        self._add_objects()
        self._admitted = [self._running_job(node, slot) for node in range(self.nodes) for slot in range(8)]
        self._waiting = [self._waiting_job(index) for index in range(load.waiting * size)]

    def restart(self) -> None:
        for request, admission in self._admitted:
            self.engine.restore(request, admission, request.created)
            self.running[request.key] = None
        for request in self._waiting:
            self.engine.submit(request)
        self._decide()
        for key in self.engine.take_reason_changes():
            self.engine.reason(key)
        self._settle()

    def fill(self) -> None:
        for index in range(3 * self.nodes):
            self.engine.submit(self._waiting_job(index))
        self._settle()

    def finish(self) -> None:
        self.now += 1
        self.engine.advance(self.now)
        key = self.rng.choice(list(self.running))
        del self.running[key]
        self.engine.remove(key, finished=True)
        self._settle()
        self.engine.take_reason_changes()

    def urgent(self) -> None:
        group = spec.TopologyRequest(preferred="rack", group="all") if self.load.topology else None
        launcher = spec.PodSetSpec("launcher", 1, (("memory", GIB),), topology=group)
        workers = spec.PodSetSpec("workers", self.nodes // 20, ((GPU, 8), ("memory", GIB)), topology=group)
        self.engine.submit(spec.WorkloadRequest("urgent", "team1", "q", (launcher, workers), 1000, self.now - 86400))
        self._settle()

    def _decide(self) -> None:
        while self.engine.busy:
            if time.process_time() > self.deadline:
                raise TimeoutError
            for decision in self.engine.decide():
                self.decisions += 1
                if isinstance(decision, spec.Admit):
                    self.running[decision.key] = None
                else:
                    del self.running[decision.key]
                    self.stopping.append(decision.key)

    def _settle(self) -> None:
        self._decide()
        while self.stopping:
            while self.stopping:
                self.engine.release(self.stopping.pop())
            self._decide()

    def _running_job(self, node: int, slot: int) -> tuple[spec.WorkloadRequest, spec.WorkloadAdmission]:
        """One GPU of a team with an even number."""
        team, flavor = 2 * self.rng.randrange(self.teams // 2), f"f{node % self.load.flavors}"
        pod_set = spec.PodSetSpec("main", 1, (("memory", self._memory(1)), (GPU, 1)))
        place = ((HOST,), (((f"n{node}",), 1),)) if self.load.topology else ()
        part = spec.PodSetAdmission("main", 1, {GPU: flavor, "memory": flavor}, dict(pod_set.requests), *place)
        request = self._request(f"running{node}-{slot}", team, pod_set, self.now - self.rng.uniform(1000, 80_000))
        return request, spec.WorkloadAdmission(self._queue(team), (part,))

    def _waiting_job(self, index: int) -> spec.WorkloadRequest:
        load, rng = self.load, self.rng
        team = (index if load.owners_wait else 2 * index) % self.teams
        selector = ((HOST, f"n{index % self.nodes}"),) if load.shapes == "selector" else ()
        gpus, pods = rng.choice((1, 1, 2, 4, 8)), 1 if selector else rng.choice((1, 1, 1, 2))
        requests = (("memory", self._memory(gpus)), (GPU, gpus))
        pod_set = spec.PodSetSpec("main", pods, requests, constraints=spec.NodeConstraints(selector))
        return self._request(f"waiting{index}", team, pod_set, self.now - rng.uniform(0, 1000))

    def _request(self, key: str, team: int, pod_set: spec.PodSetSpec, created: float) -> spec.WorkloadRequest:
        priority, timing = self.rng.choice((0, 0, 0, 10)), spec.Timing(declared=86400, checkpoint=600)
        return spec.WorkloadRequest(key, f"team{team}", "q", (pod_set,), priority, created, timing=timing)

    def _memory(self, gpus: int) -> int:
        return gpus * (self.rng.randrange(20 * GIB, 120 * GIB) if self.load.shapes == "memory" else 64 * GIB)

    def _queue(self, team: int) -> str:
        return f"q{team}" if self.load.queues else "all"

    def _apply(self, model: Any, name: str, namespace: str = "", labels: object = None, **body: object) -> None:
        metadata = {"name": name, "namespace": namespace, "labels": labels}
        self.engine.apply(from_dict({"metadata": metadata, **body}, model))

    def _add_objects(self) -> None:
        load = self.load
        ready = [{"type": "Ready", "status": "True"}]
        status = {"allocatable": {GPU: 8, "memory": "1000Gi", "pods": 110}, "conditions": ready}
        for node in range(self.nodes):
            labels = {"pool": f"f{node % load.flavors}", "rack": f"r{node // 25}", HOST: f"n{node}"}
            self._apply(core.Node, f"n{node}", labels=labels, status=status)
        self._apply(queues.Topology, "dc", spec={"levels": [{"nodeLabel": "rack"}, {"nodeLabel": HOST}]})
        for flavor in range(load.flavors):
            fields = {"nodeLabels": {"pool": f"f{flavor}"}, "topologyName": "dc" if load.topology else None}
            self._apply(queues.ResourceFlavor, f"f{flavor}", spec=fields)
        count = self.teams if load.queues else 1
        for team in range(count):
            self._add_queue(team, count)
        for team in range(self.teams):
            self._apply(queues.LocalQueue, "q", f"team{team}", spec={"clusterQueue": self._queue(team)})
        if load.policy:
            self._apply(Policy, "default")

    def _add_queue(self, team: int, count: int) -> None:
        load, total = self.load, 8 * self.nodes // self.load.flavors
        gpus = total * (team + 1) // count - total * team // count
        quotas = [{"name": GPU, "nominalQuota": gpus}, {"name": "memory", "nominalQuota": 125 * GIB * gpus}]
        flavors = [{"name": f"f{flavor}", "resources": quotas} for flavor in range(load.flavors)]
        cohorts = [f"c{level}-{team // (4 << level)}" for level in range(load.depth - 1)] + ["root"]
        for child, parent in pairwise(cohorts):
            self._apply(queues.Cohort, child, spec={"parentName": parent})
        fields = {
            "namespaceSelector": {},
            "cohortName": cohorts[0] if load.queues else "",
            "resourceGroups": [{"coveredResources": [GPU, "memory"], "flavors": flavors}],
            "admissionScope": {"admissionMode": "UsageBasedAdmissionFairSharing"} if load.by_usage else None,
            "preemption": {
                "withinClusterQueue": load.within,
                "reclaimWithinCohort": load.reclaim,
                "borrowWithinCohort": {"policy": load.borrow},
            },
        }
        self._apply(queues.ClusterQueue, self._queue(team), spec=fields)


def measure(load: Load, size: int, limit: float) -> dict[str, tuple[float, int]]:
    """For each phase, the CPU seconds and the number of admissions and evictions. Past the limit it is infinite."""

    def timed(scene: Scene, phase: Callable[[Scene], None], times: int = 1) -> tuple[float, int]:
        gc.collect()
        gc.disable()  # Its pauses come at random, and the controller and the replays tune it themselves.
        began, decisions = time.process_time(), scene.decisions
        scene.deadline = began + limit
        try:
            for _ in range(times):
                phase(scene)
        except TimeoutError:
            return math.inf, scene.decisions - decisions
        finally:
            gc.enable()
        return (time.process_time() - began) / times, scene.decisions - decisions

    results, full = {"fill": timed(Scene(load, size), Scene.fill)}, Scene(load, size)
    for phase, times in ((Scene.restart, 1), (Scene.finish, FINISHES), (Scene.urgent, 1)):
        seconds, _ = results[phase.__name__] = timed(full, phase, times)
        if seconds == math.inf:
            break
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "loads", nargs="*", help=f"{', '.join(LOADS)}, or the seed of a random mix; default: all, and 1-20"
    )
    parser.add_argument("--sizes", type=int, nargs=2, default=SIZES, help="in thousands of GPUs (default: 1 10)")
    parser.add_argument("--limit", type=float, default=60, help="the CPU seconds that a phase may take (default: 60)")
    parser.add_argument("--no-policy", action="store_true", help="leave the Policy out of the mixes that have one")
    args = parser.parse_args()
    worst = (0.0, "")
    print("Each cell has the milliseconds at both sizes, their ratio, and the decisions at both sizes.")
    for name in args.loads or [*LOADS, *map(str, range(1, 21))]:
        load = LOADS.get(name) or random_load(int(name))
        load = replace(load, policy=False) if args.no_policy else load
        small, large = (measure(load, size, args.limit) for size in args.sizes)
        print(f"{name}: {load}")
        for phase, (before, decided), (seconds, decisions) in zip(small, small.values(), large.values(), strict=False):
            growth = math.inf if seconds == math.inf else seconds / before
            worst = max(worst, (growth, f"{phase} of {name}"))
            times = f"{1000 * before:9.1f} -> {1000 * seconds:9.1f}"
            print(f"  {phase:8}{times} {growth:6.1f}x {decided:6} -> {decisions}", flush=True)
    print(f"The worst growth is {worst[0]:.1f} times, in the {worst[1]}.")


if __name__ == "__main__":
    main()
