"""Pod affinity, spread, host ports and refusals, in the engine."""

import random
from collections import Counter
from itertools import permutations

import pytest
from msgspec.structs import replace

from tests.engine.pod_rules import apart, near, port, spread
from tests.engine.world import CLASSIC, FAIR, GPU, HOST, World, manifest, node, pods, quota
from vez.api import core
from vez.api.model import from_dict
from vez.engine import Engine
from vez.engine.types.spec import Admit, Move, NodeConstraints, Timing
from vez.engine.types.traits import Refusals
from vez.workloads.pods import pod_traits

A, B = {"app": "a"}, {"app": "b"}
EVICTS = {"withinClusterQueue": "LowerPriority"}


def traits(labels=(), spec=(), namespace="ns"):
    return pod_traits.traits(namespace, dict(labels), from_dict(dict(spec), core.PodSpec))


def fleet(*names, settings=CLASSIC, **options):
    """A node's letter is its rack."""
    world = World(settings, **options)
    world.fleet(*(node(name, rack=name[0]) for name in names))
    world.queue("q", 8 * len(names), preemption=EVICTS)
    return world


def run(world, key, pod_set, labels=(), spec=(), queue="q", **more):
    return world.submit(key, queue, pod_set, traits=(traits(labels, spec),), **more)


def outsider(world, key, name, *described, **options):
    world.engine.set_pod(key, name, (), None, traits=traits(*described, **options))
    return world.settle()


@pytest.mark.parametrize(
    ("pod_set", "spec", "expected"),
    [
        (pods(3, 1), {}, {"a1": 3}),
        (pods(3, 1), apart(A), {"a1": 1, "a2": 1, "b1": 1}),
        (pods(3, 1, required="rack"), apart(A), {"b1": 1, "b2": 1, "b3": 1}),
        (pods(2, 1), apart(A, "rack"), {"a1": 1, "b1": 1}),
        (pods(2, 1), apart(B), {"a1": 2}),
        (pods(4, 1, slices=[("rack", 2)]), apart(A), {"a1": 1, "a2": 1, "b1": 1, "b2": 1}),
        (pods(2, 1), port(80), {"a1": 1, "a2": 1}),
        (pods(2, 1), {"containers": [{"ports": [{"containerPort": 80}]}]}, {"a1": 2}),
        (pods(2, 1), {"containers": [{"ports": [{"containerPort": 80}]}], "hostNetwork": True}, {"a1": 1, "a2": 1}),
        (pods(3, 8), near(A, "rack"), {"b1": 1, "b2": 1, "b3": 1}),
        (pods(6, 1), spread(A, "rack"), {"a1": 3, "b1": 3}),
        (pods(6, 1), spread(A, "rack", maxSkew=2), {"a1": 2, "b1": 4}),
        (pods(6, 1), spread(A, "rack", whenUnsatisfiable="ScheduleAnyway"), {"a1": 6}),
        (pods(4, 1, selector={"rack": "a"}), spread(A), {"a1": 2, "a2": 2}),
        (pods(4, 1), spread(A, "rack", minDomains=2), {"a1": 1, "a2": 1, "b1": 1, "b2": 1}),
    ],
)
def test_a_gang_follows_its_own_rules(pod_set, spec, expected):
    world = fleet("a1", "a2", "b1", "b2", "b3")
    run(world, "job", pod_set, A, spec)
    assert world.nodes("job") == expected


@pytest.mark.parametrize(
    ("pod_set", "spec", "cause"),
    [
        (pods(3, 1), apart(A), "2 nodes by pod anti-affinity"),
        (pods(3, 1), port(80), "2 nodes by a host port"),
        (pods(1, 1), near(B), "2 nodes by pod affinity"),
        (pods(1, 1), spread(A, "zone"), "2 nodes by a topology spread"),
        (pods(3, 1), spread(A, minDomains=3), "2 nodes by a topology spread"),
        (pods(2, 1, selector={HOST: "a1"}), spread(A, nodeAffinityPolicy="Ignore"), "1 node by a topology spread"),
    ],
)
def test_nobody_is_evicted_for_a_gang_that_its_rules_keep_out(pod_set, spec, cause):
    world = fleet("a1", "a2")
    world.submit("low", "q", pods(2, 4))
    world.submit("lower", "q", pods(2, 2, selector={HOST: "a2"}))
    run(world, "job", pod_set, A, spec, priority=1)
    assert "job" not in world.running and not world.evicted
    world.finish("low")
    assert world.engine.reason("job").kind == "RuledOut" and cause in world.why("job")


