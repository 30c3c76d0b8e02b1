"""Hands an admitted job's gated pods to kube-scheduler, pinned to their domains, and moves them off a failed node."""

from collections.abc import Callable, Sequence
from functools import partial

from vez.api import kinds, names
from vez.api.core import Pod
from vez.api.workload import Workload
from vez.controller.background.events import Events
from vez.controller.lifecycle.runner import Step
from vez.controller.lifecycle.writer import Writer, now, together
from vez.controller.metrics import Tally
from vez.controller.patches import Json
from vez.controller.state.books import Books
from vez.controller.state.ticket import Booking, Eviction, Ticket
from vez.controller.workloads import pinning, transitions, translate
from vez.controller.workloads.pinning import Pin

OVERBOOKED = Eviction("Overbooked", "It was admitted by another controller beyond what is free", counts=False)
_PODS_TO_NAME = 3

Release = Callable[[Pod, Pin], Json]
"""Words the patch that lets a pod go."""


class Gangs:
    def __init__(self, writer: Writer, books: Books, events: Events, tally: Tally) -> None:
        self._writer = writer
        self._books = books
        self._events = events
        self._tally = tally
        self.blocked: set[Ticket] = set()
        """Those that wait for terminating pods. Wake them when a pod goes or a node changes."""
        self.unbound: set[Ticket] = set()
        """Those with pinned pods that are not on their nodes yet. Wake them when a node changes."""

    def forget(self, ticket: Ticket) -> None:
        self.blocked.discard(ticket)
        self.unbound.discard(ticket)

    def plan(
        self, ticket: Ticket, workload: Workload, booking: Booking, pods: list[Pod], release: Release = pinning.release
    ) -> Step | Eviction | None:
        """The step that ungates what can be of its live pods, or whatever must come first."""
        if booking.moving_to:
            return Step(partial(self._record_move, booking=booking))
        gated = sum(map(pinning.is_gated, pods))
        booking.running |= gated < len(pods) or bool(booking.promised)
        pins = (
            pinning.pins(pods, workload, booking.admission, booking.promised) + _anywhere(pods, booking)
            if gated
            else []
        )
        unbound = _unbound(pods, booking) if gated < len(pods) else []
        if not pins and not unbound:
            return None
        if booking.running:
            if verdict := self._mend(ticket, booking, pins, unbound):
                return verdict if isinstance(verdict, Step) or self._books.may_evict(ticket) else None
        elif obstacle := self._obstacle(ticket, booking):
            return obstacle
        elif blockers := self._books.engine.blocking_pods(ticket.key):
            booking.blocked_by = name_some(blockers)
            self.blocked.add(ticket)
            return None
        booking.blocked_by = ""
        return Step(partial(self._ungate, booking=booking, pins=pins, release=release)) if pins else None

    def _obstacle(self, ticket: Ticket, booking: Booking) -> Eviction | None:
        """Nothing of it runs yet, so it loses nothing by being placed afresh."""
        engine = self._books.engine
        if node := engine.misplaced(ticket.key):
            stuck = f" It had waited for {booking.blocked_by} to terminate." if booking.blocked_by else ""
            return Eviction("NodeFailures", f"Node {node} can no longer take its pods.{stuck}", counts=False)
        return OVERBOOKED if booking.found and engine.overbooked(ticket.key) else None

    def _mend(
        self, ticket: Ticket, booking: Booking, pins: Sequence[tuple[Pod, Pin]], unbound: Sequence[Pod]
    ) -> Step | Eviction | None:
        """A node is replaced only once a pod would wait for it, so the booking stays wherever a pod lives on."""
        booked = booking.admission.hosts if unbound else set()
        if strays := [pod for pod in unbound if _host(pod) not in booked]:
            return Step(partial(self._fail, pods=strays))
        if unbound:
            self.unbound.add(ticket)
        awaited = {*map(_host, unbound), *(dict(pin).get(names.HOSTNAME_LABEL) for _, pin in pins)}
        if (node := self._books.engine.misplaced(ticket.key, awaited)) is None:
            return None
        if moved := self._books.replace_node(ticket, node):
            booking.moving_to = translate.moved(booking.admission, moved)
            message = f"Node {node} can no longer take its pods, so they go to another"
            self._events.warning(kinds.WORKLOAD, ticket.its_workload.metadata, "NodeReplaced", message)
            return Step(partial(self._record_move, booking=booking))
        self.unbound.add(ticket)
        return Eviction("NodeFailures", f"Node {node} can no longer take its pods, and no other node has room for them")

    async def _record_move(self, ticket: Ticket, booking: Booking) -> None:
        if await self._writer.patch_status(ticket, {"admission": booking.moving_to, "unhealthyNodes": None}):
            booking.moving_to = None

    async def _fail(self, _: Ticket, pods: Sequence[Pod]) -> None:
        """A pod cannot be pinned anew, so its own controller must replace it."""
        why = "The node that it was pinned to has been replaced"
        mark = partial(transitions.pod_marked, "TerminatedByKueue", "UnschedulableOnAssignedNode", why, now())
        await together(
            self._writer.patch_pod(pod, {"status": mark(pod) | {"phase": "Failed"}}, "status") for pod in pods
        )

    async def _ungate(self, ticket: Ticket, booking: Booking, pins: list[tuple[Pod, Pin]], release: Release) -> None:
        booking.promised |= {pod.metadata.uid: pin for pod, pin in pins}
        await together(self._pin(ticket, booking, pod, pin, release(pod, pin)) for pod, pin in pins)

    async def _pin(self, ticket: Ticket, booking: Booking, pod: Pod, pin: Pin, patch: Json) -> None:
        if await self._writer.patch_pod(pod, patch):
            self._tally.ungated(ticket, pod, names.TOPOLOGY_GATE if pin else names.ADMISSION_GATE)
        booking.promised.pop(pod.metadata.uid, None)


def live_pods(ticket: Ticket) -> list[Pod]:
    return [pod for pod in ticket.pods.values() if pod.live]


def name_some(pods: list[str]) -> str:
    more = f" and {len(pods) - _PODS_TO_NAME} more" if len(pods) > _PODS_TO_NAME else ""
    return f"pod{'s' if len(pods) > 1 else ''} {', '.join(sorted(pods)[:_PODS_TO_NAME])}{more}"


def _host(pod: Pod) -> str | None:
    return pod.spec.node_selector.get(names.HOSTNAME_LABEL)


def _anywhere(pods: Sequence[Pod], booking: Booking) -> list[tuple[Pod, Pin]]:
    """The gated pods whose flavor has no topology."""
    free = {each.name for each in booking.admission.pod_set_assignments if each.topology_assignment is None}
    return [
        (pod, ())
        for pod in pods
        if free and pinning.is_gated(pod) and pod.metadata.labels.get(names.POD_SET_LABEL) in free
    ]


def _unbound(pods: Sequence[Pod], booking: Booking) -> list[Pod]:
    """Those that we have pinned to a node, and that are not on it yet."""
    pinned = {each.name for each in booking.admission.pod_set_assignments if each.pins_to_hosts}
    waiting = (pod for pod in pods if not pod.spec.node_name and _host(pod) and not pinning.is_gated(pod))
    return [pod for pod in waiting if pod.metadata.labels.get(names.POD_SET_LABEL) in pinned]
