"""`berth run api`."""

from typing import Any

import click

from berth_cli.options import observe_option
from berth_cli.run.common import database_option, feed_option, listen_options, log_options, start


@click.command("api")
@log_options
@database_option
@feed_option
@observe_option
@listen_options(8420)
def api(**given: Any) -> None:
    """Serve the history over HTTP."""
    from berth_api.service import serve

    start(serve, given, own_probes=True)
