"""Pools of devices, and the part of them that one node can use."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from berth.engine.plugins.devices.selectors import selector
from berth.model.devices import Device, DeviceId, DeviceTaintRule, NodeSelection, ResourceSlice
from berth.model.node import Node, Taint
from berth.model.quantity import signed_nanos

_MATCHES_KEPT = 8
_REPELLING = ("NoSchedule", "NoExecute")

CounterId = tuple[str, str, str]
"""The slice that has the counter, its set, and its name."""


def nanos(quantity: str) -> int:
    """For a quantity that a reader has checked."""
    return signed_nanos(quantity) or 0


def rules_for_pool(
    rules: Iterable[DeviceTaintRule], driver: str, pool: str
) -> list[DeviceTaintRule]:
    return [rule for rule in rules if rule.driver in ("", driver) and rule.pool in ("", pool)]


def repelling_taints(device: Device, pools_rules: list[DeviceTaintRule]) -> tuple[Taint, ...]:
    added = (rule.taint for rule in pools_rules if rule.device in ("", device.name))
    return tuple(t for t in (*device.taints, *added) if t and t.effect in _REPELLING)


class Offer(NamedTuple):
    """A device, with what the other objects add to it."""

    id: DeviceId
    device: Device
    nodes: NodeSelection
    taints: tuple[Taint, ...]
    """Those that a request must tolerate, including the ones from rules."""
    counters: tuple[tuple[CounterId, int], ...]
    pool: "Generation"


class SelectorError(NamedTuple):
    position: int
    """Among the class's selectors, and then the request's."""
    text: str


Selected = list[tuple[Offer, SelectorError | None]]
"""The devices that no selector rules out."""


class Part:
    """The devices of one slice that the same nodes can use."""

    def __init__(self, offers: list[Offer]) -> None:
        self.offers = offers
        self._selected: dict[tuple[str, ...], tuple[Selected, int]] = {}

    def select(self, selectors: tuple[str, ...], steps_max: int) -> tuple[Selected, int]:
        """With the steps that it takes when nothing is cached. Past `steps_max` it gives up."""
        if known := self._selected.get(selectors):
            return known
        selected: Selected = [(offer, None) for offer in self.offers]
        steps = 1
        for position, expression in enumerate(selectors):
            matching = [offer for offer, error in selected if not error]
            if not matching:
                break
            devices, driver = [offer.device for offer in matching], matching[0].id.driver
            matches, cost = selector(expression).match_all(driver, devices, steps_max - steps)
            steps += cost
            if steps > steps_max:
                return [], steps
            results = iter(matches)
            selected = [
                (
                    offer,
                    error or (SelectorError(position, match) if isinstance(match, str) else None),
                )
                for offer, error in selected
                if (match := bool(error) or next(results))
            ]
        if len(self._selected) >= _MATCHES_KEPT:
            self._selected.clear()
        known = self._selected[selectors] = (selected, steps)
        return known


class Generation:
    """One generation of a pool. It is replaced when any slice of the pool changes."""

    def __init__(self, slices: list[ResourceSlice], rules: Iterable[DeviceTaintRule]) -> None:
        self.slices = sorted(slices, key=lambda each: each.name)
        self.driver, self.name = slices[0].driver, slices[0].pool
        self.limits: dict[CounterId, int] = {
            (each.name, set_name, name): nanos(amount)
            for each in slices
            for set_name, counters in each.counters.items()
            for name, amount in counters.items()
        }
        self.counters_used: Counter[CounterId] | None = None
        """For `Devices`, which drops it when an allocation changes."""
        self._set_owners = {name: each.name for each in self.slices for name in each.counters}
        self._rules = rules_for_pool(rules, self.driver, self.name)
        self.offers = {
            each.name: [self._offer(each, d) for d in each.devices] for each in self.slices
        }
        self._parts: dict[tuple[str, tuple[int, ...] | None], Part] = {}

    def _offer(self, owner: ResourceSlice, device: Device) -> Offer:
        taints = repelling_taints(device, self._rules)
        counters = (
            ((self._owner_of(set_name, owner), set_name, name), nanos(amount))
            for set_name, amounts in device.consumes.items()
            for name, amount in amounts.items()
        )
        nodes = owner.nodes or device.nodes or NodeSelection()
        identity = DeviceId(self.driver, self.name, device.name)
        return Offer(identity, device, nodes, taints, tuple(counters), self)

    def _owner_of(self, set_name: str, own: ResourceSlice) -> str:
        """In 1.34 a counter set is in the device's own slice, and since then in another."""
        return own.name if set_name in own.counters else self._set_owners.get(set_name, "")

    def part(self, item: ResourceSlice, node: Node) -> Part:
        """The slice's devices that the node can use."""
        offers, chosen = self.offers[item.name], None
        if item.nodes is None:
            usable = (offer.nodes.matches(node.name, node.labels) for offer in offers)
            chosen = tuple(index for index, is_usable in enumerate(usable) if is_usable)
        if (item.name, chosen) not in self._parts:
            some = offers if chosen is None else [offers[index] for index in chosen]
            self._parts[item.name, chosen] = Part([o for o in some if not o.device.unsupported])
        return self._parts[item.name, chosen]

    @cached_property
    def has_binding_conditions(self) -> bool:
        return any(device.binding_conditions for each in self.slices for device in each.devices)

    @cached_property
    def fault(self) -> str | None:
        """Why the pool is invalid, by the rules of 1.35."""
        sets = (name for each in self.slices for name in each.counters)
        missing = (
            f"counter {name} of set {set_name} not found"
            for each in self.slices
            for offer in self.offers[each.name]
            for (owner, set_name, name), _ in offer.counters
            if (owner, set_name, name) not in self.limits
        )
        repeated_set = _repeated(sets)
        return (
            _duplicate_device(self.slices)
            or (repeated_set and f"duplicate counter set name {repeated_set}")
            or next(missing, None)
        )


def _repeated(names: Iterable[str]) -> str | None:
    return next((name for name, count in Counter(names).items() if count > 1), None)


def _duplicate_device(slices: Sequence[ResourceSlice]) -> str | None:
    name = _repeated(device.name for each in slices for device in each.devices)
    return name and f"duplicate device name {name}"


class PoolOnNode(NamedTuple):
    pool: Generation
    parts: tuple[Part, ...]
    incomplete: bool
    fault: str | None
    """Why it is invalid."""

    @classmethod
    def of(
        cls, pool: Generation, reaching: list[ResourceSlice], node: Node, *, whole: bool
    ) -> "PoolOnNode":
        """`whole` judges the pool on all its slices, as 1.35 does, and not on those `reaching`."""
        judged = pool.slices if whole else reaching
        return cls(
            pool,
            tuple(pool.part(each, node) for each in reaching),
            len(judged) != judged[0].slice_count,
            pool.fault if whole else _duplicate_device(reaching),
        )


Reach = tuple[PoolOnNode, ...]
"""The pools that a node can use, in the order of the search."""
