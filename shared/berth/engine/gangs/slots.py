"""How many members each node and domain could hold at most.

Slots never understate, so they can rule a domain out, and they rank the others. Only a trial can
prove that members fit.
"""

from dataclasses import dataclass
from itertools import chain

import numpy as np
from msgspec.structs import replace

from berth.engine.filtering import filter_with_preference
from berth.engine.gangs.domains import Level
from berth.engine.gangs.shapes import Shape
from berth.engine.pipeline import Pipeline
from berth.engine.plugin import AttemptError
from berth.engine.plugins.devices.claims import extended_requests, served_resources
from berth.engine.plugins.devices.counting import replicas_served
from berth.engine.state.arrays import Mask, Numbers
from berth.engine.state.changes import Change
from berth.engine.state.cluster import Cluster
from berth.engine.state.groupings import by_label
from berth.engine.state.pod_matching import covers
from berth.engine.state.resources import ResourceIndex, room_past_preemption
from berth.model.pod import Pod, PodAffinity
from berth.model.reasons import Reason

_SHAPES_MAX = 16
"""With more, as when each member has a nodeSelector of its own, only their requests are counted."""
_PLENTY = 10**6
_OPENED_BY_MEMBERS = (Reason.POD_AFFINITY, Reason.SPREAD)


@dataclass(eq=False, slots=True)
class _Size:
    """Members that take the same room on the same nodes."""

    shapes: list[Shape]
    demands: dict[str, int]
    by_row: Numbers
    unloaded: Mask | None = None
    """The nodes that load does not steer them away from, if there are any others."""
    apart_by: str = ""
    """A label of which no two of them may share a value."""

    @property
    def count(self) -> int:
        return sum(len(shape.pods) for shape in self.shapes)


