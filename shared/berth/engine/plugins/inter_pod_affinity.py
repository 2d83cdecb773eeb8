import math
import operator
from collections.abc import Iterable, Iterator
from functools import cache, reduce
from typing import Annotated

import numpy as np
from msgspec import Meta
from msgspec.structs import replace

from berth.engine.plugin import (
    Args,
    Objection,
    Plugin,
    Rejection,
    abridged,
    first_that_applies,
    node_at,
)
from berth.engine.plugins.pod_topology_spread import domain_text, pods_in_domain
from berth.engine.state.arrays import MAX_SCORE, Mask, Numbers, any_of, extremes
from berth.engine.state.changes import Change
from berth.engine.state.cluster import Cluster
from berth.engine.state.groupings import by_label
from berth.engine.state.placed_terms import MatchedTerm, PlacedTerms
from berth.engine.state.pod_matching import Placed, PodCounts, covered, covers
from berth.engine.state.table import NodeTable
from berth.model.pod import Pod, PodAffinity, PodTerm
from berth.model.reasons import Cause, Reason
from berth.words import joined, listed, selector_text, titles

_NO_AFFINITY = PodAffinity()


class InterPodAffinityArgs(Args, frozen=True):
    hard_pod_affinity_weight: Annotated[int, Meta(ge=0, le=100)] = 1
    ignore_preferred_terms_of_existing_pods: bool = False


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
        placed = table.index(PlacedTerms)
        if not (pod.pod_affinity or placed.pod_count):
            return ()
        rejections = []
        if own.near:
            rejections.append(Rejection(Reason.POD_AFFINITY, ~_near_all(pod, own.near, cluster)))
        if terms := [_own_term(pod, term, cluster) for term in own.away_from]:
            rejections.append(Rejection(Reason.POD_ANTI_AFFINITY, _near_any(terms, table), True))
        if terms := list(placed.terms_matching(pod, "away_from", cluster)):
            excluded = _near_any(terms, table)
            rejections.append(Rejection(Reason.EXISTING_ANTI_AFFINITY, excluded, True))
        return first_that_applies(*rejections)

    def filter_past_preemption(self, pod: Pod, cluster: Cluster) -> Iterable[Rejection] | None:
        table, own = cluster.table, pod.pod_affinity or _NO_AFFINITY
        if own.near:
            return None

        def remaining(key: str, pods: Numbers, evicted: Numbers | float) -> Mask:
            return by_label(table, key).group_totals(pods) > evicted

        by_own, by_existing = np.zeros(table.size, np.bool_), np.zeros(table.size, np.bool_)
        for term in own.away_from:
            evicted = _covered_pods(pod, (term,), cluster, below=pod.priority)
            by_own |= remaining(term.topology_key, _covered_pods(pod, (term,), cluster), evicted)
        placed, repelling = table.index(PlacedTerms), dict[str, Numbers]()
        for key, _, pods in placed.terms_matching(pod, "away_from", cluster):
            repelling[key] = pods + repelling.get(key, 0)
        evictable = placed.evictable(pod, cluster)
        for key, pods in repelling.items():
            by_existing |= remaining(key, pods, evictable.get(key, 0))
        return first_that_applies(
            Rejection(Reason.POD_ANTI_AFFINITY, by_own),
            Rejection(Reason.EXISTING_ANTI_AFFINITY, by_existing),
        )

    def looks_beyond_node(self, pod: Pod, cluster: Cluster) -> bool:
        own, placed = pod.pod_affinity or _NO_AFFINITY, cluster.table.index(PlacedTerms)
        return bool(own.near or own.away_from or placed.is_repelled(pod, cluster))

    def affected_by(self, pod: Pod, cluster: Cluster, others: list[Pod]) -> Iterable[Pod]:
        own, placed = pod.pod_affinity or _NO_AFFINITY, cluster.table.index(PlacedTerms)
        if terms := (*own.near, *own.away_from):
            rest = [(other, 0) for other in others]
            for term in terms:
                if found := {other.uid: other for other, _ in covered(term, rest, cluster)}:
                    yield from found.values()
                    rest = [each for each in rest if each[0].uid not in found]
        for other in others:
            if other.pod_affinity and placed.repelling_keys(other, pod, cluster) is not None:
                yield other

    def score(self, pod: Pod, cluster: Cluster, feasible: Mask) -> Numbers | int | None:
        if not (pod.pod_affinity or cluster.table.index(PlacedTerms).pod_count):
            return None
        raw: Numbers | None = None
        for key, weight, pods in self._scored_terms(pod, cluster):
            nearby = by_label(cluster.table, key).group_totals(pods)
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

    def explain(self, pod: Pod, cluster: Cluster, given: list[Rejection]) -> Iterable[Objection]:
        """The filter gives a node only one reason, so it is run again for each rule by itself."""
        own = pod.pod_affinity or _NO_AFFINITY

        def rejected(rules: PodAffinity, code: Reason) -> Iterator[Rejection]:
            found = self.filter(replace(pod, pod_affinity=rules), cluster)
            return (each for each in found if each.code is code and each.nodes.any())

        for each in rejected(PodAffinity(near=own.near), Reason.POD_AFFINITY):
            yield _unmet_affinity(cluster, own.near, each)
        by_term = (
            _own_anti_affinity(cluster, term, each)
            for term in dict.fromkeys(own.away_from)
            for each in rejected(PodAffinity(away_from=(term,)), Reason.POD_ANTI_AFFINITY)
        )
        yield from abridged(by_term, "anti-affinity terms")
        for each in rejected(_NO_AFFINITY, Reason.EXISTING_ANTI_AFFINITY):
            yield _existing_anti_affinity(pod, cluster, each)

    def _scored_terms(self, pod: Pod, cluster: Cluster) -> Iterator[MatchedTerm]:
        """The terms that count towards the score: the pod's own, and placed pods' that match it."""
        preferred = pod.pod_affinity.preferred if pod.pod_affinity else ()
        if not preferred and self.args.ignore_preferred_terms_of_existing_pods:
            return
        for term in preferred:
            yield _own_term(pod, term, cluster)
        placed = cluster.table.index(PlacedTerms)
        yield from placed.terms_matching(pod, "preferred", cluster)
        if self.args.hard_pod_affinity_weight:
            for key, _, pods in placed.terms_matching(pod, "near", cluster):
                yield MatchedTerm(key, self.args.hard_pod_affinity_weight, pods)


