"""The Policy on a fleet of four nodes of 8 GPUs."""

import re
from itertools import count

import msgspec
import pytest
import yaml

from tests import ROOT
from tests.engine.world import World, manifest, model, node, pods
from vez.api import names
from vez.api.policy import PolicySpec
from vez.engine.types.spec import Timing

HOUR = 3600
EVICTS = {"withinClusterQueue": "LowerPriority"}


def fleet(preemption=(), queue=(), **policy):
    world = World()
    world.fleet(*(node(f"n{index}", rack=f"r{index // 2}") for index in range(4)))
    world.queue("q", 32, preemption=dict(preemption), **dict(queue))
    world.apply(manifest("Policy", "p", **policy))
    return world


def run(world, key, pod_set, hours=None, priority=0, queue="q", namespace="ns", submitter="", **timing):
    timing = Timing(declared=hours and hours * HOUR, **timing)
    return world.submit(key, queue, pod_set, priority=priority, namespace=namespace, submitter=submitter, timing=timing)


def held(world=None, **policy):
    """Three nodes are busy for 1, 2 and 9 hours, and a critical job waits for three nodes."""
    world = world or fleet(**policy)
    for hours in (1, 2, 9):
        run(world, f"busy{hours}", 8, hours)
    run(world, "critical", pods(3, 8), 1, priority=100)
    return world


def holds(world):
    return {record.key: sorted(record.nodes) for record in world.engine.memory().holds}


def teams(world, *names):
    world.apply(
        *(manifest("LocalQueue", "q", clusterQueue="q") | {"metadata": {"name": "q", "namespace": n}} for n in names)
    )


def test_a_hold_takes_the_nodes_that_free_soonest_and_starts_its_job():
    world = held()
    assert holds(world) == {"critical": ["n0", "n1", "n3"]}
    assert "Quota and 3 nodes are held for it" in world.why("critical")
    assert "long" not in run(world, "long", 8, 5)
    assert "only jobs that are expected to end by 1970-01-01T02:00:02Z" in world.why("long")
    world.finish("busy1")
    assert world.finish("busy2") == {"busy9", "critical"}
    assert (world.evictions, holds(world)) == ([], {})


def test_a_hold_keeps_quota_where_there_is_no_topology():
    world = World()
    world.flavors("gpu")
    world.queue("q", 32)
    world.apply(manifest("Policy", "p"))
    held(world)
    assert run(world, "long", 8, 5) == {"busy1", "busy2", "busy9"}
    assert "short" in run(world, "short", 8, 1)


def test_a_hold_stays_within_its_topology():
    world = fleet()
    for key, hours in (("a", 1), ("b", 9), ("c", 3), ("d", 2)):
        run(world, key, 8, hours)
    run(world, "critical", pods(2, 8, required="rack"), priority=100)
    assert holds(world) == {"critical": ["n2", "n3"]}
    run(world, "long", 8, 20)
    assert "long" in world.finish("a")


@pytest.mark.parametrize(("backfill", "expected"), [(True, {"short"}), (False, set())])
def test_a_short_job_passes_a_longer_one_into_held_room(backfill, expected):
    world = held(backfill={"enabled": backfill}, order={"enabled": False})
    run(world, "long", 8, 5)
    run(world, "unknown", 8)
    assert run(world, "short", 8, 1) - {"busy1", "busy2", "busy9"} == expected


@pytest.mark.parametrize(("minutes", "trusted"), [(30, True), (90, False)])
def test_a_prediction_is_trusted_less_than_a_declaration(minutes, trusted):
    world = fleet()
    run(world, "earlier", 8, submitter="regular")
    world.wait(minutes * 60)
    world.finish("earlier")
    held(world)
    assert "stranger" not in run(world, "stranger", 8, submitter="stranger")
    assert ("again" in run(world, "again", 8, submitter="regular")) == trusted


def test_a_jobs_name_tells_its_likes_apart():
    world = fleet()
    for name, hours in (("train-1", 9), ("eval-x7k2p", 1), ("train-2", 4)):
        world.submit(name, "q", 8, stem=names.stem(name))
        world.wait(hours * HOUR)
        world.finish(name)
    for name, hours in (("train-3", 6), ("eval-bq9zz", 1)):
        world.submit(name, "q", 8, stem=names.stem(name))
        assert world.engine.view.workload(name).estimate.likely == pytest.approx(hours * HOUR)


