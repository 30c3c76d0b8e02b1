"""Deadlines and not-before, on a fleet of four nodes of 8 GPUs."""

from collections import Counter

import msgspec
import pytest

from tests.engine.test_policy import EVICTS, HOUR, fleet, holds, run, teams
from tests.engine.world import World, manifest, model, node, pods
from vez.engine.types.spec import Timing


def full(world, hours=1):
    run(world, "busy", pods(4, 8), hours)
    return world


def finish_in_time(world, key, hours=1):
    world.wait(hours * HOUR - 10)
    return world.finish(key)


@pytest.mark.parametrize("order", [True, False])
def test_the_least_slack_goes_first(order):
    world = full(fleet(order={"enabled": order}))
    run(world, "none", pods(4, 8), 0.5)
    for key, due in (("roomy", 6), ("tight", 2.5)):
        run(world, key, pods(4, 8), 1, deadline=due * HOUR)
    assert finish_in_time(world, "busy") == {"tight"}
    assert finish_in_time(world, "tight") == {"roomy"}


def test_two_urgent_jobs_are_planned_side_by_side_on_one_node():
    world = World()
    world.fleet(node("n", gpus=4))
    world.queue("q", 4)
    world.apply(manifest("Policy", "p"))
    run(world, "busy", 4, 1)
    for key, due in (("a", 3.5), ("b", 3.5), ("c", 2.5), ("d", 2.5)):
        run(world, key, 2, 1, deadline=due * HOUR)
    assert world.engine.take_lateness_changes() == []
    assert finish_in_time(world, "busy") == {"c", "d"}


def test_a_job_with_slack_gives_way_until_it_is_urgent():
    world = full(fleet(deadlines={"urgentWithin": "2h"}))
    run(world, "due", pods(4, 8), 2, deadline=6 * HOUR)
    for index in range(4):
        run(world, f"short{index}", pods(4, 8), 1)
    assert finish_in_time(world, "busy") == {"short0"}
    assert finish_in_time(world, "short0", 1.5) == {"due"}


def test_priority_goes_before_a_deadline():
    world = full(fleet())
    run(world, "due", pods(4, 8), 1, deadline=2.1 * HOUR)
    run(world, "critical", pods(4, 8), 5, priority=100)
    assert finish_in_time(world, "busy") == {"critical"}
    assert world.engine.lateness("due").earliest_finish == pytest.approx(7 * HOUR, abs=60)


def test_a_long_job_stays_off_gpus_that_a_deadline_will_need():
    world = fleet()
    run(world, "due", pods(4, 8), 1, not_before=2 * HOUR, deadline=3.5 * HOUR)
    assert world.why("due") == "It is not to start before 1970-01-01T02:00:00Z, by its annotation vez.dev/not-before"
    assert run(world, "long", 8, 10) == set()
    assert "only jobs that are expected to end by 1970-01-01T02:00:00Z" in world.why("long")
    assert run(world, "short", 8, 1) == {"short"}
    assert finish_in_time(world, "short") == set()
    world.wait(HOUR + 10)
    assert set(world.running) == {"due"}


def test_a_job_with_only_a_not_before_holds_nothing_and_can_be_edited():
    world = fleet()
    assert run(world, "later", pods(4, 8), 1, not_before=HOUR) == set()
    assert holds(world) == {}
    assert world.edit("later", timing=Timing(HOUR)) == {"later"}


@pytest.mark.parametrize("off", [{"clusterQueues": ["other"]}, {"deadlines": {"enabled": False}}])
def test_without_a_policy_for_them_both_are_ignored(off):
    world = fleet(**off)
    assert run(world, "job", 8, 2, not_before=HOUR, deadline=HOUR) == {"job"}
    assert world.engine.lateness("job") is None


def test_removing_the_policy_lets_a_postponed_job_start():
    world = fleet()
    run(world, "later", 8, 1, not_before=HOUR, deadline=3 * HOUR)
    world.engine.delete(model(manifest("Policy", "p")))
    assert (world.settle(), holds(world)) == ({"later"}, {})


def test_an_impossible_deadline_is_said_at_once_and_gains_nothing():
    world = full(fleet())
    run(world, "hopeless", pods(4, 8), 3, deadline=2 * HOUR)
    assert world.engine.take_lateness_changes() == ["hopeless"]
    assert msgspec.structs.astuple(world.engine.lateness("hopeless")) == (2 * HOUR, world.now + 3 * HOUR)
    run(world, "plain", pods(4, 8), 1)
    assert finish_in_time(world, "busy") == {"plain"}
    assert finish_in_time(world, "plain") == {"hopeless"}
    assert world.engine.take_lateness_changes() == []


def test_a_deadline_that_the_queue_rules_out_is_said_at_once_and_makes_no_other_late():
    world = full(fleet())
    run(world, "doomed", pods(4, 8), 1, deadline=1.5 * HOUR)
    run(world, "feasible", pods(4, 8), 1, deadline=2.5 * HOUR)
    assert world.engine.take_lateness_changes() == ["doomed"]
    assert world.engine.lateness("doomed").earliest_finish == pytest.approx(2 * HOUR, abs=10)
    assert finish_in_time(world, "busy") == {"feasible"}


def test_no_room_is_held_for_a_deadline_that_it_would_not_save():
    world = fleet()
    run(world, "busy", 8, 5)
    run(world, "doomed", pods(4, 8), 1, deadline=2 * HOUR)
    assert holds(world) == {}
    assert "long" in run(world, "long", 8, 9)


def test_lateness_is_taken_back_when_room_comes_early():
    world = full(fleet(), hours=5)
    run(world, "due", 8, 1, deadline=2 * HOUR)
    assert world.engine.take_lateness_changes() == ["due"]
    assert world.finish("busy") == {"due"}
    assert (world.engine.take_lateness_changes(), world.engine.lateness("due")) == (["due"], None)


def test_a_job_of_unknown_length_is_late_only_once_its_deadline_has_passed():
    world = fleet()
    run(world, "job", 8, deadline=600)
    assert world.engine.lateness("job") is None
    world.wait(600)
    assert world.engine.take_lateness_changes() == ["job"]


def test_an_urgent_job_that_may_evict_does_not_wait_past_its_latest_start():
    def evicted(**timing):
        world = full(fleet(EVICTS), hours=10)
        world.wait(9 * HOUR)
        run(world, "critical", pods(4, 8), 1, priority=100, **timing)
        return world.evicted

    assert (evicted(), evicted(deadline=11.5 * HOUR), evicted(deadline=10.5 * HOUR)) == ([], [], ["busy"])


def test_strict_fifo_is_not_reordered():
    world = full(fleet(queue={"queueingStrategy": "StrictFIFO"}))
    run(world, "first", pods(4, 8), 1)
    run(world, "due", pods(4, 8), 1, deadline=2.5 * HOUR)
    assert finish_in_time(world, "busy") == {"first"}


@pytest.mark.slow
def test_tight_deadlines_are_no_way_round_a_fair_share():
    world = fleet()
    teams(world, "honest", "pushy")
    for index in range(90):
        run(world, f"honest{index}", pods(4, 8), 1, namespace="honest")
        run(world, f"pushy{index}", pods(4, 8), 1, namespace="pushy", deadline=(index + 12) * HOUR)
    turns = Counter()
    for _ in range(72):
        (key,) = world.running
        turns[key.rstrip("0123456789")] += 1
        finish_in_time(world, key)
    assert 35 <= turns["pushy"] <= 38
