"""What a pod does in the sandbox, where no container runs: its annotations say so, and its status follows."""

import contextlib
import dataclasses
import math
from collections.abc import Mapping
from typing import Any, Self

from vez.api.core import Pod
from vez.api.times import format_time, parse_duration

RUN_TIME = "sandbox.vez.dev/run-time"
EXIT_CODE = "sandbox.vez.dev/exit-code"
STOP_TIME = "sandbox.vez.dev/stop-time"
BUSY = "sandbox.vez.dev/busy"
TERMINATION_MESSAGE = "sandbox.vez.dev/termination-message"

TERMINATED = 143  # The exit code of a process that SIGTERM ended.
_DEFAULT_RUN_SECONDS = 30.0
_MOST_MESSAGE_BYTES = 4096  # A real kubelet keeps only as much of the end.


@dataclasses.dataclass(frozen=True)
class Script:
    run_seconds: float
    exit_code: int = 0
    stop_seconds: float = 0.0  # From deletion until the pod is gone, even past its grace period.
    restarts: bool = False  # Whether its containers start again after they end.
    busy: float = 1.0  # The share of time in which its GPUs work.
    message: str = ""
    problem: str = ""

    @classmethod
    def of(cls, pod: Pod) -> Self:
        """A pod with an annotation that makes no sense fails at once, and says why."""
        annotations, policy = pod.metadata.annotations, pod.spec.restart_policy
        try:
            run_seconds = _seconds(annotations, RUN_TIME, math.inf if policy == "Always" else _DEFAULT_RUN_SECONDS)
            exit_code = _exit_code(annotations.get(EXIT_CODE, "0"))
            stop_seconds = _seconds(annotations, STOP_TIME, 0.0)
            busy = _share(annotations.get(BUSY, "1"))
        except ValueError as error:
            return cls(run_seconds=0.0, exit_code=1, problem=str(error))
        restarts = policy == "Always" or (policy == "OnFailure" and exit_code != 0)
        message = annotations.get(TERMINATION_MESSAGE, "").encode()[-_MOST_MESSAGE_BYTES:].decode(errors="ignore")
        return cls(run_seconds, exit_code, stop_seconds, restarts, busy, message)

    def cut_short(self) -> Self:
        """A pod that is deleted does not get to write its message."""
        return dataclasses.replace(self, exit_code=TERMINATED, message="")


def running_status(pod: Pod, started: float, restart_count: int) -> dict[str, Any]:
    state = {"running": {"startedAt": format_time(started)}}
    return _status(pod, "Running", started, state, restart_count)


def ended_status(pod: Pod, started: float, ended: float, restart_count: int, script: Script) -> dict[str, Any]:
    code = script.exit_code
    terminated = {
        "exitCode": code,
        "reason": "Error" if code else "Completed",
        "message": script.problem or script.message,
        "startedAt": format_time(started),
        "finishedAt": format_time(ended),
    }
    status = _status(pod, "Failed" if code else "Succeeded", ended, {"terminated": terminated}, restart_count)
    return {**status, "message": script.problem}


def _status(pod: Pod, phase: str, now: float, state: dict[str, Any], restart_count: int) -> dict[str, Any]:
    running, stamp = phase == "Running", format_time(now)
    conditions = {"Initialized": True, "ContainersReady": running, "Ready": running}
    main = {"state": state, "ready": running, "started": running, "restartCount": restart_count}
    done = {"state": {"terminated": {"exitCode": 0, "reason": "Completed"}}, "ready": True, "restartCount": 0}
    return {
        "phase": phase,
        "startTime": pod.status.start_time or stamp,
        "conditions": [
            *(condition for condition in pod.status.conditions if condition.type not in conditions),
            *({"type": name, "status": str(holds), "lastTransitionTime": stamp} for name, holds in conditions.items()),
        ],
        "initContainerStatuses": [
            {"name": container.name, **(main if container.restart_policy == "Always" else done)}
            for container in pod.spec.init_containers
        ],
        "containerStatuses": [{"name": container.name, **main} for container in pod.spec.containers],
    }


def _seconds(annotations: Mapping[str, str], key: str, default: float) -> float:
    text = annotations.get(key)
    if text is None:
        return default
    try:
        return math.inf if text == "forever" else max(0.0, parse_duration(text))
    except ValueError as error:
        raise ValueError(f"{key}: {error}, or write forever") from None


def _exit_code(text: str) -> int:
    if not (text.isdecimal() and len(text) <= 3 and int(text) <= 255):
        raise ValueError(f"{EXIT_CODE}: {text[:40]!r} is not a number from 0 to 255")
    return int(text)


def _share(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= (share := float(text[:-1]) / 100 if text.endswith("%") else float(text)) <= 1:
            return share
    raise ValueError(f"{BUSY}: {text[:40]!r} is not a share from 0 to 1, or from 0% to 100%")
