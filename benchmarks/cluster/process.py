"""The process of the controller under test."""

import signal
from collections.abc import Sequence

import psutil

from benchmarks.cluster.stalls import StallProbe
from vez.admin.sandbox.control_plane import ControlPlane


class MeasuredProcess:
    """A running process. Its CPU time and memory include those of its children."""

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


class ManagedProcess(MeasuredProcess):
    """A controller that the benchmark starts itself, and so can restart or give a standby replica."""

    def __init__(
        self, plane: ControlPlane, command: Sequence[str], environment: dict[str, str], stalls: StallProbe
    ) -> None:
        self.plane = plane
        self.stalls = stalls
        self._earlier_cpu_seconds = 0.0
        self._command = command
        self._environment = environment
        self._name, self._spare_name = "controller", "replica"
        self.start()

    def start(self) -> None:
        self._process = self._launch(self._name)
        self._stopped = False
        self.stalls.follow(self._process.pid)

    def stop(self) -> None:
        self._earlier_cpu_seconds = self.cpu_seconds()
        self._stopped = True
        self.plane.processes.stop(self._name, signal.SIGTERM)

    def add_standby(self) -> None:
        self._standby = self._launch(self._spare_name)

    def fail_over(self, how: signal.Signals) -> None:
        """Signal the leader. From now on, the standby is the process that is measured."""
        leader, self._process = self._process, self._standby
        self._name, self._spare_name = self._spare_name, self._name
        leader.send_signal(how)

    def stop_old_leader(self) -> None:
        self.plane.processes.stop(self._spare_name)

    def cpu_seconds(self) -> float:
        """That includes the time before each restart."""
        return self._earlier_cpu_seconds + (0 if self._stopped else super().cpu_seconds())

    def alive(self) -> bool:
        return self._stopped or super().alive()

    def _launch(self, name: str) -> psutil.Process:
        return psutil.Process(self.plane.processes.start(name, self._command, self._environment))
