"""`berth run topology-updater`."""

from typing import Any

import click

from berth_cli.options import observe_option, option, tsc_labels_option
from berth_cli.run.common import kubeconfig_option, listen_options, log_options, start


@click.command("topology-updater")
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
@listen_options(8427)
def topology_updater(**given: Any) -> None:
    """Log NUMA zones and VMs, and keep the TSC labels."""
    from berth_topology_updater.cluster.service import serve

    start(serve, given)
