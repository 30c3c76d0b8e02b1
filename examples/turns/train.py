"""Trains a small neural network, saves it on SIGTERM, and resumes where it stopped. It needs only Python.

    python train.py CHECKPOINT STEPS

However often it is interrupted, it ends with the same weights as a run that was not.
"""

import json
import math
import os
import random
import signal
import sys
import threading
from pathlib import Path

HIDDEN = 16
RATE = 0.02
SAVE_EVERY = 20_000  # A node can fail without a SIGTERM.

Weights = list[list[float]]


def train_step(weights: Weights, step: int) -> float:
    """One step of gradient descent towards sin(x). The sample depends on the step alone, so none is seen twice."""
    x = random.Random(step).uniform(-3, 3)
    hidden = [math.tanh(slope * x + bias) for slope, bias, _ in weights]
    error = sum(unit[2] * value for unit, value in zip(weights, hidden, strict=True)) - math.sin(x)
    for unit, value in zip(weights, hidden, strict=True):
        inner = RATE * error * unit[2] * (1 - value * value)
        unit[:] = unit[0] - inner * x, unit[1] - inner, unit[2] - RATE * error * value
    return error * error


def load(path: Path) -> tuple[int, Weights]:
    if path.exists():
        saved = json.loads(path.read_text())
        return saved["step"], saved["weights"]
    dice = random.Random(0)
    return 0, [[dice.gauss(0, 0.5) for _ in range(3)] for _ in range(HIDDEN)]


def save(path: Path, step: int, weights: Weights) -> None:
    """Write beside the last checkpoint and then rename, so that a kill half way leaves that one whole."""
    new = path.with_suffix(".new")
    with new.open("w") as file:
        json.dump({"step": step, "weights": weights}, file)
        file.flush()
        os.fsync(file.fileno())
    new.replace(path)


def main(path: Path, steps: int) -> int:
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())  # Only note it: the weights may be half updated.
    step, weights = load(path)
    print(f"starting at step {step}", flush=True)
    while step < steps and not stop.is_set():
        loss = train_step(weights, step)
        step += 1
        if step % SAVE_EVERY == 0:
            save(path, step, weights)
            print(f"step {step}: loss {loss:.6f}", flush=True)
    save(path, step, weights)
    print(f"saved step {step} of {steps}", flush=True)
    return 0 if step >= steps else 143  # With 0, the Job would count the pod as complete.


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), int(sys.argv[2])))
