"""The three kinds named PodGroup: Kubernetes' own, that of scheduler-plugins, and Volcano's.

A group with a bad field is read with a `fault`, so that its members can say why they wait.
"""

from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Any, TypedDict, TypeVar

import msgspec
from msgspec import field

from berth.errors import InputError
from berth.kinds.kind import Inquiry, Json, Kind, omit_empty, omit_none, quantities
from berth.kinds.meta import Metadata, Wire, WireObject, describe
from berth.model.gang import (
    TOPOLOGY_PREFERRED,
    TOPOLOGY_REQUIRED,
    CoschedulingPodGroup,
    Group,
    PodGroup,
    VolcanoPodGroup,
)
from berth.model.limits import LABEL_KEY_MAX
from berth.model.pod import Owner
from berth.model.quantity import parse_all_nanos, round_all_up
from berth.model.status import MESSAGE_MAX

SomeGroup = TypeVar("SomeGroup", bound=Group)
SomeSpec = TypeVar("SomeSpec", bound=Wire)

# Volcano's controllers list each amount under the names that a ResourceQuota uses, too.
_QUOTA_PREFIXES = ("requests.", "limits.", "count/")
_NAMES_MAX = 64
# Berth stores only that these are set, so a snapshot writes something in their place.
_STAND_INS: dict[str, object] = {
    "resourceClaims": [{"name": "unknown"}],
    "parentCompositePodGroupName": "unknown",
    "subGroupPolicy": [{"name": "unknown"}],
    "networkTopology": {"mode": "hard"},
}

_Annotations = TypedDict(
    "_Annotations",
    {"berth.dev/topology-required": str, "berth.dev/topology-preferred": str},
    total=False,
)


class _Metadata(Metadata):
    annotations: _Annotations = {}


class _Status(Wire):
    phase: str = ""


class WireGroup(WireObject):
    metadata: _Metadata = field(default_factory=_Metadata)
    spec: Any = None
    status: _Status = field(default_factory=_Status)


class _Gang(Wire):
    min_count: int


class _Policy(Wire):
    gang: _Gang | None = None


class _Topology(Wire):
    key: str


class _Constraints(Wire):
    topology: list[_Topology] = []


class _KubernetesSpec(Wire):
    scheduling_policy: _Policy = field(default_factory=_Policy)
    scheduling_constraints: _Constraints | None = None
    disruption_mode: str | dict[str, object] = ""
    """A word in 1.36, and an object with one key in 1.37."""
    priority: int | None = None
    priority_class_name: str = ""
    preemption_policy: str = ""
    resource_claims: list[object] = []
    parent_composite_pod_group_name: str = ""


class _CoschedulingSpec(Wire):
    min_member: int = 1
    min_resources: dict[str, str | int | float] | None = None


class _NetworkTopology(Wire):
    mode: str = "hard"


class _VolcanoSpec(_CoschedulingSpec):
    min_member: int = 0
    min_task_member: dict[str, int] = {}
    queue: str = ""
    priority_class_name: str = ""
    sub_group_policy: list[object] = []
    network_topology: _NetworkTopology | None = None


def _of_kubernetes(spec: _KubernetesSpec) -> Json:
    gang, constraints = spec.scheduling_policy.gang, spec.scheduling_constraints
    keys = [each.key for each in constraints.topology] if constraints else []
    whole = spec.disruption_mode == "PodGroup" or "all" in spec.disruption_mode
    unsupported = omit_empty(
        resourceClaims=spec.resource_claims,
        parentCompositePodGroupName=spec.parent_composite_pod_group_name,
    )
    if len(keys) > 1:
        raise InputError("spec.schedulingConstraints.topology: it may have only one key")
    return omit_empty(topology_required=keys and keys[0][:LABEL_KEY_MAX]) | {
        "minimum": _count(gang.min_count if gang else 0, "spec.schedulingPolicy.gang.minCount"),
        "priority": spec.priority,
        "priority_class": spec.priority_class_name,
        "may_preempt": spec.preemption_policy != "Never",
        "evicts_singly": not whole,
        "evicts_all": whole,
        "unsupported": tuple(f"spec.{name}" for name in unsupported),
    }


def _of_coscheduling(spec: _CoschedulingSpec) -> Json:
    given = (spec.min_resources or {}).items()
    amounts = {name: str(amount) for name, amount in given if not name.startswith(_QUOTA_PREFIXES)}
    if len(amounts) > _NAMES_MAX:
        raise InputError(f"spec.minResources: it may have at most {_NAMES_MAX} names")
    return {
        "minimum": _count(spec.min_member, "spec.minMember"),
        "min_resources": round_all_up(parse_all_nanos(amounts, "spec.minResources")),
    }


