"""Advice to add nodes: to which pool, in which zone, of what size, and how many."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import islice, starmap
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from berth.engine.plugins.devices.claims import served_resources
from berth.engine.plugins.pod_topology_spread import HOSTNAME
from berth.engine.plugins.taint_toleration import blocking_taints
from berth.engine.state.resources import taken_by
from berth.explain.answer import Advice, NodeToAdd
from berth.explain.case import Case
from berth.explain.new_nodes import (
    INSTANCE_TYPE,
    NodeAdder,
    is_control_plane,
    is_state_taint,
    labels_text,
    pool_of,
    pool_text,
    zone_of,
)
from berth.model.eviction import is_node_agent
from berth.model.limits import filter_weight
from berth.model.node import Node
from berth.model.pod import Pod, full_name
from berth.model.quantity import CPU, MEMORY, Resources, is_extended
from berth.model.reasons import Cause
from berth.model.selectors import Selector
from berth.model.storage import ZONE
from berth.words import amount, counted, is_bytes, listed, quantity, rule_text

_WEIGHT_OF_ALL_TRIALS = 256
_OPTIONS_MAX = 24
_NODES_MAX = 20
_PODS_MAX = 200
_NEW_ZONE = "new-zone"
# A new node in the same place would fail these too.
_ABOUT_THE_PLACE = (Cause.VOLUME_ELSEWHERE, Cause.UNEVEN_SPREAD, Cause.POD_AFFINITY)


class _Option(NamedTuple):
    like: Node
    labels: Mapping[str, str] = {}
    allocatable: Resources | None = None
    size: str = ""
    """How it differs from `like` in size, such as "at least 13 cpu allocatable"."""

    def add(self, adder: NodeAdder) -> Node:
        return adder.add_like(self.like, self.labels, self.allocatable)

    def could_hold(self, requests: Resources) -> bool:
        offered = self.allocatable or self.like.allocatable
        return all(value <= offered.get(name, 0) for name, value in requests.items())

    @property
    def is_of_the_pool(self) -> bool:
        """With other labels or devices, the machine is not one that the model's pool has."""
        offered = self.like.allocatable
        devices = [name for name in self.allocatable or () if not offered.get(name)]
        return not devices and all(key.endswith("zone") for key in self.labels)

    @property
    def kind(self) -> tuple[object, ...]:
        """All but its zone."""
        like = self.like
        machine = like.labels.get(INSTANCE_TYPE) or like.allocatable
        return pool_of(like), machine, self.size, self.is_of_the_pool

    @property
    def zone(self) -> str:
        zones = (value for key, value in self.labels.items() if key.endswith("zone"))
        return next(zones, zone_of(self.like))


def add_node(case: Case, rules: Selector = ()) -> Advice | None:
    """A node like one that the pod is meant for, with any labels that `rules` ask for."""
    return _advice(case, _options(case, rules), rules)


def add_larger_node(case: Case) -> Advice | None:
    def enlarged(like: Node) -> _Option:
        needed = _needed(case, like)
        more = {name: n for name, n in needed.items() if n > like.allocatable.get(name, 0)}
        size = f"at least {_amounts(more)} allocatable"
        return _Option(_of_no_type(like), {}, like.allocatable | more, size)

    options = map(enlarged, _largest(case))
    return _advice(case, options, case.pod.node_selector) or add_node_with_larger_zones(case)


def add_node_with_larger_zones(case: Case) -> Advice | None:
    reports = case.context.engine.ledger.topologies

    def enlarged(like: Node) -> _Option:
        zones, needed = len(reports[like.name].zones), _needed(case, like)
        more = {n: v for n, v in needed.items() if v * zones > like.allocatable.get(n, 0)}
        allocatable = like.allocatable | {name: value * zones for name, value in more.items()}
        size = f"at least {_amounts(more)} allocatable in one NUMA zone"
        return _Option(_of_no_type(like), {}, allocatable, size)

    options = (enlarged(like) for like in _largest(case) if like.name in reports)
    return _advice(case, (each for each in options if each.allocatable != each.like.allocatable))


