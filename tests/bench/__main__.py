"""`make bench`. Run it on an idle machine, and compare figures within one run only."""

import sys
from statistics import median

import click

from tests.bench import end_to_end, workloads
from tests.bench.engine_alone import engine_rate

PLACED_FOR_RULES = 50_000
ENGINE_RUNS = 5


@click.command(help=__doc__)
@click.option("--nodes", default=5000, show_default=True)
@click.option("--pods", default=5000, show_default=True)
@click.option("--case", "cases", type=click.Choice(list(workloads.RULES)), multiple=True)
@click.option("--engine-only", is_flag=True, help="Start no servers.")
def main(nodes, pods, cases, engine_only):
    cases = cases or list(workloads.RULES)
    print(f"{nodes:,} nodes, {pods:,} pods\n")
    print(f"{'Engine alone':20}{'placed':>10}{'decisions/s':>14}   range")
    for case in cases:
        placed = 0 if case == "plain" else PLACED_FOR_RULES * nodes // 5000
        rates = [engine_rate(case, nodes, placed, pods) for _ in range(ENGINE_RUNS)]
        extremes = f"{min(rates):,.0f} to {max(rates):,.0f}"
        print(f"{case:20}{placed:>10,}{median(rates):>14,.0f}   {extremes}", flush=True)
    if engine_only:
        return
    print(f"\n{'End to end':20}{'scheduler':16}{'pods/s':>8}{'last Event':>12}{'Events':>8}")
    for case in cases:
        rates = []
        for scheduler in end_to_end.SCHEDULERS:
            print(f"running {scheduler} on {case} pods", file=sys.stderr)
            run = end_to_end.run(scheduler, case, nodes, pods)
            rates.append(run.pods_per_s)
            figures = f"{run.pods_per_s:>8.0f}{run.last_event_s:>10.1f} s{run.events:>8,}"
            print(f"{case:20}{scheduler:16}{figures}", flush=True)
        print(f"{case:20}{'ratio':16}{rates[0] / rates[1]:>8.2f}", flush=True)


main()
