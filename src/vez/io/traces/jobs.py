"""Turns rows of text into jobs. Each cell is parsed and checked, and a row that fails is counted under its cause."""

import contextlib
import math
from collections import Counter
from collections.abc import Callable

import msgspec

from vez.io.traces import numbers, timestamps
from vez.io.traces.model import Hints, TraceJob
from vez.io.traces.records import NotAJob, Row, TraceRecords, UnusableRow

MAX_DURATION = 366 * numbers.DAY
MAX_GPUS = 1_000_000
MAX_TIME = 1e11
DEFAULT_TEAM = "all"

_BLANKS = frozenset({"-", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "unknown", "\\n"})
_YES, _NO = {"true", "yes", "y", "1", "1.0"}, {"false", "no", "n", "0", "0.0", ""}
_NO_LIMIT = frozenset({"unlimited", "infinite", "inf", "partition_limit", "invalid"})
_A_NUMBER = "a number"
_A_DURATION = "a duration such as 90, 01:30:00 or 1h30m"
_A_MOMENT = "a time like the others, as a number or as a date such as 2030-01-31 18:00:00"


def from_records(records: TraceRecords, hints: Hints) -> tuple[list[TraceJob], dict[str, float]]:
    """The jobs in order of submission, and the recorded wait of each by name.

    Rows that are left out are added to `records.skipped`, and adjustments to `records.notes`.
    """
    reader = _JobParser(records, hints)
    jobs: dict[str, TraceJob] = {}
    waits: dict[str, float] = {}
    seen: set[TraceJob] = set()
    copies: Counter[str] = Counter()
    for number, (line, row) in enumerate(records.rows.items(), 1):
        try:
            job = reader.job(row, number)
            if job in seen:
                raise UnusableRow("the same as an earlier row", job.name)
        except UnusableRow as why:
            records.skip(line, why)
            continue
        seen.add(job)
        name = job.name
        while name in jobs:
            copies[job.name] += 1
            name = f"{job.name}#{copies[job.name] + 1}"
        jobs[name] = job if name == job.name else msgspec.structs.replace(job, name=name)
        if hints.waits and (wait := reader.wait(row, job)) is not None:
            waits[name] = wait
    teams = {job.team for job in jobs.values()}
    adjusted = {
        "teams that differ from another only in letter case, and are kept apart": len(teams)
        - len({*map(str.lower, teams)}),
        "jobs whose name was taken, and got a suffix such as #2": copies.total(),
        "jobs rounded up to equal pods of whole GPUs": reader.rounded,
        "jobs due before they were submitted (a deadline is a moment, not a duration)": sum(
            job.deadline is not None and job.deadline < job.submit for job in jobs.values()
        ),
        "jobs whose earliest start lies before they were submitted (it is a moment, not a duration)": sum(
            job.not_before is not None and job.not_before < job.submit for job in jobs.values()
        ),
    }
    records.notes += [f"{what}: {count:,}" for what, count in adjusted.items() if count]
    return sorted(jobs.values(), key=lambda job: job.submit), waits


