"""Jobs that are marked interruptible, and the loans of held room, on a fleet of four nodes of 8 GPUs."""

import pytest

from tests.engine.test_policy import HOUR, fleet, held, run, teams
from tests.engine.world import World, manifest, pods, reserve
from vez.engine import Engine
from vez.engine.types.spec import Admit, Timing

TURN = 600
ALL = pods(4, 8)


def long_job(world=None, **more):
    world = world or fleet()
    run(world, "long", ALL, 24, interruptible=True, **more)
    return world


def reasons(world):
    return [each.preemption.reason if each.preemption else each.reason for each in world.evictions]


def test_a_long_job_has_its_turn_gives_way_to_a_short_one_and_goes_on_with_its_progress():
    world = long_job()
    run(world, "short", ALL, 1)
    world.wait(TURN - 10)
    assert world.evicted == []
    world.wait(10)
    assert (set(world.running), reasons(world)) == ({"short"}, ["InTurn"])
    assert world.finish("short") == {"long"}
    assert world.engine.view.workload("long").estimate.expected == pytest.approx(24 * HOUR - TURN)


@pytest.mark.parametrize(
    ("other", "interrupts"),
    [
        ({"hours": 5}, True),
        ({"hours": 7}, False),
        ({"hours": 99, "priority": 1}, True),
        ({"hours": 0.1, "priority": -1}, False),
        ({"hours": 20, "deadline": 21.5 * HOUR}, True),
        ({"hours": 20, "deadline": 30 * HOUR}, False),
    ],
)
def test_who_interrupts(other, interrupts):
    world = long_job()
    run(world, "other", ALL, **other)
    world.wait(HOUR)
    assert ("other" in world.running) == interrupts


@pytest.mark.parametrize("case", ["unmarked", "off", "strict", "paused", "nearly done", "due soon"])
def test_nobody_is_interrupted(case):
    world = fleet(
        turns={"enabled": case != "off"}, queue={"queueingStrategy": "StrictFIFO"} if case == "strict" else ()
    )
    hours, deadline = 0.2 if case == "nearly done" else 24, 24.5 * HOUR if case == "due soon" else None
    run(world, "long", ALL, hours, interruptible=case != "unmarked", deadline=deadline)
    if case == "paused":
        world.apply(manifest("Pause", "p", evictionsOnly=True, reason="an incident"))
    run(world, "short", 1, 0.01)
    world.wait(TURN + 60)
    assert world.evicted == []


def test_the_interruptions_of_one_job_are_bounded():
    world = long_job(fleet(preemption=()))
    world.apply(manifest("Policy", "p", preemption={"maxEvictions": 2}))
    for index in range(3):
        run(world, f"short{index}", ALL, 0.1)
        world.wait(2 * TURN)
        world.finish(f"short{index}")
    assert world.evicted == ["long", "long"]


def test_only_the_restart_after_a_preemption_is_free():
    def used():
        return world.engine.memory().teams[0].gpu_hours

    world = long_job()
    run(world, "short", ALL, 1)
    world.wait(TURN)
    before = used()
    world.finish("short")
    assert used() == pytest.approx(before - 32 * 120 / HOUR)

    before = used()
    world.edit("long", active=False)
    assert world.edit("long", active=True) == {"long"}
    assert used() == pytest.approx(before)


def test_only_as_many_jobs_give_way_as_are_needed_and_the_smallest_that_do():
    world = fleet()
    run(world, "wide", pods(2, 8), 60, interruptible=True)
    for key, hours in (("shorter", 20), ("longer", 40)):
        run(world, key, 8, hours, interruptible=True)
    world.wait(TURN)
    run(world, "short", 8, 1)
    assert world.evicted == ["longer"]


def test_a_heavier_team_does_not_interrupt_a_lighter_one():
    world = fleet()
    teams(world, "heavy")
    run(world, "earlier", ALL, namespace="heavy")
    world.wait(100 * HOUR)
    world.finish("earlier")
    long_job(world)
    run(world, "short", ALL, 1, namespace="heavy")
    world.wait(HOUR)
    assert world.evicted == []


