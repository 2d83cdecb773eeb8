"""The fast ways of matching agree with the plain one."""

import random

import pytest
from msgspec.structs import replace

from berth.engine.state import placed_terms, pod_matching
from berth.events.types import LOG_START, Changed, Removed
from berth.model.selectors import Requirement, selects
from tests.builders import HOSTNAME, NOW, ZONE, engine_with, node, pod, read
from tests.extreme_pods import PREFERRED, REQUIRED

KEYS, VALUES, NAMESPACES = "abc", "xyz", ("red", "green", "blue")


def some_labels(chance):
    return {key: chance.choice(VALUES) for key in KEYS if chance.random() < 0.7}


def some_expressions(chance):
    for _ in range(chance.choice((0, 1, 2, 2, 3))):
        operator = chance.choice(("In", "In", "NotIn", "Exists", "DoesNotExist"))
        values = chance.choices(VALUES, k=2) + [
            f"v{n}" for n in range(chance.choice((0, 0, 0, 70)))
        ]
        yield {
            "key": chance.choice(KEYS),
            "operator": operator,
            "values": values * ("In" in operator),
        }


def some_term(chance):
    term = {"topologyKey": chance.choice((HOSTNAME, HOSTNAME, ZONE, "absent"))}
    if chance.random() < 0.9:
        term["labelSelector"] = {"matchExpressions": list(some_expressions(chance))}
    if chance.random() < 0.3:
        term["namespaceSelector"] = {"matchExpressions": list(some_expressions(chance))}
    return term | {"namespaces": chance.sample(NAMESPACES, chance.randrange(3))}


def some_pod(chance, name):
    def rules(required_count):
        weighted = [
            {"weight": chance.randint(1, 3), "podAffinityTerm": some_term(chance)}
            for _ in range(chance.randrange(3))
        ]
        return {REQUIRED: [some_term(chance) for _ in range(required_count)], PREFERRED: weighted}

    affinity = {
        "podAffinity": rules(chance.random() < 0.2),
        "podAntiAffinity": rules(chance.randrange(3)),
    }
    return read(
        pod(
            name,
            "1",
            labels=some_labels(chance),
            namespace=chance.choice(NAMESPACES),
            priority=chance.randrange(3),
            affinity=affinity if chance.random() < 0.7 else {},
        )
    )


def story(seed):
    """The decisions made while pods come, are preempted and go, and namespaces are relabelled."""
    chance, decisions = random.Random(seed), []
    zones = [{ZONE: "a"}, {ZONE: "a"}, {ZONE: "b"}, {ZONE: "b"}, {}, {}]
    engine = engine_with(*(node(f"n{n}", "3", labels=z) for n, z in enumerate(zones)))
    for step in range(60):
        metadata = {"name": chance.choice(NAMESPACES), "labels": some_labels(chance)}
        if chance.random() < 0.2:
            engine.apply(Changed(read({"kind": "Namespace", "metadata": metadata})))
        if engine.ledger.pods and chance.random() < 0.25:
            engine.apply(Removed("Pod", chance.choice(sorted(engine.ledger.pods))))
        waiting = some_pod(chance, f"p{step}")
        if chance.random() < 0.2:
            engine.apply(Changed(replace(waiting, node=f"n{chance.randrange(6)}")))
            continue
        engine.apply(Changed(waiting))
        decisions.append(engine.decide(waiting, f"d{step}", NOW, top=None).decision)
        engine.apply(engine.event(decisions[-1], LOG_START))
    return decisions


@pytest.mark.parametrize("seed", range(5))
def test_bundled_terms_and_dropped_counts_change_no_decision(seed, monkeypatch):
    mixed = story(seed)
    monkeypatch.setattr(placed_terms, "_ORDINARY_SIZE_MAX", 10**6)
    one_by_one = story(seed)
    monkeypatch.setattr(placed_terms, "_ORDINARY_SIZE_MAX", 0)
    monkeypatch.setattr(pod_matching, "_BACKLOG_MIN", 1)
    monkeypatch.setattr(pod_matching, "_BACKLOG_MAX", 1)
    assert story(seed) == one_by_one == mixed
    assert any(decision.victims for decision in mixed)


@pytest.mark.parametrize("ordinary_size_max", [0, 12, 10**6])
@pytest.mark.parametrize("seed", range(3))
def test_catching_up_with_placed_terms_agrees_with_adding_them_up_anew(
    seed, ordinary_size_max, monkeypatch
):
    monkeypatch.setattr(placed_terms, "_ORDINARY_SIZE_MAX", ordinary_size_max)
    monkeypatch.setattr(placed_terms, "_TERMS_PER_POD", 0.01)
    caught_up = story(seed)
    monkeypatch.setattr(placed_terms, "_SHAPES_MAX", 0)
    monkeypatch.setattr(placed_terms, "_SPARSE_ROWS_MAX", 0)
    assert story(seed) == caught_up


def test_matching_in_bulk_agrees_with_selects():
    chance = random.Random(0)
    selectors = [None] + [
        tuple(Requirement(e["key"], e["operator"], tuple(e["values"])) for e in expressions)
        for expressions in (some_expressions(chance) for _ in range(200))
    ]
    pods = [(read(pod(f"p{n}", labels=some_labels(chance))), n) for n in range(50)]
    many = pod_matching.ManySelectors(selectors)
    for each, _ in pods:
        assert many.selecting(each.labels).tolist() == [selects(s, each.labels) for s in selectors]
    for selector in selectors:
        expected = [each for each in pods if selects(selector, each[0].labels)]
        assert pod_matching.selected(selector, pods) == expected
