"""`drain`: which nodes, where their pods go, and which budgets object."""

# ruff: noqa: E501

import pytest

from berth.errors import InputError
from berth.whatif.draining import choose_nodes, drain
from berth.whatif.placing import Placer
from tests.builders import NOW, ZONE, engine_with, node, pod, pod_term, required

NODES = [node("n1", labels={ZONE: "a"}), node("n2", labels={ZONE: "b"})]


def running(name, cpu="1", owner="ReplicaSet", on="n1", **spec):
    manifest = pod(name, cpu, labels={"app": "web"}, nodeName=on, **spec)
    owners = [{"apiVersion": "apps/v1", "kind": owner, "name": "web", "controller": True}]
    manifest["metadata"]["ownerReferences"] = owners if owner else []
    return manifest | {"status": {"phase": "Running"}}


def budget(allowed):
    return {
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "web", "namespace": "default"},
        "spec": {"selector": {"matchLabels": {"app": "web"}}},
        "status": {"disruptionsAllowed": allowed},
    }


DRAINS = {
    "a DaemonSet's pod stays": (
        [running("agent", owner="DaemonSet")],
        {},
        "Yes: there is no pod to evict from n1.",
    ),
    "the higher priority gets the room": (
        [running("a", "2"), running("b", "2", priority=5), running("c", on="n2")],
        {"a": None, "b": "n2"},
        "No: 1 of the 2 pods on n1 would be stranded.",
    ),
    "a pod is not kept out of its zone by its own old self": (
        [
            node("n3", labels={ZONE: "a"}),
            running(
                "a",
                nodeSelector={ZONE: "a"},
                affinity=required("podAntiAffinity", pod_term("web", ZONE)),
            ),
        ],
        {"a": "n3"},
        "Yes: the one pod on n1 would find room.",
    ),
    "an unmanaged pod is named": (
        [running("a", owner=None)],
        {"a": "n2"},
        "Yes: the one pod on n1 would find room, but no controller would recreate default/a.",
    ),
    "a budget that allows nothing blocks": (
        [running("a"), budget(0)],
        {"a": "n2"},
        "No: the one pod on n1 would find room, but the disruption budget default/web would block the drain.",
    ),
    "a budget that allows one at a time only slows": (
        [running("a"), running("b"), budget(1)],
        {"a": "n2", "b": "n2"},
        "Yes: all 2 pods on n1 would find room, but the disruption budget default/web would slow the drain.",
    ),
    "a stranded pod uses up that one for good": (
        [running("a"), running("b", nodeSelector={ZONE: "a"}), budget(1)],
        {"a": "n2", "b": None},
        "No: 1 of the 2 pods on n1 would be stranded. Also, the disruption budget default/web would block the drain.",
    ),
}


@pytest.mark.parametrize("name", DRAINS)
def test_drain(name):
    objects, moves, answer = DRAINS[name]
    found = drain(Placer(engine_with(*NODES, *objects), NOW), ["n1"])
    assert {move.pod.name: move.node for move in found.moves} == moves
    assert (found.answer, found.drains) == (answer, answer.startswith("Yes"))


SELECTORS = {
    f"{ZONE}=a": ["n1"],
    f"{ZONE} != a": ["n2"],
    f"{ZONE} in (a, b),!gpu": ["n1", "n2"],
    f"{ZONE},{ZONE} notin (b)": ["n1"],
}


@pytest.mark.parametrize("selector", SELECTORS)
def test_selector(selector):
    assert choose_nodes(engine_with(*NODES).ledger.nodes, [], selector) == SELECTORS[selector]


@pytest.mark.parametrize(
    ("names", "selector", "message"),
    [
        (["n"], None, "no node 'n'; the nearest: n1, n2"),
        ([], "zone=a", f"no node matches 'zone=a'; the nearest labels: {ZONE}=a"),
        ([], "", "'' is not like"),
        ([], None, "name the nodes"),
    ],
)
def test_bad_choice(names, selector, message):
    with pytest.raises(InputError, match=message):
        choose_nodes(engine_with(*NODES).ledger.nodes, names, selector)


def test_a_drained_node_is_called_so_and_is_never_the_nearest():
    [move] = drain(
        Placer(engine_with(*NODES, running("a", "3"), running("b", "3", on="n2")), NOW), ["n1"]
    ).moves
    assert move.obstacle.summary == "being drained on n1 and too little cpu on n2"
    assert move.obstacle.nearest.node == "n2"


@pytest.mark.parametrize(("spec", "drains"), [({}, True), ({"selector": {}}, False)])
def test_no_selector_covers_no_pod_and_an_empty_one_all(spec, drains):
    engine = engine_with(*NODES, running("a"), budget(0) | {"spec": spec})
    assert drain(Placer(engine, NOW), ["n1"]).drains == drains
