"""`berth run topology-updater`."""

from typing import Any

import click

from berth_cli.options import observe_option, option, tsc_labels_option
from berth_cli.options.scan import scan_interval_option, scan_options, take_scan_settings
from berth_cli.run.common import kubeconfig_option, listen_options, log_options, start


@click.command("topology-updater")
@option(
    "--role",
    type=click.Choice(["cluster", "node"]),
    default="cluster",
    help="cluster: log zones and VMs, and keep TSC labels. node: scan this node's kubelet.",
)
@log_options
@kubeconfig_option
@observe_option
@tsc_labels_option
@option(
    "--tsc-period-seconds",
    type=click.FloatRange(1, 3600),
    default=30,
    help="The longest time between two passes over the TSC labels.",
)
@scan_options
@scan_interval_option
@listen_options(8427)
def topology_updater(role: str, **given: Any) -> None:
    """Log NUMA zones and VMs and keep the TSC labels, or scan one node's zones."""
    scanning = take_scan_settings(given)
    if role == "node":
        from berth_topology_updater.node.service import serve as serve_node

        kept = {name: given[name] for name in ("kubeconfig", "observe", "host", "port")}
        start(serve_node, kept | {"scanning": scanning}, name="topology-scanner")
    else:
        from berth_topology_updater.cluster.service import serve

        start(serve, given)
