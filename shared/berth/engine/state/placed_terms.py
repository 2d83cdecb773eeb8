"""The affinity terms that placed pods carry, which also bind the pods that come later.

A placed pod cannot be refused, so it may carry thousands. The terms of an ordinary pod are indexed
one by one. Those of a large pod stay together as a `_TermSet`, which is one step to place or evict,
and a few array operations to match against a pod.

Many placed pods may have terms that no index rules out. So what all terms do to one shape of pod
is added up once, as an `_Effect`, which then only catches up with the pods that came or went.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Literal, NamedTuple, TypeVar

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from berth.engine.state.arrays import Numbers
from berth.engine.state.cache import LruCache
from berth.engine.state.cluster import Cluster
from berth.engine.state.groupings import label_keys
from berth.engine.state.pod_matching import BySelector, ManySelectors, covers
from berth.engine.state.table import Index, NodeTable
from berth.engine.state.tally import Tally
from berth.model.node import Node
from berth.model.pod import Pod, PodAffinity, PodTerm
from berth.model.selectors import Requirement

Role = Literal["near", "away_from", "preferred"]
_ROLES: tuple[Role, ...] = ("near", "away_from", "preferred")
# A term, a requirement, a value and a namespace count one each, so a usual term comes to four.
_ORDINARY_SIZE_MAX = 48
_SHAPES_MAX = 64
# Catching up with one ordinary pod costs about as much as matching this many terms anew.
_TERMS_PER_POD = 8
_SPARSE_ROWS_MAX = 32

Key = TypeVar("Key", bound=Hashable)
Holders = Counter[tuple[int, int]]
"""Pods by row and priority."""
_Held = dict[int, int] | Numbers
"""The pods that carry a term, as counts by row. A dict is quicker for a few rows."""


class MatchedTerm(NamedTuple):
    """A term that covers some pod, or several such terms added up."""

    topology_key: str
    weight: int
    pods: Numbers
    """By row: the pods behind it. The caller must not alter it."""


class _Kind(NamedTuple):
    """Terms of one kind can be added up."""

    role: Role
    topology_key: str
    sign: int


class _TermSet:
    """The terms of the large pods that have the same rules. They are indexed when first needed."""

    def __init__(self, rules: PodAffinity) -> None:
        self.holders: Holders = Counter()
        self._rules = rules
        self._terms = [term for role in _ROLES for term in getattr(rules, role)]
        self.selector_keys = {rule.key for term in self._terms for rule in term.selector or ()}
        self._named = frozenset(chain.from_iterable(term.namespaces for term in self._terms))
        self._selects_namespaces = any(t.namespace_selector is not None for t in self._terms)

    def covering(self, pod: Pod, cluster: Cluster) -> tuple[bool, dict[_Kind, int]]:
        """Whether a required anti-affinity term covers the pod, and the weight of all that do.

        A required term weighs 1. Keys that no node has are left out.
        """
        if not (self._selects_namespaces or pod.namespace in self._named):
            return False, {}
        covered = self._by_namespace.selecting(cluster.namespace_labels(pod.namespace))
        if pod.namespace in self._named:
            covered |= self._by_name.selecting({"": pod.namespace})
        covered &= self._by_labels.selecting(pod.labels)
        by_key, codes, weights = self._kinds
        totals = np.bincount(codes, weights * covered)
        keys = sorted(by_key.keys() & label_keys(cluster.table))
        found = {kind: int(totals[code]) for key in keys for kind, code in by_key[key].items()}
        away = covered[len(self._rules.near) :][: len(self._rules.away_from)]
        return bool(away.any()), {kind: total for kind, total in found.items() if total}

    @cached_property
    def _by_labels(self) -> ManySelectors:
        return ManySelectors([term.selector for term in self._terms])

    @cached_property
    def _by_namespace(self) -> ManySelectors:
        return ManySelectors([term.namespace_selector for term in self._terms])

    @cached_property
    def _by_name(self) -> ManySelectors:
        return ManySelectors([(Requirement("", "In", term.namespaces),) for term in self._terms])

    @cached_property
    def _kinds(self) -> tuple[dict[str, dict[_Kind, int]], NDArray[np.intp], Numbers]:
        """The code of each kind, by its key; then each term's code, and its weight."""
        by_key: dict[str, dict[_Kind, int]] = {}
        codes: list[int] = []
        for role in _ROLES:
            for term in getattr(self._rules, role):
                kind = _Kind(role, term.topology_key, -1 if term.weight < 0 else 1)
                codes.append(by_key.setdefault(term.topology_key, {}).setdefault(kind, len(codes)))
        weights = [abs(term.weight) or 1 for term in self._terms]
        return by_key, np.array(codes, np.intp), np.array(weights, np.float64)


