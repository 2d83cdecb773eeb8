"""`berth run binder`."""

from typing import Any

import click

from berth_cli.options import observe_option
from berth_cli.run.common import (
    config_option,
    kubeconfig_option,
    listen_options,
    log_options,
    start,
)


@click.command("binder")
@log_options
@kubeconfig_option
@config_option
@observe_option
@listen_options(8423)
def binder(**given: Any) -> None:
    """Write the decisions to Kubernetes."""
    from berth_binder.service import serve

    start(serve, given)
