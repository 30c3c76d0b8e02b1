"""`vez capacity --try`, which brings its own server and tasks."""

import contextlib
import signal
import sys
from collections.abc import Iterator

import click
from click.core import ParameterSource

from vez.errors import UserError
from vez.serving.local import parts, server

_DEFAULTS = {
    "url": "",  # Known once the server runs.
    "model": parts.MODEL,
    "task_file": server.TASKS,
    "latency": "5s",
    "min_quality": 0.4,
    "temperature": 0,
    "max_time": "2m",
}


def _set_defaults(ctx: click.Context, _: click.Parameter, trying: bool) -> bool:
    if trying:
        ctx.default_map = _DEFAULTS
    return trying


option = click.option(
    "--try",
    "trying",
    is_flag=True,
    is_eager=True,
    callback=_set_defaults,
    help="With no URL: start a small model on this machine's CPU, and measure it. Downloads 500 MB once.",
)


@contextlib.contextmanager
def serving() -> Iterator[str]:
    """Yields the server's URL."""
    source = click.get_current_context().get_parameter_source
    if ParameterSource.COMMANDLINE in (source("url"), source("model")):
        raise UserError("--try starts its own server; leave out either --try, or the URL and --model")
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # So that the server is stopped too.
    with server.running() as url:
        click.echo(f"llama.cpp serves {parts.MODEL} at {url}, on the CPU.", err=True)
        yield url
