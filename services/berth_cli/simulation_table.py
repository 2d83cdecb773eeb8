"""Simulated decisions as text."""

from collections.abc import Iterator, Sequence

from berth.model.decision import Decision

_SHORT_NAMES = {"NodeResourcesFit": "Fit", "NodeResourcesBalancedAllocation": "Balanced"}


def placement_lines(decisions: Sequence[Decision]) -> Iterator[str]:
    """One line a pod."""
    rows = [
        [
            str(decision.pod),
            decision.outcome,
            decision.node or "-",
            f"{decision.feasible}/{decision.evaluated}",
            "" if decision.node else decision.message,
        ]
        for decision in decisions
    ]
    return _aligned([["POD", "OUTCOME", "NODE", "FEASIBLE", "WHY NOT"], *rows])


def candidate_lines(decision: Decision) -> Iterator[str]:
    """A pod's best nodes, with a column for each plugin that scored it."""
    if not decision.candidates:
        yield f"{decision.pod}: {decision.outcome}: {decision.message}"
        return
    yield f"{decision.pod}: {decision.node}. {decision.message}"
    plugins = list(decision.candidates[0].scores)
    heading = ["NODE", "TOTAL", *(_SHORT_NAMES.get(name, name) for name in plugins)]
    rows = [
        [candidate.node, str(candidate.total), *(str(candidate.scores[name]) for name in plugins)]
        for candidate in decision.candidates
    ]
    yield from (f"  {line}" for line in _aligned([heading, *rows], numbers_from=1))
    if decision.reasons:
        counted = ", ".join(f"{count} {reason}" for reason, count in decision.reasons.items())
        yield f"  Ruled out: {counted}"


def _aligned(rows: list[list[str]], numbers_from: int | None = None) -> Iterator[str]:
    """Plain padding: it never cuts a name, and stays quick for 100,000 rows."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    first_number = len(widths) if numbers_from is None else numbers_from
    for row in rows:
        cells = (
            cell.ljust(widths[index]) if index < first_number else cell.rjust(widths[index])
            for index, cell in enumerate(row)
        )
        yield "  ".join(cells).rstrip()
