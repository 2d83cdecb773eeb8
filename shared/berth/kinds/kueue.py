"""Kueue's Workload, LocalQueue, ClusterQueue and ResourceFlavor, which only `why` reads."""

from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any

from msgspec import field

from berth.kinds.daemon_set import PodTemplate, read_template
from berth.kinds.kind import Json, Kind, omit_empty, quantities, timestamp
from berth.kinds.meta import Wire, WireObject
from berth.kinds.pod import wire
from berth.kinds.pod.write import write_pod, write_tolerations
from berth.model.kueue import (
    ClusterQueue,
    FlavorQuota,
    KueuePodSet,
    KueueWorkload,
    LocalQueue,
    ResourceFlavor,
)
from berth.model.pod import Owner
from berth.model.quantity import parse_nanos, round_up
from berth.model.status import MESSAGE_MAX, Condition

_Quantity = str | int | float


class _TopologyRequest(Wire):
    required: str | None = None


class _PodSet(Wire):
    name: str = "main"
    count: int = 1
    template: PodTemplate = field(default_factory=PodTemplate)
    topology_request: _TopologyRequest | None = None


class _WorkloadSpec(Wire):
    queue_name: str = ""
    active: bool = True
    pod_sets: list[_PodSet] = []


class _Admission(Wire):
    cluster_queue: str = ""


class _Check(Wire):
    name: str
    state: str = ""
    message: str = ""


class _WorkloadStatus(Wire):
    admission: _Admission | None = None
    conditions: list[wire.Condition] = []
    admission_checks: list[_Check] = []


class WireWorkload(WireObject):
    spec: _WorkloadSpec = field(default_factory=_WorkloadSpec)
    status: _WorkloadStatus = field(default_factory=_WorkloadStatus)


def read_workload(it: WireWorkload) -> KueueWorkload:
    metadata, status = it.metadata, it.status
    conditions = {
        (each.type, each.status == "True"): Condition(
            each.reason, each.message[:MESSAGE_MAX], each.last_transition_time
        )
        for each in status.conditions
    }
    admitted, finished = ("Admitted", True) in conditions, ("Finished", True) in conditions
    return KueueWorkload(
        metadata.name,
        metadata.namespace,
        queue=it.spec.queue_name,
        owners=tuple(Owner(o.api_version, o.kind, o.name) for o in metadata.owner_references),
        pod_sets=() if admitted or finished else tuple(_pod_sets(it)),
        inactive=not it.spec.active,
        cluster_queue=status.admission.cluster_queue if status.admission else "",
        no_quota=conditions.get(("QuotaReserved", False)),
        evicted=conditions.get(("Evicted", True)),
        checks={
            each.name: Condition(each.state, each.message[:MESSAGE_MAX])
            for each in status.admission_checks
            if each.state != "Ready"
        },
        admitted=admitted,
        finished=finished,
    )


def _pod_sets(it: WireWorkload) -> Iterator[KueuePodSet]:
    for index, each in enumerate(it.spec.pod_sets):
        path = f"spec.podSets[{index}].template"
        pod = read_template(each.template, each.name, it.metadata.namespace, path)
        request = each.topology_request or _TopologyRequest()
        yield KueuePodSet(pod, each.count, request.required or "")


def write_workload(it: KueueWorkload, now: datetime) -> Json:
    def pod_set(each: KueuePodSet) -> Json:
        pod = write_pod(each.template, now)
        template = {"metadata": pod["metadata"], "spec": pod["spec"]}
        request = omit_empty(topologyRequest=omit_empty(required=each.topology_required))
        return {"name": each.template.name, "count": each.count, "template": template} | request

    states = {
        ("QuotaReserved", "False"): it.no_quota,
        ("Evicted", "True"): it.evicted,
        ("Admitted", "True"): Condition("Admitted") if it.admitted else None,
        ("Finished", "True"): Condition("Finished") if it.finished else None,
    }
    status = omit_empty(
        admission=omit_empty(clusterQueue=it.cluster_queue),
        conditions=[
            {"type": kind, "status": value}
            | omit_empty(reason=c.reason, message=c.message, lastTransitionTime=timestamp(c.since))
            for (kind, value), c in states.items()
            if c
        ],
        admissionChecks=[
            {"name": name, "state": c.reason, "message": c.message} for name, c in it.checks.items()
        ],
    )
    owners = [{"apiVersion": o.api_version, "kind": o.kind, "name": o.name} for o in it.owners]
    sets = list(map(pod_set, it.pod_sets))
    spec = {"queueName": it.queue, "active": not it.inactive, "podSets": sets}
    return {"metadata": omit_empty(ownerReferences=owners), "spec": spec, "status": status}


