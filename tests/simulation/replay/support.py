"""Small traces, and an audit of a runs file that shares no code with the replay."""

import csv
import os
import random
import subprocess
import sys
from collections import Counter, defaultdict

import pytest

from vez.io.traces import TraceJob
from vez.simulation.replay import presets

HOUR = 3600


def job(name, submit, duration, pods=1, gpus=8, team="a", **more):
    return TraceJob(name, team, submit, duration, pods, gpus, **more)


def shared(nodes, policy="kueue", preempt=False, teams=("a", "b", "c"), **more):
    cluster = presets.shared(presets.UniformFleet(nodes, 8), list(teams), preempt=preempt, **more)
    return cluster.under([presets.default_policy(120)] * (policy == "vez"))


def busy_day(seed, count=150):
    """More work than six nodes can start at once: small, large and critical jobs, with often wrong time limits."""
    rng, now, jobs = random.Random(seed), 0, []
    for number in range(count):
        now += rng.choice([0, 30, 400, 1200])
        pods, gpus = rng.choice([(1, 1), (1, 1), (1, 2), (1, 3), (1, 4), (1, 8), (2, 8), (3, 4), (4, 8)])
        team = rng.choice("aabc")
        more = {
            "priority": 100 * (pods == 4 and number % 3 == 0),
            "user": team,
            "time_limit": rng.choice([None, 1800, 4 * HOUR]),
        }
        jobs.append(job(f"j{number}", now, rng.randrange(10, 3 * HOUR), pods, gpus, team, **more))
    return jobs


def vez(*arguments, **environment):
    command = [sys.executable, "-m", "vez", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, check=False)


def audit(jobs, path, checkpoint, restart):
    """Every job does exactly its work, with all its pods, on nodes of 8 with room. Returns each one's wait."""
    with path.open(newline="") as file:
        rows = list(csv.DictReader(file))
    runs, changes, waits = defaultdict(list), [], {}
    for row in rows:
        runs[row["job"]].append((float(row["start"]), float(row["end"]), row))
    for each in jobs:
        own = runs.pop(each.name)
        assert [row["outcome"] for *_, row in own] == ["evicted"] * (len(own) - 1) + ["finished"]
        left, ready, waits[each.name] = each.duration, each.submit, 0
        for index, (start, end, row) in enumerate(own):
            nodes = row["nodes"].split()
            assert (len(nodes), int(row["gpus"]), row["team"]) == (each.pods, each.gpus, each.team)
            assert ready <= start <= end
            worked = end - start - restart * bool(index)
            assert worked == pytest.approx(left) if row["outcome"] == "finished" else worked < left
            left -= max(0, worked) // checkpoint * checkpoint if checkpoint else 0
            waits[each.name] += start - ready
            ready = end
            changes += [(at, sign * each.gpus_per_pod, n) for n in nodes for at, sign in ((start, 1), (end, -1))]
    assert not runs
    used = Counter()
    for _, gpus, node in sorted(changes):
        used[node] += gpus
        assert used[node] <= 8
    return waits
