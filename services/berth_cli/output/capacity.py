"""The answer of `berth capacity` for the terminal."""

from collections.abc import Iterator

from berth.capacity.answer import Capacity, NodeGroup, ResourceUse, Room
from berth.model.quantity import CPU, MEMORY, PODS
from berth.words import amount, clock, counted
from berth_cli.output.table import print_answer, print_notes, print_section

_HEADER = ["GROUP", "NODES", "RESOURCE", "ALLOCATABLE", "REQUESTED", "USED", "LARGEST POD"]


def print_capacity(found: Capacity) -> None:
    print_answer(found.answer)
    rows = [row for group in found.groups for row in _rows(group)]
    print_section(f"As of {clock(found.as_of)}", rows and [_HEADER, *rows], right=[3, 4, 5])
    print_section("Stranded", (row for group in found.groups for row in _stranded(group)))
    print_notes([*(note for group in found.groups for note in _notes(group)), *found.notes])


def _name(group: NodeGroup) -> str:
    return group.group or ('""' if group.label else "<none>")


def _rows(group: NodeGroup) -> Iterator[list[str]]:
    lead = [_name(group), f"{group.nodes:,}"]
    for name, use in group.resources.items():
        # Such as ephemeral storage and volume limits, which seldom matter unless requested.
        if use.requested or name in (CPU, MEMORY, PODS) or "." in name:
            requested = _with_share(name, use.requested, use.allocatable)
            used = "-" if use.used is None else _with_share(name, use.used, use.measured)
            largest = _largest_pod(name, use)
            yield [*lead, name, amount(name, use.allocatable), requested, used, largest]
            lead = ["", ""]


def _with_share(resource: str, value: int, whole: int) -> str:
    return f"{amount(resource, value)} {value / max(whole, 1):4.0%}"


def _largest_pod(resource: str, use: ResourceUse) -> str:
    if use.largest_pod:
        return _room(resource, use.largest_pod)
    return "" if resource == PODS else "none"


def _room(resource: str, room: Room) -> str:
    others = [f"{amount(n, room.free[n])} {n}" for n in (CPU, MEMORY) if n != resource]
    return f"{amount(resource, room.free[resource])}, with {' and '.join(others)}, on {room.node}"


def _stranded(group: NodeGroup) -> Iterator[list[str]]:
    for name, use in group.resources.items():
        for each in use.stranded:
            lack = f"less than the {amount(each.by, each.needed)} that a typical pod needs is free"
            why = "no further pod is allowed" if each.by == PODS else lack
            what = f"{amount(name, each.amount)} {name}"
            yield [_name(group), what, f"by {each.by} on {counted(each.nodes, 'node')}: {why}"]


def _notes(group: NodeGroup) -> Iterator[str]:
    if group.closed_nodes:
        closed = counted(group.closed_nodes, "node")
        yield f"{_name(group)}: no room is counted on {closed} that cannot take pods now"
    if 0 < group.measured_nodes < group.nodes:
        yield f"{_name(group)}: USED covers {group.measured_nodes:,} of its {group.nodes:,} nodes"