def test_a_preemptor_evicts_all_that_it_shuns_and_they_stay_away():
    world = fleet("a1")
    for key in ("one", "two"):
        run(world, key, pods(1, 4), B)
    assert run(world, "urgent", pods(1, 4), A, apart(B), priority=1) == {"urgent"}
    assert world.engine.reason("one").kind == "RuledOut"
    assert world.finish("urgent") == {"one", "two"}


def test_a_preemptor_spares_the_pod_that_it_must_be_near():
    world = fleet("a1")
    run(world, "other", pods(1, 4))
    run(world, "needed", pods(1, 4), B)
    assert run(world, "large", pods(1, 8), A, near(B), priority=1) == {"other", "needed"}
    assert run(world, "urgent", pods(1, 4), A, near(B), priority=1) == {"needed", "urgent"}


def test_the_anti_affinity_of_a_pod_on_another_node_keeps_a_plain_job_out_of_its_rack():
    world = fleet("a1", "b1")
    world.apply(node("login", 0, rack="a", pool="cpu"))
    world.submit("blocker", "q", pods(2, 8))
    run(world, "job", pods(2, 8), A)
    outsider(world, "shy", "login", B, apart(A, "rack"))
    assert world.finish("blocker") == set()
    world.engine.remove_pod("shy")
    assert world.settle() == {"job"}


def test_jobs_that_no_rule_selects_share_a_class_and_have_no_filters():
    world = fleet("a1")
    outsider(world, "shy", "a1", B, apart(B))
    for index in range(3):
        run(world, f"job{index}", pods(1, 8), {"app": str(index)})
    [pending] = world.engine._context.pending.queues.values()
    [eq_class] = pending.classes.values()
    assert len(list(eq_class.workloads())) == 2 and eq_class.pod_sets[0].filters is None


def test_a_term_reaches_other_namespaces_only_where_it_says_so():
    world = fleet("a1")
    outsider(world, "foreign", "a1", B, namespace="other")
    assert "own" in run(world, "own", pods(1, 1), A, apart(B))
    assert "named" not in run(world, "named", pods(1, 1), A, apart(B, namespaces=["other"]))
    assert "labelled" not in run(world, "labelled", pods(1, 1), A, near(B, namespaceSelector={"matchLabels": A}))
    assert "labelled" in world.apply({"kind": "Namespace", "metadata": {"name": "other", "labels": A}})


@pytest.mark.parametrize(
    ("theirs", "ours", "fits"),
    [
        (port(80), port(80, hostIP="10.0.0.1"), False),
        (port(80, hostIP="0.0.0.0"), port(80, hostIP="10.0.0.1"), False),
        (port(80, hostIP="10.0.0.2"), port(80, hostIP="10.0.0.1"), True),
        (port(80, protocol="UDP"), port(80), True),
    ],
)
def test_ports_clash_by_number_protocol_and_address(theirs, ours, fits):
    world = fleet("a1")
    outsider(world, "agent", "a1", {}, theirs)
    assert bool(run(world, "job", pods(1, 1), A, ours)) == fits


def test_a_job_starts_when_the_one_that_it_must_be_near_does():
    world = fleet("a1", "b1")
    run(world, "follower", pods(1, 1), A, near(B))
    run(world, "followed", pods(1, 1, selector={"rack": "b"}), B)
    assert world.nodes("follower") == {"b1": 1}


@pytest.mark.parametrize("wish", [{}, {"required": "rack", "group": "g"}])
def test_a_pod_set_may_need_a_later_one_beside_it(wish):
    world = fleet("a1", "a2")
    world.submit("filler", "q", 4)
    both = (traits(A, near(B)), traits(B))
    world.submit("job", "q", pods(1, 1, "launcher", **wish), pods(2, 2, "workers", **wish), traits=both)
    assert world.nodes("job", 0).keys() <= world.nodes("job", 1).keys()


def test_the_heads_of_two_queues_do_not_take_one_node_in_the_same_cycle():
    world = fleet("a1", "a2")
    world.queue("r", 8)
    world.submit("blocker", "q", pods(2, 8))
    run(world, "shy", pods(1, 1), A, apart(B))
    run(world, "plain", pods(1, 1), B, queue="r")
    world.finish("blocker")
    assert world.nodes("shy") != world.nodes("plain")


def test_a_victims_pod_blocks_until_it_is_gone_though_there_is_room_beside_it():
    world = fleet("a1")
    run(world, "low", pods(1, 1), B, port(80))
    world.engine.set_pod("pod", "a1", ((GPU, 1),), "low", traits=traits(B, port(80)))
    assert run(world, "high", pods(1, 1), A, port(80), priority=1) == {"high"}
    assert world.engine.blocking_pods("high") == ["pod"]
    world.engine.remove_pod("pod")
    assert world.engine.blocking_pods("high") == []


