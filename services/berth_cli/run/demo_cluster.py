"""`berth run demo-cluster`."""

from typing import Any

import click

from berth_cli.options import option
from berth_cli.run.common import PATH, kubeconfig_option, listen_options, start


@click.command("demo-cluster")
@option("--data-dir", type=PATH, help="Where it keeps its state.")
@kubeconfig_option
@listen_options(8425)
def demo_cluster(**given: Any) -> None:
    """The demo's control plane."""
    from berth_cli.local.demo_cluster import serve

    start(serve, given)
