import math
import operator
from collections.abc import Iterable, Iterator
from functools import reduce
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from berth.engine.arrays import MAX_SCORE, Mask, Numbers, any_of, extremes
from berth.engine.changes import Change
from berth.engine.cluster import Cluster
from berth.engine.groupings import by_label
from berth.engine.plugin import Args, Plugin, Rejection, first_that_applies
from berth.engine.pod_matching import BySelector, PodCounts
from berth.engine.table import Index, NodeTable
from berth.engine.tally import Tally
from berth.model.pod import Pod, PodAffinity, PodTerm
from berth.model.reasons import AVOIDS, FAR, REPELLED
from berth.model.selectors import selects

Role = Literal["near", "away_from", "preferred"]
_ROLES: tuple[Role, ...] = ("near", "away_from", "preferred")
_NO_AFFINITY = PodAffinity()


class InterPodAffinityArgs(Args, frozen=True):
    hard_pod_affinity_weight: Annotated[int, Meta(ge=0, le=100)] = 1
    ignore_preferred_terms_of_existing_pods: bool = False


class _PlacedTerms(Index):
    """The terms that placed pods carry, which also bind the pods that come later."""

    def __init__(self, table: NodeTable) -> None:
        super().__init__(table)
        self.pod_count = 0
        """How many carry any."""
        self._holders: dict[Role, Tally[PodTerm]] = {role: Tally(table.size) for role in _ROLES}
        self._terms: dict[Role, BySelector[PodTerm]] = {role: BySelector() for role in _ROLES}

    def count_pod(self, pod: Pod, row: int, sign: int) -> None:
        if pod.pod_affinity is None:
            return
        self.pod_count += sign
        for role in _ROLES:
            holders = self._holders[role]
            for term in getattr(pod.pod_affinity, role):
                if term.selector is None:
                    continue
                if term not in holders.rows:
                    self._terms[role].add(term, term.selector)
                holders.add(term, row, sign)
                if term not in holders.rows:
                    self._terms[role].remove(term, term.selector)

    def about(self, pod: Pod, role: Role, cluster: Cluster) -> Iterator[tuple[PodTerm, Numbers]]:
        """The terms that cover `pod`, each with how many pods carry it on each row."""
        if self._holders[role].rows:
            for term in self._terms[role].candidates(pod.labels):
                if _covers(term, pod, cluster):
                    yield term, self._holders[role].column(term)