def test_a_pod_that_arrives_later_displaces_a_booking_to_where_the_rules_allow():
    world = fleet("a1", "a2", "a3")
    run(world, "job", pods(2, 1), A, apart(A))
    assert world.engine.misplaced("job") is None
    outsider(world, "shy", "a1", B, apart(A))
    assert world.engine.misplaced("job") == "a1"
    world.replace_node("job", "a1")
    assert world.nodes("job") == {"a3": 1, "a2": 1}


def test_a_hold_keeps_only_nodes_that_the_jobs_pods_may_use():
    world = fleet("a1", "a2", "a3")
    world.apply(manifest("Policy", "p", holds={"minPriority": 0}))
    outsider(world, "agent", "a1", {}, port(80))
    for name, minutes in (("a1", 10), ("a2", 20), ("a3", 30)):
        world.submit(name, "q", pods(1, 8, selector={HOST: name}), timing=Timing(declared=60 * minutes))
    run(world, "job", pods(2, 4), A, port(80))
    assert [sorted(hold.nodes) for hold in world.engine.memory().holds] == [["a2", "a3"]]


def test_a_copy_of_the_engine_knows_the_rules():
    world = fleet("a1")
    outsider(world, "shy", "a1", B, apart(A))
    run(world, "job", pods(1, 1), A)
    copy = Engine.of(world.engine.snapshot())
    while copy.busy:
        assert not copy.decide()
    copy.remove_pod("shy")
    assert [each.key for _ in range(3) for each in copy.decide()] == ["job"]


def test_where_it_was_refused_is_tried_last_and_never_by_evicting():
    world = fleet("a1", "a2")
    world.submit("low", "q", 8)
    world.submit("high", "q", 8, priority=2)
    refusals = Refusals((("main", ((HOST, "a1"),)),), until=100, message="no volume")
    world.submit("job", "q", 8, priority=1, refusals=refusals)
    world.wait(7200)
    assert not world.evicted and "job" not in world.running
    world.finish("low")
    assert world.nodes("job") == {"a1": 1}


def test_a_refusal_closes_its_node_for_a_time():
    world = fleet("a1")
    world.submit("job", "q", 8, refusals=Refusals((("main", ()),), until=100, message="no volume"))
    assert world.engine.reason("job").kind == "RefusedByScheduler" and "no volume" in world.why("job")
    world.wait(100)
    assert "job" in world.running


def test_pods_that_select_each_others_nodes_swap_them():
    world = fleet("a1", "a2")
    world.submit("job", "q", pods(2, 8))
    moves = [Move("main", (rank,), NodeConstraints(((HOST, name),))) for rank, name in enumerate(("a2", "a1"))]
    assert world.engine.move_pods("job", moves[:1]) is None
    assert world.engine.move_pods("job", moves).pod_sets[0].domains == ((("a2",), 1), (("a1",), 1))
    world.settle()


def named(name, hostname, **more):
    made = node(name, **more)
    made["metadata"]["labels"][HOST] = hostname
    return made


def test_a_node_is_found_by_its_hostname_label():
    world = fleet()
    world.queue("q", 16)
    world.apply(named("one", "host"))
    world.submit("job", "q", 8)
    world.apply(named("one", "host", ready=False))
    assert (world.engine.misplaced("job", {"host"}), world.engine.misplaced("job", {"one"})) == ("one", None)


def test_a_booking_follows_its_hostname_to_a_node_of_another_name():
    world = fleet()
    world.queue("q", 16)
    world.apply(named("old", "host"))
    world.submit("job", "q", 8)
    world.delete(named("old", "host"))
    world.apply(named("new", "host"))
    assert world.submit("next", "q", 8) == {"job"} and world.engine.misplaced("job") is None
    world.apply(named("new", "renamed"))
    assert world.engine.misplaced("job", {"host"})


@pytest.mark.parametrize(
    ("slices", "expected"),
    [([("rack", 8)], {"a1": 6, "a2": 2, "b1": 2, "b2": 6}), ([("rack", 8), (HOST, 4)], {"a1": 4, "a2": 4, "b2": 8})],
)
def test_within_a_slices_rack_the_fullest_nodes_are_filled_first(slices, expected):
    world = World()
    world.fleet(*(node(name, gpus, rack=name[0]) for name, gpus in {"a1": 6, "a2": 8, "b1": 2, "b2": 8}.items()))
    world.queue("q", 40)
    world.submit("job", "q", pods(16, 1, required="block", slices=slices))
    assert world.nodes("job") == expected