def test_while_an_older_job_overruns_nobody_is_evicted_and_the_held_nodes_are_used():
    world = held()
    world.wait(30 * HOUR)
    assert "short" in run(world, "short", 8, 0.1)
    assert world.evictions == []


def test_a_longer_declared_duration_of_a_job_from_before_the_hold_widens_the_window():
    world = held()
    assert "long" not in run(world, "long", 8, 5)
    world.edit("busy2", timing=Timing(6 * HOUR))
    world.wait(60)
    assert "long" in world.running
    world.finish("long")
    assert "longer" not in run(world, "longer", 8, 7)


def test_a_backfilled_job_cannot_widen_the_window():
    world = held()
    assert "backfill" in run(world, "backfill", 8, 1)
    world.finish("busy1")
    run(world, "long", 8, 5)
    world.edit("backfill", timing=Timing(8 * HOUR))
    world.wait(60)
    assert "long" not in world.running and "critical" in holds(world)


@pytest.mark.parametrize("edited", [Timing(HOUR), Timing(9 * HOUR), Timing(HOUR, deadline=99 * HOUR)])
def test_a_backfilled_job_that_overruns_is_the_first_victim(edited):
    world = fleet(EVICTS)
    run(world, "peer", pods(2, 8), 2, priority=100)
    run(world, "cheap", 8, 9, checkpoint=60)
    run(world, "critical", pods(3, 8), 1, priority=100)
    run(world, "backfill", 8, 1)
    world.edit("backfill", timing=edited)
    world.wait(3 * HOUR)
    assert "critical" in world.finish("peer")
    assert world.evicted == ["backfill"]


def test_nodes_close_only_once_that_leaves_little_enough_idle():
    """Until the second hour, one node would be idle for two hours and one for an hour. That is 24 GPU-hours."""
    world = held(holds={"maxIdle": "50m"})
    assert holds(world) == {}
    world.wait(0.6 * HOUR)
    assert "critical" in holds(world)


def test_a_hold_is_not_given_up_for_a_newcomer_once_it_has_cost_more_than_it_still_will():
    world = fleet(holds={"minPriority": 0})
    run(world, "busy", 8, 9)
    run(world, "wide", pods(4, 8), 50)
    world.wait(8 * HOUR)
    run(world, "quick", pods(4, 8), 0.1)
    assert world.finish("busy") == {"wide"}


def test_the_idle_time_of_a_hold_is_charged_to_its_team_while_another_waits():
    world = fleet()
    teams(world, "other")
    run(world, "long", pods(4, 8), 99, namespace="other", not_before=10)
    held(world)
    world.wait(HOUR)
    used = world.engine.view.gpu_hours()["p", "ns"]
    assert used == pytest.approx(3 * 8 + 8, rel=0.1)


def test_a_job_as_large_as_the_fleet_is_held_and_a_larger_one_is_not():
    world = fleet()
    run(world, "small", 8, 1)
    run(world, "impossible", pods(5, 8), priority=200)
    assert holds(world) == {}
    run(world, "whole", pods(4, 8), priority=100)
    assert holds(world) == {"whole": ["n0", "n1", "n2", "n3"]}


def test_no_hold_counts_on_a_service_ending():
    world = fleet()
    run(world, "service", 8, endless=True)
    assert "long" in run(world, "whole", pods(4, 8), priority=100) | run(world, "long", 8, 99)


def test_a_long_wait_earns_a_hold():
    world = fleet(holds={"after": "1h", "firstAfter": "9h"})
    run(world, "small", 8, 9)
    run(world, "large", pods(4, 8), 1)
    assert holds(world) == {}
    world.wait(HOUR)
    assert "large" in holds(world)


def test_the_first_in_line_gets_a_hold_once_its_wait_is_worth_the_idle_time():
    world = fleet()
    run(world, "small", 8, 9)
    run(world, "slow", pods(4, 8), 50)
    run(world, "quick", pods(4, 8), 0.1)
    world.wait(HOUR)
    assert holds(world) == {}
    world.wait(7 * HOUR)
    assert set(holds(world)) == {"quick"}
    assert "long" not in run(world, "long", 8, 20)
    assert world.finish("small") == {"quick"}


