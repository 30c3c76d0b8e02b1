"""`vez why`: one job's cause, who is ahead of it, who evicted it, and what would start it sooner."""

import contextlib
import re

from msgspec import Struct

from vez.api import frameworks, kinds, times
from vez.api.meta import find_condition
from vez.api.report import Ahead, Cause, JobReport, Suggestion
from vez.api.verdict import alternatives, nearest, show
from vez.errors import UserError
from vez.inquiry import states, survey
from vez.inquiry.reading import Forbidden, Reader
from vez.inquiry.records import Record
from vez.inquiry.states import JobState
from vez.inquiry.survey import Survey

# As vez and Kueue word it.
_PREEMPTION = re.compile(
    r"\(UID: (?P<uid>[^,\s]+), JobUID: [^)]*\) (?:because of|due to) (?P<why>[^;]+)"
    r"(?:; preemptor path: \S*/(?P<queue>[^/;\s]+))?"
)
_KINDS = {
    spelling: name
    for name in ("Workload", "Job", *frameworks.BY_NAME, "Pod", "Deployment", "StatefulSet", "LeaderWorkerSet")
    for spelling in (name.lower(), f"{name.lower()}s")
}


class Eviction(Struct, kw_only=True):
    """The latest."""

    count: int
    at: str | None
    """Unknown once the job has started again."""
    preempted: bool = False
    cause: str
    by: str | None = None
    """The preemptor, if it still exists and the user may see it. One of another namespace is namespace/name."""
    by_cluster_queue: str | None = None


class Explanation(Struct, kw_only=True):
    now: str
    source: survey.Source
    job: JobState
    ahead: list[Ahead] = []
    eviction: Eviction | None = None
    suggestions: list[Suggestion] | None = None
    """None where they were not looked for."""


async def explanation(reader: Reader, namespace: str | None, name: str) -> Explanation:
    """`name` is a job's or a Workload's, and may begin with its kind or its namespace and a slash."""
    prefix, _, name = name.rpartition("/")
    kind = kind_named(prefix)
    if prefix and not kind:
        namespace = prefix
    seen = await survey.take(reader, namespace)
    record = _find(seen, namespace, kind, name)
    found = explain(seen, record, seen.told([record], explain=True).get(record.key))
    if found.job.reason is states.NO_WORKLOAD:
        found.job.reason = await _complaint(reader, record) or found.job.reason
    return found


def kind_named(prefix: str) -> str | None:
    """In any of kubectl's spellings, such as jobs or job.batch."""
    return _KINDS.get(prefix.lower().partition(".")[0])


def explain(seen: Survey, record: Record, told: JobReport | None) -> Explanation:
    job = states.state_of(record, told, seen.now)
    found = Explanation(now=times.format_time(seen.now), source=seen.source, job=job, eviction=_eviction(seen, record))
    if told and not told.running and job.state == "Waiting":
        found.ahead = told.ahead
        found.suggestions = told.suggestions if told.advised or told.suggestions else None
    return found


def _find(seen: Survey, namespace: str | None, kind: str | None, name: str) -> Record:
    named = [each for each in seen.records.jobs if name in _names(each)]
    if kind == kinds.WORKLOAD.name:
        named = [each for each in named if each.workload]
    elif kind:
        named = [each for each in named if each.ref.kind == kind]
    if not any(namespace in (None, each.namespace) for each in named):
        named += [whole for part, whole in seen.records.parts if part == name]
    here = [each for each in named if namespace in (None, each.namespace)]
    if len({each.namespace for each in here}) == 1:
        here = [each for each in here if not states.has_ended(each)] or here
        if len(titles := {f"{each.ref.kind.lower()}/{each.ref.name}" for each in here if each.job}) > 1:
            raise UserError(f"jobs of several kinds are called {show(name)}; try {alternatives(sorted(titles))}")
        return min(here, key=lambda each: each.job is None)
    if named:
        places = alternatives(sorted({f"-n {each.namespace}" for each in named})[:5])
        problem = f"there is no job {show(name)} in namespace {namespace}" if namespace else "that name is not unique"
        raise UserError(f"{problem}; try {places}")
    if kind and (other := next((each for each in seen.within(namespace) if each.ref.name == name), None)):
        raise UserError(f"there is no {kind} {show(name)}; did you mean {other.ref.kind.lower()}/{name}?")
    guess = nearest(name, {each.ref.name for each in seen.within(namespace)})
    where = f"namespace {namespace}" if namespace else "any namespace"
    fix = f"did you mean {guess}?" if guess else "`vez queue` lists them"
    raise UserError(f"there is no job {show(name)} in {where}; {fix}")


def _names(record: Record) -> tuple[str, ...]:
    return (record.ref.name, record.workload.metadata.name) if record.workload else (record.ref.name,)


def _eviction(seen: Survey, record: Record) -> Eviction | None:
    status = record.workload.status if record.workload else None
    if status is None or (condition := find_condition(status.conditions, "Evicted")) is None:
        return None
    eviction = Eviction(
        count=max(1, sum(each.count for each in status.scheduling_stats.evictions) if status.scheduling_stats else 0),
        at=condition.last_transition_time if condition.status == "True" else None,
        cause=condition.message.removeprefix("Previously: "),
    )
    if said := _PREEMPTION.search(condition.message):
        eviction.preempted, eviction.cause, eviction.by_cluster_queue = True, said["why"], said["queue"]
        if other := seen.records.by_key.get(said["uid"]):
            prefix = "" if other.namespace == record.namespace else f"{other.namespace}/"
            eviction.by = prefix + other.ref.name
    return eviction


async def _complaint(reader: Reader, record: Record) -> Cause | None:
    """The controller has no Workload to write on, so it says in an event what is wrong."""
    assert record.job is not None
    with contextlib.suppress(Forbidden):
        fields = f"type=Warning,involvedObject.uid={record.job.metadata.uid}"
        if events := await reader.list(kinds.EVENT, record.namespace, fields=fields):
            latest = max(events, key=lambda each: each.last_timestamp or "")
            return Cause(kind=states.NO_WORKLOAD.kind, message=f"It has no Workload. {latest.message}")
    return None
