"""What each node offers and what its pods use, as columns."""

import numpy as np

from berth.engine.arrays import Mask, Numbers
from berth.engine.bounded import Bounded
from berth.engine.table import Index, NodeTable
from berth.engine.tally import Tally
from berth.model.node import Node
from berth.model.pod import Pod
from berth.model.quantity import AMOUNT_MAX, PODS

_RESOURCE_NAMES_MAX = 256


class Columns:
    """One resource. Filters compare the exact integers; scores use the doubles."""

    def __init__(self, size: int) -> None:
        self.exact_allocatable = np.zeros(size, np.int64)
        self.exact_free = np.zeros(size, np.int64)
        self.allocatable = np.zeros(size)
        self.divisor = np.ones(size)
        """Allocatable, but 1 where that is 0."""
        self.offered: Mask = np.zeros(size, np.bool_)
        self.used = np.zeros(size)
        self.padded_used = np.zeros(size)
        self.padded_free_times_100 = np.zeros(size)
        """Spares the default score two passes over the nodes."""


class ResourceIndex(Index):
    """Sums are kept in Python's integers and copied to the columns, so they never drift."""

    def __init__(self, table: NodeTable) -> None:
        super().__init__(table)
        self._used: list[dict[str, int]] = [{} for _ in range(table.size)]
        self._padded: list[dict[str, int]] = [{} for _ in range(table.size)]
        self._columns: Bounded[Columns] = Bounded(_RESOURCE_NAMES_MAX)

    def columns(self, resource: str) -> Columns:
        built = self._columns.items.get(resource)
        return built or self._columns.get(resource, lambda: self._build(resource))

    def count_node(self, node: Node, row: int, sign: int) -> None:
        for resource, columns in self._columns.items.items():
            self._write_node(columns, str(resource), row)

    def count_pod(self, pod: Pod, row: int, sign: int) -> None:
        used, padded, built = self._used[row], self._padded[row], self._columns.items
        amounts = {**pod.requests, **pod.padded_requests, PODS: 1}
        for resource, amount in amounts.items():
            real = 1 if resource == PODS else pod.requests.get(resource, 0)
            used[resource] = used.get(resource, 0) + sign * real
            padded[resource] = padded.get(resource, 0) + sign * amount
            if columns := built.get(resource):
                self._write_use(columns, resource, row)

    def _build(self, resource: str) -> Columns:
        columns = Columns(self.table.size)
        for row in self.table.row_of.values():
            self._write_node(columns, resource, row)
        return columns

    def _write_node(self, columns: Columns, resource: str, row: int) -> None:
        node = self.table.nodes[row]
        amount = node.allocatable.get(resource, 0) if node else 0
        columns.exact_allocatable[row] = columns.allocatable[row] = amount
        columns.divisor[row] = amount or 1
        columns.offered[row] = amount > 0
        self._write_use(columns, resource, row)

    def _write_use(self, columns: Columns, resource: str, row: int) -> None:
        used, padded = self._used[row].get(resource, 0), self._padded[row].get(resource, 0)
        allocatable = columns.exact_allocatable.item(row)
        columns.exact_free[row] = max(allocatable - used, -AMOUNT_MAX)
        columns.used[row] = used
        columns.padded_used[row] = padded
        columns.padded_free_times_100[row] = (allocatable - padded) * 100


class UseByPriority(Index):
    """What preemption could free, without visiting any pod."""

    def __init__(self, table: NodeTable) -> None:
        super().__init__(table)
        self._used: Tally[tuple[int, str]] = Tally(table.size)

    def count_pod(self, pod: Pod, row: int, sign: int) -> None:
        for resource, amount in {**pod.requests, PODS: 1}.items():
            self._used.add((pod.priority, resource), row, sign * amount)

    def below(self, priority: int, resource: str) -> Numbers:
        """By row: what pods of lower priority use."""
        total = np.zeros(self.table.size)
        for tag in sorted(tag for tag in self._used.rows if tag[0] < priority):
            if tag[1] == resource:
                total += self._used.column(tag)
        return total
