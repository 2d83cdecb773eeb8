"""Finds every `Kind` that a module of this package declares."""

from collections.abc import Iterator
from datetime import datetime
from importlib import import_module
from pkgutil import iter_modules
from typing import Any

import berth.kinds
from berth.kinds.kind import Json, Kind, omit_empty
from berth.model.base import NamespacedObject
from berth.model.kinds import AnyObject

AnyKind = Kind[AnyObject, Any]

# `berth snapshot` prints these modules' kinds first, in this order. A new module need not be added.
_FIRST = (
    "node",
    "pod",
    "namespace",
    "services_and_controllers",
    "pod_disruption_budget",
    "persistent_volumes",
    "storage",
    "strategy",
    "kubevirt",
    "node_metrics",
)


def _declared_kinds() -> Iterator[AnyKind]:
    found = (module.name for module in iter_modules(berth.kinds.__path__))
    for name in (*_FIRST, *found):
        members = vars(import_module(f"berth.kinds.{name}")).values()
        yield from (member for member in members if isinstance(member, Kind))


KINDS: dict[str, AnyKind] = {kind.name: kind for kind in _declared_kinds()}

REQUIRED = frozenset(
    {
        *("Node", "Pod", "Namespace", "PodDisruptionBudget", "ConfigMap"),
        *("Service", "ReplicaSet", "StatefulSet", "ReplicationController"),
        *("PersistentVolumeClaim", "PersistentVolume", "StorageClass", "VolumeAttachment"),
        *("CSINode", "CSIDriver", "CSIStorageCapacity"),
        *("NodeResourceTopology", "NodeMetric", "VirtualMachineInstance", "KubeVirt"),
    }
)
"""The kinds that 0.1.0's RBAC roles cover. A service waits for permission to watch these. Any
other kind counts as unread while it is forbidden, so that an upgrade never stops scheduling."""


def kinds_on(subject: str) -> list[AnyKind]:
    return [kind for kind in KINDS.values() if kind.subject == subject]


def as_manifest(item: AnyObject, now: datetime) -> Json:
    """`now` stands in for timestamps of which the model stores only whether they are set."""
    kind = KINDS[item.kind]
    body = kind.write(item, now)
    namespace = item.namespace if isinstance(item, NamespacedObject) else None
    metadata = omit_empty(name=item.name, namespace=namespace) | body.pop("metadata", {})
    return {
        "apiVersion": kind.api_version,
        "kind": kind.api_kind or kind.name,
        "metadata": metadata,
    } | body
