"""Chooses victims from a list that a plugin gives, such as the jobs that have agreed to take turns."""

from vez.engine.cache.workload import WorkloadInfo
from vez.engine.preemption.search import Victims, VictimSearch
from vez.engine.preemption.shortcut import evict_for_nodes


def find_victims(search: VictimSearch) -> Victims:
    reasons = search.rules.only or {}
    candidates = list(filter(search.may_evict, reasons))

    def evict(candidate: WorkloadInfo) -> None:
        search.evict(candidate, reasons[candidate])

    for candidate in candidates:
        if search.has_quota(borrowing=True):
            break
        evict(candidate)
    if not search.has_quota(borrowing=True):
        return {}
    ranked = (((float(index),), each) for index, each in enumerate(candidates))
    return search.conclude() if search.fits() or (search.gangs and evict_for_nodes(search, ranked, evict)) else {}
