"""The answers of `berth plan add` and `berth plan remove` for the terminal."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from berth.capacity.answer import AddPlan, NewNode, RemovePlan
from berth.model.decision import PodRef
from berth.words import clock, counted, listed
from berth_cli.output.table import print_answer, print_notes, print_section

_ROWS_SHOWN = 50


def print_add_plan(found: AddPlan) -> None:
    print_answer(found.answer)
    print_section("Not judged", _shortened([[each] for each in found.unknown]))
    print_section(f"As of {clock(found.as_of)}", _nodes(found.nodes, found.in_order), right=[0])
    print_section("Spares, for other orders", _nodes(found.spares, in_order=False), right=[0])
    alike = defaultdict[tuple[str, str], list[PodRef]](list)
    for each in found.unplaceable:
        alike[each.diagnosis.code, each.diagnosis.text].append(each.pod)
    rows = [[listed(pods, 1), f"{code}: {text}"] for (code, text), pods in alike.items()]
    print_section("Would still wait", _shortened(rows))
    print_notes(found.notes)


def _nodes(nodes: Sequence[NewNode], in_order: bool) -> list[list[str]]:
    described = (
        (n.type, n.zone or "-", n.like or "-", ",".join(map("=".join, n.labels.items())) or "-")
        for n in nodes
    )
    if in_order:
        runs = [(each, len(list(alike))) for each, alike in groupby(described)]
    else:
        runs = list(Counter(described).items())
    header = ["ADD", "TYPE", "ZONE", "LIKE", "LABELS THAT PODS NAME"]
    return [header, *([f"{count:,}", *each] for each, count in runs)] if runs else []


def print_remove_plan(found: RemovePlan) -> None:
    print_answer(found.answer)
    print_section("Not judged", ([each] for each in found.unknown))
    pods = Counter(move.source for move in found.moves)
    rows = [[name, counted(pods[name], "pod")] for name in found.remove]
    print_section(f"Drain, as of {clock(found.as_of)}", rows)
    moves = [[str(move.pod), move.source, move.node] for move in found.moves]
    print_section("Moves", moves and [["POD", "FROM", "TO"], *_shortened(moves)])
    print_section("Must stay", _shortened([[each.node, each.text] for each in found.keep]))
    print_notes(found.notes)


def _shortened(rows: list[list[str]]) -> Iterator[list[str]]:
    yield from rows[:_ROWS_SHOWN]
    if len(rows) > _ROWS_SHOWN:
        yield [f"and {len(rows) - _ROWS_SHOWN:,} more; -o json lists them all"]
