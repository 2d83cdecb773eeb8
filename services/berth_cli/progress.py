"""Progress on standard error, for work that turns out to be long."""

import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

import click

REPORT_EVERY_SECONDS = 2.0

Item = TypeVar("Item")


def with_progress(items: Iterable[Item], done: str) -> Iterator[Item]:
    """Passes the items through, now and then printing how many are `done`."""
    due = time.monotonic() + REPORT_EVERY_SECONDS
    for count, item in enumerate(items, 1):
        yield item
        if (now := time.monotonic()) >= due:
            click.echo(f"{count:,} {done}...", err=True)
            due = now + REPORT_EVERY_SECONDS
