"""How much a forecast simulates, and forecasts that are made in slices or carried over from an earlier moment."""

import pytest

from tests.engine.world import manifest
from tests.simulation.forecast.support import HOUR, cluster, forecasts, hours, submit
from vez.engine import Engine
from vez.simulation import forecast
from vez.simulation.forecast import forecasts as module
from vez.simulation.forecast.forecasts import Forecaster
from vez.simulation.forecast.state import CurrentState


@pytest.fixture
def built(monkeypatch):
    """Has one item for each engine that is built from a snapshot."""
    built, of = [], Engine.of
    monkeypatch.setattr(Engine, "of", lambda snapshot: built.append(snapshot) or of(snapshot))
    return built


def forecaster(world):
    return Forecaster(CurrentState(world.engine.snapshot()))


def test_nothing_is_simulated_for_jobs_that_run_or_never_fit(built):
    world = cluster()
    for key, size in {"running": 8, "waiting": 8, "huge": 16}.items():
        submit(world, key, size, 2)
    simulated = forecasts(world)
    assert len(built) == 4

    found = forecast.forecast(world.engine.snapshot(), ["running", "huge"])

    assert len(built) == 5
    assert found == {key: simulated[key] for key in found}


def test_there_is_no_early_or_late_run_if_no_time_is_known(built):
    world = cluster()
    submit(world, "running", 8)
    submit(world, "waiting", 8)

    assert forecasts(world)["waiting"].unknown.kind == "NoDurations"
    assert len(built) == 2


@pytest.mark.parametrize("steps", [30, 6000])
def test_the_size_of_the_slices_changes_nothing(monkeypatch, steps):
    world = cluster(nodes=3, preemption={"withinClusterQueue": "LowerPriority"})
    for index in range(30):
        submit(world, f"job-{index}", 2 ** (index % 4), 1 + index % 5, priority=index % 3)
    monkeypatch.setattr(module, "STEPS", steps)
    found, pauses = [], []
    for size in (1, 7, 10**6):
        monkeypatch.setattr(module, "_SLICE_STEPS", size)
        sliced = forecaster(world)
        pauses.append(len(list(sliced.work())))
        found.append(sliced.forecasts())

    assert found[0] == found[1] == found[2]
    assert pauses[0] > pauses[1] > pauses[2] == 3


def test_earlier_times_hold_for_the_jobs_that_have_not_changed(built):
    world = cluster()
    for key, length in {"first": 1, "second": 2, "third": 3}.items():
        submit(world, key, 8, length)
    earlier = forecaster(world).dated()
    world.wait(HOUR / 2)
    world.finish("first")
    submit(world, "new", 8, 9)
    built.clear()

    found = forecaster(world).carry_over(earlier)

    assert len(built) == 1
    assert (found["third"].position, hours(found["third"].start)[1]) == (1, 3)
    assert (found["second"].start, hours(found["second"].finish)[1]) == (None, 2.5)
    assert (found["new"].position, found["new"].unknown.kind) == (2, "NotYet")

    world.apply(manifest("Pause", "default"))
    assert forecaster(world).carry_over(earlier)["third"].unknown.kind == "Paused"
