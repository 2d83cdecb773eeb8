"""Scores worked out by hand from kube-scheduler's formulas."""

from collections import Counter

import pytest
from msgspec.structs import replace

from berth.config import load_config
from tests.builders import ZONE, decide, engine_with, node, pod, pod_term, spread

FIT, BALANCED = "NodeResourcesFit", "NodeResourcesBalancedAllocation"
SOFT_TAINT = {"key": "spot", "effect": "PreferNoSchedule"}
TWO_NODES = [node("empty"), node("busy"), pod("x", "2", "2Gi", nodeName="busy")]
FALLING = {"shape": [{"utilization": 10, "score": 10}, {"utilization": 100, "score": 0}]}


def configured(**changes):
    config = load_config(None)
    return replace(config, profiles=(replace(config.profiles[0], **changes),))


def fit_by(kind, **strategy):
    return configured(args={FIT: {"scoringStrategy": {"type": kind, **strategy}}})


def preferring(kind, *terms):
    return {kind: {"preferredDuringSchedulingIgnoredDuringExecution": list(terms)}}


def label_preference(weight, key):
    return {
        "weight": weight,
        "preference": {"matchExpressions": [{"key": key, "operator": "Exists"}]},
    }


CASES = {
    "least allocated": (FIT, None, TWO_NODES, pod("p", "1", "1Gi"), {"empty": 81, "busy": 43}),
    "most allocated": (
        FIT,
        fit_by("MostAllocated"),
        TWO_NODES,
        pod("p", "1", "1Gi"),
        {"empty": 18, "busy": 56},
    ),
    "a falling shape rounds toward zero, and its mean rounds half up": (
        FIT,
        fit_by("RequestedToCapacityRatio", requestedToCapacityRatio=FALLING),
        TWO_NODES,
        pod("p", "1", "1Gi"),
        {"empty": 91, "busy": 49},
    ),
    "a pod without requests is padded": (
        FIT,
        None,
        [node("a", "1", "1000Mi")],
        pod("p"),
        {"a": 85},
    ),
    "a resource that the node lacks is left out": (
        FIT,
        None,
        [node("a", memory="0")],
        pod("p", "1"),
        {"a": 75},
    ),
    "balance": (BALANCED, None, TWO_NODES, pod("p", "1", "1Gi"), {"empty": 93, "busy": 81}),
    "balance skips a pod without requests": (BALANCED, None, [node("a")], pod("p"), {"a": None}),
    "soft taints are scaled among feasible nodes only": (
        "TaintToleration",
        None,
        [
            node("clean"),
            node("one", taints=[SOFT_TAINT]),
            node("full", cpu="0", taints=[SOFT_TAINT, {**SOFT_TAINT, "key": "old"}]),
        ],
        pod("p", "1"),
        {"clean": 300, "one": 0},
    ),
    "preferred node terms add up": (
        "NodeAffinity",
        None,
        [node("both", labels={"a": "", "b": ""}), node("one", labels={"a": ""}), node("none")],
        pod(
            "p",
            affinity=preferring("nodeAffinity", label_preference(1, "a"), label_preference(2, "b")),
        ),
        {"both": 200, "one": 66, "none": 0},
    ),
    "soft spread ignores a node without the label": (
        "PodTopologySpread",
        None,
        [
            node("a", labels={ZONE: "a"}),
            node("b", labels={ZONE: "b"}),
            node("bare"),
            *(pod(f"x{n}", labels={"app": "web"}, nodeName=name) for n, name in enumerate("aab")),
        ],
        pod("p", topologySpreadConstraints=[spread("web", when="ScheduleAnyway")]),
        {"a": 66, "b": 200, "bare": 0},
    ),
    "preferred anti-affinity pushes away": (
        "InterPodAffinity",
        None,
        [node("a"), node("b"), pod("x", labels={"app": "web"}, nodeName="a")],
        pod(
            "p",
            affinity=preferring(
                "podAntiAffinity", {"weight": 5, "podAffinityTerm": pod_term("web")}
            ),
        ),
        {"a": 0, "b": 200},
    ),
    "an image on half the nodes counts half": (
        "ImageLocality",
        None,
        [node("has", images={"app:latest": 1000 * 2**20}), node("lacks")],
        pod("p"),
        {"has": 48, "lacks": 0},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_score(name):
    plugin, config, cluster, incoming, expected = CASES[name]
    decision = decide(engine_with(*cluster, config=config), incoming)
    assert {c.node: c.scores.get(plugin) for c in decision.candidates} == expected
    totals = [candidate.total for candidate in decision.candidates]
    assert totals == sorted((sum(c.scores.values()) for c in decision.candidates), reverse=True)


def test_ties_scatter_pods_and_ignore_the_order_of_nodes():
    nodes = [node(f"n{number}") for number in range(8)]
    forwards, backwards = engine_with(*nodes), engine_with(*reversed(nodes))
    chosen = [decide(forwards, pod(f"p{number}")).node for number in range(200)]
    assert chosen == [decide(backwards, pod(f"p{number}")).node for number in range(200)]
    assert len(Counter(chosen)) == 8


def test_a_percentage_scores_a_sample_of_at_least_a_hundred():
    nodes = [node(f"n{number}") for number in range(300)]
    for percentage, scored in {0: 300, 10: 100, 50: 150}.items():
        engine = engine_with(*nodes, config=configured(percentage_of_nodes_to_score=percentage))
        assert len(decide(engine, pod("p")).candidates) == scored
