"""The nodes from which a volume, or the capacity that a CSI driver reports, is accessible."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from berth.engine.state.arrays import Mask, only_rows
from berth.engine.state.node_matching import with_labels
from berth.engine.state.pod_matching import BySelector
from berth.engine.state.table import NodeTable
from berth.model.selectors import Selector, selects
from berth.model.storage import CSIStorageCapacity, Topology

Integers = NDArray[np.int64]

# Matching a topology against all nodes costs about as much as trying this many on one node.
_TRIES_PER_GROUP = 8


def within(table: NodeTable, topology: Topology) -> Mask:
    accessible = np.zeros(table.size, np.bool_)
    for selector in topology:
        accessible |= with_labels(table, selector)
    return accessible


class NodeAccess:
    """The nodes that can access each of many volumes or capacity reports.

    Items with the same topology form a group, and each pair of a group and a node is a link.
    """

    def __init__(self) -> None:
        self.group_of: Integers = np.zeros(0, np.int64)
        self.link_rows: Integers = np.zeros(0, np.int64)
        self.link_groups: Integers = np.zeros(0, np.int64)
        self._groups: dict[Topology, int] = {}
        self._terms: BySelector[tuple[Topology, Selector]] = BySelector()
        self._changed_rows: set[int] = set()

    @property
    def group_count(self) -> int:
        return len(self._groups)

    def note_node_change(self, row: int) -> None:
        """Its node was added, removed or relabelled. The links are stale until `refresh`."""
        if self._groups:
            self._changed_rows.add(row)

    def set_items(self, table: NodeTable, topologies: Sequence[Topology]) -> None:
        """Only the topologies that are new are matched against the nodes."""
        earlier = self._groups
        groups = self._groups = {each: n for n, each in enumerate(dict.fromkeys(topologies))}
        self.group_of = np.array([groups[each] for each in topologies], np.int64)
        renumbered = np.array([groups.get(each, -1) for each in earlier], np.int64)
        self.link_groups = renumbered[self.link_groups]
        for topology in earlier.keys() - groups.keys():
            for selector in set(topology):
                self._terms.remove((topology, selector))
        new = [topology for topology in groups if topology not in earlier]
        for topology in new:
            for selector in topology:
                self._terms.add((topology, selector), selector)
        self._link_groups(table, self.link_groups >= 0, new)

    def refresh(self, table: NodeTable) -> None:
        """Links the nodes that have changed, one by one unless starting over is quicker."""
        if not self._changed_rows:
            return
        changed, self._changed_rows = list(self._changed_rows), set()
        nodes = [(row, node) for row in changed if (node := table.nodes[row])]
        links, tries_left = [], _TRIES_PER_GROUP * self.group_count
        for row, node in nodes:
            terms = self._terms.candidates(node.labels)
            tries_left -= 1 + len(terms)
            if tries_left < 0:
                self._link_groups(table, np.zeros(len(self.link_rows), np.bool_), [*self._groups])
                return
            matching = {topology for topology, term in terms if selects(term, node.labels)}
            links += [(row, self._groups[topology]) for topology in matching]
        rows, groups = np.array(links, np.int64).reshape(-1, 2).T
        self._link(~only_rows(table.size, changed)[self.link_rows], [rows], groups)

    def _link_groups(self, table: NodeTable, kept: Mask, topologies: list[Topology]) -> None:
        rows = [np.flatnonzero(within(table, topology)) for topology in topologies]
        groups = np.array([self._groups[topology] for topology in topologies], np.int64)
        self._link(kept, rows, groups.repeat([len(each) for each in rows]))

    def _link(self, kept: Mask, rows: list[Integers], groups: Integers) -> None:
        """Adds links to those of the present ones that are `kept`."""
        self.link_rows = np.concatenate([self.link_rows[kept], *rows])
        self.link_groups = np.concatenate([self.link_groups[kept], groups])


class Capacities:
    """The CSIStorageCapacity objects of one StorageClass.

    A report's amount changes with every new volume, so it is overwritten without a rebuild.
    """

    def __init__(self) -> None:
        self.reports: dict[str, CSIStorageCapacity] = {}
        self._slot_of: dict[tuple[str, Topology], int] = {}
        self._largest_bytes: Integers = np.zeros(0, np.int64)
        self._capacity_bytes: Integers = np.zeros(0, np.int64)
        self.access = NodeAccess()
        self._has_new_reports = False

    def add(self, report: CSIStorageCapacity) -> None:
        self.reports[report.key] = report
        self._has_new_reports |= not self._overwrite(report, report.largest_volume_bytes)

    def remove(self, report: CSIStorageCapacity) -> None:
        del self.reports[report.key]
        self._overwrite(report, 0)

    def with_room(self, table: NodeTable, size_bytes: int) -> Mask:
        access = self._current(table)
        groups = np.zeros(access.group_count, np.bool_)
        groups[access.group_of[self._largest_bytes >= size_bytes]] = True
        nodes = np.zeros(table.size, np.bool_)
        nodes[access.link_rows[groups[access.link_groups]]] = True
        return nodes

    def capacity_bytes(self, table: NodeTable, size_bytes: int) -> Integers:
        """For each node, the highest `capacity` among its reports that have room for the size."""
        access, has_room = self._current(table), self._largest_bytes >= size_bytes
        groups = np.zeros(access.group_count, np.int64)
        np.maximum.at(groups, access.group_of[has_room], self._capacity_bytes[has_room])
        nodes = np.zeros(table.size, np.int64)
        np.maximum.at(nodes, access.link_rows, groups[access.link_groups])
        return nodes

    def _current(self, table: NodeTable) -> NodeAccess:
        if self._has_new_reports:
            reports = self.reports.values()
            self._slot_of = {(r.key, r.topology): slot for slot, r in enumerate(reports)}
            self._largest_bytes = np.array([r.largest_volume_bytes for r in reports], np.int64)
            self._capacity_bytes = np.array(list(map(_capacity_of, reports)), np.int64)
            self.access.set_items(table, [report.topology for report in reports])
            self._has_new_reports = False
        self.access.refresh(table)
        return self.access

    def _overwrite(self, report: CSIStorageCapacity, largest_bytes: int) -> bool:
        slot = self._slot_of.get((report.key, report.topology))
        if slot is not None:
            self._largest_bytes[slot] = largest_bytes
            self._capacity_bytes[slot] = _capacity_of(report)
        return slot is not None


def _capacity_of(report: CSIStorageCapacity) -> int:
    return report.largest_volume_bytes if report.capacity_bytes is None else report.capacity_bytes
