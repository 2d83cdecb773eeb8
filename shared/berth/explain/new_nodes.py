"""The node that a pool would add: a fresh copy of one of its nodes, with its DaemonSets."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from berth.engine.engine import Engine
from berth.engine.plugins.pod_topology_spread import HOSTNAME
from berth.events.types import Changed
from berth.explain.daemons import daemon_pods, daemon_templates
from berth.model.devices import NodeSelection, ResourceSlice
from berth.model.kinds import AnyObject
from berth.model.node import Node, Taint
from berth.model.pod import Pod
from berth.model.quantity import Resources
from berth.model.storage import OLD_ZONE, ZONE, CSINode
from berth.model.topology import TOPOLOGY, NodeResourceTopology, Stock
from berth.words import listed

INSTANCE_TYPE = "node.kubernetes.io/instance-type"
# Such as karpenter.sh/nodepool, eks.amazonaws.com/nodegroup and cloud.google.com/gke-nodepool.
_POOL_KEY = re.compile(r"(pool|node-?group|instance-?group)(-name)?$", re.IGNORECASE)
_CONTROL_PLANE = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")
# Such as topology.topolvm.io/node and openebs.io/nodeid.
_HOST_KEY = re.compile(r"(node|host|name|id)$", re.IGNORECASE)
# Users put taints of their own under node.kubernetes.io/ too.
_CONDITIONS = (
    *("not-ready", "unreachable", "unschedulable", "out-of-service", "network-unavailable"),
    *("memory-pressure", "disk-pressure", "pid-pressure"),
)
_STATE_TAINTS = (
    *(f"node.kubernetes.io/{each}" for each in _CONDITIONS),
    "node.cloudprovider.kubernetes.io/",
    "aws-node-termination-handler/",
    "cloud.google.com/impending-node-termination",
    "karpenter.sh/disrupt",
    "karpenter.sh/unregistered",
    "ToBeDeletedByClusterAutoscaler",
    "DeletionCandidateOfClusterAutoscaler",
)


def is_state_taint(taint: Taint) -> bool:
    """Whether it marks a node that is unhealthy, cordoned, starting or leaving, and not a pool."""
    return taint.key.startswith(_STATE_TAINTS) or taint.key.endswith("/agent-not-ready")


def pool_of(node: Node) -> str:
    """The label that names the node's pool, as key=value, or else an empty string."""
    key = _pool_key(tuple(node.labels))
    return f"{key}={node.labels[key]}" if key else ""


@lru_cache(256)
def _pool_key(keys: tuple[str, ...]) -> str | None:
    return min(filter(_POOL_KEY.search, keys), key=lambda key: (len(key), key), default=None)


def pool_text(pool: str) -> str:
    """A cloud's long key is left out."""
    key, _, name = pool.partition("=")
    return f"pool {name}" if "/" in key else pool


def zone_of(node: Node) -> str:
    return node.labels.get(ZONE) or node.labels.get(OLD_ZONE, "")


def labels_text(nodes: Iterable[Node], like: Node, pod: Pod, always: Iterable[str] = ()) -> str:
    """The labels that the pod needs of a copy of `like`, and that its pool and zone leave open."""
    terms = (pod.node_affinity.required if pod.node_affinity else None) or ()
    rules = (*pod.node_selector, *(rule for term in terms for rule in term.labels))
    own, place = like.labels, (pool_of(like), zone_of(like))
    peers = [node for node in nodes if (pool_of(node), zone_of(node)) == place]
    asked = {rule.key for rule in rules if not rule.key.endswith("instance-type")} & own.keys()
    keys = {key for key in asked if any(peer.labels.get(key) != own[key] for peer in peers)}
    keys |= {key for key in always if key in own and not key.endswith("zone")}
    labels = [f"{key}={own[key]}" for key in sorted(keys - {HOSTNAME})]
    return f", labelled {listed(labels, len(labels))}" if labels else ""


def is_control_plane(node: Node) -> bool:
    return any(key in node.labels for key in _CONTROL_PLANE)


