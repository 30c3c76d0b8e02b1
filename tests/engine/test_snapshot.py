import pickle

import pytest

from tests.engine.test_random_events import RandomWorld
from vez.engine import Engine


@pytest.mark.parametrize("seed", range(10))
def test_an_engine_built_from_a_snapshot_has_the_same_books(seed):
    world = RandomWorld(seed)
    for index in range(60):
        world.step(index)
    snapshot = world.engine.snapshot()
    twin = Engine.of(pickle.loads(pickle.dumps(snapshot)))
    twin.check()
    assert twin.snapshot().entries == snapshot.entries
    for name in "abcd":
        assert twin.cluster_queue_status(name).usage == world.engine.cluster_queue_status(name).usage
