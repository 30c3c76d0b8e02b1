"""Kinds of fault that other schedulers have had, each with the outcome that is right. Amounts are GPUs."""

from itertools import permutations

import pytest

from tests.engine.world import FAIR, GPU, HOST, World, manifest, model, node, pods, quota
from vez.api.quantity import from_float
from vez.api.times import format_time

OWN = {"withinClusterQueue": "LowerPriority"}
RECLAIM = {"reclaimWithinCohort": "Any"}
BY_USAGE = {"admissionMode": "UsageBasedAdmissionFairSharing"}
DAY = 86400


def cohort(world, preemption=(), **quotas):
    world.flavors("gpu")
    for name, gpus in quotas.items():
        world.queue(name, gpus, cohortName="pool", preemption=dict(preemption))
    return world


def test_usage_still_counts_after_its_resource_is_removed_from_the_queue():
    world = cohort(World(), a=4, b=4)
    world.submit("a1", "a", 8)
    world.submit("b1", "b", 4)
    assert world.queue("a", [], cohortName="pool") == {"a1"}
    assert world.finish("a1") == {"b1"}


def test_room_is_kept_while_victims_leave_at_different_speeds():
    world = cohort(World(FAIR, prompt=False), RECLAIM, a=8, b=0, c=0)
    world.submit("b1", "b", 4)
    world.submit("c1", "c", 4)
    world.submit("a1", "a", 8)
    world.wait(5)
    assert world.stop("b1") == set()
    assert world.why("a1") == "Room is kept for it, once 1 evicted workload stopped"
    world.wait(55)
    assert world.stop("c1") == {"a1"}
    assert sorted(world.evicted) == ["b1", "c1"]


def test_an_unplaceable_head_does_not_displace_the_preemptor():
    world = cohort(World(FAIR), RECLAIM, p=0, q=0, idle=16)
    for index in range(4):
        world.submit(f"p{index}", "p", 4)
    world.submit("q1", "q", 12)
    assert world.submit("q2", "q", 6) == {"p0", "p1", "q2"}
    assert len(world.evictions) == 2


def test_a_victim_does_not_go_first_because_it_was_evicted():
    world = cohort(World(FAIR), RECLAIM, q1=6, q2=10)
    world.submit("borrower", "q1", 8)
    world.submit("small", "q2", 2)
    assert world.submit("large", "q2", 8) == {"small", "large"}
    assert world.evicted == ["borrower"]


def test_no_more_are_evicted_than_needed():
    world = cohort(World(), OWN | RECLAIM, a=8, b=16)
    for index in range(24):
        world.submit(f"low{index}", "a", 1)
    assert "high" in world.submit("high", "a", 8, priority=1)
    assert len(world.evictions) == 8


def test_a_job_deep_in_the_queue_is_reached_whatever_the_churn():
    world = World()
    world.flavors("gpu")
    cpu = {"coveredResources": ["cpu"], "flavors": [{"name": "cpu", "resources": [{"name": "cpu", "nominalQuota": 8}]}]}
    world.flavors("cpu")
    world.queue("a", [*quota(gpu=1), cpu])
    world.submit("gpu0", "a", 1)
    spec = world.specs["gpu0"]
    for index in range(1, 5000):
        world.engine.submit(type(spec)(f"gpu{index}", "ns", "a", spec.pod_sets, created=2))
    world.engine.submit(type(spec)("cpu", "ns", "a", (pods(1, 0, requests={"cpu": 1000}),), created=3))
    started = []
    for index in range(3):
        started += [decision.key for decision in world.engine.decide()]
        world.engine.remove(f"gpu{index}", finished=True)
    assert "cpu" in started


def test_the_preemptor_turns_elsewhere_when_a_victim_will_not_stop():
    world = cohort(World(prompt=False), OWN, a=16)
    world.submit("v2", "a", 8)
    world.submit("v1", "a", 8)
    world.submit("high", "a", 8, priority=1)
    world.engine.give_up_on("v1")
    world.settle()
    assert world.evicted == ["v1", "v2"]
    assert world.stop("v2") == {"high"}
    assert world.engine.cluster_queue_status("a").usage == {("gpu", GPU): 16}


def test_the_end_of_an_unmanaged_pod_wakes_the_queue():
    world = World()
    world.fleet(node("n1"))
    world.queue("a", 8)
    world.engine.set_pod("agent", "n1", ((GPU, 2),), None)
    assert world.submit("job", "a", 8) == set()
    world.engine.remove_pod("agent")
    assert world.settle() == {"job"}


