"""While the engine is in a long call, the event loop goes on and the leader stands still."""

import asyncio
import threading

import pytest

from vez.api.config import Configuration
from vez.controller.leader.engine_thread import EngineThread
from vez.engine import Engine
from vez.io.clock import SYSTEM_CLOCK
from vez.workloads.state.engine_access import EngineAccess


class LongCall:
    """A call that lasts until it is told to end, beside one other task of the leader."""

    def __init__(self):
        self.access = EngineAccess(Engine(Configuration()), SYSTEM_CLOCK)
        self.thread = EngineThread(self.access, SYSTEM_CLOCK)
        self.may_end, self.wake = threading.Event(), asyncio.Event()
        self.log = []
        self.error = None

    def work(self):
        self.may_end.wait(60)
        self.log.append("ended")
        if self.error:
            raise self.error
        return "result"

    async def other(self):
        try:
            await self.wake.wait()
        finally:
            self.log.append("other")

    async def lead(self):
        with self.thread.running():
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self.other())
                tasks.create_task(self.thread.call(self.work, self.log.append))


@pytest.fixture
async def call():
    call = LongCall()
    call.leader = asyncio.create_task(call.lead())
    while call.access.available.is_set():
        await asyncio.sleep(0)
    yield call
    call.may_end.set()


async def turns():
    for _ in range(20):
        await asyncio.sleep(0)


async def test_the_result_comes_first_then_the_events_and_then_the_other_tasks(call):
    call.wake.set()
    for event in ("first event", "second event"):
        call.thread.when_free(lambda event=event: call.log.append(event))
    await turns()
    assert call.log == []

    call.may_end.set()
    await call.leader
    assert call.log == ["ended", "result", "first event", "second event", "other"]


async def test_a_leader_that_is_cancelled_runs_nothing_until_the_call_has_ended(call):
    call.leader.cancel()
    await turns()
    assert call.log == [] and not call.leader.done()

    call.may_end.set()
    await asyncio.wait([call.leader])
    assert call.log == ["ended", "other"] and call.access.available.is_set()


async def test_an_exception_reaches_the_caller(call):
    call.error = RuntimeError("a bug")
    call.may_end.set()
    with pytest.raises(ExceptionGroup) as raised:
        await call.leader
    assert raised.value.exceptions == (call.error,)


async def test_a_put_off_event_may_start_another_long_call_which_later_events_wait_for(call):
    second_may_end = threading.Event()

    def start_second():
        call.thread.call_from_callback(lambda: second_may_end.wait(60), lambda outcome: call.log.append(outcome()))
        call.log.append("started")

    call.wake.set()
    call.thread.when_free(start_second)
    call.thread.when_free(lambda: call.log.append("event"))
    call.may_end.set()
    while "started" not in call.log:
        await asyncio.sleep(0)
    await turns()
    assert call.log == ["ended", "result", "started"]

    second_may_end.set()
    await call.leader
    assert call.log[3:] == [True, "event", "other"]


async def test_a_long_call_from_a_callback_stops_the_leader_and_hands_over_its_error():
    call = LongCall()
    call.error = ValueError("malformed")

    def then(outcome):
        with pytest.raises(ValueError, match="malformed"):
            outcome()
        call.log.append("handled")

    with call.thread.running():
        other = asyncio.create_task(call.other())
        await turns()
        call.thread.call_from_callback(call.work, then)
        call.thread.when_free(lambda: call.log.append("event"))
        call.wake.set()
        await turns()
        assert call.log == []
        call.may_end.set()
        await other
    assert call.log == ["ended", "handled", "event", "other"]
