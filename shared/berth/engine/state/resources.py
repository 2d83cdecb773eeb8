"""What each node offers and what its pods use, as columns."""

from collections import Counter
from collections.abc import Iterable
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from berth.engine.state.arrays import Mask, Numbers, any_of
from berth.engine.state.cache import LruCache
from berth.engine.state.table import Index, NodeTable, PodsByRow
from berth.engine.state.tally import Tally
from berth.model.node import Node
from berth.model.pod import Pod
from berth.model.quantity import AMOUNT_MAX, CPU, EPHEMERAL_STORAGE, MEMORY, PODS, Resources

_RESOURCE_NAMES_MAX = 512
_UNOFFERED_NAMES_MAX = 128
_COMMON = frozenset((CPU, MEMORY, EPHEMERAL_STORAGE, PODS))

Member = TypeVar("Member", int, str)


def taken_by(pod: Pod, resource: str) -> int:
    return 1 if resource == PODS else pod.requests.get(resource, 0)


class Doubles:
    """What scores read of one resource."""

    def __init__(self, allocatable: NDArray[np.int64]) -> None:
        self.allocatable = allocatable.astype(np.float64)
        self.divisor = np.where(allocatable != 0, self.allocatable, 1.0)
        """Allocatable, but 1 where that is 0."""
        self.used = np.zeros(len(allocatable))
        self.padded_used = np.zeros(len(allocatable))
        self.padded_free_times_100 = np.zeros(len(allocatable))
        """Spares the default score two passes over the nodes."""


class Columns:
    """One resource. Filters compare the exact integers; scores use the doubles.

    Sums are kept in Python's integers and copied to the columns, so they never drift.
    """

    def __init__(
        self,
        table: NodeTable,
        resource: str,
        offering: Iterable[int],
        pods: Iterable[tuple[Pod, int]],
    ) -> None:
        """It visits only the rows that offer the resource, and the placed pods that take it."""
        size = table.size
        self._table, self._resource = table, resource
        self._used: dict[int, int] = {}
        self._padded: dict[int, int] = {}
        self.exact_allocatable = np.zeros(size, np.int64)
        self.exact_free = np.zeros(size, np.int64)
        self.offered: Mask = np.zeros(size, np.bool_)
        self._doubles: Doubles | None = None
        self._spare = np.where(table.present, 0, AMOUNT_MAX)
        """Free with or without padding, whichever is less. Unlimited where there is no node."""
        self._least_spare, self._may_have_risen = 0, size > 0
        for pod, row in pods:
            self._add(pod, row, 1)
        for row in self._used.keys() | offering:
            self.write_node(row)

    def doubles(self) -> Doubles:
        """Built on first use: few resources are scored, and these would triple the others' size."""
        if self._doubles is None:
            self._doubles = Doubles(self.exact_allocatable)
            for row in {*self._used, *np.flatnonzero(self.exact_allocatable).tolist()}:
                self._write_use(row)
        return self._doubles

    @property
    def allocatable(self) -> Numbers:
        return self.doubles().allocatable

    @property
    def used(self) -> Numbers:
        return self.doubles().used

    def is_ample(self, amount: int) -> bool:
        """Whether every node has more than that free. Passes over the nodes can then be saved."""
        if amount >= self._least_spare and self._may_have_risen:
            self._least_spare = self._spare.item(self._spare.argmin())
            self._may_have_risen = False
        return amount < self._least_spare

    def count_pod(self, pod: Pod, row: int, sign: int) -> None:
        self._add(pod, row, sign)
        self._write_use(row)

    def write_node(self, row: int) -> None:
        node = self._table.nodes[row]
        amount = node.allocatable.get(self._resource, 0) if node else 0
        self.exact_allocatable[row] = amount
        if doubles := self._doubles:
            doubles.allocatable[row], doubles.divisor[row] = amount, amount or 1
        self.offered[row] = amount > 0
        self._write_use(row)

    def _add(self, pod: Pod, row: int, sign: int) -> None:
        amount = taken_by(pod, self._resource)
        padded = pod.padded_requests.get(self._resource, amount)
        self._used[row] = self._used.get(row, 0) + sign * amount
        self._padded[row] = self._padded.get(row, 0) + sign * padded

    def _write_use(self, row: int) -> None:
        used, padded = self._used.get(row, 0), self._padded.get(row, 0)
        allocatable = self.exact_allocatable.item(row)
        self.exact_free[row] = spare = max(allocatable - used, -AMOUNT_MAX)
        if doubles := self._doubles:
            doubles.used[row], doubles.padded_used[row] = float(used), float(padded)
            doubles.padded_free_times_100[row] = float((allocatable - padded) * 100)
        if self._table.nodes[row] is None:
            spare = AMOUNT_MAX
        elif padded > used:
            spare = max(allocatable - padded, -AMOUNT_MAX)
        self._spare[row] = spare
        self._may_have_risen = True
        if spare < self._least_spare:
            self._least_spare = spare


