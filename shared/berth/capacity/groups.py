"""`berth capacity`: what each group of nodes has, what is taken, and what is stranded.

It is arithmetic on the ledger, and builds no engine, which takes longer than the whole answer.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np

from berth.capacity.answer import Capacity, NodeGroup, ResourceUse, Room, Stranded, Totals
from berth.capacity.devices import DeviceCounts, count_devices
from berth.engine.plugins.load.args import LoadAwareArgs
from berth.errors import InputError
from berth.events.ledger import Ledger
from berth.explain.new_nodes import INSTANCE_TYPE, is_state_taint, pool_of
from berth.model.config import Config
from berth.model.eviction import is_node_agent
from berth.model.node import Node
from berth.model.pod import Pod
from berth.model.quantity import CPU, EPHEMERAL_STORAGE, MEMORY, PODS, Resources
from berth.model.usage import NodeMetric
from berth.words import amount, counted, is_bytes, listed, nearest

# What kube-scheduler's scores assume of a container that requests nothing.
_SMALL_POD = {CPU: 100, MEMORY: 200 * 2**20, PODS: 1}
_FIRST = (CPU, MEMORY)
_LAST = (EPHEMERAL_STORAGE, PODS)


class _NodeUse(NamedTuple):
    name: str
    allocatable: Resources
    requested: Resources
    free: Resources
    """Empty if the node is closed."""
    used: Resources
    workload: list[Resources]
    """The requests of its pods, other than those of DaemonSets and static pods."""


def is_closed(node: Node) -> bool:
    leaving = any(is_state_taint(t) and t.effect != "PreferNoSchedule" for t in node.taints)
    return node.unschedulable or bool(node.unreadable) or leaving


def is_device(resource: str) -> bool:
    """An extended resource, or a driver's name."""
    builtin = resource in (CPU, PODS) or is_bytes(resource) or "kubernetes.io/" in resource
    return not (builtin or resource.startswith("attachable-volumes-"))


def in_usual_order(resources: Iterable[str]) -> list[str]:
    return sorted(set(resources), key=lambda name: (name not in _FIRST, name in _LAST, name))


def usage_lifetime_seconds(config: Config | None) -> int:
    """How long a usage report counts, by the first profile."""
    args = config.profiles[0].args if config and config.profiles else {}
    given = args.get("LoadAwareScheduling", {}).get("nodeMetricExpirationSeconds")
    return int(given or LoadAwareArgs().node_metric_expiration_seconds)


def check_label(nodes: Iterable[Node], label: str) -> None:
    keys = {key for node in nodes for key in node.labels}
    if label not in keys:
        hint = f"; the nearest: {', '.join(near)}" if (near := nearest(label, keys)) else ""
        raise InputError(f"by: no node has the label {label!r}{hint}")


def group_of(node: Node, by: str | None = None) -> tuple[str, str]:
    """The group's name and its label. By default it is the pool, or else the instance type."""
    label = by or pool_of(node).partition("=")[0] or INSTANCE_TYPE
    return (node.labels[label], label) if label in node.labels else ("", "")


def capacity(
    ledger: Ledger, now: datetime, by: str | None = None, usage_seconds: int | None = None
) -> Capacity:
    devices = count_devices(ledger)
    oldest = now - timedelta(seconds=usage_seconds or usage_lifetime_seconds(ledger.config))
    pods_on = defaultdict[str, list[Pod]](list)
    for pod in ledger.pods.values():
        if not pod.finished:
            pods_on[pod.node or ledger.reserved_node(pod.uid) or ""].append(pod)
    waiting = pods_on.pop("", [])
    nominees = defaultdict[str, list[Pod]](list)
    for uid, name in ledger.nominations.items():
        nominees[name].append(ledger.pods[uid])
    grouped = defaultdict[tuple[str, str], list[_NodeUse]](list)
    for name, node in sorted(ledger.nodes.items()):
        report = ledger.objects["NodeMetric"].get(name)
        is_current = isinstance(report, NodeMetric) and report.time and report.time > oldest
        used = report.usage if isinstance(report, NodeMetric) and is_current else None
        use = _node_use(node, pods_on[name], nominees.get(name, ()), used or {}, devices)
        grouped[group_of(node, by)].append(use)
    everywhere = [each for uses in grouped.values() for use in uses for each in use.workload]
    typical = _TypicalPods(everywhere + [pod.requests for pod in waiting])
    groups = tuple(_group(*key, grouped[key], typical) for key in sorted(grouped))
    notes = (*devices.notes, *_notes(ledger, waiting))
    return Capacity(answer=_answer(groups), as_of=now, groups=groups, notes=notes)


def _node_use(
    node: Node, pods: list[Pod], nominees: Sequence[Pod], used: Resources, devices: DeviceCounts
) -> _NodeUse:
    allocatable = {name: value for name, value in node.allocatable.items() if value}
    requested = {name: sum([p.requests.get(name, 0) for p in pods]) for name in allocatable}
    requested[PODS] = len(pods)
    allocatable.update(devices.on_node.get(node.name, ()))
    requested.update(devices.held_on_node.get(node.name, ()))
    free, tainted = {}, devices.tainted_on_node.get(node.name, Counter())
    if not (is_closed(node) or any(pod.unreadable for pod in pods)):
        for name, value in allocatable.items():
            held = len(nominees) if name == PODS else sum(p.requests.get(name, 0) for p in nominees)
            free[name] = max(value - requested[name] - held - tainted[name], 0)
        free.setdefault(PODS, 0)
    workload = [
        pod.requests | claimed if (claimed := devices.of_pod.get(pod.uid)) else pod.requests
        for pod in pods
        if not is_node_agent(pod)
    ]
    return _NodeUse(node.name, allocatable, requested, free, used, workload)