class WireLocalQueue(WireObject):
    spec: _Admission = field(default_factory=_Admission)


class _Amounts(Wire):
    name: str
    nominal_quota: _Quantity = 0
    total: _Quantity = 0
    borrowed: _Quantity = 0


class _Flavor(Wire):
    name: str
    resources: list[_Amounts] = []


class _ResourceGroup(Wire):
    flavors: list[_Flavor] = []


class _QueueSpec(Wire):
    cohort_name: str = ""
    cohort: str = ""
    """Its name in v1beta1."""
    resource_groups: list[_ResourceGroup] = []


class _QueueStatus(Wire):
    flavors_reservation: list[_Flavor] = []


class WireClusterQueue(WireObject):
    spec: _QueueSpec = field(default_factory=_QueueSpec)
    status: _QueueStatus = field(default_factory=_QueueStatus)


def read_cluster_queue(it: WireClusterQueue) -> ClusterQueue:
    used = {(f.name, r.name): r for f in it.status.flavors_reservation for r in f.resources}
    quotas = []
    for index, group in enumerate(it.spec.resource_groups):
        for flavor in group.flavors:
            for each in flavor.resources:
                use = used.get((flavor.name, each.name), each)
                path = f"flavor {flavor.name}, {each.name}"
                texts = map(str, (each.nominal_quota, use.total, use.borrowed))
                amounts = (round_up(each.name, parse_nanos(text, path)) for text in texts)
                quotas.append(FlavorQuota(flavor.name, each.name, index, *amounts))
    return ClusterQueue(it.metadata.name, it.spec.cohort_name or it.spec.cohort, tuple(quotas))


def write_cluster_queue(it: ClusterQueue, _: datetime) -> Json:
    groups: dict[int, dict[str, list[Json]]] = {}
    used: dict[str, list[Json]] = {}
    for each in it.quotas:
        amounts = (each.nominal, each.reserved, each.borrowed)
        nominal, total, borrowed = (quantities({each.resource: n})[each.resource] for n in amounts)
        of_flavor = groups.setdefault(each.group, {}).setdefault(each.flavor, [])
        of_flavor.append({"name": each.resource, "nominalQuota": nominal})
        use = {"name": each.resource, "total": total, "borrowed": borrowed}
        used.setdefault(each.flavor, []).append(use)

    def flavors(resources: dict[str, list[Json]]) -> list[Json]:
        return [{"name": name, "resources": each} for name, each in resources.items()]

    written = [{"flavors": flavors(each)} for each in groups.values()]
    return {
        "spec": omit_empty(cohortName=it.cohort, resourceGroups=written),
        "status": omit_empty(flavorsReservation=flavors(used)),
    }


class _FlavorSpec(Wire):
    node_labels: dict[str, str] = {}
    tolerations: list[wire.Toleration] = []


class WireFlavor(WireObject):
    spec: _FlavorSpec = field(default_factory=_FlavorSpec)


def read_flavor(it: WireFlavor) -> ResourceFlavor:
    tolerations = tuple(each.read() for each in it.spec.tolerations)
    return ResourceFlavor(it.metadata.name, it.spec.node_labels, tolerations)


def write_flavor(it: ResourceFlavor, _: datetime) -> Json:
    tolerations = write_tolerations(it.tolerations)
    return {"spec": omit_empty(nodeLabels=it.node_labels, tolerations=tolerations)}


def _kind(
    model: type[Any],
    wire_form: type[Any],
    read: Callable[[Any], Any],
    write: Callable[[Any, datetime], Json],
) -> Kind[Any, Any]:
    api_kind = model.__name__.removeprefix("Kueue")
    return Kind(
        model,
        "kueue.x-k8s.io/v1beta2",
        f"{api_kind.lower()}s",
        wire_form,
        read,
        write,
        api_kind=api_kind,
        optional=True,
        older_versions=("kueue.x-k8s.io/v1beta1",),
        decisive=False,
        questions=("why",),
    )


WORKLOAD = _kind(KueueWorkload, WireWorkload, read_workload, write_workload)
LOCAL_QUEUE = _kind(
    LocalQueue,
    WireLocalQueue,
    lambda it: LocalQueue(it.metadata.name, it.metadata.namespace, it.spec.cluster_queue),
    lambda it, _: {"spec": {"clusterQueue": it.cluster_queue}},
)
CLUSTER_QUEUE = _kind(ClusterQueue, WireClusterQueue, read_cluster_queue, write_cluster_queue)
RESOURCE_FLAVOR = _kind(ResourceFlavor, WireFlavor, read_flavor, write_flavor)
