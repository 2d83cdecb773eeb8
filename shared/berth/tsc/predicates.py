"""Tests on nodes. Each is false of a missing node."""

from collections.abc import Callable, Iterable

from berth.model.node import Node
from berth.model.vm import VirtualMachineInstance
from berth.tsc.frequencies import SCHEDULABLE_LABEL, timer_of

Predicate = Callable[[Node | None], bool]


def is_schedulable(node: Node | None) -> bool:
    """By KubeVirt's label alone: a tainted or cordoned node still is."""
    return node is not None and node.labels.get(SCHEDULABLE_LABEL) == "true"


def has_frequency(node: Node | None) -> bool:
    return node is not None and timer_of(node).frequency > 0


def reaches(frequency: int) -> Predicate:
    """With no tolerance, so stricter than the labels."""

    def test(node: Node | None) -> bool:
        own, scalable = timer_of(node) if node else (0, False)
        return own > 0 and (own >= frequency if scalable else own == frequency)

    return test


def hosts_any(vms: Iterable[VirtualMachineInstance]) -> Predicate:
    """In any phase."""
    names = {vm.node for vm in vms if vm.node}
    return lambda node: node is not None and node.name in names


def negated(predicate: Predicate) -> Predicate:
    return lambda node: not predicate(node)


def any_of(*predicates: Predicate) -> Predicate:
    return lambda node: any(predicate(node) for predicate in predicates)


def passing(nodes: Iterable[Node], *predicates: Predicate) -> list[Node]:
    """In the order given."""
    for predicate in predicates:
        nodes = filter(predicate, nodes)
    return list(nodes)