@pytest.mark.parametrize("placed", [True, False])
def test_a_marked_job_uses_held_room_until_it_is_needed(placed):
    world = fleet() if placed else World()
    if not placed:
        world.flavors("gpu")
        world.queue("q", 32)
        world.apply(manifest("Policy", "p"))
    held(world)
    assert "long" in run(world, "long", 8, 50, interruptible=True)
    world.wait(HOUR)
    world.finish("busy1")
    assert world.evicted == []
    assert world.finish("busy2") == {"busy9", "critical"}
    assert reasons(world) == ["Recalled"]


def test_a_marked_job_does_not_start_in_held_room_that_is_needed_within_its_turn():
    world = held()
    world.finish("busy1")
    world.wait(2 * HOUR - TURN / 2)
    assert "long" not in run(world, "long", 8, 50, interruptible=True)


@pytest.mark.parametrize("what", [{"nodes": ["n0", "n1", "n2", "n3"]}, {"gpus": 32}])
def test_a_marked_job_uses_reserved_room_until_the_owner_needs_it(what):
    world = fleet()
    world.apply(manifest("LocalQueue", "service", clusterQueue="q"))
    world.apply(reserve("peak", 0, 9 * HOUR, owner={"namespace": "ns", "localQueue": "service"}, **what))
    assert run(world, "unmarked", ALL, 1) == set()
    assert set(long_job(world).running) == {"long"}
    assert run(world, "server", 8, queue="service", endless=True) == {"server"}
    assert reasons(world) == ["Recalled"]
    assert world.finish("server") == {"long"}


def test_a_marked_job_runs_up_to_a_maintenance_and_goes_on_after_it():
    world = fleet()
    world.apply(reserve("repair", 2 * HOUR, 3 * HOUR, nodes=["n0"]))
    assert set(long_job(world).running) == {"long"}
    world.wait(2 * HOUR - 60)
    assert (world.running, reasons(world)) == ({}, ["ReservationBegins"])
    world.wait(HOUR + 60)
    assert set(world.running) == {"long"}


def backfilled(**timing):
    """Returns the world and what the job was told."""
    world, told = held(), []
    obey = world.obey
    world.obey = lambda decision: (told.append(decision), obey(decision))
    run(world, "guest", 8, **timing)
    world.finish("busy1")
    world.wait(2 * HOUR)
    world.finish("busy2")
    return world, next(each.due_back for each in told if isinstance(each, Admit) and each.key == "guest")


@pytest.mark.parametrize("edit", [None, Timing(99 * HOUR), Timing()])
def test_a_false_duration_delays_a_held_job_by_half_an_hour_and_was_told_so(edit):
    world, due_back = backfilled(hours=0.1)
    assert due_back == pytest.approx(2.5 * HOUR, abs=10)
    if edit:
        world.edit("guest", timing=edit)
    world.wait(due_back - world.now - 1)
    assert world.evicted == []
    world.wait(2)
    assert ("critical" in world.running, reasons(world)) == (True, ["Recalled"])


def test_a_job_that_was_backfilled_on_a_prediction_is_never_evicted():
    world = fleet()
    run(world, "earlier", 8, submitter="regular")
    world.wait(60)
    world.finish("earlier")
    held(world)
    assert "guest" in run(world, "guest", 8, submitter="regular")
    world.finish("busy1")
    world.finish("busy2")
    world.wait(5 * HOUR)
    assert world.evicted == []


def test_loans_and_progress_survive_a_restart():
    world, due_back = backfilled(hours=0.1)
    world.engine = Engine.of(world.engine.snapshot())
    world.settle()
    world.wait(due_back - world.now + 1)
    assert "critical" in world.running

    before = long_job()
    run(before, "short", ALL, 1)
    before.wait(TURN)
    after = fleet()
    after.engine.recall(before.engine.memory())
    assert long_job(after).engine.view.workload("long").estimate.expected == pytest.approx(24 * HOUR - TURN)