class ResourceIndex(Index):
    """The columns of the resources that have been asked for."""

    def __init__(self, table: NodeTable) -> None:
        super().__init__(table)
        self._columns: dict[str, Columns] = {}
        self._offered: LruCache[str] = LruCache(_RESOURCE_NAMES_MAX, self._drop)
        self._unoffered: LruCache[str] = LruCache(_UNOFFERED_NAMES_MAX, self._drop)
        """Kept apart, since any pod can make up names, which must not push out the real ones."""
        self._allocatable: list[Resources | None] = [None] * table.size
        """By row: what the columns show, or None for no node."""
        self._offering: dict[str, set[int]] = {}
        """Rows by resource."""
        self._takers: dict[str, set[str]] = {}
        """The UIDs of the placed pods that request each resource beyond `_COMMON`."""
        self._held: PodsByRow = {}
        self._held_columns: dict[str, NDArray[np.int64]] = {}
        """What the pods in `_held` request, by resource."""

    def columns(self, resource: str) -> Columns:
        built = self._columns.get(resource)
        if built is None:
            placed, offering = self.table.placed, self._offering.get(resource, ())
            uids = placed if resource in _COMMON else self._takers.get(resource, ())
            pods = map(placed.__getitem__, uids)
            built = self._columns[resource] = Columns(self.table, resource, offering, pods)
            names = self._offered if any_of(built.offered) else self._unoffered
            names.get(resource, lambda: resource)
        return built

    def _drop(self, resource: str) -> None:
        del self._columns[resource]

    def room(self, resource: str) -> NDArray[np.int64]:
        """What is free and not held. The caller must not alter it."""
        free = self.columns(resource).exact_free
        if not self.table.held:
            return free
        held = self._held_column(resource)
        room: NDArray[np.int64] = np.maximum(free, held - AMOUNT_MAX) - held  # Cannot overflow.
        return room

    def short_of(self, resource: str, amount: int) -> Mask | None:
        """The nodes that have no room for that much, or None if every node has."""
        if not self.table.held and self.columns(resource).is_ample(amount):
            return None
        return self.room(resource) < amount

    def _held_column(self, resource: str) -> NDArray[np.int64]:
        if self._held is not self.table.held:
            self._held, self._held_columns = self.table.held, {}
        if resource not in self._held_columns:
            column = self._held_columns[resource] = np.zeros(self.table.size, np.int64)
            for row, pods in self._held.items():
                total = 0
                for pod in pods:
                    total += taken_by(pod, resource)
                column[row] = total if total < AMOUNT_MAX else AMOUNT_MAX
        return self._held_columns[resource]

    def count_node(self, node: Node, row: int, sign: int) -> None:
        current = self.table.nodes[row]
        old, new = self._allocatable[row], current.allocatable if current else None
        if old == new:
            return
        self._allocatable[row] = new
        for amounts, step in ((old, -1), (new, 1)):
            for resource in amounts or ():
                _count_member(self._offering, resource, row, step)
        for columns in self._columns.values():
            columns.write_node(row)

    def count_pod(self, pod: Pod, row: int, sign: int) -> None:
        if not _COMMON.issuperset(pod.requests):
            for resource in pod.requests.keys() - _COMMON:
                _count_member(self._takers, resource, pod.uid, sign)
        if built := self._columns:
            for resource in {PODS, *pod.requests, *pod.padded_requests}:
                if columns := built.get(resource):
                    columns.count_pod(pod, row, sign)


def _count_member(sets: dict[str, set[Member]], name: str, member: Member, sign: int) -> None:
    if sign > 0:
        sets.setdefault(name, set()).add(member)
    elif len(sets[name]) > 1:
        sets[name].remove(member)
    else:
        del sets[name]


class UseByPriority(Index):
    """What preemption could free, without visiting any pod."""

    def __init__(self, table: NodeTable) -> None:
        super().__init__(table)
        self._used: Tally[tuple[int, str]] = Tally(table.size)
        self._priorities: Counter[int] = Counter()

    def count_pod(self, pod: Pod, row: int, sign: int) -> None:
        self._priorities[pod.priority] += sign
        if not self._priorities[pod.priority]:
            del self._priorities[pod.priority]
        for resource, amount in {**pod.requests, PODS: 1}.items():
            self._used.add((pod.priority, resource), row, sign * amount)

    def priorities(self) -> list[int]:
        """Those that some placed pod has, lowest first."""
        return sorted(self._priorities)

    def below(self, priority: int, resource: str) -> Numbers:
        """By row: what pods of lower priority use."""
        total = np.zeros(self.table.size)
        for lower in sorted(self._priorities):
            if lower < priority and (lower, resource) in self._used.rows:
                total += self._used.column((lower, resource))
        return total


def room_past_preemption(table: NodeTable, priority: int, resource: str) -> Numbers:
    """By row: the room there would be if every pod of lower priority left."""
    room = table.index(UseByPriority).below(priority, resource)
    room += table.index(ResourceIndex).room(resource)
    return room
