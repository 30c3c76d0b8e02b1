"""Writes the `vez simulate` command that reproduces a scenario's replay, and the files that the command needs."""

import shlex
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from vez.analysis.sizing.baseline import Baseline
from vez.analysis.sizing.layouts import UniformLayout
from vez.analysis.sizing.scenario import Scenario, cluster_for, jobs_for
from vez.api import kinds, times
from vez.api.errors import UserError
from vez.api.model import to_dict
from vez.io.reports import pages
from vez.io.traces import writing
from vez.simulation.replay import manifests
from vez.simulation.replay.cluster import SimulatedCluster
from vez.simulation.replay.inputs import ReplayInputs


@dataclass(frozen=True)
class UserArguments:
    """The arguments of `vez advise` that are passed on to `vez simulate`."""

    inputs: ReplayInputs
    trace: list[str]
    """The trace's path and the flags for reading it. It is empty if the jobs came from a history."""
    conditions: list[str]
    """The flags for how jobs behave."""
    folder: Path | None
    """The folder of --save-replays."""


def make_folder(folder: Path | None) -> None:
    """Create the folder of --save-replays. It must be empty, since files with common names will be written there."""
    try:
        if folder:
            folder.mkdir(exist_ok=True)
            if any(folder.iterdir()):
                raise UserError(f"{folder}: is not empty; give --save-replays a new folder")
    except OSError as error:
        raise UserError(f"{folder}: {error.strerror}; give a path that you can write to") from None


def command(baseline: Baseline, arguments: UserArguments, scenario: Scenario, name: str) -> str | None:
    """Return the command for a scenario, or None if it needs files and there is no folder to write them to."""
    stem = arguments.folder and arguments.folder / name
    cluster = cluster_for(baseline, scenario)
    jobs, fleet = _jobs(baseline, arguments, scenario, stem), _fleet(baseline, arguments, scenario, stem)
    if jobs is None or fleet is None:
        return None
    speeds = [f"--speed={name}={speed:g}" for name, speed in baseline.speeds.items() if name in cluster.flavor_nodes]
    policy = ["--policy", "vez" if scenario.policy else "kueue"]
    marks = ["--interruptible=1"] if scenario.turns and jobs is arguments.trace else []
    return shlex.join(["vez", "simulate", *jobs, *fleet, *policy, *speeds, *arguments.conditions, *marks])


def _jobs(baseline: Baseline, arguments: UserArguments, scenario: Scenario, stem: Path | None) -> list[str] | None:
    if arguments.trace and not scenario.reclaim:
        return arguments.trace
    if not stem:
        return None
    path = stem.with_name(f"jobs{'-reclaimed' * scenario.reclaim}{'-marked' * scenario.turns}.csv")
    writing.write_trace(path, replace(baseline.trace, jobs=jobs_for(baseline, scenario)[0]))
    return [str(path)]


def _fleet(baseline: Baseline, arguments: UserArguments, scenario: Scenario, stem: Path | None) -> list[str] | None:
    layout, inputs = baseline.layout, arguments.inputs
    if not isinstance(layout, UniformLayout) or baseline.facts.outside or scenario.flavor not in ("", *layout.flavors):
        return _manifests(_with_valid_names(baseline, scenario), stem) if stem else None
    nodes = ["--nodes", str(layout.fleet.nodes + scenario.added)]
    if layout.owned and scenario.queues == "today":
        nodes = ["--team-nodes", str(inputs.team_nodes)]
        if scenario.added:
            if not stem:
                return None
            nodes[1] = f"{stem}.csv"
            writing.write_csv(Path(nodes[1]), ("team", "nodes"), layout.team_nodes(scenario.added).items())
    flags = [*nodes, "--gpus-per-node", str(layout.fleet.gpus_per_node), *["--preempt"] * layout.preempt]
    if scenario.queues != "pooled":
        flags += ["--strict-fifo"] * layout.strict + [f"--config={inputs.config}"] * bool(inputs.config)
    return flags + [f"--reservations={path}" for path in inputs.reservations]


def _with_valid_names(baseline: Baseline, scenario: Scenario) -> SimulatedCluster:
    """The scenario's cluster with its teams numbered in order, since a trace's teams need not be valid object names."""
    if not isinstance(layout := baseline.layout, UniformLayout):
        return cluster_for(baseline, scenario)
    alias = {team: f"team-{at:04}" for at, team in enumerate(sorted({*layout.demand, *(layout.owned or ())}), 1)}
    owned = layout.owned and {alias[team]: nodes for team, nodes in layout.owned.items()}
    layout = replace(layout, demand={alias[team]: each for team, each in layout.demand.items()}, owned=owned)
    cluster = cluster_for(replace(baseline, layout=layout), scenario)
    return replace(cluster, routes={team: cluster.routes[alias[team]] for team in baseline.trace.teams})


def _manifests(cluster: SimulatedCluster, stem: Path) -> list[str]:
    kind_of = {kind.model: kind for kind in kinds.BY_NAME.values()}
    items = [
        to_dict(each) | {"apiVersion": kind_of[type(each)].api_version, "kind": kind_of[type(each)].name}
        for each in cluster.objects
    ]
    config = cluster.config
    sharing = {"fairSharing": config.fair_sharing, "admissionFairSharing": config.admission_fair_sharing}
    _write(f"{stem}.json", {"apiVersion": "v1", "kind": "List", "items": items})
    _write(f"{stem}-config.json", {"apiVersion": config.api_version, "kind": config.kind, **sharing})
    routes = {team: manifests.address(local) for team, local in cluster.routes.items()}
    chosen = [
        f"--queue={team}={to}" for team, to in routes.items() if to not in (team.lower(), f"{team.lower()}/default")
    ]
    return ["-f", f"{stem}.json", "--config", f"{stem}-config.json", *chosen]


def _write(path: str, value: object) -> None:
    pages.write(Path(path), msgspec.json.format(msgspec.json.encode(value, enc_hook=times.format_duration)).decode())
