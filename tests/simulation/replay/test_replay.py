from statistics import fmean

import pytest
from msgspec.structs import replace

from tests.simulation.replay.support import HOUR, audit, busy_day, job, shared
from vez.simulation.replay import comparison, figures, presets
from vez.simulation.replay.player import ReplayConditions, WorkloadBuilder, replay

every_mode = pytest.mark.parametrize(
    ("policy", "preempt"), [("kueue", False), ("kueue", True), ("vez", False), ("vez", True)]
)


def play(jobs, cluster, **conditions):
    schedule = replay(jobs, cluster, ReplayConditions(**conditions))
    return schedule, figures.measure(jobs, schedule, cluster)


def spans(schedule):
    return [(run.job.name, run.start, run.end) for run in schedule.runs]


@pytest.mark.slow
@every_mode
@pytest.mark.parametrize("seed", [1, 2])
def test_the_engine_cannot_see_the_future(policy, preempt, seed):
    jobs, cluster = busy_day(seed), shared(6, policy, preempt)
    before = replay(jobs, cluster, ReplayConditions()).runs
    for moment in (jobs[60].submit + 1, jobs[120].submit + 1):
        finished = {run.job.name for run in before if run.outcome == "finished" and run.end < moment}
        longer = [
            each if each.name in finished else replace(each, duration=each.duration * (2 + index % 5))
            for index, each in enumerate(jobs)
        ]
        after = replay(longer, cluster, ReplayConditions()).runs
        early, early_again = (
            sorted((run.start, run.job.name, run.nodes) for run in runs if run.start < moment)
            for runs in (before, after)
        )
        assert len(early) > 30
        assert early == early_again
        assert [run.start for run in before] != [run.start for run in after]


@every_mode
@pytest.mark.parametrize(
    "conditions", [{}, {"checkpoint": 0}, {"checkpoint": 600, "startup": 45, "termination": 30}], ids=str
)
def test_the_runs_file_passes_an_audit_and_gives_the_figures(tmp_path, policy, preempt, conditions):
    jobs = busy_day(3)
    schedule, result = play(jobs, shared(6, policy, preempt), **conditions)
    schedule.write(tmp_path / "runs.csv")
    waits = audit(jobs, tmp_path / "runs.csv", conditions.get("checkpoint", HOUR), 120)
    assert result.mean_wait_h == pytest.approx(fmean(waits.values()) / HOUR)
    assert result.critical_wait_h == pytest.approx(fmean(waits[each.name] for each in jobs if each.priority) / HOUR)
    assert bool(result.evictions) == preempt or policy == "vez"  # The Policy may wait, and takes back loans.
    needed = sum(each.gpus * each.duration for each in jobs) / HOUR
    assert result.allocated_gpu_hours == pytest.approx(needed + result.lost_gpu_hours + result.overhead_gpu_hours)
    assert sum(result.timeline.allocated) * result.timeline.step_s / HOUR == pytest.approx(result.allocated_gpu_hours)


@pytest.mark.parametrize("placement", ["spread", "pack"])
def test_every_rung_passes_the_audit(tmp_path, placement):
    jobs, fleet = busy_day(4, count=100), presets.UniformFleet(12, 8)
    gpus, _ = comparison.divide_quotas(fleet, jobs, None)
    for rung in comparison.standard_rungs(fleet, gpus, presets.default_policy(120), preempt=True):
        play(jobs, rung.cluster, placement=placement, termination=20)[0].write(tmp_path / "runs.csv")
        assert len(audit(jobs, tmp_path / "runs.csv", HOUR, 120)) == 100


@pytest.mark.parametrize(("checkpoint", "end", "lost"), [(HOUR, 12_520, 1520), (0, 16_120, 5120)])
def test_an_evicted_job_keeps_its_checkpoints_and_pays_the_restart(checkpoint, end, lost):
    jobs = [job("low", 0, 10_000), job("high", 5000, 1000, priority=1)]
    schedule, result = play(jobs, shared(1, preempt=True), checkpoint=checkpoint)
    assert spans(schedule) == [("low", 0, 5000), ("high", 5000, 6000), ("low", 6000, end)]
    assert (result.evictions, result.lost_gpu_hours) == (1, pytest.approx(8 * lost / HOUR))


def test_start_up_and_termination_hold_gpus_and_count_as_waiting():
    jobs = [job("low", 0, 1000), job("high", 500, 100, priority=1)]
    schedule, result = play(jobs, shared(1, preempt=True), startup=10, termination=30, restart=0)
    assert spans(schedule) == [("low", 10, 500), ("high", 540, 640), ("low", 650, 1650)]
    assert result.overhead_gpu_hours == pytest.approx(8 * (3 * 10 + 30) / HOUR)
    assert result.critical_wait_h == pytest.approx(40 / HOUR)


def test_a_job_evicted_while_starting_up_has_lost_no_work():
    jobs = [job("low", 0, 1000), job("high", 5, 100, priority=1)]
    schedule, result = play(jobs, shared(1, preempt=True), startup=10)
    assert [run.outcome for run in schedule.runs] == ["aborted", "finished", "finished"]
    assert spans(schedule)[-1] == ("low", 125, 1125)
    assert (result.evictions, result.lost_gpu_hours) == (0, 0)


