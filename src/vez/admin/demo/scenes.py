"""The demo's scenes.

A scene is a function whose docstring is its title. To add one, list it in `SCENES` and put its manifests in examples/.
"""

import time
from collections.abc import Awaitable, Callable

from vez.admin.demo.cluster import DemoCluster
from vez.admin.demo.narrator import Narrator
from vez.admin.demo.stage import EXAMPLES, Stage
from vez.admin.sandbox.control_plane import ControlPlane


async def borrowing(stage: Stage) -> None:
    """A team borrows idle GPUs, and their owner reclaims them"""
    cluster, sweeps, owner = stage.cluster, [f"vision/sweep-{n}" for n in (1, 2, 3, 4)], "speech/transcribe"
    await stage.apply("borrowing/1-queues.yaml")
    await stage.apply("borrowing/2-vision.yaml")
    await stage.until_running(*sweeps)
    used, quota = sum(map(cluster.gpus, sweeps)), cluster.quota("vision")
    await stage.until("vision to report what it borrows", lambda: cluster.borrowed("vision") == used - quota > 0)
    await stage.say(f"Team vision owns {quota} GPUs but runs on {used}: it borrows {used - quota} from idle speech.")
    await stage.draw()

    await stage.apply("borrowing/3-speech.yaml")
    await stage.until_running(owner)
    evictions = {job: evicted for job in sweeps if (evicted := cluster.has(job, "Preempted"))}
    stage.expect("one sweep to give way, and no more", len(evictions) == 1)
    [(victim, eviction)] = evictions.items()
    stage.expect("the eviction to be a reclamation", eviction.reason == "InCohortReclamation")
    await stage.say(f"Speech wants {cluster.gpus(owner)} GPUs back. Only {victim} gives way ({eviction.reason}).")
    await stage.draw()

    await stage.finish(owner)
    await stage.until_running(*sweeps)
    await stage.say(f"When speech is done, {victim} starts again by itself.")


async def fair_sharing(stage: Stage) -> None:
    """A light user overtakes a heavy one"""
    cluster, first, second, newcomer = stage.cluster, "heavy/pretrain", "heavy/retrain", "light/ablation"
    await stage.apply("fair-sharing/1-queues.yaml")
    await stage.apply("fair-sharing/2-heavy.yaml")
    await stage.until_running(first)
    await stage.say(f"Two users share one quota. {first} takes all {cluster.gpus(first)} GPUs.")
    await stage.apply("fair-sharing/3-heavy-again.yaml")
    await stage.until_waiting(second)
    await stage.apply("fair-sharing/4-light.yaml")
    reason = await stage.until_waiting(newcomer)
    await stage.say(f"{second} joins the queue, and after it {newcomer}, whose Workload says:")
    await stage.quote(reason)
    heavy = await stage.until("the heavy user's usage to be recorded", lambda: cluster.past_usage("heavy", "gpus"))
    light = cluster.past_usage("light", "gpus")
    await stage.say(f"Vez keeps a fading average of the GPUs that each has used: heavy {heavy:.2f}, light {light:.2f}.")

    await stage.finish(first)
    await stage.until_running(newcomer)
    stage.expect(f"{second} to go on waiting", cluster.why_waiting(second))
    await stage.say(f"So when {first} ends, {newcomer} goes first, although it came last.")
    await stage.draw()


async def fragmentation(stage: Stage) -> None:
    """An 8-GPU pod waits while 8 GPUs are free, and says why"""
    cluster, brief, large = stage.cluster, "serving/batch", "serving/large-model"
    await stage.apply("fragmentation/1-queues.yaml")
    await stage.apply("fragmentation/2-small.yaml")
    await stage.until_running("serving/shards", brief)
    free = cluster.free_gpus().values()
    stage.expect("8 free GPUs, on different nodes", sum(free) == 8 and max(free) == 1)
    await stage.say(f"{sum(free)} GPUs are free, but no node has more than {max(free)}.")
    await stage.draw()

    await stage.apply("fragmentation/3-large.yaml")
    reason = await stage.until_waiting(large)
    await stage.say(f"The quota has room for {large}, but no node has. Vez does not start it, and says why:")
    await stage.quote(reason)

    stage.expect(f"{large} to go on waiting", cluster.why_waiting(large))
    freed = cluster.nodes(brief)
    await stage.finish(brief)
    await stage.until_running(large)
    stage.expect(f"{large} to take the node that came free", cluster.nodes(large) == freed)
    await stage.say(f"{brief} ends and leaves node {freed[0]} empty. {large} starts there.")
    await stage.draw()


async def gang(stage: Stage) -> None:
    """A gang lands in one rack"""
    cluster, job = stage.cluster, "training/gang"
    await stage.apply("gang/1-queues.yaml")
    await stage.apply("gang/2-others.yaml")
    await stage.until_running("training/others")
    idle = [node for node, free in cluster.free_gpus().items() if free]
    await stage.say(f"{len(idle)} nodes are idle, spread over {len(set(map(cluster.rack, idle)))} racks.")
    await stage.draw()

    await stage.apply("gang/3-gang.yaml")
    await stage.until_running(job)
    nodes = cluster.nodes(job)
    racks = set(map(cluster.rack, nodes))
    stage.expect("the gang to run in one rack", len(racks) == 1)
    stage.expect("its pods to run on the nodes that vez assigned", nodes == cluster.assigned_nodes(job))
    await stage.say(
        f"{job} needs its {len(nodes)} pods in one rack, all or none. Vez chose rack {racks.pop()}, and "
        f"kube-scheduler bound the pods to exactly the assigned nodes: {' and '.join(sorted(set(nodes)))}."
    )
    await stage.draw()


