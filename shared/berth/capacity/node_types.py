"""The kinds of node that a plan may add: those of a file, or else the cluster's own pools."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from statistics import mode
from typing import NamedTuple

from msgspec.structs import replace

from berth.capacity.groups import group_of, is_closed, is_device
from berth.engine.engine import Engine
from berth.engine.plugins.pod_topology_spread import HOSTNAME
from berth.explain.new_nodes import (
    INSTANCE_TYPE,
    NodeModel,
    is_control_plane,
    is_state_taint,
    zone_of,
)
from berth.model.devices import ResourceSlice
from berth.model.node import Node
from berth.model.quantity import CPU, MEMORY, PODS
from berth.words import amount

PRICE_UNIT = 10**6
"""Prices are added up in millionths, so that equal sums compare equal."""

_PLACES_MAX = 100
_NO_HOST = "no host"
# Every kubelet sets these, so a hand-written type should not need to.
_KUBELET_LABELS = ("kubernetes.io/os", "kubernetes.io/arch", "topology.kubernetes.io/region")


class NodeType(NamedTuple):
    name: str
    models: tuple[NodeModel, ...]
    """One for each place where such a node can be, such as a zone."""
    price: int | None = None
    limit: int | None = None
    from_file: bool = False


def in_cluster(
    types: Iterable[NodeType], nodes: Collection[Node], keys: Collection[str]
) -> list[NodeType]:
    """A type can be wherever the cluster has a node, unless its own labels say otherwise.

    A place is a zone, with the values of the topology `keys` that pods' rules name, such as a rack.
    """
    values = {k: sorted(n.labels[k] for n in nodes if k in n.labels) for k in _KUBELET_LABELS}
    common = {key: mode(each) for key, each in values.items() if each}
    places = [dict(each) for each in sorted({_place(node, keys) for node in nodes} - {()})]
    found = []
    for each in types:
        [model] = each.models
        node = model.node
        # A copy renames the labels that repeat a real node's name, which a type's name is not.
        if node.labels.get(HOSTNAME) != node.name:
            node = replace(node, name=_NO_HOST, labels=node.labels | {HOSTNAME: _NO_HOST})
        agreeing = [p for p in places if all(node.labels.get(k, v) == v for k, v in p.items())]
        labelled = (common | place | node.labels for place in agreeing[:_PLACES_MAX] or [{}])
        models = (model._replace(node=replace(node, labels=labels)) for labels in labelled)
        found.append(each._replace(models=tuple(models)))
    return found


def _place(node: Node, keys: Collection[str]) -> tuple[tuple[str, str], ...]:
    """CSI drivers repeat the zone under keys of their own, by which volumes select nodes."""
    zone, labels = zone_of(node), sorted(node.labels.items())
    return tuple((k, v) for k, v in labels if k in keys or (v == zone and k.endswith("zone")))


def pool_types(engine: Engine, keys: Collection[str]) -> list[NodeType]:
    """A type for each size in each pool. `keys` are the labels that tell its places apart."""
    drivers = defaultdict[str, Counter[str]](Counter)
    for each in engine.cluster.objects(ResourceSlice).values():
        if each.nodes and each.nodes.name:
            drivers[each.nodes.name][each.driver] += len(each.devices)
    kinds: dict[tuple[str, str, str], dict[tuple[str, ...], Node]] = {}
    # Machines of one type differ by a little memory. The smallest is the one to count on.
    for node in sorted(engine.ledger.nodes.values(), key=_fitness_as_model):
        if not (node.unreadable or is_control_plane(node) or not node.allocatable.get(PODS)):
            taints = sorted(map(repr, (t for t in node.taints if not is_state_taint(t))))
            place = (zone_of(node), *taints, *(repr(node.labels.get(key)) for key in sorted(keys)))
            kind = group_of(node)[0], node.labels.get(INSTANCE_TYPE, ""), _size(node, drivers)
            kinds.setdefault(kind, {}).setdefault(place, node)
    pools, machines = Counter(kind[0] for kind in kinds), Counter(kind[:2] for kind in kinds)
    types = []
    for (pool, machine, size), places in sorted(kinds.items()):
        parts = [pool, machine * (pools[pool] > 1)]
        parts.append(size * (machines[pool, machine] > 1 or not any(parts)))
        models = (NodeModel.of(engine, places[each]) for each in sorted(places)[:_PLACES_MAX])
        types.append(NodeType("/".join(dict.fromkeys(filter(None, parts))), tuple(models)))
    return types


def _fitness_as_model(node: Node) -> tuple[bool, int, str]:
    return is_closed(node), node.allocatable.get(MEMORY, 0), node.name


def _size(node: Node, drivers: Mapping[str, Counter[str]]) -> str:
    """Such as 8cpu-31Gi-2gpu."""
    offered = {**node.allocatable, **drivers.get(node.name, {})}
    devices = (
        f"{n}{name.rpartition('/')[2]}"
        for name, n in sorted(offered.items())
        if n and is_device(name)
    )
    memory = f"{round(offered.get(MEMORY, 0) / 2**30)}Gi"
    return "-".join((f"{amount(CPU, offered.get(CPU, 0))}cpu", memory, *devices))
