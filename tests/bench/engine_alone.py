"""Decisions a second with no servers: each is made, then folded."""

import gc
import time

from berth.events.types import LOG_START, Changed
from tests.bench import workloads
from tests.builders import NOW, engine_with, read


def engine_rate(case, node_count, placed_count, pod_count):
    placed = workloads.pods(case, range(pod_count, pod_count + placed_count))
    for number, manifest in enumerate(placed):
        # One app's pods go on consecutive nodes, as their own rules would allow.
        app, replica = number % workloads.SELECTORS, number // workloads.SELECTORS
        manifest["spec"]["nodeName"] = f"node-{(app * 25 + replica) % node_count}"
    engine = engine_with(*workloads.nodes(node_count), *placed)
    waiting = [read(manifest) for manifest in workloads.pods(case, range(pod_count))]
    for pod in waiting:
        engine.apply(Changed(pod))
    del placed
    gc.collect()
    started = time.perf_counter()
    for pod in waiting:
        decision = engine.decide(pod, pod.uid, NOW).decision
        assert decision.node, decision.message
        engine.apply(engine.event(decision, LOG_START))
    return pod_count / (time.perf_counter() - started)
