"""Writes a Pod for `berth snapshot`.

For most pods the model stores only the images and the total requests, so the containers are made up
to give the same totals. Scoring counts 100m and 200Mi for a container that requests no cpu or
memory. The padded totals therefore fix how many containers must omit a request, and sometimes that
one of them must be an init container.
"""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from berth.kinds.in_tree_volumes import disk_source
from berth.kinds.kind import Json, omit_empty, omit_none, quantities, timestamp
from berth.kinds.pod.membership import membership_annotations
from berth.kinds.pod.requests import peak_requests
from berth.kinds.pod.status import with_status
from berth.kinds.selectors import label_selector, labels_of, node_term
from berth.model.gang import PodGroup
from berth.model.node import (
    BIND_MOUNT_OPTIONS,
    HOST_NETWORK_USER_NAMESPACES,
    RESTART_ALL_CONTAINERS,
)
from berth.model.pod import (
    ANY_ADDRESS,
    DECISION_ANNOTATION,
    Pod,
    PodAffinity,
    PodTerm,
    Spread,
    Toleration,
)
from berth.model.quantity import CPU, HUGEPAGES_PREFIX, MEMORY, Resources
from berth.model.selectors import NodeAffinity

_PADDING = {CPU: 100, MEMORY: 200 * 2**20}

_DEADLINE_SECONDS = 2**31 - 1
"""The model knows only that there is a deadline."""

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def write_pod(pod: Pod, now: datetime) -> Json:
    metadata = omit_empty(
        uid=pod.uid,
        generation=pod.generation,
        creationTimestamp=timestamp(pod.created),
        deletionTimestamp=timestamp(now if pod.terminating else None),
        labels=pod.labels,
        annotations=pod.annotations
        | pod.eviction_annotations
        | membership_annotations(pod)
        | omit_empty(**{DECISION_ANNOTATION: pod.rejected and pod.rejected.decision_id}),
    )
    if owner := pod.controller:
        reference = {"apiVersion": owner.api_version, "kind": owner.kind, "name": owner.name}
        metadata["ownerReferences"] = [reference | {"controller": True}]
    return {"metadata": metadata, "spec": _spec(pod), "status": _status(pod)}


def _status(pod: Pod) -> Json:
    conditions = [
        {"type": name, "status": "True", "lastTransitionTime": timestamp(since)}
        for name, since in (("PodScheduled", pod.scheduled), ("Initialized", pod.initialized))
        if since
    ]
    if pod.unready:
        conditions.append({"type": "Ready", "status": "False"})
    status = omit_empty(
        phase=pod.phase, qosClass=pod.qos, startTime=timestamp(pod.started), conditions=conditions
    )
    status |= omit_empty(
        resourceClaimStatuses=[
            omit_empty(name=entry.name, resourceClaimName=entry.claim)
            for entry in pod.resource_claims
            if entry.template and entry.claim is not None
        ],
        extendedResourceClaimStatus=omit_empty(resourceClaimName=pod.extended_resource_claim),
    )
    if pod.rejected:
        status |= omit_empty(reason=pod.rejected.reason, message=pod.rejected.message)
    return with_status(status, pod.status)


def _spec(pod: Pod) -> Json:
    spec = omit_empty(
        schedulerName=pod.scheduler,
        nodeName=pod.node,
        priority=pod.priority,
        priorityClassName=pod.priority_class,
        activeDeadlineSeconds=_DEADLINE_SECONDS * pod.has_deadline,
        preemptionPolicy=None if pod.may_preempt else "Never",
        schedulingGates=[{"name": gate} for gate in pod.gates],
        **_resource_fields(pod),
        tolerations=write_tolerations(pod.tolerations),
        nodeSelector=labels_of(pod.node_selector),
        affinity=omit_none(nodeAffinity=_node_affinity(pod.node_affinity))
        | _pod_affinity(pod.pod_affinity or PodAffinity()),
        topologySpreadConstraints=list(map(_spread, pod.spread)),
        volumes=list(_volumes(pod)),
        resourceClaims=list(_resource_claims(pod)),
        **_group(pod),
    )
    _require_features(spec, pod.required_features)
    if pod.priority_class:
        spec["priority"] = pod.priority
    if pod.host_ports:
        spec["containers"][0]["ports"] = [
            {"containerPort": each.port, "hostPort": each.port, "protocol": each.protocol}
            | omit_empty(hostIP=None if each.address == ANY_ADDRESS else each.address)
            for each in pod.host_ports
        ]
    return spec


