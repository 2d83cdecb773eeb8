"""Manage durable subscriptions to the decision feed."""

import click

from berth_cli.options import output_option, server_option
from berth_cli.output.table import Table
from berth_cli.output.text import print_json
from berth_cli.remote import client_for


@click.group()
def feed() -> None:
    """Manage durable subscriptions to the decision feed on NATS.

    A durable subscription remembers what its subscriber has acknowledged, so the subscriber can
    stop and carry on later. A plain subscription to berth.decisions.> needs no setting up.
    """


@feed.command()
@click.argument("name")
@output_option
@server_option
def add(name: str, output: str, server: str) -> None:
    """Make a durable subscription.

    It begins with the oldest event that the feed still holds. One that exists keeps its place.
    """
    added = client_for(server).add_feed(name)
    if output == "json":
        print_json(added)
        return
    click.echo(f"Feed {added.name} is ready; events waiting: {added.waiting}. With nats-py:\n")
    click.echo(f'  await nc.jetstream().pull_subscribe_bind("{added.name}", "{added.stream}")')


@feed.command("list")
@output_option
@server_option
def list_feeds(output: str, server: str) -> None:
    """List the durable subscriptions, and how far behind each is."""
    feeds = client_for(server).feeds()
    if not feeds:
        click.echo("No feeds; `berth feed add NAME` makes one.", err=True)
    elif output == "json":
        for each in feeds:
            print_json(each)
    else:
        rows = ((each.name, str(each.waiting), str(each.unacknowledged)) for each in feeds)
        Table(("NAME", "WAITING", "UNACKNOWLEDGED")).print(rows)


@feed.command()
@click.argument("name")
@server_option
def remove(name: str, server: str) -> None:
    """Remove a durable subscription, and forget its place."""
    client_for(server).remove_feed(name)
    click.echo(f"Feed {name} is removed.")
