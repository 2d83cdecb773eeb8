"""`berth run recorder`."""

from datetime import timedelta
from typing import Any

import click

from berth_cli.options import option
from berth_cli.run.common import database_option, feed_option, listen_options, log_options, start

_RETENTION_MIN = timedelta(seconds=1)
_RETENTION_MAX = timedelta(days=36_500)


def _kept_for(_context: click.Context, _flag: click.Parameter, text: str) -> timedelta | None:
    from berth.client.times import parse_duration

    if text == "forever":
        return None
    duration = parse_duration(text)
    if duration and text.removesuffix("m").replace(".", "").isdigit():
        # Whoever means months would lose the whole history.
        raise click.BadParameter(
            f"{text!r} could be taken for months: write months as days, such as 180d, "
            f"and minutes as 0h{text}"
        )
    if duration is None or not _RETENTION_MIN <= duration <= _RETENTION_MAX:
        raise click.BadParameter(
            f"{text!r} is neither 'forever' nor a duration from 1s to 36500d, such as 12h or 30d"
        )
    return duration


@click.command("recorder")
@log_options
@database_option
@option(
    "--retention",
    default="30d",
    metavar="DURATION",
    callback=_kept_for,
    help="How long history is kept, such as 12h or 90d, or 'forever'.",
)
@feed_option
@listen_options(8424)
def recorder(**given: Any) -> None:
    """Store the log in Postgres, and publish the feed."""
    from berth_recorder.service import serve

    start(serve, given)
