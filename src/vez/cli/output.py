"""How commands print: results to standard output, and progress and warnings to standard error."""

import contextlib
import io
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import click
import msgspec
from rich import box, progress, table
from rich.console import Console
from rich.text import Text

from vez.errors import UserError
from vez.reports.tables import Table

_WIDTH_OF_A_PIPE = 160


def print_json(value: object) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(value)))


def print_report(lines: Iterable[str], tables: Iterable[Table]) -> None:
    """Some lines, then tables. All of it is text, never markup."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Names may lie outside the terminal's encoding.
    print(*lines, sep="\n")
    console = Console()
    if not console.is_terminal:
        console.width = _WIDTH_OF_A_PIPE
    for each in tables:
        drawn = table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for index, heading in enumerate(each.header):
            drawn.add_column(Text(heading), justify="right" if index else "left", overflow="fold")
        for row in each.rows:
            drawn.add_row(*map(Text, row))
        console.print(Text(f"\n{each.title}", style="bold"), drawn)
        if each.note:
            console.print(Text(each.note))


def warn(lines: Iterable[str]) -> None:
    for line in lines:
        click.echo(f"vez: {line}", err=True)


@contextlib.contextmanager
def progress_bar(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yields a function that takes how much is done. The bar shows only on a terminal, and goes when it is full."""
    console = Console(stderr=True)
    columns = (*progress.Progress.get_default_columns(), progress.TimeElapsedColumn())
    with progress.Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task, step, shown = bar.add_task(label, total=total), max(1, total // 200), 0

        def show(done: int) -> None:
            nonlocal shown
            if done >= shown + step:
                shown = done
                bar.update(task, completed=done)

        yield show


def check_targets(targets: Iterable[Path | None], sources: Iterable[Path | None]) -> None:
    """Find out before the work, not after it, that its result has nowhere to go or would overwrite something in use."""
    taken = [path.resolve() for path in sources if path]
    for path in filter(None, targets):
        if not path.parent.is_dir():
            raise UserError(f"{path}: its folder does not exist; create it, or give another path")
        if path.resolve() in taken:
            raise UserError(f"{path}: this command already reads or writes that file; give another path")
        taken.append(path.resolve())