def test_all_events_of_an_instant_come_before_its_decisions():
    jobs = [job("first", 0, 100), job("low", 50, 100), job("high", 100, 100, priority=1)]
    assert spans(play(jobs, shared(1))[0])[1:] == [("high", 100, 200), ("low", 200, 300)]


@pytest.mark.parametrize("policy", ["kueue", "vez"])
@pytest.mark.parametrize("topology", [True, False])
def test_a_job_that_can_never_fit_is_reported_and_blocks_nothing(policy, topology):
    jobs = [job("many", 0, 10, pods=3, deadline=99), job("wide", 0, 10, gpus=9), job("fine", 1, 10)]
    schedule, result = play(jobs, shared(2, policy, strict=True, topology=topology))
    assert spans(schedule) == [("fine", 1, 11)]
    assert [each.job for each in result.unplaced] == ["many", "wide"]
    assert "can never have more than 16" in result.unplaced[0].reason
    assert result.missed_deadlines == 1


def test_centuries_of_silence_and_jobs_of_no_length_are_played_through():
    jobs = [job("instant", 0, 0), job("next", 0, 5), job("late", 9e9, 5)]
    assert spans(play(jobs, shared(1, "vez"))[0])[-1] == ("late", 9e9, 9e9 + 5)


def test_without_topology_an_admitted_job_holds_its_quota_while_it_fits_nowhere():
    small = [job("one", 0, HOUR, gpus=4), job("two", 0, HOUR, gpus=4)]
    jobs = [*small, job("whole", 0, 60), job("tiny", 10, 60, gpus=1)]
    schedule, result = play(jobs, shared(2, topology=False))
    assert {run.job.name: run.start for run in schedule.runs} == {"one": 0, "two": 0, "whole": HOUR, "tiny": HOUR}
    assert result.stranded_gpu_hours == pytest.approx(8)
    for cluster, placement in ((shared(2), "spread"), (shared(2, topology=False), "pack")):
        schedule, result = play(jobs, cluster, placement=placement)
        assert (spans(schedule)[0], result.stranded_gpu_hours) == (("whole", 0, 60), 0)


def test_a_plain_shortage_strands_nothing():
    assert play([job("most", 0, HOUR, gpus=5), job("whole", 0, 60)], shared(1))[1].stranded_gpu_hours == 0


def test_own_nodes_in_strict_order_are_neither_lent_nor_overtaken():
    cluster = presets.own_nodes({"a": 1, "b": 1}, 8, preempt=False, strict=True)
    jobs = [job("half", 0, 100, gpus=4), job("whole", 1, 100), job("tiny", 2, 100, gpus=1, priority=9)]
    assert [run.start for run in play(jobs, cluster, priorities=False)[0].runs] == [0, 100, 200]


def test_figures_worked_out_on_paper():
    jobs = [job(f"j{n}", 0, HOUR, team="ab"[n == 3], deadline=2 * HOUR, priority=3 - n) for n in range(4)]
    _, result = play(jobs, presets.shared(presets.UniformFleet(1, 8), ["a", "b"], preempt=False, strict=True))
    assert result.wait == figures.WaitFigures(jobs=4, mean_h=1.5, median_h=1.5, p95_h=3, max_h=3)
    assert list(result.wait_by_priority) == ["3", "2", "1", "0"]
    assert list(result.wait_by_size) == ["8-15"]
    assert {team: share.percent for team, share in result.shares.items()} == {"a": 75, "b": 25}
    assert (result.allocation_percent, result.mean_completion_h, result.missed_deadlines) == (100, 2.5, 2)


def test_quotas_follow_demand_or_a_file_and_hold_the_largest_job():
    fleet = presets.UniformFleet(10, 8)
    jobs = [job("x", 0, 900), job("y", 0, 600, team="b"), job("z", 0, 1, pods=5, team="c"), job("no", 0, 9, pods=99)]
    assert comparison.divide_quotas(fleet, jobs, None)[0] == {"a": 24, "b": 16, "c": 40}
    assert comparison.divide_quotas(fleet, jobs, {"a": 1, "b": 8, "c": 1})[0] == {"a": 8, "b": 64, "c": 8}
    assert comparison.divide_quotas(fleet, jobs, {"a": 4, "b": 16, "c": 1})[0] == {"a": 8, "b": 32, "c": 40}


def test_jobs_of_one_shape_share_their_pod_set():
    build = WorkloadBuilder(shared(2)).spec
    first, same, other = (build(each).pod_sets for each in (job("a", 0, 1), job("b", 5, 9), job("c", 0, 1, pods=2)))
    assert first is same
    assert [each.count for each in (*first, *other)] == [1, 2]


@pytest.mark.parametrize("policy", ["kueue", "vez"])
def test_once_no_job_can_wait_again_only_the_ends_of_runs_take_an_instant(policy):
    instants = []
    jobs = [job("first", 0, 60), job("long", 0, 100 * HOUR)]
    schedule = replay(jobs, shared(1, policy), ReplayConditions(), instants.append)
    assert [run.end for run in schedule.runs] == [60, 60 + 100 * HOUR]
    assert len(instants) < 10
