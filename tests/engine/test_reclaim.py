"""Quota is a guarantee: a Policy may choose an owner's victims, and never keeps it from its own quota."""

import pytest
from msgspec.structs import replace

from tests.engine.world import BY_USAGE, CLASSIC, FAIR, GPU, World, boost, manifest, node, pods, quota
from vez.engine import Engine
from vez.engine.types.spec import Timing
from vez.engine.types.traits import Refusals
from vez.simulation import forecast

HOUR = 3600
WEEK = Timing(declared=168 * HOUR)
RECLAIMS = {"reclaimWithinCohort": "Any", "withinClusterQueue": "LowerPriority"}
either_sharing = pytest.mark.parametrize("settings", [CLASSIC, FAIR], ids=["classic", "fair"])


def cohort(nodes, settings=CLASSIC, policy=(), prompt=True, **quotas):
    """Nodes of 8 GPUs, two to a rack, and queues that lend to each other."""
    world = World(settings, prompt)
    world.fleet(*(node(f"n{index}", rack=f"r{index // 2}") for index in range(nodes)))
    for name, gpus in quotas.items():
        world.queue(name, gpus, cohortName="all", preemption=RECLAIMS)
    world.apply(manifest("Policy", "p", **dict(policy)))
    return world


def on(host, gpus):
    return pods(1, gpus, selector={"kubernetes.io/hostname": host})


@either_sharing
@pytest.mark.parametrize("preemption", [{}, {"costOfWaiting": 0, "maxDelay": "99h"}, {"maxEvictions": 0}])
def test_an_owner_evicts_an_old_borrower_at_once(settings, preemption):
    world = cohort(1, settings, {"preemption": preemption}, owner=8, guest=0)
    world.submit("borrower", "guest", 8, timing=WEEK)
    world.wait(24 * HOUR)
    assert world.submit("mine", "owner", 1) == {"mine"}


def test_an_owner_waits_for_min_run_time_and_is_told_and_forecast_so():
    world = cohort(1, owner=8, guest=0)
    world.submit("borrower", "guest", 8, timing=WEEK)
    world.submit("mine", "owner", 8, timing=Timing(declared=HOUR))
    assert world.why("mine").endswith("its victims have only just started; it does so by 1970-01-01T00:01:01Z")
    assert forecast.forecast(world.engine.snapshot())["mine"].start == (61, 61, 61)
    world.wait(58)
    assert set(world.running) == {"borrower"}
    world.wait(1)
    assert set(world.running) == {"mine"}


def test_a_stream_of_young_borrowers_keeps_an_owner_out_for_one_min_run_time():
    world = cohort(1, owner=8, guest=0)
    world.submit("short0", "guest", 4)
    world.submit("mine", "owner", 8)
    for index in range(1, 3):
        world.submit(f"short{index}", "guest", 4)
        world.finish(f"short{index - 1}")
        world.wait(30)
    assert set(world.running) == {"mine"}


def test_cost_still_chooses_among_the_borrowers():
    world = cohort(3, owner=24, guest=0)
    for key, checkpoint in (("old", None), ("saves", 60), ("newer", None)):
        world.submit(key, "guest", 8, timing=Timing(checkpoint=checkpoint))
        world.wait(HOUR)
    world.submit("mine", "owner", 8)
    assert world.evicted == ["saves"]


@either_sharing
def test_a_cohort_takes_back_its_quota_for_a_queue_that_has_none(settings):
    world = cohort(1, settings, guest=0)
    world.apply(manifest("Cohort", "research", parentName="all", resourceGroups=quota(gpu=8)))
    world.queue("team", 0, cohortName="research", preemption=RECLAIMS)
    world.submit("borrower", "guest", 8, timing=WEEK)
    world.wait(24 * HOUR)
    assert world.submit("mine", "team", 8) == {"mine"}