class _JobParser:
    """Parses the rows of one file, with the decimal mark and the format of times that the file shows."""

    def __init__(self, records: TraceRecords, hints: Hints) -> None:
        self.rounded = 0
        self._records = records
        self._hints = hints
        self._has_submit = "submit" in records.columns
        self._decimal = hints.decimal or numbers.decimal_mark(records)
        self._moment = timestamps.reader(records, hints, self._decimal)

    def job(self, row: Row, number: int) -> TraceJob:
        submit = self._cell(row, "submit", self._moment, _A_MOMENT) if self._has_submit else 0
        if submit is None:
            raise UnusableRow("no submit time")
        if not 0 <= submit <= MAX_TIME:
            raise UnusableRow("a submit time below zero, or thousands of years ahead", row["submit"])
        priority = self._cell(row, "priority", self._number, _A_NUMBER) or 0
        if priority % 1 or abs(priority) >= 2**31:
            raise UnusableRow("a priority that is not a whole number of 32 bits", row["priority"])
        duration, time_limit = self._duration(row), self._time_limit(row)
        deadline = self._cell(row, "deadline", self._moment, _A_MOMENT)
        not_before = self._cell(row, "not_before", self._moment, _A_MOMENT)
        if not_before is not None and self._has_submit and not_before > submit + MAX_DURATION:
            raise UnusableRow("an earliest start more than a year after the submit time", row["not_before"])
        pods, gpus_per_pod = self._shape(row)
        return TraceJob(
            name=_printable(row.get("job", str(number))),
            team=_printable(row.get("team", DEFAULT_TEAM)),
            user=_printable(row.get("user", "")),
            submit=submit,
            duration=duration,
            pods=pods,
            gpus_per_pod=gpus_per_pod,
            priority=int(priority),
            time_limit=time_limit,
            deadline=deadline,
            not_before=not_before,
            interruptible=_is_yes(row.get("interruptible", "")),
        )

    def wait(self, row: Row, job: TraceJob) -> float | None:
        """How long the job really waited. An implausible start makes this unknown, but does not discard the job."""
        with contextlib.suppress(UnusableRow):
            start = self._cell(row, "start", self._moment, _A_MOMENT)
            wait = self._cell(row, "wait", self._number, _A_NUMBER) if start is None else start - job.submit
            if wait is not None and 0 <= wait <= MAX_DURATION:
                return wait
        return None

    def _duration(self, row: Row) -> float:
        duration = self._cell(row, "duration", self._span, _A_DURATION)
        if duration is None:
            start, end = (self._cell(row, field, self._moment, _A_MOMENT) for field in ("start", "end"))
            if start is None or end is None:
                raise UnusableRow("no duration")
            duration = end - start
        if not 0 <= duration <= MAX_DURATION:
            raise UnusableRow("a duration below zero or above a year", row.get("duration") or row["end"])
        return duration

    def _time_limit(self, row: Row) -> float | None:
        if row.get("time_limit", "").lower() in _NO_LIMIT:
            return None
        limit = self._cell(row, "time_limit", self._span, _A_DURATION)
        return limit if limit and 0 < limit <= MAX_DURATION else None

    def _shape(self, row: Row) -> tuple[int, int]:
        """The number of pods, and the GPUs of each pod."""
        node = self._hints.gpus_per_node
        pods, each, total = (self._count(row, field) for field in ("pods", "gpus_per_pod", "gpus"))
        if self._hints.size_unit == "nodes":
            pods, each, total = pods or total, node, None
            if not pods:
                raise UnusableRow("no nodes")
        if each:
            pods = pods or (total / each if total else 1)
        elif total:
            pods = pods or math.ceil(total / node)
            each = total / pods
        else:
            raise NotAJob("no GPUs") if 0 in (each, total) else UnusableRow("no GPUs")
        if pods * each > MAX_GPUS or max(pods, each) > MAX_GPUS:
            raise UnusableRow(f"more than {MAX_GPUS:,} GPUs")
        self.rounded += bool(pods % 1 or each % 1)
        return math.ceil(pods), math.ceil(each)

    def _count(self, row: Row, field: str) -> float | None:
        count = self._cell(row, field, self._number, _A_NUMBER)
        if count is not None and (count < 0 or (field == "pods" and (count % 1 or not count))):
            raise UnusableRow(f"{self._records.columns[field]} is not a count", row[field])
        return count

    def _cell(self, row: Row, field: str, read: Callable[[str, str], float], expected: str) -> float | None:
        text = row.get(field)
        if text is None or text.lower() in _BLANKS:
            return None
        try:
            return read(field, text)
        except ValueError:
            raise UnusableRow(f"{_printable(self._records.columns[field])} is not {expected}", text) from None

    def _number(self, _: str, text: str) -> float:
        return numbers.number(text, self._decimal)

    def _span(self, field: str, text: str) -> float:
        return numbers.duration(text, self._hints.duration_unit or self._records.units.get(field, "s"), self._decimal)


def _is_yes(cell: str) -> bool:
    if cell.lower() not in _YES | _NO:
        raise UnusableRow("an interruptible that is neither true nor false", cell)
    return cell.lower() in _YES


def _printable(name: str) -> str:
    """Replace control characters with spaces, since a terminal would take them for commands."""
    return name if name.isprintable() else "".join(each if each.isprintable() else " " for each in name)
