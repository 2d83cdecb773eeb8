"""Amounts by tag and row: who uses a port, holds an image, or carries an affinity term."""

from collections.abc import Hashable
from typing import Generic, TypeVar

import numpy as np

from berth.engine.state.arrays import Numbers
from berth.engine.state.cache import LruCache

_COLUMNS_MAX = 1024
# Such a column is quick to build, and one pod can ask for thousands, so it is not kept.
_FEW_ROWS = 4

Tag = TypeVar("Tag", bound=Hashable)


class Tally(Generic[Tag]):
    """Sparse for every tag, and also a column for the tags in recent use."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._columns: LruCache[Numbers] = LruCache(_COLUMNS_MAX)
        self.rows: dict[Tag, dict[int, int]] = {}
        """Only tags and rows whose amount is not 0."""

    def add(self, tag: Tag, row: int, amount: int) -> None:
        rows = self.rows.setdefault(tag, {})
        total = rows[row] = rows.get(row, 0) + amount
        if not total:
            del rows[row]
            if not rows:
                del self.rows[tag]
        column = self._columns.items.get(tag)
        if column is not None:
            column[row] = total

    def column(self, tag: Tag) -> Numbers:
        """It holds until the next `add`. The caller must not alter it."""
        if len(self.rows.get(tag, ())) <= _FEW_ROWS:
            return self._build(tag)
        return self._columns.get(tag, lambda: self._build(tag))

    def add_to(self, total: Numbers, tag: Tag, factor: float) -> None:
        """Adds the tag's column, multiplied, without building it if it has few rows."""
        rows = self.rows.get(tag, {})
        if len(rows) > _FEW_ROWS:
            total += self.column(tag) * factor
        else:
            for row, amount in rows.items():
                total[row] += amount * factor

    def _build(self, tag: Tag) -> Numbers:
        column = np.zeros(self._size)
        if rows := self.rows.get(tag):
            column[list(rows)] = list(rows.values())
        return column
