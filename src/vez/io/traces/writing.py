"""Writes CSV. Numbers lose no precision, and text that a spreadsheet would run as a formula gets a leading `'`."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from vez.api.errors import UserError
from vez.io.traces.model import Trace

_FORMULA = re.compile(r"\s*[=+\-@](?!\d+$)")
_FIELDS = (
    "team",
    "user",
    "submit",
    "duration",
    "pods",
    "gpus_per_pod",
    "priority",
    "time_limit",
    "deadline",
    "not_before",
)


def write_trace(path: Path, trace: Trace) -> None:
    fields = (*_FIELDS, "interruptible") if any(job.interruptible for job in trace.jobs) else _FIELDS
    write_csv(path, ("job", *fields), ([job.name, *(getattr(job, each) for each in fields)] for job in trace.jobs))


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[str | float | None]]) -> None:
    try:
        with path.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(header)
            writer.writerows(map(_cell, row) for row in rows)
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}; give a path that you can write to") from None


def _cell(value: str | float | None) -> str:
    if isinstance(value, str):
        return f"'{value}" if _FORMULA.match(value) else value
    return "" if value is None else repr(value).removesuffix(".0")
