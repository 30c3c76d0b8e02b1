"""Runs the engine's cycles whenever something has changed or a timer is due, and hands out the decisions."""

import asyncio

from vez.controller.background.queue_status import QueueStatusWriter
from vez.controller.context import LeaderContext
from vez.controller.leader.engine_thread import SLICE_SECONDS, EngineThread
from vez.engine import Engine
from vez.engine.types.spec import Decision
from vez.io import kube

# Seconds between two looks for new reasons to wait: normally, and at most while jobs are starting and stopping.
_REASON_SECONDS, _BUSY_REASON_SECONDS = 0.1, 3.0


class DecisionLoop:
    """The only caller of `Engine.decide`. It has the engine itself, because a cycle must not request another cycle."""

    def __init__(self, ctx: LeaderContext, engine: Engine, thread: EngineThread, statuses: QueueStatusWriter) -> None:
        self._ctx = ctx
        self._engine = engine
        self._thread = thread
        self._statuses = statuses
        self._changed = ctx.sync.access.subscribe()
        self._settled = asyncio.Event()

    async def run(self) -> None:
        while True:
            self._changed.clear()
            try:
                await self.settle()
            except Exception as error:
                self._ctx.failure.catch(error, whatever_its_origin=True)  # A decision may have been lost.
                return
            self._settled.set()
            timer = self._engine.next_timer
            await kube.wait(self._changed, None if timer is None else timer - self._ctx.clock.now())

    async def settle(self) -> None:
        """Run cycles until the engine has nothing left to decide."""
        engine, sync, clock = self._engine, self._ctx.sync, self._ctx.clock
        engine.advance(clock.now())
        while engine.busy and self._ctx.failure.error is None:
            await self._thread.call(self._run_cycles, self._hand_out)
            if engine.busy:
                await asyncio.sleep(0.001)
                engine.advance(clock.now())
        sync.enqueue_keys(engine.take_lateness_changes())
        sync.resume_evictions()
        self._statuses.mark_outdated()

    def _run_cycles(self) -> list[tuple[list[Decision], float]]:
        """On the engine's thread: the decisions and the seconds of each cycle that begins within half a slice."""
        cycles, clock = [], self._ctx.clock
        began = now = clock.monotonic()
        while self._engine.busy and now < began + SLICE_SECONDS / 2:
            cycles.append((self._engine.decide(), clock.monotonic() - now))
            now = clock.monotonic()
        return cycles

    def _hand_out(self, cycles: list[tuple[list[Decision], float]]) -> None:
        for decisions, seconds in cycles:
            self._ctx.metrics.cycle_ended(decisions, seconds)
            for decision in decisions:
                self._ctx.sync.assume(decision)

    async def collect_reasons(self) -> None:
        """Ask which workloads wait for a new reason. That is costly, so it waits for a lull in the urgent writes."""
        clock = self._ctx.clock
        while True:
            await self._settled.wait()
            latest = clock.monotonic() + _BUSY_REASON_SECONDS
            await asyncio.sleep(_REASON_SECONDS)
            while self._ctx.work_queue.busy() and clock.monotonic() < latest:
                await asyncio.sleep(_REASON_SECONDS)
            self._settled.clear()
            try:
                await self._thread.call(self._engine.take_reason_changes, self._ctx.sync.see_reason_changes)
            except Exception as error:
                self._ctx.failure.catch(error, whatever_its_origin=True)
                return
