"""Advice about load and NUMA zones, and on random clusters."""

import copy
import shlex
from collections import Counter

import pytest
from msgspec.structs import replace

from berth.events.types import Changed, Synced
from berth.explain.context import PodTimeline
from berth.explain.diagnosis import diagnose
from berth.explain.explaining import explain_decision
from berth.explain.spelling import corrected
from tests.builders import NOW, decide, engine_with, node, pod, read
from tests.explain.clusters import explain
from tests.explain.test_properties import cases
from tests.load.reports import configured, machine, report, sized, standard
from tests.numa import rig as numa

OWNER = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "uid": "1", "controller": True}


def test_a_hot_node_gets_company_and_the_trade_off_is_what_the_threshold_allows():
    engine = engine_with(machine("hot"), report("hot", "3"), config=configured())
    found = explain(engine, sized("new", {"cpu": "6"}))
    assert (found.diagnosis.code, found.advice.kind) == ("overloaded", "add-node")
    assert "cpu usage would be" in found.diagnosis.text
    assert (found.suggestion.value, found.suggestion.node) == ("2", "hot")


@pytest.mark.parametrize(("other_rack", "labelled"), [("r2", True), ("r1", False)])
def test_a_node_to_add_has_the_selected_labels_that_its_pool_leaves_open(other_rack, labelled):
    racks = {"a": "r1", "b": other_rack}
    nodes = [node(name, "2", labels={"pool": "web", "rack": rack}) for name, rack in racks.items()]
    full = [pod(f"on-{name}", "2", nodeName=name) for name in racks]
    wanted = pod("p", "2", nodeSelector={"pool": "web", "rack": "r1"})
    text = explain(engine_with(*nodes, *full), wanted).advice.text
    assert text.startswith("Add a node to pool=web")
    assert (", labelled rack=r1, and it would fit" in text) == labelled


def test_an_expired_usage_report_is_named():
    nodes = [machine("silent"), report("silent", "0", age=999), node("tiny", "100m")]
    found = explain(engine_with(*nodes, report("tiny", "0"), config=configured()), standard())
    assert (found.diagnosis.code, found.advice.kind) == ("usage-expired", "check-metrics")


@pytest.mark.parametrize(
    ("cpus", "words", "lowered"),
    [
        (6, "Add a node, the size of n (16 cpu and 64Gi memory)", "5"),
        (9, "Add a node with at least 9 cpu allocatable in one NUMA zone", "5"),
    ],
)
def test_numa_zones_that_are_taken_or_too_small(cpus, words, lowered):
    found = explain(engine_with(node("n", "16", "64Gi"), numa.report(5, 4)), numa.pinned("p", cpus))
    assert found.diagnosis.code == "numa-misaligned"
    assert found.advice.text.startswith(words)
    assert found.suggestion.value == lowered


def test_a_slip_of_units_on_numa_nodes_and_the_most_that_would_run():
    engine = engine_with(node("n", "24", "64Gi"), numa.report(10, 10, size=12))
    found = explain(engine, numa.pinned("p", 100))
    assert "write 100m for 100" in found.advice.text
    assert found.suggestion.value == "10"


@pytest.mark.parametrize(
    ("written", "known", "meant"),
    [
        ("eu-west1a", "eu-west-1a eu-west-1b", "eu-west-1a"),
        ("prodution", "production staging", "production"),
        ("m5.xlrage", "m5.xlarge m5.2xlarge", "m5.xlarge"),
        ("eu-west-1c", "eu-west-1a", None),
        ("europe-west1-c", "europe-west1-b", None),
        ("m5.4xlarge", "m5.2xlarge", None),
        ("m5.xlarge", "m5.large", None),
        ("m5d.large", "m5.large", None),
        ("h100", "a100", None),
        ("cpu", "gpu", None),
        ("arm64", "amd64", None),
        ("wen", "web wet", None),
    ],
)
def test_a_different_thing_is_not_a_misspelling(written, known, meant):
    assert corrected(written, known.split()) == meant


def test_a_label_stays_text_in_a_command():
    odd = "it's $(here)"
    waiting = pod("web-abc-1", labels={"pod-template-hash": "abc"}, nodeSelector={"a": odd.upper()})
    waiting["metadata"]["ownerReferences"] = [OWNER | {"name": "web-abc"}]
    engine = engine_with(node("n", labels={"a": odd}))
    [command] = explain(engine, waiting).advice.commands
    assert shlex.split(command)[-1].endswith(f'{{"a":"{odd}"}}}}}}}}}}')
    past = explain_decision(engine, decide(engine, waiting), PodTimeline(read(waiting)))
    assert (past.advice.kind, past.advice.commands) == ("correct-selector", ())


