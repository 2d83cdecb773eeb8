"""Follow decisions as they are made."""

from typing import Any

import click

from berth.client import BindResult, Preemption
from berth_cli.options import option, output_option, server_option
from berth_cli.options.queries import filter_options
from berth_cli.output.decisions import print_events
from berth_cli.remote import client_for


@click.command()
@filter_options
@option(
    "--binds/--no-binds",
    default=None,
    help="Show how each bind ended, and each victim.  [default: in a table, but not in JSON]",
)
@option(
    "--waits/--no-waits",
    default=None,
    help="Show each change in a pod's wait for a node.  [default: in a table, but not in JSON]",
)
@output_option
@server_option
def watch(server: str, output: str, binds: bool | None, waits: bool | None, **filters: Any) -> None:
    """Follow decisions as they are made, until Ctrl-C or --until.

    With --since it begins in the past. If the connection breaks, it reconnects and misses nothing.

    \b
    berth watch -n shop
    berth watch --outcome unschedulable --since 10m -o json
    """
    waits = output == "table" if waits is None else waits
    events = client_for(server).subscribe(waits=waits, **filters)
    if not (output == "table" if binds is None else binds):
        events = (event for event in events if not isinstance(event.data, BindResult | Preemption))
    print_events(events, output, by_gang=not (filters["pod"] or filters["node"]))
