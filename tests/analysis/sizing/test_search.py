"""How the search chooses node counts, how many replays it needs, and when it stops one."""

import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.simulation.replay.support import HOUR, busy_day, job, shared
from vez.analysis.sizing import layouts
from vez.analysis.sizing.baseline import DAY, Baseline
from vez.analysis.sizing.estimates import RoughModel
from vez.analysis.sizing.goals import Goal, JobTally
from vez.analysis.sizing.scenario import Scenario, play
from vez.analysis.sizing.search import Reading, SizingSearch, narrow
from vez.io.traces import Trace
from vez.simulation.replay.player import Replay, ReplayConditions
from vez.simulation.replay.presets import UniformFleet

MEAN_WAIT = Goal("", "wait", HOUR)


def baseline_of(jobs, nodes, goal=MEAN_WAIT):
    layout = layouts.UniformLayout(UniformFleet(nodes, 8), layouts.demand_by_team(jobs))
    return Baseline(trace=Trace("", jobs), layout=layout, goals=[goal])


def searched(truth):
    """Search from 60 among 1 to 200 nodes, check where it ends, and return the number of replays."""
    known = {}
    while (found := narrow(known.get, 60, 1, 200)).next is not None:
        known[found.next] = truth(found.next)
    assert (found.missed or 0) + 1 == (found.met or 201)
    assert found.missed is None or not known[found.missed].met
    assert found.met is None or known[found.met].met
    return len(known)


@given(st.integers(-10, 210), st.sets(st.integers(-9, 9)), st.lists(st.floats(-500, 500), min_size=1))
def test_the_search_ends_on_two_neighbours_however_chaotic_the_waits_and_wrong_the_estimates(enough, flipped, spare):
    def truth(count):
        return Reading((count >= enough) != (count - enough in flipped), spare[count % len(spare)])

    assert searched(truth) <= 20


@given(st.floats(2, 199))
def test_right_estimates_lead_straight_to_the_two_neighbours(enough):
    assert searched(lambda count: Reading(count >= enough, count - enough)) <= 3


def test_the_rough_model_on_paper():
    # Four jobs come at once. Their mean wait is 30 minutes on 16 GPUs, 15 minutes on 24, and none on 32.
    jobs = [job(f"j{n}", 0, HOUR) for n in range(4)]
    model = RoughModel(jobs, jobs, [Goal("", "wait", 15 * 60)])
    assert model.needed == 24
    assert [model.lacking(40, [minutes * 60], math.inf) for minutes in (30, 15, 0)] == [8, 0, -8]
    assert RoughModel(jobs, jobs, [Goal("", "wait", 9 * HOUR)]).needed == 8, "the largest job must fit"


@pytest.mark.slow
def test_a_search_takes_few_replays_and_the_same_in_whatever_order_they_end():
    rng = random.Random(1)
    times = sorted(rng.uniform(0, DAY * rng.choice([7, 14])) for _ in range(500))
    jobs = [job(f"j{n}", at, rng.expovariate(1 / DAY), rng.choice([1, 1, 2, 4])) for n, at in enumerate(times)]
    baseline = baseline_of(jobs, 70)
    first, last = SizingSearch(baseline), SizingSearch(baseline)
    while wanted := first.wanted():
        first.results[wanted[0]] = play(baseline, wanted[0], wanted[0] in first.reported, math.inf)
    while wanted := last.wanted():
        last.results[wanted[-1]] = first.results[wanted[-1]]
    assert last.results == first.results
    searches = {each.on("", 0) for each in first.results if not each.split}
    assert len(searches) == 8
    assert len(first.results) - len(set(first.reported)) <= 4 * len(searches)


def test_a_half_played_schedule_never_looks_worse_than_it_ends():
    jobs, looks = busy_day(1, 60), []
    replay = Replay(jobs, shared(4, preempt=True), ReplayConditions(startup=60, termination=90))
    tally, at_once = JobTally(jobs), JobTally(jobs)

    def check(_):
        tally.update(replay.runs, replay.unfinished(), replay.now)
        looks.append(list(tally.job_times))

    at_once.update(replay.play(check).runs, (), replay.now)
    assert looks[-1] == at_once.job_times
    for early in looks:
        for bound, final in zip(early, looks[-1], strict=True):
            assert all(a <= b + 1e-6 for a, b in zip(bound[1:], final[1:], strict=True))
    assert sum(each.wait for each in looks[len(looks) // 2]) > 0


def test_a_replay_that_must_miss_is_cut_short():
    baseline = baseline_of([job(f"j{n}", n, HOUR) for n in range(9)], 1)
    cut, whole = (play(baseline, Scenario(), reported, math.inf) for reported in (False, True))
    assert (cut.met, cut.stopped_at) == (False, 2 * HOUR)
    assert (whole.met, whole.stopped_at, whole.values) == (False, math.inf, [4 * HOUR - 4])


def test_a_fleet_that_is_too_small_for_a_job_is_not_replayed():
    result = play(
        baseline_of([job("small", 0, HOUR), job("large", HOUR, HOUR, pods=2)], 1), Scenario(), False, math.inf
    )
    assert (result.met, result.stopped_at) == (False, 0)


def test_a_narrow_miss_does_not_hide_a_lower_count_that_meets_the_goals():
    def read(count):
        return Reading(count >= 123 or count == 121, count - 122.5, narrow_miss=count == 122)

    assert narrow(read, 130, 1, 999) == (120, 121, None)
