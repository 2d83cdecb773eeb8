"""Sets CPUs, memory and devices aside for one pod, in the zones chosen for it.

Within a set of several zones, CPUs come first from zones that are wholly free and wholly needed,
then from the zone with the fewest left, where those of an ended init container count as free.
Memory and devices come in the order of zone ids, reused ones first. Cores are not modelled.

CPUs that an init container took and no later container reused stay with the pod, as in kubelet
1.34. Its memory and devices are free again once the pod is admitted.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from berth.model.quantity import CPU
from berth_demo_nodes.pod_needs import Amounts, Need, is_memory

ZoneSet = tuple[int, ...]
Shares = Counter[tuple[int, str]]
"""Amounts by zone id and resource."""


@dataclass(frozen=True)
class Zone:
    cpus: int
    """Reserved ones included."""
    reserved_cpus: int = 0
    memory: Mapping[str, int] = field(default_factory=dict)
    """Allocatable bytes of `memory` and of each `hugepages-*`."""
    devices: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Admitted:
    zones: dict[int, Amounts]
    """What the pod holds in each zone. Empty if nothing of it is aligned."""
    memory_sets: frozenset[ZoneSet] = frozenset()


@dataclass
class Trial:
    """One pod's allocation so far, on a copy of the machine's books."""

    zones: Sequence[Zone]
    free: Shares
    memory_sets: set[ZoneSet]
    chosen: ZoneSet = ()
    held: Shares = field(default_factory=Counter)
    held_memory_sets: set[ZoneSet] = field(default_factory=set)
    reusable: Shares = field(default_factory=Counter)
    """Left by init containers."""

    def fits(self, zones: ZoneSet, amounts: Amounts) -> bool:
        return all(
            self._may_serve(zones, name) and self._room(zones, name) >= amount
            for name, amount in amounts.items()
        )

    def allocate(self, need: Need) -> bool:
        for name, amount in need.amounts.items():
            if self._room(self.chosen, name) < amount:
                return False
            shares = (
                self._take_cpus(amount) if name == CPU else self._take(self.chosen, name, amount)
            )
            (self.reusable if need.passing else self.held).update(shares)
            if is_memory(name):
                self.memory_sets.add(self.chosen)
                self.held_memory_sets.update(() if need.passing else [self.chosen])
        return True

    def outcome(self) -> Admitted:
        zones: dict[int, Amounts] = {}
        kept = Counter({share: n for share, n in self.reusable.items() if share[1] == CPU})
        for (zone, name), amount in sorted((self.held + kept).items()):
            zones.setdefault(zone, {})[name] = amount
        return Admitted(zones, frozenset(self.held_memory_sets))

    def _may_serve(self, zones: ZoneSet, resource: str) -> bool:
        if is_memory(resource):
            # A zone serves memory alone or as a member of one set, never both.
            return all(used == zones or not set(used) & set(zones) for used in self.memory_sets)
        return all(zone in zones for zone, name in +self.reusable if name == resource)

    def _room(self, zones: ZoneSet, resource: str) -> int:
        return sum(self.free[zone, resource] + self.reusable[zone, resource] for zone in zones)

    def _take(self, zones: ZoneSet, resource: str, amount: int) -> Shares:
        reused = _drain(self.reusable, zones, resource, amount)
        return reused + _drain(self.free, zones, resource, amount - reused.total())

    def _take_cpus(self, amount: int) -> Shares:
        shares: Shares = Counter()
        for zone in self._cpu_order(amount):
            shares += self._take((zone,), CPU, amount - shares.total())
        return shares

    def _cpu_order(self, amount: int) -> list[int]:
        fullest_first = sorted(self.chosen, key=lambda zone: self._room((zone,), CPU))
        whole = []
        for zone in fullest_first:
            if self._room((zone,), CPU) == self.zones[zone].cpus <= amount:
                whole.append(zone)
                amount -= self.zones[zone].cpus
        return whole + [zone for zone in fullest_first if zone not in whole]


def _drain(pool: Shares, order: Iterable[int], resource: str, amount: int) -> Shares:
    taken: Shares = Counter()
    for zone in order:
        taken[zone, resource] = min(pool[zone, resource], amount - taken.total())
    pool.subtract(taken)
    return +taken
