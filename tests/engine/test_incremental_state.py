"""State built event by event decides as state loaded from a checkpoint does, in any order."""

import random
from datetime import timedelta

import pytest
from msgspec.structs import replace

from berth.config import parse_config
from berth.engine.engine import Engine
from berth.engine.pipeline import Pipeline
from berth.engine.plugins.node_resources_fit import NodeResourcesFit
from berth.engine.preemption import preempt as preemption
from berth.engine.state.resources import Columns
from berth.events.types import (
    LOG_START,
    Announced,
    BindFinished,
    Changed,
    Removed,
    decode_events,
    encode_events,
)
from tests.builders import (
    HOSTNAME,
    NOW,
    ZONE,
    container,
    engine_with,
    node,
    pod,
    pod_term,
    read,
    required,
    spread,
)

APPS = ["web", "db", "cache"]
NAMESPACES = ["default", "other"]


def some_node(chance):
    effect = chance.choice(["NoSchedule", "PreferNoSchedule"])
    return node(
        f"n{chance.randrange(24)}",
        cpu=chance.choice("248"),
        labels={ZONE: chance.choice("abc")} if chance.random() < 0.9 else {},
        extra={"example.com/gpu": chance.choice("02")},
        images={"app:latest": chance.randrange(2**30)} if chance.random() < 0.3 else {},
        taints=[{"key": "t", "effect": effect}] if chance.random() < 0.2 else [],
        unschedulable=chance.random() < 0.1,
    )


def some_pod(chance, name):
    app, key = chance.choice(APPS), chance.choice([ZONE, HOSTNAME])
    scope = chance.choice([{}, {"namespaceSelector": {"matchLabels": {"team": "a"}}}])
    weighted = [{"weight": 7, "podAffinityTerm": pod_term(app, key, **scope)}]
    rules = [
        {},
        {"nodeSelector": {ZONE: chance.choice("abc")}},
        {"containers": [container(ports=[{"hostPort": 80}])]},
        {"topologySpreadConstraints": [spread(app, key)]},
        {"topologySpreadConstraints": [spread(app, key, "ScheduleAnyway")]},
        {"affinity": required("podAffinity", pod_term(app, key, **scope))},
        {"affinity": required("podAntiAffinity", pod_term(app, key, **scope))},
        {
            "affinity": {
                "podAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": weighted}
            }
        },
    ]
    return pod(
        name,
        chance.choice([None, "500m", "2", "3"]),
        labels={"app": chance.choice(APPS)},
        extra={"example.com/gpu": "1"} if chance.random() < 0.2 else {},
        namespace=chance.choice(NAMESPACES),
        priority=chance.choice([0, 0, 5, 10]),
        **chance.choice(rules),
    )


def some_group(chance):
    namespace = chance.choice(NAMESPACES)
    service = {
        "kind": "Service",
        "metadata": {"name": "s", "namespace": namespace},
        "spec": {"selector": {"app": chance.choice(APPS)}},
    }
    labelled = {"name": namespace, "labels": {"team": chance.choice("ab")}}
    return chance.choice([service, {"kind": "Namespace", "metadata": labelled}])


def some_event(chance, engine, step):
    ledger = engine.ledger
    known = chance.choice(list(ledger.pods.values())) if ledger.pods else None
    waiting = [item for item in ledger.pods.values() if engine.should_try(item)]
    match chance.choices(range(9), [4, 1, 8, 12, 2, 2, 1, 2, 1])[0]:
        case 0:
            return Changed(read(some_node(chance)))
        case 1:
            return Removed("Node", f"n{chance.randrange(24)}")
        case 3 if waiting:
            return engine.event(engine.decide(waiting[-1], f"d{step}", NOW).decision, LOG_START)
        case 4 if known:
            return Removed("Pod", known.uid)
        case 5 if known:
            landed = known.node or ledger.reserved_node(known.uid) or f"n{chance.randrange(24)}"
            labels = {"app": chance.choice(APPS)}
            return Changed(replace(known, node=landed, labels=labels, terminating=step % 5 == 0))
        case 6 if known:
            return Changed(replace(known, phase="Succeeded"))
        case 7 if ledger.open:
            entry = chance.choice(list(ledger.open.values()))
            if entry.decision.node and not entry.result:
                result = chance.choice(["bound", "failed"])
                return BindFinished(entry.decision.id, entry.decision.pod.uid, NOW, result)
            return Announced(entry.decision.id)
        case 8:
            return Changed(read(some_group(chance)))
    return Changed(read(some_pod(chance, f"p{step}")))


