"""The engine's work on hard loads. It is counted in function calls, which unlike time are the same in every run."""

import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.growth import LOADS, Load, Scene
from tests.engine.world import FAIR, HOST, World, model, node, pods, quota
from vez.api.core import NodeSelectorRequirement, NodeSelectorTerm, Toleration
from vez.engine.cache.domains import DomainTree, members
from vez.engine.cache.nodes import NodeCache
from vez.engine.types.spec import Evict, NodeConstraints


def calls(work):
    count = 0

    def counter(frame, event, argument):
        nonlocal count
        count += event == "call"

    sys.setprofile(counter)
    try:
        work()
    finally:
        sys.setprofile(None)
    return count


HARD = LOADS | {"past-usage": Load(topology=False, by_usage=True, within="LowerPriority")}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("load", "phase"),
    [
        ("fair-sharing", "restart"),
        ("selectors", "finish"),
        ("memory", "finish"),
        ("memory", "fill"),
        ("urgent", "urgent"),
        ("past-usage", "restart"),
    ],
)
def test_three_times_the_load_is_not_much_more_than_three_times_the_work(load, phase):
    def work(size):
        scene = Scene(HARD[load], size)
        if phase in ("finish", "urgent"):
            scene.restart()
        return calls(getattr(scene, phase))

    assert work(3) < 4.5 * work(1)


def test_a_crowded_cohort_resumes_its_searches_while_another_queue_goes_on():
    world = World(FAIR, prompt=False)
    world.flavors("gpu")
    for index in range(20):
        world.queue(f"owner{index}", 1, cohortName="pool", preemption={"reclaimWithinCohort": "Any"})
    world.queue("borrower", 0, cohortName="pool")
    world.queue("apart", 3)
    for index in range(20):
        world.submit(f"borrowed{index}", "borrower", 1)
    world.settle = set  # So that all of these are there for the first cycle.
    for index in range(20):
        world.submit(f"own{index}", f"owner{index}", 1)
    for index in range(3):
        world.submit(f"apart{index}", "apart", 1)

    cycles = [world.engine.decide() for _ in range(4)]

    assert [sum(isinstance(each, Evict) for each in cycle) for cycle in cycles] == [8, 4, 4, 4]
    assert [[each.key for each in cycle if not isinstance(each, Evict)] for cycle in cycles[:3]] == [
        [f"apart{index}"] for index in range(3)
    ]


@pytest.mark.parametrize("limit", [{"lendingLimit": 0}, {"borrowingLimit": 4}])
def test_a_job_in_a_crowded_cohort_starts_when_its_quota_is_freed_in_two_places(limit):
    world = World()
    world.flavors("gpu")
    for index in range(17):
        world.queue(f"idle{index}", 0, cohortName="pool")
    world.queue("ours", quota(gpu={"nominalQuota": 4} | limit), cohortName="pool")
    world.queue("theirs", 6, cohortName="pool")
    world.submit("own", "ours", 2)
    world.submit("stays", "theirs", 2)
    world.submit("other", "theirs", 4)
    world.submit("large", "ours", 8)
    world.finish("own")

    assert world.finish("other") == {"stays", "large"}


@pytest.mark.parametrize("idle_queues", [0, 17])
def test_a_job_clears_a_node_that_its_own_queue_shares_with_a_borrower(idle_queues):
    world = World()
    world.fleet(node("n0"), node("n1"))
    for index in range(idle_queues):
        world.queue(f"idle{index}", 0, cohortName="pool")
    rules = {"reclaimWithinCohort": "LowerPriority", "withinClusterQueue": "LowerPriority"}
    world.queue("ours", 32, cohortName="pool", preemption=rules)
    world.queue("theirs", 0, cohortName="pool")
    world.submit("own", "ours", pods(1, 4, selector={HOST: "n0"}))
    world.submit("shares", "theirs", pods(1, 4, selector={HOST: "n0"}))
    world.submit("important", "ours", pods(1, 4, selector={HOST: "n1"}), priority=100)
    world.submit("newest", "theirs", pods(1, 4, selector={HOST: "n1"}))

    assert world.submit("large", "ours", 8, priority=10) == {"large", "important", "newest"}


VALUES = st.sampled_from(["1", "2", "n0", "r1"])
KEYS = st.sampled_from(["rack", "size", "metadata.name"])
RULES = st.lists(
    st.builds(
        lambda key, operator, values: NodeSelectorRequirement(key=key, operator=operator, values=tuple(values)),
        KEYS,
        st.sampled_from(["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]),
        st.lists(VALUES, max_size=2),
    ),
    max_size=2,
).map(tuple)
TERMS = st.builds(lambda labels, fields: NodeSelectorTerm(match_expressions=labels, match_fields=fields), RULES, RULES)


@given(
    selector=st.dictionaries(KEYS, VALUES, max_size=1),
    affinity=st.lists(TERMS, max_size=2),
    tolerates=st.booleans(),
)
def test_the_index_of_labels_agrees_with_asking_each_node(selector, affinity, tolerates):
    cache = NodeCache()
    for index in range(12):
        taints = [{"key": "gpu", "effect": "NoSchedule"}] * (index % 5 == 4)
        manifest = node(f"n{index}", rack=f"r{index % 2}", ready=index != 7, taints=taints)
        manifest["metadata"]["labels"] |= {"size": str(index % 4)} if index % 3 else {}
        cache.update(f"n{index}", model(manifest))
    tree = DomainTree(("rack",), cache.by_name.values())
    tolerations = (Toleration(key="gpu", operator="Exists"),) * tolerates
    constraints = NodeConstraints(tuple(selector.items()), tuple(affinity), tolerations)

    expected = [leaf for leaf, each in enumerate(tree.nodes) if each.accepts(constraints)]
    assert list(members(tree.accepting(constraints))) == expected