def _group(pod: Pod) -> Json:
    if "/" in pod.group:
        names = ("name", "podGroup", "podGroupReplicaKey")
        return {"workloadRef": dict(zip(names, pod.group.split("/", 2), strict=False))}
    if pod.gang and pod.gang.kind == PodGroup.__name__:
        return {"schedulingGroup": {"podGroupName": pod.gang.name}}
    if pod.group or "spec.schedulingGroup" in pod.unsupported:
        return {"schedulingGroup": {"podGroupName": pod.group}}
    return {}


def _require_features(spec: Json, features: tuple[str, ...]) -> None:
    """The model keeps only the features' names, so this makes up a use of each."""
    if HOST_NETWORK_USER_NAMESPACES in features:
        spec |= {"hostNetwork": True, "hostUsers": False}
    if RESTART_ALL_CONTAINERS in features:
        spec["containers"][0]["restartPolicyRules"] = [{"action": "RestartAllContainers"}]
    if BIND_MOUNT_OPTIONS in features:
        spec["containers"][0]["volumeMounts"] = [{"bindMountOptions": ["noexec"]}]


def write_tolerations(tolerations: tuple[Toleration, ...]) -> list[Json]:
    return [
        omit_empty(key=each.key, operator=each.operator, value=each.value, effect=each.effect)
        for each in tolerations
    ]


def _node_affinity(affinity: NodeAffinity | None) -> Json | None:
    if affinity is None:
        return None
    preferred = [{"weight": p.weight, "preference": node_term(p.term)} for p in affinity.preferred]
    rules = omit_empty(**{_PREFERRED: preferred})
    if affinity.required is not None:
        rules[_REQUIRED] = {"nodeSelectorTerms": list(map(node_term, affinity.required))}
    return rules


def _pod_affinity(affinity: PodAffinity) -> Json:
    def rules(required: tuple[PodTerm, ...], sign: int) -> Json:
        preferred = [
            {"weight": sign * term.weight, "podAffinityTerm": _term(term)}
            for term in affinity.preferred
            if sign * term.weight > 0
        ]
        return omit_empty(**{_REQUIRED: list(map(_term, required)), _PREFERRED: preferred})

    return omit_empty(
        podAffinity=rules(affinity.near, 1), podAntiAffinity=rules(affinity.away_from, -1)
    )


def _term(term: PodTerm) -> Json:
    return omit_none(
        topologyKey=term.topology_key,
        labelSelector=label_selector(term.selector),
        namespaces=list(term.namespaces) or None,
        namespaceSelector=label_selector(term.namespace_selector),
    )


def _spread(spread: Spread) -> Json:
    return omit_none(
        topologyKey=spread.topology_key,
        maxSkew=spread.max_skew,
        whenUnsatisfiable="DoNotSchedule" if spread.hard else "ScheduleAnyway",
        labelSelector=label_selector(spread.selector),
        minDomains=None if spread.min_domains == 1 else spread.min_domains,
        nodeAffinityPolicy=None if spread.honor_affinity else "Ignore",
        nodeTaintsPolicy="Honor" if spread.honor_taints else None,
    )


def _volumes(pod: Pod) -> Iterator[Json]:
    for number, claim in enumerate(pod.claims):
        if claim.ephemeral:
            name = claim.name.removeprefix(f"{pod.name}-")
            yield {"name": name, "ephemeral": {"volumeClaimTemplate": {"spec": {}}}}
        else:
            yield {"name": f"claim-{number}", "persistentVolumeClaim": {"claimName": claim.name}}
    for number, disk in enumerate(pod.disks):
        yield {"name": f"disk-{number}", **disk_source(disk)}
    for number, image in enumerate(pod.volume_images):
        yield {"name": f"image-{number}", "image": {"reference": image}}
    yield from ({"name": name, "emptyDir": {}} for name in pod.empty_dirs)
    yield from ({"name": name, "hostPath": {"path": "/not-stored"}} for name in pod.host_paths)


