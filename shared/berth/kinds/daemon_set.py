"""DaemonSet objects, and the rules by which their controller chooses nodes."""

from datetime import datetime
from itertools import zip_longest

from msgspec import field
from msgspec.structs import replace

from berth.errors import InputError
from berth.kinds.kind import Json, Kind, omit_empty
from berth.kinds.meta import Wire, WireObject
from berth.kinds.pod.read import read_pod
from berth.kinds.pod.wire import PodMetadata, PodSpec, WirePod
from berth.kinds.pod.write import write_pod
from berth.model.node import Node
from berth.model.pod import Container, Pod, Role, Toleration, tolerated
from berth.model.policies import DaemonSet
from berth.model.quantity import parse_all_nanos, round_all_up
from berth.model.selectors import selects

_TOLERATED = {
    "not-ready": "NoExecute",
    "unreachable": "NoExecute",
    "disk-pressure": "NoSchedule",
    "memory-pressure": "NoSchedule",
    "pid-pressure": "NoSchedule",
    "unschedulable": "NoSchedule",
}


def daemon_tolerations(*, host_network: bool) -> tuple[Toleration, ...]:
    """Those that the controller adds to each pod."""
    effects = _TOLERATED | ({"network-unavailable": "NoSchedule"} if host_network else {})
    return tuple(
        Toleration(f"node.kubernetes.io/{key}", "Exists", effect=effect)
        for key, effect in effects.items()
    )


def should_run_daemon(pod: Pod, node: Node) -> bool:
    """Ignores resources: a DaemonSet's pod that does not fit is created anyway, and waits."""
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


def daemon_node(pod: Pod) -> str | None:
    """The node that a DaemonSet's pod is on, or is waiting for."""
    terms = (pod.node_affinity.required if pod.node_affinity else None) or ()
    return pod.node or next((rule.values[0] for term in terms for rule in term.names), None)


class _TemplateSpec(PodSpec):
    host_network: bool = False
    runtime_class_name: str = ""


class PodTemplate(Wire):
    metadata: PodMetadata = field(default_factory=PodMetadata)
    spec: _TemplateSpec = field(default_factory=_TemplateSpec)


class _Spec(Wire):
    template: PodTemplate = field(default_factory=PodTemplate)


class WireDaemonSet(WireObject):
    spec: _Spec = field(default_factory=_Spec)


def read_template(template: PodTemplate, name: str, namespace: str, path: str) -> Pod:
    spec = template.spec
    # The API server fills these in for a pod, but not for a template.
    for container in (*spec.init_containers, *spec.containers):
        container.resources.requests = container.resources.limits | container.resources.requests
        for port in container.ports if spec.host_network else ():
            port.host_port = port.host_port or port.container_port
    metadata = PodMetadata(
        name=name,
        namespace=namespace,
        labels=template.metadata.labels,
        annotations=template.metadata.annotations,
    )
    try:
        return read_pod(WirePod(metadata=metadata, spec=spec))
    except InputError as error:
        raise InputError(f"{path}.{error}") from error


def read_daemon_set(wire: WireDaemonSet) -> DaemonSet:
    name, namespace, spec = wire.metadata.name, wire.metadata.namespace, wire.spec.template.spec
    pod = read_template(wire.spec.template, name, namespace, "spec.template")
    roles: list[Role] = ["sidecar" if c.is_sidecar else "init" for c in spec.init_containers]
    containers = tuple(
        Container(round_all_up(parse_all_nanos(each.resources.requests, "")), role or "app")
        for each, role in zip_longest((*spec.init_containers, *spec.containers), roles)
    )
    return DaemonSet(name, namespace, pod, containers, spec.host_network, spec.runtime_class_name)


def write_daemon_set(item: DaemonSet, now: datetime) -> Json:
    pod = write_pod(replace(item.template, containers=item.containers), now)
    pod["spec"] |= omit_empty(hostNetwork=item.host_network, runtimeClassName=item.runtime_class)
    return {"spec": {"template": {"metadata": pod["metadata"], "spec": pod["spec"]}}}


DAEMON_SET = Kind(
    DaemonSet,
    "apps/v1",
    "daemonsets",
    WireDaemonSet,
    read_daemon_set,
    write_daemon_set,
    decisive=False,
    questions=("why", "fit"),
)
