"""Selectors against pods: one pod against many selectors, and one selector against many pods."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import numpy as np

from berth.engine.state.arrays import Mask, Numbers
from berth.engine.state.cache import LruCache
from berth.engine.state.cluster import Cluster
from berth.engine.state.table import Index, NodeTable
from berth.model.pod import Pod, PodTerm
from berth.model.selectors import Requirement, Selector, selects

_COUNTS_MAX = 1024
# Enough for one pod at the limits, in preemption too.
_LARGE_PODS_COUNTS_MAX = 256
_ORDINARY_RULES_MAX = 16
_INDEXED_VALUES_MAX = 64
_COMPARED_REQUIREMENTS_MAX = 6
# A selector that names more namespaces is indexed as one that reaches them all.
_INDEXED_NAMESPACES_MAX = 8
# A count is dropped once catching up would cost more than building it anew, within these bounds.
_BACKLOG_MIN, _BACKLOG_MAX = 256, 4096

Item = TypeVar("Item", bound=Hashable)
Label = tuple[str, str]
Placed = list[tuple[Pod, int]]
"""Pods, each with its row."""


def _indexable_requirements(selector: Selector) -> list[Requirement]:
    """Some requirements that list the few values of which a matching pod must have one."""
    listing = [r for r in selector if r.operator == "In" and len(r.values) <= _INDEXED_VALUES_MAX]
    return listing[:_COMPARED_REQUIREMENTS_MAX]


def covers(term: PodTerm, pod: Pod, cluster: Cluster) -> bool:
    return selects(term.selector, pod.labels) and (
        pod.namespace in term.namespaces
        or selects(term.namespace_selector, cluster.namespace_labels(pod.namespace))
    )


def covered(term: PodTerm, pods: Placed, cluster: Cluster) -> Placed:
    """Those that the term `covers`, many times as fast."""
    if pods and term.namespace_selector != ():
        present = {pod.namespace for pod, _ in pods}
        reached = present.intersection(term.namespaces)
        if term.namespace_selector:
            labels_of = cluster.namespace_labels
            reached.update(n for n in present if selects(term.namespace_selector, labels_of(n)))
        if len(reached) < len(present):
            pods = [each for each in pods if each[0].namespace in reached]
    return selected(term.selector, pods)


def selected(selector: Selector | None, pods: Placed) -> Placed:
    """Those that the selector `selects`, many times as fast."""
    if selector is None or not pods:
        return []
    absent = set()
    for rule in selector:
        key, values = rule.key, frozenset(rule.values)
        if rule.operator == "In":
            pods = [each for each in pods if each[0].labels.get(key) in values]
        elif rule.operator == "NotIn":
            pods = [each for each in pods if each[0].labels.get(key) not in values]
        elif rule.operator == "Exists":
            pods = [each for each in pods if key in each[0].labels]
        else:
            absent.add(key)
    return [each for each in pods if absent.isdisjoint(each[0].labels)] if absent else pods


class ManySelectors:
    """A fixed list of selectors, matched all at once by counting the rules that each has unmet.

    A label meets an `In` or `Exists` rule, which is noted as the selector's number plus the count
    of selectors, or it breaks one of the other two, which is noted as the number alone.
    """

    def __init__(self, selectors: Sequence[Selector | None]) -> None:
        unmet = [int(selector is None) for selector in selectors]
        notes: defaultdict[Label | str, list[int]] = defaultdict(list)
        self._long_lists: dict[str, list[tuple[frozenset[str], int]]] = {}
        for number, selector in enumerate(selectors):
            for rule in selector or ():
                wants_label = rule.operator in ("In", "Exists")
                unmet[number] += wants_label
                note, values = number + len(selectors) * wants_label, frozenset(rule.values)
                if rule.operator not in ("In", "NotIn"):
                    notes[rule.key].append(note)
                elif len(values) > _INDEXED_VALUES_MAX:
                    self._long_lists.setdefault(rule.key, []).append((values, note))
                else:
                    for value in values:
                        notes[rule.key, value].append(note)
        self._unmet_without_labels = np.array(unmet, np.intp)
        self._notes = {cause: np.array(each, np.intp) for cause, each in notes.items()}
        """By label, or by key alone."""

    def selecting(self, labels: Mapping[str, str]) -> Mask:
        unmet = self._unmet_without_labels
        notes = [self._notes[cause] for cause in (*labels, *labels.items()) if cause in self._notes]
        for key in self._long_lists.keys() & labels.keys():
            listing = [note for values, note in self._long_lists[key] if labels[key] in values]
            notes.append(np.array(listing, np.intp))
        if notes:
            counts = np.bincount(np.concatenate(notes), minlength=2 * len(unmet))
            unmet = unmet + counts[: len(unmet)] - counts[len(unmet) :]
        selecting: Mask = unmet == 0
        return selecting


class BySelector(Generic[Item]):
    """Finds, among many items with selectors, the few that could match some labels.

    An item is listed under one requirement: that whose labels list the fewest others so far. So a
    label that many selectors share, such as a Helm chart's component, lists almost none of them.
    """

    def __init__(self) -> None:
        self._by_label: dict[Label | None, dict[Item, None]] = {}
        self._labels_of: dict[Item, Collection[Label | None]] = {}

    @property
    def is_empty(self) -> bool:
        return not self._labels_of

    def add(self, item: Item, selector: Selector) -> None:
        if item in self._labels_of:
            return
        choices = [{(r.key, v) for v in r.values} for r in _indexable_requirements(selector)]
        labels = self._labels_of[item] = min(choices, key=self._listed_count, default=(None,))
        for label in labels:
            self._by_label.setdefault(label, {})[item] = None

    def remove(self, item: Item) -> None:
        for label in self._labels_of.pop(item):
            del self._by_label[label][item]
            if not self._by_label[label]:
                del self._by_label[label]

    def candidates(self, labels: Mapping[str, str]) -> list[Item]:
        """In an order that means nothing."""
        found: list[Item] = []
        if by_label := self._by_label:
            for label in (None, *labels.items()):
                if label in by_label:
                    found += by_label[label]
        return found

    def _listed_count(self, labels: Collection[Label | None]) -> int:
        return sum([len(self._by_label.get(label, ())) for label in labels])


@dataclass(eq=False)
class _Count:
    key: Hashable
    namespaces: Collection[str | None]
    """Those of the scopes that list it."""
    matching: Callable[[Placed], Placed]
    by_row: Numbers
    backlog_max: int
    came: Placed = field(default_factory=list)
    left: Placed = field(default_factory=list)


class _Scope:
    """The placed pods of one namespace, or of all, and the counts that they can change."""

    def __init__(self) -> None:
        self.pods: dict[str, tuple[Pod, int]] = {}
        self.counts: BySelector[_Count] = BySelector()
        self._uids: dict[str, dict[str, set[str]]] = {}
        """By label key, then value; only for keys that a selector has used and a pod has."""

    def count_pod(self, placed: tuple[Pod, int], sign: int) -> None:
        pod = placed[0]
        if sign > 0:
            self.pods[pod.uid] = placed
        else:
            del self.pods[pod.uid]
        for key in self._uids.keys() & pod.labels.keys() if self._uids else ():
            by_value, value = self._uids[key], pod.labels[key]
            if sign > 0:
                by_value.setdefault(value, set()).add(pod.uid)
                continue
            by_value[value].remove(pod.uid)
            if not by_value[value]:
                del by_value[value]
            if not by_value:
                del self._uids[key]

    def shortlist(self, selector: Selector) -> tuple[Selector, Placed]:
        """The requirement that the fewest pods meet, if any can be looked up, and those pods."""
        rarest: Selector = ()
        fewest: list[Collection[str]] = [self.pods]
        for rule in _indexable_requirements(selector):
            by_value = self._uids_by_value(rule.key)
            meeting: list[Collection[str]] = [by_value[v] for v in {*rule.values} if v in by_value]
            if not rarest or sum(map(len, meeting)) < sum(map(len, fewest)):
                rarest, fewest = (rule,), meeting
            if not meeting:
                break
        return rarest, [self.pods[uid] for uids in fewest for uid in uids]

    def _uids_by_value(self, key: str) -> dict[str, set[str]]:
        by_value = self._uids.get(key)
        if by_value is None:
            by_value = {}
            for pod, _ in self.pods.values():
                if key in pod.labels:
                    by_value.setdefault(pod.labels[key], set()).add(pod.uid)
            if by_value:
                self._uids[key] = by_value
        return by_value


class PodCounts(Index):
    """How many placed pods match a selector, by row.

    A pod that comes or goes is only noted, and is matched when the count is next used. So a pod's
    selectors cost no other pod anything.
    """

    def __init__(self, table: NodeTable) -> None:
        super().__init__(table)
        self._scopes: defaultdict[str | None, _Scope] = defaultdict(_Scope)
        """By namespace, if it has a pod or a count. None is for all, once a selector needs it."""
        self._counts: LruCache[_Count] = LruCache(_COUNTS_MAX, self._unlist)
        self._large_pods_counts: LruCache[_Count] = LruCache(_LARGE_PODS_COUNTS_MAX, self._unlist)
        """Apart, so that they do not push the others out."""

    def by_row(
        self,
        asking: Pod,
        key: Hashable,
        namespaces: tuple[str, ...] | None,
        selector: Selector,
        matching: Callable[[Placed], Placed],
    ) -> Numbers:
        """`key` names `matching`, which keeps only pods that `selector` selects in `namespaces`.

        None stands for any namespace. The result holds until a pod comes or goes. The caller must
        not alter it.
        """
        is_apart = key in self._large_pods_counts.items or (
            _has_many_rules(asking) and key not in self._counts.items
        )
        counts = self._large_pods_counts if is_apart else self._counts
        count = counts.get(key, lambda: self._build(key, namespaces, selector, matching))
        for pods, sign in ((count.came, 1), (count.left, -1)):
            if pods:
                for _, row in matching(pods):
                    count.by_row[row] += sign
                pods.clear()
        return count.by_row

    def count_pod(self, pod: Pod, row: int, sign: int) -> None:
        placed = pod, row
        for namespace in (pod.namespace, None) if None in self._scopes else (pod.namespace,):
            scope = self._scopes[namespace]
            scope.count_pod(placed, sign)
            for count in scope.counts.candidates(pod.labels):
                backlog = count.came if sign > 0 else count.left
                backlog.append(placed)
                if len(backlog) > count.backlog_max:
                    self._unlist(count)
                    if self._counts.items.pop(count.key, None) is None:
                        del self._large_pods_counts.items[count.key]
        if sign < 0:
            self._drop_if_unused(pod.namespace)

    def _unlist(self, count: _Count) -> None:
        for namespace in count.namespaces:
            self._scopes[namespace].counts.remove(count)
            self._drop_if_unused(namespace)

    def _drop_if_unused(self, namespace: str | None) -> None:
        scope = self._scopes.get(namespace)
        if namespace is not None and scope and not scope.pods and scope.counts.is_empty:
            del self._scopes[namespace]

    def _build(
        self,
        key: Hashable,
        namespaces: tuple[str, ...] | None,
        selector: Selector,
        matching: Callable[[Placed], Placed],
    ) -> _Count:
        is_wide = namespaces is None or len(namespaces) > _INDEXED_NAMESPACES_MAX
        if is_wide and None not in self._scopes:
            self._scopes[None].pods.update(self.table.placed)
        names: Collection[str | None] = (None,) if is_wide else set(namespaces or ())
        count, shortlist = _Count(key, names, matching, np.zeros(self.table.size), 0), Placed()
        for name in names:
            scope = self._scopes[name]
            rarest, pods = scope.shortlist(selector)
            scope.counts.add(count, rarest)
            shortlist += pods
        if shortlist:
            np.add.at(count.by_row, np.array([row for _, row in matching(shortlist)], np.intp), 1.0)
        count.backlog_max = max(_BACKLOG_MIN, min(len(shortlist), _BACKLOG_MAX))
        return count


def _has_many_rules(pod: Pod) -> bool:
    rules = pod.pod_affinity
    term_count = len(rules.near) + len(rules.away_from) + len(rules.preferred) if rules else 0
    return term_count + len(pod.spread) > _ORDINARY_RULES_MAX
