"""Decides from the results so far which scenarios to replay, and replays them, the most important first.

Waits do not always fall as nodes are added. So the search for the fewest nodes does not promise the lowest of all
counts. It ends on two neighbours that were both replayed: a count that meets the goals, and one less that misses them.
If that one misses narrowly, the count below it must miss too.
"""

import math
import pickle
import time
from collections.abc import Callable, Iterator
from concurrent import futures
from functools import lru_cache, partial
from typing import Literal, NamedTuple

from vez.analysis.sizing import validation
from vez.analysis.sizing.baseline import Baseline
from vez.analysis.sizing.estimates import RoughModel
from vez.analysis.sizing.goals import Goal
from vez.analysis.sizing.scenario import Scenario, ScenarioResult, jobs_for, play
from vez.api.errors import UserError
from vez.simulation.replay import parallel
from vez.simulation.replay.cluster import MAX_NODES

Option = Literal["today", "pooled", "policy", "reclaim", "turns"]
"""The ways to run the queues. Each includes the changes of those before it."""
Cause = Literal["quota", "fragmentation", "idle", "serving", "order", "shortage"]
"""The causes of waiting, in the order in which they are removed."""

MAX_GROWTH = 10
"""No search goes beyond this many times today's nodes."""
_TRUSTED = 2
"""For how many steps in a row a search follows the estimates without a safeguard."""
_NEAR = 0.1
"""The least distance, in nodes, that is assumed between a count and the point at which the goals are just met."""
_NARROW = 0.25
"""A miss is narrow if it is by no more than this part of each goal."""
_MIN_JOBS_FOR_PROCESSES = 1000
"""A trace with fewer jobs is replayed in less time than a process takes to start, so it runs in a thread."""


class Bracket(NamedTuple):
    """The state of a search for the fewest nodes: the closest counts known to miss and to meet the goals."""

    missed: int | None
    met: int | None
    next: int | None
    """The count to replay next, or None if the search has finished."""


NOT_SEARCHED = Bracket(None, None, None)


class Reading(NamedTuple):
    """What the replay of one node count says."""

    met: bool
    spare: float
    """An estimate of the nodes that could be removed, which is negative if nodes are lacking. It may be far off."""
    narrow_miss: bool = False


def narrow(read: Callable[[int], Reading | None], start: int, least: int, most: int) -> Bracket:
    """Move from `start` by the estimates until the answer changes, and then interpolate between the closest counts.

    `read` returns None for a count that has not been replayed, and that count is returned as the next one to replay.
    However wrong the estimates are, the number of replays stays logarithmic: after `_TRUSTED` steps, the steps outwards
    double, and the steps inwards stay close enough to the middle to halve the widest gap that could be left.
    """
    missed = met = widest = None
    distance: dict[int, float] = {}
    count = start
    while (reading := read(count)) is not None:
        missed, met = (missed, count) if reading.met else (count, met)
        distance[count] = max(_NEAR, reading.spare if reading.met else -reading.spare)
        if missed is None or met is None:
            step = round(max(1, distance[count]) * 2 ** max(0, len(distance) - _TRUSTED))
            count = max(least, count - step) if reading.met else min(most, count + step)
        elif met - missed > 1:
            widest = math.ceil(widest / 2) if widest else (met - missed) << (_TRUSTED - 1)
            guess = round(missed + (met - missed) * distance[missed] / (distance[missed] + distance[met]))
            count = min(max(guess, missed + 1, met - widest), met - 1, missed + widest)
        if count in (missed, met):
            return _look_below(read, Bracket(missed, met, None), least)
    return Bracket(missed, met, count)


def _look_below(read: Callable[[int], Reading | None], found: Bracket, least: int) -> Bracket:
    """One replay is chaotic, so a count may meet the goals although the next higher one just missed them."""
    if found.met is None or found.missed is None or found.missed <= least:
        return found
    if not ((missed := read(found.missed)) and missed.narrow_miss):
        return found
    if (below := read(found.missed - 1)) is None:
        return found._replace(next=found.missed - 1)
    return narrow(read, found.missed - 1, least, found.missed - 1) if below.met else found


