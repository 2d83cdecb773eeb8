"""The devices that drivers publish, and which claims hold them, for the node map."""

from collections import defaultdict
from datetime import datetime
from typing import cast

from msgspec import Struct

from berth.capacity.devices import current_slices
from berth.events.ledger import Ledger
from berth.model.decision import PodRef
from berth.model.devices import DeviceId, Quantities, ResourceClaim
from berth.questions.source import ClusterSource


class Holder(Struct, frozen=True):
    """A ResourceClaim that has the device, and the pods for which the claim is reserved."""

    namespace: str
    claim: str
    pods: list[PodRef]
    admin_access: bool


class NodeDevice(Struct, frozen=True):
    driver: str
    pool: str
    name: str
    capacity: Quantities
    local: bool
    """False if other nodes may be able to use it too."""
    holders: list[Holder]


class DeviceCount(Struct):
    total: int = 0
    held: int = 0


class Devices(Struct, frozen=True):
    counts: dict[str, dict[str, DeviceCount]]
    """By node, then driver: the node's local devices."""
    items: list[NodeDevice]
    """Every device that the node in question can use."""


def devices(source: ClusterSource, node: str | None, at: datetime | None) -> Devices:
    ledger = source.state_at(at).ledger
    holders, asked = _holders(ledger), ledger.nodes.get(node or "")
    counts = defaultdict[str, dict[str, DeviceCount]](lambda: defaultdict(DeviceCount))
    items = []
    for each in current_slices(ledger):
        for device in each.devices:
            nodes, key = each.nodes or device.nodes, DeviceId(each.driver, each.pool, device.name)
            if nodes and nodes.name:
                count = counts[nodes.name][each.driver]
                count.total += 1
                count.held += any(not holder.admin_access for holder in holders[key])
            if nodes and asked and nodes.matches(asked.name, asked.labels):
                items.append(NodeDevice(*key, device.capacity, bool(nodes.name), holders[key]))
    return Devices(counts, items)


def _holders(ledger: Ledger) -> defaultdict[DeviceId, list[Holder]]:
    holders = defaultdict[DeviceId, list[Holder]](list)
    for _, claim in sorted(cast(dict[str, ResourceClaim], ledger.objects["ResourceClaim"]).items()):
        users = (each for each in claim.reserved_for if each.resource == "pods")
        pods = [PodRef(claim.namespace, each.name, each.uid) for each in users]
        for held in claim.allocation.devices if claim.allocation else ():
            holders[held.id].append(Holder(claim.namespace, claim.name, pods, held.admin_access))
    return holders
