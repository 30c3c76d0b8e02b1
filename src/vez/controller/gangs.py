"""Hands an admitted job's gated pods to kube-scheduler, pinned to their domains, once the gang's nodes are clear."""

import asyncio
from functools import partial

from vez import kube
from vez.api import kinds, names
from vez.api.core import Pod
from vez.api.workload import Workload
from vez.controller import pinning
from vez.controller.books import Books
from vez.controller.metrics import Tally
from vez.controller.patches import Patch
from vez.controller.pinning import Pin
from vez.controller.runner import Step
from vez.controller.steps import patch_if_unchanged
from vez.controller.ticket import Booking, Eviction, Ticket

OVERBOOKED = Eviction("Overbooked", "It was admitted by another controller beyond what is free", counts=False)
_PODS_TO_NAME = 3


class Gangs:
    def __init__(self, client: kube.Client, books: Books, tally: Tally) -> None:
        self._tally = tally
        self._client = client
        self._books = books
        self.blocked: set[Ticket] = set()
        """Those that wait for terminating pods. Wake them when a pod goes or a node changes."""

    def plan(self, ticket: Ticket, workload: Workload, booking: Booking) -> Step | Eviction | None:
        """The step that ungates what can be, or the eviction that has the gang placed again."""
        pods = live_pods(ticket)
        gated = sum(map(pinning.is_gated, pods))
        booking.running |= gated < len(pods) or bool(booking.promised)
        pins = _pins(pods, workload, booking) if gated else []
        if not pins:
            return None
        engine = self._books.engine
        node = engine.misplaced(ticket.key)
        # A running gang is given up only if a new pod would be sent to that node, where it would wait for ever.
        if node and (not booking.running or any((names.HOSTNAME_LABEL, node) in pin for _, pin in pins)):
            stuck = f" It had waited for {booking.blocked_by} to terminate." if booking.blocked_by else ""
            return Eviction("NodeFailures", f"Node {node} can no longer take its pods.{stuck}", counts=False)
        if not booking.running:
            if booking.found and engine.overbooked(ticket.key):
                return OVERBOOKED
            if blockers := engine.blocking_pods(ticket.key):
                booking.blocked_by = name_some(blockers)
                self.blocked.add(ticket)
                return None
        booking.blocked_by = ""
        return Step(partial(self._ungate, booking=booking, pins=pins))

    async def _ungate(self, ticket: Ticket, booking: Booking, pins: list[tuple[Pod, Pin]]) -> None:
        booking.promised |= {pod.metadata.uid: pin for pod, pin in pins}
        writes = (self._pin(ticket, booking, pod, pin) for pod, pin in pins)
        for result in await asyncio.gather(*writes, return_exceptions=True):
            if result is not None:
                raise result

    async def _pin(self, ticket: Ticket, booking: Booking, pod: Pod, pin: Pin) -> None:
        metadata = pod.metadata
        now = await patch_if_unchanged(self._client, kinds.POD, pod, Patch(pinning.release(pod, pin)))
        if now:
            self._tally.ungated(ticket, pod, names.TOPOLOGY_GATE)
        try:
            now = now or await self._client.get(kinds.POD, metadata.namespace, metadata.name)
        except kube.NotFound:
            now = None
        booking.promised.pop(metadata.uid, None)
        if now is None or now.metadata.uid != metadata.uid:
            self._books.see_pod(pod, gone=True)
        elif metadata.uid in ticket.pods:
            self._books.see_pod(now)


def live_pods(ticket: Ticket) -> list[Pod]:
    return [pod for pod in ticket.pods.values() if not pod.metadata.deletion_timestamp and not pod.terminal]


def name_some(pods: list[str]) -> str:
    more = f" and {len(pods) - _PODS_TO_NAME} more" if len(pods) > _PODS_TO_NAME else ""
    return f"pod{'s' if len(pods) > 1 else ''} {', '.join(sorted(pods)[:_PODS_TO_NAME])}{more}"


def _pins(pods: list[Pod], workload: Workload, booking: Booking) -> list[tuple[Pod, Pin]]:
    wishes = {pod_set.name: pod_set.topology_request for pod_set in workload.spec.pod_sets}
    pins = []
    for assignment in booking.admission.pod_set_assignments:
        if assignment.topology_assignment:
            members = [pod for pod in pods if pod.metadata.labels.get(names.POD_SET_LABEL) == assignment.name]
            wish = wishes.get(assignment.name)
            index_label = wish.pod_index_label if wish else None
            pins += pinning.assign(members, assignment.topology_assignment, index_label, booking.promised)
    return pins
