"""Decisions and feed events as tables or JSON lines. No control character reaches the terminal."""

import json
import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from itertools import islice

import click
import msgspec

from berth.client import BindResult, Decision, Event, Preemption, StoredDecision

# Controls, and the marks that break a line or reverse its direction.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_ROWS_MEASURED_TOGETHER = 500
_VICTIMS_NAMED = 3
_COLOURS = {
    "scheduled": "green",
    "bound": "cyan",
    "pending": "yellow",
    "unschedulable": "yellow",
    "error": "red",
    "failed": "red",
    "bind-failed": "red",
    "rejected": "red",
    "preempted": "magenta",
}
_COLOURED_COLUMNS = ("OUTCOME", "EVENT", "BIND")
TIME_HEADER = "TIME (UTC)"


class Table:
    """Prints rows as they come. A column widens when it must, and never narrows again."""

    def __init__(self, headers: Sequence[str], widths: Sequence[int] = ()) -> None:
        self._headers = headers
        self._widths = list(widths) or [0] * len(headers)
        self._begun = False

    def print(self, rows: Iterable[Sequence[str]]) -> None:
        lines = [] if self._begun else [list(self._headers)]
        lines += [[printable(cell) for cell in row] for row in rows]
        self._begun = True
        for cells in lines:
            self._widths = list(map(max, self._widths, map(len, cells)))
        click.echo("\n".join(map(self._line, lines)))

    def _line(self, cells: list[str]) -> str:
        parts = []
        for header, width, cell in zip(self._headers, self._widths, cells, strict=True):
            colour = _COLOURS.get(cell) if header in _COLOURED_COLUMNS else None
            parts.append(
                (click.style(cell, colour) if colour else cell) + " " * (width - len(cell))
            )
        return "  ".join(parts).rstrip()


def printable(text: str) -> str:
    """Escapes as JSON does, so JSON stays valid and means the same."""
    return _UNPRINTABLE.sub(lambda match: json.dumps(match[0])[1:-1], text)


def print_json(item: object) -> None:
    click.echo(printable(msgspec.json.encode(item).decode()).encode())


def print_decisions(decisions: Iterable[Decision], output: str) -> int:
    """Returns how many there were. Stored decisions also show their time and their bind."""
    count, table, remaining = 0, None, iter(decisions)
    while some := list(islice(remaining, _ROWS_MEASURED_TOGETHER)):
        count += len(some)
        if output == "json":
            for decision in some:
                print_json(decision)
        else:
            rows = [_cells(decision) for decision in some]
            table = table or Table(list(rows[0]))
            table.print(list(row.values()) for row in rows)
    return count


def print_events(events: Iterable[Event], output: str) -> None:
    """Each event as soon as it comes."""
    table = Table((TIME_HEADER, "POD", "EVENT", "NODE", "DETAIL"), (19, 36, 13, 16, 0))
    if output == "table":
        table.print([])
    for event in events:
        data = event.data
        if output == "json":
            print_json(data)
        else:
            cells = (clock(data.time), str(data.pod), event.type, data.node or "-", _detail(data))
            table.print([cells])


def _cells(decision: Decision) -> dict[str, str]:
    cells = {"POD": str(decision.pod), "OUTCOME": decision.outcome, "NODE": decision.node or "-"}
    if isinstance(decision, StoredDecision):
        cells = {TIME_HEADER: clock(decision.time), **cells, "BIND": decision.bind or "-"}
    return cells | {"DETAIL": _detail(decision)}


def _detail(data: Decision | BindResult | Preemption) -> str:
    if isinstance(data, Preemption):
        return f"to make room for {data.preemptor}"
    if isinstance(data, Decision) and data.nominated:
        return f"{_nomination(data)}; {data.message}"
    if isinstance(data, Decision) and data.outcome == "scheduled":
        return _placement(data)
    return data.message


def _nomination(decision: Decision) -> str:
    if not decision.victims:
        return f"waits for room on {decision.nominated}"
    victims = ", ".join(map(str, decision.victims[:_VICTIMS_NAMED]))
    others = len(decision.victims) - _VICTIMS_NAMED
    return f"preempts {victims}{f' and {others} more' * (others > 0)} on {decision.nominated}"


def _placement(decision: Decision) -> str:
    fit = f"{decision.feasible} of {decision.evaluated} nodes fit"
    scores = [candidate.total for candidate in decision.candidates]
    return f"{fit}; score {scores[0]}, next {scores[1]}" if len(scores) > 1 else fit


def clock(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S}"
