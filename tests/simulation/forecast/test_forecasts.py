import pickle
import random

import pytest

from tests.engine.test_random_events import RandomWorld
from tests.engine.world import manifest, pods, reserve
from tests.simulation.forecast.support import HOUR, cluster, forecasts, hours, starts, submit
from vez.simulation import forecast


def test_each_waiting_job_has_its_position_and_starts_as_the_one_before_it_ends():
    world = cluster()
    for key, length in {"running": 1, "long": 5, "short": 2}.items():
        submit(world, key, 8, length)

    found = forecasts(world)

    assert {key: each.position for key, each in found.items()} == {"running": None, "short": 1, "long": 2}
    assert starts(world) == {"short": 1, "long": 3}
    assert [hours(found[key].finish)[1] for key in ("running", "short", "long")] == [1, 3, 8]


def test_the_range_is_what_jobs_like_the_running_one_took():
    world = cluster()
    for length in (1, 2, 6):
        submit(world, f"past-{length}", 8)
        world.wait(length * HOUR)
        world.finish(f"past-{length}")
    submit(world, "running", 8)
    submit(world, "next", 4, 0.1)

    assert hours(forecasts(world)["next"].start) == pytest.approx((11 - 1.75 * 1, 11, 11 + 2 * 4), abs=0.1)
    world.wait(3 * HOUR)
    assert hours(forecasts(world)["next"].start) == (9 + 6, 9 + 6, 9 + 6)


def test_a_forecast_lets_jobs_take_turns():
    world = cluster()
    submit(world, "long", 8, 24, interruptible=True)
    submit(world, "short", 8, 1)

    assert hours(forecasts(world)["short"].start)[1] == round(10 / 60, 1)


def test_the_range_allows_for_jobs_that_have_yet_to_come_and_would_overtake():
    world = cluster()
    world.apply(manifest("Policy", "default", holds={"firstAfter": "90m"}))
    submit(world, "small", 8, 1)
    submit(world, "large", 8, 50)

    # One more small job may pass it, before its wait earns it a hold.
    assert hours(forecasts(world)["large"].start)[1:] == (1, 1 + 2 * 1)


def test_an_overdue_job_is_not_expected_to_have_ended():
    world = cluster()
    submit(world, "overdue", 8, 1)
    submit(world, "next", 8, 1)
    world.wait(3 * HOUR)

    assert forecasts(world)["next"].start.earliest > world.now


def test_a_forecast_knows_not_before():
    world = cluster()
    submit(world, "patient", 8, 1, not_before=100 * HOUR)

    assert hours(forecasts(world)["patient"].start) == (100, 100, 100)


@pytest.mark.parametrize("daily", [False, True])
def test_a_forecast_backfills_a_reservation_and_waits_it_out(daily):
    world = cluster()
    world.apply(reserve("repair", 3 * HOUR, 10 * HOUR, nodes=["n0"], daily=daily))
    for key, length in {"running": 1, "short": 1, "long": 4}.items():
        submit(world, key, 8, length)

    assert starts(world) == {"short": 1, "long": 10}


def test_a_forecast_keeps_a_hold_and_backfills_it():
    world = cluster(2)
    submit(world, "soon", 8, 1)
    submit(world, "later", 8, 4)
    submit(world, "critical", pods(2, 8), 2, priority=100)
    submit(world, "long", 8, 5)
    submit(world, "short", 8, 2)

    assert starts(world) == {"short": 1, "critical": 4, "long": 6}


def test_a_forecast_never_counts_on_a_service_ending():
    world = cluster(2)
    submit(world, "service", 8, 1, endless=True)
    submit(world, "batch", 8, 2)
    submit(world, "half", 8, 1)
    submit(world, "whole", pods(2, 8), 1)

    found = forecasts(world)

    assert starts(world) == {"half": 2}
    assert (found["whole"].unknown.kind, found["service"].unknown.kind) == ("BehindServices", "Endless")


def test_without_a_policy_the_order_is_kueues():
    world = cluster(policy=False)
    for key, length in {"running": 1, "long": 5, "short": 2}.items():
        submit(world, key, 8, length)

    assert starts(world) == {"long": 1, "short": 6}


def _too_large(world):
    submit(world, "job", 9, 1)


def _deactivated(world):
    world.submit("job", "q", 8, active=False)


