"""Measures one side of a backtest from the objects that come and go."""

from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from math import ceil

from msgspec.structs import asdict

from berth.capacity.devices import held_devices
from berth.capacity.groups import in_usual_order, is_device
from berth.events.types import Changed, Event, Removed
from berth.history.backtest.answer import Figures, Levels
from berth.model.devices import DeviceId, ResourceClaim, ResourceSlice
from berth.model.eviction import is_node_agent
from berth.model.node import Node
from berth.model.pod import Pod
from berth.model.quantity import CPU, MEMORY, Resources

SECOND = 10**6
"""Times are whole microseconds, so that two sides which do the same agree exactly."""
PERIODS = 200

_EPOCH, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
_Gauge = tuple[str, str]
_WAITING, _NODES, _IN_USE = ("waiting", ""), ("nodes", ""), ("in use", "")


def ticks(time: datetime) -> int:
    return (time - _EPOCH) // _MICROSECOND


def moment(time: int) -> datetime:
    return _EPOCH + time * _MICROSECOND


class _NodeTally:
    """A pod may be on a node that is not known, or no longer is. Such a node counts for nothing."""

    def __init__(self) -> None:
        self.node: Node | None = None
        self.workload = 0
        self.offered: defaultdict[str, int] = defaultdict(int)
        self.requested: defaultdict[str, int] = defaultdict(int)


