"""Reads a Pod into the model."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeVar, cast

import msgspec
from msgspec.structs import replace

from berth.errors import InputError
from berth.kinds.pod.membership import read_membership
from berth.kinds.pod.requests import pod_requests
from berth.kinds.pod.status import read_status
from berth.kinds.pod.wire import (
    Affinity,
    PodAffinityTerm,
    PodSpec,
    PodStatus,
    SpreadConstraint,
    WirePod,
    WirePodAffinity,
)
from berth.kinds.selectors import read_selector
from berth.model.devices import PodResourceClaim
from berth.model.eviction import POD_ANNOTATIONS, take_annotations
from berth.model.limits import within_limits
from berth.model.node import (
    BIND_MOUNT_OPTIONS,
    HOST_NETWORK_USER_NAMESPACES,
    RESTART_ALL_CONTAINERS,
)
from berth.model.pod import (
    ANY_ADDRESS,
    DECISION_ANNOTATION,
    HostPort,
    KubeletRejection,
    Owner,
    Pod,
    PodAffinity,
    PodTerm,
    Spread,
)
from berth.model.selectors import selector_of
from berth.model.storage import ClaimUse

Rule = TypeVar("Rule")

# How a kubelet begins the message of every pod that it does not admit.
_REJECTED = "Pod was rejected"
_MESSAGE_MAX = 500
_DISPENSABLE_FIELDS = (
    ("metadata", "creationTimestamp"),
    ("spec", "affinity", "nodeAffinity"),
    ("spec", "tolerations"),
    ("spec", "topologySpreadConstraints"),
    ("status", "conditions"),
    ("status", "qosClass"),
    ("status", "startTime"),
)


def read_pod(wire: WirePod) -> Pod:
    metadata, spec, affinity = wire.metadata, wire.spec, wire.spec.affinity
    requests = pod_requests(wire)
    owner = metadata.controller()
    pod_affinity, spread, fault = _read_pod_rules(wire)
    annotations = cast(dict[str, str], metadata.annotations)
    decision_id = annotations.pop(DECISION_ANNOTATION, None)
    membership = read_membership(wire, annotations)
    eviction_annotations = take_annotations(annotations, POD_ANNOTATIONS) if annotations else {}
    extended = wire.status.extended_resource_claim_status
    true_since = {
        c.type: c.last_transition_time for c in wire.status.conditions if c.status == "True"
    }
    pod = Pod(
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
        # Only a pending pod's condition needs it. Later changes would log useless events.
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
        tolerations=tuple(toleration.read() for toleration in spec.tolerations),
        node_selector=selector_of(spec.node_selector),
        node_affinity=affinity.node_affinity.read()
        if affinity and affinity.node_affinity
        else None,
        pod_affinity=pod_affinity,
        spread=spread,
        claims=tuple(_claims(wire)),
        resource_claims=tuple(_resource_claims(wire)) if spec.resource_claims else (),
        extended_resource_claim=extended.resource_claim_name if extended else "",
        disks=tuple(disk for volume in spec.volumes if (disk := volume.disk())),
        required_features=_required_features(spec),
        volume_images=tuple(volume.image.reference for volume in spec.volumes if volume.image),
        group=_group(spec),
        gang=membership.gang,
        unsupported=(*_unsupported(spec), *membership.unsupported),
        # An invalid selector keeps its own pod Pending, and has no effect on any other.
        unreadable=None if spec.node_name else fault,
        priority_class=spec.priority_class_name,
        has_deadline=spec.active_deadline_seconds is not None,
        unready=wire.status.phase == "Running"
        and any(c.type == "Ready" and c.status != "True" for c in wire.status.conditions),
        status=read_status(wire),
        empty_dirs=tuple(v.name for v in spec.volumes if v.empty_dir and not v.empty_dir.medium),
        host_paths=tuple(volume.name for volume in spec.volumes if volume.host_path),
        eviction_annotations=eviction_annotations,
    )
    return within_limits(pod)


def read_malformed_pod(raw: bytes | msgspec.Raw, fault: str) -> Pod | None:
    """Reads a bound pod despite an error in a field that does not affect what it occupies."""
    try:
        pod = read_pod(
            msgspec.convert(_without_dispensable_fields(msgspec.json.decode(raw)), WirePod)
        )
    except msgspec.DecodeError:
        return None
    field = fault.partition(": ")[0]
    return replace(pod, unsupported=(*pod.unsupported, field)) if pod.node else None


def _without_dispensable_fields(manifest: object) -> object:
    for *parents, last in _DISPENSABLE_FIELDS:
        part = manifest
        for key in parents:
            part = part.get(key) if isinstance(part, dict) else None
        if isinstance(part, dict):
            part.pop(last, None)
    return manifest


def _rejection(status: PodStatus, decision_id: str | None) -> KubeletRejection | None:
    if status.phase != "Failed":
        return None
    if status.reason != "TopologyAffinityError" and not status.message.startswith(_REJECTED):
        return None
    return KubeletRejection(status.reason, status.message[:_MESSAGE_MAX], decision_id)


def _unsupported(spec: PodSpec) -> Iterator[str]:
    claims = spec.resource_claims
    if any(bool(e.resource_claim_name) == bool(e.resource_claim_template_name) for e in claims):
        yield "spec.resourceClaims"  # An entry has neither source, or both.
    if spec.workload_ref:
        yield "spec.workloadRef"


def _group(spec: PodSpec) -> str:
    if ref := spec.workload_ref:
        replica = f"/{ref.pod_group_replica_key}" if ref.pod_group_replica_key else ""
        return f"{ref.name}/{ref.pod_group}{replica}"
    return ""


def _required_features(spec: PodSpec) -> tuple[str, ...]:
    needed = set()
    if spec.host_network and spec.host_users is False:
        needed.add(HOST_NETWORK_USER_NAMESPACES)
    mounts = [mount for each in spec.ephemeral_containers for mount in each.volume_mounts]
    for container in (*spec.init_containers, *spec.containers):
        mounts += container.volume_mounts
        for rule in container.restart_policy_rules:
            if rule.action == "RestartAllContainers":
                needed.add(RESTART_ALL_CONTAINERS)
    if any(mount.bind_mount_options for mount in mounts):
        needed.add(BIND_MOUNT_OPTIONS)
    return tuple(sorted(needed))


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


def _resource_claims(wire: WirePod) -> Iterator[PodResourceClaim]:
    made = {each.name: each.resource_claim_name for each in wire.status.resource_claim_statuses}
    for entry in wire.spec.resource_claims:
        name, template = entry.resource_claim_name, entry.resource_claim_template_name
        yield PodResourceClaim(entry.name, name or made.get(entry.name), template)


class _PodRules(NamedTuple):
    """The rules that place a pod relative to other pods."""

    affinity: PodAffinity | None = None
    spread: tuple[Spread, ...] = ()
    fault: str | None = None
    """The error in the first invalid selector."""


def _read_pod_rules(pod: WirePod) -> _PodRules:
    """A list of terms with an invalid selector counts as empty. The other lists still apply."""
    namespace, labels, spec = pod.metadata.namespace, pod.metadata.labels, pod.spec
    if not (spec.affinity or spec.topology_spread_constraints):
        return _PodRules()
    faults = []

    def valid(rules: Iterator[Rule]) -> tuple[Rule, ...]:
        try:
            return tuple(rules)
        except InputError as error:
            faults.append(str(error))
            return ()

    both = spec.affinity or Affinity()
    near, away = both.pod_affinity, both.pod_anti_affinity
    affinity = PodAffinity(
        near=valid(_required(near, "podAffinity", namespace)),
        # Preemption would count a repeated term as another pod's, so repeats are dropped.
        away_from=tuple(dict.fromkeys(valid(_required(away, "podAntiAffinity", namespace)))),
        preferred=valid(_preferred(near, "podAffinity", namespace, 1))
        + valid(_preferred(away, "podAntiAffinity", namespace, -1)),
    )
    spread = valid(
        _read_spread(constraint, labels, f"spec.topologySpreadConstraints[{index}]")
        for index, constraint in enumerate(spec.topology_spread_constraints)
    )
    return _PodRules(None if affinity == PodAffinity() else affinity, spread, *faults[:1])


def _required(rules: WirePodAffinity, name: str, namespace: str) -> Iterator[PodTerm]:
    field = f"spec.affinity.{name}.requiredDuringSchedulingIgnoredDuringExecution"
    for index, term in enumerate(rules.required):
        yield _read_term(term, namespace, 0, f"{field}[{index}]")


def _preferred(rules: WirePodAffinity, name: str, namespace: str, sign: int) -> Iterator[PodTerm]:
    field = f"spec.affinity.{name}.preferredDuringSchedulingIgnoredDuringExecution"
    for index, item in enumerate(rules.preferred):
        path = f"{field}[{index}].podAffinityTerm"
        yield _read_term(item.pod_affinity_term, namespace, sign * item.weight, path)


def _read_term(term: PodAffinityTerm, namespace: str, weight: int, field: str) -> PodTerm:
    own_namespace = not term.namespaces and term.namespace_selector is None
    return PodTerm(
        topology_key=term.topology_key,
        selector=read_selector(term.label_selector, f"{field}.labelSelector"),
        namespaces=(namespace,) if own_namespace else tuple(sorted(set(term.namespaces))),
        namespace_selector=read_selector(term.namespace_selector, f"{field}.namespaceSelector"),
        weight=weight,
    )


def _read_spread(constraint: SpreadConstraint, labels: Mapping[str, str], field: str) -> Spread:
    selector = read_selector(constraint.label_selector, f"{field}.labelSelector")
    if selector is not None:
        own = selector_of({k: labels[k] for k in constraint.match_label_keys if k in labels})
        stated = set(selector)
        selector += tuple(requirement for requirement in own if requirement not in stated)
    return Spread(
        topology_key=constraint.topology_key,
        max_skew=constraint.max_skew,
        hard=constraint.when_unsatisfiable == "DoNotSchedule",
        selector=selector,
        min_domains=constraint.min_domains,
        honor_affinity=constraint.node_affinity_policy == "Honor",
        honor_taints=constraint.node_taints_policy == "Honor",
    )