class InterPodAffinity(Plugin):
    """Keeps a pod near some pods and away from others, by its own terms and by theirs."""

    default_weight = 2
    args_type = InterPodAffinityArgs
    wakes_on = (
        Change.POD_PLACED
        | Change.POD_REMOVED
        | Change.POD_LABELS
        | Change.NODE_LABELS
        | Change.NODE_REMOVED
        | Change.OTHER_OBJECT
    )

    def filter(self, pod: Pod, cluster: Cluster) -> Iterable[Rejection]:
        table, own = cluster.table, pod.pod_affinity or _NO_AFFINITY
        placed = table.index(_PlacedTerms)
        if not (pod.pod_affinity or placed.pod_count):
            return ()
        rejections = []
        if own.near:
            far = ~_near_all(pod, own.near, cluster)
            rejections.append(Rejection(FAR, far))
        avoided = [(term, _covered_pods((term,), cluster)) for term in own.away_from]
        repelling = list(placed.about(pod, "away_from", cluster))
        for reason, terms in ((AVOIDS, avoided), (REPELLED, repelling)):
            if terms:
                rejections.append(Rejection(reason, _near_any(terms, table), True))
        return first_that_applies(*rejections)

    def filter_past_preemption(self, pod: Pod, cluster: Cluster) -> Iterable[Rejection] | None:
        table, own = cluster.table, pod.pod_affinity or _NO_AFFINITY
        if own.near:
            return None

        def remaining(term: PodTerm, pods: Numbers, evicted: Numbers) -> Mask:
            return by_label(table, term.topology_key).group_totals(pods) > evicted

        avoids, repelled = np.zeros(table.size, np.bool_), np.zeros(table.size, np.bool_)
        for term in own.away_from:
            evicted = _covered_pods((term,), cluster, below=pod.priority)
            avoids |= remaining(term, _covered_pods((term,), cluster), evicted)
        for term, holders in table.index(_PlacedTerms).about(pod, "away_from", cluster):
            repelled |= remaining(term, holders, _repelling_pods(term, table, below=pod.priority))
        return first_that_applies(Rejection(AVOIDS, avoids), Rejection(REPELLED, repelled))

    def looks_beyond_node(self, pod: Pod, cluster: Cluster) -> bool:
        own = pod.pod_affinity or _NO_AFFINITY
        repelling = cluster.table.index(_PlacedTerms).about(pod, "away_from", cluster)
        return bool(own.near or own.away_from or next(repelling, None))

    def minds(self, pod: Pod, cluster: Cluster, others: list[Pod]) -> Iterable[Pod]:
        own = pod.pod_affinity or _NO_AFFINITY
        for term in (*own.near, *own.away_from):
            yield from (other for other in others if _covers(term, other, cluster))
        for other in others:
            if theirs := other.pod_affinity:
                yield from (other for term in theirs.away_from if _covers(term, pod, cluster))

    def score(self, pod: Pod, cluster: Cluster, feasible: Mask) -> Numbers | int | None:
        if not (pod.pod_affinity or cluster.table.index(_PlacedTerms).pod_count):
            return None
        raw: Numbers | None = None
        for term, weight, pods in self._pulls(pod, cluster):
            nearby = by_label(cluster.table, term.topology_key).group_totals(pods)
            if any_of(nearby):
                nearby *= float(weight)
                raw = nearby if raw is None else np.add(raw, nearby, out=raw)
        if raw is None:
            return None
        lowest, highest = extremes(raw, feasible)
        if lowest == highest:
            return 0
        raw -= lowest
        raw /= highest - lowest
        raw *= float(MAX_SCORE)
        return np.trunc(raw, out=raw)

    def _pulls(self, pod: Pod, cluster: Cluster) -> Iterator[tuple[PodTerm, int, Numbers]]:
        """Each term that pulls or pushes the pod, its weight, and the pods behind it by row."""
        preferred = pod.pod_affinity.preferred if pod.pod_affinity else ()
        if not preferred and self.args.ignore_preferred_terms_of_existing_pods:
            return
        for term in preferred:
            yield term, term.weight, _covered_pods((term,), cluster)
        placed = cluster.table.index(_PlacedTerms)
        for term, holders in placed.about(pod, "preferred", cluster):
            yield term, term.weight, holders
        if self.args.hard_pod_affinity_weight:
            for term, holders in placed.about(pod, "near", cluster):
                yield term, self.args.hard_pod_affinity_weight, holders


def _covers(term: PodTerm, pod: Pod, cluster: Cluster) -> bool:
    return selects(term.selector, pod.labels) and (
        pod.namespace in term.namespaces
        or selects(term.namespace_selector, cluster.namespace_labels(pod.namespace))
    )


def _covered_pods(terms: tuple[PodTerm, ...], cluster: Cluster, below: float = math.inf) -> Numbers:
    """By row: the placed pods that all of the terms cover, with a priority below a bound."""
    reads_namespaces = any(term.namespace_selector for term in terms)
    return cluster.table.index(PodCounts).by_row(
        (terms, below, cluster.revisions["Namespace"] if reads_namespaces else None),
        terms[0].selector or (),
        lambda pod: pod.priority < below and all(_covers(term, pod, cluster) for term in terms),
    )


def _repelling_pods(term: PodTerm, table: NodeTable, below: int) -> Numbers:
    return table.index(PodCounts).by_row(
        ("repelling", term, below),
        (),
        lambda pod: pod.priority < below and term in (pod.pod_affinity or _NO_AFFINITY).away_from,
    )


def _near_all(pod: Pod, terms: tuple[PodTerm, ...], cluster: Cluster) -> Mask:
    pods = _covered_pods(terms, cluster)
    domains = [by_label(cluster.table, term.topology_key) for term in terms]
    near = np.array([domain.group_has(pods) for domain in domains])
    # The first pod of a group that must keep together has nobody to be near yet.
    if not near.any() and all(_covers(term, pod, cluster) for term in terms):
        near = np.array([domain.has_value for domain in domains])
    return np.asarray(near.all(axis=0))


def _near_any(terms: list[tuple[PodTerm, Numbers]], table: NodeTable) -> Mask:
    each = [by_label(table, term.topology_key).group_has(pods) for term, pods in terms]
    return reduce(operator.or_, each)