def _no_such_queue(world):
    submit(world, "job", 8, 1, queue="missing")


def _behind_an_unknown_duration(world):
    submit(world, "mystery", 8)
    submit(world, "job", 8, 1)


def _behind_a_very_long_job(world):
    submit(world, "age", 8, 24 * 40)
    submit(world, "job", 8, 1)


def _behind_a_strict_head(world):
    world.queue("q", 8, queueingStrategy="StrictFIFO")
    submit(world, "head", 9, 1)
    submit(world, "job", 8, 1)


@pytest.mark.parametrize(
    ("cause", "kind", "words"),
    [
        (_too_large, "NeverFits", "can never fit"),
        (_deactivated, "Deactivated", "deactivated"),
        (_no_such_queue, "QueueUnavailable", "missing"),
        (_behind_an_unknown_duration, "NoDurations", "declare no duration"),
        (_behind_a_very_long_job, "BeyondHorizon", "within 30 days"),
        (_behind_a_strict_head, "Blocked", "would still wait"),
    ],
)
def test_an_unknown_start_says_why(cause, kind, words):
    cause(world := cluster())

    found = forecasts(world)["job"]

    assert (found.start, found.unknown.kind) == (None, kind)
    assert words in found.unknown.message


def test_the_budget_is_bounded_and_jobs_beyond_it_keep_their_position(monkeypatch):
    monkeypatch.setattr("vez.simulation.forecast.forecasts.STEPS", 60)
    world = cluster()
    for index in range(40):
        submit(world, f"job-{index}", 8, 1)

    found = forecasts(world)

    assert hours(found["job-1"].start)[1] == 1
    assert (found["job-39"].position, found["job-39"].unknown.kind) == (39, "TooFarBack")


@pytest.mark.parametrize(("due", "deadline_status"), [(20, "OnTime"), (4, "AtRisk"), (3, "Late")])
def test_a_deadline_is_judged_by_the_range_of_the_finish(due, deadline_status):
    world = cluster()
    for length in (0.5, 2.5):
        submit(world, f"past-{length}", 8)
        world.wait(length * HOUR)
        world.finish(f"past-{length}")
    submit(world, "running", 8)
    submit(world, "job", 4, 2, deadline=world.now + due * HOUR)

    assert forecasts(world)["job"].deadline_status == deadline_status


@pytest.mark.parametrize("seed", range(8))
def test_where_durations_are_as_declared_and_nothing_arrives_the_forecast_is_what_happens(seed):
    rng, world = random.Random(seed), cluster(4)
    world.apply(reserve("repair", 5 * HOUR, 7 * HOUR, nodes=["n0", "n1"]))
    lengths, began = {}, {}
    for key in map(str, range(20)):
        lengths[key] = rng.uniform(0.5, 6)
        size = pods(rng.choice([1, 1, 2, 4]), rng.choice([2, 4, 8]))
        if key in submit(world, key, size, lengths[key], priority=rng.choice([0, 0, 0, 100])):
            began[key] = world.now
    expected = {key: each.start.expected for key, each in forecasts(world).items() if each.start}

    while world.specs:
        ends = {key: began[key] + lengths[key] * HOUR for key in world.running}
        world.wait(max(0, min([*ends.values(), world.engine.next_timer or 1e9]) - world.now))
        for key in [key for key in ends if ends[key] <= world.now + 1e-6]:
            world.finish(key)
        began = dict.fromkeys(world.running, world.now) | began

    assert len(expected) > 5
    assert expected == pytest.approx({key: began[key] for key in expected}, abs=1)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_any_cluster_gets_an_answer_for_each_job_and_its_snapshot_is_left_alone(seed):
    world = RandomWorld(seed)
    for index in range(60):
        world.step(index)
    snapshot = world.engine.snapshot()
    before = pickle.loads(pickle.dumps(snapshot))

    found = forecast.forecast(snapshot)

    assert snapshot.entries == before.entries and snapshot.memory == before.memory
    assert found.keys() == world.specs.keys()
    for each in found.values():
        assert (each.finish is None) == (each.unknown is not None)
        assert each.start is None or snapshot.now <= each.start.earliest <= each.start.expected <= each.start.latest
    assert forecast.SnapshotReporter(snapshot, {}).reports() == forecast.SnapshotReporter(before, {}).reports()
    world.engine.check()
