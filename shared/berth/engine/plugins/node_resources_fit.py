from collections.abc import Iterable
from itertools import pairwise
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from berth.engine.plugin import Args, Objection, Plugin, Rejection
from berth.engine.plugins.devices.claims import served_resources
from berth.engine.state.arrays import (
    MAX_SCORE,
    Mask,
    Numbers,
    at_least_zero,
    divide_whole,
    extremes,
)
from berth.engine.state.changes import Change
from berth.engine.state.cluster import Cluster
from berth.engine.state.resources import Columns, ResourceIndex, room_past_preemption
from berth.engine.state.table import NodeTable
from berth.model.pod import Pod
from berth.model.quantity import CPU, EPHEMERAL_STORAGE, MEMORY, PODS, Resources, is_extended
from berth.model.reasons import Cause, Reason
from berth.words import amount as amount_text

_ALWAYS_SCORED = (CPU, MEMORY, EPHEMERAL_STORAGE)


class ResourceWeight(Args, frozen=True):
    """An entry of `resources`, an argument of every plugin that scores by resource."""

    name: str
    weight: Annotated[int, Meta(ge=0, le=100)] = 1
    """0 means 1."""


CPU_AND_MEMORY = (ResourceWeight(name=CPU), ResourceWeight(name=MEMORY))


def scored_resources(
    configured: tuple[ResourceWeight, ...], requests: Resources
) -> tuple[tuple[str, int], ...]:
    """Names and weights. Hugepages and extended resources count only if the pod requests them."""
    return tuple(
        [
            (item.name, item.weight or 1)
            for item in configured or CPU_AND_MEMORY
            if item.name in _ALWAYS_SCORED or (item.name != PODS and requests.get(item.name))
        ]
    )


_SHAPE_SCORE_MAX = 10


class ShapePoint(Args, frozen=True):
    utilization: Annotated[int, Meta(ge=0, le=100)] = 0
    score: Annotated[int, Meta(ge=0, le=_SHAPE_SCORE_MAX)] = 0


class Ratio(Args, frozen=True):
    shape: Annotated[tuple[ShapePoint, ...], Meta(min_length=1)]

    def __post_init__(self) -> None:
        if any(left.utilization >= right.utilization for left, right in pairwise(self.shape)):
            raise ValueError("the shape's utilization values must increase")


class ScoringStrategy(Args, frozen=True):
    type: Literal["LeastAllocated", "MostAllocated", "RequestedToCapacityRatio"] = "LeastAllocated"
    resources: tuple[ResourceWeight, ...] = CPU_AND_MEMORY
    requested_to_capacity_ratio: Ratio | None = None

    def __post_init__(self) -> None:
        if self.type == "RequestedToCapacityRatio" and self.requested_to_capacity_ratio is None:
            raise ValueError("this type needs requestedToCapacityRatio.shape")


class NodeResourcesFitArgs(Args, frozen=True):
    ignored_resources: tuple[str, ...] = ()
    ignored_resource_groups: tuple[str, ...] = ()
    scoring_strategy: ScoringStrategy = ScoringStrategy()


