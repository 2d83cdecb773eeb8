"""The kubelet's admission of one pod, foreseen.

What a zone has free is known only to lie between `low` and `high`. So at each step the kubelet may
choose any zone that `high` allows, up to the first that `low` guarantees. Every such path is
followed, and the pod is admitted only if none ends in a rejection.

The same code judges one node, with integers and booleans, and many, with a column for each.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import and_, or_
from typing import Any, NamedTuple

import numpy as np

from berth.engine.arrays import Mask
from berth.engine.numa.layout import Need, Step, Steps, zone_sets
from berth.model.quantity import CPU
from berth.model.topology import is_memory

_PATHS_MAX = 256

Amount = Any
"""An integer, or a column of them."""
Truth = Any
"""A boolean, or a mask."""
Zones = tuple[int, ...]


class Spanning(NamedTuple):
    """What it takes to judge a request that needs several zones. Only for columns."""

    sizes: Sequence[Amount]
    held_by_one: Sequence[int]
    """By first cell: an amount that the first zone of every node is large enough for."""
    memory_unused: Sequence[Mask]
    """By zone."""
    allowed: Mask


class Room(NamedTuple):
    zone_count: int
    low: Sequence[Amount]
    high: Sequence[Amount]
    spanning: Spanning | None = None


@dataclass(slots=True)
class Path:
    nodes: Truth
    """Where the kubelet may take it."""
    sure: Truth
    """Where, besides, each step fits within `low`."""
    drawn: dict[int, Amount]
    """By cell."""
    reusable: dict[int, Amount]
    """The part of `drawn` that only init containers use."""


def admit(steps: Steps, room: Room, nodes: Truth = True) -> tuple[Truth, list[Path]]:
    """Where the kubelet may reject the pod, and the paths by which it may admit it."""
    failures, paths = [], [Path(nodes, nodes, {}, {})]
    for step in steps:
        longer = []
        for path in paths:
            stuck = path.nodes
            for zones, maybe, surely in _choices(step, steps, path, room):
                maybe = maybe & stuck
                if _anywhere(maybe):
                    surely = surely & stuck
                    sure = surely if path.sure is path.nodes else surely & path.sure
                    longer.append(Path(maybe, sure, *_take(step, zones, path, room)))
                    stuck = stuck ^ surely
                    if stuck is False:
                        break
            failures.append(stuck)
        paths = longer[:_PATHS_MAX]
        failures += [path.nodes for path in longer[_PATHS_MAX:]]
    return (reduce(or_, failures) if steps else nodes ^ nodes), paths


def _anywhere(truth: Truth) -> bool:
    return truth if isinstance(truth, bool) else bool(np.count_nonzero(truth))


def _choices(
    step: Step, steps: Steps, path: Path, room: Room
) -> Iterator[tuple[Zones, Truth, Truth]]:
    """Sets of zones in the kubelet's order, with where each may do and where it surely does."""
    for zone in range(room.zone_count):
        if fits := _fits(step, (zone,), path, room):
            yield (zone,), *fits
    spanning = room.spanning
    if spanning and any(need.amount > spanning.held_by_one[need.first_cell] for need in step.needs):
        for zones, allowed in _wide_sets(step, steps, room.zone_count, spanning):
            if fits := _fits(step, zones, path, room):
                surely = fits[1] & allowed
                yield zones, surely, surely


def _fits(step: Step, zones: Zones, path: Path, room: Room) -> tuple[Truth, Truth] | None:
    may, must = [], []
    for need in step.needs:
        first, wanted = need.first_cell, need.amount
        for cell, drawn in path.drawn.items():
            if cell - first in zones:
                wanted = wanted + drawn - path.reusable[cell]
            elif need.binds_later_steps and 0 <= cell - first < room.zone_count:
                untied = path.reusable[cell] == 0
                if untied is False:
                    return None
                if untied is not True:
                    may.append(untied)
                    must.append(untied)
        must.append(_total(room.low, first, zones) >= wanted)
        if room.high is not room.low:
            may.append(_total(room.high, first, zones) >= wanted)
    surely = reduce(and_, must)
    return (surely if room.high is room.low else reduce(and_, may)), surely


def _total(cells: Sequence[Amount], first: int, zones: Zones) -> Amount:
    if len(zones) == 1:
        return cells[first + zones[0]]
    return sum(cells[first + zone] for zone in zones)


def _take(
    step: Step, zones: Zones, path: Path, room: Room
) -> tuple[dict[int, Amount], dict[int, Amount]]:
    drawn, reusable = path.drawn.copy(), path.reusable.copy()
    for need in step.needs:
        shares = [need.amount] if len(zones) == 1 else _shares(need, zones, path, room)
        for zone, share in zip(zones, shares, strict=True):
            cell = need.first_cell + zone
            spare = reusable.get(cell, 0)
            fresh = (share - spare) * (share > spare)
            drawn[cell] = drawn.get(cell, 0) + fresh
            reusable[cell] = spare + fresh - (0 if step.is_init else share) + need.returned
    return drawn, reusable


def _wide_sets(
    step: Step, steps: Steps, zone_count: int, spanning: Spanning
) -> Iterator[tuple[Zones, Mask]]:
    """`restricted` admits only where all resources need the same number of zones."""
    memory = [need for need in step.needs if is_memory(need.resource)]
    if memory and sum(any(is_memory(n.resource) for n in each.needs) for each in steps) > 1:
        return  # Zones that share one container's memory take no other's.
    families = [[need] for need in step.needs if need not in memory] + ([memory] if memory else [])

    def hold(needs: list[Need], sets: list[Zones]) -> Truth:
        return reduce(
            or_,
            (
                reduce(and_, (_total(spanning.sizes, n.first_cell, z) >= n.amount for n in needs))
                for z in sets
            ),
        )

    wider, sets = spanning.allowed, zone_sets(zone_count, 1)
    for width in range(2, zone_count + 1):
        for needs in families:
            wider = wider & ~hold(needs, sets)
        if not _anywhere(wider) or not (sets := zone_sets(zone_count, width)):
            return
        this_wide = reduce(and_, (hold(needs, sets) for needs in families), wider)
        for zones in sets:
            unused = (spanning.memory_unused[zone] for zone in zones if memory)
            yield zones, reduce(and_, unused, this_wide)


def _shares(need: Need, zones: Zones, path: Path, room: Room) -> list[Amount]:
    """How a request falls on its zones: what init containers left first, then what is free."""
    assert room.spanning
    cells = [need.first_cell + zone for zone in zones]
    free = np.array([room.low[cell] - path.drawn.get(cell, 0) for cell in cells])
    shares, left = np.zeros_like(free), np.full(free.shape[1], need.amount)
    for index, cell in enumerate(cells):
        shares[index] = np.minimum(left, path.reusable.get(cell, 0))
        left -= shares[index]
    nodes = np.arange(len(left))
    by_id = np.indices(free.shape)[0]
    order = free.argsort(axis=0, kind="stable") if need.resource == CPU else by_id
    if need.resource == CPU:
        # The CPU manager takes whole zones first, then from the one with the fewest left.
        whole = free == np.array([room.spanning.sizes[cell] for cell in cells])
        for index in order:
            amount = free[index, nodes] * (whole[index, nodes] & (free[index, nodes] <= left))
            shares[index, nodes] += amount
            free[index, nodes] -= amount
            left -= amount
    for index in order:
        amount = np.minimum(left, free[index, nodes])
        shares[index, nodes] += amount
        left -= amount
    return list(shares)
