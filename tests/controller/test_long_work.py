"""Work that grows with the cluster is cut up, so that other tasks run in between. These tests count, and never time."""

import asyncio
import gc
import itertools
import threading
import weakref
from unittest import mock

import msgspec
import pytest

from tests.controller.reconcile.offline import team_with
from tests.controller.support import condition
from tests.workloads.state.test_ownership import Scene
from vez.api import kinds
from vez.api.config import Configuration
from vez.api.verdict import Verdict
from vez.api.workload import Workload
from vez.controller.leader.engine_thread import EngineThread
from vez.controller.rate_limited_queue import in_slices, try_all
from vez.controller.replica import memory, standby
from vez.controller.webhooks import protocol, server
from vez.controller.work_queue import WorkQueue
from vez.engine import Engine
from vez.engine.scheduler.store import WorkloadStore
from vez.io import kube
from vez.io.clock import Clock
from vez.workloads import translate
from vez.workloads.jobs.batch import BatchJob
from vez.workloads.jobs.trainjob import TRAIN_JOB, TrainJobAdapter
from vez.workloads.pods import pod_defaults
from vez.workloads.state.cache import ClusterInformers
from vez.workloads.state.engine_access import EngineAccess
from vez.workloads.state.job_state import JobState


async def most_in_one_turn(work, done: list) -> int:
    """The most that `done` grew by between two turns of another task."""
    task, sizes = asyncio.ensure_future(work), [len(done)]
    while not task.done():
        await asyncio.sleep(0)
        sizes.append(len(done))
    await task
    return max(after - before for before, after in itertools.pairwise(sizes))


@pytest.mark.parametrize(("seconds_each", "most"), [(0.002, 3), (1, 1)])
async def test_a_sweep_pauses_by_the_time_that_its_items_take(seconds_each, most):
    done = []

    async def sweep():
        async for item in in_slices(range(20), Clock(monotonic=lambda: seconds_each * len(done))):
            done.append(item)

    assert await most_in_one_turn(sweep(), done) == most
    assert done == list(range(20))


async def test_the_last_writes_start_a_few_at_a_time_and_outlast_failures():
    done = []

    async def write(number):
        done.append(number)
        raise kube.Unavailable("away")

    assert await most_in_one_turn(try_all(map(write, range(500))), done) == 32
    assert done == list(range(500))


async def test_slow_reviews_that_arrive_together_are_answered_in_separate_turns(monkeypatch):
    done, webhooks = [], server.Webhooks(ClusterInformers(None, [kinds.JOB]), Configuration())
    monkeypatch.setattr(server, "time", Clock(monotonic=lambda: len(done)))

    def handler(request):
        done.append(request.uid)
        return [], Verdict()

    body = b'{"request": {"uid": "%d", "kind": {"kind": "Job"}, "object": {}}}'
    answers = asyncio.gather(*(webhooks._answer(handler, protocol.decode(body % number)) for number in range(10)))
    assert await most_in_one_turn(answers, done) == 1
    assert [msgspec.json.decode(each)["response"]["uid"] for each in answers.result()] == done


async def test_a_changed_runtime_announces_its_many_jobs_over_several_turns():
    scene, done = Scene(), []
    for number in range(1000):
        scene.arrive(TRAIN_JOB, {"metadata": {"name": str(number), "namespace": "team"}})
    scene.cache.subscriber = lambda kind, obj, gone: done.append(obj.metadata.name)

    async def change():
        scene.arrive(TrainJobAdapter.built_from[0], {"metadata": {"name": "runtime"}})
        for _ in range(10):
            await asyncio.sleep(0)

    assert await most_in_one_turn(change(), done) == 200
    assert done == [str(number) for number in range(1000)]


