"""A model of the kubelet's topology manager, on plain pod manifests.

The scheduler's NUMA filter is tested against this, so the two share no code.

    zone = Zone(cpus=8, reserved_cpus=1, memory={"memory": 2**34}, devices={"example.com/nic": 1})
    machine = Machine([zone, zone], policy="restricted", scope="pod")
    machine.would_admit(pod)     # a bool; changes nothing
    machine.admit(pod)           # Admitted(zones={0: {"cpu": 4, ...}}) or Rejected(reason, message)
    machine.release(pod)
    machine.allocatable()        # for the Node's status
    machine.topology("node-a")   # the NodeResourceTopology

Zones without `memory` stand for a kubelet whose memory manager is off, and `pins_cpus=False` for
one whose CPU manager is. Node totals are not checked: that is another part of the kubelet.

Within a set of several zones, CPUs come first from zones that are wholly free and wholly needed,
then from the zone with the fewest left, where those of an ended init container count as free.
Memory and devices come in the order of zone ids, reused ones first. Cores are not modelled.

CPUs that an init container took and no later container reused stay with the pod, as in kubelet
1.34. Its memory and devices are free again once the pod is admitted.
"""

import itertools
import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import xxhash

from berth.model.quantity import CPU
from berth_demo_nodes.pod_needs import Amounts, Manifest, Need, container_needs, is_memory, peak

POLICIES = ("none", "best-effort", "restricted", "single-numa-node")
SCOPES = ("container", "pod")
AFFINITY_ERROR = "TopologyAffinityError"
POD_ZONES = "berth.dev/pod-zones"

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


@dataclass(frozen=True)
class Rejected:
    reason: str
    message: str


_MISALIGNED = Rejected(AFFINITY_ERROR, "Resources cannot be allocated with Topology locality")
_EXHAUSTED = Rejected("UnexpectedAdmissionError", "The node has too little left to set aside")


