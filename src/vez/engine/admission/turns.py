"""In which order the heads of several ClusterQueues are served within one cycle."""

from __future__ import annotations

import math
from collections.abc import Iterator

from vez.engine.admission.nomination import Nomination
from vez.engine.queues.quota import QuotaNode


def _seniority(nomination: Nomination) -> tuple[float, ...]:
    workload = nomination.workload
    due = workload.latest_start if workload.urgent else math.inf
    return -workload.priority, due, workload.spec.created, workload.arrival


def by_priority(nominations: list[Nomination]) -> Iterator[Nomination]:
    """Those that borrow least go first, then the higher priority, then the older."""
    return iter(sorted(nominations, key=lambda each: (each.assignment.borrowing, _seniority(each))))


def by_share(nominations: list[Nomination]) -> Iterator[Nomination]:
    """A knock-out up each cohort tree, replayed after every turn, since each turn may change the shares."""
    trees: dict[QuotaNode, dict[QuotaNode, Nomination]] = {}
    for nomination in sorted(nominations, key=_seniority):
        trees.setdefault(nomination.queue.root, {})[nomination.queue] = nomination
    for root, entrants in trees.items():
        while winner := _winner(root, entrants):
            yield entrants.pop(winner.queue)


def _winner(node: QuotaNode, entrants: dict[QuotaNode, Nomination]) -> Nomination | None:
    if not node.children:
        return entrants.get(node)
    finalists = [(child, winner) for child in node.children if (winner := _winner(child, entrants))]
    if len(finalists) < 2:
        return finalists[0][1] if finalists else None
    return min(finalists, key=lambda finalist: _standing(*finalist))[1]


def _standing(branch: QuotaNode, nomination: Nomination) -> tuple[object, ...]:
    """How the branch would stand if this workload ran. Borrowing some other flavor does not count against it first."""
    quota = nomination.assignment.quota
    nomination.queue.charge(quota)
    standing = (branch.borrows_any(key for key in quota if quota[key]), branch.share(), _seniority(nomination))
    nomination.queue.charge(quota, -1)
    return standing
