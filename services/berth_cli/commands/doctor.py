"""Check Berth and its cluster, and say how to fix what is wrong."""

import asyncio
from pathlib import Path

import click

from berth_cli.doctor.cluster import check_cluster
from berth_cli.doctor.finding import Finding
from berth_cli.doctor.running import check_berth
from berth_cli.options import EXIT_NO, option, output_option, server_option
from berth_cli.output.text import print_json, printable

_COLOURS = {"ok": "green", "warning": "yellow", "problem": "red"}
_STATUS_WIDTH, _CHECK_WIDTH = 9, 14


@click.command()
@option(
    "--kubeconfig",
    type=click.Path(path_type=Path),
    help="The cluster.  [default: $KUBECONFIG, else ~/.kube/config]",
)
@option("--observe", is_flag=True, help="Check only the permissions that observing needs.")
@output_option
@server_option
def doctor(kubeconfig: Path | None, observe: bool, output: str, server: str) -> None:
    """Check connections, versions, RBAC, the sources of usage and NUMA reports, and pods.

    It changes nothing, and exits 1 if it finds a problem. A warning alone gives 0.
    """
    statuses = set()

    def report(finding: Finding) -> None:
        statuses.add(finding.status)
        (print_json if output == "json" else _print_line)(finding)

    async def report_on_cluster() -> None:
        async for finding in check_cluster(kubeconfig, observe=observe):
            report(finding)

    for finding in check_berth(server):
        report(finding)
    asyncio.run(report_on_cluster())
    if "problem" in statuses:
        click.get_current_context().exit(EXIT_NO)


def _print_line(finding: Finding) -> None:
    status = click.style(finding.status.ljust(_STATUS_WIDTH), fg=_COLOURS[finding.status])
    click.echo(f"{status}{finding.check:<{_CHECK_WIDTH}}{printable(finding.message)}")
    if finding.fix:
        click.echo(" " * (_STATUS_WIDTH + _CHECK_WIDTH) + printable(f"Fix: {finding.fix}"))
