"""The CPU time of the engine's decisions on untidy clusters, which must not grow with their size.

Each case gives the objects of a cluster, and among them the waiting pods in the order of arrival.
"""

import gc
import random
import time
from itertools import count, islice
from statistics import median

from msgspec.structs import replace

from berth.events.types import LOG_START, Changed
from tests.bench import workloads
from tests.builders import HOSTNAME, NOW, ZONE, engine_with, pod, pod_term, read, required, spread
from tests.load.reports import report
from tests.volumes.storage_builders import DRIVER, claim, storage_class, user, volume

_PODS_PER_NODE = 3
_REPLICAS = 3
_RESOURCE_NAMES_PER_NODE = 0.2
"""400 names at 2,000 nodes."""
_COMPONENTS = ("server", "worker", "cache")
_POOLS = 5
_NAMESPACES = 200
_RELABELS = 21
_ARRIVING = ("Pod", "Service", "PersistentVolumeClaim")


def _pod(number, **fields):
    """No two have the same requests, so no result can be reused."""
    return pod(f"pod-{number}", f"{100 + number % 900}m", f"{131_072 + 7 * number}Ki", **fields)


def _numbers(nodes):
    return range(_PODS_PER_NODE * len(nodes))


def _plain(nodes):
    return map(_pod, _numbers(nodes))


def _helm_labels(release, chart, component):
    """Those that a chart's selectors name, and all that its pods have."""
    selected = {
        "app.kubernetes.io/component": component,
        "app.kubernetes.io/instance": release,
        "app.kubernetes.io/name": chart,
    }
    return selected, selected | {
        "app.kubernetes.io/managed-by": "Helm",
        "app.kubernetes.io/version": "1.2.3",
        "helm.sh/chart": f"{chart}-4.5.6",
        "pod-template-hash": f"hash-of-{release}",
    }


def _term(labels, key):
    return {"topologyKey": key, "labelSelector": {"matchLabels": labels}}


def _apart(labels):
    return {"affinity": required("podAntiAffinity", _term(labels, HOSTNAME))}


def _preferring(kind, labels, key):
    terms = [{"weight": 100, "podAffinityTerm": _term(labels, key)}]
    return {"affinity": {kind: {"preferredDuringSchedulingIgnoredDuringExecution": terms}}}


def _spread(labels, when="DoNotSchedule"):
    return {"topologySpreadConstraints": [spread("", when=when) | _term(labels, ZONE)]}


_CHART_RULES = (
    _apart,
    lambda labels: _preferring("podAntiAffinity", labels, HOSTNAME),
    _spread,
    lambda labels: _apart(labels) | _spread(labels, "ScheduleAnyway"),
)


def _helm(nodes):
    for number in _numbers(nodes):
        release = number // _REPLICAS
        selected, labels = _helm_labels(f"release-{release}", f"chart-{release % 7}", "server")
        yield _pod(number, labels=labels, **_CHART_RULES[release % len(_CHART_RULES)](selected))


def _in_namespaces(**rules):
    return lambda nodes: (
        _pod(number, labels={"app": "web"}, namespace=f"team-{number // _REPLICAS}", **rules)
        for number in _numbers(nodes)
    )


def _taints(nodes):
    for number, each in enumerate(nodes):
        each["spec"]["taints"] = [{"key": "owner", "value": f"t{number}", "effect": "NoSchedule"}]
    for number in _numbers(nodes):
        yield _pod(number, tolerations=[{"key": "owner", "value": f"t{number % len(nodes)}"}])


def _resource_names(nodes):
    names = [f"example.com/r{n}" for n in range(max(1, int(_RESOURCE_NAMES_PER_NODE * len(nodes))))]
    for number, each in enumerate(nodes):
        each["status"]["allocatable"][names[number % len(names)]] = "8"
    return (_pod(number, extra={names[number % len(names)]: "1"}) for number in _numbers(nodes))


def _local_volumes(nodes, *, selecting=True):
    yield storage_class("local")
    for number in range(len(nodes)):
        labels = {"disk": f"disk-{number}", "tier": "fast"}
        selector = {"selector": {"matchLabels": labels}} if selecting else {}
        yield volume(f"pv-{number}", f"node-{number}", metadata={"labels": labels})
        yield claim(f"data-{number}", **selector)
        yield user(f"pod-{number}", f"data-{number}", cpu="100m")


