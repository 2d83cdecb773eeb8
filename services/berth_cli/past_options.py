"""The flags of commands that look into the past."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from time import monotonic
from typing import TypeVar

import click

from berth.past.progress import Progress
from berth_cli.decision_filters import time_flag
from berth_cli.options import Command, option
from berth_cli.progress import REPORT_EVERY_SECONDS

Item = TypeVar("Item")


def from_option(command: Command) -> Command:
    """Gives `export_file`. Open it with `berth.past.export_file.ExportFile`."""
    return option(
        "--from",
        "export_file",
        type=click.Path(path_type=Path),
        metavar="FILE",
        help="Read a file from `berth export`, and no server.",
    )(command)


def at_option(command: Command) -> Command:
    return option(
        "--at",
        metavar="TIME",
        callback=time_flag,
        help="RFC 3339, a date (UTC), or how long ago (90m, 2d).  [default: the latest state]",
    )(command)


def showing_progress(items: Iterable[Item | Progress]) -> Iterator[Item]:
    """Passes a job's items through, and now and then prints its progress on standard error."""
    due = monotonic() + REPORT_EVERY_SECONDS
    for item in items:
        if not isinstance(item, Progress):
            yield item
        elif monotonic() >= due:
            click.echo(f"{item.done:,} of {item.total:,} {item.what}...", err=True)
            due = monotonic() + REPORT_EVERY_SECONDS
