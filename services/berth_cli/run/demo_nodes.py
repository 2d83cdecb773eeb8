"""`berth run demo-nodes`."""

from typing import Any

import click

from berth_cli.run.common import kubeconfig_option, listen_options, start


@click.command("demo-nodes")
@kubeconfig_option
@listen_options(8426)
def demo_nodes(**given: Any) -> None:
    """The demo's simulated kubelets and workload."""
    from berth_demo_nodes.service import serve

    start(serve, given)
