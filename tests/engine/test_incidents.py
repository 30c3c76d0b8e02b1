"""Pauses, Boosts, the cap on evictions and the limit on priority classes."""

import pytest

from tests.engine.world import BY_USAGE, CLASSIC, World, boost, manifest, node, pods
from vez.engine import Engine
from vez.engine.types.spec import Timing

OWN = {"withinClusterQueue": "LowerPriority"}
PAUSE = manifest("Pause", "all", reason="The storage is down.")
NO_EVICTIONS = manifest("Pause", "some", evictionsOnly=True, reason="checkpoints fail")


def limits(name="p", **fields):
    """A Policy that selects no queue, so that only its limits act."""
    return manifest("Policy", name, clusterQueues=["none"], limits=fields)


def one_queue(gpus, world=None, **spec):
    world = world or World()
    world.flavors("gpu")
    world.queue("q", gpus, **{"preemption": OWN, **spec})
    return world


def test_a_pause_starts_nothing_and_keeps_the_order():
    world = one_queue(8)
    world.submit("running", "q", 8)
    world.submit("first", "q", 8)
    world.submit("huge", "q", 9)
    world.engine.take_reason_changes()
    world.apply(PAUSE, NO_EVICTIONS)
    assert world.engine.take_reason_changes() == ["first"]
    assert world.why("first") == "An administrator has paused all admissions: The storage is down"
    assert world.engine.reason("huge").kind == "ExceedsQuota"
    assert world.finish("running") == world.submit("second", "q", 8) == set()
    assert world.engine.next_timer is None
    assert world.engine.take_reason_changes() == ["second"]
    assert world.delete(PAUSE) == {"first"}
    assert world.engine.take_reason_changes() == ["second"]
    assert world.engine.evictions_paused and not world.engine.paused


def test_paused_evictions_let_jobs_start_in_free_room_only():
    world = one_queue(12)
    world.submit("low", "q", 8)
    world.apply(NO_EVICTIONS)
    assert world.submit("high", "q", 8, priority=1) == {"low"}
    assert world.why("high").endswith("has paused evictions: checkpoints fail")
    assert world.submit("small", "q", 4) == {"low", "small"}
    assert world.delete(NO_EVICTIONS) == {"high", "small"}
    assert not world.engine.evictions_paused


@pytest.mark.parametrize("pause", [PAUSE, NO_EVICTIONS])
def test_a_person_can_still_evict_in_a_pause(pause):
    world = one_queue(8)
    for key in "ab":
        world.submit(key, "q", 4)
    world.apply(pause)
    assert world.edit("a", active=False) == {"b"}
    assert world.queue("q", 8, stopPolicy="HoldAndDrain") == set()


def test_a_claim_under_way_keeps_its_room_through_a_pause():
    world = one_queue(8, World(prompt=False))
    world.submit("low", "q", 8)
    world.submit("high", "q", 8, priority=1)
    world.apply(PAUSE, NO_EVICTIONS)
    assert world.stop("low") == set()
    assert world.engine.reason("high").kind == "Paused"
    assert world.delete(PAUSE) == {"high"}


@pytest.mark.parametrize("order", ["age", "strict", "usage", "policy"])
def test_a_boosted_job_goes_first_until_its_boost_ends(order):
    strategy = "StrictFIFO" if order == "strict" else "BestEffortFIFO"
    scope = {"admissionMode": "UsageBasedAdmissionFairSharing"}
    world = World(BY_USAGE if order == "usage" else CLASSIC)
    one_queue(8, world, preemption={}, queueingStrategy=strategy, admissionScope=scope)
    world.apply(manifest("LocalQueue", "idle", clusterQueue="q"), *[manifest("Policy", "p")] * (order == "policy"))
    world.submit("running", "q", 8)
    world.submit("rival", "idle", 8, priority=1000)
    world.submit("job", "q", 8)
    world.apply(boost("job", 100))
    assert world.engine.view.waiting_in("q") == ["job", "rival"]
    world.wait(97)
    assert world.engine.view.waiting_in("q") == ["rival", "job"]
    world.apply(boost("job", 200))
    assert world.finish("running") == {"job"}


