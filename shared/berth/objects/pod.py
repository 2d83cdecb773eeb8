"""Pod objects."""

from collections.abc import Iterator
from typing import cast

from berth.errors import InputError
from berth.model.pod import (
    ANY_ADDRESS,
    DECISION_ANNOTATION,
    HostPort,
    KubeletRejection,
    Owner,
    Pod,
    PodAffinity,
    Spread,
    Toleration,
)
from berth.model.selectors import selector_of
from berth.model.storage import ClaimUse
from berth.objects.placement import read_pod_affinity, read_spread
from berth.objects.pod_wire import PodSpec, PodStatus, WirePod
from berth.objects.requests import pod_requests

# How a kubelet begins the message of every pod that it does not admit.
_REJECTED = "Pod was rejected"
_MESSAGE_MAX = 500


def read_pod(wire: WirePod) -> Pod:
    metadata, spec, affinity = wire.metadata, wire.spec, wire.spec.affinity
    requests = pod_requests(wire)
    owner = metadata.controller()
    pod_affinity, spread, fault = _rules_about_pods(wire)
    annotations = cast(dict[str, str], metadata.annotations)
    decision_id = annotations.pop(DECISION_ANNOTATION, None)
    true_since = {
        c.type: c.last_transition_time for c in wire.status.conditions if c.status == "True"
    }
    return Pod(
        name=metadata.name,
        namespace=metadata.namespace,
        uid=metadata.uid,
        scheduler=spec.scheduler_name or "default-scheduler",
        node=spec.node_name or None,
        phase=wire.status.phase,
        terminating=metadata.deletion_timestamp is not None,
        created=metadata.creation_timestamp,
        started=wire.status.start_time,
        scheduled=true_since.get("PodScheduled"),
        initialized=true_since.get("Initialized"),
        rejected=_rejection(wire.status, decision_id),
        # Only a waiting pod's condition names it, and later bumps would be events for nothing.
        generation=0 if spec.node_name else metadata.generation,
        labels=metadata.labels,
        annotations=annotations,
        controller=Owner(owner.api_version, owner.kind, owner.name) if owner else None,
        priority=spec.priority,
        may_preempt=spec.preemption_policy != "Never",
        gates=tuple(gate.name for gate in spec.scheduling_gates),
        requests=requests.real,
        padded_requests=requests.padded,
        container_requests=requests.containers_only,
        limits=requests.limits,
        qos=requests.qos,
        containers=requests.containers,
        host_ports=tuple(_host_ports(spec)),
        images=tuple(container.image for container in (*spec.init_containers, *spec.containers)),
        tolerations=tuple(
            Toleration(t.key, t.operator or "Equal", t.value, t.effect) for t in spec.tolerations
        ),
        node_selector=selector_of(spec.node_selector),
        node_affinity=affinity.node_affinity.read()
        if affinity and affinity.node_affinity
        else None,
        pod_affinity=pod_affinity,
        spread=spread,
        claims=tuple(_claims(wire)),
        disks=tuple(disk for volume in spec.volumes if (disk := volume.disk())),
        unsupported=("spec.resourceClaims",) if spec.resource_claims else (),
        unreadable=fault,
    )


def _rejection(status: PodStatus, decision_id: str | None) -> KubeletRejection | None:
    if status.phase != "Failed":
        return None
    if status.reason != "TopologyAffinityError" and not status.message.startswith(_REJECTED):
        return None
    return KubeletRejection(status.reason, status.message[:_MESSAGE_MAX], decision_id)


def _rules_about_pods(wire: WirePod) -> tuple[PodAffinity | None, tuple[Spread, ...], str | None]:
    """An invalid selector keeps its own pod waiting, and has no effect on any other."""
    metadata, spec = wire.metadata, wire.spec
    try:
        affinity = read_pod_affinity(spec.affinity, metadata.namespace) if spec.affinity else None
        spread = tuple(
            read_spread(constraint, metadata.labels, f"spec.topologySpreadConstraints[{index}]")
            for index, constraint in enumerate(spec.topology_spread_constraints)
        )
    except InputError as error:
        return None, (), None if spec.node_name else str(error)
    return affinity, spread, None


def _host_ports(spec: PodSpec) -> Iterator[HostPort]:
    sidecars = (container for container in spec.init_containers if container.is_sidecar)
    for container in (*sidecars, *spec.containers):
        for port in container.ports:
            if port.host_port > 0:
                yield HostPort(port.host_port, port.protocol or "TCP", port.host_ip or ANY_ADDRESS)


def _claims(wire: WirePod) -> Iterator[ClaimUse]:
    for volume in wire.spec.volumes:
        if volume.persistent_volume_claim:
            yield ClaimUse(volume.persistent_volume_claim.claim_name)
        elif volume.ephemeral:
            yield ClaimUse(f"{wire.metadata.name}-{volume.name}", ephemeral=True)