def restored(engine, chance):
    [stored] = decode_events(encode_events([engine.ledger.checkpoint(LOG_START)]), "checkpoint")
    shuffled = {
        name: tuple(chance.sample(getattr(stored, name), len(getattr(stored, name))))
        for name in ("objects", "standing")
    }
    return Engine(replace(stored, **shuffled))


@pytest.mark.parametrize("seed", range(8))
def test_live_state_equals_restored_state(seed):
    chance, engine, outcomes = random.Random(seed), engine_with(), set()
    for step in range(1, 501):
        engine.apply(some_event(chance, engine, step))
        if step % 25 == 0:
            fresh = restored(engine, chance)
            assert fresh.ledger.unbound_count == engine.ledger.unbound_count
            for number in range(12):
                probe = read(some_pod(chance, f"probe{number}"))
                live = engine.decide(probe, "id", NOW, top=None).decision
                assert live == fresh.decide(probe, "id", NOW, top=None).decision
                outcomes.add((live.outcome, bool(live.victims)))
    assert outcomes == {("scheduled", False), ("unschedulable", False), ("unschedulable", True)}


def take_no_shortcuts(patch):
    patch.setattr(preemption, "rule_out_past_preemption", lambda *_: None)
    patch.setattr(NodeResourcesFit, "affected_by", lambda self, pod, cluster, others: others)
    patch.setattr(Columns, "is_ample", lambda *_: False)
    patch.setattr(Pipeline, "judging", lambda self, pod: (self.prefilters, self.filters))


def assert_shortcuts_change_nothing(engine, probe, monkeypatch):
    quick = engine.decide(probe, "id", NOW).decision
    with monkeypatch.context() as patch:
        take_no_shortcuts(patch)
        assert quick == engine.decide(probe, "id", NOW).decision
    return quick


@pytest.mark.parametrize("seed", range(4))
def test_shortcuts_change_no_decision(seed, monkeypatch):
    chance, engine = random.Random(seed), engine_with()
    for step in range(1, 501):
        engine.apply(some_event(chance, engine, step))
        assert_shortcuts_change_nothing(engine, read(some_pod(chance, "probe")), monkeypatch)


FEW_CANDIDATES = """
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - pluginConfig:
      - name: DefaultPreemption
        args: {minCandidateNodesAbsolute: 6}
"""


def crowded_cluster(chance):
    """Full nodes, more of them than preemption looks at, and a budget that allows nothing."""
    budget = {
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "db", "namespace": "default"},
        "spec": {"selector": {"matchLabels": {"app": "db"}}},
    }
    nodes = [node(f"n{number}", labels={ZONE: chance.choice("abc")}) for number in range(30)]
    engine = engine_with(budget, *nodes, config=parse_config(FEW_CANDIDATES, "test").config)
    for number in range(90):
        manifest = pod(
            f"low{number}",
            chance.choice(["1", "1500m"]),
            labels={"app": chance.choice([*APPS, "other", "other", "other"])},
            priority=chance.choice([0, 0, 1]),
            nodeName=f"n{number % 30}",
        )
        started = chance.choice([None, NOW - timedelta(days=1), NOW + timedelta(seconds=1)])
        engine.apply(Changed(replace(read(manifest), started=started)))
    return engine


@pytest.mark.parametrize("seed", range(3))
def test_shortcuts_change_no_victim_among_many_nodes_and_nominees(seed, monkeypatch):
    chance = random.Random(seed)
    engine = crowded_cluster(chance)
    for number in range(40):
        urgent = replace(read(some_pod(chance, f"p{number}")), priority=chance.choice([1, 5, 10]))
        engine.apply(Changed(urgent))
        decision = assert_shortcuts_change_nothing(engine, urgent, monkeypatch)
        engine.apply(engine.event(decision, LOG_START))
    assert len(engine.ledger.nominations) > 3
