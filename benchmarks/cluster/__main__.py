"""Time a controller of Kueue's CRDs on a real API server. Exits with 1 if a node is overbooked or a phase times out.

load        time single Jobs on an idle fleet (submit), queueing a backlog (intake), filling the fleet (fill), reusing
            a freed node (refill), a large gang that preempts (hero) and the rest of the backlog (drain). Also report
            the writes per job and the webhooks' latency
cold-start  fill the fleet, and time the first start after a restart, and after a standby has taken over
hard        in a cohort of 300 queues with fair sharing, time a restart and the start after a finish under three
            backlogs that are costly to decide on, and then a gang that evicts. Also report the longest time for which
            the controller did not serve its event loop (stall)
soak        run and delete many jobs, and report the controller's memory along the way
dashboard   with 10,000 jobs waiting, time each page in a browser, and admission with the pages closed and open. Also
            report the age of the pages' data, the observer's memory and the controller's longest stall
"""

import argparse
import asyncio
import contextlib
import json
import os
import shlex
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil
import yaml

from benchmarks.cluster import dashboard, hard, manifests, scenarios
from benchmarks.cluster.driver import Driver
from benchmarks.cluster.manifests import Json
from benchmarks.cluster.process import ManagedProcess, MeasuredProcess
from benchmarks.cluster.stalls import StallProbe
from vez.admin.sandbox import programs
from vez.admin.sandbox.control_plane import ControlPlane
from vez.admin.sandbox.ports import LOOPBACK, free_ports
from vez.api.errors import UserError
from vez.io import kube