async def holds(stage: Stage) -> None:
    """A critical job gets the whole fleet, and nothing is evicted"""
    cluster, critical, short = stage.cluster, "research/pretrain", "research/evaluate"
    stream = [f"research/tune-{n}" for n in range(1, 11)]
    await stage.apply("holds/1-queues.yaml")
    await stage.apply("holds/2-small.yaml")
    await stage.until("a small job on each node", lambda: sum(map(cluster.runs, stream)) == len(cluster.free_gpus()))
    first, *others = filter(cluster.runs, stream)
    waiting = [job for job in stream if not cluster.runs(job)]
    await stage.apply("holds/3-critical.yaml")
    reason = await stage.until_waiting(critical, "held for it")
    await stage.say(f"Small jobs fill the fleet, and {len(waiting)} more wait. {critical} needs every node:")
    await stage.quote(reason)

    freed = cluster.nodes(first)
    await stage.finish(first)
    await stage.apply("holds/4-short.yaml")
    await stage.until_running(short)
    stage.expect(f"{short} to take the node that came free", cluster.nodes(short) == freed)
    await stage.say(f"A node comes free. The waiting jobs would keep it too long, but {short} backfills.")
    await stage.draw()

    await stage.finish(short, *others)
    await stage.until_running(critical)
    stage.expect("the other small jobs to go on waiting", all(map(cluster.why_waiting, waiting)))
    stage.expect("no job to be evicted", not any(map(cluster.was_evicted, [*stream, short])))
    await stage.say(f"When the others end, {critical} starts on all {cluster.gpus(critical)} GPUs. No work was lost.")
    await stage.draw()


async def turns(stage: Stage) -> None:
    """A long job gives way to a short one, and goes on"""
    cluster, long, short = stage.cluster, "lab/pretrain", "lab/debug"
    await stage.apply("turns/1-queues.yaml")
    await stage.apply("turns/2-long.yaml")
    await stage.until_running(long)
    await stage.say(f"{long} takes all {cluster.gpus(long)} GPUs for a day. It saves its work when told to stop.")

    await stage.apply("turns/3-short.yaml")
    await stage.until_running(short)
    eviction = await stage.until(f"{long} to have been preempted", lambda: cluster.has(long, "Preempted"))
    stage.expect("it to have given way because it had had its turn", eviction.reason == "InTurn")
    await stage.say(f"{short} has the same priority, but needs minutes. So {long} gives way ({eviction.reason}).")
    await stage.draw()

    await stage.finish(short)
    await stage.until_running(long)
    await stage.say(f"When {short} is done, {long} goes on. Without turns, {short} would have waited for a day.")


async def deadlines(stage: Stage) -> None:
    """Four jobs meet their deadlines on half the GPUs, between a service's peaks"""
    cluster, archives, reports = stage.cluster, ["shop/archive-1", "shop/archive-2"], ["shop/report-1", "shop/report-2"]
    await stage.apply("deadlines/1-queues.yaml")
    await stage.apply("deadlines/2-reservations.yaml")
    await stage.say("A service reserves its GPUs for each peak. This scene runs in real time, and a peak starts now.")
    now = int(time.time())
    opens, closes = now + 8, now + 46
    await stage.reserve("next-peak", closes, now + 60)
    await stage.reserve("peak", now, opens)
    await stage.apply("deadlines/3-jobs.yaml")
    reason = await stage.until_waiting(archives[0])
    await stage.say(f"Four jobs of 2 GPUs arrive, for a quota of {cluster.quota('shop')}. Those due first come last.")
    await stage.quote(reason)

    # A job may start and end during a pause for reading, so its times are read from its Workload afterwards.
    await stage.until_finished(*reports, *archives)
    seen = {job: cluster.timeline(job) for job in (*reports, *archives)}
    times = seen.values()
    stage.expect("all to arrive during the peak, and wait", all(t.submitted < opens <= t.admitted for t in times))
    first, second = ([seen[job].admitted for job in jobs] for jobs in (reports, archives))
    stage.expect("the reports to go first", max(first) < min(second))
    stage.expect("each to finish before its deadline", all(each.finished < each.due for each in times))
    stage.expect("all to finish before the next peak", all(each.finished < closes for each in times))
    stage.expect("no job to be evicted", not any(map(cluster.was_evicted, seen)))
    await stage.say(f"In seconds after the peak's end, with the next one at {closes - opens}:")
    rows = {job: [moment - opens for moment in each[1:]] for job, each in seen.items()}
    await stage.quote(
        "\n".join("{:<15} ran from {:2.0f} to {:2.0f}, due at {:2.0f}".format(job, *row) for job, row in rows.items())
    )
    await stage.say("The reports overtook the archives, and all four were in time. At once they would need 8 GPUs.")


SCENES: list[Callable[[Stage], Awaitable[None]]] = [
    borrowing,
    fair_sharing,
    fragmentation,
    gang,
    holds,
    turns,
    deadlines,
]


async def play(plane: ControlPlane, narrator: Narrator) -> None:
    """Play all scenes. Raises `SceneFailed` if one does not turn out as told."""
    async with plane.connect() as client:
        cluster = DemoCluster(client)
        async with cluster.following():
            stage = Stage(plane, cluster, narrator)
            narrator.title("vez: whose turn is it?")
            await stage.say(
                "The control plane, the Jobs and the pods are real Kubernetes. The GPUs are virtual, and no container "
                "runs. Everything below is read back from the cluster."
            )
            await stage.apply("fleet.yaml")
            for number, scene in enumerate(SCENES, start=1):
                await stage.clear()
                narrator.title(f"{number}. {scene.__doc__}")
                await scene(stage)
    narrator.title("Your turn")
    await narrator.say("`vez sandbox up` gives you the same cluster. The manifests are in")
    narrator.path(EXAMPLES)
