from vez.api import names
from vez.api.core import Pod, PodSpec, SchedulingGate
from vez.api.meta import ObjectMeta
from vez.api.workload import TopologyAssignment
from vez.controller import pinning

PLACED = TopologyAssignment.of(["host"], [(("a",), 2), (("b",), 1)])
GATE = SchedulingGate(name=names.TOPOLOGY_GATE)


def pod(name: str, rank: int | None = None, on: str | None = None) -> Pod:
    spec = PodSpec(node_selector={"host": on}) if on else PodSpec(scheduling_gates=[GATE])
    return Pod(metadata=ObjectMeta(uid=name, labels={} if rank is None else {"rank": str(rank)}), spec=spec)


def hosts(*pods: Pod, **promised: str) -> dict[str, str]:
    pins = pinning.assign(pods, PLACED, "rank", {uid: (("host", host),) for uid, host in promised.items()})
    return {each.metadata.uid: dict(pin)["host"] for each, pin in pins}


def test_a_rank_takes_its_slot_whichever_pods_exist_yet() -> None:
    assert hosts(pod("last", 2), pod("first", 0)) == {"last": "b", "first": "a"}


def test_without_ranks_free_slots_are_filled_in_order_and_none_twice() -> None:
    assert hosts(pod("running", on="a"), pod("x"), pod("y"), pod("surplus")) == {"x": "a", "y": "b"}


def test_ranks_are_set_aside_when_a_pod_sits_in_another_ranks_slot() -> None:
    assert hosts(pod("running", 0, on="b"), pod("x", 2)) == {"x": "a"}


def test_a_rank_beyond_the_slots_takes_the_one_that_came_free() -> None:
    assert hosts(pod("zero", 0, on="a"), pod("two", 2, on="b"), pod("x", 3)) == {"x": "a"}


def test_a_pin_that_may_have_landed_stands() -> None:
    assert hosts(pod("x"), pod("y"), pod("z"), x="b") == {"x": "b", "y": "a", "z": "a"}


def test_other_gates_stay() -> None:
    other = SchedulingGate(name="example.com/other")
    gated = Pod(spec=PodSpec(scheduling_gates=[other, GATE]))

    assert pinning.release(gated, (("host", "a"),)) == {
        "spec": {"nodeSelector": {"host": "a"}, "schedulingGates": [other]}
    }
