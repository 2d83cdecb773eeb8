"""`berth topology`."""

import asyncio
from typing import Any

import click
import msgspec

from berth.model.quantity import HUGEPAGES_PREFIX, MEMORY
from berth_cli.options import output_option
from berth_cli.scan_options import scan_options, take_scan_settings

_FIGURES = ("capacity", "allocatable", "available")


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
    from berth_topology_updater.node import scanning

    report = asyncio.run(scanning.scan(take_scan_settings(flags)))
    if output == "json":
        click.echo(msgspec.json.encode(report).decode())
    else:
        _print_report(report)


@topology.command(short_help="Print the definition of NodeResourceTopology.")
@output_option
def crd(output: str) -> None:
    """Print the definition of NodeResourceTopology, as YAML or JSON, for `kubectl apply -f -`."""
    from berth_topology_updater.node.definition import definition, definition_text

    as_json = output == "json"
    click.echo(msgspec.json.encode(definition()).decode() if as_json else definition_text().strip())


def _print_report(report: dict[str, Any]) -> None:
    from berth_cli.layout import print_answer, print_section
    from berth_topology_updater.node.report import POD_ZONES

    attributes = {each["name"]: each["value"] for each in report["attributes"]}
    policy, scope = attributes["topologyManagerPolicy"], attributes["topologyManagerScope"]
    print_answer(f"{report['metadata']['name']} has the policy {policy}, with {scope} scope.")
    rows = [
        [zone["name"], each["name"], *(_amount(each["name"], each[name]) for name in _FIGURES)]
        for zone in report["zones"]
        for each in zone["resources"]
    ]
    print_section("Zones", [["zone", "resource", *_FIGURES], *rows], right=(2, 3, 4))
    pods = msgspec.json.decode(report["metadata"]["annotations"].get(POD_ZONES, "{}"))
    holdings = (
        [pod, zone, ", ".join(f"{name} {_amount(name, n)}" for name, n in amounts.items())]
        for pod, zones in pods.items()
        for zone, amounts in zones.items()
    )
    print_section("Held by pods", holdings)


def _amount(resource: str, amount: str) -> str:
    in_bytes = resource == MEMORY or resource.startswith(HUGEPAGES_PREFIX)
    return f"{int(amount) // 2**20}Mi" if in_bytes else amount
