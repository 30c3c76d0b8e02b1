"""The process of the controller under test."""

import signal
from collections.abc import Sequence

import psutil

from vez.sandbox.control_plane import ControlPlane


class Subject:
    """One that somebody else started. Its figures include its children's."""

    def __init__(self, pid: int) -> None:
        self._process = psutil.Process(pid)

    def cpu_seconds(self) -> float:
        return sum(sum(process.cpu_times()[:4]) for process in self._family())

    def rss_mib(self) -> int:
        return sum(process.memory_info().rss for process in self._family()) >> 20

    def alive(self) -> bool:
        return self._process.is_running() and self._process.status() != psutil.STATUS_ZOMBIE

    def _family(self) -> list[psutil.Process]:
        return [self._process, *self._process.children(recursive=True)]


class OwnSubject(Subject):
    """One that we start, and so can start again."""

    def __init__(self, plane: ControlPlane, command: Sequence[str], environment: dict[str, str]) -> None:
        self.plane = plane
        self._command = command
        self._environment = environment
        self.start()

    def start(self) -> None:
        self._stopped = False
        self._process = psutil.Process(self.plane.processes.start("controller", self._command, self._environment))

    def stop(self) -> None:
        self._stopped = True
        self.plane.processes.stop("controller", signal.SIGTERM)

    def alive(self) -> bool:
        return self._stopped or super().alive()