def test_a_hold_outside_a_cohort_does_not_keep_the_cohorts_quota():
    world = cohort(2, guest=8)
    world.apply(manifest("Cohort", "research", parentName="all", resourceGroups=quota(gpu=8)))
    world.queue("team", 0, cohortName="research")
    world.submit("busy", "guest", 8, timing=Timing(2.1 * HOUR))
    world.submit("large", "guest", pods(2, 8))
    world.wait(2 * HOUR)
    assert world.engine.reason("large").kind == "Held"
    assert "mine" in world.submit("mine", "team", 8)


@either_sharing
@pytest.mark.parametrize("wish", [pods(1, 8), pods(2, 8, required="rack")], ids=["node", "rack"])
def test_the_cheapest_victims_do_not_use_up_a_loan_without_clearing_a_node(settings, wish):
    nodes = 2 * wish.count
    world = cohort(nodes, settings, owner=4 * nodes, guest=4 * nodes)
    for age in ("old", "new"):
        for index in range(nodes):
            world.submit(f"{age}{index}", "guest", on(f"n{index}", 4))
        world.wait(HOUR)
    assert "mine" in world.submit("mine", "owner", wish)
    assert len(world.evicted) == nodes


def test_a_loan_is_not_used_up_on_a_node_that_has_refused_the_owner():
    world = cohort(2, owner=8, guest=8)
    for host in ("n1", "n0"):
        world.submit(host, "guest", on(host, 8))
        world.wait(HOUR)
    refusals = Refusals((("main", (("kubernetes.io/hostname", "n0"),)),), until=world.now + HOUR)
    assert world.submit("mine", "owner", 8, refusals=refusals) == {"n0", "mine"}


def test_a_hold_that_waits_for_its_own_queues_quota_keeps_no_nodes_from_an_owner():
    world = cohort(3, other=16, owner=8)
    for hours in (1, 2):
        world.submit(f"busy{hours}", "other", 8, timing=Timing(hours * HOUR))
    world.queue("other", quota(gpu={"nominalQuota": 16, "borrowingLimit": 0}), cohortName="all")
    world.submit("critical", "other", pods(2, 8), priority=100)
    assert "n2" in world.engine.memory().holds[0].nodes
    assert "mine" in world.submit("mine", "owner", 8)


def test_a_hold_of_an_owner_that_only_lacks_nodes_stands():
    world = cohort(2, owner=8, other=8)
    for host in ("n0", "n1"):
        world.submit(host, "other", on(host, 2), timing=Timing(declared=HOUR * (1 + int(host[1]))))
    world.submit("large", "owner", 8, priority=100)
    assert "pinned" not in world.submit("pinned", "other", on("n0", 2))
    assert "large" in world.finish("n0")


def test_a_queues_own_hold_for_a_job_that_would_borrow_protects_no_borrower():
    world = cohort(2, owner=8, guest=8)
    for key in ("one", "two"):
        world.submit(key, "guest", 8, timing=WEEK)
    world.submit("large", "owner", pods(2, 8))
    world.wait(2 * HOUR)
    assert world.engine.reason("large").kind == "Held"
    assert "mine" in world.submit("mine", "owner", 8)


def test_a_new_hold_does_not_take_the_room_that_an_owner_made():
    world = cohort(2, prompt=False, owner=16, guest=0)
    world.submit("busy", "owner", 8, priority=100, timing=WEEK)
    world.submit("borrower", "guest", 8, timing=WEEK)
    world.wait(HOUR)
    world.submit("mine", "owner", 8)
    world.submit("critical", "owner", pods(2, 8), priority=100)
    assert "mine" in world.stop("borrower")


def test_the_blocked_head_of_another_queue_does_not_keep_an_owner_from_reclaiming():
    world = cohort(2, owner=8, guest=0)
    world.queue("strict", 8, cohortName="all", queueingStrategy="StrictFIFO")
    for key in ("one", "two"):
        world.submit(key, "guest", 8)
    world.wait(HOUR)
    world.submit("head", "strict", 8)
    assert "mine" in world.submit("mine", "owner", 8)


