"""Each case: the cluster, the pod, the feasible nodes and the reason counts."""

import pytest
from msgspec.structs import replace

from berth.events.types import Changed
from tests.builders import (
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

TAINT = {"key": "pool", "value": "gpu", "effect": "NoSchedule"}
TAINTED = "node(s) had untolerated taint(s)"
UNMATCHED = "node(s) didn't match Pod's node affinity/selector"
PORT_TAKEN = "node(s) didn't have free ports for the requested pod ports"
WEB = {"app": "web"}
ZONED = [
    node("a1", labels={ZONE: "a"}),
    node("a2", labels={ZONE: "a"}),
    node("b1", labels={ZONE: "b"}),
]


def node_terms(*terms):
    selector = {"nodeSelectorTerms": list(terms)}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": selector}}


def label_rule(key, operator, *values):
    return {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}


def on_port(name, node_name="", **port):
    return pod(name, containers=[container(ports=[{"hostPort": 80, **port}])], nodeName=node_name)


def with_sidecar_port(name, **spec):
    sidecar = container("proxy", restartPolicy="Always", ports=[{"hostPort": 8081}])
    return pod(name, initContainers=[sidecar], **spec)


CASES = {
    "a request that exactly fills a node fits, and one millicore more does not": (
        [node("a"), node("b"), pod("x", "3", nodeName="a"), pod("y", "3001m", nodeName="b")],
        pod("p", "1"),
        {"a"},
        {"Insufficient cpu": 1},
    ),
    "bytes are exact beyond a double's precision": (
        [node("a", memory=str(2**60)), pod("x", memory="1", nodeName="a")],
        pod("p", memory=str(2**60)),
        set(),
        {"Insufficient memory": 1},
    ),
    "a node reports every short resource, but only its first failing plugin": (
        [node("a", extra={"pods": "0"}), node("b", taints=[TAINT])],
        pod("p", "8", extra={"nvidia.com/gpu": "1", "hugepages-2Mi": "0"}),
        set(),
        {"Too many pods": 1, "Insufficient cpu": 1, "Insufficient nvidia.com/gpu": 1, TAINTED: 1},
    ),
    "a finished pod takes no room": (
        [node("a"), {**pod("x", "4", nodeName="a"), "status": {"phase": "Succeeded"}}],
        pod("p", "4"),
        {"a"},
        {},
    ),
    "a pod seen before its node still takes room": (
        [pod("x", "4", nodeName="a"), node("a")],
        pod("p", "1"),
        set(),
        {"Insufficient cpu": 1},
    ),
    "a cordon keeps pods off": (
        [node("a", unschedulable=True), node("b")],
        pod("p"),
        {"b"},
        {"node(s) were unschedulable": 1},
    ),
    "tolerating everything passes cordons and taints": (
        [node("a", unschedulable=True, taints=[TAINT])],
        pod("p", tolerations=[{"operator": "Exists"}]),
        {"a"},
        {},
    ),
    "a toleration must match value and effect": (
        [node("a", taints=[TAINT]), node("b", taints=[{**TAINT, "effect": "NoExecute"}])],
        pod("p", tolerations=[TAINT]),
        {"a"},
        {TAINTED: 1},
    ),
    "nodeName admits one node": (
        [node("a"), node("b")],
        pod("p", nodeName="b"),
        {"b"},
        {"node(s) didn't match the requested node name": 1},
    ),
    "NotIn matches a node without the label": (
        [*ZONED, node("bare")],
        pod("p", affinity=node_terms(label_rule(ZONE, "NotIn", "a"))),
        {"b1", "bare"},
        {UNMATCHED: 2},
    ),
    "Gt compares numbers, and an empty or invalid term matches nothing": (
        [node("a", labels={"n": "10"}), node("b", labels={"n": "9"}), node("c", labels={"n": "x"})],
        pod("p", affinity=node_terms(label_rule("n", "Gt", "9"), {}, label_rule("n", "Lt", "z"))),
        {"a"},
        {UNMATCHED: 2},
    ),
    "a DaemonSet's pod is judged on its own node alone": (
        [node("a"), node("b", unschedulable=True)],
        pod(
            "p",
            affinity=node_terms(
                {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["a"]}]}
            ),
        ),
        {"a"},
        {"node(s) didn't satisfy plugin(s) [NodeAffinity]": 1},
    ),
    "a port clashes on the same protocol and an overlapping address": (
        [
            *map(node, "abcd"),
            on_port("any", "a"),
            on_port("same", "b", hostIP="10.0.0.1"),
            on_port("other", "c", hostIP="10.0.0.2"),
            on_port("udp", "d", protocol="UDP"),
        ],
        on_port("p", hostIP="10.0.0.1"),
        {"c", "d"},
        {PORT_TAKEN: 2},
    ),
    "a sidecar's host port counts": (
        [node("a"), with_sidecar_port("x", nodeName="a")],
        with_sidecar_port("p"),
        set(),
        {PORT_TAKEN: 1},
    ),
    "spread keeps the skew within bounds": (
        [*ZONED, node("bare"), pod("x", labels=WEB, nodeName="a1")],
        pod("p", labels=WEB, topologySpreadConstraints=[spread("web")]),
        {"b1"},
        {
            "node(s) didn't match pod topology spread constraints": 2,
            "node(s) didn't match pod topology spread constraints (missing required label)": 1,
        },
    ),
    "the first pod of a group that keeps together may go anywhere with the label": (
        [*ZONED, node("bare")],
        pod("p", labels=WEB, affinity=required("podAffinity", pod_term("web", ZONE))),
        {"a1", "a2", "b1"},
        {"node(s) didn't match pod affinity rules": 1},
    ),
    "a placed pod's anti-affinity repels a pod that has no rules of its own": (
        [
            *ZONED,
            pod("x", nodeName="a1", affinity=required("podAntiAffinity", pod_term("web", ZONE))),
        ],
        pod("p", labels=WEB),
        {"b1"},
        {"node(s) didn't satisfy existing pods anti-affinity rules": 2},
    ),
    "a namespace that the selector excludes does not repel": (
        [node("a"), pod("x", labels=WEB, namespace="other", nodeName="a")],
        pod(
            "p",
            affinity=required(
                "podAntiAffinity",
                pod_term(
                    "web",
                    namespaceSelector=label_rule("kubernetes.io/metadata.name", "NotIn", "other"),
                ),
            ),
        ),
        {"a"},
        {},
    ),
    "a constraint that Berth cannot evaluate is named": (
        [node("a")],
        pod("p", resourceClaims=[{"name": "gpu"}]),
        set(),
        {"Berth cannot evaluate spec.resourceClaims": 1},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_filter(name):
    cluster, incoming, feasible, reasons = CASES[name]
    decision = decide(engine_with(*cluster), incoming)
    assert {candidate.node for candidate in decision.candidates} == feasible
    assert (decision.feasible, decision.reasons) == (len(feasible), reasons)


def test_the_message_sorts_its_counts_as_text():
    nodes = [node(f"small-{n}", cpu="1") for n in range(10)]
    nodes += [node(f"tainted-{n}", taints=[TAINT]) for n in range(2)]
    assert decide(engine_with(*nodes), pod("p", "2")).message.startswith(
        f"0/12 nodes are available: 10 Insufficient cpu, 2 {TAINTED}. preemption: "
    )
    assert decide(engine_with(), pod("p")).message == "no nodes available to schedule pods"


def test_an_unreadable_pod_closes_its_node_and_no_other():
    engine = engine_with(node("a"), node("b"))
    engine.apply(Changed(replace(read(pod("x", nodeName="a")), unreadable="spec: bad")))
    decision = place(engine, pod("p"))
    assert (decision.node, decision.feasible) == ("b", 1)
    assert "could not read" in next(iter(decision.reasons))
