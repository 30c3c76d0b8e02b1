"""The types of a trace, and the hints with which a user explains an ambiguous file."""

from dataclasses import dataclass, field, replace
from typing import Literal, Self

import msgspec

CRITICAL = 100
"""The priority that vez gives to the jobs that it marks as critical."""


class TraceJob(msgspec.Struct, frozen=True, gc=False):
    """A job of equal pods, which all start together. Times are seconds on the trace's own clock."""

    name: str
    team: str
    submit: float
    duration: float
    """The seconds of work that the job really needed. A scheduler must not see this."""
    pods: int
    gpus_per_pod: int
    priority: int = 0
    user: str = ""
    time_limit: float | None = None
    """The duration that the job's owner declared."""
    deadline: float | None = None
    not_before: float | None = None
    interruptible: bool = False

    @property
    def gpus(self) -> int:
        return self.pods * self.gpus_per_pod


class SkippedRows(msgspec.Struct):
    """The rows that were left out for one cause."""

    cause: str
    rows: int
    first_line: int
    example: str
    """The faulty value in the first of those rows, if a single value is at fault."""

    def __str__(self) -> str:
        rows = "1 row (line" if self.rows == 1 else f"{self.rows:,} rows (first at line"
        return f"{rows} {self.first_line}{f': {self.example}' if self.example else ''}): {self.cause}"


@dataclass(frozen=True)
class Trace:
    """The jobs that a simulation replays, with an account of how they were read."""

    name: str
    jobs: list[TraceJob]
    """In order of submission, each with a unique name. The list is never empty."""
    synthetic: bool = False
    skipped: list[SkippedRows] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What the reader guessed or adjusted, for the user to see."""
    waits: dict[str, float] = field(default_factory=dict)
    """The seconds that each job really waited, by name. Filled only if `Hints.waits` is set and the file tells."""

    @property
    def teams(self) -> list[str]:
        return sorted({job.team for job in self.jobs})

    def with_critical(self, gpus: int) -> Self:
        """The same trace, in which jobs of at least `gpus` GPUs have the priority `CRITICAL` and all others 0."""
        jobs = [msgspec.structs.replace(job, priority=CRITICAL if job.gpus >= gpus else 0) for job in self.jobs]
        return replace(self, jobs=jobs, notes=[*self.notes, f"jobs of {gpus:,} GPUs or more are marked as critical"])


@dataclass(frozen=True)
class Hints:
    """How to read a file, mostly from flags. For a None, the reader decides, but only if the file is clear."""

    gpus_per_node: int = 8
    """The size of a node. A job is split into pods of at most this size if the file gives only its total GPUs."""
    columns: dict[str, str] = field(default_factory=dict)
    """The file's column for each field. An empty name leaves the field out."""
    time_unit: str | None = None
    duration_unit: str | None = None
    size_unit: Literal["gpus", "nodes"] | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    decimal: Literal[".", ","] | None = None
    waits: bool = False
    """Also read how long each job really waited."""
    ahead: bool = False
    """The jobs have yet to run, as for `vez plan`. Then `submit` defaults to 0, and one faulty row refuses the file."""
