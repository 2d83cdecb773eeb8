"""Which nodes a pod's selectors and tolerations admit. Several plugins ask."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from berth.engine.state.arrays import Mask, Numbers, only_rows
from berth.engine.state.groupings import Grouping, by_label
from berth.engine.state.table import Index, NodeTable
from berth.engine.state.tally import Tally
from berth.model.node import Node, Taint
from berth.model.pod import Pod, Toleration, tolerated
from berth.model.selectors import NodeTerm, Requirement, Selector, parse_int64


def with_labels(table: NodeTable, selector: Selector) -> Mask:
    matching = table.present.copy()
    for requirement in selector:
        matching &= _meeting(table, requirement)
    return matching


def _meeting(table: NodeTable, requirement: Requirement) -> Mask:
    values = by_label(table, requirement.key)
    match requirement.operator:
        case "In":
            return values.among(requirement.values)
        case "NotIn":
            return ~values.among(requirement.values)
        case "Exists":
            return values.has_value
        case "DoesNotExist":
            return ~values.has_value
    numbers, is_number = table.cached(("numbers", values), lambda: _numbers(values))
    bound = parse_int64(requirement.values[0])
    if bound is None:
        return np.zeros(table.size, np.bool_)
    return is_number & (numbers > bound if requirement.operator == "Gt" else numbers < bound)


def _numbers(values: Grouping[str]) -> tuple[NDArray[np.int64], Mask]:
    """By row: the label as a whole number, and whether it is one."""
    parsed = [parse_int64(value or "") for value in values.code_of]
    numbers = np.array([number or 0 for number in parsed], np.int64)
    return numbers[values.codes], np.array([number is not None for number in parsed])[values.codes]


def named(table: NodeTable, names: Iterable[str]) -> Mask:
    return only_rows(table.size, [table.row_of[name] for name in names if name in table.row_of])


def matching_term(table: NodeTable, term: NodeTerm) -> Mask:
    if term == NodeTerm():
        return np.zeros(table.size, np.bool_)
    matching = with_labels(table, term.labels)
    for requirement in term.names:
        listed = named(table, requirement.values)
        matching &= listed if requirement.operator == "In" else ~listed
    return matching


def matching_any_term(table: NodeTable, terms: tuple[NodeTerm, ...]) -> Mask:
    def build() -> Mask:
        matching = np.zeros(table.size, np.bool_)
        for term in terms:
            matching |= matching_term(table, term)
        return matching

    return table.cached(("terms", terms), build)


def selected_by(table: NodeTable, pod: Pod) -> Mask:
    """The nodes that meet the pod's nodeSelector and required node affinity."""
    terms = pod.node_affinity.required if pod.node_affinity else None

    def build() -> Mask:
        matching = with_labels(table, pod.node_selector)
        return matching if terms is None else matching & matching_any_term(table, terms)

    return table.cached(("selected", pod.node_selector, terms), build)


class _Taints(Index):
    """How many taints each node has, counted in each way that a toleration can name them."""

    def __init__(self, table: NodeTable) -> None:
        super().__init__(table)
        self._by_effect: Tally[str] = Tally(table.size)
        self._by_key: Tally[tuple[str, str]] = Tally(table.size)
        """By effect and key."""
        self._each: Tally[Taint] = Tally(table.size)

    def count_node(self, node: Node, row: int, sign: int) -> None:
        for taint in node.taints:
            self._by_effect.add(taint.effect, row, sign)
            self._by_key.add((taint.effect, taint.key), row, sign)
            self._each.add(taint, row, sign)

    def add_untolerated(
        self, counts: Numbers, tolerations: tuple[Toleration, ...], effect: str
    ) -> None:
        if effect not in self._by_effect.rows:
            return
        applying = [each for each in tolerations if each.effect in ("", effect)]
        whole_keys = {each.key for each in applying if each.operator == "Exists"}
        if "" in whole_keys:
            return
        self._by_effect.add_to(counts, effect, 1)
        for key in whole_keys:
            self._by_key.add_to(counts, (effect, key), -1)
        exact = {each for each in applying if each.key and each.operator == "Equal"}
        taints = {Taint(each.key, effect, each.value) for each in exact}
        # Only a comparison of numbers, or a value without a key, has to be tried on every taint.
        if rest := [each for each in applying if each.operator != "Exists" and each not in exact]:
            taints.update(t for t in self._each.rows if t.effect == effect and tolerated(t, rest))
        for taint in taints:
            if taint.key not in whole_keys:
                self._each.add_to(counts, taint, -1)


def untolerated_taints(
    table: NodeTable, tolerations: tuple[Toleration, ...], effects: tuple[str, ...]
) -> Numbers:
    """How many taints with these effects each node has that are not tolerated."""
    counts = np.zeros(table.size)
    for effect in effects:
        table.index(_Taints).add_untolerated(counts, tolerations, effect)
    return counts


def repelled_by_taints(table: NodeTable, pod: Pod) -> Mask:
    return table.cached(
        ("repelled", pod.tolerations),
        lambda: untolerated_taints(table, pod.tolerations, ("NoSchedule", "NoExecute")) > 0,
    )
