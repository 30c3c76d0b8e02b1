"""Reads a table of jobs in CSV, by working out from its header which column holds which field."""

import re
from collections.abc import Mapping

from vez.api.errors import UserError
from vez.api.verdict import alternatives, nearest, show
from vez.io.traces.model import Hints
from vez.io.traces.records import NotAJob, Row, TraceRecords, UnusableRow
from vez.io.traces.sheet import Sheet

Names = Mapping[str, list[str]]
"""For each field, the names that its column may have, the best first. They are in lower case, without punctuation."""

NAMES: Names = {
    field: names.split()
    for field, names in {
        "job": "job jobid id jobnumber workload jobname name",
        "team": "team tenant vc account project namespace group department queue",
        "user": "user username userid owner submitter",
        "submit": "submit submittime submitted submittedat submittedtime submission submissiontime submitdate "
        "arrival arrivaltime created createdat creationtime queuedat",
        "duration": "duration runtime elapsed elapsedtime executiontime",
        "start": "start starttime started startedat",
        "end": "end endtime ended endedat finish finishtime finished finishedat completedat",
        "pods": "pods numpods nodes numnodes nodenum nnodes nodecount workers numworkers replicas",
        "gpus_per_pod": "gpusperpod gpuperpod gpuspernode gpupernode gpusperworker",
        "gpus": "gpus gpu numgpus numgpu gpunum ngpus gpucount totalgpus gpusrequested numchips",
        "priority": "priority prio",
        "time_limit": "timelimit walltimelimit requestedtime expectedduration maxruntime",
        "deadline": "deadline due dueat duedate",
        "not_before": "notbefore earlieststart startafter",
        "interruptible": "interruptible",
    }.items()
}
_ANY_WILL_DO = ("job", "team", "user")
"""Fields for which the best of several columns is taken, such as id and name. For others, the user must choose."""

_UNITS = {
    word: unit
    for unit, words in {
        "ns": "ns nanos nanoseconds",
        "us": "us µs micros microseconds",
        "ms": "ms millis milliseconds",
        "s": "s sec secs seconds",
        "m": "min mins minutes",
        "h": "h hr hrs hours",
        "d": "days",
    }.items()
    for word in words.split()
}
_WORD = re.compile(r"[^\W_]+")
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)