def test_within_a_week_of_a_high_priority_the_first_in_line_gets_no_hold():
    world = fleet()
    run(world, "critical", 8, 9, priority=100)
    run(world, "small", pods(4, 8), 999)
    world.finish("critical")
    world.wait(165 * HOUR)
    run(world, "quick", pods(4, 8), 0.1)
    world.wait(2 * HOUR)
    assert holds(world) == {}
    world.wait(2 * HOUR)
    assert "quick" in holds(world)


def test_a_backlog_of_short_wide_jobs_gets_a_hold_although_another_is_first_in_line():
    world = fleet()
    run(world, "a", pods(3, 8), 2)
    run(world, "b", 8, 1)
    world.wait(600)
    run(world, "first", pods(2, 8), 0.001)
    for index in range(20):
        run(world, f"wide{index}", pods(4, 8), 0.01)
    world.wait(HOUR / 2)
    assert set(holds(world)) == {"first", "wide0"}


@pytest.mark.parametrize("end", ["job", "policy", "switch"])
def test_a_hold_goes_with_its_job_or_its_policy(end):
    world = held()
    run(world, "long", 8, 5)
    if end == "job":
        world.finish("critical")
    elif end == "policy":
        world.engine.delete(model(manifest("Policy", "p")))
    else:
        world.apply(manifest("Policy", "p", holds={"enabled": False}))
    assert "long" in world.settle()
    assert world.evictions == []


def test_a_hold_does_not_keep_another_queue_from_its_guarantee():
    world = fleet()
    for name, gpus in (("q", 16), ("owner", 8), ("borrower", 0), ("lender", 8)):
        world.queue(name, gpus, cohortName="pool")
    held(world)
    assert "borrowing" not in run(world, "borrowing", 8, 5, queue="borrower")
    assert "own" in run(world, "own", 8, 5, queue="owner")


def test_a_policy_leaves_other_queues_and_strict_order_alone():
    for world in (fleet(clusterQueues=["other"]), fleet(queue={"queueingStrategy": "StrictFIFO"})):
        run(world, "filler", pods(4, 8))
        run(world, "large", pods(4, 8), 9)
        run(world, "tiny", 1, 0.1)
        assert world.finish("filler") == {"large"}


@pytest.mark.parametrize(("hours_waited", "first"), [(1, "small"), (100, "large")])
def test_less_work_goes_first_until_the_larger_job_has_aged(hours_waited, first):
    world = fleet(holds={"enabled": False})
    run(world, "filler", pods(4, 8))
    run(world, "large", pods(4, 8), 3)
    world.wait(hours_waited * HOUR)
    run(world, "small", pods(4, 8), 1)
    assert world.finish("filler") == {first}


def play(world, jobs, hours):
    """Keep two jobs of each team waiting, each for one node."""
    ends, serials = {}, count()
    teams(world, *jobs)
    while world.now < hours * HOUR:
        for team, (_, declared, queues) in jobs.items():
            while sum(spec.namespace == team and key not in world.running for key, spec in world.specs.items()) < 2:
                serial = next(serials)
                run(world, f"j{serial}", 8, declared, queue=queues[serial % len(queues)], namespace=team)
        ends = {key: ends.get(key, world.now + jobs[world.specs[key].namespace][0] * HOUR) for key in world.running}
        key = min(ends, key=ends.get)
        world.wait(max(0, ends[key] - world.now))
        world.finish(key)


@pytest.mark.slow
@pytest.mark.parametrize(
    "trick", [(0.25, 0.25, ["q"]), (1, 0.01, ["q"]), (1, 1, ["q", "q2"])], ids=["split", "understate", "queues"]
)
def test_no_trick_wins_a_larger_share(trick):
    world = fleet()
    world.apply(manifest("LocalQueue", "q2", clusterQueue="q") | {"metadata": {"name": "q2", "namespace": "sly"}})
    play(world, {"sly": trick, "honest": (1, 1, ["q"])}, hours=200)
    used = {team.name: team.gpu_hours for team in world.engine.memory().teams}
    assert used["honest"] > 1500
    assert used["sly"] < 1.15 * used["honest"]


