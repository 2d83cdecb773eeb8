"""`berth report`."""

from datetime import datetime

import click
from msgspec.structs import astuple

from berth_cli.decision_filters import time_flag
from berth_cli.options import option, output_option, server_option


@click.command(short_help="Compare another scheduler's placements with Berth's judgement.")
@option("-n", "--namespace", metavar="NAME", help="Only pods of this namespace.")
@option(
    "--since",
    metavar="TIME",
    callback=time_flag,
    help="Placed at or after TIME: RFC 3339, a date (UTC), or how long ago (90m, 2d).",
)
@option("--until", metavar="TIME", callback=time_flag, help="Placed before TIME.")
@output_option
@server_option
def report(
    namespace: str | None, since: datetime | None, until: datetime | None, output: str, server: str
) -> None:
    """Count the placements by other schedulers that Berth ranks first or tied, ranks lower, or
    finds infeasible, and list the pods that use something Berth does not support.

    Run it after `berth up --observe` has watched a cluster for a while.
    """
    from berth.client.report import Report
    from berth_cli.decision_table import print_json
    from berth_cli.hints import tell_hints
    from berth_cli.remote import Remote
    from berth_cli.report_text import print_report

    answer = Remote(server).ask("/v1/report", Report, namespace=namespace, since=since, until=until)
    if output == "json":
        print_json(answer)
    else:
        print_report(answer)
    if not any(astuple(answer.placements)):
        tell_hints(server, since=since, until=until)
