"""Run Berth under faults and check its five promises. Exits with 1 if one is broken."""

import asyncio
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import click

from tests.faults.catalogue import KINDS
from tests.faults.mutant import SAFEGUARDS
from tests.faults.run import run

_EXAMPLES_MAX = 5


@click.command(help=__doc__)
@click.option("--seed", default=1, show_default=True)
@click.option("--faults", type=click.IntRange(1), default=len(KINDS), show_default=True)
@click.option("--pods", type=click.IntRange(0), default=500, show_default=True, help="At least.")
@click.option("--only", type=click.Choice(list(KINDS)), multiple=True, help="Kinds of fault.")
@click.option("--without", type=click.Choice(list(SAFEGUARDS)), help="Remove a safeguard.")
@click.option(
    "--reporters/--no-reporters",
    default=True,
    help="Whether topology-updater and metrics-collector run too.",
)
def main(seed, faults, pods, only, **options):
    folder = Path(tempfile.mkdtemp(prefix="berth-faults-"))
    click.echo(f"Seed {seed}. Logs are in {folder}, which stays unless the run passes.")
    began = time.monotonic()

    def say(news):
        click.echo(f"{time.monotonic() - began:5.0f} s  {news}")

    outcome = asyncio.run(run(folder, seed, faults, pods, kinds=only or KINDS, say=say, **options))
    click.echo(", ".join(f"{count:,} {what}" for what, count in outcome.figures.items()))
    if not outcome.breaches:
        shutil.rmtree(folder)
        click.echo("All five promises held.")
        return
    (folder / "breaches.txt").write_text("\n".join(outcome.breaches) + "\n")
    shown = Counter()
    for breach in outcome.breaches:
        shown[breach[:2]] += 1
        if shown[breach[:2]] <= _EXAMPLES_MAX:
            click.echo(breach)
    click.echo(f"FAILED: {len(outcome.breaches)} breaches, listed in {folder}/breaches.txt")
    sys.exit(1)


main()
