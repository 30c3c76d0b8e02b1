"""A simulation from a snapshot into the future, in which each job runs for a given duration."""

import math
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Self

from msgspec.structs import replace

from vez.api import times
from vez.api.checkpoints import kept_work
from vez.api.incidents import Boost
from vez.api.reservation import DAY, Reservation
from vez.engine import Engine
from vez.engine.snapshot import Snapshot
from vez.engine.types.spec import Admit, Evict
from vez.simulation.forecast.state import is_running
from vez.simulation.loop import Simulation, StepBudget

HORIZON = 30.0 * DAY
"""How far ahead a forecast looks, in seconds."""
_PATIENCE = 2.0 * DAY
_OBJECTS_PER_STEP = 8


def setup_steps(snapshot: Snapshot) -> float:
    """The steps of a `StepBudget` that it costs to build an engine from this snapshot."""
    return (len(snapshot.objects) + len(snapshot.entries) + len(snapshot.pods)) / _OBJECTS_PER_STEP


class ForwardSimulation(Simulation):
    """Plays the jobs of a snapshot. A job starts the moment it is admitted, and stops the moment it is evicted.

    `durations` has each job's seconds by workload key; a running job's count from its admission. With `repeats`, each
    job that ends is followed by a new copy of itself, that many times in a row, which keeps the queues full.
    """

    def __init__(
        self, snapshot: Snapshot, durations: Mapping[str, float], budget: StepBudget | None = None, repeats: int = 0
    ) -> None:
        super().__init__(Engine.of(snapshot), snapshot.now, _PATIENCE, budget or StepBudget())
        self.starts: dict[str, float] = {}
        """When each job was first admitted in this simulation."""
        self.ends: dict[str, float] = {}
        """When each job's latest run ends or will end. A job that was evicted and waits again is absent."""
        self.evictions: dict[str, Evict] = {}
        """The first eviction of each job that was running in the snapshot."""
        self.ended: list[str] = []
        """The jobs that have ended, in order."""
        self.ended_before: dict[str, int] = {}
        """For each job that started at the very instant at which others ended, the length of `ended` by then."""

        self._budget.steps -= setup_steps(snapshot)
        self._last_event = _last_scheduled_moment(snapshot)
        self._horizon = self.now + HORIZON
        self._last_end = -math.inf
        self._specs = {entry.spec.key: entry.spec for entry in snapshot.entries}
        self._running_at_first = {entry.spec.key for entry in snapshot.entries if is_running(entry)}
        self._durations = dict(durations)
        self._work_left = dict(durations)
        self._repeats = dict.fromkeys(self._specs, repeats)
        self._running_since: dict[str, float] = {}
        self._awaited: set[str] = set()
        self._unstarted: set[str] = set()
        self._pods: dict[str | None, list[str]] = {}
        for pod in snapshot.pods:
            self._pods.setdefault(pod.workload, []).append(pod.key)
        for entry in snapshot.entries:
            if is_running(entry):
                self._begin_run(entry.spec.key, min(entry.since, self.now))
            elif entry.admission:
                self._release([entry.spec.key])

    def play(self, awaited: Collection[str], until: float = math.inf) -> Self:
        """Go on until the awaited jobs have all started, the time `until` is reached, or the budget is spent."""
        self._awaited = set(awaited)
        self._unstarted = self._awaited - self.ends.keys()
        self._settle()
        self._loop(min(until, self._horizon))
        return self

    def play_in_slices(self, awaited: Collection[str], steps: float) -> Iterator[None]:
        """Do what `play` does, and yield each time that about `steps` of the budget have been used."""
        budget = self._budget
        while True:
            later = max(0.0, budget.steps - steps)
            budget.steps -= later
            self.play(awaited)
            interrupted = later and budget.spent
            budget.steps += later
            if not interrupted:
                return
            yield

    @property
    def newly_started(self) -> list[str]:
        """The jobs that waited in the snapshot, have started since, and were not evicted again."""
        return [key for key in self.starts if key in self.ends and key not in self._running_at_first]

    def _done(self) -> bool:
        return not self._unstarted

    def _next_engine_timer(self) -> float:
        return self.engine.next_change

    def _needs_engine_timers(self) -> bool:
        return self._run_ends.earliest() < math.inf

    def _apply_events(self, ended: list[str]) -> None:
        for key in sorted(ended):
            del self._running_since[key]
            self.ended.append(key)
            self._last_end = self.now
            self._remove_pods(key)
            # The job is not reported as finished, because the engine must not learn from made-up durations.
            self.engine.remove(key)
            if self._repeats[key]:
                self._submit_copy(key)

    def _admit(self, decision: Admit) -> None:
        key = decision.key
        if key not in self.starts:
            self.starts[key] = self.now
            if self._last_end == self.now:
                self.ended_before[key] = len(self.ended)
        self._unstarted.discard(key)
        self._begin_run(key, self.now)

    def _evict(self, decision: Evict) -> bool:
        key = decision.key
        if key in self._running_at_first:
            self.evictions.setdefault(key, decision)
        self._work_left[key] -= kept_work(self.now - self._running_since.pop(key), self._specs[key].timing.saves_every)
        del self.ends[key]
        self._run_ends.cancel(key)
        if key in self._awaited:
            self._unstarted.add(key)
        return True

    def _release(self, keys: list[str]) -> None:
        for key in keys:
            self._remove_pods(key)
            self.engine.release(key)

    def _begin_run(self, key: str, since: float) -> None:
        self._running_since[key] = since
        self.ends[key] = max(self.now, since + self._work_left[key])
        self._run_ends.set(key, self.ends[key])

    def _submit_copy(self, key: str) -> None:
        spec, copy = self._specs[key], f"{key}\n+"
        timing = replace(spec.timing, deadline=None, not_before=None)
        self._specs[copy] = replace(spec, key=copy, name="", created=self.now, timing=timing, evictions=0)
        self._work_left[copy] = self._durations[copy] = self._durations[key]
        self._repeats[copy] = self._repeats[key] - 1
        self.engine.submit(self._specs[copy])

    def _remove_pods(self, key: str) -> None:
        for pod in self._pods.pop(key, ()):
            self.engine.remove_pod(pod)


def _last_scheduled_moment(snapshot: Snapshot) -> float:
    """The latest not-before time, or end of a backoff, a Reservation or a Boost. A job may wait for any of these."""
    moments = [snapshot.now, *(entry.spec.timing.not_before or 0.0 for entry in snapshot.entries)]
    moments += (entry.spec.backoff_until for entry in snapshot.entries)
    for each in snapshot.objects:
        with suppress(ValueError):
            if isinstance(each, Reservation) and (window := each.spec.window(snapshot.now)):
                moments.append(window.end)
            elif isinstance(each, Boost):
                moments.append(times.parse_time(each.spec.until))
    return max(moments)
