"""Converts between the engine's memory and the PolicyMemory object, whose size is bounded whatever is remembered."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import msgspec

from vez.api import memory as api
from vez.api import times
from vez.api.meta import ObjectMeta
from vez.engine.types.spec import HoldRecord, Memory, TeamRecord

T = TypeVar("T")

# Size limits in bytes as stored. With 16 holds, they add up to less than two thirds of the 1.5 MiB that etcd accepts.
_DURATIONS_BYTES = 384 * 1024
_TEAMS_BYTES = 192 * 1024
_LOANS_BYTES = 128 * 1024
_PROGRESS_BYTES = 128 * 1024
_NODES_BYTES = 4 * 1024
_RECORD_BYTES = 1024


def write(memory: Memory, job_name: Callable[[str], str]) -> api.PolicyMemory:
    """The object to store. What does not fit is left out: the lightest teams, the oldest durations, and so on."""
    teams = (
        api.TeamUsage(policy=t.policy, name=t.name, gpu_hours=round(t.gpu_hours, 6), urgent_gpu_hours=round(t.lead, 6))
        for t in memory.teams
    )
    durations = (
        api.Durations(of=key, latest=[round(value, 3) for value in values])
        for key, values in reversed(memory.durations.items())
    )
    soonest = sorted((due, key) for key, due in memory.loans.items() if due <= times.LAST_TIME)
    loans = (api.Loan(workload_uid=key, due_back=times.format_time(due)) for due, key in soonest)
    furthest = sorted(memory.progress.items(), key=lambda each: -each[1])
    progress = (api.Progress(workload_uid=key, seconds=round(seconds)) for key, seconds in furthest)
    return api.PolicyMemory(
        metadata=ObjectMeta(name=api.NAME),
        format=api.FORMAT,
        written=times.format_time(memory.at),
        holds=[_write_hold(hold, job_name(hold.key)) for hold in memory.holds],
        loans=list(_within(_LOANS_BYTES, loans)),
        progress=list(_within(_PROGRESS_BYTES, progress)),
        teams=list(_within(_TEAMS_BYTES, teams)),
        durations=list(_within(_DURATIONS_BYTES, durations)),
    )


def _write_hold(hold: HoldRecord, job: str) -> api.Hold:
    return api.Hold(
        job=job,
        workload_uid=hold.key,
        expected_start=_time(hold.start),
        node_count=len(hold.nodes),
        nodes=list(_within(_NODES_BYTES, sorted(hold.nodes))),
        since=times.format_time(hold.since),
        backfill_until=_time(hold.promised),
        idle_gpu_seconds=round(hold.idle_gpu_seconds),
    )


def _time(seconds: float) -> str | None:
    return times.format_time(seconds) if seconds <= times.LAST_TIME else None


def _within(budget: int, records: Iterable[T]) -> Iterator[T]:
    """The leading records that fit the budget, skipping any single record of over 1 KiB."""
    for record in records:
        text = msgspec.json.encode(record)
        # The API server stores <, >, & and the two Unicode separators as escapes of six bytes.
        size = 1 + len(text) + 5 * sum(map(text.count, (b"<", b">", b"&", b"\xe2\x80")))
        if size <= _RECORD_BYTES:
            if (budget := budget - size) < 0:
                return
            yield record


def read(stored: api.PolicyMemory) -> Memory:
    """The memory in a stored object. Raises ValueError if the object is damaged or in another format."""
    if stored.format != api.FORMAT:
        raise ValueError(f"it has the format {stored.format}, and this version of vez reads {api.FORMAT}")
    return Memory(
        at=times.parse_time(stored.written or ""),
        durations={each.of: list(map(_amount, each.latest)) for each in reversed(stored.durations)},
        teams=[
            TeamRecord(each.policy, each.name, _amount(each.gpu_hours), _amount(each.urgent_gpu_hours))
            for each in stored.teams
        ],
        holds=list(map(_read_hold, stored.holds)),
        loans={each.workload_uid: times.parse_time(each.due_back) for each in stored.loans},
        progress={each.workload_uid: _amount(each.seconds) for each in stored.progress},
    )


def _read_hold(hold: api.Hold) -> HoldRecord:
    return HoldRecord(
        key=hold.workload_uid,
        since=times.parse_time(hold.since),
        promised=times.parse_time(hold.backfill_until) if hold.backfill_until else math.inf,
        idle_gpu_seconds=_amount(hold.idle_gpu_seconds),
        start=times.parse_time(hold.expected_start) if hold.expected_start else math.inf,
        nodes=hold.nodes,
    )


def _amount(value: float) -> float:
    if not 0 <= value < 1e18:
        raise ValueError(f"{value:g} is out of range")
    return value


def differs(new: Memory, old: Memory, tolerance: float) -> bool:
    """Whether the memory has changed enough to be written again.

    Usage and idle time drift all the while, so they count only past the tolerance. With 0.05, a figure must have moved
    both by 5% and by 0.05 GPU-hours.
    """
    if (new.durations, new.loans, new.progress, _plans(new)) != (old.durations, old.loans, old.progress, _plans(old)):
        return True
    now, before = _gpu_hours(new), _gpu_hours(old)
    return not all(
        math.isclose(now.get(key, 0), before.get(key, 0), rel_tol=tolerance, abs_tol=tolerance) for key in now | before
    )


def _plans(memory: Memory) -> dict[str, object]:
    return {hold.key: (_time(hold.start), _time(hold.promised), sorted(hold.nodes)) for hold in memory.holds}


def _gpu_hours(memory: Memory) -> dict[tuple[str, ...], float]:
    used: dict[tuple[str, ...], float] = {(team.policy, team.name): team.gpu_hours for team in memory.teams}
    return used | {(hold.key,): hold.idle_gpu_seconds / 3600 for hold in memory.holds}