def test_the_victim_is_the_one_that_loses_least():
    world = fleet(EVICTS)
    for key, checkpoint in (("a", None), ("checkpointed", 300), ("c", None), ("d", None)):
        run(world, key, 8, 99, checkpoint=checkpoint)
    world.wait(10 * HOUR)
    run(world, "critical", 8, priority=100)
    world.wait(300)
    assert world.evicted == ["checkpointed"]


def test_costly_victims_go_only_once_waiting_has_cost_as_much():
    world = fleet(EVICTS)
    run(world, "big", pods(1, 8), 40)
    run(world, "peer", pods(3, 8), 1, priority=100)
    world.wait(HOUR)
    world.finish("peer")
    run(world, "critical", pods(4, 8), priority=100)
    assert "evicting them would lose more than waiting" in world.why("critical")
    world.wait(HOUR / 2)
    assert world.evicted == []
    world.wait(HOUR / 2)
    assert world.evicted == ["big"]


def test_one_jobs_long_wait_does_not_let_newer_jobs_of_its_shape_evict():
    world = fleet(EVICTS)
    for index in range(4):
        run(world, f"old{index}", 8, 999)
    world.wait(100 * HOUR)
    run(world, "patient", 8, 9, priority=100)
    world.wait(HOUR - 60)
    for index in range(2):
        run(world, f"quick{index}", 8, 0.1, priority=100)
    world.wait(120)
    assert "patient" in world.running and len(world.evicted) == 1


def test_an_older_small_victim_is_taken_where_a_large_one_would_lose_more():
    world = fleet(EVICTS)
    run(world, "small", 8, 99)
    world.wait(HOUR)
    run(world, "large", pods(3, 8), 99)
    world.wait(20 * HOUR)
    run(world, "critical", 8, priority=100)
    world.wait(HOUR)
    assert world.evicted == ["small"]


def test_nobody_is_evicted_who_is_about_to_end():
    world = fleet(EVICTS)
    run(world, "big", pods(4, 8), 0.1)
    world.wait(120)
    run(world, "critical", pods(4, 8), priority=100)
    world.wait(200)
    assert world.evicted == []


def test_a_young_job_and_an_often_evicted_one_are_spared():
    world = fleet(EVICTS, holds={"enabled": False})
    world.apply(manifest("Policy", "p", holds={"enabled": False}, preemption={"maxEvictions": 1}))
    run(world, "victim", pods(4, 8), 99, checkpoint=1)
    run(world, "first", pods(4, 8), priority=100)
    assert "its victims have only just started" in world.why("first")
    world.wait(60)
    world.finish("first")
    run(world, "second", pods(4, 8), priority=100)
    world.wait(HOUR - 1)
    assert (world.evicted, set(world.running)) == (["victim"], {"victim"})


def test_what_was_learnt_survives_a_restart():
    before = fleet()
    teams(before, "heavy")
    run(before, "earlier", pods(4, 8), namespace="heavy")
    before.wait(50 * HOUR)
    before.finish("earlier")

    world = fleet()
    world.wait(before.now)
    world.engine.recall(before.engine.memory())
    teams(world, "heavy")
    run(world, "filler", pods(4, 8))
    run(world, "heavy", pods(4, 8), 1, namespace="heavy")
    run(world, "light", pods(4, 8), 1.5)
    assert world.finish("filler") == {"light"}
    assert [50 * HOUR] in world.engine.memory().durations.values()


def defaults(model, prefix=""):
    for field in msgspec.structs.fields(model):
        value = getattr(model, field.name)
        if isinstance(value, msgspec.Struct):
            yield from defaults(value, f"{field.encode_name}.")
        else:
            yield prefix + field.encode_name, value


def test_the_reference_has_every_field_with_its_default():
    page = (ROOT / "docs/reference/policy.md").read_text()
    rows = re.findall(r"^\| `([\w.]+)` \| (?:`(.+?)`|unset) \|", page, re.MULTILINE)
    assert {name: yaml.safe_load(default) for name, default in rows} == dict(defaults(PolicySpec()))


def test_an_edit_to_a_label_keeps_the_hold_unless_it_names_another_team():
    world = held(teamLabel="team")
    [before] = world.engine.memory().holds
    world.wait(600)

    world.edit("critical", labels={"note": "anything"})
    assert [hold.since for hold in world.engine.memory().holds] == [before.since]

    world.edit("critical", labels={"team": "other"})
    assert world.engine.view.workload("critical").team == "other"
