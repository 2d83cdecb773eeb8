"""`berth capacity`, both plans and a backtest, each in a process of its own with no servers.

The clusters have three pools, two of them tainted, a DaemonSet, and 200 Deployments.
"""

import gc
import resource
import tempfile
import time
from pathlib import Path

from msgspec.structs import replace

from berth.config import load_config
from berth.history.backtest.run import backtest
from berth.history.export_file import ExportFile
from berth.history.records import DecisionFilter
from berth.history.replay import replay
from berth.model.pod import Owner
from berth.questions.capacity_requests import (
    AddQuestion,
    AddRequest,
    CapacityQuestion,
    RemoveQuestion,
    RemoveRequest,
)
from berth.questions.source import ObjectList
from berth_api.worker import _ALLOCATIONS_BETWEEN_COLLECTIONS
from tests.bench import workloads
from tests.bench.recording import Run, record, write_export
from tests.builders import NOW, pod, pod_term, read, required, spread
from tests.capacity.clusters import HELM, agents, for_pool, pooled

_POOLS = (("general", "32", "128Gi"), ("batch", "16", "64Gi"), ("highmem", "32", "256Gi"))
_WAITING_WORKLOADS = 50


def _template(number, cpu_millis, memory_mib):
    """A tenth of the workloads spread over the zones, and a tenth keep their pods apart."""
    app, rules = f"app-{number}", for_pool(_POOLS[number % len(_POOLS)][0])
    if number % 10 == 3:
        rules["topologySpreadConstraints"] = [spread(app) | {"maxSkew": 2}]
    elif number % 10 == 7:
        rules["affinity"] = required("podAntiAffinity", pod_term(app))
    sizes, labels = (f"{cpu_millis}m", f"{memory_mib}Mi"), {"app": app, **HELM}
    made = read(pod(app, *sizes, labels=labels, namespace=f"team-{number % 40}", **rules))
    return replace(made, controller=Owner("apps/v1", "ReplicaSet", app))


def _cluster(node_count, fullness):
    """30 pods a node, which request about that share of its cpu."""
    nodes = [
        pooled(f"node-{n}", _POOLS[n % 3][0], f"zone-{n // 3 % 3}", *_POOLS[n % 3][1:])
        for n in range(node_count)
    ]
    yield from map(read, [*nodes, *agents(nodes, "200m")])
    templates = {}
    for number in range(node_count):
        pool = number % 3
        mean_millis = fullness * int(_POOLS[pool][1]) * 1000 / 29
        for slot in range(29):
            # Three nodes in a row, one in each zone, run the same workloads.
            app = 3 * ((number // 9 * 29 + slot) % 67) + pool
            if app not in templates:
                millis = int(mean_millis * (0.4 + 0.2 * (app // 3 % 7)))
                templates[app] = _template(app, millis, 2 * millis)
            name = f"app-{app}-{number}"
            yield replace(
                templates[app], name=name, uid=name, node=f"node-{number}", phase="Running"
            )


def _timed(ask, objects):
    source = ObjectList(objects, load_config(None), NOW)
    _collect_as_a_worker()
    began, cpu_began = time.perf_counter(), time.process_time()
    answer = ask(source)
    seconds = {
        "seconds": time.perf_counter() - began,
        "cpu_seconds": time.process_time() - cpu_began,
    }
    return answer, seconds | _peak()


def _collect_as_a_worker():
    gc.collect()
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)


def _peak():
    return {"peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6}


def capacity(node_count):
    found, figures = _timed(CapacityQuestion(None).answer, _cluster(node_count, 0.8))
    assert sum(group.resources["pods"].requested for group in found.groups) == 30 * node_count
    return figures


def plan_add(node_count, pod_count):
    """No waiting pod fits on a node that the cluster has."""
    sizes = [(300 + n, 4500 + 500 * (n % 8), 4096 * (1 + n % 5)) for n in range(_WAITING_WORKLOADS)]
    templates = [_template(*each) for each in sizes]
    waiting = [
        replace(templates[n % len(templates)], name=f"waiting-{n:05}", uid=f"waiting-{n}")
        for n in range(pod_count)
    ]
    question = AddQuestion(AddRequest(), None)
    objects = [*_cluster(node_count, 0.92), *waiting]
    (*_, plan), figures = _timed(lambda source: list(question.answer(source)), objects)
    assert plan.placed == pod_count and plan.add, plan.answer
    return figures | {"added": len(plan.nodes), "at_least": plan.at_least}


def plan_remove(node_count):
    question = RemoveQuestion(RemoveRequest(), None)
    (*_, plan), figures = _timed(lambda s: list(question.answer(s)), _cluster(node_count, 0.5))
    assert len(plan.remove) > node_count / 4, plan.answer
    return figures | {"removed": len(plan.remove), "at_most": plan.at_most}


def backtest_beside_replay(node_count, pod_count):
    """Ten pods arrive each second, and each runs for two minutes."""
    pods = map(read, workloads.pods("plain", range(pod_count)))
    runs, seconds = [Run(1 + n / 10, each, 120) for n, each in enumerate(pods)], pod_count / 10 + 2
    batches = record(map(read, workloads.nodes(node_count)), runs, seconds)
    with tempfile.TemporaryDirectory() as folder:
        history = ExportFile(write_export(Path(folder, "history.berth"), batches, seconds))
        _collect_as_a_worker()
        began = time.perf_counter()
        *_, replayed = replay(history, DecisionFilter())
        between = time.perf_counter()
        *_, found = backtest(history, load_config(None), None, None)
        ended = time.perf_counter()
    assert replayed.replayed == found.candidate.pods == pod_count and not replayed.different
    rates = {"replayed_per_s": between - began, "decisions_per_s": ended - between}
    return {name: pod_count / seconds for name, seconds in rates.items()} | _peak()
