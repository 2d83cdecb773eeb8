"""Every node's outlook as columns, in one group for each layout."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from berth.engine.arrays import Mask, stable_hash
from berth.engine.cluster import Cluster
from berth.engine.numa.admission import Room, Spanning, may_reject
from berth.engine.numa.inclusion import Clock
from berth.engine.numa.layout import Layout, Steps, only
from berth.engine.numa.outlook import Outlook, Reading, outlook
from berth.engine.table import Index, NodeTable
from berth.events.since_reports import NOTHING
from berth.model.node import Node
from berth.model.pod import Pod
from berth.model.quantity import AMOUNT_MAX, CPU
from berth.model.topology import MILLICORES, TOPOLOGY, Shape, is_memory

Rows = NDArray[np.intp]

_LOW, _HIGH, _HOPED, _EXPECTED, _SIZES = range(5)
_MEMBER, _UNREPORTED, _SETTLED, _FIRST_ZONE = range(4)
# Divides as "none" should, without a warning.
_NEXT_TO_NOTHING = 1e-9
_WRITES_TO_A_RECOUNT = 256


class Group:
    """The nodes of one layout, side by side. The last axis of every array is the node."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._zone_count = layout.zone_count
        self._slots: dict[int, int] = {}
        cells = len(layout.resources) * layout.zone_count
        self._units = [
            MILLICORES if n == CPU else 1 for n in layout.resources for _ in layout.listed
        ]
        self._memory_cells = [layout.first_cell(n) for n in layout.resources if is_memory(n)]
        self._least_sizes = [AMOUNT_MAX] * cells
        self._least_low = [AMOUNT_MAX] * cells
        """By cell: no node has less, though all may have more."""
        self._write_count = 0
        self._room: Room | None = None
        self._rows: Rows = np.zeros(1, np.intp)
        self._amounts = np.zeros((5, cells, 1), np.int64)
        self._whole_units = np.zeros((cells, 1))
        self._flags: Mask = np.zeros((_FIRST_ZONE + layout.zone_count, 1), np.bool_)

    def __len__(self) -> int:
        return len(self._slots)

    @property
    def rows(self) -> Rows:
        return self._rows[: len(self)]

    @property
    def expected(self) -> NDArray[np.int64]:
        return self._amounts[_EXPECTED, :, : len(self)]

    @property
    def expected_whole_units(self) -> NDArray[np.float64]:
        """Rounded up, and never quite 0."""
        return self._whole_units[:, : len(self)]

    def least_free(self, first_cell: int) -> int:
        """Of one resource: no zone of any node has less."""
        return min(self._least_low[first_cell : first_cell + self._zone_count])

    def not_sure(self, steps: Steps) -> Mask:
        """Where the kubelet may reject the pod, or an unreported pod because of it."""
        room = self._certain_room()
        flags: Mask = self._flags[:, : len(self)]
        if not (room.spanning and any(map(room.spanning.may_be_needed, steps))):
            steps = only(steps, self._scarce(steps))
        if not steps:
            return np.zeros(len(self), np.bool_)
        # Within `low`, the pod takes nothing that an unreported pod might have wanted.
        return may_reject(steps, room, flags[_MEMBER], flags[_UNREPORTED])

    def likely_to_admit(self, steps: Steps, among: Mask) -> Mask:
        """Where the next report should show room, if all has gone as foreseen since the last."""
        unsettled = ~self._flags[_SETTLED, : len(self)]
        doubtful = among & unsettled
        if not doubtful.any():
            return doubtful
        hoped = list(self._amounts[_HOPED, :, : len(self)])
        room = Room(self.layout.zone_count, hoped, hoped, self._spanning(unsettled))
        return doubtful & ~may_reject(steps, room, doubtful, doubtful)

    def _scarce(self, steps: Steps) -> set[int]:
        """The first cells of the resources that can matter to the choice of zones."""
        scarce = set()
        totals: dict[int, int] = {}
        for needs, is_init in steps:
            for _, first, amount, binds_later_steps, _ in needs:
                total = totals[first] = totals.get(first, 0) + amount
                if total > self.least_free(first) or (is_init and binds_later_steps):
                    scarce.add(first)
        return scarce

    def _certain_room(self) -> Room:
        """Views of the columns, which stay true until a node joins or leaves."""
        if self._room is None:
            low, high = (list(self._amounts[plane, :, : len(self)]) for plane in (_LOW, _HIGH))
            settled = self._flags[_SETTLED, : len(self)]
            self._room = Room(self.layout.zone_count, low, high, self._spanning(settled))
        return self._room

    def _spanning(self, allowed: Mask) -> Spanning | None:
        if self.layout.policy != "restricted":
            return None
        sizes, unused = (
            self._amounts[_SIZES, :, : len(self)],
            self._flags[_FIRST_ZONE:, : len(self)],
        )
        return Spanning(list(sizes), self._least_sizes, list(unused), allowed)

    def write(self, row: int, view: Outlook) -> None:
        slot = self._slots.get(row)
        if slot is None:
            slot = self._join(row)
        low = view.low if min(view.low, default=0) >= 0 else [max(n, -1) for n in view.low]
        self._amounts[:_SIZES, :, slot] = (low, view.high, view.hoped, view.expected)
        self._track_least(low)
        self._whole_units[:, slot] = [
            -(-amount // unit) or _NEXT_TO_NOTHING
            for amount, unit in zip(view.expected, self._units, strict=True)
        ]
        settled = not view.unreported and view.low in (view.high, view.hoped)
        self._flags[_UNREPORTED, slot], self._flags[_SETTLED, slot] = bool(view.unreported), settled
        if self.layout.policy == "restricted":
            self._write_spanning(slot, view)

    def _track_least(self, low: Sequence[int]) -> None:
        self._write_count += 1
        if self._write_count % _WRITES_TO_A_RECOUNT:
            self._least_low = list(map(min, self._least_low, low))
        else:
            self._least_low = self._amounts[_LOW, :, : len(self)].min(axis=1).tolist()

    def _write_spanning(self, slot: int, view: Outlook) -> None:
        reading = view.reading
        self._least_sizes[:] = map(min, self._least_sizes, reading.sizes)
        self._amounts[_SIZES, :, slot] = reading.sizes
        for zone in range(self.layout.zone_count):
            self._flags[_FIRST_ZONE + zone, slot] = all(
                view.hoped[first + zone] >= reading.allocatable[first + zone]
                for first in self._memory_cells
            )

    def remove(self, row: int) -> None:
        slot, last = self._slots.pop(row), len(self)
        self._room = None
        if slot != last:
            for array in (self._rows, self._amounts, self._whole_units, self._flags):
                array[..., slot] = array[..., last]
            self._slots[self._rows.item(slot)] = slot

    def _join(self, row: int) -> int:
        slot = self._slots[row] = len(self)
        if slot == len(self._rows):
            self._grow()
        self._rows[slot], self._flags[_MEMBER, slot], self._room = row, True, None
        return slot

    def _grow(self) -> None:
        self._rows = np.tile(self._rows, 2)
        self._amounts = np.tile(self._amounts, 2)
        self._whole_units = np.tile(self._whole_units, 2)
        self._flags = np.tile(self._flags, 2)


class ZoneIndex(Index):
    """A row is worked out again when it is next needed, not at each change."""

    def __init__(self, table: NodeTable) -> None:
        super().__init__(table)
        self.groups: dict[Layout, Group] = {}
        self.outlooks: dict[int, Outlook] = {}
        self.refusing: dict[Shape, set[int]] = {}
        """The rows whose kubelets have rejected each shape."""
        self.name_hashes = np.zeros(table.size, np.int64)
        self._refused: dict[int, list[Shape]] = {}
        self._stale: set[int] = set()
        self._spans = np.tile([[-math.inf], [math.inf]], table.size)
        """For each row, the times between which its outlook holds."""
        self._since, self._until = -math.inf, math.inf

    @classmethod
    def of(cls, cluster: Cluster) -> "ZoneIndex":
        index, now = cluster.table.index(cls), cluster.now.timestamp()
        if not index._since <= now < index._until:
            index._expire(now)
        # Not by `pop`, which searches a set as large as it has ever been.
        for row in index._stale:
            index._refresh(row, cluster, now)
        index._stale.clear()
        return index

    def count_node(self, node: Node, row: int, sign: int) -> None:
        self.name_hashes[row] = stable_hash(node.name)
        self._stale.add(row)

    def count_pod(self, pod: Pod, row: int, sign: int) -> None:
        self._stale.add(row)

    def note_report(self, kind: str, row: int) -> None:
        if kind == TOPOLOGY:
            self._stale.add(row)

    def _expire(self, now: float) -> None:
        since, until = self._spans
        expired = (now < since) | (until <= now)
        self._stale.update(np.flatnonzero(expired).tolist())
        since[expired], until[expired] = -math.inf, math.inf
        self._since, self._until = since.max(), until.min()

    def _refresh(self, row: int, cluster: Cluster, now: float) -> None:
        node, since_reports = self.table.nodes[row], cluster.ledger.since_reports
        since = since_reports.by_node.get(node.name, NOTHING) if node else NOTHING
        if since.refused or row in self._refused:
            self._set_refused(row, [each.shape for each in since.refused])
        report = self.table.reports[TOPOLOGY].get(node.name) if node else None
        old, clock = self.outlooks.pop(row, None), Clock(now)
        reading = old.reading if old and old.reading.report is report else None
        if report and not reading:
            reading = Reading.of(report)
        if old and not (reading and reading.layout is old.reading.layout):
            self._leave(row, old.reading.layout)
        if reading:
            view = outlook(reading, since_reports, self.table.pods_on[row], clock)
            if reading.layout not in self.groups:
                self.groups[reading.layout] = Group(reading.layout)
            self.groups[reading.layout].write(row, view)
            self.outlooks[row] = view
        self._spans[0, row], self._spans[1, row] = clock.since, clock.until
        self._since, self._until = max(self._since, clock.since), min(self._until, clock.until)

    def _leave(self, row: int, layout: Layout) -> None:
        self.groups[layout].remove(row)
        if not self.groups[layout]:
            del self.groups[layout]

    def _set_refused(self, row: int, shapes: list[Shape]) -> None:
        for shape in self._refused.pop(row, ()):
            self.refusing[shape].discard(row)
            if not self.refusing[shape]:
                del self.refusing[shape]
        for shape in shapes:
            self.refusing.setdefault(shape, set()).add(row)
            self._refused[row] = shapes
