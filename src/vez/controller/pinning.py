"""Which topology domain each gated pod goes to. No I/O."""

from collections import Counter
from collections.abc import Mapping, Sequence

from vez.api import names
from vez.api.core import Pod
from vez.api.workload import TopologyAssignment
from vez.controller.patches import Json

Pin = tuple[tuple[str, str], ...]
"""The node labels of one domain."""


def is_gated(pod: Pod) -> bool:
    return any(gate.name == names.TOPOLOGY_GATE for gate in pod.spec.scheduling_gates)


def assign(
    pods: Sequence[Pod], assignment: TopologyAssignment, index_label: str | None, promised: Mapping[str, Pin]
) -> list[tuple[Pod, Pin]]:
    """Pins for the gated ones among a pod set's live pods. Pods beyond the assignment stay gated.

    The domains are laid out in order, one slot a pod, and rank r takes slot r. If ranks are missing, repeated or at
    odds with where pods already are, the free slots are filled in order. `promised` has, by UID, the pins that were
    sent without a clear answer: they may still land, so they stand.
    """
    slots: list[Pin] = []
    for values, count in assignment.domains():
        slots += [tuple(zip(assignment.levels, values, strict=True))] * count
    taken: dict[str, Pin] = {}
    for pod in pods:
        if not is_gated(pod):
            selector = pod.spec.node_selector
            taken[pod.metadata.uid] = tuple((level, selector.get(level, "")) for level in assignment.levels)
        elif pod.metadata.uid in promised:
            taken[pod.metadata.uid] = promised[pod.metadata.uid]
    pins = _by_rank(pods, slots, index_label)
    if pins is None or any(pins[uid] != pin for uid, pin in taken.items()):
        free = Counter(slots) - Counter(taken.values())
        rest = (pod.metadata.uid for pod in pods if pod.metadata.uid not in taken)
        pins = taken | dict(zip(rest, free.elements(), strict=False))
    return [(pod, pins[pod.metadata.uid]) for pod in pods if is_gated(pod) and pod.metadata.uid in pins]


def _by_rank(pods: Sequence[Pod], slots: Sequence[Pin], index_label: str | None) -> dict[str, Pin] | None:
    ranks = {}
    for pod in pods:
        index = pod.metadata.labels.get(index_label or "", "")
        if not index.isdecimal() or int(index) >= len(slots):
            return None
        ranks[int(index)] = pod.metadata.uid
    return {uid: slots[rank] for rank, uid in ranks.items()} if len(ranks) == len(pods) else None


def release(pod: Pod, pin: Pin) -> Json:
    """The patch that pins a pod and hands it to kube-scheduler."""
    gates = [gate for gate in pod.spec.scheduling_gates if gate.name != names.TOPOLOGY_GATE]
    return {"spec": {"nodeSelector": dict(pin), "schedulingGates": gates or None}}
