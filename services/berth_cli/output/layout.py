"""An answer as paragraphs and indented tables."""

import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence

import click

from berth.explain.answer import NodeVerdict
from berth_cli.output.text import printable

_TEXT_WIDTH_MAX = 100
_CELL_LENGTH_MAX = 400
_INDENT = "  "


def print_answer(text: str) -> None:
    """Wrapped on a terminal only, so that a pipe gets it as one line."""
    lines = [printable(text)]
    if sys.stdout.isatty():
        width = min(shutil.get_terminal_size().columns, _TEXT_WIDTH_MAX)
        lines = textwrap.wrap(lines[0], width, break_long_words=False, break_on_hyphens=False)
    click.secho("\n".join(lines), bold=True)


def print_section(
    heading: str, rows: Iterable[Sequence[str]], *, right: Sequence[int] = ()
) -> None:
    """Nothing, if there are no rows. The columns in `right` hold numbers."""
    cells = [[_cell(text) for text in row] for row in rows]
    if not cells:
        return
    click.secho(f"\n{printable(heading)}", fg="cyan")
    # A row's last cell may run on, so it sets no width unless it is a number.
    widths: dict[int, int] = {}
    for row in cells:
        for column, text in enumerate(row):
            if column < len(row) - 1 or column in right:
                widths[column] = max(widths.get(column, 0), len(text))
    for row in cells:
        padded = (
            (text.rjust if column in right else text.ljust)(widths.get(column, 0))
            for column, text in enumerate(row)
        )
        click.echo((_INDENT + "  ".join(padded)).rstrip())


def print_notes(notes: Iterable[str]) -> None:
    print_section("Notes", ([note] for note in notes))


def failure_rows(verdict: NodeVerdict) -> list[list[str]]:
    """The node's name, then a plugin and its figures on each row."""
    return [
        ["" if index else verdict.node, failure.plugin, failure.detail]
        for index, failure in enumerate(verdict.failures)
    ]


def _cell(text: str) -> str:
    return printable(text if len(text) <= _CELL_LENGTH_MAX else f"{text[:_CELL_LENGTH_MAX]}...")
