"""A table whose rows are printed as they come."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

import click

from berth_cli.output.text import printable

_COLOURS = {
    "scheduled": "green",
    "bound": "cyan",
    "pending": "yellow",
    "unschedulable": "yellow",
    "error": "red",
    "failed": "red",
    "bind-failed": "red",
    "rejected": "red",
    "preempted": "magenta",
}
_COLOURED_COLUMNS = ("OUTCOME", "EVENT", "BIND")
TIME_HEADER = "TIME (UTC)"


class Table:
    """A column widens when it must, and never narrows again."""

    def __init__(self, headers: Sequence[str], widths: Sequence[int] = ()) -> None:
        self._headers = headers
        self._widths = list(widths) or [0] * len(headers)
        self._begun = False

    def print(self, rows: Iterable[Sequence[str]]) -> None:
        lines = [] if self._begun else [list(self._headers)]
        lines += [[printable(cell) for cell in row] for row in rows]
        self._begun = True
        for cells in lines:
            self._widths = list(map(max, self._widths, map(len, cells)))
        click.echo("\n".join(map(self._line, lines)))

    def _line(self, cells: list[str]) -> str:
        parts = []
        for header, width, cell in zip(self._headers, self._widths, cells, strict=True):
            colour = _COLOURS.get(cell) if header in _COLOURED_COLUMNS else None
            parts.append(
                (click.style(cell, colour) if colour else cell) + " " * (width - len(cell))
            )
        return "  ".join(parts).rstrip()


def time_cell(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S}"
