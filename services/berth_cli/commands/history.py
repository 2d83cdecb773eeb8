"""List stored decisions, newest first."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import click

from berth.client import BerthError, Client
from berth_cli.options import option, output_option, server_option
from berth_cli.options.queries import filter_options
from berth_cli.output.decisions import attempts_of, print_decisions, print_waits
from berth_cli.remote import client_for, tell_hints

_TABLE_ROWS = 50


@click.command()
@filter_options
@option(
    "--limit",
    type=click.IntRange(0, 10**9),
    metavar="N",
    help=f"At most N decisions; 0 for all.  [default: {_TABLE_ROWS} in a table, all in JSON]",
)
@option("--waits", is_flag=True, help="List the changes in pods' waits, in place of decisions.")
@option("--diagnosis", metavar="CODE", help="Like --waits, but only those with this diagnosis.")
@output_option
@server_option
def history(
    server: str, output: str, limit: int | None, waits: bool, diagnosis: str | None, **filters: Any
) -> None:
    """List stored decisions, newest first, each with how its bind went.

    \b
    berth history --pod shop/web-1
    berth history --outcome unschedulable --since 2h
    berth history --waits -n shop
    berth history --node n7 -o json
    """
    client, waits = client_for(server), waits or diagnosis is not None
    shown_max = _TABLE_ROWS if limit is None and output == "table" else limit or None
    found: Iterator[Any]
    if waits:
        found = client.waits(diagnosis=diagnosis, **filters)
        count = print_waits(islice(found, shown_max), output)
    else:
        found = client.decisions(**filters)
        by_gang = output == "table" and not (filters["pod"] or filters["node"])
        # The limit counts rows, so that it never cuts a gang in two.
        found = attempts_of(found) if by_gang else ([each] for each in found)
        some = chain.from_iterable(islice(found, shown_max))
        count = print_decisions(some, output, by_gang=by_gang)
    if count == 0:
        click.echo(f"No {'waits' if waits else 'decisions'} match.", err=True)
        tell_hints(server, **filters)
    elif limit is None and next(found, None):
        click.echo(f"These are the newest {count}; --limit 0 shows all.", err=True)
    if not waits and output == "table" and _others_waited(client, filters):
        click.echo("Pods also waited for another scheduler; --waits lists that.", err=True)


def _others_waited(client: Client, filters: dict[str, Any]) -> bool:
    """Such a wait has no decision, so the table alone would suggest that nothing waited."""
    if filters["outcome"] not in (None, "unschedulable"):
        return False
    with suppress(BerthError):  # An older api has no such route.
        for latest in client.waits(limit=1, **filters | {"outcome": None}):
            refusals = client.decisions(limit=1, pod=str(latest.pod), outcome="unschedulable")
            return latest.message != "" and next(refusals, None) is None
    return False
