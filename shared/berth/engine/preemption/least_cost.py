"""A lower bound on what making room on a node would cost, so that most nodes need no trial.

Whatever else a pod objects to, its victims must free what the node lacks. The bound must never
be too high, or the search would pass over the best node.
"""

import math
from bisect import bisect_left
from datetime import datetime
from itertools import accumulate
from typing import NamedTuple

from berth.engine.pipeline import Pipeline
from berth.engine.plugins.devices.claims import served_resources
from berth.engine.preemption.budgets import outside_spent_budgets, spent_budgets
from berth.engine.preemption.by_requests import demands_of
from berth.engine.preemption.victim_cost import PRIORITY_OFFSET, VictimCost
from berth.engine.state.cluster import Cluster
from berth.engine.state.resources import ResourceIndex, taken_by
from berth.engine.state.table import Index, NodeTable
from berth.model.pod import Pod

_RESOURCES_KEPT = 4
"""For each node. A tenant may name any number of them."""


class _Freed(NamedTuple):
    """Of one resource, by a node's pods."""

    running_total: tuple[int, ...]
    most_by_one: int
    within_budgets: int


class _Expendable:
    """One node's pods, the most willingly evicted first."""

    def __init__(self, pods: list[Pod], free_to_go: list[Pod]) -> None:
        self.pods = sorted(pods, key=lambda pod: (pod.priority, -_start(pod)))
        self.latest = max((_start(pod) for pod in pods if pod.started), default=-math.inf)
        self.free_to_go = free_to_go
        self._freed: dict[str, _Freed] = {}

    def freed(self, resource: str) -> _Freed:
        if resource not in self._freed:
            if len(self._freed) >= _RESOURCES_KEPT:
                self._freed.clear()
            amounts = [taken_by(pod, resource) for pod in self.pods]
            within_budgets = sum(taken_by(pod, resource) for pod in self.free_to_go)
            total = tuple(accumulate(amounts))
            self._freed[resource] = _Freed(total, max(*amounts, 1), within_budgets)
        return self._freed[resource]


class _ExpendableByRow(Index):
    def __init__(self, table: NodeTable) -> None:
        super().__init__(table)
        self.known: dict[int, _Expendable] = {}
        self.spent: frozenset[object] = frozenset()

    def count_pod(self, pod: Pod, row: int, sign: int) -> None:
        self.known.pop(row, None)


class LeastCost:
    """For one pod, and while no node's pods change for good."""

    def __init__(self, pod: Pod, pipeline: Pipeline, cluster: Cluster, now: datetime) -> None:
        self._cluster, self._now_seconds = cluster, now.timestamp()
        self._index, spent = cluster.table.index(_ExpendableByRow), spent_budgets(cluster)
        if spent != self._index.spent:
            self._index.known, self._index.spent = {}, spent
        columns, served = cluster.table.index(ResourceIndex).columns, served_resources(cluster)
        self._demands = [
            (name, amount, columns(name).exact_free.tolist())
            for name, amount in demands_of(pod, pipeline)
            if name not in served and amount and not columns(name).is_ample(amount)
        ]

    def on(self, row: int) -> tuple[int, VictimCost]:
        """The fewest budget violations, and the least cost. The row must have a pod."""
        own = self._index.known.get(row) or self._find(row)
        last, count, violations = 0, 1, int(not own.free_to_go)
        for name, amount, free in self._demands:
            if (lacking := amount - free[row]) > 0:
                running_total, most_by_one, within_budgets = own.freed(name)
                last = max(last, bisect_left(running_total, lacking))
                count = max(count, -(-lacking // most_by_one))
                violations = max(violations, -((within_budgets - lacking) // most_by_one))
        # The pods before `last` do not free enough, so some victim matters at least as much.
        first, lowest = own.pods[min(last, len(own.pods) - 1)], own.pods[0].priority
        priorities = first.priority + (count - 1) * lowest + count * PRIORITY_OFFSET
        start = _start(first) if first.started else max(self._now_seconds, own.latest)
        return violations, (first.priority, priorities, count, -start)

    def _find(self, row: int) -> _Expendable:
        pods = list(self._cluster.table.pods_on[row].values())
        free_to_go = outside_spent_budgets(pods, self._cluster) if self._index.spent else pods
        found = self._index.known[row] = _Expendable(pods, free_to_go)
        return found


def _start(pod: Pod) -> float:
    return pod.started.timestamp() if pod.started else math.inf