@pytest.mark.parametrize(
    "edit",
    [
        {"nodeLabels": {"pool": "gpu"}, "tolerations": [{"key": "spot", "operator": "Exists"}]},
        {"nodeLabels": {"pool": "other"}},
    ],
)
def test_an_edit_to_a_flavor_wakes_the_queue(edit):
    world = World()
    world.fleet(node("n1", taints=[{"key": "spot", "effect": "NoSchedule"}]), node("n2", pool="other"))
    world.queue("a", 8)
    assert world.submit("job", "a", 8) == set()
    assert world.apply(manifest("ResourceFlavor", "gpu", topologyName="dc", **edit)) == {"job"}


@pytest.mark.parametrize("owner_first", [True, False])
def test_borrowing_one_flavor_leaves_the_guarantee_on_another(owner_first):
    world = World(FAIR)
    world.flavors("h", "l")
    world.apply(manifest("Cohort", "pool", resourceGroups=quota(l=40)))
    for name in "ab":
        world.queue(name, quota(h=8, l=0), cohortName="pool", preemption=RECLAIM)
    for key, flavor, gpus in (("a-h", "h", 6), ("a-l", "l", 32), ("b-h", "h", 8)):
        world.submit(key, key[0], pods(1, gpus, selector={"pool": flavor}))
    for queue in "ab" if owner_first else "ba":
        world.submit(f"{queue}-last", queue, pods(1, 2, selector={"pool": "h"}))
    assert world.running.keys() == {"a-h", "a-l", "b-h", "a-last"}


def test_small_usage_adds_up_and_survives_a_restart():
    settings = {"admissionFairSharing": {"usageHalfLifeTime": 7 * DAY, "usageSamplingInterval": 60}}
    before = World(settings)
    before.flavors("gpu")
    before.queue("x", 8, admissionScope=BY_USAGE)
    before.submit("long", "x", 8)
    for minute in range(7 * 24 * 60):
        before.engine.advance(60.0 * (minute + 1))
    status = before.engine.local_queue_status("ns", "x")
    assert status.consumed[GPU] == pytest.approx(4.0, abs=0.01)

    world = World(settings)
    world.flavors("gpu")
    record = {"consumedResources": {GPU: from_float(status.consumed[GPU])}, "lastUpdate": format_time(0)}
    world.apply(
        manifest("LocalQueue", "x", clusterQueue="x")
        | {"status": {"fairSharing": {"admissionFairSharingStatus": record}}}
    )
    world.queue("x", 0, admissionScope=BY_USAGE)
    world.apply(manifest("LocalQueue", "y", clusterQueue="x"))
    world.submit("x1", "x", 8)
    world.submit("y1", "y", 8)
    assert world.queue("x", 8, admissionScope=BY_USAGE) == {"y1"}
    assert world.engine.local_queue_status("ns", "x").consumed[GPU] == pytest.approx(status.consumed[GPU], abs=1e-9)


def test_a_booking_stays_with_its_pod_while_the_node_is_not_ready():
    world = World()
    world.fleet(node("n1"), node("n2"))
    world.queue("a", 16)
    world.submit("first", "a", 8)
    world.apply(node("n1", ready=False))
    world.wait(45)
    world.apply(node("n1"))
    world.submit("second", "a", 8)
    assert (world.nodes("first"), world.nodes("second")) == ({"n1": 1}, {"n2": 1})


def test_full_nodes_look_full_in_every_loading_order():
    before = World()
    before.fleet(node("n1"), node("n2"))
    before.queue("a", 32)
    for key in ("one", "two", "three"):
        before.submit(key, "a", 8)

    def objects(*manifests):
        return lambda engine: [engine.apply(model(each)) for each in manifests]

    loads = [
        objects(node("n1"), node("n2")),
        objects(
            manifest("Topology", "dc", levels=[{"nodeLabel": HOST}]),
            manifest("ResourceFlavor", "gpu", topologyName="dc"),
        ),
        objects(manifest("ClusterQueue", "a", namespaceSelector={}, resourceGroups=quota(gpu=32))),
        objects(manifest("LocalQueue", "a", clusterQueue="a")),
        lambda engine: [engine.restore(before.specs[key], admission, 0) for key, admission in before.running.items()],
        lambda engine: engine.submit(before.specs["three"]),
    ]
    for order in permutations(loads):
        world = World()
        for load in order:
            load(world.engine)
        assert world.settle() == set()
        assert world.finish("one") == {"three"}


