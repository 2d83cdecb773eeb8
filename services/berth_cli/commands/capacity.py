"""Say how much room each group of nodes has left, and what is stranded."""

from datetime import datetime
from typing import Any

import click

from berth.model.config import Config
from berth.questions.capacity_requests import CapacityQuestion
from berth_cli.options import EXIT_NO, option
from berth_cli.output.capacity import print_capacity
from berth_cli.output.text import print_json, tell
from berth_cli.sources import ask, what_if_options


@click.command()
@option("--by", metavar="LABEL", help="Group the nodes by this label.  [default: their pool]")
@what_if_options
def capacity(
    by: str | None, at: datetime | None, config: Config | None, output: str, **source: Any
) -> None:
    """For each group of nodes: what is allocatable, requested and used, the largest pod that still
    fits, and what is free but stranded because another resource has run out.

    \b
    berth capacity
    berth capacity --by topology.kubernetes.io/zone --at 2h
    """
    usage_seconds = None
    if config and config.profiles:
        from berth.capacity.groups import usage_lifetime_seconds

        usage_seconds = usage_lifetime_seconds(config)
    if by and not by.isascii():
        raise click.BadParameter(f"{by!a} is no label, which is ASCII", param_hint="--by")
    found = ask(CapacityQuestion(by or None, at, usage_seconds), **source)
    if output == "json":
        tell([*[found.answer] * bool(found.unknown), *found.notes])
        for group in found.groups:
            print_json(group)
    else:
        print_capacity(found)
    if found.unknown:
        click.get_current_context().exit(EXIT_NO)
