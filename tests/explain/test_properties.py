"""On random clusters: suggestions work, and explanations agree with the engine."""

import copy
import random
from collections import Counter
from typing import get_args, get_type_hints

from berth.explain.answer import Suggestion
from tests.builders import decide, engine_with
from tests.explain.clusters import explain, some_cluster, some_pod
from tests.tsc.machines import PREFIX, G, host, launcher

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def cases(count):
    for seed in range(count):
        chance = random.Random(seed)
        gates = {"schedulingGates": [{"name": "quota"}]} if seed % 20 == 0 else {}
        yield seed, some_cluster(chance), some_pod(chance, "new", chance.randint(0, 3), **gates)


def vm_cases(count):
    for seed in range(count):
        chance = random.Random(seed)
        frequencies = [chance.choice([G, 2 * G, 3 * G]) for _ in range(3)]
        cluster = [
            host(f"n{n}", own, runs=[own], cpu=chance.choice("14"), labels={"pool": "xyx"[n]})
            for n, own in enumerate(frequencies)
        ]
        yield seed, cluster, launcher("new", G, "2", selector={"pool": chance.choice("xy")})


def with_change(change, cluster, pod):
    """Edits the manifests as a user would, knowing only the suggestion's JSON."""
    cluster, pod = copy.deepcopy((cluster, pod))
    spec, by_name = pod["spec"], {item["metadata"]["name"]: item for item in cluster}
    match change.kind:
        case "lower-request":
            spec["containers"][0]["resources"]["requests"][change.key] = change.value
        case "tolerate":
            spec["tolerations"] = [
                {"key": change.key, "value": change.value, "effect": change.effect}
            ]
        case "drop-selector":
            del spec["nodeSelector"][change.key]
        case "change-hint":
            del spec["nodeSelector"][f"{PREFIX}{G}"]
            spec["nodeSelector"][f"{PREFIX}{change.value}"] = "true"
        case "drop-node-affinity":
            del spec["affinity"]["nodeAffinity"]
        case "drop-pod-affinity":
            del spec["affinity"]["podAffinity"][REQUIRED]
        case "drop-pod-anti-affinity":
            del spec["affinity"]["podAntiAffinity"][REQUIRED]
        case "drop-host-port":
            spec["containers"][0]["ports"].remove({"hostPort": int(change.key)})
        case "raise-max-skew":
            spec["topologySpreadConstraints"][0]["maxSkew"] = int(change.value)
        case "soften-spread":
            spec["topologySpreadConstraints"][0]["whenUnsatisfiable"] = "ScheduleAnyway"
        case "remove-gates":
            del spec["schedulingGates"]
        case "uncordon":
            by_name[change.target]["spec"]["unschedulable"] = False
        case "label-node":
            by_name[change.target]["metadata"]["labels"][change.key] = change.value
        case "remove-pod":
            cluster.remove(by_name[change.target.removeprefix("default/")])
    return cluster, pod


def test_each_suggested_change_places_the_pod_where_it_says():
    kinds = Counter()
    for seed, cluster, pod in (*cases(400), *vm_cases(30)):
        found = explain(engine_with(*cluster), pod)
        for change in filter(None, [found.suggestion, *found.alternatives]):
            changed_cluster, changed_pod = with_change(change, cluster, pod)
            assert decide(engine_with(*changed_cluster), changed_pod).node == change.node, seed
            kinds[change.kind] += 1
    assert set(kinds) == set(get_args(get_type_hints(Suggestion)["kind"]))


def test_a_lowered_cpu_request_is_the_highest_that_fits():
    checked = 0
    for seed, cluster, pod in cases(200):
        change = explain(engine_with(*cluster), pod).suggestion
        if change and change.key == "cpu":
            millis = float(change.value.rstrip("m")) * (1 if "m" in change.value else 1000)
            pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = f"{round(millis) + 1}m"
            assert decide(engine_with(*cluster), pod).node is None, seed
            checked += 1
    assert checked


def test_verdicts_hold_all_that_the_engine_reports_and_leave_it_unchanged():
    for seed, cluster, pod in cases(150):
        engine = engine_with(*cluster)
        decision = decide(engine, pod)
        verdicts = [explain(engine, pod, name).node for name in list(engine.ledger.nodes)]
        passing = {verdict.node for verdict in verdicts if not verdict.failures}
        assert passing == {candidate.node for candidate in decision.candidates}, seed
        reported = Counter(r for v in verdicts for r in {failure.reason for failure in v.failures})
        assert Counter(decision.reasons) <= reported, seed
        for failure in (failure for verdict in verdicts for failure in verdict.failures):
            has_figures = failure.detail not in failure.reason
            assert has_figures or failure.plugin == "PreFilter", (seed, failure)
        grouped = [name for group in explain(engine, pod).groups for name in group.nodes]
        assert sorted([*grouped, *passing]) == sorted(engine.ledger.nodes), seed
        again = decide(engine, pod)
        assert (again.message, again.candidates) == (decision.message, decision.candidates), seed
