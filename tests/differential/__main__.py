"""python -m tests.differential: a longer run than the test suite's."""

import sys
import tempfile
from pathlib import Path

import click

from tests.differential.coverage import PlacementCoverage, PreemptionCoverage
from tests.differential.judge import Judge
from tests.differential.runs import placement_run, preemption_run


@click.command(context_settings={"show_default": True})
@click.option("--pods", type=click.IntRange(0), default=5000, help="Pods to place.")
@click.option("--preemptions", type=click.IntRange(0), default=300, help="Preemption cases.")
@click.option("--seed", default=1, help="The same seed gives the same clusters and pods.")
def main(pods, preemptions, seed):
    """Compare Berth's engine with kube-scheduler.

    Exits 1 if they disagree, or if some filter, scorer or rule of preemption was never tested.
    """
    faults = 0
    for what, size, run, coverage in (
        ("pods", pods, placement_run, PlacementCoverage()),
        ("preemptions", preemptions, preemption_run, PreemptionCoverage()),
    ):
        if size:
            with tempfile.TemporaryDirectory() as folder:
                mismatches = _judge(run(Path(folder), seed, size, coverage))
            click.echo(f"{size} {what}, seed {seed}: {mismatches} mismatches\n{coverage.report()}")
            for gap in coverage.gaps():
                click.echo(f"Never tested, so try more {what}: {gap}")
            faults += mismatches + len(coverage.gaps())
    sys.exit(1 if faults else 0)


def _judge(parts):
    judge, total = Judge(), 0
    for number, part in enumerate(parts, 1):
        for mismatch in judge.mismatches(part):
            click.echo(mismatch)
            total += 1
        click.echo(f"Round {number}: {total} mismatches so far", err=True)
    return total


main()
