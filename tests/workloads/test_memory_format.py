"""What the Policy is told of a Workload, and what is kept of its memory. No cluster is needed."""

import json
import math
import random

import pytest
from msgspec.structs import replace

from vez.api import names
from vez.api.model import from_dict, to_dict
from vez.api.workload import Workload
from vez.engine.types.spec import HoldRecord, Memory, TeamRecord, Timing
from vez.workloads import translate
from vez.workloads.state import memory_format

MOST_BYTES = 1024 * 1024

HOLD = HoldRecord("uid", since=100, promised=math.inf, idle_gpu_seconds=7200, start=500, nodes=["a", "b"])
MEMORY = Memory(
    200, {"z": [1.5], "a": [2.0, 3.0]}, [TeamRecord("p", "vision", 100)], [HOLD], {"lent": 900}, {"long": 600}
)


def test_a_workload_gives_its_times_its_preemptions_and_its_labels() -> None:
    annotations = {names.EXPECTED_DURATION_ANNOTATION: "soon", names.CHECKPOINT_INTERVAL_ANNOTATION: "5m"}
    counts = {"Preempted": 3, "Deactivated": 1}
    evictions = [{"reason": reason, "underlyingCause": "", "count": count} for reason, count in counts.items()]
    manifest = {
        "metadata": {"labels": {"team": "vision", "other": "x"}, "annotations": annotations},
        "spec": {"maximumExecutionTimeSeconds": 60},
        "status": {"schedulingStats": {"evictions": evictions}},
    }
    workload = from_dict(manifest, Workload)

    spec = translate.for_policy(translate.workload_spec(workload), workload, None)

    assert (spec.timing, spec.labels, spec.evictions) == (
        Timing(enforced=60, checkpoint=300),
        {"team": "vision", "other": "x"},
        3,
    )


def test_a_memory_comes_back_as_it_was_and_in_its_order() -> None:
    recalled = memory_format.read(memory_format.write(MEMORY, str))

    assert recalled == MEMORY
    assert list(recalled.durations) == ["z", "a"]


@pytest.mark.parametrize("name", ["u" * 250, "<" * 150, "u" * 10_000], ids=["long", "escaped", "huge"])
def test_it_stays_small_whatever_the_names_and_keeps_the_newest(name: str) -> None:
    durations = {f"{name}{n}": [random.random() * 1e6] * 5 for n in range(3000)} | {"newest": [1.0]}
    teams = [TeamRecord("p" * 253, f"{name}{n}", n) for n in range(2000)]
    hold = replace(HOLD, nodes=[f"{'n' * 245}{n}" for n in range(5000)])

    per_job = {f"{n:036}": 1e9 + n for n in range(10_000)}

    stored = memory_format.write(Memory(200, durations, teams, [hold] * 16, per_job, per_job), lambda _: "j" * 317)

    assert len(json.dumps(to_dict(stored), separators=(",", ":")).replace("<", r"\u003c")) < MOST_BYTES
    assert (stored.durations[0].of, stored.holds[0].node_count) == ("newest", 5000)


@pytest.mark.parametrize(
    ("change", "worth_a_write"),
    [
        ({"at": 300}, False),
        ({"teams": [TeamRecord("p", "vision", 101)]}, False),
        ({"teams": [TeamRecord("p", "vision", 110)]}, True),
        ({"holds": [replace(HOLD, idle_gpu_seconds=7210)]}, False),
        ({"holds": [replace(HOLD, nodes=["a", "c"])]}, True),
        ({"holds": []}, True),
        ({"loans": {}}, True),
        ({"progress": {}}, True),
        ({"durations": {"z": [1.5]}}, True),
    ],
)
def test_mere_drift_is_not_worth_a_write(change: dict[str, object], worth_a_write: bool) -> None:
    assert memory_format.differs(replace(MEMORY, **change), MEMORY, tolerance=0.05) == worth_a_write
