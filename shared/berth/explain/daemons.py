"""The pods that the cluster's DaemonSets would put on a new node."""

from collections.abc import Iterator
from typing import cast

from msgspec.structs import replace

from berth.events.ledger import Ledger
from berth.kinds.daemon_set import daemon_tolerations, should_run_daemon
from berth.kinds.pod.requests import peak_requests
from berth.model.node import Node
from berth.model.pod import Owner, Pod
from berth.model.policies import (
    BUILT_IN_PRIORITY_CLASSES,
    DaemonSet,
    LimitRange,
    PriorityClass,
    RuntimeClass,
)
from berth.model.selectors import NodeAffinity, NodeTerm, Requirement, selector_of


def daemon_templates(ledger: Ledger) -> list[Pod]:
    """A pod for each DaemonSet, not yet tied to a node.

    A DaemonSet that is known only by its pods, as in a dump of nodes and pods, is judged by one of
    them. Its controller has overwritten that pod's node affinity, so only the selector counts.
    """
    known = cast(dict[str, DaemonSet], ledger.objects["DaemonSet"])
    found = {key: _admitted(each, ledger) for key, each in known.items()}
    # The pods of a DaemonSet that was deleted are terminating.
    daemons = (
        p for p in ledger.pods.values() if is_daemon(p) and not (p.finished or p.terminating)
    )
    by_pods = {
        f"{p.namespace}/{p.controller.name}": p
        for p in sorted(daemons, key=lambda pod: pod.name)
        if p.controller
    }
    for key in by_pods.keys() - known.keys():
        name = key.partition("/")[2]
        found[key] = replace(
            by_pods[key], name=name, node=None, node_affinity=None, phase="Pending"
        )
    return [found[key] for key in sorted(found)]


def daemon_pods(templates: list[Pod], node: Node) -> Iterator[Pod]:
    """The pods of `daemon_templates` for this node. Each is Pending, and can go only there."""
    only = NodeAffinity((NodeTerm(names=(Requirement("metadata.name", "In", (node.name,)),)),))
    for pod in templates:
        if should_run_daemon(pod, node):
            name = f"{pod.name}-{node.name}"
            uid = f"daemon-{pod.namespace}/{name}"
            yield replace(pod, name=name, uid=uid, node=None, node_affinity=only)


def is_daemon(pod: Pod) -> bool:
    return pod.controller is not None and pod.controller.kind == "DaemonSet"


def _admitted(daemon_set: DaemonSet, ledger: Ledger) -> Pod:
    """With the requests, priority and overhead that admission would add."""
    pod = daemon_set.template
    ranges = cast(dict[str, LimitRange], ledger.objects["LimitRange"])
    defaults = {
        name: amount
        for key in sorted(ranges, reverse=True)
        for item in ranges[key].limits
        if ranges[key].namespace == pod.namespace
        for name, amount in item.default_requests.items()
    }
    requests = pod.requests | peak_requests(daemon_set.containers, defaults)
    runtimes = cast(dict[str, RuntimeClass], ledger.objects["RuntimeClass"])
    runtime = runtimes.get(daemon_set.runtime_class, RuntimeClass(""))
    classes = cast(dict[str, PriorityClass], ledger.objects["PriorityClass"])
    priority = (BUILT_IN_PRIORITY_CLASSES | classes).get(pod.priority_class)
    added = daemon_tolerations(host_network=daemon_set.host_network)
    return replace(
        pod,
        controller=Owner("apps/v1", "DaemonSet", daemon_set.name),
        priority=priority.value if priority else pod.priority,
        requests=requests | {n: requests.get(n, 0) + more for n, more in runtime.overhead.items()},
        padded_requests={n: a for n, a in pod.padded_requests.items() if n not in defaults},
        node_selector=pod.node_selector + selector_of(runtime.node_selector),
        tolerations=pod.tolerations + added + runtime.tolerations,
    )
