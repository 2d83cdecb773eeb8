"""Everything that can be measured, by name. Each call is one run, and gives its figures."""

import asyncio
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

from tests.bench import (
    asking,
    capacity,
    devices,
    end_to_end,
    gangs,
    growth,
    observing,
    preemption,
    reports,
    storage,
    workloads,
)
from tests.bench.ceiling import ceiling
from tests.bench.engine_alone import engine_alone, in_new_process
from tests.bench.goals import BACKLOGS, GROWTH_CASES, UNTIDY_CASES
from tests.bench.latency import steady
from tests.bench.long_log import LongLog
from tests.bench.namespace_reader import namespace_reader
from tests.bench.restart import restart
from tests.bench.schedulers import Berth, Upstream
from tests.rig import Postgres
from tests.rig.up import BERTH

ONCE = {"storage"}
"""The bytes are the same in every run."""
_STORED_PODS_MIN = 1000


def measurements(clusters):
    size = clusters.size
    found = {
        "ceiling": partial(ceiling, clusters, "plain"),
        "claims/ceiling": partial(ceiling, clusters, "claims"),
        "claims/refusal": devices.refusal,
        "claims/engine": partial(in_new_process, devices.with_claims, size.nodes, size.with_rules),
        "engine/beside devices": partial(
            engine_alone, "plain", size.nodes, 0, size.pods, with_devices=True
        ),
        "every node/kube-scheduler": partial(end_to_end.judging_every_node, clusters),
        "engine": partial(engine_alone, "plain", size.nodes, 0, size.pods),
        "engine/reports": partial(in_new_process, reports.alike, size.nodes, size.pods),
        "gangs/core": partial(in_new_process, gangs.core_alone, size),
        **{
            f"{case}/Berth": partial(end_to_end.backlog, clusters, case, Berth)
            for case in ("gangs", "waiting gangs")
        },
        "restart": partial(restart, size),
        "storage": partial(_stored, size),
        "namespace": partial(namespace_reader, size),
        "help": _help,
        "capacity": partial(in_new_process, capacity.capacity, size.nodes),
        "plan add": partial(in_new_process, capacity.plan_add, size.nodes, size.pods // 5),
        "plan remove": partial(in_new_process, capacity.plan_remove, max(18, size.nodes // 5)),
        "backtest": partial(
            in_new_process, capacity.backtest_beside_replay, size.nodes, 2 * size.pods
        ),
        "observing": partial(observing.observe, clusters),
        **{name: partial(asking.ask, clusters, name) for name in asking.CLUSTERS},
    }
    for name, scheduler in {"Berth": Berth, "kube-scheduler": Upstream}.items():
        for pace in (10, 100):
            found[f"latency at {pace}/{name}"] = partial(steady, clusters, scheduler, pace)
        for case in BACKLOGS:
            found[f"{case}/{name}"] = partial(end_to_end.backlog, clusters, case, scheduler)
    for case in preemption.CASES:
        measure = (preemption.one_preemption, case, size.nodes)
        found[f"one preemption/{case}"] = partial(in_new_process, *measure)
    for case in GROWTH_CASES:
        for name, counts in _growth_steps(size).items():
            untimed = min(workloads.SELECTORS, size.few)
            found[f"growth/{case}/{name}"] = partial(engine_alone, case, *counts, size.few, untimed)
    return found | _untidy(size)


def _untidy(size):
    """The large clusters have 2,000 nodes by default."""
    large = size.nodes * 2 // 5
    found = {
        "untidy/plain/large": partial(in_new_process, growth.cost, "plain", large),
        "untidy/plain/all nodes": partial(in_new_process, growth.cost, "plain", size.nodes),
        "untidy/mix": partial(in_new_process, growth.cost, "mix", size.nodes),
        "untidy/relabel": partial(in_new_process, growth.relabel, size.nodes),
    }
    for case in UNTIDY_CASES:
        for name, nodes in {"small": max(3, large // 10), "large": large}.items():
            found[f"untidy/{case}/{name}"] = partial(in_new_process, growth.cost, case, nodes)
    return found


def _growth_steps(size):
    """Nodes and placed pods."""
    return {
        "few nodes": (max(1, size.nodes // 10), size.placed // 10),
        "base": (size.nodes, size.placed // 10),
        "many nodes": (size.nodes * 10, size.placed // 10),
        "many pods": (size.nodes, size.placed),
    }


def _stored(size):
    """At a trickle, which packs worse than bursts do."""
    count = max(_STORED_PODS_MIN, 10 * size.pods)
    log = LongLog(size.nodes, count // 5, count, **storage.CASES["trickle"])
    with tempfile.TemporaryDirectory() as folder, Postgres(Path(folder)) as server:
        sizes = asyncio.run(storage.growth(server.create_database(), log))
    return {"bytes": sum(sizes.values()) / count}


def _help():
    began = time.perf_counter()
    subprocess.run([*BERTH, "--help"], check=True, capture_output=True)
    return {"seconds": time.perf_counter() - began}