class NodeResourcesFit(Plugin):
    """Admits a pod where its requests fit, and scores nodes by how full it would leave them."""

    args_type = NodeResourcesFitArgs
    wakes_on = (
        Change.NODE_ALLOCATABLE | Change.POD_REMOVED | Change.POD_RESIZED | Change.DEVICE_CLASS
    )
    leaves_to_devices = False
    """Whether the profile has DynamicResources, to judge what a DeviceClass serves."""

    def __init__(self, args: NodeResourcesFitArgs) -> None:
        self._args = args
        self._ignores = bool(args.ignored_resources or args.ignored_resource_groups)
        self._strategy = args.scoring_strategy
        ratio = self._strategy.requested_to_capacity_ratio
        self._by_utilization = score_by_utilization(ratio.shape) if ratio else np.zeros(0)

    def filter(self, pod: Pod, cluster: Cluster) -> Iterable[Rejection]:
        resources = cluster.table.index(ResourceIndex)
        if (full := resources.short_of(PODS, 1)) is not None:
            yield Rejection(Reason.TOO_MANY_PODS, full, True, (PODS,))
        for name, amount in self.demands(pod):
            if (short := resources.short_of(name, amount)) is not None:
                big_enough = resources.columns(name).exact_allocatable >= amount
                short = self._where_judged(name, short, cluster)
                yield Rejection(Reason.INSUFFICIENT_RESOURCE, short, big_enough, (name,))

    def filter_past_preemption(self, pod: Pod, cluster: Cluster) -> Iterable[Rejection]:
        table = cluster.table
        full = room_past_preemption(table, pod.priority, PODS) < 1
        yield Rejection(Reason.TOO_MANY_PODS, full, figures=(PODS,))
        for name, amount in self.demands(pod):
            short = room_past_preemption(table, pod.priority, name) < amount
            short = self._where_judged(name, short, cluster)
            yield Rejection(Reason.INSUFFICIENT_RESOURCE, short, figures=(name,))

    def _where_judged(self, name: str, nodes: Mask, cluster: Cluster) -> Mask:
        """A DeviceClass serves its resource only on nodes that have none from a device plugin."""
        if "/" in name and self.leaves_to_devices and name in served_resources(cluster):
            return nodes & (cluster.table.index(ResourceIndex).columns(name).exact_allocatable > 0)
        return nodes

    def affected_by(self, pod: Pod, cluster: Cluster, others: list[Pod]) -> Iterable[Pod]:
        """Other pods matter to this filter only through their requests."""
        return ()

    def explain(self, pod: Pod, cluster: Cluster, given: list[Rejection]) -> Iterable[Objection]:
        return (_shortage(pod, cluster.table, rejection) for rejection in given)

    def demands(self, pod: Pod) -> list[tuple[str, int]]:
        """The requests that the filter checks."""
        asked = [item for item in pod.requests.items() if item[1]]
        return [item for item in asked if not self._ignored(item[0])] if self._ignores else asked

    def _ignored(self, name: str) -> bool:
        group = name.partition("/")[0]
        return is_extended(name) and (
            name in self._args.ignored_resources or group in self._args.ignored_resource_groups
        )

    def score(self, pod: Pod, cluster: Cluster, feasible: Mask) -> Numbers | int:
        table, strategy = cluster.table, self._strategy
        # kube-scheduler leaves the incoming pod's pod-level requests out of this score alone.
        requests = pod.container_requests or pod.requests | pod.padded_requests
        weights = scored_resources(strategy.resources, requests)
        if strategy.type == "RequestedToCapacityRatio":
            return self._score_by_shape(table, weights, requests)
        resources = table.index(ResourceIndex)
        percent = _percent_free if strategy.type == "LeastAllocated" else _percent_used
        total: Numbers | None = None
        for name, weight in weights:
            scores = percent(resources.columns(name), requests.get(name, 0))
            if weight != 1:
                scores *= weight
            total = scores if total is None else np.add(total, scores, out=total)
        return 0 if total is None else divide_whole(total, _offered_weight(table, weights))

    def _score_by_shape(
        self, table: NodeTable, weights: tuple[tuple[str, int], ...], requests: dict[str, int]
    ) -> Numbers:
        total, counted = np.zeros(table.size), np.zeros(table.size)
        for name, weight in weights:
            columns = table.index(ResourceIndex).columns(name)
            utilization = _percent_used(columns, requests.get(name, 0))
            scores = self._by_utilization[utilization.astype(np.intp)] * columns.offered
            total += weight * scores
            counted += weight * (scores > 0)
        rounded: Numbers = np.floor(total / np.maximum(counted, 1) + 0.5)
        return rounded


def _percent_used(columns: Columns, request: int) -> Numbers:
    doubles = columns.doubles()
    amount = doubles.padded_used + float(request)
    np.minimum(amount, doubles.allocatable, out=amount)
    amount *= 100.0
    return divide_whole(amount, doubles.divisor)


def _percent_free(columns: Columns, request: int) -> Numbers:
    doubles = columns.doubles()
    amount = doubles.padded_free_times_100 - float(request * 100)
    if not columns.is_ample(request):
        at_least_zero(amount)
    return divide_whole(amount, doubles.divisor)


def _offered_weight(table: NodeTable, weights: tuple[tuple[str, int], ...]) -> Numbers | float:
    """A resource that a node does not offer is left out of its average."""

    def build() -> Numbers | float:
        total = np.zeros(table.size)
        for name, weight in weights:
            total += weight * table.index(ResourceIndex).columns(name).offered
        least, most = extremes(total, table.present)
        return max(most, 1.0) if least == most else np.maximum(total, 1)

    return table.cached(("offered weight", weights), build)


def score_by_utilization(shape: tuple[ShapePoint, ...]) -> Numbers:
    """The score at each whole percentage: straight between the points, flat past the ends."""
    points = [(p.utilization, p.score * MAX_SCORE // _SHAPE_SCORE_MAX) for p in shape]
    scores = np.full(101, float(points[-1][1]))
    scores[: points[0][0] + 1] = points[0][1]
    for (start, low), (end, high) in pairwise(points):
        for percent in range(start, end + 1):
            scores[percent] = low + int((high - low) * (percent - start) / (end - start))
    return scores


def shortage_cause(resource: str) -> Cause:
    return Cause.POD_LIMIT if resource == PODS else Cause.INSUFFICIENT_RESOURCE


def _shortage(pod: Pod, table: NodeTable, rejection: Rejection) -> Objection:
    [name] = rejection.figures
    columns = table.index(ResourceIndex).columns(name)
    need = 1 if name == PODS else pod.requests[name]

    def detail(row: int) -> str:
        whole, free = columns.exact_allocatable.item(row), columns.exact_free.item(row)
        if name == PODS:
            return f"holds {whole - free} pods, and its limit is {whole}"
        needs = f"needs {amount_text(name, need, up=True)} {name}"
        if not whole:
            return f"{needs}, has none"
        return f"{needs}, {amount_text(name, max(free, 0))} free of {amount_text(name, whole)}"

    def blocking_pods(row: int) -> list[Pod]:
        short = need - columns.exact_free.item(row)
        others = table.pods_on[row].values()
        return [other for other in others if name == PODS or other.requests.get(name, 0) >= short]

    missing = 1 - np.maximum(columns.exact_free, 0) / need
    # A node that is too small even when empty is further off than any that is only full.
    distance = (missing + (columns.exact_allocatable < need) + ~columns.offered) / 2
    code = shortage_cause(name)
    return Objection(
        code, (name,), rejection.reason, rejection.nodes, detail, blocking_pods, distance
    )