class NodeModel(NamedTuple):
    """A node to copy, with its CSINode, topology report, ResourceSlices and static pods."""

    node: Node
    objects: tuple[AnyObject, ...]

    @classmethod
    def of(cls, engine: Engine, node: Node) -> "NodeModel":
        cluster, name = engine.cluster, node.name
        known = engine.ledger.objects
        objects = [known[kind][name] for kind in ("CSINode", TOPOLOGY) if name in known[kind]]
        slices = cluster.objects(ResourceSlice).values()
        objects += (each for each in slices if each.nodes and each.nodes.name == name)
        pods = cluster.table.pods_on[cluster.table.row_of[name]].values()
        return cls(node, (*objects, *(pod for pod in pods if _is_static(pod))))


class NodeAdder:
    """Adds nodes to an engine. To take them back, use it inside `cluster.transaction()`."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._daemons = engine, daemon_templates(engine.ledger)

    def add_like(
        self, like: Node, labels: Mapping[str, str] = {}, allocatable: Resources | None = None
    ) -> Node:
        """Adds a copy of a node of the cluster, perhaps in another zone or size."""
        name = next(n for i in count(1) if (n := f"new-node-{i}") not in self._engine.ledger.nodes)
        return self.add(NodeModel.of(self._engine, like), name, labels, allocatable)

    def add(
        self,
        model: NodeModel,
        name: str,
        labels: Mapping[str, str] = {},
        allocatable: Resources | None = None,
    ) -> Node:
        """The copy is healthy, and has only static pods and those of the DaemonSets."""
        like, apply = model.node, self._engine.apply
        node = Node(
            name,
            uid=name,
            labels=_labels(like, name, labels),
            annotations=like.annotations,
            allocatable=allocatable or like.allocatable,
            taints=tuple(taint for taint in like.taints if not is_state_taint(taint)),
            declared_features=like.declared_features,
        )
        apply(Changed(node))
        resized = {n: v for n, v in node.allocatable.items() if v != like.allocatable.get(n)}
        pods = list(daemon_pods(self._daemons, node))
        for each in model.objects:
            match each:
                case CSINode():
                    apply(Changed(replace(each, name=name)))
                case NodeResourceTopology():
                    apply(Changed(emptied_report(each, name, resized)))
                case ResourceSlice():
                    apply(Changed(_published_on(each, name)))
                case Pod():
                    pods.append(replace(each, name=f"{each.name}-{name}", uid=f"{each.uid}-{name}"))
        for pod in pods:
            apply(Changed(replace(pod, node=name, phase="Running", terminating=False)))
        return node


def _labels(like: Node, name: str, wanted: Mapping[str, str]) -> dict[str, str]:
    """Other labels repeat the host's name or the zone, as those of CSI drivers do."""
    zone = next((value for key, value in wanted.items() if key.endswith("zone")), None)
    labels = dict(like.labels)
    for key, value in like.labels.items():
        names_host = value == like.name and _HOST_KEY.search(key) and not _POOL_KEY.search(key)
        if key == HOSTNAME or names_host:
            labels[key] = name
        elif zone and key.endswith("zone") and value == zone_of(like):
            labels[key] = zone
    return labels | dict(wanted)


def _published_on(like: ResourceSlice, node: str) -> ResourceSlice:
    return replace(
        like,
        name=f"{like.name}-{node}",
        pool=f"{like.pool}-{node}",
        nodes=NodeSelection(node),
        devices=tuple(replace(device, taints=()) for device in like.devices),
    )


def _is_static(pod: Pod) -> bool:
    return pod.controller is not None and pod.controller.kind == "Node"


def emptied_report(
    report: NodeResourceTopology, name: str, resized: Resources
) -> NodeResourceTopology:
    """The zones share a resource of another size equally."""

    def stock(resource: str, old: Stock) -> Stock:
        if resource not in resized:
            return replace(old, available=old.allocatable)
        share = resized[resource] // len(report.zones)
        return Stock(share, share, share)

    zones = tuple(
        replace(zone, resources={n: stock(n, old) for n, old in zone.resources.items()})
        for zone in report.zones
    )
    return replace(report, name=name, zones=zones, fingerprint="", pod_zones=None)