def _needed(case: Case, like: Node) -> Resources:
    """The pod's requests and those of the node's DaemonSets, up to a whole core or Gi."""
    table = case.context.table
    pods = [case.pod, *filter(is_node_agent, table.pods_on[table.row_of[like.name]].values())]
    needed = {}
    for name in case.pod.requests:
        total = sum(taken_by(pod, name) for pod in pods)
        unit = 1000 if name == CPU else 2**30 if is_bytes(name) else 1
        fits = total <= like.allocatable.get(name, 0)
        needed[name] = total if fits else -(-total // unit) * unit
    return needed


def _amounts(resources: Resources) -> str:
    return listed([f"{amount(name, value, up=True)} {name}" for name, value in resources.items()])


def _of_no_type(node: Node) -> Node:
    """A larger machine is of another type, so a pod that selects this type cannot use it."""
    return replace(
        node, labels={k: v for k, v in node.labels.items() if not k.endswith("instance-type")}
    )


def _largest(case: Case) -> list[Node]:
    """The likeliest pool's nodes come first, and within a pool the largest."""
    nodes = _templates(case, ())
    pools = list(dict.fromkeys(map(pool_of, nodes)))
    return sorted(nodes, key=lambda n: (pools.index(pool_of(n)), -n.allocatable.get(CPU, 0)))


def _options(case: Case, rules: Selector) -> Iterator[_Option]:
    templates = _templates(case, rules)
    for like in templates:
        unmet = [r for r in rules if not r.accepts(like.labels.get(r.key))]
        settable = [r for r in unmet if r.operator in ("In", "Exists") and r.key != HOSTNAME]
        if len(settable) == len(unmet):
            yield _Option(like, {r.key: r.values[0] if r.values else "true" for r in settable})
    if not rules and templates and ZONE in templates[0].labels:
        zones = {zone_of(node) for node in case.context.engine.ledger.nodes.values()}
        tried = {zone_of(node) for node in templates}
        for zone in (*sorted(zones - tried - {""}), _NEW_ZONE):
            yield _Option(templates[0], {ZONE: zone})


def _templates(case: Case, rules: Selector) -> list[Node]:
    """One node for each pool, size and zone that could suit the pod, the likeliest first."""
    context, pod = case.context, case.pod
    misplaced = Counter[int]()
    for objection in case.results.with_code(*_ABOUT_THE_PLACE):
        misplaced.update(np.flatnonzero(objection.nodes).tolist())
    own_pools = {
        pool_of(context.node(row))
        for p, row in context.table.placed.values()
        if p.controller == pod.controller and _is_sibling(p, pod) and context.table.present[row]
    }
    pool_sizes = Counter(map(pool_of, context.engine.ledger.nodes.values()))

    def preference(row: int) -> tuple[object, ...]:
        node = context.node(row)
        unmet = [r.key for r in rules if not r.accepts(node.labels.get(r.key))]
        unused_devices = any(
            v and is_extended(n) and n not in pod.requests for n, v in node.allocatable.items()
        )
        return (
            is_control_plane(node),
            not case.meant[row],
            sum(not key.endswith(("zone", "region")) for key in unmet),
            len(unmet),
            pool_of(node) not in own_pools,
            unused_devices,
            -pool_sizes[pool_of(node)],
            misplaced[row],
            node.allocatable.get(CPU, 0),
            node.allocatable.get(MEMORY, 0),
            node.name,
        )

    # Where labels are to be set, a node of any pool may serve as the model.
    rows = np.flatnonzero(context.table.present if rules else case.meant).tolist()
    found: dict[object, Node] = {}
    for node in map(context.node, sorted(rows, key=preference)):
        if not node.unreadable and all(map(is_state_taint, blocking_taints(pod, node))):
            kind = node.labels.get(INSTANCE_TYPE) or tuple(sorted(node.allocatable.items()))
            found.setdefault((pool_of(node), kind, zone_of(node)), node)
    return list(found.values())


def _is_sibling(other: Pod, pod: Pod) -> bool:
    same = other.controller == pod.controller and other.namespace == pod.namespace
    return same and pod.controller is not None and other.uid != pod.uid


def _waiting_siblings(case: Case) -> list[Pod]:
    owner, pods = case.pod.controller, case.context.engine.ledger.pods.values()
    waiting = [pod for pod in pods if pod.node is None and pod.controller == owner]
    siblings = (p for p in waiting if p.awaits_node and _is_sibling(p, case.pod) and not p.gates)
    return sorted((p for p in siblings if p.uid not in case.context.table.placed), key=full_name)


def _advice(case: Case, choices: Iterator[_Option], rules: Selector = ()) -> Advice | None:
    """Adds nodes until the waiting pods of the pod's workload all fit, or a limit is reached."""
    context, pod, engine = case.context, case.pod, case.context.engine
    if is_node_agent(pod):
        return None
    adder, siblings = NodeAdder(engine), _waiting_siblings(case)
    served = served_resources(engine.cluster)
    requests = {name: value for name, value in pod.requests.items() if name not in served}
    options = list(islice((each for each in choices if each.could_hold(requests)), _OPTIONS_MAX))
    trials_left = max(_WEIGHT_OF_ALL_TRIALS // filter_weight(pod), 4)

    def first_that_suits(waiting: Pod) -> _Option | None:
        nonlocal trials_left
        for option in options[:trials_left]:
            trials_left -= 1
            with engine.cluster.transaction():
                if option.add(adder).name == context.decide(waiting).node:
                    return option
        return None

    added: list[tuple[_Option, Node]] = []
    placed = 0
    with engine.cluster.transaction():
        for waiting in (pod, *siblings[: min(_PODS_MAX, trials_left)]):
            if not (added and context.place(waiting).node):
                option = first_that_suits(waiting) if len(added) < _NODES_MAX else None
                if option is None:
                    break
                added.append((option, option.add(adder)))
                context.place(waiting)
                zones = Counter(each.zone for each, _ in added)
                # Any further nodes are of the same kind, and share out the pool's own zones.
                options = [each for each in options if each.kind == option.kind]
                options.sort(key=lambda each: (bool(each.labels), zones[each.zone]))
            placed += 1
    if not added:
        return None
    first = added[0][0]
    nodes = "a node" if len(added) == 1 else counted(len(added), "node")
    if first.is_of_the_pool:
        what = _in_pool([each for each, _ in added])
        what += labels_text(engine.ledger.nodes.values(), first.like, pod)
    else:
        what = _new(first, rules)
    who = f"{placed:,} of the" if placed <= len(siblings) else "the"
    who += f" {len(siblings) + 1:,} waiting pods of its workload would fit"
    text = f"Add {nodes}{what}, and {who if placed > 1 else 'it would fit there'}."
    if first.labels and not first.is_of_the_pool:
        text += " If an autoscaler should have added one, its events say why it has not."
    return Advice("add-node", text, added[0][1].name, new_nodes=tuple(starmap(_described, added)))


def _in_pool(options: list[_Option]) -> str:
    first, like = options[0], options[0].like
    text = f" to {pool_text(pool_of(like))}" if pool_of(like) else ""
    zones = Counter("a new zone" if each.zone == _NEW_ZONE else each.zone for each in options)
    if len(zones) > 1:
        text += f" ({listed([f'{n} in {zone}' for zone, n in sorted(zones.items())], 6)})"
    elif first.zone:
        text += f" in {next(iter(zones))}"
    if first.size:
        return f"{text} with {first.size}"
    offered = sorted(like.allocatable.items())
    shown = [(name, n) for name, n in offered if name in (CPU, MEMORY) or (n and is_extended(name))]
    size = listed([f"{amount(name, value)} {name}" for name, value in shown])
    machine = f"{like.labels[INSTANCE_TYPE]}: " if INSTANCE_TYPE in like.labels else ""
    return f"{text}, the size of {like.name} ({machine}{size})"


def _new(option: _Option, rules: Selector) -> str:
    """For a kind of node that the cluster lacks, whose size and zone Berth cannot know."""
    return f" with {listed([*map(rule_text, rules), *filter(None, [option.size])], 5)}"


def _described(option: _Option, node: Node) -> NodeToAdd:
    pool = pool_of(node) if option.is_of_the_pool or pool_of(node) != pool_of(option.like) else ""
    allocatable = {name: quantity(name, value) for name, value in node.allocatable.items()}
    return NodeToAdd(node.name, option.like.name, pool, option.zone, node.labels, allocatable)