def test_a_claim_is_rebuilt_after_a_restart():
    before = cohort(World(prompt=False), RECLAIM, a=8, b=0)
    before.submit("fast", "b", 4)
    before.submit("slow", "b", 4)
    before.submit("owner", "a", 8)
    before.stop("fast")

    world = cohort(World(prompt=False), RECLAIM, a=8, b=0)
    world.engine.submit(before.specs["fast"])
    world.engine.restore(before.specs["slow"], before.leaving["slow"], 0, evicted=True, preemptor="owner")
    world.engine.submit(before.specs["owner"])
    assert world.settle() == set()
    world.engine.release("slow")
    assert world.settle() == {"owner"}
    assert world.evictions == []


def test_a_deleted_queue_lends_nothing():
    world = cohort(World(), a=4, b=4)
    world.engine.delete(model(manifest("ClusterQueue", "b")))
    assert world.submit("job", "a", 8) == set()


def test_a_cohorts_own_quota_adds_to_that_of_its_queues():
    world = cohort(World(), a=4, b=4)
    world.apply(manifest("Cohort", "pool", resourceGroups=quota(gpu=2)))
    assert world.submit("job", "a", 10) == {"job"}


def test_a_huge_request_is_not_charged_as_nothing():
    world = cohort(World(), a=8)
    assert world.submit("huge", "a", pods(2**31 - 1, 2**63 - 1)) == set()
    assert world.engine.reason("huge").kind == "ExceedsQuota"
    assert world.submit("small", "a", 8) == {"small"}


def test_a_nodes_limit_on_pods_counts():
    world = World()
    world.fleet(node("n1", allocatable={"pods": 2}))
    world.queue("a", 8)
    assert world.submit("three", "a", pods(3, 1)) == set()
    assert world.submit("two", "a", pods(2, 1)) == {"two"}


def test_a_weight_of_zero_goes_last():
    world = cohort(World(FAIR), owner=4, light=0)
    world.queue("weightless", 0, cohortName="pool", fairSharing={"weight": 0})
    world.submit("filler", "owner", 4)
    world.submit("first", "weightless", 3)
    world.submit("second", "light", 4)
    assert world.finish("filler") == {"second"}


def test_a_flavor_without_nodes_does_not_hide_one_where_preemption_helps():
    world = World()
    world.fleet(node("n1"), flavors=("gpu", "empty"))
    world.queue("a", quota(gpu=8, empty=8), preemption=OWN)
    world.submit("low", "a", 8)
    assert world.submit("high", "a", 8, priority=1) == {"high"}


def test_nodes_freed_through_another_flavor_and_queue_wake_the_line():
    world = World()
    world.fleet(node("n1"))
    world.apply(manifest("ResourceFlavor", "alias", nodeLabels={"block": "b1"}, topologyName="dc"))
    world.queue("a", 8)
    world.queue("b", quota(alias=8))
    world.submit("first", "a", 8)
    assert world.submit("second", "b", 8) == {"first"}
    assert world.finish("first") == {"second"}


def test_quota_freed_by_a_job_whose_local_queue_is_gone_wakes_the_line():
    world = cohort(World(), a=8)
    world.apply(manifest("LocalQueue", "other", clusterQueue="a"))
    world.submit("first", "other", 8)
    world.submit("second", "a", 8)
    world.engine.delete(model(manifest("LocalQueue", "other")))
    assert world.finish("first") == {"second"}


def test_jobs_evicted_together_free_their_room_together():
    world = cohort(World(prompt=False), a=0, b=8)
    for key, queue, gpus, priority in (
        ("b1", "b", 4, 0),
        ("b2", "b", 4, 0),
        ("large", "a", 8, 1),
        ("small", "a", 4, 0),
    ):
        world.submit(key, queue, gpus, priority=priority)
    world.queue("b", 8, cohortName="pool", stopPolicy="HoldAndDrain")
    world.queue("unrelated", 1)
    assert world.stop("b1") == set()
    assert world.stop("b2") == {"large"}


def test_in_a_crowd_freed_room_goes_to_its_owner_and_then_by_priority():
    world = World()
    world.fleet(node("n1"), node("n2"))
    for index in range(40):
        world.queue(f"q{index}", 8 if index < 2 else 0, cohortName="pool")
    for key in ("first", "second"):
        world.submit(key, "q39", 8)
    for index in range(2, 39):
        world.submit(f"borrower{index}", f"q{index}", 8, priority=100 - abs(index - 20))
    world.submit("owner", "q0", 8)
    assert world.finish("first") == {"second", "owner"}
    assert world.finish("second") == {"owner", "borrower20"}
