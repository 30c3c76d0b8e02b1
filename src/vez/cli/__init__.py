"""The `vez` command: parse, call, print.

A command's module is imported only when it runs, so that `vez --help` stays instant.
"""

import importlib
import sys

import click

from vez.errors import UserError

# Task -> command -> summary. The command `name` is the function `name` of the module `vez.cli.name`.
_COMMANDS = {
    "Try it": {
        "demo": "Watch vez queue real Jobs on a throwaway local cluster.",
        "sandbox": "Run a local Kubernetes control plane with virtual GPU nodes.",
    },
    "Replay your history": {
        "simulate": "Replay a history of jobs through the engine, in virtual time.",
        "compare": "Replay one history of jobs under several policies, side by side.",
    },
    "Run it": {
        "controller": "Decide which Jobs of a cluster run, where, and which give way.",
    },
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for commands in _COMMANDS.values() for name in commands]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = getattr(importlib.import_module(f"vez.cli.{cmd_name}"), cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for task, commands in _COMMANDS.items():
            with formatter.section(task):
                formatter.write_dl(list(commands.items()))


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="vez", prog_name="vez")
def _vez() -> None:
    """The job queue of a shared GPU fleet on Kubernetes."""


def main() -> None:
    try:
        _vez(prog_name="vez")
    except UserError as error:
        click.echo(f"vez: {error}", err=True)
        sys.exit(2)