async def test_new_defaults_are_read_job_by_job_and_before_an_admission_is_written():
    team = await team_with()
    await team.submit("job", gpus=9)
    await team.settle()
    limits = {"limits": [{"type": "Container", "max": {"nvidia.com/gpu": 1}}]}
    groups = (await team.get("ClusterQueue"))["spec"]["resourceGroups"]
    groups[0]["flavors"][0]["resources"][0]["nominalQuota"] = 16  # The engine will admit the job as it last knew it.
    await team.patch("ClusterQueue", spec={"resourceGroups": groups})
    await team.client.create(pod_defaults.KINDS[0], team.name, {"metadata": {"name": "small"}, "spec": limits})
    with mock.patch.object(translate, "with_defaults", wraps=translate.with_defaults) as read:
        team.deliver()
        assert read.call_count == 0
        await team.wait(5)
        assert read.call_count == 1

    assert await team.summary() == "suspended: Inadmissible"
    assert "LimitRange small" in condition({"status": await team.status()}, "QuotaReserved")["message"]


async def test_a_policy_that_names_a_label_finds_it_without_any_job_being_read_again():
    team = await team_with()
    job = team.job("job")
    job["metadata"]["labels"]["group"] = "vision"
    await team.create("Job", **job)
    await team.settle()
    await team.create("Policy", spec={"teamLabel": "group"})
    with mock.patch.object(translate, "for_policy", wraps=translate.for_policy) as read:
        team.deliver()
    await team.wait(3600)

    assert read.call_count == 0
    assert [each.name for each in team.sync.access.read_now().memory().teams] == ["vision"]


async def test_a_queues_total_of_unchecked_quota_follows_its_jobs():
    team = await team_with(queue={"admissionChecksStrategy": {"admissionChecks": [{"name": "check"}]}})
    active = {"type": "Active", "status": "True"}
    await team.create("AdmissionCheck", "check", spec={"controllerName": "a.io/b"}, status={"conditions": [active]})

    async def totals():
        await team.settle()
        queues = [await team.client.get(kind, "", team.name) for kind in (kinds.CLUSTER_QUEUE, kinds.LOCAL_QUEUE)]
        found = (team.sync.awaiting_checks.in_queue(each.metadata) for each in queues)
        return {(each.count, each.usage.total()) for each in found}

    await team.submit("job", gpus=2)
    await team.submit("other", gpus=3)
    assert await totals() == {(2, 5)}
    await team.change(
        "Workload", status={"admissionChecks": [(await team.status())["admissionChecks"][0] | {"state": "Ready"}]}
    )
    assert await totals() == {(1, 3)}
    await team.delete("Job", "other")
    assert await totals() == {(0, 0)}


class Cycle:
    def __init__(self, blocks: int) -> None:
        self.held = [self, *(str(number) for number in range(blocks))]


def test_all_objects_are_collected_only_once_memory_outgrows_the_cache():
    cache = ClusterInformers(None, [kinds.JOB])
    collector = memory.GarbageCollector(cache)
    gc.disable()
    try:
        garbage = weakref.ref(Cycle(500_000))
        cache.objects(kinds.JOB).update(dict.fromkeys(("team", str(number)) for number in range(5000)))
        collector.collect_all_if_grown()
        assert garbage() is not None
        cache.objects(kinds.JOB).clear()
        collector.collect_all_if_grown()
        assert garbage() is None
    finally:
        gc.enable()


async def test_the_watch_event_for_our_own_write_causes_no_more_work():
    team = await team_with()
    await team.submit("job", gpus=9)
    await team.settle()
    state, workload = next(iter(team.sync.by_key.values())), await team.workload_name("job")
    engine_changed, status_changed = team.sync.access.subscribe(), team.sync.access.subscribe(statuses_too=True)

    await team.writer.patch_workload(state, {"metadata": {"annotations": {"by": "us"}}})
    team.deliver()
    assert (team.enqueued, engine_changed.is_set(), status_changed.is_set()) == ([], False, True)

    await team.patch("Workload", workload, metadata={"annotations": {"by": "somebody else"}})
    team.deliver()
    assert team.enqueued == [state]


