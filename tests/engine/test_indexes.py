"""Each index, kept up to date through random changes, agrees with the plain computation."""

import random

import numpy as np
import pytest
from msgspec.structs import replace

from berth.engine.plugins.pod_topology_spread import _Services
from berth.engine.plugins.volumes import topology
from berth.engine.plugins.volumes.state import Storage
from berth.engine.state import pod_matching, resources
from berth.engine.state.groupings import by_label
from berth.engine.state.node_matching import untolerated_taints
from berth.engine.state.pod_matching import BySelector, PodCounts, selected
from berth.engine.state.resources import ResourceIndex
from berth.events.types import Changed, Removed
from berth.model.kinds import Service
from berth.model.node import Taint
from berth.model.pod import Toleration, tolerated
from berth.model.selectors import Requirement, selector_of, selects
from tests.builders import engine_with, node, pod, read
from tests.volumes.storage_builders import claim, volume

KEYS, VALUES, NAMESPACES = "abc", "123", ("red", "green", "blue")
EFFECTS = ("NoSchedule", "NoExecute", "PreferNoSchedule")
RESOURCES = [f"example.com/{key}" for key in "abcde"]
NODE, POD, CLAIM, VOLUME = map(read, (node("n"), pod("p"), claim("c"), volume("v")))

pytestmark = pytest.mark.parametrize("seed", range(3))


def some_labels(chance):
    return {key: chance.choice(VALUES) for key in KEYS if chance.random() < 0.8}


def some_selector(chance, *more_operators):
    operators = ("In", "In", "In", "NotIn", "Exists", "DoesNotExist", *more_operators)
    return tuple(
        Requirement(chance.choice(KEYS), operator, tuple(chance.choices(VALUES, k=2)))
        for operator in chance.choices(operators, k=chance.randrange(4))
    )


def some_amounts(chance):
    return {name: chance.randrange(4) for name in chance.sample(RESOURCES, 2)}


def some_event(chance):
    name, uid = f"n{chance.randrange(24)}", f"p{chance.randrange(30)}"
    labels, amounts = some_labels(chance), some_amounts(chance)
    taints = tuple(Taint(k, chance.choice(EFFECTS), v) for k, v in some_labels(chance).items())
    namespace = chance.choice(NAMESPACES)
    placed = replace(POD, uid=uid, namespace=namespace, node=name, labels=labels, requests=amounts)
    changed = replace(NODE, name=name, labels=labels, taints=taints, allocatable=amounts)
    events = [Changed(changed), Changed(placed), Removed("Node", name), Removed("Pod", uid)]
    return chance.choices(events, [4, 4, 1, 2])[0]


def changing(seed):
    """The same engine and source of chance, after each of some bursts of changes."""
    chance, engine = random.Random(seed), engine_with(node("n0"))
    for _ in range(80):
        for _ in range(chance.choice((1, 1, 6))):
            engine.apply(some_event(chance))
        yield chance, engine, engine.cluster.table


def test_untolerated_taints(seed):
    for chance, _, table in changing(seed):
        tolerations = tuple(
            Toleration(
                chance.choice([*KEYS, *KEYS, ""]),
                chance.choice(("Equal", "Equal", "Exists", "Gt", "Lt", "Unknown")),
                chance.choice(VALUES),
                chance.choice(("", "", *EFFECTS)),
            )
            for _ in range(chance.randrange(6))
        )
        for effects in (EFFECTS[:2], EFFECTS[2:]):
            assert untolerated_taints(table, tolerations, effects).tolist() == [
                sum(t.effect in effects and not tolerated(t, tolerations) for t in each.taints)
                if each
                else 0
                for each in table.nodes
            ]


def test_counts_of_pods_by_namespace_and_rarest_label(seed, monkeypatch):
    monkeypatch.setattr(pod_matching, "_COUNTS_MAX", 8)
    monkeypatch.setattr(pod_matching, "_BACKLOG_MIN", 2)
    monkeypatch.setattr(pod_matching, "_INDEXED_NAMESPACES_MAX", 2)
    chance, scopes = random.Random(seed), (None, (), ("red",), ("red", "blue"), NAMESPACES)
    asked = [(scope, some_selector(chance)) for scope in scopes * 3]
    for _, _, table in changing(seed):
        for key in chance.sample(asked, 4):

            def matching(pods, namespaces=key[0], selector=key[1]):
                within = [p for p in pods if namespaces is None or p[0].namespace in namespaces]
                return selected(selector, within)

            rows = [row for _, row in matching(list(table.placed.values()))]
            counts = table.index(PodCounts).by_row(POD, key, *key, matching)
            assert counts.tolist() == [rows.count(row) for row in range(table.size)]


