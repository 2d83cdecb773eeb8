"""The cluster and the pods that both schedulers get."""

from tests.builders import HOSTNAME, ZONE, node, pod, pod_term, required, spread

SELECTORS = 200
REPLICA_SET = "web-7d4b9c6f58"
_REPLICA_LABELS = {"app": "web", "pod-template-hash": "7d4b9c6f58"}
_SIZES = [("16", "64Gi"), ("32", "128Gi"), ("64", "256Gi")]

RULES = {
    "plain": lambda app: {},
    "zone spread": lambda app: {"topologySpreadConstraints": [spread(app, ZONE)]},
    "host anti-affinity": lambda app: {
        "affinity": required("podAntiAffinity", pod_term(app, HOSTNAME))
    },
    "preferred affinity": lambda app: {
        "affinity": {
            "podAffinity": {
                "preferredDuringSchedulingIgnoredDuringExecution": [
                    {"weight": 100, "podAffinityTerm": pod_term(app, HOSTNAME)}
                ]
            }
        }
    },
}


def nodes(count, sizes=_SIZES):
    return [
        node(f"node-{number}", *sizes[number % len(sizes)], labels={ZONE: f"zone-{number % 10}"})
        for number in range(count)
    ]


def pods(case, numbers, **spec):
    """No two have the same requests, so no result can be reused."""
    return [
        pod(
            f"pod-{number}",
            f"{100 + number % 900}m",
            f"{131_072 + 7 * number}Ki",
            labels={"app": f"app-{number % SELECTORS}"},
            **RULES[case](f"app-{number % SELECTORS}"),
            **spec,
        )
        for number in numbers
    ]


def placed_pods(case, numbers, node_count):
    """Made one at a time, since all their manifests would outweigh the engine."""
    stride = max(1, node_count // SELECTORS)
    for number in numbers:
        # One app's pods go on consecutive nodes, as their own rules would allow.
        replica, app = divmod(number, SELECTORS)
        yield from pods(case, [number], nodeName=f"node-{(app * stride + replica) % node_count}")


def replica_set(count):
    template = {"metadata": {"labels": _REPLICA_LABELS}, "spec": _replica(0)["spec"]}
    selector = {"matchLabels": _REPLICA_LABELS}
    spec = {"replicas": count, "selector": selector, "template": template}
    return {"metadata": {"name": REPLICA_SET}, "spec": spec}


def replicas(count, owner_uid):
    return [owned(_replica(number), owner_uid) for number in range(count)]


def owned(manifest, owner_uid):
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": REPLICA_SET, "uid": owner_uid}
    manifest["metadata"]["ownerReferences"] = [owner | {"controller": True}]
    return manifest


def _replica(number):
    return pod(f"{REPLICA_SET}-{number}", "500m", "512Mi", labels=_REPLICA_LABELS)


def oversized_pods(count):
    return [pod(f"huge-{number}", f"{100_000 + number}m", "1Gi") for number in range(count)]


def full_cluster(node_count):
    """Nodes, and two pods that fill each. With no grace period they go without a kubelet."""
    victims = [
        pod(
            f"victim-{number}",
            f"{7900 + number % 100}m",
            f"{131_072 + 7 * number}Ki",
            nodeName=f"node-{number // 2}",
            terminationGracePeriodSeconds=0,
        )
        for number in range(2 * node_count)
    ]
    return nodes(node_count, _SIZES[:1]), victims


def preemptors(count, priority_class):
    """One victim of `full_cluster` makes room for one of these, and never for two."""
    return [
        pod(f"urgent-{number}", f"{5000 + number % 2000}m", "1Gi", priorityClassName=priority_class)
        for number in range(count)
    ]