def _resource_claims(pod: Pod) -> Iterator[Json]:
    for entry in pod.resource_claims:
        if entry.template:
            yield {"name": entry.name, "resourceClaimTemplateName": entry.template}
        else:
            yield omit_empty(name=entry.name, resourceClaimName=entry.claim)
    if "spec.resourceClaims" in pod.unsupported and not pod.resource_claims:
        yield {"name": "claim", "resourceClaimName": "not-stored"}  # 0.1.0 kept no names.


class _Split(NamedTuple):
    """A pod's requests, divided between its parts."""

    inits: list[Resources]
    apps: list[Resources]
    overhead: Resources
    pod_level: Resources


def _resource_fields(pod: Pod) -> Json:
    """The fields of a pod's spec that hold its images and its requests."""
    images = pod.images or ("",)
    split = _stored_split(pod) if pod.containers else _inferred_split(pod, len(images))
    *limits, pod_limits = _limits(pod, split)
    containers = [
        omit_empty(name=f"c{number}", image=images[number], resources=_resources(*amounts))
        for number, amounts in enumerate(zip(split.inits + split.apps, limits, strict=True))
    ]
    for container, stored in zip(containers, pod.containers, strict=False):
        if stored.role == "sidecar":
            container["restartPolicy"] = "Always"
    return omit_empty(
        initContainers=containers[: len(split.inits)],
        containers=containers[len(split.inits) :],
        overhead=quantities(split.overhead),
        resources=_resources(split.pod_level, pod_limits),
    )


def _resources(requests: Resources, limits: Resources) -> Json:
    return omit_empty(requests=quantities(requests), limits=quantities(limits))


def _limits(pod: Pod, split: _Split) -> list[Resources]:
    """Each container's limits, then the pod's. A limit with no request would become the request."""
    parts = [*split.inits, *split.apps, split.pod_level]
    if pod.qos == "Guaranteed" and not split.pod_level:
        return [{name: part[name] for name in part if name in pod.limits} for part in parts]
    limits: list[Resources] = [{} for _ in parts]
    for name, amount in pod.limits.items():
        naming = [number for number, part in enumerate(parts) if name in part]
        if naming and amount > split.overhead.get(name, 0):
            limits[naming[-1]][name] = amount - split.overhead.get(name, 0)
    return limits


def _stored_split(pod: Pod) -> _Split:
    pod_level = pod.container_requests is not None
    peak = peak_requests(pod.containers, _PADDING if pod_level else {})
    overhead = {
        name: amount - peak.get(name, 0)
        for name, amount in (pod.container_requests or pod.requests).items()
        if amount > peak.get(name, 0) or name not in peak
    }
    return _Split(
        [each.requests for each in pod.containers if each.role != "app"],
        [each.requests for each in pod.containers if each.role == "app"],
        overhead,
        {name: amount - overhead.get(name, 0) for name, amount in _pod_level(pod).items()},
    )


def _pod_level(pod: Pod) -> Resources:
    return {
        name: amount
        for name, amount in pod.requests.items()
        if pod.container_requests is not None
        and (name in _PADDING or name.startswith(HUGEPAGES_PREFIX))
    }


def _inferred_split(pod: Pod, count: int) -> _Split:
    added = {
        name: pod.padded_requests[name] - pod.requests.get(name, 0)
        for name in _PADDING
        if name in pod.padded_requests
    }
    unnamed = [added[name] // _PADDING[name] for name in added if name not in pod.requests]
    needs_init = any(amount % _PADDING[name] for name, amount in added.items())
    app_count = min(max(unnamed[0] if unnamed else count - needs_init, 1), count)
    split = _Split(
        [{} for _ in range(count - app_count)],
        [{} for _ in range(app_count)],
        {},
        _pod_level(pod),
    )
    for name, amount in (pod.container_requests or pod.requests).items():
        if name not in _PADDING:
            split.apps[0][name] = amount
        elif name in pod.requests:
            _distribute(split, name, amount, added.get(name, 0))
    return split


def _distribute(split: _Split, name: str, amount: int, added: int) -> None:
    """Sets the requests so that their total is `amount`, and padding adds `added` to it."""
    omitting_count = -(-added // _PADDING[name])
    hidden_by_init = omitting_count * _PADDING[name] - added
    naming = split.apps[: len(split.apps) - omitting_count]
    for requests in (*split.inits, *naming):
        requests[name] = 0
    (naming[0] if naming else split.overhead)[name] = amount - hidden_by_init
    if hidden_by_init:
        split.inits[0][name] = amount if naming else hidden_by_init
