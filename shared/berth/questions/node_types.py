"""Reads the file of `berth plan add --node-types`: Node objects, with prices and limits."""

from collections.abc import Mapping, Sequence
from decimal import Decimal, InvalidOperation

from berth.capacity.node_types import PRICE_UNIT, NodeType
from berth.errors import InputError
from berth.explain.new_nodes import (
    NodeModel,
)
from berth.files.documents import Document
from berth.manifests import read_manifests
from berth.manifests.inventory import Inventory
from berth.manifests.manifest import Manifest, Notes, dig
from berth.model.devices import ResourceSlice
from berth.model.kinds import AnyObject
from berth.model.node import Node
from berth.model.quantity import CPU, MEMORY, PODS
from berth.words import listed

PRICE, LIMIT = "berth.dev/price", "berth.dev/limit"
TYPES_MAX = 200

_PRICE_MAX = 10**9
_LIMIT_DIGITS_MAX = 9


def read_types(documents: Sequence[Document]) -> tuple[list[NodeType], tuple[str, ...]]:
    """With notes. A CSINode, ResourceSlice or topology report that names a type belongs to it."""
    manifests = Inventory(documents, Notes()).of_kind("Node")
    if not manifests:
        raise InputError(f"{documents[0].where if documents else 'node types'}: there is no Node")
    if len(manifests) > TYPES_MAX:
        raise InputError(f"there are {len(manifests):,} node types, and {TYPES_MAX} is the most")
    read = read_manifests(documents)
    objects = {(item.kind, item.key): item for item in read.objects}
    types = [_read_type(manifest, objects) for manifest in manifests]
    free = [manifest for manifest, each in zip(manifests, types, strict=True) if each.price is None]
    if 0 < len(free) < len(types):
        raise InputError(f"{free[0].origin}: it has no annotation {PRICE}, and other types have")
    return types, read.notes


def _read_type(manifest: Manifest, objects: Mapping[tuple[str, str], AnyObject]) -> NodeType:
    node = objects["Node", manifest.metadata.name]
    assert isinstance(node, Node)
    with manifest.error_context():
        if node.unreadable:
            raise InputError(node.unreadable)
        if missing := [name for name in (CPU, MEMORY, PODS) if not node.allocatable.get(name)]:
            raise InputError(f"status.allocatable has no {listed(missing)}, so no pod would fit")
        for name in (PRICE, LIMIT):
            if dig(manifest.content, "metadata", "labels", name) is not None:
                raise InputError(f"metadata.labels: {name} belongs in metadata.annotations")
        given = dig(manifest.content, "metadata", "annotations") or {}
        for name in given:
            if name.startswith("berth.dev/") and name not in (PRICE, LIMIT):
                raise InputError(f"metadata.annotations: {name} is neither {PRICE} nor {LIMIT}")
        price = _price(str(given[PRICE])) if PRICE in given else None
        limit = _limit(str(given[LIMIT])) if LIMIT in given else None
    slices = (each for each in objects.values() if isinstance(each, ResourceSlice))
    own = [objects.get((kind, node.name)) for kind in ("CSINode", "NodeResourceTopology")]
    own += (each for each in slices if each.nodes and each.nodes.name == node.name)
    return NodeType(node.name, (NodeModel(node, tuple(filter(None, own))),), price, limit, True)


def _price(text: str) -> int:
    try:
        if 0 <= (price := Decimal(text)) <= _PRICE_MAX:
            return round(price * PRICE_UNIT)
    except InvalidOperation:
        pass
    expected = f"a number from 0 to {_PRICE_MAX:,}, such as 0.19"
    raise InputError(f"metadata.annotations: {PRICE}: {text!r} is not {expected}")


def _limit(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= _LIMIT_DIGITS_MAX):
        raise InputError(f"metadata.annotations: {LIMIT}: {text!r} is not a number of nodes")
    return int(text)
