"""Run Berth under faults and check its seven promises. Exits with 1 if one is broken."""

import asyncio
import math
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import click

from tests.faults.catalogue import KINDS
from tests.faults.run import run
from tests.faults.tenants import NEED_REPORTS
from tests.faults.without_safeguard import SAFEGUARDS

_EXAMPLES_MAX = 5


@click.command(help=__doc__)
@click.option("--seed", default=1, show_default=True)
@click.option("--faults", type=click.IntRange(1), help="By default, each kind once.")
@click.option("--pods", type=click.IntRange(0), default=500, show_default=True, help="At least.")
@click.option("--only", type=click.Choice(list(KINDS)), multiple=True, help="Kinds of fault.")
@click.option("--without", type=click.Choice(list(SAFEGUARDS)), help="Remove a safeguard.")
@click.option(
    "--reporters/--no-reporters",
    default=True,
    help="Whether the nodes have usage and NUMA reports, and the two services that log them run.",
)
@click.option(
    "--timed/--untimed",
    default=True,
    help="Whether promise 6 is held to 10 s and no takeover, which needs an idle machine.",
)
def main(seed, faults, pods, only, **options):
    left_out = set() if options["reporters"] else NEED_REPORTS
    if needy := left_out.intersection(only):
        raise click.UsageError(f"--only {min(needy)} needs --reporters")
    kinds = list(dict.fromkeys(only)) or [kind for kind in KINDS if kind not in left_out]
    faults = faults or len(kinds)
    folder = Path(tempfile.mkdtemp(prefix="berth-faults-"))
    click.echo(f"Seed {seed}. Logs are in {folder}, which stays unless the run passes.")
    began = time.monotonic()

    def say(news):
        click.echo(f"{time.monotonic() - began:5.0f} s  {news}")

    outcome = asyncio.run(run(folder, seed, faults, pods, kinds=kinds, say=say, **options))
    if outcome.tenants:
        _print_tenants(outcome.tenants)
    click.echo(", ".join(f"{count:,} {what}" for what, count in outcome.figures.items()))
    if not outcome.breaches:
        shutil.rmtree(folder)
        click.echo("All seven promises held.")
        return
    (folder / "breaches.txt").write_text("\n".join(outcome.breaches) + "\n")
    shown = Counter()
    for breach in outcome.breaches:
        shown[breach[:2]] += 1
        if shown[breach[:2]] <= _EXAMPLES_MAX:
            click.echo(breach)
    click.echo(f"FAILED: {len(outcome.breaches)} breaches, listed in {folder}/breaches.txt")
    sys.exit(1)


def _print_tenants(tenants):
    row = "{:<24} {:>6} {:>11} {:>8} {:>13} {:>10}".format
    click.echo(row("TENANT", "VISITS", "PLAIN PODS", "SLOWEST", "AFTER FAULTS", "TAKEOVERS"))
    for kind, (visits, pods, slowest, after_faults, takeovers) in tenants.items():
        click.echo(row(kind, visits, pods, _seconds(slowest), _seconds(after_faults), takeovers))


def _seconds(wait):
    return "-" if wait is None else "never" if wait == math.inf else f"{wait:.1f} s"


main()