class _TypicalPods:
    """For each resource, the median requests of the pods that request it."""

    def __init__(self, requests: list[Resources], fallback: "_TypicalPods | None" = None) -> None:
        self._requests, self._fallback = requests, fallback
        self._columns: dict[str, np.typing.NDArray[np.float64]] = {}
        self._medians: dict[tuple[str, str], int] = {}

    def request(self, requesting: str, other: str) -> int:
        if other == PODS:
            return 1
        if (requesting, other) not in self._medians:
            among = self._column(requesting) > 0
            if count := int(np.count_nonzero(among)):
                middle = (count - 1) // 2
                median = int(np.partition(self._column(other)[among], middle)[middle])
            elif self._fallback:
                median = self._fallback.request(requesting, other)
            else:
                median = _SMALL_POD.get(other, int(other == requesting))
            self._medians[requesting, other] = median
        return self._medians[requesting, other]

    def _column(self, name: str) -> np.typing.NDArray[np.float64]:
        if name not in self._columns:
            self._columns[name] = np.array([each.get(name, 0) for each in self._requests], float)
        return self._columns[name]


def _group(group: str, label: str, nodes: list[_NodeUse], of_cluster: _TypicalPods) -> NodeGroup:
    typical = _TypicalPods([each for node in nodes for each in node.workload], of_cluster)
    names = in_usual_order(name for node in nodes for name in node.allocatable)
    # Every pod needs a slot, and nearly every pod needs cpu and memory.
    roomy = [node for node in nodes if all(node.free.get(name) for name in (*_FIRST, PODS))]
    resources = {}
    for name in names:
        measured = [node for node in nodes if name in node.used]
        resources[name] = ResourceUse(
            allocatable=sum(node.allocatable.get(name, 0) for node in nodes),
            requested=sum(node.requested.get(name, 0) for node in nodes),
            free=sum(node.free.get(name, 0) for node in nodes),
            used=sum(node.used[name] for node in measured) if measured else None,
            measured=sum(node.allocatable.get(name, 0) for node in measured),
            largest_pod=_largest_pod(roomy, name) if name != PODS else None,
            stranded=_stranded(nodes, name, names, typical),
        )
    return NodeGroup(
        group=group,
        label=label,
        nodes=len(nodes),
        closed_nodes=sum(not node.free for node in nodes),
        measured_nodes=sum(bool(node.used) for node in nodes),
        resources=resources,
    )


def _largest_pod(nodes: list[_NodeUse], resource: str) -> Room | None:
    def size(node: _NodeUse) -> tuple[int, int, int]:
        return node.free.get(resource, 0), node.free[CPU], node.free[MEMORY]

    best = max(nodes, key=size, default=None)
    if best is None or not best.free.get(resource):
        return None
    return Room(best.name, {name: best.free[name] for name in best.free if name != PODS})


def _stranded(
    nodes: list[_NodeUse], resource: str, names: list[str], typical: _TypicalPods
) -> tuple[Stranded, ...]:
    """A node that is short of this resource too is full, and strands none of it."""
    if resource not in _FIRST and not is_device(resource):
        return ()
    needs = {name: need for name in names if (need := typical.request(resource, name))}
    least = needs.pop(resource, 1)
    least = 1 if is_device(resource) else least
    amounts = defaultdict[str, list[int]](list)
    for node in nodes:
        if (free := node.free.get(resource, 0)) >= least:
            short = [
                (node.free[name] / need, name)
                for name, need in needs.items()
                if node.allocatable.get(name, 0) >= need > node.free[name]
            ]
            if short:
                amounts[min(short)[1]].append(free)
    found = (Stranded(by, sum(each), len(each), needs[by]) for by, each in amounts.items())
    return tuple(sorted(found, key=lambda each: (-each.amount, each.by)))


def totals(groups: Sequence[NodeGroup]) -> dict[str, Totals]:
    found = {}
    for name in in_usual_order(name for group in groups for name in group.resources):
        uses = [group.resources[name] for group in groups if name in group.resources]
        used = [use.used for use in uses if use.used is not None]
        found[name] = Totals(
            sum(use.allocatable for use in uses),
            sum(use.requested for use in uses),
            sum(used) if used else None,
            sum(each.amount for use in uses for each in use.stranded),
            max((use.largest_pod.free[name] for use in uses if use.largest_pod), default=0),
        )
    return found


def _answer(groups: Sequence[NodeGroup]) -> str:
    if not groups:
        return "The cluster has no nodes."
    every = totals(groups)
    shares = [
        f"{each.requested / each.allocatable:.0%} of {name}"
        for name, each in every.items()
        if name in _FIRST or (is_device(name) and each.requested)
    ]
    nodes = counted(sum(group.nodes for group in groups), "node")
    answer = f"On {nodes}, pods request {listed(shares, 5) or 'nothing'}."
    stranded = [f"{amount(n, each.stranded)} {n}" for n, each in every.items() if each.stranded]
    return f"{answer} Stranded: {listed(stranded, 5)}." if stranded else answer


def _notes(ledger: Ledger, waiting: list[Pod]) -> Iterator[str]:
    if count := sum(pod.awaits_node for pod in waiting):
        yield f"not counted: {counted(count, 'waiting pod')}"
    aligning = ("restricted", "single-numa-node")
    if count := sum(report.policy in aligning for report in ledger.topologies.values()):
        where = counted(count, "node")
        yield f"on {where}, NUMA zones may admit less than the largest pod; ask `berth fit`"
