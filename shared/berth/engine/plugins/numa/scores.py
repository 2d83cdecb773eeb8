"""The four scoring strategies, for one group of nodes."""

from collections.abc import Mapping
from functools import lru_cache, reduce
from operator import add
from typing import Any, Literal

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from berth.engine.plugins.numa.columns import Group
from berth.engine.plugins.numa.layout import Layout, zone_sets
from berth.engine.state.arrays import MAX_SCORE, Numbers, filled
from berth.model.pod import Pod
from berth.model.quantity import CPU, Resources
from berth.model.topology import MILLICORES

Small = NDArray[np.unsignedinteger[Any]]
"""Narrow integers, over which a pass costs a fraction of one over doubles."""

Strategy = Literal["LeastAllocated", "MostAllocated", "BalancedAllocation", "LeastNUMANodes"]


class _Term(Struct):
    """One requested resource, in whole units."""

    amount: int
    available: Numbers
    weight: int
    fits_everywhere: bool


def score_group(
    pod: Pod, group: Group, strategy: Strategy, weights: Mapping[str, int]
) -> Small | Numbers | int:
    layout = group.layout
    if layout.policy != "single-numa-node" and strategy != "LeastNUMANodes":
        return 0
    whole = layout.scope == "pod" or pod.container_requests is not None
    parts = [_effective_request(pod)] if whole else [c.requests for c in pod.each_container]
    if strategy == "LeastNUMANodes":
        return _fewest_zones([{n: a for n, a in part.items() if a} for part in parts], group)
    scores = [_lowest_zone(_zone_scores(part, group, strategy, weights)) for part in parts]
    if len(scores) == 1:
        return scores[0]
    return sum(scores[1:], scores[0].astype(_holding(len(scores)))) // len(scores)


@lru_cache(maxsize=256)
def _holding(score_count: int) -> np.dtype[Any]:
    """The narrowest integers that hold the sum of so many scores."""
    return np.min_scalar_type(score_count * MAX_SCORE)


def _effective_request(pod: Pod) -> Resources:
    """For the score, a sidecar counts as any other init container."""
    if pod.container_requests is not None or all(c.role != "sidecar" for c in pod.containers):
        return pod.requests
    effective = {}
    for name, request in pod.requests.items():
        running = apps = largest_init = peak = 0
        for container in pod.containers:
            amount = container.requests.get(name, 0)
            peak = max(peak, running + amount)
            running += amount * (container.role != "init")
            apps += amount * (container.role == "app")
            largest_init = max(largest_init, amount * (container.role != "app"))
        effective[name] = max(apps, largest_init) + request - peak
    return effective


def _zone_scores(
    request: Resources, group: Group, strategy: Strategy, weights: Mapping[str, int]
) -> Small:
    """By zone, then by node."""
    layout, free = group.layout, group.expected_whole_units
    terms, count, weight_total = [], 0, 0
    for name, amount in request.items():
        if not amount:
            continue
        weight = weights.get(name, 1)
        count, weight_total = count + 1, weight_total + weight
        if name in layout.resources:
            first = layout.first_cell(name)
            units = -(-amount // MILLICORES) if name == CPU else amount
            available = free[first : first + layout.zone_count]
            terms.append(_Term(units, available, weight, amount <= group.least_free(first)))
    if not terms:
        return np.zeros((1, len(group)), np.uint8)
    if strategy == "BalancedAllocation":
        return _balance(terms, count)
    percent = _percent_left if strategy == "LeastAllocated" else _percent_taken
    kind, weighted = _holding(weight_total), []
    for term in terms:
        scores = percent(term).astype(kind, copy=False)
        weighted.append(scores if term.weight == 1 else scores * term.weight)
    total: Small = reduce(add, weighted)
    return total // weight_total


def _percent_left(term: _Term) -> Small:
    taken = float(term.amount * MAX_SCORE) / term.available
    if not term.fits_everywhere:
        np.minimum(taken, filled(taken.shape[1], float(MAX_SCORE)), out=taken)
    return MAX_SCORE - np.ceil(taken, out=taken).astype(np.uint8)


def _percent_taken(term: _Term) -> Small:
    taken = float(term.amount * MAX_SCORE) / term.available
    taken *= taken <= MAX_SCORE
    return taken.astype(np.uint8)


def _balance(terms: list[_Term], count: int) -> Small:
    """A resource of which a zone has nothing counts as wholly used."""
    fractions = [np.where(t.available < 1, 1.0, t.amount / t.available) for t in terms]
    stacked = np.array(fractions + [np.ones_like(fractions[0])] * (count - len(terms)))
    variance = stacked.var(axis=0, ddof=1) if count > 1 else 0.0
    scores: Numbers = np.trunc((1 - variance) * MAX_SCORE) * (stacked <= 1).all(axis=0)
    return scores.astype(np.uint8)


def _lowest_zone(scores: Small) -> Small:
    """The lowest above 0, if there is one. Unsigned, 0 less one is the highest of all."""
    lowest: Small = np.minimum.reduce(scores - 1)
    return lowest + 1


def _fewest_zones(requests: list[Resources], group: Group) -> Numbers | int:
    layout, free = group.layout, group.expected.copy()
    requests = [each for each in requests if not each.keys().isdisjoint(layout.resources)]
    if not requests:
        return MAX_SCORE
    widest, nearest = np.zeros(len(group)), np.ones(len(group), np.bool_)
    fits = nearest.copy()
    for request in requests:
        seeking = fits.copy()
        for zones, is_nearest in _sets_by_preference(layout):
            if not all(layout.listed[zone].issuperset(request) for zone in zones):
                continue
            cells = {name: [layout.first_cell(name) + zone for zone in zones] for name in request}
            chosen = seeking.copy()
            for name, amount in request.items():
                chosen &= free[cells[name]].sum(axis=0) >= amount
            for name, amount in request.items() if request is not requests[-1] else ():
                left = chosen * amount
                for cell in cells[name]:
                    share = np.minimum(left, free[cell])
                    free[cell] -= share
                    left -= share
            np.maximum(widest, chosen * len(zones), out=widest)
            nearest &= is_nearest | ~chosen
            seeking &= ~chosen
            if not seeking.any():
                break
        fits &= ~seeking
    step = MAX_SCORE // layout.zones_max
    scores: Numbers = np.maximum(MAX_SCORE - widest * step + nearest * (step // 2), 0) * fits
    return scores


@lru_cache(maxsize=256)
def _sets_by_preference(layout: Layout) -> list[tuple[tuple[int, ...], bool]]:
    """Smallest first, then cheapest; each with whether none of its size is cheaper."""
    ordered = []
    for size in range(1, layout.zone_count + 1):
        costed = sorted(
            (sum(layout.costs[one][other] for one in zones for other in zones), zones)
            for zones in zone_sets(layout.zone_count, size)
        )
        ordered += [(zones, cost == costed[0][0]) for cost, zones in costed]
    return ordered
