"""The flags that choose decisions, shared by `berth watch` and `berth history`."""

from datetime import datetime
from typing import get_args

import click

from berth.client.times import parse_time
from berth.model.decision import Outcome
from berth_cli.options import Command, option


def time_flag(_: click.Context, flag: click.Parameter, text: str | None) -> datetime | None:
    return None if text is None else parse_time(text, f"--{flag.name}")


def filter_options(command: Command) -> Command:
    options = (
        option("-n", "--namespace", metavar="NAME", help="Only pods of this namespace."),
        option("--pod", metavar="[NS/]NAME", help="Only pods of this name."),
        option("--node", metavar="NAME", help="Only pods placed on this node."),
        option("--outcome", type=click.Choice(get_args(Outcome)), help="Only this outcome."),
        option(
            "--since",
            metavar="TIME",
            callback=time_flag,
            help="Decided at or after TIME: RFC 3339, a date (UTC), or how long ago (90m, 2d).",
        ),
        option("--until", metavar="TIME", callback=time_flag, help="Decided before TIME."),
    )
    for add in reversed(options):
        command = add(command)
    return command
