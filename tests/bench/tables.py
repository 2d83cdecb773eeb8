"""The results as Markdown tables, which read well in a terminal too."""

from tests.bench.goals import BACKLOGS, events_dropped, judge
from tests.bench.size import Size

_SCHEDULERS = ("Berth", "kube-scheduler")


def report(goals, results):
    base = Size(results.nodes, results.pods).placed // 10
    lines = [
        f"{results.nodes:,} nodes, {results.pods:,} pods; {results.machine}.",
        f"Medians, with the lowest and highest run. Growth's base has {base:,} pods placed.",
        *_table(("Row", "Berth", "Beside", "Result", "Goal", "Met"), _goal_rows(goals, results)),
        *_table(
            ("Backlog", "Scheduler", "Pods/s", "Last Event, s", "Events dropped", "CPU ms a pod"),
            _backlog_rows(results),
        ),
        *_table(("Plain pods with", "Process", "CPU ms a pod", "Share"), _cpu_rows(results)),
        "",
    ]
    if any(f"{case}/Berth" in results.runs for case in BACKLOGS):
        lines.append(f"Events that Berth dropped, in all runs: {events_dropped(results)} (goal 0)")
    return "\n".join([*lines, *(f"FAILED {failure}" for failure in results.failures)])


def number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _spread(spread):
    if spread is None:
        return ""
    extremes = f" ({number(spread.low)} to {number(spread.high)})"
    return number(spread.median) + extremes * (spread.low != spread.high)


def _goal_rows(goals, results):
    for goal in goals:
        wanted = f"{goal.relation} {number(goal.limit)}"
        if verdict := judge(goal, results):
            figures = _spread(verdict.ours), _spread(verdict.other), number(verdict.value)
            yield goal.title, *figures, wanted, "yes" if verdict.met else "NO"
        else:
            yield goal.title, "", "", "", wanted, "not measured"


def _backlog_rows(results):
    figures = ("pods_per_s", "last_event_s", "events_dropped", "cpu_ms")
    for case in BACKLOGS:
        for scheduler in _SCHEDULERS:
            if (name := f"{case}/{scheduler}") in results.runs:
                yield case, scheduler, *(_spread(results.spread(name, each)) for each in figures)


def _cpu_rows(results):
    for scheduler in _SCHEDULERS:
        parts = results.medians(f"plain/{scheduler}", "parts_cpu_ms")
        for name, used in parts.items():
            yield scheduler, name, number(used), f"{used / (sum(parts.values()) or 1):.0%}"
        for name, used in results.medians(f"plain/{scheduler}", "servers_cpu_ms").items():
            yield scheduler, name, number(used), "not counted"


def _table(header, rows):
    if not (rows := list(rows)):
        return []
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = (header, ["-" * width for width in widths], *rows)
    return ["", *(f"| {' | '.join(map(str.ljust, cells, widths))} |" for cells in lines)]
