"""Lines for a terminal: columns as kubectl sets them, trees, and times in words."""

import re
import shutil
import sys
import textwrap
from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import datetime
from itertools import pairwise
from typing import TypeVar

from rich.text import Text

from vez.api import times
from vez.api.report import Expectation
from vez.cli.text import plain

T = TypeVar("T")
Cell = Text | str | int | None

_PROSE_WIDTH = 100
_GAP = "  "
_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ")


def line(text: str = "", style: str = "") -> Text:
    return Text(plain(text), style=style)


def prose(text: str, style: str = "", indent: str = "") -> Iterator[Text]:
    """A terminal gets it wrapped. A pipe gets each sentence whole, for grep."""
    wrapped = textwrap.wrap(
        text,
        _screen_width(_PROSE_WIDTH),
        initial_indent=indent,
        subsequent_indent=" " * len(indent),
        break_long_words=False,
        break_on_hyphens=False,
    )
    return (line(each, style) for each in wrapped)


def _screen_width(most: int = sys.maxsize) -> int:
    return min(most, shutil.get_terminal_size().columns) if sys.stdout.isatty() else sys.maxsize


def columns(
    header: Sequence[str], rows: Sequence[Sequence[Cell]], numbers: Collection[str] = (), spare: Sequence[str] = ()
) -> Iterator[Text]:
    """Those of `numbers` are set to the right. Empty ones are left out, and so are `spare` ones, until the rest fit."""
    table = [[line(each, "dim") for each in header], *([_text(cell) for cell in row] for row in rows)]
    used = [index for index in range(len(header)) if any(row[index] for row in table[1:])]
    widths = {index: max(row[index].cell_len for row in table) for index in used}
    for name in spare:
        if sum(widths.values()) + len(_GAP) * (len(widths) - 1) > _screen_width():
            widths.pop(header.index(name), None)
    for row in table:
        for index, width in widths.items():
            pad = row[index].pad_left if header[index] in numbers else row[index].pad_right
            pad(width - row[index].cell_len)
        joined = Text(_GAP).join(row[index] for index in widths)
        joined.rstrip()
        yield joined


def _text(cell: Cell) -> Text:
    if isinstance(cell, Text):
        return cell.copy()
    return line(f"{cell:,}" if isinstance(cell, int) else cell or "")


def tree(roots: Sequence[T], children: Callable[[T], Sequence[T]]) -> Iterator[tuple[str, str, T]]:
    """Each node, with the branches that go before its first line, and before any further ones."""

    def walk(node: T, first: str, rest: str) -> Iterator[tuple[str, str, T]]:
        below = children(node)
        yield first, rest + ("│" if below else ""), node
        for index, child in enumerate(below, 1):
            fork, stem = ("└─ ", "   ") if index == len(below) else ("├─ ", "│  ")
            yield from walk(child, rest + fork, rest + stem)

    for root in roots:
        yield from walk(root, "", "")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def span(seconds: float) -> str:
    """As kubectl writes an age: 45s, 3m20s, 25m, 2h5m, 14h, 3d4h."""
    seconds = round(seconds)
    for (unit, size), (next_unit, next_size) in pairwise(_UNITS):
        if seconds >= size:
            step = next_size if seconds < 10 * size else size
            if seconds % step:
                return span(round(seconds / step) * step)
            whole, rest = divmod(seconds, size)
            return f"{whole}{unit}" + (f"{rest // next_size}{next_unit}" if rest else "")
    return f"{seconds}s"


class Clock:
    """Words for moments, as seen from the moment of an answer."""

    def __init__(self, now: str) -> None:
        self._now = times.parse_time(now)

    def until(self, moment: str) -> float:
        return times.parse_time(moment) - self._now

    def relative(self, moment: str) -> str:
        left = self.until(moment)
        return f"in {span(left)}" if left > 0 else f"{span(-left)} ago"

    def soon(self, moment: str) -> str:
        """Of something that has not happened yet, even if it was expected to."""
        return self.relative(moment) if self.until(moment) > 0 else "now"

    def expected(self, when: Expectation) -> str:
        """With its range, unless that adds nothing."""
        first = span(left) if (left := self.until(when.earliest)) > 0 else "now"
        last = when.latest and (span(left) if (left := self.until(when.latest)) > 0 else "now")
        spread = "" if first == last else f" ({first} to {last})" if last else f" ({first} or later)"
        return self.soon(when.expected) + spread

    def local(self, moment: str) -> str:
        """The time on the user's own clock, with the date unless it is today's."""
        try:
            then = datetime.fromtimestamp(times.parse_time(moment))
        except (ValueError, OverflowError):
            return moment
        if then.date() != datetime.fromtimestamp(self._now).date():
            return f"{then:%Y-%m-%d %H:%M}"
        return f"{then:%H:%M:%S}" if abs(self.until(moment)) < 600 else f"{then:%H:%M}"

    def both(self, moment: str) -> str:
        return f"{self.local(moment)} ({self.relative(moment)})"

    def retell(self, message: str) -> str:
        """With each timestamp in words."""

        def words(found: re.Match[str]) -> str:
            try:
                return self.both(found[0])
            except ValueError:
                return found[0]

        return _TIMESTAMP.sub(words, message)
