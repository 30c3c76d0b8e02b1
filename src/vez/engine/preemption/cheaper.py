"""Looks for victims who lose less in all than those that were found first.

Victims are taken in order until the preemptor fits. The last may be a large job of which only a part is needed, where a
few small ones further down the order would have done.
"""

import math
from collections.abc import Callable, Collection

from vez.engine.cache.workload import WorkloadInfo
from vez.engine.preemption.search import Victims

_TRIES = 3


def improve(
    found: Victims, cost: Callable[[WorkloadInfo], float], without: Callable[[Collection[WorkloadInfo]], Victims]
) -> Victims:
    """Search again without the costliest victim, a few times. No other queue or higher priority pays for the saving."""
    queues, priority = {each.allocation.queue for each in found}, max(each.priority for each in found)
    best, latest, spared = found, found, []
    for _ in range(_TRIES):
        costliest = max(latest, key=cost)
        spared.append(costliest)
        if not (0 < cost(costliest) < math.inf and costliest.size > 1 and (latest := without(spared))):
            break
        if any(each.allocation.queue not in queues or each.priority > priority for each in latest):
            break
        best = min(best, latest, key=lambda victims: sum(map(cost, victims)))
    return best
