"""A `--help` whose flags stand under headings, for commands with too many for one list."""

import copy
from collections import defaultdict
from typing import NamedTuple
from weakref import WeakKeyDictionary

import click

from vez.cli import options


class _Heading(NamedTuple):
    title: str
    rarely_needed: bool = False


_HEADINGS = WeakKeyDictionary[click.Parameter, _Heading]()


def heading(title: str, rarely_needed: bool = False) -> options.Option:
    """For the flags that are declared below it, down to the next heading. Those rarely needed are listed last."""

    def decorate(command: options.Command) -> options.Command:
        for param in getattr(command, "__click_params__", ()):
            _HEADINGS.setdefault(param, _Heading(title, rarely_needed))
        return command

    return decorate


class Command(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections = defaultdict(list)
        for param in self.get_params(ctx):
            if isinstance(param, click.Option) and (record := _without_range(param).get_help_record(ctx)):
                sections[_HEADINGS.get(param, _Heading("Output"))].append(record)
        for each in sorted(sections, key=lambda each: each.rarely_needed):
            with formatter.section(each.title):
                formatter.write_dl(sections[each])


def _without_range(param: click.Parameter) -> click.Parameter:
    """The bounds only keep out nonsense, and an error names them."""
    if isinstance(param.type, click.IntRange | click.FloatRange):
        param = copy.copy(param)
        param.type = click.FLOAT
    return param
