"""How the DaemonSet controller picks nodes and ties a pod to each."""

from berth.manifests.manifest import Json, with_value
from berth.model.node import Node
from berth.model.pod import Pod, tolerated
from berth.model.selectors import selects

_TOLERATED = {
    "not-ready": "NoExecute",
    "unreachable": "NoExecute",
    "disk-pressure": "NoSchedule",
    "memory-pressure": "NoSchedule",
    "pid-pressure": "NoSchedule",
    "unschedulable": "NoSchedule",
}
_REQUIRED_TERMS = (
    "affinity",
    "nodeAffinity",
    "requiredDuringSchedulingIgnoredDuringExecution",
    "nodeSelectorTerms",
)


def with_daemon_tolerations(spec: Json) -> Json:
    own_network = {"network-unavailable": "NoSchedule"} if spec.get("hostNetwork") is True else {}
    added = [
        {"key": f"node.kubernetes.io/{key}", "operator": "Exists", "effect": effect}
        for key, effect in (_TOLERATED | own_network).items()
    ]
    return spec | {"tolerations": spec.get("tolerations", []) + added}


def belongs_on(pod: Pod, node: Node) -> bool:
    """Room plays no part: a pod that lacks it is made anyway, and waits."""
    terms = pod.node_affinity.required if pod.node_affinity else None
    return (
        pod.node in (None, node.name)
        and selects(pod.node_selector, node.labels)
        and (terms is None or any(term.matches(node.name, node.labels) for term in terms))
        and all(
            taint.effect == "PreferNoSchedule" or tolerated(taint, pod.tolerations)
            for taint in node.taints
        )
    )


def pinned_to(node: str, spec: Json) -> Json:
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    return with_value(spec, _REQUIRED_TERMS, [term])


def node_of(pod: Pod) -> str | None:
    """The node that a DaemonSet's pod is on, or is waiting for."""
    terms = (pod.node_affinity.required if pod.node_affinity else None) or ()
    return pod.node or next((rule.values[0] for term in terms for rule in term.names), None)
