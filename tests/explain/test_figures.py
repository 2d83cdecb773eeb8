"""What is said of one node, and of the pod as a whole."""

import pytest
from msgspec.structs import replace

from berth.config import load_config
from berth.engine.engine import Engine
from berth.engine.plugin import Plugin, Rejection
from berth.engine.registry import BUILT_IN
from berth.events.types import LOG_START, Changed, Configured
from berth.explain.context import PodTimeline
from berth.explain.explaining import explain_decision
from berth.model.extender import Extender, ExtenderReply
from tests.builders import (
    NOW,
    ZONE,
    container,
    decide,
    engine_with,
    node,
    place,
    pod,
    pod_term,
    read,
    required,
    spread,
)
from tests.explain.clusters import explain

WEB = {"app": "web"}
TAINT = {"key": "gpu", "value": "true", "effect": "NoSchedule"}
ON_80 = [container(ports=[{"hostPort": 80}])]
IN_A, IN_B = node("n1", labels={ZONE: "a"}), node("n2", labels={ZONE: "b"})
DATA = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
ONLY_B = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["b"]}]}
VOLUME_IN_B = {
    "kind": "PersistentVolume",
    "metadata": {"name": "pv1"},
    "spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": [ONLY_B]}}},
}


def claim(*modes):
    annotations = {"pv.kubernetes.io/bind-completed": "yes"}
    return {
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": "data", "namespace": "default", "annotations": annotations},
        "spec": {"volumeName": "pv1", "accessModes": list(modes)},
        "status": {"phase": "Bound"},
    }


AGAINST_N1 = {
    "every filter speaks, not only the first": (
        [node("n1", taints=[TAINT], unschedulable=True), pod("old", "1500m", nodeName="n1")],
        pod("new", "4", "9Gi", nodeSelector={"disk": "ssd"}),
        [
            "is cordoned",
            "has the untolerated taint gpu=true:NoSchedule",
            "needs label disk=ssd, has no such label",
            "needs 4 cpu, 2.5 free of 4",
            "needs 9Gi memory, 8Gi free of 8Gi",
        ],
    ),
    "a lack of one byte does not read as enough": (
        [node("n1"), pod("old", None, "1", nodeName="n1")],
        pod("new", None, "8Gi"),
        ["needs 8Gi memory, 7.99Gi free of 8Gi"],
    ),
    "a port's holder is named": (
        [node("n1"), pod("old", nodeName="n1", containers=ON_80)],
        pod("new", containers=ON_80),
        ["host port 80/TCP is held by default/old"],
    ),
    "a pod that repels from another node of the zone is named": (
        [
            IN_A,
            node("n2", labels={ZONE: "a"}),
            pod("db", nodeName="n2", affinity=required("podAntiAffinity", pod_term("web", ZONE))),
        ],
        pod("new", labels=WEB),
        [f"excluded by the anti-affinity of default/db in {ZONE}=a"],
    ),
    "affinity does not hide anti-affinity": (
        [IN_A, pod("old", labels=WEB, nodeName="n1")],
        pod(
            "new",
            affinity=required("podAffinity", pod_term("db", ZONE))
            | required("podAntiAffinity", pod_term("web")),
        ),
        [
            f"needs a pod with app=db in {ZONE}=a",
            "must keep away from default/old (app=web) on this node",
        ],
    ),
    "the skew": (
        [IN_A, IN_B, pod("old", labels=WEB, nodeName="n1")],
        pod("new", labels=WEB, topologySpreadConstraints=[spread("web")]),
        [f"skew would be 2, over maxSkew 1: 1 pod with app=web in {ZONE}=a, the fewest is 0"],
    ),
    "a volume elsewhere, whose claim another pod has": (
        [
            IN_A,
            IN_B,
            VOLUME_IN_B,
            claim("ReadWriteOncePod"),
            pod("old", nodeName="n2", volumes=DATA),
        ],
        pod("new", volumes=DATA),
        [
            "ReadWriteOncePod PVC data in use by default/old",
            "PVC data has the volume pv1, which is in zone b",
        ],
    ),
    "a missing claim is said once, beside what else is wrong": (
        [node("n1")],
        pod("new", "5", volumes=DATA),
        ['persistentvolumeclaim "data" not found', "needs 5 cpu, 4 free of 4"],
    ),
}


@pytest.mark.parametrize("name", AGAINST_N1)
def test_figures(name):
    cluster, waiting, expected = AGAINST_N1[name]
    verdict = explain(engine_with(*cluster), waiting, "n1").node
    assert [failure.detail for failure in verdict.failures] == expected


