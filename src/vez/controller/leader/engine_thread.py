"""Runs the engine's long calls on a thread, so that the Lease and the webhooks are served however long one takes.

The engine is still used by one caller at a time. A call that ends within a few milliseconds is simply waited for. Past
that, the event loop goes on, but the leader stands still: its tasks do not resume, and its watch events are put off.
"""

import asyncio
import sys
import threading
import types
from collections import deque
from collections.abc import Callable, Coroutine, Generator, Iterator
from contextlib import contextmanager
from contextvars import Context, ContextVar
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from vez.io.clock import Clock
from vez.workloads.state.engine_access import EngineAccess

_Result = TypeVar("_Result")
_Continuation = Callable[[Callable[[], Any]], None]

SLICE_SECONDS = 0.01
"""How long the leader computes in one turn of the event loop. An answer to a webhook takes three turns."""
_SWITCH_SECONDS = 0.0005
"""How soon the event loop gets the interpreter back after each of its system calls. Python's default is 5 ms."""
_SEND_BODY = "ClientRequest.write_bytes"

_current: ContextVar["EngineThread | None"] = ContextVar("engine_thread", default=None)


class EngineThread:
    def __init__(self, access: EngineAccess, clock: Clock) -> None:
        self._access = access
        self._clock = clock
        self._calls: SimpleQueue[Callable[[], Any] | None] = SimpleQueue()
        self._outcomes: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()
        self._put_off: deque[Callable[[], None]] = deque()
        self._caller: asyncio.Task[Any] | None = None
        """The task whose call has outlasted its slice. It is the only one of the leader's that may run."""
        self._long_call: tuple[asyncio.Future[tuple[Any, BaseException | None]], _Continuation] | None = None
        self._seconds_since_pause = 0.0
        self._running = False

    @contextmanager
    def running(self) -> Iterator[None]:
        """The tasks that are started in this block, and those that they start, stand still during a long call."""
        asyncio.get_running_loop().set_task_factory(_make_task)
        sys.setswitchinterval(_SWITCH_SECONDS)
        threading.Thread(target=self._serve, name="engine", daemon=True).start()
        token, self._running = _current.set(self), True
        try:
            yield
        finally:
            _current.reset(token)
            self._running = False
            self._calls.put(None)

    def when_free(self, work: Callable[[], None]) -> None:
        """For callbacks, which cannot wait: do this now, or else after the long call, in order."""
        if self._caller:
            self._put_off.append(work)
        else:
            work()

    async def call(self, work: Callable[[], _Result], then: Callable[[_Result], None]) -> None:
        """Run `work` on the thread, and pass its result to `then` before anything else touches the engine."""
        if not self._running:
            return then(work())
        self._start(work, lambda outcome: then(outcome()))
        if self._long_call:
            self._caller = asyncio.current_task()
            await self._finish_long_calls()
        return None

    def call_from_callback(self, work: Callable[[], _Result], then: Callable[[Callable[[], _Result]], None]) -> None:
        """Like `call`, from within `when_free`. `then` gets a function that gives the result or raises the error."""
        if not self._running:
            return then(work)
        self._start(work, then)
        if self._long_call and not self._caller:
            self._caller = asyncio.create_task(self._finish_long_calls())
        return None

    def _start(self, work: Callable[[], Any], then: _Continuation) -> None:
        self._calls.put(work)
        try:
            outcome = self._outcomes.get(timeout=SLICE_SECONDS)
        except Empty:
            self._access.available.clear()
            self._long_call = asyncio.get_running_loop().run_in_executor(None, self._outcomes.get), then
        else:
            then(partial(_unwrap, *outcome))

    async def _finish_long_calls(self) -> None:
        """Wait for the long call, and then do what was put off, which may start another."""
        try:
            while self._long_call or self._put_off:
                if self._long_call:
                    running, then = self._long_call
                    outcome = await asyncio.shield(running)
                    self._long_call = None
                    then(partial(_unwrap, *outcome))
                else:
                    pause_at = self._clock.monotonic() + SLICE_SECONDS
                    while self._put_off and not self._long_call and self._clock.monotonic() < pause_at:
                        self._put_off.popleft()()
                    await asyncio.sleep(0)
        finally:
            # If this task was cancelled or the call failed, the leader is at its end, and needs no more events.
            if self._long_call:
                self._long_call[0].add_done_callback(lambda _: self._free())
            else:
                self._free()

    def _free(self) -> None:
        self._caller = self._long_call = None
        self._put_off.clear()
        self._access.available.set()

    def _serve(self) -> None:
        while work := self._calls.get():
            try:
                self._outcomes.put((work(), None))
            except BaseException as error:
                self._outcomes.put((None, error))

    @types.coroutine
    def _step_when_free(self, coroutine: Coroutine[Any, Any, _Result]) -> Generator[Any, None, _Result]:
        """Await the coroutine, but resume it only while the engine is free. An exception for it is put off too.

        Many tasks can become ready together, so those that find this turn of the event loop used up wait for the next.
        """
        error: BaseException | None = None
        while True:
            try:
                if self._caller and self._caller is not asyncio.current_task():
                    yield from self._access.available.wait().__await__()
                    continue
                if self._seconds_since_pause > SLICE_SECONDS:
                    yield
                    continue
            except asyncio.CancelledError as cancelled:
                error = cancelled
                continue
            began = self._clock.monotonic()
            try:
                awaited = coroutine.throw(error) if error else coroutine.send(None)
            except StopIteration as returned:
                result: _Result = returned.value
                return result
            finally:
                self._count(self._clock.monotonic() - began)
            try:
                error = None
                yield awaited
            except BaseException as thrown:
                error = thrown

    def _count(self, seconds: float) -> None:
        self._seconds_since_pause += seconds
        if self._seconds_since_pause > SLICE_SECONDS:
            asyncio.get_running_loop().call_soon(self._begin_turn)

    def _begin_turn(self) -> None:
        self._seconds_since_pause = 0.0

    async def _as_task(self, coroutine: Coroutine[Any, Any, _Result]) -> _Result:
        return await self._step_when_free(coroutine)


def _make_task(loop: asyncio.AbstractEventLoop, coroutine: Any, context: Context | None = None, **more: Any) -> Any:
    thread = _current.get()
    # aiohttp sends each request's body in a task of its own, which never touches the engine.
    if not thread or getattr(coroutine, "__qualname__", "") == _SEND_BODY:
        return asyncio.Task(coroutine, loop=loop, context=context, **more)
    task = asyncio.Task(thread._as_task(coroutine), loop=loop, context=context, **more)
    task.add_done_callback(lambda _: coroutine.close())  # It never started if the task was cancelled at once.
    return task


def _unwrap(result: _Result, error: BaseException | None) -> _Result:
    if error:
        raise error
    return result