def test_credits_from_a_transformation_need_no_topology():
    world = World(
        {"resources": {"transformations": [{"input": GPU, "strategy": "Retain", "outputs": {"credits": "1"}}]}}
    )
    world.fleet(node("n1"), node("n2"))
    world.flavors("budget")
    credits = {"name": "budget", "resources": [{"name": "credits", "nominalQuota": 8}]}
    world.queue("q", [*quota(gpu=16), {"coveredResources": ["credits"], "flavors": [credits]}], preemption=EVICTS)
    for key in ("one", "two", "three"):
        world.submit(key, "q", pods(1, 3, required=HOST), priority=1)
    assert world.running.keys() == {"one", "two"} and world.nodes("one") == {"n1": 1}
    assert world.edit("one", priority=0) == {"two", "three"}
    assert world.finish("two") == {"one", "three"}


class Audited(World):
    """Judges each admission by the rules as they are written, without the engine's means."""

    def __init__(self, dice):
        super().__init__(dice.choice([CLASSIC, FAIR]), prompt=dice.random() < 0.5)
        self.described, self.outsiders = {}, {}

    def pods_of(self, admissions):
        booked = ((key, admission.pod_sets[0].domains) for key, admission in admissions.items())
        return [(name, *self.described[key]) for key, domains in booked for (name,), n in domains for _ in range(n)]

    def obey(self, decision):
        if isinstance(decision, Admit):
            own = self.pods_of({decision.key: decision.admission})
            staying = [*self.pods_of(self.running), *self.outsiders.values()]
            assert any(self.allowed(order, staying, self.pods_of(self.leaving)) for order in set(permutations(own)))
        super().obey(decision)

    @staticmethod
    def allowed(order, staying, leaving):
        staying = list(staying)
        for pod in order:
            name, app, (rule, target, width) = pod
            for place, their_app, (their_rule, their_target, their_width) in staying + leaving:
                shuns = rule is apart and target == their_app and place[:width] == name[:width]
                shunned = their_rule is apart and their_target == app and place[:their_width] == name[:their_width]
                if shuns or shunned or (rule is their_rule is port and place == name):
                    return False
            counts = Counter(place[:width] for place, their_app, _ in staying if their_app == target)
            if rule is near and not (counts[name[:width]] or (app == target and not counts)):
                return False
            fewest = min(counts[each[:width]] for each in NODES)
            if rule is spread and counts[name[:width]] + (app == target) - fewest > 1:
                return False
            staying.append(pod)
        return True


NODES = ("a1", "a2", "b1", "b2", "c1")


@pytest.mark.parametrize("seed", range(12))
def test_no_random_event_breaks_a_rule_or_leaves_a_job_waiting_that_fits(seed):
    dice = random.Random(seed)
    world = Audited(dice)
    world.fleet(*(node(name, rack=name[0]) for name in NODES))
    for name in "qr":
        world.queue(name, 20, cohortName=dice.choice(["", "all"]), preemption=EVICTS | {"reclaimWithinCohort": "Any"})
    if seed % 2:
        world.apply(manifest("Policy", "p", holds={"firstAfter": "0s"}, preemption={"minRunTime": "0s"}))

    def describe():
        app, target, width = dice.choice("xyz"), dice.choice("xyz"), dice.choice([1, 2, 2])
        rule = dice.choice([None, None, None, apart, near, spread, port])
        spec = port(80) if rule is port else rule({"app": target}, ("rack", HOST)[width - 1]) if rule else {}
        return (app, (rule, target, width)), traits({"app": app}, spec)

    for step in range(80):
        key, action = f"k{step}", dice.random()
        if action < 0.45:
            world.described[key], own = describe()
            pod_set = pods(dice.randint(1, 4), dice.choice([1, 2, 4]), **dice.choice([{}, {"required": "rack"}]))
            more = {"priority": dice.randint(0, 2), "timing": Timing(declared=dice.choice([60, 600]))}
            world.submit(
                key, dice.choice("qr"), replace(pod_set, min_count=dice.choice([None, 1])), traits=(own,), **more
            )
        elif action < 0.75 and world.specs:
            world.finish(dice.choice(sorted(world.specs)))
        elif action < 0.85 and world.leaving:
            world.stop(dice.choice(sorted(world.leaving)))
        elif (name := dice.choice(NODES)) in world.outsiders:
            del world.outsiders[name]
            world.engine.remove_pod(name)
            world.settle()
        elif action > 0.93:
            described, own = describe()
            world.outsiders[name] = (name, *described)
            world.engine.set_pod(name, name, (), None, traits=own)
            world.settle()
    assert world.running or world.evictions