def test_a_boost_preempts_as_its_queue_allows_and_protects_only_while_it_lasts():
    world = one_queue(8)
    world.submit("job", "q", 8)
    assert world.submit("high", "q", 8, priority=2**31 - 1) == {"high"}
    assert world.apply(boost("job", 100)) == {"job"}
    world.wait(90)
    assert set(world.running) == {"job"}
    assert world.apply(boost("job", world.now)) == {"high"}


def test_a_boost_does_not_keep_borrowed_quota_from_its_owner():
    world = World()
    world.flavors("gpu")
    for name, gpus in (("owner", 8), ("borrower", 0)):
        world.queue(name, gpus, cohortName="pool", preemption={"reclaimWithinCohort": "Any"})
    world.apply(boost("job", 100))
    world.submit("job", "borrower", 8)
    assert world.submit("own", "owner", 8) == {"own"}


def test_a_boost_gets_a_hold_and_leaves_the_holds_for_patience_as_they_were():
    world = World()
    world.fleet(node("n1"), node("n2"))
    world.queue("q", 16)
    world.apply(manifest("Policy", "p"))
    world.submit("running", "q", 8, timing=Timing(declared=4400))
    for key in ("patient", "job"):
        world.submit(key, "q", pods(2, 8))
    world.apply(boost("job", 100))
    assert [hold.key for hold in world.engine.memory().holds] == ["job"]
    world.wait(4000)
    assert [hold.key for hold in world.engine.memory().holds] == ["patient"]


def test_no_minute_sees_more_gpus_evicted_than_the_cap():
    world = World()
    world.flavors("gpu")
    world.apply(limits(evictedGPUsPerMinute=16), limits("looser", evictedGPUsPerMinute=100))
    for name in "abcde":
        world.queue(name, 8, preemption=OWN)
        world.submit(f"low-{name}", name, 8)
    world.apply(PAUSE)
    for name in "abcde":
        world.submit(f"high-{name}", name, 8, priority=1)
    world.delete(PAUSE)
    assert world.evicted == ["low-a", "low-b"]
    assert world.why("high-c").endswith(
        "at most 16 GPUs may be evicted a minute; it tries again at 1970-01-01T00:01:10Z"
    )
    copy = Engine.of(world.engine.snapshot())
    assert not any(copy.decide() for _ in range(9))
    world.wait(59)
    assert len(world.evicted) == 2
    world.wait(5)
    assert len(world.evicted) == 4
    world.delete(limits())
    assert len(world.evicted) == 5


def test_a_preemption_larger_than_the_cap_is_not_starved_and_is_paid_for():
    world = one_queue(100)
    world.queue("big", 32, preemption=OWN)
    world.apply(limits(evictedGPUsPerMinute=8))
    world.submit("wide-victim", "big", pods(4, 8))
    for index in range(25):
        world.submit(f"low{index}", "q", 4)
    world.submit("small0", "q", 4, priority=1)
    world.submit("wide", "big", pods(4, 8), priority=1)
    for index in range(1, 6):
        world.submit(f"small{index}", "q", 4, priority=1)
        world.wait(10)
    assert len(world.evicted) == 1
    world.wait(4)
    assert world.evicted[1:] == ["wide-victim"]
    world.wait(235)
    assert len(world.evicted) == 2
    world.wait(10)
    assert len(world.evicted) == 4


def test_a_restart_does_not_renew_the_cap():
    world = one_queue(8)
    world.apply(limits(evictedGPUsPerMinute=8))
    world.engine.recall(world.engine.memory())
    world.submit("low", "q", 8)
    assert world.submit("high", "q", 8, priority=1) == {"low"}
    world.wait(58)
    assert set(world.running) == {"high"}


def test_a_class_counts_only_in_the_namespaces_that_may_use_it():
    world = one_queue(8)
    world.submit("running", "q", 8, priority=5)
    world.apply(limits(priorityClasses=[{"name": "critical", "namespaces": ["ops"]}]))
    assert world.submit("job", "q", 8, priority=100, priority_class="critical") == {"running"}
    assert world.apply(limits(priorityClasses=[{"name": "critical", "namespaces": ["ops", "ns"]}])) == {"job"}
    assert world.apply(limits("stricter", priorityClasses=[{"name": "critical"}])) == {"running"}
