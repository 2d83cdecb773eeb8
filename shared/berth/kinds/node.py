"""Node objects."""

from datetime import datetime
from typing import Literal, TypedDict, cast

from msgspec import field

from berth.kinds.kind import Json, Kind, always, omit_empty, quantities
from berth.kinds.meta import Metadata, Wire, WireObject
from berth.model.eviction import NODE_ANNOTATIONS, take_annotations
from berth.model.node import Node, Taint
from berth.model.quantity import parse_all_nanos, round_all_up

_Annotations = TypedDict(
    "_Annotations",
    {
        "scheduling.koordinator.sh/usage-thresholds": str,
        "node.koordinator.sh/raw-allocatable": str,
        "cluster-autoscaler.kubernetes.io/scale-down-disabled": str,
        "karpenter.sh/do-not-disrupt": str,
        "karpenter.sh/do-not-consolidate": str,
    },
    total=False,
)


class NodeMetadata(Metadata):
    annotations: _Annotations = {}


class WireTaint(Wire):
    key: str
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]
    value: str = ""


class NodeSpec(Wire):
    unschedulable: bool = False
    taints: list[WireTaint] = []


class Image(Wire):
    names: list[str] | None = None
    size_bytes: int = 0


class NodeStatus(Wire):
    allocatable: dict[str, str] = {}
    images: list[Image] = []
    declared_features: list[str] = []


class WireNode(WireObject):
    metadata: NodeMetadata = field(default_factory=NodeMetadata)
    spec: NodeSpec = field(default_factory=NodeSpec)
    status: NodeStatus = field(default_factory=NodeStatus)


def read_node(wire: WireNode) -> Node:
    annotations = cast(dict[str, str], wire.metadata.annotations)
    removal_annotations = take_annotations(annotations, NODE_ANNOTATIONS)
    return Node(
        name=wire.metadata.name,
        uid=wire.metadata.uid,
        labels=wire.metadata.labels,
        annotations=annotations,
        allocatable=round_all_up(parse_all_nanos(wire.status.allocatable, "status.allocatable")),
        taints=tuple(Taint(taint.key, taint.effect, taint.value) for taint in wire.spec.taints),
        unschedulable=wire.spec.unschedulable,
        images={name: i.size_bytes for i in wire.status.images for name in i.names or ()},
        declared_features=tuple(wire.status.declared_features),
        removal_annotations=removal_annotations,
    )


def write_node(node: Node, _: datetime) -> Json:
    taints = [
        omit_empty(key=each.key, value=each.value, effect=each.effect) for each in node.taints
    ]
    images = [{"names": [name], "sizeBytes": size} for name, size in node.images.items()]
    annotations = node.annotations | node.removal_annotations
    return omit_empty(
        metadata=omit_empty(uid=node.uid, labels=node.labels, annotations=annotations),
        spec=omit_empty(unschedulable=node.unschedulable, taints=taints),
        status=omit_empty(
            allocatable=quantities(node.allocatable),
            images=images,
            declaredFeatures=list(node.declared_features),
        ),
    )


NODE = Kind(Node, "v1", "nodes", WireNode, read_node, write_node, matters=always)
