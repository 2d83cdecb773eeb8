"""Nodes grouped by a property, so that a test runs once a distinct value and not once a node."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, KeysView
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from berth.engine.state.arrays import Mask, Numbers
from berth.engine.state.cache import LruCache
from berth.engine.state.table import Index, NodeTable
from berth.model.node import Node

_GROUPINGS_MAX = 256
# If fewer than one row in so many has an amount, picking those out is quicker than adding all.
_SPARSE_RATIO = 4

Property = TypeVar("Property", bound=Hashable)


class Grouping(Generic[Property]):
    """`codes[row]` numbers the row's value. Code 0 is no value, or no node."""

    def __init__(self, table: NodeTable, value_of: Callable[[Node], Property | None]) -> None:
        self._table, self._value_of = table, value_of
        self.code_of: dict[Property | None, int] = {None: 0}
        self.codes = np.array([self._code(node) for node in table.nodes], np.intp)
        self.has_value: Mask = self.codes != 0
        self.valued_count = int(np.count_nonzero(self.has_value))
        self._is_shared: bool | None = None
        self._representatives: NDArray[np.intp] | None = None
        """A row for each value. If some nodes include them all, no other needs to be looked at."""

    @property
    def is_complete(self) -> bool:
        """Whether every node has a value."""
        return self.valued_count == self._table.node_count

    @property
    def is_shared(self) -> bool:
        """Whether two nodes have one value. If not, as with host names, there is nothing to add."""
        if self._is_shared is None:
            self._is_shared = bool((np.bincount(self.codes)[1:] > 1).any())
        return self._is_shared

    def set(self, row: int, node: Node | None) -> None:
        self.codes[row] = code = self._code(node)
        self.valued_count += (code != 0) - self.has_value.item(row)
        self.has_value[row] = code != 0
        self._is_shared = self._representatives = None

    def each(self, measure: Callable[[Property | None], int]) -> Numbers:
        return np.array([measure(value) for value in self.code_of], np.float64)[self.codes]

    def among(self, values: Iterable[Property]) -> Mask:
        wanted = np.zeros(len(self.code_of), np.bool_)
        wanted[[self.code_of[value] for value in values if value in self.code_of]] = True
        return wanted[self.codes]

    def totals(self, amounts: Numbers, among: Mask | None = None) -> Numbers:
        """By code: the sum of `amounts` over the nodes with that value. Code 0 gets nothing."""
        codes, counted = self.codes, amounts != 0
        if among is not None:
            counted &= among
        if np.count_nonzero(counted) * _SPARSE_RATIO < len(codes):
            [rows] = counted.nonzero()
            codes, amounts = codes[rows], amounts[rows]
        elif among is not None:
            amounts = amounts * among
        totals = np.bincount(codes, amounts, len(self.code_of))
        totals[0] = 0
        return np.asarray(totals, np.float64)

    def count_among(self, nodes: Mask) -> int:
        """How many values these nodes, all present, have. Having none counts as one more."""
        rows = self._representatives
        if rows is not None and np.count_nonzero(nodes[rows]) == len(rows):
            return len(rows)
        [rows] = nodes.nonzero()
        by_code = np.full(len(self.code_of), -1)
        by_code[self.codes[rows]] = rows
        rows = by_code[by_code >= 0]
        # Codes of departed nodes stay, and then this saves nothing until it is built anew.
        if len(rows) == len(by_code) - self.is_complete:
            self._representatives = rows
        return len(rows)

    def group_totals(self, amounts: Numbers) -> Numbers:
        """By row: the sum of `amounts` over the nodes that share its value."""
        return self.totals(amounts).take(self.codes) if self.is_shared else amounts * self.has_value

    def group_has(self, amounts: Numbers) -> Mask:
        """Where `group_totals` would be above 0. No amount may be below."""
        if self.is_shared:
            return (self.totals(amounts) > 0).take(self.codes)
        return (amounts > 0) & self.has_value

    def _code(self, node: Node | None) -> int:
        value = None if node is None else self._value_of(node)
        return self.code_of.setdefault(value, len(self.code_of))


class _Groupings(Index):
    def __init__(self, table: NodeTable) -> None:
        super().__init__(table)
        self.by_key: LruCache[Grouping[Any]] = LruCache(_GROUPINGS_MAX)
        self.label_keys: Counter[str] = Counter()

    def count_node(self, node: Node, row: int, sign: int) -> None:
        if sign > 0:
            self.label_keys.update(node.labels.keys())
        else:
            for label_key in node.labels:
                self.label_keys[label_key] -= 1
                if not self.label_keys[label_key]:
                    del self.label_keys[label_key]
        for key, grouping in list(self.by_key.items.items()):
            grouping.set(row, node if sign > 0 else None)
            if len(grouping.code_of) > 2 * self.table.size:  # Mostly values of departed nodes.
                del self.by_key.items[key]


def grouped(
    table: NodeTable, key: Hashable, value_of: Callable[[Node], Property | None]
) -> Grouping[Property]:
    """`key` names the function, which must depend on the node alone."""
    return table.index(_Groupings).by_key.get(key, lambda: Grouping(table, value_of))


def by_label(table: NodeTable, key: str) -> Grouping[str]:
    """Keys that no node has share one grouping, so a pod cannot fill the cache with its own."""
    groupings = table.index(_Groupings)
    if key not in groupings.label_keys:
        return groupings.by_key.get("no label", lambda: Grouping(table, lambda node: None))
    return groupings.by_key.get(
        ("label", key), lambda: Grouping(table, lambda node: node.labels.get(key))
    )


def label_keys(table: NodeTable) -> KeysView[str]:
    """Those that some node has."""
    return table.index(_Groupings).label_keys.keys()
