"""How many placed pods match a selector, by row, kept up to date as pods come and go."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from berth.engine.arrays import Numbers
from berth.engine.bounded import Bounded
from berth.engine.table import Index, NodeTable
from berth.model.pod import Pod
from berth.model.selectors import Requirement, Selector

_COUNTS_MAX = 1024

Item = TypeVar("Item", bound=Hashable)
Label = tuple[str, str]


def _anchor(selector: Selector) -> Requirement | None:
    """A requirement that lists the values which a matching pod must have."""
    return next((requirement for requirement in selector if requirement.operator == "In"), None)


class BySelector(Generic[Item]):
    """Finds, among many items with selectors, the few that could match some labels."""

    def __init__(self) -> None:
        self._by_label: dict[Label | None, dict[Item, None]] = {}

    def add(self, item: Item, selector: Selector) -> None:
        for label in self._labels(selector):
            self._by_label.setdefault(label, {})[item] = None

    def remove(self, item: Item, selector: Selector) -> None:
        for label in self._labels(selector):
            del self._by_label[label][item]
            if not self._by_label[label]:
                del self._by_label[label]

    def candidates(self, labels: Mapping[str, str]) -> Iterator[Item]:
        if self._by_label:
            for label in (None, *labels.items()):
                yield from self._by_label.get(label, ())

    @staticmethod
    def _labels(selector: Selector) -> set[Label | None]:
        anchor = _anchor(selector)
        return {(anchor.key, value) for value in anchor.values} if anchor else {None}


@dataclass(eq=False)
class _Count:
    selector: Selector
    matches: Callable[[Pod], bool]
    by_row: Numbers


class PodCounts(Index):
    def __init__(self, table: NodeTable) -> None:
        super().__init__(table)
        self._by_selector: BySelector[_Count] = BySelector()
        self._counts: Bounded[_Count] = Bounded(
            _COUNTS_MAX, lambda count: self._by_selector.remove(count, count.selector)
        )
        self._uids: dict[str, dict[str, set[str]]] = {}
        """By label key, then value; only for keys that a selector has used."""

    def by_row(self, key: Hashable, selector: Selector, matches: Callable[[Pod], bool]) -> Numbers:
        """`key` names `matches`, which accepts only pods that `selector` selects."""
        return self._counts.get(key, lambda: self._build(selector, matches)).by_row

    def count_pod(self, pod: Pod, row: int, sign: int) -> None:
        for count in self._by_selector.candidates(pod.labels):
            if count.matches(pod):
                count.by_row[row] += sign
        for key, value in pod.labels.items():
            by_value = self._uids.get(key)
            if by_value is not None and sign > 0:
                by_value.setdefault(value, set()).add(pod.uid)
            elif by_value is not None:
                by_value[value].remove(pod.uid)
                if not by_value[value]:
                    del by_value[value]

    def _build(self, selector: Selector, matches: Callable[[Pod], bool]) -> _Count:
        rows = [row for pod, row in self._shortlist(selector) if matches(pod)]
        by_row = np.bincount(np.array(rows, np.intp), minlength=self.table.size)
        count = _Count(selector, matches, by_row.astype(np.float64))
        self._by_selector.add(count, selector)
        return count

    def _shortlist(self, selector: Selector) -> list[tuple[Pod, int]]:
        placed, anchor = self.table.placed, _anchor(selector)
        if anchor is None:
            return list(placed.values())
        by_value = self._uids.get(anchor.key)
        if by_value is None:
            by_value = self._uids[anchor.key] = {}
            for pod, _ in placed.values():
                if anchor.key in pod.labels:
                    by_value.setdefault(pod.labels[anchor.key], set()).add(pod.uid)
        return [placed[uid] for value in set(anchor.values) for uid in by_value.get(value, ())]