PINNED = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n2"]}]}
ANSWERS = {
    "the nodes that a selector leaves come first": (
        [node("n1", "1"), node("n2", "1"), node("n3", labels={"disk": "ssd"})],
        pod("new", "5", nodeSelector={"disk": "ssd"}),
        "default/new is Pending: it requests 5 cpu, and the only node that it may use (n3) has 4. "
        "Add a node with at least 5 cpu allocatable, labelled disk=ssd, and it would fit there.",
    ),
    "a DaemonSet's pod is about its own node": (
        [node("n1"), node("n2", "1", "1Gi"), node("n3")],
        pod(
            "new",
            "2",
            "2Gi",
            affinity={
                "nodeAffinity": {
                    "requiredDuringSchedulingIgnoredDuringExecution": {
                        "nodeSelectorTerms": [PINNED]
                    }
                }
            },
        ),
        "default/new is Pending: it requests 2 cpu, and the only node that it may use (n2) has 1.",
    ),
    "a gate": (
        [node("n1")],
        pod("new", schedulingGates=[{"name": "quota"}]),
        "default/new is Pending: it is held by the scheduling gate quota, which only its owner "
        "should lift. Find out who set it, and why. Once the gate is lifted, it would fit on n1.",
    ),
    "a field that Berth cannot evaluate": (
        [node("n1")],
        pod("new", resourceClaims=[{"name": "gpu"}]),
        "default/new is Pending: Berth cannot evaluate spec.resourceClaims.",
    ),
    "no nodes": ([], pod("new"), "default/new is Pending: the cluster has no nodes."),
    "another scheduler's pod": (
        [node("n1")],
        pod("new", schedulerName="other"),
        "default/new is Pending under other; in Berth's reconstruction, 1 of 1 node can take it "
        "now, and n1 is the best.",
    ),
}


@pytest.mark.parametrize("name", ANSWERS)
def test_answer(name):
    cluster, waiting, expected = ANSWERS[name]
    assert explain(engine_with(*cluster), waiting).answer == expected


def test_room_held_for_a_nominated_pod_is_said_so():
    engine = engine_with(node("n1"), pod("low", "2", nodeName="n1"))
    assert place(engine, pod("high", "4", priority=9)).nominated == "n1"
    [failure] = explain(engine, pod("new", "1"), "n1").node.failures
    assert failure.detail.startswith("room is held for the nominated pod default/high")


def test_another_packages_plugin_gives_its_reason():
    class Curfew(Plugin):
        def filter(self, pod, cluster):
            yield Rejection("node(s) are under curfew", cluster.table.present)

    config = load_config(None)
    profile = replace(config.profiles[0], filters=(*config.profiles[0].filters, "Curfew"))
    engine = Engine(registry=BUILT_IN | {"Curfew": Curfew})
    engine.apply(Configured(LOG_START, replace(config, profiles=(profile,))))
    engine.apply(Changed(read(node("n1"))))
    failures = explain(engine, pod("new", "5"), "n1").node.failures
    assert [(each.plugin, each.detail) for each in failures] == [
        ("NodeResourcesFit", "needs 5 cpu, 4 free of 4"),
        ("Curfew", "are under curfew"),
    ]
    found = explain(engine, pod("small", "1"))
    assert (found.diagnosis.code, found.advice) == ("rejected", None)
    assert found.diagnosis.text.endswith("(n1) is ruled out: are under curfew")


def test_an_extenders_recorded_refusal_is_shown_and_binds_the_suggestion():
    config = replace(load_config(None), extenders=(Extender("http://gpu", filter_verb="filter"),))
    engine = engine_with(node("n1", "8"), node("n2", "2"), pod("new", "4"), config=config)
    reply = ExtenderReply("http://gpu", "filter", failed={"no MIG slice": ("n1",)})
    decision = decide(engine, pod("new", "4"), ask=lambda call: reply)
    found = explain_decision(engine, decision, PodTimeline(read(pod("new", "4"))), "n1")
    assert [each.detail for each in found.node.failures] == [
        "extender http://gpu says: no MIG slice"
    ]
    assert (found.suggestion.value, found.suggestion.node) == ("2", "n2")
    assert "(n1) is ruled out: refused by an extender (no MIG slice)" in found.diagnosis.text


def test_a_placed_pod_is_compared_with_the_node_asked_about():
    waiting = pod("new", "1", "2Gi")
    engine = engine_with(node("n1", "8", "16Gi"), node("n2"), node("n3", "2", "4Gi"), waiting)
    found = explain_decision(engine, decide(engine, waiting), PodTimeline(read(waiting)), "n3")
    assert found.answer == (
        "default/new went to n1, the best of the 3 nodes that fit: 12 points ahead of n2, all from "
        "NodeResourcesFit. n3 ranked 3rd of 3, 37 points behind n1, all from NodeResourcesFit."
    )
    assert [each.node for each in found.comparison.others] == ["n3"]


def test_an_observed_placement_is_a_reconstruction():
    theirs = pod("new", "3", schedulerName="other")
    engine = engine_with(node("n1"), node("n2", "2"), theirs)
    found = explain_decision(
        engine, engine.observe(read(theirs), "n2", "d", NOW), PodTimeline(read(theirs))
    )
    assert found.reconstruction
    assert found.answer.startswith(
        "other placed default/new on n2; in Berth's reconstruction that node does not fit: "
        "the pod needs 3 cpu, 2 free of 2."
    )