class Slots:
    def __init__(
        self, shapes: list[Shape], pipeline: Pipeline, cluster: Cluster, below: int | None = None
    ) -> None:
        """With `below`, as if every pod of a lower priority than that were gone."""
        self._pipeline, self._cluster, self._below = pipeline, cluster, below
        self._rooms: dict[str, Numbers] = {}
        self.wakes_on = Change.NONE
        sizes: dict[object, _Size] = {}
        if len(shapes) > _SHAPES_MAX:
            all_demands = [dict(shape.demands) for shape in shapes]
            least = {name: min(d.get(name, 0) for d in all_demands) for name in all_demands[0]}
            least = {name: amount for name, amount in least.items() if amount}
            sizes[None] = _Size(shapes, least, self._by_room(least) * cluster.table.present)
        for shape in shapes if not sizes else ():
            size, pod = self._size(shape), shape.first
            is_special = size.apart_by or pod.host_ports or pod.resource_claims
            key = shape if is_special else (tuple(shape.demands), size.by_row.tobytes())
            if sizes.setdefault(key, size) is not size:
                sizes[key].shapes.append(shape)
        self._sizes = list(sizes.values())
        self._of = {shape: size for size in self._sizes for shape in size.shapes}
        self._main = max(self._sizes, key=lambda size: size.count)

    @property
    def main_shapes(self) -> list[Shape]:
        """Those of the size that most members have, such as the workers'."""
        return self._main.shapes

    def by_row(self, shape: Shape) -> Numbers:
        return self._of[shape].by_row

    def rivals(self, shape: Shape) -> Numbers:
        """By row: how many other sizes of member could use the node."""
        others = (size.by_row > 0 for size in self._sizes if size is not self._of[shape])
        return np.zeros(self._cluster.table.size) + sum(others)

    def holds(self, level: Level) -> Numbers:
        """By code: the most members that the domain could hold."""
        held = [np.minimum(self._in(level, size), size.count) for size in self._sizes]
        most: Numbers = np.sum(held, axis=0)
        demands = chain.from_iterable(size.demands.items() for size in self._sizes)
        # Members of different sizes compete: each that needs this much takes a part that large.
        for name, amount in sorted(set(demands))[: _SHAPES_MAX * (len(held) > 1) * 4]:
            needs = [size.demands.get(name, 0) >= amount for size in self._sizes]
            nodes = np.logical_or.reduce(
                [size.by_row > 0 for size, it in zip(self._sizes, needs, strict=True) if it]
            )
            others = sum(each for each, it in zip(held, needs, strict=True) if not it)
            most = np.minimum(most, level.totals(self._by_room({name: amount}) * nodes) + others)
        return most

    def tightness(self, level: Level) -> list[tuple[bool, float]]:
        """By code, to sort by: whether it needs overloaded nodes, and then its fewest slots."""
        shares = np.min([self._in(level, size) / size.count for size in self._sizes], axis=0)
        loaded = np.zeros(len(level.domains), np.bool_)
        for size in self._sizes:
            if size.unloaded is not None:
                loaded |= level.totals(size.by_row * size.unloaded) < size.count
        return list(zip(loaded.tolist(), shares.tolist(), strict=True))

    def _in(self, level: Level, size: _Size) -> Numbers:
        if not size.apart_by:
            return level.totals(size.by_row)
        apart = by_label(self._cluster.table, size.apart_by)
        usable, width = (size.by_row > 0) & apart.has_value, len(apart.code_of)
        pairs = np.unique(level.codes[usable] * width + apart.codes[usable])
        totals: Numbers = level.totals(size.by_row * ~apart.has_value)
        totals[1:] += np.bincount(pairs // width, minlength=len(totals))[1:]
        return totals

    def _size(self, shape: Shape) -> _Size:
        pipeline, cluster = self._pipeline, self._cluster
        pod = shape.first if len(shape.pods) == 1 else replace(shape.first, claims=())
        verdicts, preferred = filter_with_preference(pod, pipeline, cluster)
        self.wakes_on |= verdicts.wakes_on
        nodes = verdicts.feasible
        if not verdicts.coded_refusal and (shape.gains_from_others or self._below is not None):
            nodes = open_to(pod, shape, pipeline, cluster, evicting=self._below is not None)
        demands, names = dict(shape.demands), pipeline.profile.filters
        slots = self._by_room(demands) * nodes
        if pipeline.devices and (pod.resource_claims or extended_requests(pod, cluster)):
            slots = np.minimum(slots, replicas_served(pod, cluster, nodes))
        if pod.host_ports and "NodePorts" in names:
            slots = np.minimum(slots, 1)
        away = (pod.pod_affinity or PodAffinity()).away_from if "InterPodAffinity" in names else ()
        keys = [term.topology_key for term in away if covers(term, pod, cluster)]
        if any(by_label(cluster.table, key).is_complete for key in keys):
            slots = np.minimum(slots, 1)
        unloaded = preferred.feasible if preferred else None
        return _Size([shape], demands, slots, unloaded, keys[0] if keys else "")

    def _by_room(self, demands: dict[str, int]) -> Numbers:
        slots = np.full(self._cluster.table.size, float(_PLENTY))
        for name, amount in demands.items():
            np.minimum(slots, np.floor(self._room(name) / amount), out=slots)
        return slots

    def _room(self, name: str) -> Numbers:
        if name not in self._rooms:
            table, below = self._cluster.table, self._below
            columns = table.index(ResourceIndex).columns(name)
            free = columns.exact_free if below is None else room_past_preemption(table, below, name)
            room = np.maximum(free, 0).astype(np.float64)
            if self._pipeline.devices and name in served_resources(self._cluster):
                room[~columns.offered] = np.inf
            self._rooms[name] = room
        return self._rooms[name]


def open_to(
    pod: Pod, shape: Shape, pipeline: Pipeline, cluster: Cluster, *, evicting: bool
) -> Mask:
    """The nodes that might pass once other members are placed, or other pods are evicted."""
    nodes = cluster.table.present.copy()
    for plugin in pipeline.filters:
        try:
            rejections = list(plugin.filter(pod, cluster))
        except Exception as error:
            raise AttemptError.of(plugin, "Filter", error) from error
        for code, rejected, preemption_helps, _ in rejections:
            if not (shape.gains_from_others and code in _OPENED_BY_MEMBERS):
                nodes &= ~rejected | (preemption_helps if evicting else False)
    return nodes
