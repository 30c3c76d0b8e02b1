"""Replay the public traces with and without the Policy, and print the result as a Markdown table.

    python -m benchmarks traces --venus PATH --polaris PATH --lonestar PATH

The traces are not part of the project; docs/reference/traces.md credits them. Both sides of a row get the same flags,
except that only the Policy's side has interruptible jobs.
"""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import click

FLEETS = {"venus": (120, 8), "polaris": (552, 4), "lonestar": (76, 3)}
ROWS = {
    "no-eviction": [],
    "checkpoint-1h": ["--preempt", "--checkpoint", "1h"],
    "checkpoint-0": ["--preempt", "--checkpoint", "0"],
    "turns": ["--preempt", "--interruptible", "1"],
}
POLICIES = ("kueue", "vez")
FIGURES = {
    "critical_wait_h": "Critical wait, h",
    "mean_wait_h": "Mean wait, h",
    "max_wait_h": "Longest wait, h",
    "worst_team_wait_h": "Worst team's wait, h",
    "lost_percent": "GPU time lost, %",
}

_TRACE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command(help=__doc__)
@click.option("--venus", type=_TRACE, help="Replayed on 120 nodes of 8 GPUs.")
@click.option("--polaris", type=_TRACE, help="Replayed on 552 nodes of 4 GPUs.")
@click.option("--lonestar", type=_TRACE, help="Replayed on 76 nodes of 3 GPUs.")
@click.option("--row", "rows", type=click.Choice(list(ROWS)), multiple=True, help="Only these rows.")
@click.option("--runs", type=click.Path(file_okay=False, path_type=Path), help="Keep the runs files in this folder.")
@click.option("--jobs", type=click.IntRange(1), default=1, show_default=True, help="Replays at a time.")
def main(rows: tuple[str, ...], runs: Path | None, jobs: int, **paths: Path | None) -> None:
    cases = [(name, path, row) for name in FLEETS if (path := paths[name]) for row in rows or ROWS]
    if not cases:
        raise click.UsageError("give --venus, --polaris or --lonestar")
    if runs:
        runs.mkdir(parents=True, exist_ok=True)
    print("Each cell is `--policy kueue` → `--policy vez` (their ratio), with `--restart 2m`.\n")
    print_row(["Trace", "Flags", *FIGURES.values(), "Replay, s"])
    print_row(["---"] * (len(FIGURES) + 3))
    with ThreadPoolExecutor(jobs) as pool:
        pending = [[pool.submit(simulate, *case, policy, runs) for policy in POLICIES] for case in cases]
        for (name, _, row), pair in zip(cases, pending, strict=True):
            kueue, vez = (each.result() for each in pair)
            flags = f"`{' '.join(ROWS[row])}`" if ROWS[row] else "no eviction"
            cells = [versus(kueue[figure], vez[figure]) for figure in FIGURES]
            print_row([name.title(), flags, *cells, f"{kueue['seconds']:.0f} → {vez['seconds']:.0f}"])


def simulate(name: str, trace: Path, row: str, policy: str, runs: Path | None) -> dict[str, Any]:
    nodes, gpus = FLEETS[name]
    command = [sys.executable, "-m", "vez", "simulate", str(trace), f"--nodes={nodes}", f"--gpus-per-node={gpus}"]
    command += [f"--policy={policy}", "--restart=2m", "--json", *ROWS[row]]
    command += ["--interruptible=0"] * (policy == "kueue")
    if runs:
        command.append(f"--runs={runs / f'{name}-{row}-{policy}.csv'}")
    started = time.monotonic()
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise click.ClickException(done.stderr.strip())
    print(done.stderr, end="", file=sys.stderr)
    return {**json.loads(done.stdout), "seconds": time.monotonic() - started}


def versus(before: float | None, after: float | None) -> str:
    if before is None or after is None:
        return "-"
    return f"{before:.2f} → {after:.2f}" + (f" ({after / before:.2f})" if before else "")


def print_row(cells: list[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
