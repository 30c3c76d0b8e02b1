"""Forecasts when each job starts and finishes, by running the engine forward three times.

- In the expected run, each job takes its expected duration and no new job arrives.
- In the early run, each job is as short as the shortest similar job was.
- In the late run, each job is as long as the longest similar job was, and the queues stay full: a job that ends is
  followed by a copy of itself, which overtakes waiting jobs wherever the queue's order allows.
"""

import math
from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from vez.engine.snapshot import Snapshot
from vez.simulation.forecast import unknowns
from vez.simulation.forecast.forward import ForwardSimulation, setup_steps
from vez.simulation.forecast.state import CurrentState, is_running
from vez.simulation.forecast.unknowns import NoForecast
from vez.simulation.loop import StepBudget

STEPS = 6000
"""The budget of one run, not counting the cost of building its engine."""
_REPEATS = 2
_SOONER, _LATER = 0.75, 1.0
_SLICE_STEPS = 20
_SHORT, _EXPECTED, _LONG = range(3)
"""The fields of a `DurationRange`."""

DeadlineStatus = Literal["OnTime", "AtRisk", "Late", "Unknown"]


class TimeRange(NamedTuple):
    """When something is expected to happen, with the earliest and the latest moment that is plausible."""

    earliest: float
    expected: float
    latest: float
    """Infinite if the late run did not get that far."""

    def widened(self, sooner: float, later: float) -> "TimeRange":
        return TimeRange(self.earliest - sooner, self.expected, self.latest + later)


class Forecast(Struct, frozen=True, gc=False):
    """What is predicted for one job."""

    position: int | None
    """The job's place in its ClusterQueue, from 1. None if it runs, is about to start, or is not in its queue."""
    start: TimeRange | None
    """None if the job runs already, or if its start is unknown."""
    finish: TimeRange | None
    unknown: NoForecast | None
    """Why a waiting job has no start, or else why the job has no finish."""
    deadline_status: DeadlineStatus | None
    """Whether the job is expected to meet its deadline. None if it has none."""


class PlayedRun(NamedTuple):
    """What is kept of a `ForwardSimulation`, whose engine takes far more memory."""

    starts: dict[str, float]
    ends: dict[str, float]
    now: float
    """How far the run got."""
    unreached: NoForecast | None
    """Why it did not see every job start. None if nothing more would ever have happened."""
    ended: Sequence[str] = ()
    ended_before: Mapping[str, int] = {}


class DatedForecasts(NamedTuple):
    """Forecasts, with the moment at which they were made and what was true of each job then."""

    now: float
    jobs: dict[str, tuple[object, Forecast]]


def forecast(snapshot: Snapshot, keys: Collection[str] | None = None) -> dict[str, Forecast]:
    """Forecast these workloads, or by default all that wait or run. Asking for fewer can end the runs sooner."""
    return Forecaster(CurrentState(snapshot), keys).forecasts()