@dataclass
class _Effect:
    """What all placed terms do to one shape of pod."""

    pod: Pod
    """One of that shape, with only the labels that make the shape."""
    terms: dict[_Kind, Numbers] = field(default_factory=dict)
    """Only for keys that some node has."""
    repelling_count: int = 0
    """Of the required anti-affinity terms of ordinary pods, once for each pod."""
    repelling_term_sets: dict[_TermSet, dict[str, int]] = field(default_factory=dict)
    """For each that repels it, how many terms do, by topology key."""
    backlog: Counter[tuple[PodAffinity | _TermSet, int]] = field(default_factory=Counter)
    """By rules and row: the pods that have come since it was last used, less those that left."""
    backlog_max: int = 0


class PlacedTerms(Index):
    def __init__(self, table: NodeTable) -> None:
        super().__init__(table)
        self.pod_count = 0
        """How many carry any."""
        self._holders: dict[Role, Tally[PodTerm]] = {role: Tally(table.size) for role in _ROLES}
        self._terms: dict[tuple[Role, str | None], BySelector[PodTerm]] = {}
        """By the namespace that a term names, or None if it selects namespaces."""
        self._repellers: defaultdict[PodTerm, Holders] = defaultdict(Counter)
        self._term_sets: dict[PodAffinity, _TermSet] = {}
        self._term_set_of: dict[str, _TermSet] = {}
        self._term_set_holders: Tally[_TermSet] = Tally(table.size)
        self._selector_keys: Counter[str] = Counter()
        """The pod labels that some term reads. Others, such as a pod's index, change no effect."""
        self._node_keys: frozenset[str] | None = None
        self._effects: LruCache[_Effect] = LruCache(_SHAPES_MAX)
        self._latest: tuple[Pod, int, _Effect] | None = None
        """With the revision of namespaces. One decision asks for its pod's several times."""

    def terms_matching(self, pod: Pod, role: Role, cluster: Cluster) -> Iterator[MatchedTerm]:
        """The terms of that role that cover `pod`, added up by topology key and sign."""
        for kind, pods in self._effect(pod, cluster).terms.items():
            if kind.role == role:
                yield MatchedTerm(kind.topology_key, kind.sign, pods)

    def is_repelled(self, pod: Pod, cluster: Cluster) -> bool:
        effect = self._effect(pod, cluster)
        return bool(effect.repelling_count or effect.repelling_term_sets)

    def repelling_keys(self, other: Pod, pod: Pod, cluster: Cluster) -> list[str] | None:
        """The keys by which `other`, placed or not, keeps `pod` away. None if it has no such term.

        Those that no node has may be left out.
        """
        if term_set := self._term_set_of.get(other.uid):
            keys = self._effect(pod, cluster).repelling_term_sets.get(term_set)
            return None if keys is None else list(keys)
        terms = other.pod_affinity.away_from if other.pod_affinity else ()
        return [term.topology_key for term in terms if covers(term, pod, cluster)] or None

    def evictable(self, pod: Pod, cluster: Cluster) -> dict[str, Numbers]:
        """By topology key and row: the share of what repels `pod` that has a lower priority."""
        shares: defaultdict[str, Numbers] = defaultdict(lambda: np.zeros(self.table.size))
        node_keys = label_keys(self.table)

        def add(key: str, holders: Holders, term_count: int) -> None:
            for (row, priority), count in holders.items():
                if priority < pod.priority:
                    shares[key][row] += count * term_count

        for term in self._candidates(pod, "away_from"):
            if term.topology_key in node_keys and covers(term, pod, cluster):
                add(term.topology_key, self._repellers[term], 1)
        for term_set, by_key in self._effect(pod, cluster).repelling_term_sets.items():
            for key, term_count in by_key.items():
                add(key, term_set.holders, term_count)
        return shares

    def count_node(self, node: Node, row: int, sign: int) -> None:
        self._node_keys = self._latest = None

    def count_pod(self, pod: Pod, row: int, sign: int) -> None:
        rules = pod.pod_affinity
        if rules is None:
            return
        self.pod_count += sign
        self._latest = None
        if pod.uid in self._term_set_of or (sign > 0 and _is_large(rules)):
            self._count_term_set(pod, rules, row, sign)
            return
        for role in _ROLES:
            for term in getattr(rules, role):
                self._count_term(term, role, row, sign)
        for term in set(rules.away_from):
            _add(self._repellers[term], (row, pod.priority), sign)
            if not self._repellers[term]:
                del self._repellers[term]
        self._note(rules, row, sign)

    def _count_term(self, term: PodTerm, role: Role, row: int, sign: int) -> None:
        holders = self._holders[role]
        was_held = term in holders.rows
        holders.add(term, row, sign)
        if term.selector is None or was_held == (term in holders.rows):
            return
        for rule in term.selector:
            _add(self._selector_keys, rule.key, sign)
        for namespace in term.namespaces if term.namespace_selector is None else (None,):
            terms = self._terms.setdefault((role, namespace), BySelector())
            if was_held:
                terms.remove(term)
            else:
                terms.add(term, term.selector)
            if terms.is_empty:
                del self._terms[role, namespace]

    def _count_term_set(self, pod: Pod, rules: PodAffinity, row: int, sign: int) -> None:
        if sign < 0:
            term_set = self._term_set_of.pop(pod.uid)
        elif (found := self._term_sets.get(rules)) is not None:
            term_set = self._term_set_of[pod.uid] = found
        else:
            # Not dropped with its last pod, which preemption or an update may bring straight back.
            for unheld in [key for key, each in self._term_sets.items() if not each.holders]:
                for key in self._term_sets.pop(unheld).selector_keys:
                    _add(self._selector_keys, key, -1)
            term_set = self._term_set_of[pod.uid] = self._term_sets[rules] = _TermSet(rules)
            self._selector_keys.update(term_set.selector_keys)
        _add(term_set.holders, (row, pod.priority), sign)
        self._term_set_holders.add(term_set, row, sign)
        self._note(term_set, row, sign)

    def _note(self, rules: PodAffinity | _TermSet, row: int, sign: int) -> None:
        """Drops each effect that would be quicker to add up anew than to bring up to date."""
        for shape, effect in list(self._effects.items.items()):
            _add(effect.backlog, (rules, row), sign)
            if len(effect.backlog) > effect.backlog_max:
                del self._effects.items[shape]

    def _candidates(self, pod: Pod, role: Role) -> Iterator[PodTerm]:
        """The terms of ordinary pods that may cover `pod`."""
        for namespace in (pod.namespace, None):
            if terms := self._terms.get((role, namespace)):
                yield from terms.candidates(pod.labels)

    def _effect(self, pod: Pod, cluster: Cluster) -> _Effect:
        revision = cluster.revisions["Namespace"]
        if self._latest and self._latest[0] is pod and self._latest[1] == revision:
            return self._latest[2]
        if self._node_keys is None:
            self._node_keys = frozenset(label_keys(self.table))
        labels = {key: value for key, value in pod.labels.items() if key in self._selector_keys}
        shape = (pod.namespace, revision, self._node_keys, *labels.items())
        effect = self._effects.get(
            shape, lambda: self._add_up(replace(pod, labels=labels), cluster)
        )
        if effect.backlog:
            self._catch_up(effect, cluster)
        self._latest = pod, revision, effect
        return effect

    def _add_up(self, pod: Pod, cluster: Cluster) -> _Effect:
        effect, term_count = _Effect(pod), 0
        for role in _ROLES:
            holders = self._holders[role]
            for term in self._candidates(pod, role):
                term_count += 1
                if covers(term, pod, cluster):
                    self._add_term(effect, role, term, _held(holders, term))
        for term_set in self._term_set_holders.rows:
            self._add_term_set(effect, term_set, _held(self._term_set_holders, term_set), cluster)
        effect.backlog_max = term_count // _TERMS_PER_POD + len(self._term_set_holders.rows)
        return effect

    def _catch_up(self, effect: _Effect, cluster: Cluster) -> None:
        while effect.backlog:
            (rules, row), count = effect.backlog.popitem()
            if isinstance(rules, _TermSet):
                self._add_term_set(effect, rules, {row: count}, cluster)
                continue
            for role in _ROLES:
                for term in getattr(rules, role):
                    if covers(term, effect.pod, cluster):
                        self._add_term(effect, role, term, {row: count})

    def _add_term(self, effect: _Effect, role: Role, term: PodTerm, held: _Held) -> None:
        if role == "away_from":
            effect.repelling_count += int(
                sum(held.values()) if isinstance(held, dict) else held.sum()
            )
        if term.topology_key in (self._node_keys or ()):
            weight = term.weight if role == "preferred" else 1
            kind = _Kind(role, term.topology_key, (weight > 0) - (weight < 0))
            self._add_pull(effect, kind, abs(weight) or 1, held)

    def _add_term_set(
        self, effect: _Effect, term_set: _TermSet, held: _Held, cluster: Cluster
    ) -> None:
        repels, weights = term_set.covering(effect.pod, cluster)
        if repels and term_set.holders:
            away = (item for item in weights.items() if item[0].role == "away_from")
            effect.repelling_term_sets[term_set] = {
                kind.topology_key: count for kind, count in away
            }
        else:
            effect.repelling_term_sets.pop(term_set, None)
        for kind, weight in weights.items():
            self._add_pull(effect, kind, weight, held)

    def _add_pull(self, effect: _Effect, kind: _Kind, weight: int, held: _Held) -> None:
        if kind not in effect.terms:
            effect.terms[kind] = np.zeros(self.table.size)
        pods = effect.terms[kind]
        if isinstance(held, dict):
            for row, count in held.items():
                pods[row] = pods.item(row) + count * weight
        else:
            pods += held if weight == 1 else held * float(weight)


def _held(holders: Tally[Key], tag: Key) -> _Held:
    rows = holders.rows[tag]
    return rows if len(rows) <= _SPARSE_ROWS_MAX else holders.column(tag)


def _is_large(rules: PodAffinity) -> bool:
    size = 0
    for term in chain(rules.near, rules.away_from, rules.preferred):
        size += 1 + len(term.namespaces)
        for requirement in chain(term.selector or (), term.namespace_selector or ()):
            size += 1 + len(requirement.values)
        if size > _ORDINARY_SIZE_MAX:
            # Only 0.1.0 logged a term twice, and its preemption took the repeat for another pod's.
            return len(set(rules.away_from)) == len(rules.away_from)
    return False


def _add(counts: Counter[Key], key: Key, sign: int) -> None:
    if total := counts.get(key, 0) + sign:
        counts[key] = total
    else:
        counts.pop(key)
