"""An explanation for the terminal. Its length does not grow with the cluster."""

from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import groupby

import click

from berth.explain.answer import (
    Comparison,
    Explanation,
    Group,
    NodeVerdict,
    Suggestion,
    WorkloadPods,
)
from berth.model.decision import Decision
from berth.words import clock, counted, listed, wait_summary
from berth_cli.output.table import print_answer, print_notes, print_section
from berth_cli.output.text import printable

_PODS_SHOWN = 8
_ATTEMPTS_SHOWN = 5
_GROUPS_SHOWN = 6
_REASONS_SHOWN = 3


def print_explanation(found: Explanation, *, wide: bool = False) -> None:
    """Without `wide`, a waiting pod's tables have the figures of the nearest node only."""
    if found.workload:
        print_answer(found.workload.summary)
    print_answer(found.answer)
    if found.gang:
        print_answer(found.gang.summary)
    if found.advice and found.advice.commands:
        # Never cut or wrapped, so that they can be pasted.
        click.echo("".join(f"\n  {printable(command)}" for command in found.advice.commands))
    changes = [found.suggestion, *found.alternatives] if found.suggestion else []
    print_section(
        "Trade-offs that would place it",
        (
            [change.text, f"-> {change.node}"]
            for change in changes
            if not _is_advised(change, found)
        ),
    )
    print_notes(found.notes)
    if found.workload and len(found.workload.pods) > 1:
        print_section("Pods", _members(found.workload))
    print_section(f"Timeline of {found.pod} (UTC)", _timeline(found))
    if found.node and found.node.failures:
        print_section(f"Against {found.node.node}", (row[1:] for row in _failure_rows(found.node)))
    if found.comparison and found.comparison.others:
        columns = range(1, len(found.comparison.others) + 2)
        print_section("Scores, weighted", _scores(found.comparison), right=columns)
    for node, lines in groupby(found.reports, lambda line: line.node):
        print_section(f"Reported of {node}", ([line.detail] for line in lines))
    ruled_out = f"{found.evaluated - found.feasible:,} of {counted(found.evaluated, 'node')}"
    when = f"as of {clock(found.as_of)}{' (the latest state)' * found.current}"
    whose = f" for {found.gang.next_member}" if found.gang and found.gang.next_member else ""
    print_section(
        f"Ruled out{whose}: {ruled_out}, {when}",
        _causes(found, wide or not found.nearest),
        right=[0],
    )
    if not found.refusal:
        rows = (row for each in found.nearest[: None if wide else 1] for row in _failure_rows(each))
        print_section("Nearest misses" if wide else "Nearest miss", rows)
    if found.node is None and found.evaluated > 1:
        more = "; for more nodes: --wide" * (bool(found.nearest) and not wide)
        click.secho(f"\nFor any one node: berth why {found.pod} --node NAME{more}", dim=True)


def _is_advised(change: Suggestion, found: Explanation) -> bool:
    advice = found.advice
    same = advice is not None and (advice.kind, advice.node) == (change.kind, change.node)
    return same and change.kind != "lower-request"


def _members(workload: WorkloadPods) -> Iterator[list[str]]:
    for member in workload.pods[:_PODS_SHOWN]:
        yield [member.name, member.state, member.node or "-"]
    if (hidden := len(workload.pods) - _PODS_SHOWN) > 0:
        yield [f"and {hidden:,} more"]


def _timeline(found: Explanation) -> Iterator[list[str]]:
    shown = found.attempts[-_ATTEMPTS_SHOWN:]
    hidden = found.attempt_count - len(shown)
    entries: list[tuple[datetime, str, str]] = [(each.time, *_attempt(each)) for each in shown]
    entries += [
        (each.time, each.what.replace("-", " "), each.detail)
        for each in found.milestones
        if each.what != "decided"
        and not (hidden and each.what == "bind-failed" and each.time < shown[0].time)
    ]
    entries += _waits(found)
    for time, what, detail in sorted(entries, key=lambda entry: entry[0]):
        if hidden and time == shown[0].time:
            yield ["", "...", f"{counted(hidden, 'earlier attempt')}; `berth history` lists them"]
            hidden = 0
        yield [f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S.%f}"[:-3], what, detail]


def _waits(found: Explanation) -> Iterator[tuple[datetime, str, str]]:
    """Only for a pod that Berth never refused, since its own attempts say as much."""
    if any(each.node is None for each in found.attempts):
        return
    said = ""
    for change in found.waits[-_ATTEMPTS_SHOWN:]:
        if change.message and change.message != said:
            said = change.message
            yield change.time, "refused", f"{change.scheduler}: {said}"
        yield change.time, change.event_type.replace("-", " "), wait_summary(change)


def _attempt(decision: Decision) -> tuple[str, str]:
    if decision.outcome == "scheduled":
        devices = [each.device for choice in decision.devices for each in choice.allocation.devices]
        place = f"{decision.node}, with {listed(devices, 8)}" if devices else decision.node
        return "decided", f"{place}; {decision.feasible:,} of {decision.evaluated:,} fit"
    if decision.victims:
        return "preempts", f"{listed(decision.victims)} on {decision.nominated}"
    if decision.outcome != "unschedulable" or not decision.reasons or decision.gang:
        return decision.outcome, decision.message
    # Kubernetes' message puts a count before every reason but one about the whole pod.
    [(first, count), *others] = decision.reasons.items()
    if not others and f"{count} {first}" not in decision.message:
        return "unschedulable", first
    reasons = sorted(decision.reasons.items(), key=lambda item: -item[1])
    return "unschedulable", listed([f"{n:,} {reason}" for reason, n in reasons], _REASONS_SHOWN)


def _scores(comparison: Comparison) -> Iterator[list[str]]:
    winner, others = comparison.winner, comparison.others

    def row(name: str, own: int, theirs: list[int]) -> list[str]:
        return [name, str(own), *(f"{n} ({n - own:+})" if n != own else "=" for n in theirs)]

    yield ["", winner.node, *(other.node for other in others)]
    for plugin, score in winner.scores.items():
        yield row(plugin, score, [other.scores.get(plugin, 0) for other in others])
    yield row("Total", winner.total, [other.total for other in others])


def _causes(found: Explanation, examples: bool) -> Iterator[list[str]]:
    """A cause about the whole pod comes once, before what else is wrong with some nodes."""
    if found.refusal and found.groups:
        yield ["", found.refusal]
    groups = [group for group in found.groups if group.causes != (found.refusal,)]
    yield from _groups(groups, found.refusal, examples)


def _groups(groups: list[Group], said: str | None, examples: bool) -> Iterator[list[str]]:
    for group in groups[:_GROUPS_SHOWN]:
        yield [f"{group.count:,}", " + ".join(cause for cause in group.causes if cause != said)]
        if examples and group.example:
            details = dict.fromkeys(f.detail for f in group.example.failures if f.detail != said)
            lead = f"  {'e.g. ' * (group.count > 1)}{group.example.node}: "
            for index, detail in enumerate(details):
                yield ["", (" " * len(lead) if index else lead) + detail]
    if rest := groups[_GROUPS_SHOWN:]:
        total = sum(group.count for group in rest)
        yield [f"{total:,}", f"in {counted(len(rest), 'smaller group')}; -o json has them all"]


def _failure_rows(verdict: NodeVerdict) -> list[list[str]]:
    """The node's name, then a plugin and its figures on each row."""
    return [
        ["" if index else verdict.node, failure.plugin, failure.detail]
        for index, failure in enumerate(verdict.failures)
    ]
