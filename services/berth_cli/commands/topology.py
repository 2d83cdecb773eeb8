"""Look at a node's NUMA zones."""

import asyncio
from typing import Any

import click

from berth_cli.options import output_option
from berth_cli.options.scan import scan_options, take_scan_settings
from berth_cli.output.text import print_json


@click.group()
def topology() -> None:
    """Look at a node's NUMA zones."""


@topology.command()
@scan_options
@output_option
def scan(output: str, **flags: Any) -> None:
    """Scan this machine's kubelet once, and print its zones.

    Run it on the node, as root. It needs no API server and publishes nothing. As JSON, the
    answer is the NodeResourceTopology that topology-updater would write.
    """
    from berth_cli.output.zones import print_zones
    from berth_topology_updater.node import scanning

    report = asyncio.run(scanning.scan(take_scan_settings(flags)))
    (print_json if output == "json" else print_zones)(report)


@topology.command(short_help="Print the definition of NodeResourceTopology.")
@output_option
def crd(output: str) -> None:
    """Print the definition of NodeResourceTopology, as YAML or JSON, for `kubectl apply -f -`."""
    from berth_topology_updater.node.definition import definition, definition_text

    if output == "json":
        print_json(definition())
    else:
        click.echo(definition_text().strip())
