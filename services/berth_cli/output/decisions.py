"""Decisions, their scores and feed events, as tables or JSON lines."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, groupby, islice

import click

from berth.client import BindResult, Decision, Event, Preemption, StoredDecision, WaitChange
from berth.words import counted, listed, wait_summary
from berth_cli.output.table import TIME_HEADER, Table, time_cell
from berth_cli.output.text import print_json, printable

_ROWS_MEASURED_TOGETHER = 500
_VICTIMS_NAMED = 3
_SHORT_NAMES = {"NodeResourcesFit": "Fit", "NodeResourcesBalancedAllocation": "Balanced"}


def print_decisions(
    decisions: Iterable[Decision],
    output: str,
    remarks: Mapping[str, str] | None = None,
    *,
    by_gang: bool = False,
) -> int:
    """Returns how many there were. Stored decisions also show their time and their bind.

    `remarks` adds to the details, by pod UID. With `by_gang`, a gang's attempt is one row.
    """
    count, table = 0, None
    remaining = attempts_of(decisions) if by_gang else ([each] for each in decisions)
    while some := list(islice(remaining, _ROWS_MEASURED_TOGETHER)):
        count += len(some)
        if output == "json":
            for decision in chain.from_iterable(some):
                print_json(decision)
        else:
            rows = [
                _gang_cells(each) if by_gang and each[0].gang else _cells(each[0], remarks or {})
                for each in some
            ]
            table = table or Table(list(rows[0]))
            table.print(list(row.values()) for row in rows)
    return count


def attempts_of(decisions: Iterable[Decision]) -> Iterator[list[Decision]]:
    return (list(run) for _, run in groupby(decisions, lambda each: (each.gang or each).id))


def print_waits(changes: Iterable[WaitChange], output: str) -> int:
    """Returns how many there were."""
    count, remaining = 0, iter(changes)
    table = Table((TIME_HEADER, "POD", "EVENT", "DETAIL"))
    while some := list(islice(remaining, _ROWS_MEASURED_TOGETHER)):
        count += len(some)
        if output == "json":
            for change in some:
                print_json(change)
        else:
            table.print(
                [time_cell(each.time), str(each.pod), each.event_type, wait_summary(each)]
                for each in some
            )
    return count


def print_events(events: Iterable[Event], output: str, *, by_gang: bool = False) -> None:
    """Each event as soon as it comes. With `by_gang`, a table has one row for all its members."""
    table = Table((TIME_HEADER, "POD", "EVENT", "NODE", "DETAIL"), (19, 36, 13, 16, 0))
    if output == "table":
        table.print([])
    last = None
    for event in events:
        data = event.data
        gang = _gang_row(event) if by_gang else None
        if output == "json":
            print_json(data)
        elif gang:
            if gang[0] != last:
                table.print([(time_cell(data.time), gang[1], event.type, "-", gang[2])])
            last = gang[0]
        else:
            cells = (
                time_cell(data.time),
                str(data.pod),
                event.type,
                data.node or "-",
                _detail(data),
            )
            table.print([cells])


def _gang_row(event: Event) -> tuple[object, str, str] | None:
    """What its members' events have in common, the gang's name, and the details."""
    data = event.data
    if isinstance(data, Decision) and data.gang:
        return data.gang.id, _gang_name(data.pod.namespace, data.gang.name), _of_gang(data)
    found = data.diagnosis if isinstance(data, WaitChange) and not data.ended else None
    if found and found.code.startswith("gang-"):
        name = _gang_name(data.pod.namespace, found.about)
        return (name, found.code), name, f"{found.code}: {found.text}"
    return None


def _gang_name(namespace: str, name: str) -> str:
    """As `berth why` takes it."""
    return f"{namespace}/podgroup/{name}"


def _of_gang(decision: Decision) -> str:
    gang = decision.gang
    if gang is None or gang.code:
        return decision.message
    where = "".join(f" in {label}={value}" for label, value in gang.domain.items())
    return f"{counted(gang.fit, 'member')} placed together{where}"


def _gang_cells(attempt: list[Decision]) -> dict[str, str]:
    first = next((each for each in attempt if each.node), attempt[0])
    assert first.gang is not None
    nodes = sorted({each.node for each in attempt if each.node})
    victims = [victim for each in attempt for victim in each.victims]
    cells = _cells(first, {}) | {
        "POD": _gang_name(first.pod.namespace, first.gang.name),
        "NODE": counted(len(nodes), "node") if len(nodes) > 1 else first.node or "-",
        "DETAIL": f"preempts {listed(victims)}; " * bool(victims) + _of_gang(first),
    }
    binds = Counter(each.bind for each in attempt if isinstance(each, StoredDecision) and each.bind)
    if len(binds) > 1:
        cells["BIND"] = ", ".join(f"{count} {bind}" for bind, count in sorted(binds.items()))
    return cells


def _cells(decision: Decision, remarks: Mapping[str, str]) -> dict[str, str]:
    remark = remarks.get(decision.pod.uid)
    cells = {"POD": str(decision.pod), "OUTCOME": decision.outcome, "NODE": decision.node or "-"}
    if isinstance(decision, StoredDecision):
        cells = {TIME_HEADER: time_cell(decision.time), **cells, "BIND": decision.bind or "-"}
    return cells | {"DETAIL": _detail(decision) + (f"; {remark}" if remark else "")}


def _detail(data: Decision | BindResult | Preemption | WaitChange) -> str:
    if isinstance(data, WaitChange):
        return wait_summary(data)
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
    if gang := decision.gang:
        fit = f"with its gang {gang.name}: {_of_gang(decision)}; {fit}"
    scores = [candidate.total for candidate in decision.candidates]
    return f"{fit}; score {scores[0]}, next {scores[1]}" if len(scores) > 1 else fit


def print_scores(decision: Decision, remark: str | None = None) -> None:
    """The best nodes, with a column for each plugin that scored them."""
    verdict = f"goes to {decision.node}" if decision.node else f"is {decision.outcome}"
    verdict += f", {remark}" if remark else ""
    click.secho(printable(f"{decision.pod} {verdict}: {decision.message}"), bold=True)
    if decision.candidates:
        plugins = list(decision.candidates[0].scores)
        Table(["NODE", "TOTAL", *(_SHORT_NAMES.get(name, name) for name in plugins)]).print(
            [best.node, str(best.total), *(str(best.scores[name]) for name in plugins)]
            for best in decision.candidates
        )
        if decision.reasons:
            reasons = ", ".join(f"{count} {reason}" for reason, count in decision.reasons.items())
            click.echo(printable(f"Ruled out: {reasons}"))
    click.echo()
