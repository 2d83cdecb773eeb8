"""`berth run scheduling-core`."""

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


@click.command("scheduling-core")
@log_options
@kubeconfig_option
@config_option
@observe_option
@listen_options(8422)
def scheduling_core(**given: Any) -> None:
    """Decide where pods go."""
    from berth_scheduling_core.service import serve

    start(serve, given)
