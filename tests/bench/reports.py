"""The engine alone, with a usage and a NUMA report for every node, on pinned pods."""

import gc
import random
import time
from statistics import median

import click
from msgspec.structs import replace

from berth.events.types import LOG_START, Changed
from tests.builders import NOW, engine_with, node, read
from tests.load.reports import report as usage_report
from tests.numa.rig import GPU, box, pinned, report

PLUGINS = {"LoadAwareScheduling", "NodeResourceTopologyMatch"}
KUBELETS = {
    "alike": [("single-numa-node", "container")],
    "of three kinds": [
        ("single-numa-node", "container"),
        ("single-numa-node", "pod"),
        ("restricted", "container"),
    ],
}
ZONE_CPUS = 32


def cluster(node_count, kubelets, chance):
    """Two sockets each, filled unevenly. A fifth of the nodes are hot."""
    for number in range(node_count):
        name, (policy, scope) = f"node-{number}", kubelets[number % len(kubelets)]
        free = [chance.randint(0, ZONE_CPUS) for _ in range(2)]
        zones = {"size": ZONE_CPUS, "memory": ["128Gi"] * 2, "gpus": [2, 2]}
        yield node(name, str(2 * ZONE_CPUS), "256Gi", extra={GPU: "4"})
        yield report(*free, name=name, policy=policy, scope=scope, **zones)
        yield usage_report(name, str(56 if number % 5 == 0 else chance.randint(2, 20)), "32Gi")


def pods(count, chance):
    """No two have the same requests, so no result can be reused."""
    for number in range(count):
        name, cpus = f"pod-{number}", chance.choice([1, 2, 2, 4, 4, 6, 8, 12])
        memory = f"{1024 * 1024 + 7 * number}Ki"
        yield chance.choice(
            [
                *[pinned(name, box(cpus, memory))] * 4,
                pinned(name, box(cpus, memory, gpus=1)),
                pinned(name, box(cpus, memory), 2),
                pinned(name, box(cpus, memory), init=[1]),
                pinned(name, box(cpus, memory), init=[box("200m", sidecar=True)]),
            ]
        )


def engine_rate(node_count, pod_count, kubelets):
    """No report arrives meanwhile, so every placed pod stays charged to its zones."""
    chance = random.Random(0)
    engine = engine_with(*cluster(node_count, kubelets, chance))
    first, *waiting = [replace(read(each), created=NOW) for each in pods(pod_count + 1, chance)]
    for pod in waiting:
        engine.apply(Changed(pod))
    scores = engine.decide(first, "builds the columns", NOW).decision.candidates[0].scores
    assert scores.keys() >= PLUGINS
    gc.collect()
    started = time.perf_counter()
    for pod in waiting:
        decision = engine.decide(pod, pod.uid, NOW).decision
        assert decision.node, decision.message
        engine.apply(engine.event(decision, LOG_START))
    return pod_count / (time.perf_counter() - started)


def alike(node_count, pod_count):
    return {"decisions_per_s": engine_rate(node_count, pod_count, KUBELETS["alike"])}


@click.command(help=__doc__)
@click.option("--nodes", default=5000, show_default=True)
@click.option("--pods", "pod_count", default=5000, show_default=True)
@click.option("--runs", default=5, show_default=True)
def main(nodes, pod_count, runs):
    print(f"{nodes:,} two-socket nodes, {pod_count:,} pinned pods, both plugins")
    print(f"{'Kubelets':16}{'decisions/s':>12}   range")
    for name, kubelets in KUBELETS.items():
        rates = [engine_rate(nodes, pod_count, kubelets) for _ in range(runs)]
        extremes = f"{min(rates):,.0f} to {max(rates):,.0f}"
        print(f"{name:16}{median(rates):>12,.0f}   {extremes}", flush=True)


if __name__ == "__main__":
    main()