def parse_name(column: str) -> tuple[str, str | None]:
    """Split a column's heading into its name, as in `Names`, and its unit: "Run Time (min)" gives ("runtime", "m")."""
    words = _WORD.findall(re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", column).lower())
    unit = _UNITS[words.pop()] if len(words) > 1 and words[-1] in _UNITS else None
    return "".join(words), unit


def is_total(cell: str) -> bool:
    """Whether a row's first cell marks it as a spreadsheet's row of totals."""
    return bool(_TOTAL.fullmatch(cell))


def is_known(column: str, hints: Hints) -> bool:
    name = parse_name(column)[0]
    given = (parse_name(each)[0] for each in hints.columns.values())
    return bool(name) and (any(name in names for names in NAMES.values()) or name in given)


def match(table: Sheet, hints: Hints, names: Names = NAMES, clear_only: bool = True) -> dict[str, int]:
    """Map each field to the position of its column.

    If two columns fit one field, that is a `UserError` unless one has the field's own name. With `clear_only=False`,
    the column with the better name is taken instead.
    """
    places = {field: _place(table, field, column) for field, column in hints.columns.items() if column}
    plain = [parse_name(column)[0] for column in table.header]
    for field, known in names.items():
        found = [at for name in known for at, each in enumerate(plain) if each == name and at not in places.values()]
        if field in hints.columns or not found:
            continue
        settled = not clear_only or field in _ANY_WILL_DO or plain[found[0]] == known[0]
        if len(found) > 1 and (not settled or plain[found[0]] == plain[found[1]]):
            first, second = (show(table.header[at]) for at in found[:2])
            fix = "rename one" if first == second else f"choose one with --column {field}=NAME"
            raise UserError(f"{table.where}: columns {first} and {second} could both be {field}; {fix}")
        places[field] = found[0]
    return places


def _place(table: Sheet, field: str, column: str) -> int:
    if field not in NAMES:
        raise UserError(f"--column: {show(field)} is not a field; write FIELD=NAME with {alternatives(NAMES)}")
    for header, wanted in ((table.header, column), (list(map(parse_name, table.header)), parse_name(column))):
        if wanted in header:
            return [*header].index(wanted)
    near = nearest(column, table.header)
    fix = f"did you mean {show(near)}?" if near else f"its columns are {_listed(table.header)}"
    raise UserError(f"{table.where}: has no column {show(column)} for --column {field}; {fix}")


def missing(fields: Mapping[str, object], hints: Hints) -> str | None:
    """The first required field that is not among `fields`, or None if there is none."""
    if "submit" not in fields and not hints.ahead:
        return "submit"
    if "duration" not in fields and not {"start", "end"} <= fields.keys():
        return "duration"
    sizes = {"gpus", "gpus_per_pod", "pods"} if hints.size_unit == "nodes" else {"gpus", "gpus_per_pod"}
    return None if sizes & fields.keys() else "gpus"


def empty_records(table: Sheet, places: Mapping[str, int]) -> TraceRecords:
    """Records that know the headings and units of the columns at `places`, and have no rows yet."""
    columns = {field: table.header[at] for field, at in places.items()}
    units = {field: unit for field, column in columns.items() if (unit := parse_name(column)[1])}
    return TraceRecords(table.path, columns, units, table.delimiter)


def pick(cells: list[str], places: Mapping[str, int]) -> Row:
    return {field: cells[at] for field, at in places.items() if at < len(cells) and cells[at]}


def collect(table: Sheet, places: dict[str, int], least: int = 0) -> TraceRecords:
    """Gather the cells at `places` from each row. A row of more than one cell but fewer than `least` is skipped."""
    records = empty_records(table, places)
    for line, cells in table.rows(places.values()):
        if any(cells[len(table.header) :]):
            records.skip(line, UnusableRow("more cells than the header has; quote a cell that holds the delimiter"))
        elif is_total(first := next(filter(None, cells))):
            records.skip(line, NotAJob("a total, not a job", first))
        elif 1 < len(cells) < least:
            records.skip(line, UnusableRow("fewer cells than the header has; remove a line break within the row"))
        else:
            records.rows[line] = pick(cells, places)
    return records


def read(table: Sheet, hints: Hints) -> TraceRecords:
    """Read a table whose columns have vez's own names, or other names that mean the same."""
    places = match(table, hints)
    if field := missing(places, hints):
        whole_nodes = ", or take whole nodes with --size-unit nodes" if field == "gpus" and "pods" in places else ""
        raise UserError(
            f"{table.where}: no column for {field} among {_listed(table.header)}; "
            f"add a header that has one, or name it with --column {field}=NAME{whole_nodes}"
        )
    if "duration" in places:
        needless = ("end",) if hints.waits else ("start", "end")
        places = {field: at for field, at in places.items() if field not in needless}
    records = collect(table, places)
    guessed = [
        f"{field} from {show(column)}"
        for field, column in records.columns.items()
        if field not in hints.columns and parse_name(column)[0] != NAMES[field][0]
    ]
    if guessed:
        records.notes.append(f"took {', '.join(guessed)}; --column FIELD=NAME changes that")
    if unused := [column for at, column in enumerate(table.header) if column and at not in places.values()]:
        records.notes.append(f"columns not used: {_listed(unused)}")
    return records


def _listed(columns: list[str], most: int = 12) -> str:
    more = f" and {len(columns) - most} more" if len(columns) > most else ""
    return ", ".join(map(show, columns[:most])) + more
