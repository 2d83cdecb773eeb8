"""Passing over nodes by their least possible cost must give what trying each in order gives."""

import random
from datetime import timedelta

import pytest
from msgspec.structs import replace

from berth.engine.engine import Engine
from berth.engine.preemption import victims
from berth.engine.preemption.least_cost import LeastCost
from berth.events.types import LOG_START, Changed, Configured
from tests.builders import NOW, ZONE, engine_with, node, pod, pod_term, read, required, spread
from tests.history.rig import config_of

ARGS = {"minCandidateNodesAbsolute": 4, "minCandidateNodesPercentage": 0}
FEW_CANDIDATES = config_of(
    profiles=[{"pluginConfig": [{"name": "DefaultPreemption", "args": ARGS}]}]
)
RULES = [
    {},
    {"topologySpreadConstraints": [spread("a")]},
    {"affinity": required("podAntiAffinity", pod_term("a"))},
]


def running(chance, name, node_name):
    sizes = str(chance.randint(1, 3)), f"{chance.randint(1, 2)}Gi"
    labels, priority = {"app": chance.choice("abc")}, chance.choice([-5, 0, 0, 0, 3, 20])
    made = read(pod(name, *sizes, labels=labels, priority=priority, nodeName=node_name))
    start = NOW + timedelta(seconds=chance.randint(-9, 2))
    return replace(made, started=chance.choice([None, start, start]))


def budget(chance, app):
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": app, "namespace": "default"},
        "spec": {"selector": {"matchLabels": {"app": app}}},
        "status": {"disruptionsAllowed": chance.choice([0, 0, 0, 1, 9])},
    }


@pytest.mark.parametrize("seed", range(12))
def test_the_same_victims_are_chosen_while_pods_and_budgets_change(seed, monkeypatch):
    chance, names = random.Random(seed), [f"n{number}" for number in range(14)]
    nodes = [node(name, "6", "6Gi", labels={ZONE: chance.choice("xy")}) for name in names]
    engine, preempted = engine_with(*nodes, config=FEW_CANDIDATES), 0
    for number in range(4 * len(names)):
        engine.apply(Changed(running(chance, f"p{number}", names[number // 4])))
    for turn in range(20):
        number = chance.randrange(4 * len(names))
        engine.apply(Changed(running(chance, f"p{number}", names[number // 4])))
        engine.apply(Changed(read(budget(chance, chance.choice("abc")))))
        sizes = str(chance.randint(2, 5)), f"{chance.randint(1, 5)}Gi"
        fields = {"labels": {"app": "a"}, "priority": 10, **chance.choice(RULES)}
        urgent = read(pod(f"urgent-{turn}", *sizes, **fields))
        found = engine.decide(urgent, "d", NOW).decision
        in_order = Engine(engine.ledger.checkpoint(LOG_START))
        in_order.apply(Configured(LOG_START, replace(FEW_CANDIDATES, features=())))
        with monkeypatch.context() as patched:
            patched.setattr(LeastCost, "on", lambda *_: (0, (-(2**63), 0, 0, 0)))
            expected = in_order.decide(urgent, "d", NOW).decision
        assert (found.nominated, found.victims) == (expected.nominated, expected.victims)
        preempted += bool(found.victims)
    assert preempted


def test_where_spread_decides_few_of_the_candidates_are_tried(monkeypatch):
    runs, real = [], victims.run_filters
    monkeypatch.setattr(victims, "run_filters", lambda *about: runs.append(1) or real(*about))
    engine = engine_with(*(node(f"n{n}", "8", labels={ZONE: f"z{n % 4}"}) for n in range(100)))
    for number in range(800):
        made = read(pod(f"p{number}", "1", labels={"app": "a"}, nodeName=f"n{number % 100}"))
        engine.apply(Changed(replace(made, started=NOW - timedelta(seconds=number))))
    urgent = read(pod("urgent", "2", labels={"app": "a"}, priority=1, **RULES[1]))
    chosen = engine.decide(urgent, "d", NOW).decision.victims
    assert [each.name for each in chosen] == ["p100", "p0"]
    assert len(runs) < 30, "trying every node takes 900"