def test_costly_victims_in_its_own_queue_do_not_delay_an_owner_with_another_flavor_to_reclaim():
    world = World()
    world.flavors("gpu", "spot")
    fungibility = {"whenCanPreempt": "MayStopSearch"}
    world.queue("owner", quota(gpu=8, spot=8), cohortName="all", preemption=RECLAIMS, flavorFungibility=fungibility)
    world.queue("guest", quota(spot=0), cohortName="all")
    world.apply(manifest("Policy", "p"))
    world.submit("low", "owner", 8)
    world.submit("borrower", "guest", 8)
    world.wait(24 * HOUR)
    assert world.submit("mine", "owner", 8, priority=1) == {"low", "mine"}


@pytest.mark.parametrize(("queue", "priority"), [("guest", 0), ("owner", -1)], ids=["borrower", "lower-priority"])
def test_a_job_that_was_held_and_released_evicts_its_former_victim_again(queue, priority):
    world = cohort(1, owner=8, guest=0)
    world.submit("victim", queue, 8, priority=priority)
    world.wait(60)
    assert world.submit("mine", "owner", 8) == {"mine"}
    assert world.edit("mine", active=False) == {"victim"}
    world.wait(60)
    assert world.edit("mine", active=True) == {"mine"}


def test_an_owner_goes_first_under_the_cap_on_evictions():
    world = cohort(3, policy={"limits": {"evictedGPUsPerMinute": 8}}, owner=8, guest=16)
    for index in range(3):
        world.submit(f"low{index}", "guest", 8)
    world.wait(60)
    for key in ("high0", "high1"):
        world.submit(key, "guest", 8, priority=100)
    world.submit("mine", "owner", 8)
    world.wait(65)
    assert "mine" in world.running and "high1" not in world.running


def outranked(**preemption):
    """A job of high priority waits behind one that has a day's work to lose."""
    world = cohort(1, policy={"preemption": preemption}, q=8)
    world.submit("low", "q", 8, timing=WEEK)
    world.wait(24 * HOUR)
    world.submit("high", "q", 8, priority=100, timing=Timing(declared=HOUR))
    return world


@pytest.mark.parametrize(
    ("preemption", "delay"), [({}, HOUR), ({"maxDelay": "90s"}, 90), ({"maxEvictions": 0, "costOfWaiting": 1e6}, HOUR)]
)
def test_a_higher_priority_waits_for_max_delay_and_is_forecast_so(preemption, delay):
    world = outranked(**preemption)
    assert world.engine.reason("high").evicts_by == world.now + delay
    assert forecast.forecast(world.engine.snapshot())["high"].start.expected == world.now + delay
    world.wait(delay - 1)
    assert set(world.running) == {"low"}
    world.wait(1)
    assert set(world.running) == {"high"}


def test_neither_a_restart_nor_a_newer_job_ahead_starts_the_delay_again():
    world = outranked()
    world.wait(HOUR - 10)
    world.submit("quick", "q", 8, priority=100, timing=Timing(declared=1))
    world.engine = Engine.of(world.engine.snapshot())
    world.settle()
    world.wait(9)
    assert world.evicted == ["low"]


def test_a_boost_waits_for_nothing():
    world = outranked(minRunTime="48h", maxEvictions=0)
    assert world.apply(boost("high", world.now + HOUR)) == {"high"}


def test_past_usage_counts_the_pods_that_a_job_was_given_until_each_ends():
    world = World(BY_USAGE)
    world.flavors("gpu")
    world.queue("q", 8)
    world.apply(manifest("Policy", "p", order={"usageHalfLife": "1000000h"}))
    world.submit("sweep", "q", pods(16, 1, min_count=1))
    world.wait(12 * HOUR - 1)
    (part,) = world.running["sweep"].pod_sets
    world.reallocate("sweep", replace(world.running["sweep"], pod_sets=(replace(part, count=2, usage={GPU: 2}),)))
    world.wait(12 * HOUR)
    assert world.engine.memory().teams[0].gpu_hours == pytest.approx(12 * 8 + 12 * 2, rel=1e-3)
    pull = 1 - 0.5 ** (12 / 168)
    assert world.engine.local_queue_status("ns", "q").consumed[GPU] == pytest.approx(pull * (8 * (1 - pull) + 2))
