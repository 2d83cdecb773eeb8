"""Counts the devices that ResourceSlices publish, so that they can be added up like a resource."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple, cast

from berth.engine.plugins.devices.pools import repelling_taints, rules_for_pool
from berth.events.ledger import Ledger
from berth.model.devices import Allocation, DeviceId, DeviceTaintRule, ResourceClaim, ResourceSlice
from berth.words import counted


class DeviceCounts(NamedTuple):
    """Each count is by driver."""

    on_node: dict[str, Counter[str]]
    held_on_node: dict[str, Counter[str]]
    tainted_on_node: dict[str, Counter[str]]
    """Those that no claim holds, and that only a request with a toleration could get."""
    of_pod: dict[str, Counter[str]]
    """By UID."""
    notes: list[str]


def current_slices(ledger: Ledger) -> Iterator[ResourceSlice]:
    slices = cast(dict[str, ResourceSlice], ledger.objects["ResourceSlice"]).values()
    ordered = sorted(slices, key=lambda each: (each.driver, each.pool, each.generation, each.name))
    newest = {(each.driver, each.pool): each.generation for each in ordered}
    return (each for each in ordered if each.generation == newest[each.driver, each.pool])


def held_devices(allocation: Allocation | None) -> list[DeviceId]:
    """Admin access holds nothing."""
    return [each.id for each in allocation.devices if not each.admin_access] if allocation else []


def count_devices(ledger: Ledger) -> DeviceCounts:
    of_pod = defaultdict[str, set[DeviceId]](set)
    held = set[DeviceId]()
    for claim in cast(dict[str, ResourceClaim], ledger.objects["ResourceClaim"]).values():
        held.update(devices := held_devices(claim.allocation))
        for user in claim.reserved_for:
            of_pod[user.uid].update(devices)
    for uid, decision in ledger.standing.items():
        for choice in decision.devices:
            held.update(devices := held_devices(choice.allocation))
            of_pod[uid].update(devices)
    on_node, held_on_node, tainted = (defaultdict[str, Counter[str]](Counter) for _ in range(3))
    rules = cast(dict[str, DeviceTaintRule], ledger.objects["DeviceTaintRule"]).values()
    shared, divisible = Counter[str](), set[str]()
    for each in current_slices(ledger):
        pools_rules = rules_for_pool(rules, each.driver, each.pool)
        for device in each.devices:
            if (nodes := each.nodes or device.nodes) and nodes.name:
                on_node[nodes.name][each.driver] += 1
                is_held = DeviceId(each.driver, each.pool, device.name) in held
                held_on_node[nodes.name][each.driver] += is_held
                if not is_held and repelling_taints(device, pools_rules):
                    tainted[nodes.name][each.driver] += 1
            else:
                shared[each.driver] += 1
            if device.shareable or device.consumes:
                divisible.add(each.driver)
    notes = [
        f"{driver} has devices that several nodes can use ({count:,}), which are in no group"
        for driver, count in sorted(shared.items())
    ]
    notes += (
        f"{driver} has shared or partitioned devices; each counts as one, and as taken if any "
        "claim holds it"
        for driver in sorted(divisible)
    )
    if count := sum(counts.total() for counts in tainted.values()):
        notes.append(f"not counted as free: {counted(count, 'unclaimed device')} with a taint")
    by_pod = {uid: Counter(each.driver for each in devices) for uid, devices in of_pod.items()}
    return DeviceCounts(on_node, held_on_node, tainted, by_pod, notes)
