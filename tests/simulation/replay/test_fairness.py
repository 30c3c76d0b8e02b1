"""Whatever one team declares, it gets no more than its share, and its holds waste a bounded part of the fleet."""

import random
from collections import Counter

import pytest

from vez.io.traces import TraceJob
from vez.simulation.replay import presets
from vez.simulation.replay.player import ReplayConditions, replay

pytestmark = pytest.mark.slow

HOUR, DAY = 3600, 86400
NODES, LENGTH = 4, 4 * HOUR


def job(team, name, duration=LENGTH, **more):
    fields = {"submit": 0, "pods": 1, "gpus_per_pod": 8, "time_limit": duration} | more
    return TraceJob(name=f"{team}{name}", team=team, user=team, duration=duration, **fields)


def play(jobs, policy=True):
    cluster = presets.shared(presets.UniformFleet(NODES, 8), sorted({each.team for each in jobs}), preempt=False)
    cluster = cluster.under([presets.default_policy(120)] * policy)
    return replay(sorted(jobs, key=lambda each: each.submit), cluster, ReplayConditions()).runs


def used(runs, days):
    hours = Counter()
    for run in runs:
        hours[run.job.team] += run.job.gpus * max(0, min(run.end, days * DAY) - run.start) / HOUR
    return hours


def backlog(teams, days=3):
    return [job(team, n) for team in teams for n in range(NODES * days * DAY // LENGTH // 2)]


@pytest.mark.parametrize("seed", range(8))
def test_no_declaration_wins_a_team_more_than_its_share(seed):
    dice = random.Random(seed)
    limit, step = dice.choice([None, 1, 60, LENGTH, 9 * LENGTH]), dice.choice([0, 1])
    slack, marked = dice.choice([None, HOUR, LENGTH + HOUR]), dice.random() < 0.3
    pods, length = dice.choice([1, 1, 2, NODES]), dice.choice([LENGTH // 4, LENGTH])
    mine = [
        job(
            "a",
            n,
            length,
            pods=pods,
            time_limit=limit and limit + n * step,
            deadline=slack and slack + n * length * pods // NODES,
            interruptible=marked,
        )
        for n in range(NODES * 2 * DAY // length // pods)
    ]
    hours = used(play(mine + backlog("bcd")), 3)
    assert hours["a"] / hours.total() <= 1.2 / 4


def test_marking_its_jobs_costs_a_team_none_of_its_share():
    short = [job("b", at, 600, submit=at) for at in range(0, 3 * DAY, HOUR)]
    plain, marked = (
        used(play([*(job("a", n, DAY, interruptible=mark) for n in range(9)), *short, *backlog("c")]), 3)
        for mark in (False, True)
    )
    assert marked["a"] / marked.total() >= 0.95 * min(
        plain["a"] / plain.total(), (1 - marked["b"] / marked.total()) / 2
    )


def test_short_wide_jobs_that_are_booked_ahead_leave_the_others_most_of_the_fleet():
    times = range(LENGTH, 5 * DAY, LENGTH)
    wide = [
        job("a", at, 60, pods=NODES, submit=max(0, at - 12 * HOUR), not_before=at, deadline=at + HOUR) for at in times
    ]
    jobs = wide + [job("b", n, 6 * HOUR, submit=HOUR) for n in range(20 * NODES)]
    assert used(play(jobs), 5)["b"] >= 0.5 * used(play(jobs, policy=False), 5)["b"]


def test_a_hold_that_cannot_succeed_closes_nothing():
    stream = [job("b", at, 2 * HOUR, submit=at) for at in range(600, 12 * DAY, HOUR)]
    jobs = [job("c", "long", 12 * DAY, gpus_per_pod=1, time_limit=None), job("a", "wide", 600, pods=NODES, submit=60)]
    assert used(play(jobs + stream), 12)["b"] >= 0.95 * used(play(jobs + stream, policy=False), 12)["b"]


def test_a_wide_job_among_long_ones_starts_within_the_stated_bound():
    dice = random.Random(1)
    jobs = [job("b", at, dice.randrange(2 * DAY, 4 * DAY), submit=at) for at in range(0, 30 * DAY, DAY * 2 // 3)]
    runs = play([*jobs, job("a", "wide", HOUR, pods=NODES, submit=5 * DAY)])
    assert next(run.start for run in runs if run.job.team == "a") - 5 * DAY <= 7 * DAY + 4 * DAY