def _of_volcano(spec: _VolcanoSpec) -> Json:
    tasks = {task: count for task, count in sorted(spec.min_task_member.items()) if count > 0}
    if len(tasks) > _NAMES_MAX:
        raise InputError(f"spec.minTaskMember: it may have at most {_NAMES_MAX} tasks")
    unsupported = omit_empty(
        subGroupPolicy=spec.sub_group_policy,
        networkTopology=spec.network_topology and spec.network_topology.mode != "soft",
    )
    return _of_coscheduling(spec) | {
        "task_minimums": tasks if sum(tasks.values()) <= spec.min_member else {},
        "queue": spec.queue[:LABEL_KEY_MAX],
        "priority_class": spec.priority_class_name[:LABEL_KEY_MAX],
        "unsupported": tuple(f"spec.{name}" for name in unsupported),
    }


def _count(value: int, path: str) -> int:
    if not 0 <= value < 2**31:
        raise InputError(f"{path}: {value} is not a number of pods")
    return value


def _read(
    model: type[SomeGroup], spec: type[SomeSpec], of: Callable[[SomeSpec], Json], wire: WireGroup
) -> SomeGroup:
    metadata, owner = wire.metadata, wire.metadata.controller()
    fields = omit_empty(
        topology_required=metadata.annotations.get("berth.dev/topology-required", ""),
        topology_preferred=metadata.annotations.get("berth.dev/topology-preferred", ""),
    )
    fields = {name: label[:LABEL_KEY_MAX] for name, label in fields.items()}
    try:
        own = of(msgspec.convert(wire.spec or {}, spec, strict=False))
        if fields.get("topology_required", key := own.get("topology_required")) != key and key:
            raise InputError(f"its topology key and its annotation {TOPOLOGY_REQUIRED} differ")
        fields |= own
    except msgspec.ValidationError as error:
        described = describe(error)
        fields["fault"] = f"spec{'.' if ' - at `$' in str(error) else ': '}{described}"
    except InputError as error:
        fields["fault"] = str(error)[:MESSAGE_MAX]
    if model is VolcanoPodGroup:
        fields["phase"] = wire.status.phase[:LABEL_KEY_MAX]
    controller = Owner(owner.api_version, owner.kind, owner.name) if owner else None
    return model(metadata.name, metadata.namespace, controller=controller, **fields)


def _write(group: Group, _: datetime) -> Json:
    topology = {
        TOPOLOGY_REQUIRED: group.topology_required,
        TOPOLOGY_PREFERRED: group.topology_preferred,
    }
    metadata = omit_empty(annotations=omit_empty(**topology))
    if owner := group.controller:
        reference = {"apiVersion": owner.api_version, "kind": owner.kind, "name": owner.name}
        metadata["ownerReferences"] = [reference | {"controller": True}]
    minimum = group.fault or group.minimum  # No number, so a faulty group stays faulty.
    spec = omit_empty(priorityClassName=group.priority_class)
    spec |= {
        name: value for name, value in _STAND_INS.items() if f"spec.{name}" in group.unsupported
    }
    if isinstance(group, PodGroup):
        spec |= omit_none(
            schedulingPolicy={"gang": {"minCount": minimum}} if minimum else {"basic": {}},
            disruptionMode={"all" if group.evicts_all else "single": {}},
            priority=group.priority,
            preemptionPolicy=None if group.may_preempt else "Never",
        )
    else:
        spec["minMember"] = minimum
        spec |= omit_empty(
            minResources=quantities(group.min_resources), minTaskMember=group.task_minimums
        )
    if not isinstance(group, VolcanoPodGroup):
        return {"metadata": metadata, "spec": spec}
    spec |= omit_empty(queue=group.queue)
    return {"metadata": metadata, "spec": spec, "status": omit_empty(phase=group.phase)}


def _has_members(model: type[Group], asked: Inquiry) -> bool:
    """Unless each member's own group was read all the same, as from its namespace."""
    read = asked.objects.get(model.__name__, {})
    return any(
        f"{pod.namespace}/{pod.gang.name}" not in read
        for pod in asked.pods
        if pod.gang and pod.gang.kind == model.__name__
    )


def _kind(
    model: type[SomeGroup], spec: type[SomeSpec], of: Callable[[SomeSpec], Json], *versions: str
) -> Kind[Any, WireGroup]:
    group_kind: type[Any] = model
    return Kind(
        group_kind,
        versions[0],
        "podgroups",
        WireGroup,
        partial(_read, model, spec, of),
        _write,
        api_kind="PodGroup",
        optional=True,
        older_versions=versions[1:],
        matters=partial(_has_members, model),
    )


POD_GROUP = _kind(
    PodGroup,
    _KubernetesSpec,
    _of_kubernetes,
    "scheduling.k8s.io/v1beta1",
    "scheduling.k8s.io/v1alpha2",
)
COSCHEDULING_POD_GROUP = _kind(
    CoschedulingPodGroup, _CoschedulingSpec, _of_coscheduling, "scheduling.x-k8s.io/v1alpha1"
)
VOLCANO_POD_GROUP = _kind(
    VolcanoPodGroup, _VolcanoSpec, _of_volcano, "scheduling.volcano.sh/v1beta1"
)
