"""Gangs: their clusters and pods, and what is measured of the core alone."""

import gc
import time

import psutil

from berth.engine.state.changes import Change
from berth.events.types import LOG_START, Changed, Removed
from berth.scheduling.scheduler import Scheduler
from berth_demo_nodes.definitions import schemaless_crd
from berth_scheduling_core.leader import DecisionIds
from tests.bench import workloads
from tests.builders import NODES, PODS, ZONE, engine_with, read
from tests.gangs.builders import API_VERSIONS, RACK, REQUIRED, gang
from tests.rig import wait_until

RACKS, WAITING = 50, 100
_API_VERSION = API_VERSIONS["scheduler-plugins"]
_GROUPS = f"/apis/{_API_VERSION}/namespaces/default/podgroups"
_IN_A_RACK = {REQUIRED: RACK}
_RETRIES = 20


def nodes(count):
    """Each rack has five nodes with `special`, which the waiting gangs need six of."""
    made = workloads.nodes(count)
    for number, each in enumerate(made):
        special = {"special": "true"} if number < 5 * RACKS else {}
        each["metadata"]["labels"] |= {RACK: f"rack-{number % RACKS}", **special}
    return made


def small_gangs(count):
    """No two have the same requests."""
    for number in range(count):
        sizes = {"cpu": f"{100 + number % 900}m", "memory": f"{131_072 + 7 * number}Ki"}
        yield from gang(f"gang-{number}", 4, topology=_IN_A_RACK, **sizes)


def waiting_gangs():
    for number in range(WAITING):
        ports = [{"name": "main", "image": "app", "ports": [{"containerPort": 1, "hostPort": 1}]}]
        spec = {"nodeSelector": {"special": "true"}, "containers": ports}
        yield from gang(f"waiting-{number}", 6, topology=_IN_A_RACK, **spec)


def fill(kube, name, size):
    """Creates all but the backlog, and returns that."""
    definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    kube.create(definitions, schemaless_crd(_API_VERSION, "PodGroup", "Namespaced"))
    kube.create_many(NODES, nodes(size.nodes))
    wait_until(
        lambda: kube.get(f"{definitions}/podgroups.scheduling.x-k8s.io")["status"]["conditions"]
    )
    made = list(small_gangs(size.pods // 5) if name == "gangs" else waiting_gangs())
    kube.create_many(_GROUPS, [each for each in made if each["kind"] == "PodGroup"])
    pods = [each for each in made if each["kind"] == "Pod"]
    if name == "gangs":
        return pods
    kube.create_many(PODS, pods)
    return workloads.pods("plain", range(size.pods))


def core_alone(size):
    """With 30 pods of lower priority on each node. Folding the decisions counts too."""
    engine, count = engine_with(*nodes(size.nodes)), size.pods // 5
    for manifest in workloads.placed_pods("plain", range(size.placed), size.nodes):
        engine.apply(Changed(read(manifest)))
    scheduler = Scheduler(engine, DecisionIds())
    gc.freeze()

    def decide(*manifests, now=0):
        for manifest in manifests:
            scheduler.fold(Changed(read(manifest)), now)
        decisions, began = [], time.process_time()
        while uid := scheduler.next_pod(now):
            decisions += [each.decision for each in scheduler.try_pod(uid, LOG_START, now)]
            scheduler.account(uid, 0, now)
        return decisions, time.process_time() - began

    # A sixth of the nodes can hold one of these each, whatever is evicted.
    zones = {"key": ZONE, "operator": "In", "values": [f"zone-{n}" for n in range(5)]}
    terms = {"nodeSelectorTerms": [{"matchExpressions": [zones]}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
    large = {"cpu": "40", "affinity": affinity, "priority": 10}
    decide(*gang("builds-the-indexes", 2, **large | {"cpu": "99"}), *small_gangs(1))
    refused, refusal_s = decide(*gang("too-large", size.nodes // 5, **large))
    assert "preemption: evicting" in refused[0].message and refused[0].gang.fit, refused[0].message

    for each in refused:
        scheduler.fold(Removed("Pod", each.pod.uid), 0)

    def retry(rounds):
        for now in rounds:
            scheduler.queue.wake(Change.NODE_ADDED)
            assert decide(now=100 * now)[0] == []
        gc.collect()
        return psutil.Process().memory_info().rss

    assert len(decide(*waiting_gangs())[0]) == 6 * WAITING
    before = retry(range(1, 3))
    growth = retry(range(3, 3 + _RETRIES)) - before
    placed, decision_s = decide(*gang("large", count, memory="1Gi"), now=100 * (3 + _RETRIES))
    assert sum(bool(each.node) for each in placed) == count
    return {"decision_s": decision_s, "refusal_cpu_s": refusal_s, "growth_mb": growth / 1e6}