class Tally:
    def __init__(self, since: int, until: int) -> None:
        self.edges = [since + (until - since) * step // PERIODS for step in range(PERIODS + 1)]
        self.preemptions = 0
        self._time = since
        self._gauges: defaultdict[_Gauge, int] = defaultdict(int)
        self._areas: list[defaultdict[_Gauge, int]] = [defaultdict(int)]
        """For each period so far, every gauge's integral over time."""
        self._nodes = defaultdict[str, _NodeTally](_NodeTally)
        self._placed: dict[str, Pod] = {}
        self._waiting_since: dict[str, int] = {}
        self._waits: list[int] = []
        self._given_up = self._peak = 0
        self._slices: dict[str, ResourceSlice] = {}
        self._claims: dict[str, list[DeviceId]] = {}
        self._holders, self._listings = Counter[DeviceId](), Counter[tuple[DeviceId, str]]()
        self._node_of: dict[DeviceId, str] = {}

    def advance(self, time: int) -> None:
        while self._time < min(time, self.edges[-1]):
            if self._time >= self.edges[len(self._areas)]:
                self._areas.append(defaultdict(int))
                continue
            end, area = min(time, self.edges[len(self._areas)]), self._areas[-1]
            for gauge, value in self._gauges.items():
                area[gauge] += value * (end - self._time)
            self._time, self._peak = end, max(self._peak, self._gauges.get(_IN_USE, 0))

    def follow(self, event: Event) -> None:
        if isinstance(event, Changed):
            kind, key, new = event.object.kind, event.object.key, event.object
        elif isinstance(event, Removed):
            kind, key, new = event.kind, event.key, None
        else:
            return
        if kind == "Pod":
            self._pod(key, new if isinstance(new, Pod) and not new.finished else None)
        elif kind == "Node":
            self._node(key, new if isinstance(new, Node) else None)
        elif kind == "ResourceSlice":
            self._slice(key, new if isinstance(new, ResourceSlice) else None)
        elif kind == "ResourceClaim":
            self._claim(key, held_devices(new.allocation) if isinstance(new, ResourceClaim) else [])

    def _pod(self, uid: str, pod: Pod | None) -> None:
        old = self._placed.get(uid)
        if old and pod and (old.node, old.requests) == (pod.node, pod.requests):
            return
        if old:
            self._count_pod(self._placed.pop(uid), -1)
        if pod and pod.node:
            self._placed[uid] = pod
            self._count_pod(pod, 1)
        if pod and pod.awaits_node:
            self._waiting_since.setdefault(uid, self._time)
        elif (since := self._waiting_since.pop(uid, None)) is not None:
            if pod and pod.node:
                self._waits.append(self._time - since)
            else:
                self._given_up += 1
        self._gauges[_WAITING] = len(self._waiting_since)

    def _count_pod(self, pod: Pod, sign: int) -> None:
        tally = self._nodes[pod.node or ""]
        is_workload = not is_node_agent(pod)
        if is_workload and tally.workload == (sign < 0):
            self._count_in_use(tally, sign)
        tally.workload += sign * is_workload
        self._request(tally, pod.requests, sign)

    def _request(self, tally: _NodeTally, amounts: Resources, sign: int) -> None:
        for name, amount in amounts.items():
            tally.requested[name] += sign * amount
            if tally.node and tally.offered.get(name):
                self._gauges["requested", name] += sign * amount
                if tally.workload:
                    self._gauges["requested in use", name] += sign * amount

    def _count_node(self, tally: _NodeTally, sign: int) -> None:
        self._count(tally, sign, _NODES, "allocatable", "requested")
        if tally.workload:
            self._count_in_use(tally, sign)

    def _count_in_use(self, tally: _NodeTally, sign: int) -> None:
        self._count(tally, sign, _IN_USE, "allocatable in use", "requested in use")

    def _count(self, tally: _NodeTally, sign: int, nodes: _Gauge, whole: str, part: str) -> None:
        if tally.node:
            self._gauges[nodes] += sign
            for name, offered in tally.offered.items():
                if offered:
                    self._gauges[whole, name] += sign * offered
                    self._gauges[part, name] += sign * tally.requested[name]

    def _node(self, name: str, node: Node | None) -> None:
        tally = self._nodes[name]
        self._count_node(tally, -1)
        for each, sign in ((tally.node, -1), (node, 1)):
            for resource, amount in each.allocatable.items() if each else ():
                if resource in (CPU, MEMORY) or is_device(resource):
                    tally.offered[resource] += sign * amount
        tally.node = node
        self._count_node(tally, 1)

    def _slice(self, key: str, new: ResourceSlice | None) -> None:
        for each, sign in ((self._slices.pop(key, None), -1), (new, 1)):
            for device in each.devices if each else ():
                assert each is not None
                if (nodes := each.nodes or device.nodes) and nodes.name:
                    self._list(DeviceId(each.driver, each.pool, device.name), nodes.name, sign)
        if new:
            self._slices[key] = new

    def _list(self, device: DeviceId, node: str, sign: int) -> None:
        """While a driver replaces its slices, two of them may list a device."""
        self._listings[device, node] += sign
        if self._listings[device, node] == (sign > 0):
            tally = self._nodes[node]
            self._count_node(tally, -1)
            tally.offered[device.driver] += sign
            tally.requested[device.driver] += sign * bool(self._holders[device])
            self._count_node(tally, 1)
            self._node_of[device] = node if sign > 0 else ""

    def _claim(self, key: str, devices: list[DeviceId]) -> None:
        for held, sign in ((self._claims.pop(key, []), -1), (devices, 1)):
            for device in held:
                self._holders[device] += sign
                if self._holders[device] == (sign > 0) and (node := self._node_of.get(device)):
                    self._request(self._nodes[node], {device.driver: 1}, sign)
        if devices:
            self._claims[key] = devices

    def requested_devices(self) -> set[str]:
        gauges = (gauge for area in self._areas for gauge, value in area.items() if value)
        return {name for what, name in gauges if what == "requested"}

    def periods(self, devices: set[str]) -> list[Levels]:
        lengths = (later - earlier for earlier, later in pairwise(self.edges))
        return [_levels(*each, devices) for each in zip(self._areas, lengths, strict=False)]

    def figures(self, devices: set[str]) -> Figures:
        total = defaultdict[_Gauge, int](int)
        for area in self._areas:
            for gauge, value in area.items():
                total[gauge] += value
        waits, never = sorted(self._waits), self._given_up + len(self._waiting_since)

        def percentile(percent: int) -> float | None:
            return round(waits[ceil(len(waits) * percent / 100) - 1] / SECOND, 3) if waits else None

        return Figures(
            **asdict(_levels(total, self.edges[-1] - self.edges[0], devices)),
            pods=len(waits) + never,
            never_placed=never,
            wait_p50_seconds=percentile(50),
            wait_p95_seconds=percentile(95),
            preemptions=self.preemptions,
            peak_nodes_in_use=self._peak,
        )


def _levels(area: defaultdict[_Gauge, int], length: int, devices: set[str]) -> Levels:
    def shares(where: str) -> dict[str, float]:
        return {
            name: round(100 * area["requested" + where, name] / whole, 2)
            for name in in_usual_order([CPU, MEMORY, *devices])
            if (whole := area["allocatable" + where, name])
        }

    waiting, nodes, in_use = (
        round(area[g] / max(length, 1), 3) for g in (_WAITING, _NODES, _IN_USE)
    )
    return Levels(waiting, nodes, in_use, shares(""), shares(" in use"))