class Forecaster:
    """Makes each run when it is first needed, or a slice at a time with `work`. It keeps no engine between two runs."""

    def __init__(self, state: CurrentState, keys: Collection[str] | None = None) -> None:
        self._snapshot, self._entries, self._views = state.snapshot, state.entries, state.views
        self._positions, self._durations = state.positions, state.durations
        self._starting, self._settled, self._paused = state.starting, state.settled, state.engine.paused
        self._keys = list(state.entries if keys is None else keys)
        causes = ((key, unknowns.lasting_cause(state.shared_reason(key))) for key in self._keys)
        self._lasting_causes = {key: cause for key, cause in causes if cause}
        with_deadline = (key for key in self._keys if state.entries[key].spec.timing.deadline is not None)
        self._known_late = {key for key in with_deadline if state.engine.lateness(key)}
        self._expected: PlayedRun | None = None
        self._extremes: list[PlayedRun] = []
        """The early and the late run."""
        self._first_known: dict[str | None, int] = {}
        """For each cohort tree, how many jobs had ended before the first one whose duration was more than a guess."""
        self._trees_with_services: set[str | None] = set()

    @property
    def expected(self) -> PlayedRun:
        for _ in self._work_on_expected():
            pass
        assert self._expected is not None
        return self._expected

    def forecasts(self) -> dict[str, Forecast]:
        for _ in self.work():
            pass
        expected = self.expected
        return {key: self._forecast(key, expected, self._extremes) for key in self._keys}

    def work(self) -> Iterator[bool]:
        """Make the missing runs. Wherever the caller may pause, this yields whether a new run is about to begin."""
        yield from self._work_on_expected()
        ends = self.expected.ends
        if not self._extremes and any(map(self._needs_range, self._keys)):
            reached = [key for key in self._keys if key in ends]
            early = yield from self._play(_SHORT, reached, STEPS)
            late = yield from self._play(_LONG, reached, 2 * STEPS, _REPEATS)
            self._extremes = [early, late]

    def dated(self) -> DatedForecasts:
        jobs = {key: (self._premises(key), each) for key, each in self.forecasts().items()}
        return DatedForecasts(self._snapshot.now, jobs)

    def carry_over(self, earlier: DatedForecasts | None) -> dict[str, Forecast]:
        """Forecast without any run, from the times that were forecast earlier. Positions and deadlines are current.

        Of the jobs that have changed since, one that runs or starts at once ends after its own duration.
        """
        early, expected, late = (self._at_once(length) for length in (_SHORT, _EXPECTED, _LONG))
        found, known = {}, earlier.jobs if earlier else {}
        for key in self._keys:
            premises, old = known.get(key) or (None, None)
            if old and premises == self._premises(key):
                status = self._deadline_status(key, old.finish)
                found[key] = Forecast(self._positions.get(key), old.start, old.finish, old.unknown, status)
            else:
                found[key] = self._forecast(key, expected, (early, late))
        return found

    def no_start(self, key: str) -> NoForecast | None:
        """Return why the start of a waiting job cannot be predicted, or None if it can."""
        return self._no_start(key, self.expected)

    def _premises(self, key: str) -> object:
        return self._entries[key], self._lasting_causes.get(key), self._paused, key in self._starting

    # The runs

    def _work_on_expected(self) -> Iterator[bool]:
        if self._expected is None:
            awaited = [key for key in self._keys if key not in self._lasting_causes]
            run = self._expected = yield from self._play(_EXPECTED, awaited, STEPS)
            for count, key in enumerate(run.ended):
                if self._views[key].estimate.source != "unknown":
                    self._first_known.setdefault(self._views[key].tree, count)
            views = (self._views[key] for key in run.ends)
            self._trees_with_services = {view.tree for view in views if view.estimate.source == "endless"}

    def _play(self, length: int, awaited: list[str], steps: int, repeats: int = 0) -> Generator[bool, None, PlayedRun]:
        """Play until the awaited jobs have started. That is now if all start at once, or all run and none must stop."""
        running = self._settled and all(is_running(self._entries[key]) for key in awaited)
        if running or (awaited and self._starting.issuperset(awaited)):
            return self._at_once(length)
        yield True
        budget = StepBudget(setup_steps(self._snapshot) + steps)
        durations = {key: each[length] for key, each in self._durations.items()}
        run = ForwardSimulation(self._snapshot, durations, budget, repeats)
        for _ in run.play_in_slices(awaited, _SLICE_STEPS):
            yield False
        unreached = None if run.at_rest else unknowns.TOO_FAR_BACK if budget.spent else unknowns.BEYOND_HORIZON
        return PlayedRun(run.starts, run.ends, run.now, unreached, run.ended, run.ended_before)

    def _at_once(self, length: int) -> PlayedRun:
        """The run in which no time passes."""
        now = self._snapshot.now
        starts = dict.fromkeys(self._starting, now)
        began = {key: min(entry.since, now) for key, entry in self._entries.items() if is_running(entry)} | starts
        ends = {key: max(now, since + self._durations[key][length]) for key, since in began.items()}
        return PlayedRun(starts, ends, now, unknowns.NOT_YET)

    # One job

    def _needs_range(self, key: str) -> bool:
        return not (self._no_finish(key, self.expected) if is_running(self._entries[key]) else self.no_start(key))

    def _no_start(self, key: str, run: PlayedRun) -> NoForecast | None:
        if key in self._lasting_causes:
            return self._lasting_causes[key]
        if self._paused:
            return unknowns.PAUSED
        tree = self._views[key].tree
        if key in run.starts:
            guessed = key in run.ended_before and run.ended_before[key] <= self._first_known.get(tree, math.inf)
            return unknowns.NO_DURATIONS if guessed else None
        return run.unreached or (unknowns.BEHIND_SERVICES if tree in self._trees_with_services else unknowns.BLOCKED)

    def _no_finish(self, key: str, run: PlayedRun) -> NoForecast | None:
        source = self._views[key].estimate.source
        if source in ("endless", "unknown"):
            return unknowns.ENDLESS if source == "endless" else unknowns.NO_DURATION
        return None if key in run.ends else unknowns.EVICTED

    def _forecast(self, key: str, expected: PlayedRun, extremes: Sequence[PlayedRun]) -> Forecast:
        start = finish = None
        sooner = later = 0.0
        waits = not is_running(self._entries[key])
        unknown = self._no_start(key, expected) if waits else None
        if waits and not unknown:
            start = _range(key, expected.starts, *(run.starts for run in extremes))
            sooner, later = self._margins(key, start)
            start = start.widened(sooner, later)
        if not (unknown := unknown or self._no_finish(key, expected)):
            finish = _range(key, expected.ends, *(run.ends for run in extremes)).widened(sooner, later)
        return Forecast(self._positions.get(key), start, finish, unknown, self._deadline_status(key, finish))

    def _margins(self, key: str, start: TimeRange) -> tuple[float, float]:
        """Three runs are few, so a job may start this much sooner, or later, than it does in any of them."""
        earliest, expected, latest = start
        ready = max(self._snapshot.now, self._entries[key].spec.timing.not_before or 0.0)
        return max(0.0, min(_SOONER * (expected - earliest), earliest - ready)), _LATER * (latest - expected)

    def _deadline_status(self, key: str, finish: TimeRange | None) -> DeadlineStatus | None:
        deadline = self._entries[key].spec.timing.deadline
        if deadline is None:
            return None
        if finish is None:
            return "Late" if key in self._known_late or deadline < self._snapshot.now else "Unknown"
        if finish.expected > deadline:
            return "Late"
        return "AtRisk" if key in self._known_late or finish.latest > deadline else "OnTime"


def _range(key: str, expected: dict[str, float], early: dict[str, float], late: dict[str, float]) -> TimeRange:
    """Any run may give either end, because shortening one job can delay another, and lengthening it can help."""
    moments = (early.get(key, expected[key]), expected[key], late.get(key, math.inf))
    return TimeRange(min(moments), expected[key], max(moments))
