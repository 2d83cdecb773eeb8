"""`make bench`. Run it on an idle machine, and compare figures within one run only.

It exits with 1 unless every goal is met.
"""

import os
import platform
import sys
import tempfile
import time
import traceback
from contextlib import redirect_stdout
from pathlib import Path

import click
import msgspec
import psutil

from tests.bench import chart, tables
from tests.bench.clusters import Clusters
from tests.bench.goals import CASES, GOALS, all_met, needed_by
from tests.bench.measurements import ONCE, measurements
from tests.bench.results import Results
from tests.bench.size import Size


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--nodes", default=Size().nodes, type=click.IntRange(10))
@click.option("--pods", default=Size().pods, type=click.IntRange(20), help="In the plain backlog.")
@click.option("--runs", default=3, type=click.IntRange(1))
@click.option("--case", "cases", type=click.Choice(CASES), multiple=True, help="Only these rows.")
@click.option(
    "--out",
    default="build/bench",
    type=click.Path(file_okay=False, path_type=Path),
    help="For results.json and chart.svg.",
)
@click.option(
    "--from",
    "earlier",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Measure nothing: print and draw this results.json.",
)
def main(nodes, pods, runs, cases, out, earlier):
    goals = [goal for goal in GOALS if goal.case in (cases or CASES)]
    out.mkdir(parents=True, exist_ok=True)
    results = _load(earlier) if earlier else Results(nodes, pods, _machine())
    try:
        if not earlier:
            _measure(needed_by(goals), runs, results, out / "results.json")
    finally:
        print(tables.report(goals, results))
        if figure := chart.figure_of(results):
            chart.save(figure, out / "chart.svg")
    sys.exit(0 if all_met(goals, results) else 1)


def _load(path):
    try:
        return Results.load(path)
    except msgspec.DecodeError as error:
        raise click.BadParameter(f"{path}: {error}", param_hint="--from") from error


def _machine():
    memory_gib = psutil.virtual_memory().total / 2**30
    return f"{os.cpu_count()} {platform.machine()} cores, {memory_gib:.0f} GiB"


def _measure(names, runs, results, path):
    """In rounds, so that the machine's drift falls on both schedulers alike."""
    with tempfile.TemporaryDirectory() as scratch, redirect_stdout(sys.stderr):
        available = measurements(Clusters(scratch, Size(results.nodes, results.pods)))
        for round_number in range(1, runs + 1):
            for name in names:
                if round_number == 1 or name not in ONCE:
                    _run(name, available[name], round_number, results)
                    results.save(path)


def _run(name, measure, round_number, results):
    began = time.monotonic()
    try:
        figures = measure()
    except Exception as error:  # One broken run should not cost all the others.
        traceback.print_exc()
        results.failures.append(f"{name}, run {round_number}: {error!r}")
        return
    results.runs.setdefault(name, []).append(figures)
    shown = (f"{k} {tables.number(v)}" for k, v in figures.items() if not isinstance(v, dict))
    took = f"{time.monotonic() - began:.0f} s"
    click.echo(f"run {round_number}, {name} ({took}): {', '.join(shown)}", err=True)


if __name__ == "__main__":
    main()
