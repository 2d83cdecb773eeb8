"""The network's domains, such as racks, and how members are shared out within one."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from berth.engine.gangs.gang import Gang
from berth.engine.state.arrays import Mask, Numbers
from berth.engine.state.groupings import by_label
from berth.engine.state.table import NodeTable

Domain = tuple[tuple[str, str], ...]
"""The labels and values that its nodes have, the widest first. Empty for the whole cluster."""


class Level(NamedTuple):
    """The nodes, grouped by their values of some labels. Code 0 is for those in no domain."""

    codes: NDArray[np.intp]
    domains: list[Domain]
    """By code."""

    def totals(self, by_row: Numbers) -> Numbers:
        totals = np.asarray(np.bincount(self.codes, by_row, len(self.domains)), np.float64)
        totals[0] = 0
        return totals


def level_of(table: NodeTable, labels: tuple[str, ...]) -> Level:
    def build() -> Level:
        if not labels:
            return Level(table.present.astype(np.intp), [(), ()])
        parent, label = level_of(table, labels[:-1]), labels[-1]
        own = by_label(table, label)
        values, inside = list(own.code_of), (parent.codes > 0) & own.has_value
        pairs, codes = np.unique(
            (parent.codes * len(values) + own.codes)[inside], return_inverse=True
        )
        by_row = np.zeros(table.size, np.intp)
        by_row[inside] = codes + 1
        found = (divmod(pair, len(values)) for pair in pairs.tolist())
        domains = ((*parent.domains[up], (label, values[code] or "")) for up, code in found)
        return Level(by_row, [(), *domains])

    return table.cached(("gang level", labels), build)


def nodes_in(table: NodeTable, domain: Domain) -> Mask:
    nodes = table.present
    for label, value in domain:
        grouping = by_label(table, label)
        nodes = nodes & (grouping.codes == grouping.code_of.get(value))
    return nodes


def domain_text(domain: Domain) -> str:
    """Such as "rack r7". A label's prefix is left out."""
    return " of ".join(f"{label.rpartition('/')[2]} {value}" for label, value in domain[::-1])


class Topology:
    """The levels that matter to one gang."""

    def __init__(self, gang: Gang, configured: Sequence[str]) -> None:
        self._gang, self._table = gang, gang.cluster.table
        labels = self._ordered(configured) if gang.required or gang.preferred else []
        self._labels = tuple(labels[labels.index(gang.required) :] if gang.required else labels)
        self.widest = level_of(self._table, self._labels[: bool(gang.required)])
        """The level that the gang may not go beyond."""
        self._fixed = gang.fixed_domain() if gang.required else None

    def narrower(self) -> Iterator[Level]:
        """From the preferred level up to just below the widest."""
        preferred, top = self._gang.preferred, bool(self._gang.required)
        depth = self._labels.index(preferred) + 1 if preferred in self._labels else 0
        return (level_of(self._table, self._labels[:n]) for n in range(depth, top, -1))

    def allowed(self, level: Level) -> Mask:
        """By code. Members that are placed already decide where the others go."""
        allowed = np.arange(len(level.domains)) > 0
        if level is self.widest:
            if self._fixed is not None:
                allowed &= [
                    domain[:1] == ((self._labels[0], self._fixed),) for domain in level.domains
                ]
        elif codes := {level.codes.item(row) for row in self._gang.rows}:
            allowed &= np.arange(len(allowed)) == (codes.pop() if len(codes) == 1 else 0)
        return allowed

    def share_out(self, domain: Domain, slots: Numbers, count: int) -> Iterator[tuple[Domain, int]]:
        """The roomiest children are filled first. The rest go to the tightest that holds them."""
        if len(domain) >= len(self._labels):
            yield domain, count
            return
        level = level_of(self._table, self._labels[: len(domain) + 1])
        totals = level.totals(slots * nodes_in(self._table, domain))
        children = [(int(totals[code]), level.domains[code]) for code in np.flatnonzero(totals)]
        children.sort(key=lambda child: (-child[0], child[1]))
        for index, (room, child) in enumerate(children):
            if room >= count:
                _, tightest = min(each for each in children[index:] if each[0] >= count)
                yield from self.share_out(tightest, slots, count)
                return
            yield from self.share_out(child, slots, room)
            count -= room
        yield domain, count

    def _ordered(self, configured: Sequence[str]) -> list[str]:
        """A label that is not configured goes before the first that has more values."""
        table, required, preferred = self._table, self._gang.required, self._gang.preferred

        def value_count(label: str) -> int:
            return len(level_of(table, (label,)).domains) - 1

        labels = [label for label in configured if value_count(label)]
        for label in (required, preferred):
            if label and label not in labels and (label == required or value_count(label)):
                finer = (
                    i for i, each in enumerate(labels) if value_count(each) > value_count(label)
                )
                labels.insert(next(finer, len(labels)), label)
        return labels
