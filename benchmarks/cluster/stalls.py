"""Finds the longest time for which the controller does not serve its event loop, by polling its /healthz.

A wait is counted on the clock, and also in the CPU time that the controller used meanwhile, which leaves out what it
lost to other programs on the same cores. The requests come from a process of their own, because the benchmark's event
loop is busy too.
"""

import contextlib
import http.client
import multiprocessing
import time
from collections.abc import Iterator
from multiprocessing.sharedctypes import Synchronized, SynchronizedArray
from typing import NoReturn

import psutil

from vez.admin.sandbox.ports import LOOPBACK

_PAUSE_SECONDS = 0.02
_CLOCKS = ("cpu", "clock")


class StallProbe:
    """Probes the process that was last given to `follow`, on this port of loopback."""

    def __init__(self, port: int) -> None:
        self.port = port
        self._processes = multiprocessing.get_context("spawn")
        self._pid: Synchronized[int] = self._processes.Value("i", 0)
        self._longest: SynchronizedArray[float] = self._processes.Array("d", len(_CLOCKS))

    def follow(self, pid: int) -> None:
        self._pid.value = pid

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        process = self._processes.Process(target=_probe, args=(self.port, self._pid, self._longest), daemon=True)
        process.start()
        try:
            yield
        finally:
            process.kill()
            process.join()

    def take_longest_ms(self) -> dict[str, int] | None:
        """The longest waits since the previous call. None if the controller has not answered since."""
        with self._longest.get_lock():
            seconds, self._longest[:] = self._longest[:], [0.0] * len(_CLOCKS)
        return {name: round(1000 * each) for name, each in zip(_CLOCKS, seconds, strict=True)} if any(seconds) else None


def _probe(port: int, pid: "Synchronized[int]", longest: "SynchronizedArray[float]") -> NoReturn:
    while True:
        with (
            contextlib.suppress(OSError, http.client.HTTPException, psutil.NoSuchProcess),  # It is restarting.
            contextlib.closing(http.client.HTTPConnection(LOOPBACK, port)) as connection,
        ):
            connection.connect()
            controller = psutil.Process(pid.value)
            while True:
                cpu, clock = sum(controller.cpu_times()[:2]), time.monotonic()
                connection.request("GET", "/healthz")
                connection.getresponse().read()
                waited = sum(controller.cpu_times()[:2]) - cpu, time.monotonic() - clock
                with longest.get_lock():
                    longest[:] = list(map(max, longest[:], waited))
                time.sleep(_PAUSE_SECONDS)
        time.sleep(_PAUSE_SECONDS)