class Machine:
    def __init__(
        self,
        zones: Sequence[Zone],
        policy: str = "single-numa-node",
        scope: str = "container",
        pins_cpus: bool = True,
    ) -> None:
        if policy not in POLICIES or scope not in SCOPES:
            raise ValueError(f"no kubelet has the policy {policy!r} with the scope {scope!r}")
        self.zones, self.policy, self.scope = tuple(zones), policy, scope
        self.pods: dict[tuple[str, str], Admitted] = {}
        """By namespace and name."""
        self._allocatable: Shares = Counter()
        for index, zone in enumerate(zones):
            cpus = {CPU: zone.cpus - zone.reserved_cpus} if pins_cpus else {}
            for name, amount in {**cpus, **zone.memory, **zone.devices}.items():
                self._allocatable[index, name] = amount
        self._offered = frozenset(name for _, name in +self._allocatable)

    def would_admit(self, pod: Manifest) -> bool:
        return isinstance(self._judge(pod), Admitted)

    def admit(self, pod: Manifest) -> Admitted | Rejected:
        """Admitting a pod again changes nothing."""
        verdict = self._judge(pod)
        if isinstance(verdict, Admitted):
            self.pods[pod_key(pod)] = verdict
        return verdict

    def release(self, pod: Manifest) -> None:
        self.pods.pop(pod_key(pod), None)

    def allocatable(self) -> dict[str, str]:
        """The zones' totals. Add `pods`, and `memory` if no zone has any."""
        totals = Counter({CPU: sum(zone.cpus - zone.reserved_cpus for zone in self.zones)})
        for zone in self.zones:
            totals.update({**zone.memory, **zone.devices})
        return {name: str(amount) for name, amount in totals.items()}

    def topology(self, node_name: str) -> Manifest:
        attributes = {"topologyManagerPolicy": self.policy, "topologyManagerScope": self.scope}
        if self.pods:
            attributes["nodeTopologyPodsFingerprint"] = _fingerprint(self.pods)
        free = self._free()
        return {
            "apiVersion": "topology.node.k8s.io/v1alpha2",
            "kind": "NodeResourceTopology",
            "metadata": {"name": node_name, "annotations": {POD_ZONES: self._pod_zones()}},
            "attributes": [{"name": name, "value": value} for name, value in attributes.items()],
            "zones": [self._zone_report(index, free) for index in range(len(self.zones))],
        }

    def _judge(self, pod: Manifest) -> Admitted | Rejected:
        if known := self.pods.get(pod_key(pod)):
            return known
        needs = container_needs(pod, self._offered)
        taken = {zones for each in self.pods.values() for zones in each.memory_sets}
        trial = _Trial(self.zones, self._free(), taken)
        for need in needs:
            if not need.amounts:
                continue
            if self.scope == "container":
                trial.chosen = self._choose(trial, need.amounts)
            elif not trial.chosen:
                trial.chosen = self._choose(trial, peak(needs))
            if not trial.chosen:
                return _MISALIGNED
            if not trial.allocate(need):
                return _EXHAUSTED
        return trial.outcome()

    def _choose(self, trial: "_Trial", amounts: Amounts) -> ZoneSet:
        """The zones to allocate from, or none if the policy rejects."""
        fitting = [zones for zones in self._zone_sets() if trial.fits(zones, amounts)]
        if self.policy in ("none", "best-effort"):
            return fitting[0] if fitting else tuple(range(len(self.zones)))
        widths = {self._width(kind) for kind in _by_manager(amounts)}
        if len(widths) > 1 or (self.policy == "single-numa-node" and widths != {1}):
            return ()
        return next((zones for zones in fitting if len(zones) in widths), ())

    def _width(self, amounts: Amounts) -> int:
        """The fewest zones that would hold this on an empty node."""
        roomy = (
            len(zones)
            for zones in self._zone_sets()
            if all(sum(self._capacity(z, name) for z in zones) >= n for name, n in amounts.items())
        )
        return next(roomy, len(self.zones))

    def _zone_sets(self) -> list[ZoneSet]:
        """Narrowest first, then by bitmask."""
        ids = range(len(self.zones))
        sets = (zones for size in ids for zones in itertools.combinations(ids, size + 1))
        return sorted(sets, key=lambda zones: (len(zones), sum(1 << zone for zone in zones)))

    def _capacity(self, zone: int, resource: str) -> int:
        return self.zones[zone].cpus if resource == CPU else self._allocatable[zone, resource]

    def _free(self) -> Shares:
        free = self._allocatable.copy()
        for pod in self.pods.values():
            for zone, amounts in pod.zones.items():
                free.subtract({(zone, name): amount for name, amount in amounts.items()})
        return free

    def _zone_report(self, zone: int, free: Shares) -> Manifest:
        names = sorted(name for index, name in +self._allocatable if index == zone)
        return {
            "name": f"node-{zone}",
            "type": "Node",
            "costs": [
                {"name": f"node-{other}", "value": 10 if other == zone else 21}
                for other in range(len(self.zones))
            ],
            "resources": [
                {
                    "name": name,
                    "capacity": str(self._capacity(zone, name)),
                    "allocatable": str(self._allocatable[zone, name]),
                    "available": str(free[zone, name]),
                }
                for name in names or [CPU]
            ],
        }

    def _pod_zones(self) -> str:
        holdings = {
            "/".join(key): {
                f"node-{zone}": {name: str(amount) for name, amount in amounts.items()}
                for zone, amounts in pod.zones.items()
            }
            for key, pod in self.pods.items()
        }
        return json.dumps(holdings, separators=(",", ":"), sort_keys=True)


@dataclass
class _Trial:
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


def pod_key(pod: Manifest) -> tuple[str, str]:
    return pod["metadata"].get("namespace") or "default", pod["metadata"]["name"]


def _drain(pool: Shares, order: Iterable[int], resource: str, amount: int) -> Shares:
    taken: Shares = Counter()
    for zone in order:
        taken[zone, resource] = min(pool[zone, resource], amount - taken.total())
    pool.subtract(taken)
    return +taken


def _by_manager(amounts: Amounts) -> list[Amounts]:
    """Memory and hugepages get one width together; CPUs and each kind of device get their own."""
    memory = {name: amount for name, amount in amounts.items() if is_memory(name)}
    others = [{name: amount} for name, amount in amounts.items() if name not in memory]
    return [*others, memory] if memory else others


def _fingerprint(pods: Iterable[tuple[str, str]]) -> str:
    hashes = sorted(
        xxhash.xxh64_intdigest(name.encode(), seed=xxhash.xxh64_intdigest(namespace.encode()))
        for namespace, name in pods
    )
    return "pfp0v001" + xxhash.xxh64_hexdigest(b"".join(h.to_bytes(8, "little") for h in hashes))
