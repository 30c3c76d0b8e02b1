import pytest

from tests.engine.world import World, manifest, node, pods, quota


@pytest.fixture
def world():
    world = World()
    world.fleet(node("n1"), node("n2", rack="r2"))
    world.queue("q", 16)
    return world


@pytest.mark.parametrize(
    ("pod_sets", "sentence"),
    [
        ([pods(3, 8)], "Needs 24 GPUs of flavor gpu, but its queue can never have more than 16"),
        ([pods(1, 1, requests={"memory": 1})], "ClusterQueue q has no quota for memory; add it to coveredResources"),
        ([pods(1, 1, required="row")], "No flavor suits pod set main: gpu has no level row (its levels are block,"),
        ([pods(1, 1, selector={"pool": "tpu"})], "gpu has labels that the pods' node selector or affinity rules out"),
        ([pods(1, 1, selector={"disk": "ssd"})], "None of the 2 nodes of flavor gpu accepts its pods"),
        ([pods(2, 8, required="rack")], "room for 1 of them in one rack, and it would not fit even if every other"),
        ([pods(2, 5), pods(1, 5, "more")], "Each pod set fits alone, but not all of them together on the nodes of gpu"),
    ],
)
def test_a_job_that_can_never_start_says_why(world, pod_sets, sentence):
    world.submit("job", "q", *pod_sets)
    assert sentence in world.why("job")


def test_scattered_gpus(world):
    for key in ("a", "b", "c"):
        world.submit(key, "q", 4)
    world.finish("a")
    world.submit("job", "q", 8)
    assert world.why("job") == "Needs 8 GPUs on one node; flavor gpu has 8 free, but at most 4 together"


def test_full_nodes_are_not_called_scattered(world):
    world.queue("q", 24)
    world.submit("busy", "q", pods(2, 8))
    world.submit("job", "q", 8)
    assert world.why("job") == "Needs 8 GPUs on one node; flavor gpu has 0 free"


def test_each_flavor_has_its_cause(world):
    world.fleet(flavors=("gpu", "spot"))
    world.queue("q", quota(spot=2, gpu=8))
    world.submit("first", "q", 6)
    world.submit("job", "q", 4)
    assert world.why("job").startswith(
        "Needs 4 GPUs of flavor gpu; quota is free for 2. Needs 4 GPUs of flavor spot, but"
    )


def test_strict_heads_hold_back_their_own_queue_and_borrowers(world):
    world.queue("q", 8, cohortName="pool", queueingStrategy="StrictFIFO")
    world.queue("other", 0, cohortName="pool")
    for key, queue, gpus in (("first", "q", 4), ("head", "q", 8), ("behind", "q", 1), ("borrower", "other", 1)):
        world.submit(key, queue, gpus)
    assert "StrictFIFO and a workload ahead of it" in world.why("behind")
    assert "kept for the blocked first workload of another queue" in world.why("borrower")


@pytest.mark.parametrize(
    ("change", "sentence"),
    [
        ({"stopPolicy": "Hold"}, "ClusterQueue q is inactive: its stopPolicy holds it"),
        ({"resourceGroups": quota(typo=1)}, "ResourceFlavor typo does not exist"),
        ({"cohortName": "snake"}, "the parents of cohort snake form a cycle"),
        ({"admissionChecksStrategy": {"admissionChecks": [{"name": "c"}]}}, "AdmissionCheck c does not exist"),
        ({"namespaceSelector": None}, "does not match namespace ns"),
    ],
)
def test_a_queue_that_admits_nothing_says_why_and_recovers(world, change, sentence):
    world.apply(manifest("Cohort", "snake", parentName="tail"), manifest("Cohort", "tail", parentName="snake"))
    world.queue("q", 16, **change)
    world.submit("job", "q", 1)
    assert sentence in world.why("job")
    assert world.queue("q", 16) == {"job"}


def test_missing_queues_and_deactivation(world):
    world.submit("job", "typo", 1)
    assert world.why("job").startswith("LocalQueue typo does not exist in namespace ns")
    world.apply(manifest("LocalQueue", "typo", clusterQueue="absent"))
    assert world.why("job").startswith("ClusterQueue absent does not exist")
    assert world.edit("job", queue="q") == {"job"}
    assert world.edit("job", active=False) == set()
    assert world.why("job") == "The workload is deactivated; set spec.active to true to queue it again"


def test_a_flavor_without_nodes():
    world = World()
    world.fleet()
    world.queue("q", 16)
    world.submit("job", "q", 1)
    assert world.why("job") == "No node has the labels of flavor gpu and of its topology"


def test_room_that_is_held_for_another_job(world):
    world.apply(manifest("Policy", "p", backfill={"enabled": False}))
    world.submit("first", "q", 8)
    world.submit("critical", "q", pods(2, 8), priority=100)
    world.submit("job", "q", 1)
    assert world.why("job") == (
        "It would fit, but the free room is held for a job that has a higher priority, is urgent or has waited long"
    )


def test_a_reason_is_reported_once_for_each_kind(world):
    world.submit("a", "q", pods(2, 5))
    world.submit("b", "q", pods(2, 3))
    world.submit("job", "q", 4)
    assert world.engine.take_reason_changes() == ["job"]
    world.queue("q", 17)
    assert world.engine.take_reason_changes() == []
    world.finish("b")
    assert world.engine.take_reason_changes() == ["job"]
    assert world.engine.reason("job").kind == "NoRoom"
