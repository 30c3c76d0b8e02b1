"""Reservations, on two nodes of 8 GPUs that a service and a batch team share."""

import pytest

from tests.engine.test_policy import HOUR, holds, run
from tests.engine.world import World, manifest, model, node, pods, reserve
from vez.api import times

SERVICE = {"namespace": "ns", "localQueue": "service"}


def fleet(placed=True, policy=True):
    world = World()
    world.apply(node("n0"), node("n1"))
    if placed:
        world.fleet()
    else:
        world.flavors("gpu")
    world.queue("q", 16)
    world.apply(manifest("LocalQueue", "service", clusterQueue="q"), *[manifest("Policy", "p")] * policy)
    return world


def until(world, hours):
    world.wait(hours * HOUR - world.now)
    return world.settle()


@pytest.mark.parametrize("policy", [True, False])
@pytest.mark.parametrize("placed", [True, False])
@pytest.mark.parametrize("what", [{"nodes": ["n0"]}, {"gpus": 8}, {"nodeSelector": {"kubernetes.io/hostname": "n0"}}])
def test_maintenance_is_backfilled_kept_clear_and_given_back(what, placed, policy):
    world = fleet(placed, policy)
    world.apply(reserve("r", 2 * HOUR, 3 * HOUR, **what))
    run(world, "long1", 8, 5)
    assert run(world, "long2", 8, 5) == {"long1"}
    assert world.why("long2") == (
        "It would fit, but Reservation r has the room from 1970-01-01T02:00:00Z until 1970-01-01T03:00:00Z, "
        "and it would not end by then"
    )
    assert run(world, "short", 8, 1) == {"long1", "short"}
    assert world.finish("short") == {"long1"}
    until(world, 2.5)
    assert run(world, "brief", 8, 0.1) == {"long1"}
    assert world.why("brief") == "It would fit, but Reservation r has the room until 1970-01-01T03:00:00Z"
    assert len(until(world, 3)) == 2


@pytest.mark.parametrize("placed", [True, False])
def test_a_number_of_gpus_is_for_its_owner_and_shrinks_as_that_uses_it(placed):
    world = fleet(placed)
    world.apply(reserve("peak", 0, HOUR, gpus=12, owner=SERVICE))
    for index in range(3):
        run(world, f"batch{index}", 2, 1)
    assert set(world.running) == {"batch0", "batch1"}
    assert "serve8" in run(world, "serve8", 8, queue="service", endless=True)
    assert "serve4" in run(world, "serve4", 4, queue="service", endless=True)
    assert "batch2" not in world.finish("serve8")
    assert "batch2" in world.finish("batch0")


def test_an_owner_behind_others_of_the_same_shape_starts():
    world = fleet()
    world.apply(reserve("peak", 0, HOUR, gpus=16, owner=SERVICE))
    run(world, "batch", 8, 1, priority=5)
    assert run(world, "serve", 8, 1, queue="service", priority=5) == {"serve"}


def test_an_owner_takes_its_own_nodes_first_and_may_go_beyond():
    world = fleet()
    world.apply(reserve("release", 0, HOUR, nodes=["n1"], owner=SERVICE))
    for key in ("a", "b"):
        run(world, key, 8, queue="service")
    assert (world.nodes("a"), world.nodes("b")) == ({"n1": 1}, {"n0": 1})


def test_borrowers_leave_the_owners_quota():
    world = fleet(placed=False)
    world.queue("q", 8, cohortName="all")
    world.queue("lender", 8, cohortName="all")
    world.apply(reserve("release", HOUR, 2 * HOUR, gpus=6, owner={"clusterQueue": "lender"}))
    assert run(world, "large", 12, 5) == set()
    assert run(world, "small", 10, 5) == {"small"}
    assert run(world, "own", 6, 5, queue="lender") == {"small", "own"}


def test_a_number_of_gpus_moves_to_the_node_that_will_be_clear():
    world = fleet()
    world.apply(reserve("r", 2 * HOUR, 3 * HOUR, gpus=8))
    run(world, "short", 8, 1)
    assert run(world, "long", 8, 5) == {"short", "long"}


@pytest.mark.parametrize("placed", [True, False])
def test_reservations_that_follow_one_another_keep_the_same_gpus(placed):
    world = fleet(placed)
    world.apply(reserve("a", HOUR, 2 * HOUR, gpus=8), reserve("b", 3 * HOUR, 4 * HOUR, gpus=8))
    assert run(world, "long", 8, 9) == {"long"}
    world.finish("long")
    world.apply(reserve("b", 1.5 * HOUR, 4 * HOUR, gpus=8))
    assert run(world, "again", 8, 9) == set()


def test_a_job_of_unknown_length_is_kept_out_only_while_it_drains():
    world = fleet()
    world.apply(reserve("r", 5 * HOUR, 6 * HOUR, gpus=16))
    assert run(world, "early", 8) == {"early"}
    until(world, 2)
    assert run(world, "late", 8) == {"early"}
    assert "it has no vez.dev/expected-duration that ends by then" in world.why("late")
    assert until(world, 5.5) == {"early"}


def test_a_daily_one_comes_back_and_a_deleted_one_lets_go():
    world = fleet()
    nightly = reserve("r", HOUR, 2 * HOUR, gpus=16, daily=True)
    world.apply(nightly)
    until(world, 24.5)
    assert run(world, "job", 8, 1) == set()
    assert "from 1970-01-02T01:00:00Z" in world.why("job")
    world.engine.delete(model(nightly))
    assert world.settle() == {"job"}


def test_a_daily_one_keeps_to_the_clock_of_its_zone():
    spec = {"start": "2030-03-30T09:00:00+01:00", "end": "2030-03-30T10:00:00+01:00", "timeZone": "Europe/Berlin"}
    window = model(manifest("Reservation", "r", daily=True, **spec)).spec.window(
        times.parse_time("2030-06-01T00:00:00Z")
    )
    assert list(map(times.format_time, window)) == ["2030-06-01T07:00:00Z", "2030-06-01T08:00:00Z"]


def test_plans_and_deadlines_go_round_it():
    world = fleet()
    world.apply(reserve("r", 2 * HOUR, 4 * HOUR, nodes=["n0"]))
    run(world, "busy", pods(2, 8), 1)
    run(world, "due", pods(2, 8), 2, deadline=5 * HOUR)
    assert world.engine.lateness("due").earliest_finish == 6 * HOUR
    assert world.finish("busy") == set()
    assert run(world, "gap", 8, 3) == {"gap"}


def test_a_job_that_is_longer_than_the_daily_gap_holds_nothing():
    world = fleet()
    world.apply(reserve("r", HOUR, 2 * HOUR, nodes=["n0"], daily=True))
    run(world, "low", 1, 1)
    run(world, "critical", pods(2, 8), 30, priority=100)
    assert holds(world) == {}


def test_a_malformed_one_is_refused_and_changes_nothing():
    world = fleet()
    world.apply(reserve("r", 0, HOUR, gpus=16))
    with pytest.raises(ValueError, match="after its start"):
        world.apply(reserve("r", HOUR, 0, gpus=16))
    assert run(world, "job", 8, 1) == set()
