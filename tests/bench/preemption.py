"""The engine alone: one preemption on a full cluster, where more than sums decide the victims."""

import gc
import random
import time
from datetime import timedelta
from statistics import median

from msgspec.structs import replace

from berth.events.types import Changed
from tests.bench import workloads
from tests.builders import HOSTNAME, NOW, ZONE, engine_with, pod, pod_term, read, required, spread
from tests.load.reports import report as usage_report
from tests.numa import rig as numa

CASES = ("plain", "hard spread", "anti-affinity", "usage and NUMA", "usage and a spent budget")
_PODS_A_NODE, _CPUS = 30, 60
_PREEMPTORS = 5
_BUDGET = {
    "apiVersion": "policy/v1",
    "kind": "PodDisruptionBudget",
    "metadata": {"name": "all", "namespace": "default"},
    "spec": {"selector": {"matchLabels": {"tier": "low"}}},
    "status": {"disruptionsAllowed": 0},
}


def one_preemption(case, node_count):
    """The first builds indexes that stay, so it is given apart."""
    engine = full_engine(case, node_count)
    gc.collect()
    gc.freeze()
    seconds = []
    for number in range(1 + _PREEMPTORS):
        waiting = read(preemptor(case, f"urgent-{number}"))
        engine.apply(Changed(waiting))
        began = time.process_time()
        decision = engine.decide(waiting, waiting.uid, NOW).decision
        seconds.append(time.process_time() - began)
        assert decision.victims, decision.message
    return {"cpu_s": median(seconds[1:]), "first_cpu_s": seconds[0]}


def full_engine(case, node_count):
    """Each node has one pod of the app `web`. No two pods started at the same time."""
    nodes = workloads.nodes(node_count, [(str(_CPUS), "256Gi")])
    names = [each["metadata"]["name"] for each in nodes]
    engine = engine_with(*nodes, *[_BUDGET] * ("budget" in case))
    made = numa.pinned("low", 2) if "NUMA" in case else pod("low", "2", "1Gi")
    template = replace(read(made), phase="Running")
    chance = random.Random(0)
    for number in range(node_count * _PODS_A_NODE):
        slot, name = number // node_count, f"low-{number}"
        labels = {"app": f"app-{slot}" if slot else "web", "tier": "low"}
        started = NOW - timedelta(hours=1, seconds=chance.uniform(0, 86_400))
        own = {"name": name, "uid": name, "labels": labels, "started": started}
        placed = {"node": names[number % node_count], "created": started, "scheduled": started}
        engine.apply(Changed(replace(template, **own, **placed)))
    for first, name in enumerate(names if "usage" in case else ()):
        engine.apply(Changed(read(usage_report(name, "12", "32Gi"))))
        if "NUMA" in case:
            zones = {"size": _CPUS // 2, "memory": ["128Gi"] * 2}
            slots = range(_PODS_A_NODE)
            held = {f"low-{first + slot * node_count}": (slot % 2, 2) for slot in slots}
            report = numa.naming(numa.report(0, 0, name=name, **zones), "pod zones", **held)
            engine.apply(Changed(read(report)))
    return engine


def preemptor(case, name):
    if "NUMA" in case:
        return numa.pinned(name, 4, priority=1000)
    rules = {
        "hard spread": {"topologySpreadConstraints": [spread("web", ZONE)]},
        "anti-affinity": {"affinity": required("podAntiAffinity", pod_term("web", HOSTNAME))},
    }
    return pod(name, "4", "1Gi", labels={"app": "web"}, priority=1000, **rules.get(case, {}))