def _mix(nodes):
    """As many pods as nodes, in workloads of 1 to 50 replicas of which most are small."""
    chance, numbers = random.Random(0), count()
    yield storage_class("disks", DRIVER)
    for number, each in enumerate(nodes):
        if (pool := number // 10 % (2 * _POOLS)) < _POOLS:
            each["metadata"]["labels"]["pool"] = f"pool-{pool}"
            each["spec"]["taints"] = [
                {"key": "pool", "value": f"pool-{pool}", "effect": "NoSchedule"}
            ]
        yield report(f"node-{number}", str(chance.randint(1, 12)), "16Gi")
    for release in count():
        namespace, name = f"team-{chance.randrange(_NAMESPACES)}", f"release-{release}"
        selected, labels = _helm_labels(name, f"chart-{release % 30}", chance.choice(_COMPONENTS))
        near = _preferring("podAffinity", {"app.kubernetes.io/component": "cache"}, ZONE)
        spec = chance.choice([{}, {}, near, *(rules(selected) for rules in _CHART_RULES)])
        if (pool := chance.randrange(2 * _POOLS)) < min(_POOLS, len(nodes) // 100):
            spec["nodeSelector"] = {"pool": f"pool-{pool}"}
            spec["tolerations"] = [{"key": "pool", "value": f"pool-{pool}"}]
            for constraint in spec.get("topologySpreadConstraints", ()):
                constraint["nodeTaintsPolicy"] = "Honor"
        size = f"{chance.randint(1, 40) * 50}m", f"{chance.randint(1, 32) * 128}Mi"
        metadata, has_claims = {"name": name, "namespace": namespace}, chance.random() < 0.15
        yield {"kind": "Service", "metadata": metadata, "spec": {"selector": selected}}
        for _ in range(min(chance.choice([1, 1, 2, 2, 3, 3, 3, 5, 10, 50]), len(nodes) // 10)):
            if (number := next(numbers)) == len(nodes):
                return
            if has_claims:
                yield claim(f"data-{number}", of="disks", metadata={"namespace": namespace})
                spec["volumes"] = user("", f"data-{number}")["spec"]["volumes"]
            yield pod(f"pod-{number}", *size, labels=labels, namespace=namespace, **spec)


CASES = {
    "plain": _plain,
    "Helm's labels": _helm,
    "anti-affinity in many namespaces": _in_namespaces(
        affinity=required("podAntiAffinity", pod_term("web"))
    ),
    "spread in many namespaces": _in_namespaces(topologySpreadConstraints=[spread("web")]),
    "a taint on each node": _taints,
    "many resource names": _resource_names,
    "a selector on each claim": _local_volumes,
    "mix": _mix,
}


def cluster(case, node_count):
    """An engine with what is there from the start, and the objects that then arrive, in order."""
    nodes = workloads.nodes(node_count)
    manifests = list(case(nodes))
    standing = (each for each in manifests if each["kind"] not in _ARRIVING)
    return engine_with(*nodes, *standing), [read(m) for m in manifests if m["kind"] in _ARRIVING]


def _seconds(engine, arriving):
    """To fold the objects, and place the pods. CPU time, which a busy machine changes the least."""
    started = time.process_time()
    for each in arriving:
        engine.apply(Changed(each))
        if each.kind == "Pod":
            decision = engine.decide(each, each.uid, NOW).decision
            assert decision.node, decision.message
            engine.apply(engine.event(decision, LOG_START))
    return time.process_time() - started


def cost(name, node_count):
    engine, arriving = cluster(CASES[name], node_count)
    gc.freeze()
    seconds = _seconds(engine, arriving) / len(engine.ledger.pods)
    return {"decision_us": 1e6 * seconds, "decisions_per_s": 1 / seconds}


def relabel(node_count):
    """A local-volume decision, and one that includes the fold of a node's new label."""
    engine, arriving = cluster(lambda nodes: _local_volumes(nodes, selecting=False), node_count)
    gc.freeze()
    claims_and_pods, ordinary, relabelled = iter(arriving), [], []
    for number in range(min(_RELABELS, node_count // 2)):
        node = engine.ledger.nodes[f"node-{number}"]
        patched = replace(node, labels=node.labels | {"patched": "true"})
        ordinary.append(_seconds(engine, islice(claims_and_pods, 2)))
        relabelled.append(_seconds(engine, [patched, *islice(claims_and_pods, 2)]))
    return {"ordinary_us": 1e6 * median(ordinary), "relabelled_us": 1e6 * median(relabelled)}