def test_nothing_is_advised_when_a_kind_that_matters_was_not_read():
    engine = engine_with(node("n"))
    engine.apply(Synced("PersistentVolumeClaim", unread="you may not list persistentvolumeclaims"))
    waiting = pod("p", volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "c"}}])
    found = explain(engine, waiting)
    assert found.answer.startswith("Cannot tell why default/p is Pending: you may not list")
    assert (found.diagnosis.code, found.advice) == ("cannot-tell", None)
    assert diagnose(engine, read(waiting), NOW) == found.diagnosis


def with_advice(advice, cluster):
    """Edits the manifests as a user would, knowing only the advice's JSON."""
    cluster = copy.deepcopy(cluster)
    by_name = {item["metadata"]["name"]: item for item in cluster}
    for move in advice.moves:
        by_name[move.pod.removeprefix("default/")]["spec"]["nodeName"] = move.target
    for new in advice.new_nodes:
        taints = by_name[new.like]["spec"]["taints"]
        cluster.append(node(new.name, labels=new.labels, extra=new.allocatable, taints=taints))
    if advice.kind == "uncordon":
        by_name[advice.node]["spec"]["unschedulable"] = False
    return cluster


def test_on_random_clusters_there_is_a_diagnosis_and_its_advice_places_the_pod():
    kinds = Counter()
    for seed, cluster, waiting in cases(200):
        for each in (each for each in cluster if each["kind"] == "Pod"):
            each["metadata"]["ownerReferences"] = [OWNER | {"name": each["metadata"]["name"]}]
        engine = engine_with(*cluster, waiting)
        before = (
            dict(engine.ledger.nodes),
            dict(engine.ledger.pods),
            dict(engine.cluster.table.placed),
        )
        found = explain(engine, waiting)
        assert (engine.ledger.nodes, engine.ledger.pods, engine.cluster.table.placed) == before, (
            seed
        )
        assert (found.diagnosis is None) == bool(decide(engine, waiting).node), seed
        assert found.diagnosis is None or found.diagnosis.code != "rejected", seed
        if found.advice and found.advice.kind in ("add-node", "move-pods", "uncordon"):
            changed = engine_with(*with_advice(found.advice, cluster))
            assert decide(changed, waiting).node == found.advice.node, seed
            kinds[found.advice.kind] += 1
    assert len(kinds) == 3


def owned_by(manifest, kind, name, api_version="apps/v1"):
    owner = OWNER | {"apiVersion": api_version, "kind": kind, "name": name}
    manifest["metadata"]["ownerReferences"] = [owner]
    return manifest


def fragmented(kind):
    others = (owned_by(pod(f"db-{n}", "2", nodeName=n), kind, "db") for n in "ab")
    return engine_with(node("a"), node("b"), *others)


def test_a_pod_that_keeps_its_state_on_its_node_is_not_moved():
    assert explain(fragmented("ReplicaSet"), pod("p", "3")).advice.kind == "move-pods"
    assert explain(fragmented("StatefulSet"), pod("p", "3")).advice.kind == "add-node"
    marked = {"eviction_annotations": {"karpenter.sh/do-not-disrupt": "true"}}
    for fields in ({"empty_dirs": ("scratch",)}, {"host_paths": ("logs",)}, marked):
        engine = fragmented("ReplicaSet")
        for each in list(engine.ledger.pods.values()):
            engine.apply(Changed(replace(each, **fields)))
        assert explain(engine, pod("p", "3")).advice.kind == "add-node"


def test_no_delete_is_printed_if_budgets_could_not_be_read():
    engine = fragmented("ReplicaSet")
    engine.apply(Synced("PodDisruptionBudget", unread="you may not list them"))
    advice = explain(engine, pod("p", "3")).advice
    assert advice.text.endswith("A disruption budget may forbid it, as you may not list them.")
    assert advice.commands == ()


@pytest.mark.parametrize("key", ["aws-node-termination-handler/spot-itn", "a.io/agent-not-ready"])
def test_a_taint_of_a_node_that_comes_or_goes_is_not_to_be_tolerated(key):
    engine = engine_with(node("n", taints=[{"key": key, "effect": "NoSchedule"}]))
    assert explain(engine, pod("p")).diagnosis.code == "node-not-ready"


def test_a_sibling_is_not_a_misspelling():
    assert corrected("workerb", ["workera"]) is None


def test_another_operators_stateful_set_gets_no_patch():
    engine = engine_with(node("n", labels={"pool": "web"}))
    for group, has_command in (("apps/v1", True), ("apps.kruise.io/v1beta1", False)):
        waiting = owned_by(pod("p-0", nodeSelector={"pool": "wbe"}), "StatefulSet", "p", group)
        assert bool(explain(engine, waiting).advice.commands) == has_command


def test_where_there_is_room_the_pods_own_scheduler_is_quoted():
    condition = {"type": "PodScheduled", "status": "False", "message": "pod group is not ready"}
    waiting = pod("p", schedulerName="volcano") | {"status": {"conditions": [condition]}}
    answer = explain(engine_with(node("n")), waiting).answer
    assert "Its own scheduler last said: pod group is not ready." in answer