async def test_the_work_queue_takes_jobs_with_a_workload_first_and_each_once():
    queue, done = WorkQueue(Clock()), []
    new = [JobState("team", str(number)) for number in range(100)]
    old = [JobState("team", str(number), workload=Workload()) for number in range(100)]
    running = asyncio.create_task(queue.run(mock.Mock(reconcile=done.append)))
    await asyncio.sleep(0.01)

    async def add_and_wait():
        for state in (*new, *old, *new):
            queue.add(state)
        while len(done) < 200:
            await asyncio.sleep(0)

    assert await most_in_one_turn(add_and_wait(), done) == 24
    running.cancel()
    assert done == old + new


async def test_a_changed_queue_requeues_its_jobs_on_the_engines_thread():
    team, threads = await team_with(), []
    await team.submit("job", gpus=9)
    await team.settle()
    await team.patch("ClusterQueue", spec={"stopPolicy": "Hold"})
    requeue = WorkloadStore.requeue

    def spy(*arguments):
        threads.append(threading.current_thread().name)
        return requeue(*arguments)

    with mock.patch.object(WorkloadStore, "requeue", spy), team._leader.thread.running():
        team.deliver()
        await team.sync.access.available.wait()
        team.sync.engine.reason(next(iter(team.sync.by_key)))
    assert set(threads) == {"engine"}


async def test_slow_steps_of_the_leader_that_are_ready_together_run_in_separate_turns():
    done = []
    clock = Clock(monotonic=lambda: 0.004 * len(done))

    async def step(number):
        done.append(number)

    async def lead():
        with EngineThread(EngineAccess(Engine(Configuration()), clock), clock).running():
            await asyncio.gather(*map(step, range(24)))

    assert await most_in_one_turn(lead(), done) == 3
    assert done == list(range(24))


async def test_queues_that_change_during_a_long_call_are_taken_in_together():
    team, may_end = await team_with(), threading.Event()
    await team.submit("job", gpus=9)
    await team.settle()
    thread = team._leader.thread
    with mock.patch.object(WorkloadStore, "requeue", autospec=True) as requeue, thread.running():
        thread.call_from_callback(lambda: may_end.wait(60), lambda _: None)
        for policy in ("Hold", "None", "Hold"):
            await team.patch("ClusterQueue", spec={"stopPolicy": policy})
            team.deliver()
        may_end.set()
        await team.sync.access.available.wait()
    assert requeue.call_count == 1


async def test_a_changed_node_is_taken_in_on_the_engines_thread():
    team, threads = await team_with(), []
    await team.client.create(kinds.NODE, "", {"metadata": {"name": "new"}})
    spy = mock.patch.object(Engine, "apply", lambda *_: threads.append(threading.current_thread().name))
    with spy, team._leader.thread.running():
        team.deliver()
        await team.sync.access.available.wait()
    assert set(threads) == {"engine"}


async def test_a_standby_keeps_a_job_that_replaces_a_finished_one_during_its_sweep(monkeypatch):
    scene = Scene()
    monkeypatch.setattr(standby, "SYSTEM_CLOCK", Clock(monotonic=itertools.count().__next__))
    ended = {"conditions": [{"type": "Complete", "status": "True"}]}
    for name in ("reused", "over"):
        metadata = {"name": name, "namespace": "team", "uid": name, "resourceVersion": "1"}
        scene.arrive(kinds.JOB, {"metadata": metadata, "status": ended})
    sweep = asyncio.create_task(standby.forget_finished(scene.cache, [BatchJob]))
    await asyncio.sleep(0)
    assert not sweep.done()
    scene.arrive(kinds.JOB, {"metadata": {"name": "reused", "namespace": "team", "uid": "2", "resourceVersion": "2"}})
    await sweep
    assert list(scene.cache.objects(kinds.JOB)) == [("team", "reused")]
