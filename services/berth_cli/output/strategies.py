"""Strategies, and the processes that they match, as tables or JSON lines."""

from collections.abc import Iterator, Sequence

import click
import msgspec

from berth.model.strategy import Strategy
from berth_cli.output.table import Table
from berth_cli.output.text import print_json, tell
from berth_strategy_agent.matches import Matched, Matches

_UNITS = ((10**9, "s"), (10**6, "ms"), (10**3, "us"), (1, "ns"))


def print_strategies(strategies: Sequence[Strategy], output: str) -> None:
    if not strategies:
        click.echo("No cluster-wide strategies.", err=True)
    elif output == "json":
        for strategy in strategies:
            print_json(strategy)
    else:
        Table(("NAME", "PRIORITY", "SLICE", "PODS", "COMMAND")).print(map(_cells, strategies))


def print_changes(before: Sequence[Strategy], after: Sequence[Strategy], output: str) -> None:
    """A line for each of `after`, and for each of `before` that it lacks."""
    old = {each.name: each for each in before}
    changes = dict.fromkeys(old, "deleted")
    for each in after:
        same = old.get(each.name) == each
        changes[each.name] = "unchanged" if same else "changed" if each.name in old else "created"
    for name, change in changes.items():
        if output == "json":
            print_json({"name": name, "change": change})
        else:
            click.echo(f"{name} {change}")


def print_matches(matches: Matches, output: str) -> None:
    tell(_notes(matches))
    if output == "json":
        for matched in matches.strategies:
            print_json({"node": matches.node, **msgspec.structs.asdict(matched)})
    elif matches.strategies:
        headers = ("STRATEGY", "SOURCE", "PRIORITY", "SLICE", "PID", "COMMAND", "POD", "NOTE")
        Table(headers).print(row for matched in matches.strategies for row in _rows(matched))


def _notes(matches: Matches) -> Iterator[str]:
    if not matches.strategies:
        yield f"no strategies are in force on {matches.node}"
    if matches.config_map_fault:
        yield f"the ConfigMap is invalid, so the last good one holds: {matches.config_map_fault}"
    if matches.unknown_pods:
        yield (
            f"pods skipped, since Kubernetes does not list them on {matches.node}: "
            f"{len(matches.unknown_pods)}, such as {matches.unknown_pods[0]}"
        )


def _rows(matched: Matched) -> Iterator[tuple[str, ...]]:
    strategy = matched.strategy
    title = strategy.name or _pods(strategy) or "-"
    head = (title, matched.source, str(strategy.priority), _slice(strategy))
    if not matched.processes:
        yield (*head, "-", "-", "-", "matches nothing")
    for each in matched.processes:
        note = "a later strategy wins" if each.overridden else ""
        yield (*head, str(each.pid), each.command or "-", each.pod or "-", note)


def _cells(strategy: Strategy) -> tuple[str, ...]:
    pattern = strategy.command_regex or "any"
    return strategy.name, str(strategy.priority), _slice(strategy), _pods(strategy), pattern


def _pods(strategy: Strategy) -> str:
    return ",".join(f"{each.key}={each.value}" for each in strategy.selectors)


def _slice(strategy: Strategy) -> str:
    size, unit = next(each for each in _UNITS if strategy.execution_time % each[0] == 0)
    return f"{strategy.execution_time // size}{unit}" if strategy.execution_time else "default"