class SizingSearch:
    """The scenarios of one `vez advise`, and their results. Options that come to the same scenario share a replay."""

    def __init__(self, baseline: Baseline) -> None:
        self.baseline = baseline
        self.results: dict[Scenario, ScenarioResult] = {}
        self.today = Scenario(policy=baseline.has_policy)
        self.options = self._options()
        """The scenario of each option on today's fleet."""
        *_, self.best = self.options.values()
        """The last option, which includes every change."""
        self.turns = self.best._replace(turns=True)
        """That option with every job marked. No verdict rests on it, since only the jobs' owners can bring it about."""
        self.without_cause = self._without_cause()
        """For each cause of waiting, the scenario from which it and all earlier causes are removed."""
        self.reshaped = self.without_cause["order"]._replace(services=True)
        """The scenario with every cause removed except the services."""
        self.requested = self.today.on(*baseline.request) if baseline.request else None
        requested = [self.requested] if self.requested else []
        self.reported = [*self.options.values(), *self.without_cause.values(), self.reshaped, *requested]
        """The scenarios whose figures are reported. They are replayed to the end, even once they miss a goal."""
        self._objections: list[str] | None = None
        self._models: dict[Scenario, RoughModel] = {}
        self._lacking: dict[Scenario, float] = {}
        """For each result, the estimate of the GPUs that its fleet lacks."""

    def _options(self) -> dict[Option, Scenario]:
        pooled = self.today._replace(queues=self.baseline.layout.canonical("pooled"))
        policy = pooled._replace(policy=True)
        options: dict[Option, Scenario] = {"today": self.today, "pooled": pooled, "policy": policy}
        if self.baseline.idle:
            options["reclaim"] = policy._replace(reclaim=True)
        return options

    def _without_cause(self) -> dict[Cause, Scenario]:
        baseline = self.baseline
        merged = self.today._replace(queues=baseline.layout.canonical("merged"))
        split = merged._replace(split=any(job.gpus_per_pod > 1 for job in baseline.trace.jobs))
        reclaimed = split._replace(reclaim=bool(baseline.idle))
        alone = reclaimed._replace(services=not baseline.serving_gpus)
        ordered = alone._replace(queues=baseline.layout.canonical("pooled"), policy=True)
        return {"quota": merged, "fragmentation": split, "idle": reclaimed, "serving": alone, "order": ordered}

    @property
    def objections(self) -> list[str]:
        """The reasons why there can be no verdict. They are known once today's scenario has been replayed."""
        if self._objections is None and (today := self.results.get(self.today)):
            self._objections = validation.objections(self.baseline, today.job_times)
        return self._objections or []

    def wanted(self) -> list[Scenario]:
        """The scenarios to replay next, the most important first."""
        return [each for each in dict.fromkeys(self._in_order()) if each not in self.results]

    def _in_order(self) -> Iterator[Scenario]:
        yield from self.reported
        if self.today not in self.results or self.objections:
            return
        # The verdict names the best option and today's policy, so those two are searched before the others.
        today, *others = self.options
        options = list(dict.fromkeys(self.options[name] for name in (*others[-1:], today, *reversed(others))))
        if choice := self.choice():
            yield choice[1]._replace(more=True)
        yield from self._steps(options)
        yield self.turns
        yield from self._steps([self.turns])
        if choice and (stressed := self.with_more_demand()) and stressed[1].next is not None:
            yield self.sized(choice[1]._replace(more=True), stressed[0], stressed[1].next)
        for option in options:
            yield from self._steps([option._replace(week=week) for week in self.baseline.separate_weeks])

    def _steps(self, scenarios: list[Scenario]) -> Iterator[Scenario]:
        for each in scenarios:
            for flavor in self.baseline.flavors:
                if (count := self.fewest(each, flavor).next) is not None:
                    yield self.sized(each, flavor, count)

    def sized(self, scenario: Scenario, flavor: str, nodes: int) -> Scenario:
        """The scenario with this many nodes of the flavor in total."""
        return scenario.on(flavor, nodes - self.baseline.flavors[flavor].nodes)

    def fewest(self, scenario: Scenario, flavor: str) -> Bracket:
        """The search for the fewest nodes of one flavor, with the others as today, from the scenario's count."""
        baseline = self.baseline
        owned, fleet = baseline.flavors[flavor].nodes, len(baseline.today.gpus)
        least, most = min(owned, 1), owned + max(0, min((MAX_GROWTH - 1) * fleet, MAX_NODES - fleet))
        start = owned + scenario.added * (scenario.flavor == flavor)
        if scenario.week is not None:
            if (guess := self._guess_for_week(scenario, flavor)) is None:
                return NOT_SEARCHED
            start = min(max(least, guess), most)
        return narrow(partial(self._read, scenario, flavor), start, least, most)

    def _read(self, scenario: Scenario, flavor: str, nodes: int) -> Reading | None:
        sized, baseline = self.sized(scenario, flavor, nodes), self.baseline
        if not (result := self.results.get(sized)):
            return None
        if sized not in self._lacking:
            gpus = sum(baseline.today.gpus.values()) + baseline.gpus(flavor, sized.added)
            self._lacking[sized] = self._model(sized).lacking(gpus, result.values, result.stopped_at)
        whole = result.stopped_at == math.inf and not result.never_ran and scenario.week is None
        close = whole and all(map(_nearly_allows, baseline.goals, result.values))
        return Reading(result.met, -self._in_nodes(flavor, self._lacking[sized]), close)

    def _guess_for_week(self, scenario: Scenario, flavor: str) -> int | None:
        """Where the search for one week starts: at the whole history's answer, moved by what the model says.

        An option that has no answer takes that of the best option. It is None until there is one to take.
        """
        whole = scenario._replace(week=None)
        found = self.fewest(whole, flavor)
        if found.next is None and found.met is None:
            found = self.fewest(self.best, flavor)
        if found.next is not None or found.met is None:
            return None
        return found.met + round(self._in_nodes(flavor, self._model(scenario).needed - self._model(whole).needed))

    def _model(self, scenario: Scenario) -> RoughModel:
        """The model knows nothing of queues and nodes, so scenarios with the same jobs share one."""
        key = Scenario(reclaim=scenario.reclaim, more=scenario.more, week=scenario.week)
        if key not in self._models:
            self._models[key] = RoughModel(*jobs_for(self.baseline, key))
        return self._models[key]

    def _in_nodes(self, flavor: str, gpus: float) -> float:
        return gpus / (self.baseline.gpus(flavor, 1) * self.baseline.speeds.get(flavor, 1))

    def choice(self) -> tuple[Option, Scenario] | None:
        """The first option that meets the goals on today's fleet, or else the cheapest purchase. None until known."""
        if not all(each in self.results for each in self.options.values()):
            return None
        for name, scenario in self.options.items():
            if self.results[scenario].met:
                return name, scenario
        return self.cheapest() if all(map(self.searched, self.options.values())) else None

    def searched(self, scenario: Scenario) -> bool:
        """Whether the search for the scenario's fewest nodes has finished for every flavor."""
        return all(self.fewest(scenario, flavor).next is None for flavor in self.baseline.flavors)

    def cheapest(self, *among: Option) -> tuple[Option, Scenario] | None:
        """The cheapest purchase found so far: by price if every flavor has one, and otherwise by GPUs.

        Among equals, the earliest option wins, since it changes least.
        """
        baseline = self.baseline
        prices = baseline.prices if baseline.flavors.keys() <= baseline.prices.keys() else {}
        found = [
            (name, self.sized(self.options[name], flavor, nodes))
            for name in among or self.options
            for flavor in baseline.flavors
            if (nodes := self.fewest(self.options[name], flavor).met) is not None
        ]

        def cost(purchase: tuple[Option, Scenario]) -> float:
            flavor, added = purchase[1].flavor, purchase[1].added
            return added and baseline.gpus(flavor, added) * prices.get(flavor, 1.0)

        return min(found, key=cost, default=None)

    def with_more_demand(self) -> tuple[str, Bracket] | None:
        """If the choice misses the goals with more demand, return a flavor and the search for its nodes."""
        if not (choice := self.choice()):
            return None
        stressed = choice[1]._replace(more=True)
        if stressed not in self.results or self.results[stressed].met:
            return None
        flavor = stressed.flavor or next(iter(self.baseline.flavors))
        return flavor, self.fewest(stressed, flavor)


