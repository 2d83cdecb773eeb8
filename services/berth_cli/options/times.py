"""Flags that take a time."""

from collections.abc import Callable
from datetime import datetime

import click

from berth.client.times import parse_time
from berth_cli.options import Command, option

TIME_FORMS = "RFC 3339, a date (UTC), or how long ago (90m, 2d)"


def time_option(flag: str, meaning: str) -> Callable[[Command], Command]:
    def read(_context: click.Context, _flag: click.Parameter, text: str | None) -> datetime | None:
        return None if text is None else parse_time(text, flag)

    return option(flag, metavar="TIME", callback=read, help=meaning)