_SCENARIOS = {
    "load": scenarios.load,
    "cold-start": scenarios.cold_start,
    "hard": hard.scenario,
    "soak": scenarios.soak,
    "dashboard": dashboard.scenario,
}
_CONFIG = Path(__file__).with_name("config.yaml")
_VEZ = f"{shlex.quote(sys.executable)} -P -m vez controller --local --config {{config}}"
_RUNS = {"off": ["no_policy"], "on": ["policy"], "both": ["no_policy", "policy"]}
_FEWEST_NODES = 16


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks cluster", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("scenario", nargs="?", choices=_SCENARIOS, default="load")
    add("--nodes", type=int, default=1250, help="how many nodes of 8 GPUs (default: 1250)")
    add("--jobs", type=int, help="default: 3.2 a node; 10.5 for dashboard, 1 for hard, and 50000 in all for soak")
    add("--policy", choices=_RUNS, default="off", help="both: two runs back to back, and their ratios")
    add("--patience", type=float, default=900, help="seconds that one phase may take (default: 900)")
    add("--json", action="store_true", help="print JSON instead of a table")
    add("--command", default=_VEZ, help="start this instead of vez, with KUBECONFIG set; {config} is a Configuration")
    add("--kubeconfig", type=Path, help="use this new cluster, which has no Job controller, instead of starting one")
    add("--pid", type=int, help=f"the controller of that cluster, which should run with {_CONFIG.name}'s settings")
    options = parser.parse_args()
    if options.jobs is None:
        defaults = {"soak": 50_000, "dashboard": options.nodes * 21 // 2, "hard": options.nodes}
        options.jobs = defaults.get(options.scenario, options.nodes * 16 // 5)
    if options.nodes < _FEWEST_NODES:
        parser.error(f"it takes {_FEWEST_NODES} nodes or more")
    if options.scenario == "hard" and options.jobs / options.nodes not in (1, 2, 4, 8):
        parser.error("in hard, --jobs is the number of running jobs, and must be 1, 2, 4 or 8 for each node")
    if options.scenario != "hard" and options.jobs < 3 * options.nodes:
        parser.error("it takes three jobs a node, so that a backlog remains")
    if (options.kubeconfig is None) != (options.pid is None):
        parser.error("--kubeconfig and --pid go together")
    if options.pid and (options.scenario in ("cold-start", "hard") or options.policy == "both"):
        parser.error("cold-start, hard and --policy both start the controller themselves, so use --command")
    return options


def settings(scenario: str, probe_port: int) -> Json:
    """The controller's Configuration. It serves /healthz only where stalls are measured, since a standby could not."""
    probes = {"health": {"healthProbeBindAddress": f"{LOOPBACK}:{probe_port}"}}
    added: dict[str, Json] = {"hard": hard.SETTINGS | probes, "dashboard": probes}
    return {**yaml.safe_load(_CONFIG.read_text()), **added.get(scenario, {})}


@contextlib.contextmanager
def cluster(options: argparse.Namespace) -> Iterator[tuple[Path, MeasuredProcess]]:
    """Yields the kubeconfig and the controller: those that the options name, or else new ones."""
    if options.kubeconfig:
        yield options.kubeconfig, MeasuredProcess(options.pid)
        return
    os.environ.setdefault("ETCD_QUOTA_BACKEND_BYTES", str(8 << 30))  # A soak writes faster than etcd compacts.
    with tempfile.TemporaryDirectory(prefix="vez-bench-") as home, ControlPlane(Path(home), programs.ensure()) as plane:
        stalls, config = StallProbe(*free_ports(1)), plane.home / _CONFIG.name
        config.write_text(yaml.safe_dump(settings(options.scenario, stalls.port)))
        command = [word.replace("{config}", str(config)) for word in shlex.split(options.command)]
        path = f"{plane.programs}{os.pathsep}{os.environ['PATH']}"  # For a command that needs kubectl.
        environment = {"KUBECONFIG": str(plane.kubeconfig), "PATH": path}
        try:
            yield plane.kubeconfig, ManagedProcess(plane, command, environment, stalls)
        except UserError:
            print(plane.processes.log("controller")[-2000:], end="", file=sys.stderr)
            raise


async def measure(options: argparse.Namespace, kubeconfig: Path, controller: MeasuredProcess, policy: bool) -> Json:
    async with kube.connect(kubeconfig) as client:
        driver = Driver(client, controller, options.nodes, options.jobs, policy, options.patience)
        playing = asyncio.create_task(play(driver, options.scenario))
        peak_rss = 0  # The forecasts' subprocess comes and goes, so the memory at the end may or may not include it.
        while not playing.done():
            await asyncio.wait([playing], timeout=1)
            if not controller.alive():
                playing.cancel()
                raise UserError("the controller ended")
            with contextlib.suppress(psutil.NoSuchProcess):
                peak_rss = max(peak_rss, controller.rss_mib())
        playing.result()
    return driver.figures | {
        "controller_cpu_s": round(controller.cpu_seconds(), 1),
        "controller_rss_mib": controller.rss_mib(),
        "controller_peak_rss_mib": peak_rss,
        "overbooked": driver.tracker.overbooked,
    }


async def play(driver: Driver, scenario: str) -> None:
    try:
        async with driver.phase("fleet"):
            await driver.build_fleet((hard if scenario == "hard" else manifests).queues(driver.nodes))
        watching = asyncio.create_task(driver.tracker.run(driver.client))
        try:
            async with driver.phase("warm-up"):
                await driver.warm_up()
            await _SCENARIOS[scenario](driver)
        finally:
            watching.cancel()
    except* TimeoutError:
        pass  # The figures so far are reported, with the name of the phase.


def flatten(figures: Json, prefix: str = "") -> Json:
    flat: Json = {}
    for name, value in figures.items():
        flat |= flatten(value, f"{prefix}{name} ") if isinstance(value, dict) else {f"{prefix}{name}": value}
    return flat


def ratios(above: Json, below: Json) -> Json:
    above, below = flatten(above), flatten(below)
    both = [name for name in above if all(isinstance(each.get(name), int | float) for each in (above, below))]
    return {name: round(above[name] / below[name], 2) for name in both if below[name]}


def table(columns: dict[str, Json]) -> str:
    flat = {title: flatten(figures) for title, figures in columns.items()}
    names = dict.fromkeys(name for figures in flat.values() for name in figures)
    rows: list[list[Any]] = [["", *flat], *([name, *(each.get(name) for each in flat.values())] for name in names)]
    return "\n".join(
        f"{name:<32}" + "".join(f"{'-' if cell is None else cell:>14}" for cell in cells) for name, *cells in rows
    )


def main() -> int:
    options = parse()
    runs: dict[str, Json] = {}
    for name in _RUNS[options.policy]:
        with cluster(options) as (kubeconfig, controller):
            runs[name] = asyncio.run(measure(options, kubeconfig, controller, policy=name == "policy"))
    failed = any(figures["overbooked"] or "timed_out" in figures for figures in runs.values())
    if len(runs) == 2:
        runs["ratio"] = ratios(runs["policy"], runs["no_policy"])
    if options.json:
        print(json.dumps({"scenario": options.scenario, "nodes": options.nodes, "jobs": options.jobs} | runs))
    else:
        print(f"{options.scenario}: {options.nodes:,} nodes, {options.jobs:,} jobs\n{table(runs)}")
    return int(failed)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (UserError, kube.ApiError, psutil.NoSuchProcess) as error:
        print(f"benchmarks: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