def _nearly_allows(goal: Goal, value: float | None) -> bool:
    return value is None or goal.allows(value) or abs(value - goal.limit) <= _NARROW * goal.limit


def run_search(search: SizingSearch, seconds: float, progress: Callable[[], None]) -> None:
    """Replay the scenarios that the search wants, on every core, until it wants no more or time is up."""
    deadline = time.time() + seconds
    many = len(search.baseline.trace.jobs) >= _MIN_JOBS_FOR_PROCESSES
    cores = parallel.cores() if many else 1
    player = partial(_play_pickled, pickle.dumps(search.baseline)) if many else partial(play, search.baseline)
    playing: dict[futures.Future[ScenarioResult | None], Scenario] = {}
    with parallel.workers(cores) if many else futures.ThreadPoolExecutor(1) as pool:
        while True:
            for scenario in search.wanted() if time.time() < deadline else ():
                if len(playing) < cores and scenario not in playing.values():
                    future = pool.submit(player, scenario, scenario in (*search.reported, search.turns), deadline)
                    playing[future] = scenario
            if not playing:
                return
            for done in futures.wait(playing, return_when=futures.FIRST_COMPLETED).done:
                scenario = playing.pop(done)
                try:
                    if outcome := done.result():
                        search.results[scenario] = outcome
                except futures.BrokenExecutor:
                    raise UserError("a replay was killed, perhaps for lack of memory; give a shorter history") from None
            progress()


_unpickled = lru_cache(maxsize=1)(pickle.loads)


def _play_pickled(baseline: bytes, scenario: Scenario, reported: bool, deadline: float) -> ScenarioResult | None:
    """`play` in a worker process, which unpickles the baseline only for its first replay."""
    return play(_unpickled(baseline), scenario, reported, deadline)