def _own_term(pod: Pod, term: PodTerm, cluster: Cluster) -> MatchedTerm:
    return MatchedTerm(term.topology_key, term.weight, _covered_pods(pod, (term,), cluster))


def _covered_pods(
    pod: Pod, terms: tuple[PodTerm, ...], cluster: Cluster, below: float = math.inf
) -> Numbers:
    """By row: the placed pods that all of these terms cover, with a priority below a bound."""

    def matching(pods: Placed) -> Placed:
        for term in terms:
            pods = covered(term, pods, cluster)
        return pods if below == math.inf else [each for each in pods if each[0].priority < below]

    reads_namespaces = any(term.namespace_selector for term in terms)
    key = (terms, below, cluster.revisions["Namespace"] if reads_namespaces else None)
    first = terms[0]
    namespaces = first.namespaces if first.namespace_selector is None else None
    counts = cluster.table.index(PodCounts)
    return counts.by_row(pod, key, namespaces, first.selector or (), matching)


def _near_all(pod: Pod, terms: tuple[PodTerm, ...], cluster: Cluster) -> Mask:
    pods = _covered_pods(pod, terms, cluster)
    domains = [by_label(cluster.table, key) for key in {term.topology_key for term in terms}]
    near = np.array([domain.group_has(pods) for domain in domains])
    # The first pod of a group that must keep together has nobody to be near yet.
    if not near.any() and all(covers(term, pod, cluster) for term in terms):
        near = np.array([domain.has_value for domain in domains])
    return np.asarray(near.all(axis=0))


def _near_any(terms: list[MatchedTerm], table: NodeTable) -> Mask:
    return reduce(operator.or_, [by_label(table, key).group_has(pods) for key, _, pods in terms])


def _unmet_affinity(
    cluster: Cluster, terms: tuple[PodTerm, ...], rejection: Rejection
) -> Objection:
    wanted = joined([*dict.fromkeys(selector_text(term.selector) for term in terms)], " and ")

    def detail(row: int) -> str:
        labels = node_at(cluster, row).labels
        if missing := [term.topology_key for term in terms if term.topology_key not in labels]:
            return f"lacks the label {missing[0]}, by which it must be near a pod with {wanted}"
        places = dict.fromkeys(domain_text(cluster, term.topology_key, row) for term in terms)
        return f"needs a pod with {wanted} {' and '.join(places)}"

    return Objection(Cause.POD_AFFINITY, (wanted,), rejection.reason, rejection.nodes, detail)


def _own_anti_affinity(cluster: Cluster, term: PodTerm, rejection: Rejection) -> Objection:
    matching = pods_in_domain(
        cluster.table, term.topology_key, lambda pods: covered(term, pods, cluster)
    )
    selector = selector_text(term.selector)

    def detail(row: int) -> str:
        place = domain_text(cluster, term.topology_key, row)
        return f"must keep away from {titles(matching(row))} ({selector}) {place}"

    return Objection(
        Cause.POD_ANTI_AFFINITY,
        (selector,),
        rejection.reason,
        rejection.nodes,
        detail,
        lambda row: _if_alone(matching(row)),
    )


def _existing_anti_affinity(pod: Pod, cluster: Cluster, rejection: Rejection) -> Objection:
    @cache
    def by_domain() -> dict[str, dict[str | None, list[Pod]]]:
        found: dict[str, dict[str | None, list[Pod]]] = {}
        terms = cluster.table.index(PlacedTerms)
        for other, row in cluster.table.placed.values():
            if other.pod_affinity and (node := cluster.table.nodes[row]):
                for key in terms.repelling_keys(other, pod, cluster) or ():
                    if key in node.labels:
                        found.setdefault(key, {}).setdefault(node.labels[key], []).append(other)
        return found

    def excluding(row: int) -> dict[str, list[Pod]]:
        labels = node_at(cluster, row).labels
        found = {key: pods.get(labels.get(key)) for key, pods in sorted(by_domain().items())}
        return {key: pods for key, pods in found.items() if pods}

    def detail(row: int) -> str:
        places = [
            f"{titles(pods)} {domain_text(cluster, key, row)}"
            for key, pods in excluding(row).items()
        ]
        return f"excluded by the anti-affinity of {listed(places)}"

    def blocking_pods(row: int) -> list[Pod]:
        return _if_alone([other for pods in excluding(row).values() for other in pods])

    return Objection(
        Cause.EXISTING_ANTI_AFFINITY, (), rejection.reason, rejection.nodes, detail, blocking_pods
    )


def _if_alone(pods: list[Pod]) -> list[Pod]:
    """Removing one pod helps only if no other is in the way."""
    return pods if len({pod.uid for pod in pods}) == 1 else []
