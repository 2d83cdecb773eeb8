"""`berth run node-watcher`."""

from typing import Any

import click

from berth_cli.run.common import kubeconfig_option, listen_options, log_options, start


@click.command("node-watcher")
@log_options
@kubeconfig_option
@listen_options(8421)
def node_watcher(**given: Any) -> None:
    """Log the cluster's objects."""
    from berth_node_watcher.service import serve

    start(serve, given)
