"""`berth run recorder`."""

from typing import Any

import click

from berth_cli.run.common import database_option, feed_option, listen_options, log_options, start


@click.command("recorder")
@log_options
@database_option
@feed_option
@listen_options(8424)
def recorder(**given: Any) -> None:
    """Store the log in Postgres, and publish the feed."""
    from berth_recorder.service import serve

    start(serve, given)