def test_a_label_that_all_selectors_share_makes_few_of_them_candidates(seed):
    index = BySelector()
    for release in range(100):
        index.add(release, selector_of({"component": "server", "instance": str(release)}))
    assert len(index.candidates({"component": "server", "instance": str(seed)})) <= 2


def test_services_that_select_a_pod(seed):
    for chance, engine, _ in changing(seed):
        name, namespace = chance.choice("stuvw"), chance.choice(NAMESPACES[:2])
        service = Service(name, namespace, selector_of(some_labels(chance))[:2])
        engine.apply(chance.choice([*[Changed(service)] * 3, Removed("Service", service.key)]))
        asking = replace(POD, namespace=namespace, labels=some_labels(chance))
        assert sorted(each.key for each in engine.cluster.index(_Services).selecting(asking)) == [
            key
            for key, each in sorted(engine.cluster.objects(Service).items())
            if each.namespace == namespace and selects(each.selector, asking.labels)
        ]


def test_columns_of_more_resources_than_are_kept(seed, monkeypatch):
    monkeypatch.setattr(resources, "_RESOURCE_NAMES_MAX", 2)
    for chance, _, table in changing(seed):
        name = chance.choice(RESOURCES)
        free = [
            (each.allocatable.get(name, 0) if each else 0)
            - sum(placed.requests.get(name, 0) for placed in pods.values())
            for each, pods in zip(table.nodes, table.pods_on, strict=True)
        ]
        columns = table.index(ResourceIndex).columns(name)
        assert columns.exact_free.tolist() == free
        if chance.random() < 0.5:
            doubles = columns.doubles()
            assert (doubles.allocatable - doubles.used).tolist() == free
            assert (doubles.padded_free_times_100 / 100).tolist() == free
            assert (doubles.divisor == np.maximum(doubles.allocatable, 1)).all()
        assert columns.is_ample(0) == (np.array(free)[table.present] > 0).all()


def test_totals_and_counts_of_domains(seed):
    for chance, _, table in changing(seed):
        domains = by_label(table, chance.choice(KEYS))
        for share in (1, 0.9, 0.5, 0.1):
            among = table.present & [chance.random() < share for _ in table.nodes]
            amounts = np.array([float(chance.randrange(3)) for _ in table.nodes])
            totals = np.bincount(domains.codes, amounts * among, len(domains.code_of))
            assert domains.totals(amounts, among).tolist() == [0, *totals[1:]]
            assert domains.count_among(among) == len(set(domains.codes[among]))


@pytest.mark.parametrize("tries_per_group", [0, 1000], ids=["starting over", "node by node"])
def test_each_nodes_best_volume(seed, tries_per_group, monkeypatch):
    monkeypatch.setattr(topology, "_TRIES_PER_GROUP", tries_per_group)
    for chance, engine, table in changing(seed):
        name, volumes = f"v{chance.randrange(8)}", engine.ledger.objects["PersistentVolume"]
        terms = tuple(some_selector(chance, "Gt") for _ in range(chance.randrange(3)))
        new = replace(VOLUME, name=name, labels=some_labels(chance), topology=terms)
        if chance.random() < 0.4:
            engine.apply(chance.choice([*[Changed(new)] * 3, Removed("PersistentVolume", name)]))
        if not volumes:
            continue
        asking = replace(CLAIM, selector=some_selector(chance)[:2])
        columns = engine.cluster.index(Storage).pools["local"].columns(table)
        names = dict(enumerate(each.name for each in columns.volumes))
        suited = [each for _, each in sorted(volumes.items()) if each.suits(asking)]
        for each, slot in zip(table.nodes, columns.best(asking, []).tolist(), strict=True):
            near = (v for v in suited if each and any(selects(t, each.labels) for t in v.topology))
            assert names.get(slot) == next((v.name for v in near), None)
