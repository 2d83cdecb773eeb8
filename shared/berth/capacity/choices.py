"""The new nodes that a plan chooses among, and what the pods' requests alone say about a plan."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from berth.capacity.groups import is_device
from berth.capacity.node_types import NodeType
from berth.capacity.trials import Trials
from berth.engine.filtering import run_filters
from berth.engine.gangs.gang import Gang
from berth.engine.plugin import AttemptError
from berth.engine.plugins.devices.claims import served_resources
from berth.engine.plugins.pod_topology_spread import HOSTNAME
from berth.engine.state.arrays import Mask
from berth.engine.state.cluster import Cluster
from berth.engine.state.resources import ResourceIndex, taken_by
from berth.explain.new_nodes import NodeAdder, NodeModel
from berth.model.devices import ResourceSlice
from berth.model.gang import gang_key
from berth.model.pod import Pod
from berth.model.quantity import CPU, MEMORY, PODS, Resources
from berth.model.selectors import selects

Counts = tuple[int, ...]
"""A plan: how many nodes of each choice."""

_PLANS_VISITED_MAX = 20_000
_ROUNDING = 1e-9


class Choice(NamedTuple):
    """Nodes of one type that no pod can tell apart. They take its `models` in turn."""

    type: NodeType
    models: list[NodeModel]
    room: Resources
    """What its DaemonSets leave."""
    shapes: frozenset[int]
    """Those that it may hold."""

    def model(self, number: int) -> NodeModel:
        return self.models[number % len(self.models)]

    @property
    def cost(self) -> int:
        return 1 if self.type.price is None else self.type.price

    @property
    def size(self) -> tuple[bool, int, int]:
        node, objects = self.models[0]
        devices = any(n and is_device(name) for name, n in node.allocatable.items())
        devices = devices or any(isinstance(each, ResourceSlice) for each in objects)
        return devices, self.room[CPU], self.room[MEMORY]


def topology_keys(cluster: Cluster, pods: Sequence[Pod]) -> set[str]:
    """The labels whose domains matter to the pods' hard rules, other than the hostname."""
    keys = {each.topology_key for pod in pods for each in pod.spread if each.hard}
    for rules in filter(None, (pod.pod_affinity for pod in pods)):
        keys.update(term.topology_key for term in (*rules.near, *rules.away_from))
    members = {gang_key(pod): pod for pod in pods if pod.gang}.values()
    keys.update(Gang(cluster, pod).required for pod in members)
    return keys - {HOSTNAME, ""}


def label_keys(cluster: Cluster, pods: Sequence[Pod]) -> set[str]:
    """Those, and the ones that the pods select nodes by."""
    keys = {rule.key for pod in pods for rule in pod.node_selector}
    for affinity in filter(None, (pod.node_affinity for pod in pods)):
        keys.update(rule.key for term in affinity.required or () for rule in term.labels)
    return (keys | topology_keys(cluster, pods)) - {HOSTNAME}


