"""`vez capacity --objectives`: a service's targets stand in for flags, and the result is held against them."""

import math
from pathlib import Path

import click

from vez import objectives
from vez.api.verdict import show
from vez.cli import options
from vez.errors import UserError
from vez.objectives import Judgement, Service, Target
from vez.serving import economics
from vez.serving.saved import Saved


def _find_service(ctx: click.Context, _: click.Parameter, path: Path | None) -> Service | None:
    """Click handles this after the eager --model, and before the flags that were left out."""
    if path is None or ctx.resilient_parsing:
        return None
    model = ctx.params["model"]
    if not (service := objectives.read(path).service_of(model)):
        raise UserError(f"{path}: has no service for this model; add one with `model: {show(model)}`")
    wanted = service.targets
    flags = {"latency": wanted.latency, "attainment": wanted.attainment, "min_quality": wanted.quality}
    ctx.default_map = {**(ctx.default_map or {}), **{name: each for name, each in flags.items() if each is not None}}
    ctx.meta[__name__] = path
    return service


option = click.option(
    "--objectives",
    "service",
    type=options.FILE,
    callback=_find_service,
    help="Take --latency, --attainment and --min-quality from the model's service, and report its targets.",
)


def file() -> Path | None:
    return click.get_current_context().meta.get(__name__)


def judge(service: Service, saved: Saved) -> list[Judgement]:
    """At the sustainable rate, or at rest if there is none."""
    result, wanted = saved.result, service.targets
    at_rest = result.at_rest.quality.value if result.at_rest.quality else None
    per_1000 = economics.cost_per_1000_verified(saved)
    figures: dict[Target, float | None] = {
        "quality": at_rest if result.quality is None else result.quality,
        "cost_per_result": None if per_1000 is None else per_1000 / 1000,
    }
    # A flag may have asked for another latency, and then the result speaks of the goal in one direction only.
    asked, goal, kept = result.targets, wanted.latency or math.inf, dict[Target, bool]()
    if result.sustainable_rate:
        if asked.latency <= goal and max(result.attainment or 0, asked.attainment) >= wanted.attainment:
            kept["latency"] = True
    elif result.limited_by == "latency" and asked.latency >= goal and asked.attainment <= wanted.attainment:
        kept["latency"] = False
    return objectives.judge(service, figures, estimated=["cost_per_result"], kept=kept)