class Choices:
    def __init__(
        self, trials: Trials, adder: NodeAdder, types: Sequence[NodeType], pods: Sequence[Pod]
    ) -> None:
        self._trials, self._pod_count = trials, len(pods)
        self.samples = {trials.shape(pod): pod for pod in pods}
        self._replicas = Counter(map(trials.shape, pods))
        served = served_resources(trials.cluster)
        asked = {name for pod in pods for name in pod.requests if name not in served}
        self._resources = sorted({CPU, MEMORY, PODS, *asked})
        with trials.cluster.transaction():
            self.all = self._probe(adder, types, sorted(topology_keys(trials.cluster, pods)))
            self.held = frozenset[int]().union(*(each.shapes for each in self.all))
            """The shapes that some type may hold."""
            conditions = list(self._conditions())
        self._needed = np.array([needed for needed, _ in conditions], float)
        self._gives = np.array([gives for _, gives in conditions], float)
        self._gives.shape = len(conditions), len(self.all)
        self._of_family = [self._gives[:, sorted(each)].any(axis=1) for each in self._families]
        """The conditions of choices that share no shape, whose costs therefore add up."""

    def _probe(self, adder: NodeAdder, types: Sequence[NodeType], keys: list[str]) -> list[Choice]:
        """Adds one node for each model, and filters each shape once. The smallest come first."""
        table = self._trials.cluster.table
        models = [(each, model) for each in types for model in each.models if each.limit != 0]
        nodes = [adder.add(model, f"new-probe-{n}") for n, (_, model) in enumerate(models)]
        rows = [table.row_of[node.name] for node in nodes]
        feasible = {shape: self._feasible(pod) for shape, pod in self.samples.items()}
        self._free = {
            name: np.maximum(table.index(ResourceIndex).columns(name).exact_free, 0)
            for name in self._resources
        }
        found: dict[tuple[object, ...], Choice] = {}
        for (node_type, model), node, row in zip(models, nodes, rows, strict=True):
            if shapes := frozenset(shape for shape, mask in feasible.items() if mask[row]):
                room = {name: free.item(row) for name, free in self._free.items()}
                key = node_type.name, shapes, *map(node.labels.get, keys)
                choice = found.setdefault(key, Choice(node_type, [], room, shapes))
                choice.models.append(model)
                choice.room.update({name: max(n, choice.room[name]) for name, n in room.items()})
        for mask in feasible.values():
            mask[rows] = False
        self._old_nodes = feasible
        return sorted(found.values(), key=lambda each: (each.size, each.type.name))

    def _feasible(self, pod: Pod) -> Mask:
        """Leaves out the rules that placing the plan's other pods may satisfy."""
        apart = pod.pod_affinity and replace(pod.pod_affinity, near=())
        context = self._trials.placer.context(replace(pod, pod_affinity=apart, spread=()))
        try:
            return run_filters(context.pod, context.pipeline, self._trials.cluster).feasible.copy()
        except AttemptError:
            return np.zeros(context.table.size, np.bool_)

    def _conditions(self) -> Iterator[tuple[float, list[float]]]:
        """Each is an amount that the new nodes must add up to, and what each choice gives."""
        hosts = {
            s: frozenset(n for n, c in enumerate(self.all) if s in c.shapes) for s in self.held
        }
        self._families = _joined(hosts.values())
        for among in {*hosts.values(), *self._families}:
            shapes = [shape for shape in hosts if hosts[shape] <= among]
            old = np.logical_or.reduce([self._old_nodes[shape] for shape in shapes])
            for name in self._resources:
                asked = sum(self._replicas[s] * taken_by(self.samples[s], name) for s in shapes)
                gives = [float(c.room[name] * (n in among)) for n, c in enumerate(self.all)]
                needed = asked - self._free[name][old].sum(dtype=float)
                # The configuration may have the filter ignore a resource, which no node then has.
                if needed > 0 and all(
                    gives[n] for s in shapes for n in hosts[s] if self._asks(s, name)
                ):
                    yield needed, gives
        for shape in self.held:
            pod = self.samples[shape]
            asked_for = {n: taken_by(pod, n) for n in (CPU, MEMORY, PODS) if taken_by(pod, n)}
            most = 1 if _is_alone_on_its_node(pod) else self._pod_count
            slots = np.minimum.reduce([self._free[n] // each for n, each in asked_for.items()])
            needed = self._replicas[shape] - np.minimum(slots, most)[self._old_nodes[shape]].sum()
            if needed > 0:
                fit = (min(most, *(c.room[n] // a for n, a in asked_for.items())) for c in self.all)
                yield (
                    needed,
                    [max(n, 1) * (shape in c.shapes) for n, c in zip(fit, self.all, strict=True)],
                )

    def _asks(self, shape: int, resource: str) -> bool:
        return bool(taken_by(self.samples[shape], resource))

    def cost(self, counts: Counts) -> int:
        return sum(count * each.cost for count, each in zip(counts, self.all, strict=True))

    def spare(self, counts: Sequence[int], index: int) -> int:
        """How many more nodes of that choice the limit of its type allows."""
        node_type = self.all[index].type
        taken = sum(n for n, each in zip(counts, self.all, strict=False) if each.type is node_type)
        return min(node_type.limit or self._pod_count, self._pod_count) - taken

    def may_suffice(self, counts: Counts) -> bool:
        return bool((self._gives @ counts >= self._needed * (1 - _ROUNDING)).all())

    def least_cost(self) -> int:
        return int(self._cost_to_cover(self._needed, 0))

    def _cost_to_cover(self, needed: NDArray[np.float64], first: int) -> float:
        """A lower bound, with only the choices from `first` on."""
        gives, costs = self._gives[:, first:], [each.cost for each in self.all[first:]]
        prices = np.divide(costs, gives, out=np.full(gives.shape, np.inf), where=gives > 0)
        short, least = needed > self._needed * _ROUNDING, np.zeros(len(needed))
        np.multiply(needed, prices.min(axis=1, initial=np.inf), out=least, where=short)
        least = np.ceil(least * (1 - _ROUNDING))
        return float(sum(least[rows].max(initial=0) for rows in self._of_family))

    def cheaper_than(self, cost: int) -> list[Counts] | None:
        """Every plan that may suffice, the cheapest first. None if there are too many to list."""
        found, visited = list[Counts](), 0
        unfinished: list[tuple[Counts, int, NDArray[np.float64]]] = [((), 0, self._needed)]
        while unfinished:
            counts, spent, needed = unfinished.pop()
            index = len(counts)
            if spent + self._cost_to_cover(needed, index) >= cost:
                continue
            if index == len(self.all):
                found.append(counts)
                continue
            each = self.all[index].cost
            most = min(
                self.spare(counts, index), (cost - 1 - spent) // each if each else self._pod_count
            )
            if (visited := visited + most + 1) > _PLANS_VISITED_MAX:
                return None
            gives = self._gives[:, index]
            unfinished += (
                ((*counts, n), spent + n * each, needed - n * gives) for n in range(most + 1)
            )
        return sorted(found, key=lambda counts: (self.cost(counts), counts[::-1]))


def _joined(sets: Iterable[frozenset[int]]) -> list[frozenset[int]]:
    """Unites those that overlap."""
    found: list[frozenset[int]] = []
    for each in set(sets):
        united = each.union(*(other for other in found if other & each))
        found = [other for other in found if not other & each] + [united]
    return found


def _is_alone_on_its_node(pod: Pod) -> bool:
    terms = pod.pod_affinity.away_from if pod.pod_affinity else ()
    return bool(pod.host_ports) or any(
        term.topology_key == HOSTNAME
        and pod.namespace in term.namespaces
        and term.selector is not None
        and selects(term.selector, pod.labels)
        for term in terms
    )
