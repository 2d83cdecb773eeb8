"""The rows of the benchmark: what each compares, and what it has to reach."""

import math
import operator
from typing import NamedTuple

from tests.bench import preemption
from tests.bench.results import Spread

BACKLOGS = (
    *("plain", "replicas", "zone spread", "host anti-affinity", "preferred affinity"),
    *("realistic", "preemption", "churn", "claims"),
)
GROWTH_CASES = ("plain", "zone spread")
UNTIDY_CASES = (
    *("Helm's labels", "anti-affinity in many namespaces", "spread in many namespaces"),
    *("a taint on each node", "many resource names", "a selector on each claim"),
)
_RELATIONS = {"at least": operator.ge, "at most": operator.le, "under": operator.lt}


class Figure(NamedTuple):
    measurement: str
    name: str


class Goal(NamedTuple):
    """`ours` is held to the limit, or its ratio to `against` is. `beside` is only shown."""

    case: str
    title: str
    ours: Figure
    relation: str
    limit: float
    against: Figure | None = None
    beside: Figure | None = None


class Verdict(NamedTuple):
    goal: Goal
    ours: Spread
    other: Spread | None
    value: float
    met: bool


def judge(goal, results):
    """By medians. None unless all that it rests on was measured."""
    ours, other_figure = results.spread(*goal.ours), goal.against or goal.beside
    other = results.spread(*other_figure) if other_figure else None
    if ours is None or (goal.against and other is None):
        return None
    value = ours.median
    if goal.against:
        value = value / other.median if other.median > 0 else math.nan
    return Verdict(goal, ours, other, value, _RELATIONS[goal.relation](value, goal.limit))


def events_dropped(results):
    """By Berth, over all runs: a median would hide one bad run."""
    runs = (run for case in BACKLOGS for run in results.runs.get(f"{case}/Berth", []))
    return sum(run["events_dropped"] for run in runs)


def all_met(goals, results):
    verdicts = [judge(goal, results) for goal in goals]
    is_sound = not results.failures and not events_dropped(results)
    return is_sound and all(verdict and verdict.met for verdict in verdicts)


def needed_by(goals):
    """The measurements, each once, with those that a row compares close together."""
    figures = (each for goal in goals for each in (goal.ours, goal.against, goal.beside) if each)
    return list(dict.fromkeys(figure.measurement for figure in figures))


def _rate(measurement):
    return Figure(measurement, "pods_per_s")


def _faster(case, times, ours=None):
    rates = _rate(f"{ours or case}/Berth"), _rate(f"{case}/kube-scheduler")
    return Goal(case, f"{case}: pods/s to kube-scheduler's", rates[0], "at least", times, rates[1])


def _near_ceiling(case, ceiling="ceiling"):
    title = f"{case}: pods/s to the ceiling"
    return Goal(case, title, _rate(f"{case}/Berth"), "at least", 0.85, _rate(ceiling))


def _latency(pace, statistic, name, times):
    title = f"creation to bind at {pace} pods/s, {statistic}: ms to kube-scheduler's"
    ours, theirs = (Figure(f"latency at {pace}/{who}", name) for who in ("Berth", "kube-scheduler"))
    return Goal("latency", title, ours, "at most", times, theirs)


def _one_preemption(case):
    later, first = (Figure(f"one preemption/{case}", name) for name in ("cpu_s", "first_cpu_s"))
    title = f"one preemption, {case}: CPU seconds, beside the first"
    return Goal("one preemption", title, later, "under", 0.2, beside=first)


def _growth(case):
    steps = [
        ("nodes x10, to the base", "base", "few nodes", 10),
        ("nodes x10, from the base", "many nodes", "base", 10),
        ("placed pods x10", "many pods", "base", 1.25),
    ]
    for step, larger, smaller, time_limit in steps:
        for unit, name, limit in (("µs", "decision_us", time_limit), ("MB", "memory_mb", 10)):
            after, before = (Figure(f"growth/{case}/{each}", name) for each in (larger, smaller))
            yield Goal("growth", f"{case}, {step}: {unit}", after, "at most", limit, before)


def _untidy(case):
    large, small, plain = (
        Figure(f"untidy/{each}", "decision_us")
        for each in (f"{case}/large", f"{case}/small", "plain/large")
    )
    yield Goal("growth", f"{case}, nodes and pods x10: CPU µs", large, "at most", 2, small)
    yield Goal("growth", f"{case}: CPU µs to a plain pod's", large, "at most", 4, plain)


def _asking(measurement, where, seconds, megabytes):
    for name, unit, limit in (("seconds", "seconds", seconds), ("peak_mb", "peak MB", megabytes)):
        title = f"kubectl berth why, {where}: {unit}"
        yield Goal("why", title, Figure(measurement, name), "under", limit)


def _in_one_namespace(query):
    """The limit allows a tenth for noise."""
    limited, whole = (Figure("namespace", f"{query}_{who}_ms") for who in ("limited", "whole"))
    title = f"a namespace's reader, {query}: ms to a cluster-wide reader's"
    return Goal("namespace", title, limited, "at most", 1.1, whole)


def _planning():
    limits = {"capacity": 1, "plan add": 10, "plan remove": 60}
    for name, seconds in limits.items():
        yield Goal("capacity", f"{name}: seconds", Figure(name, "seconds"), "under", seconds)
    ours, replay = (Figure("backtest", name) for name in ("decisions_per_s", "replayed_per_s"))
    yield Goal("capacity", "backtest: decisions/s to replay's", ours, "at least", 0.5, replay)
    for name in (*limits, "backtest"):
        yield Goal("capacity", f"{name}: peak MB", Figure(name, "peak_mb"), "under", 1500)


_ENGINE = Figure("engine", "decisions_per_s")

GOALS = (
    _faster("plain", 3),
    _near_ceiling("plain"),
    _faster("replicas", 2),
    _near_ceiling("replicas"),
    _faster("zone spread", 6),
    _faster("host anti-affinity", 6),
    _faster("realistic", 6),
    _faster("preferred affinity", 4),
    _faster("every node", 8, ours="plain"),
    _faster("preemption", 2),
    Goal(
        "churn",
        "churn: pods/s to the plain rate",
        _rate("churn/Berth"),
        "at least",
        0.9,
        against=_rate("plain/Berth"),
        beside=_rate("churn/kube-scheduler"),
    ),
    _faster("claims", 3),
    _near_ceiling("claims", "claims/ceiling"),
    Goal("devices", "32 of 31 devices refused: ms", Figure("claims/refusal", "ms"), "under", 10),
    Goal(
        "devices",
        "pods without claims: decisions/s with 8 devices a node, to none",
        Figure("engine/beside devices", "decisions_per_s"),
        "at least",
        0.95,  # Two runs of the same differ by as much.
        against=_ENGINE,
    ),
    Goal("devices", "8 devices a node: MB", Figure("claims/engine", "memory_mb"), "under", 200),
    *(
        Goal(
            "gangs",
            f"{title}: pods/s to the plain rate",
            _rate(name),
            "at least",
            limit,
            _rate("plain/Berth"),
        )
        for title, name, limit in (
            ("gangs of four in a required rack", "gangs/Berth", 0.8),
            ("plain pods beside 100 waiting gangs", "waiting gangs/Berth", 0.9),
        )
    ),
    *(
        Goal("gangs", title, Figure("gangs/core", name), "under", limit)
        for title, name, limit in (
            ("a gang of 1,000 decided: seconds", "decision_s", 1),
            ("a gang of 1,000 refused, with preemption: CPU seconds", "refusal_cpu_s", 0.2),
            ("2,000 retries of waiting gangs: MB more", "growth_mb", 1),
        )
    ),
    Goal(
        "cpu",
        "CPU ms a pod, to kube-scheduler's",
        Figure("plain/Berth", "cpu_ms"),
        "at most",
        0.5,
        against=Figure("plain/kube-scheduler", "cpu_ms"),
    ),
    _latency(10, "median", "p50_ms", 1.5),
    _latency(100, "99th percentile", "p99_ms", 1),
    *map(_one_preemption, preemption.CASES),
    Goal("storage", "bytes stored a pod", Figure("storage", "bytes"), "under", 3000),
    Goal("engine", "engine alone: decisions/s", _ENGINE, "at least", 10_000),
    Goal(
        "engine",
        "engine alone, with load and NUMA zones: decisions/s",
        Figure("engine/reports", "decisions_per_s"),
        "at least",
        3000,
    ),
    Goal(
        "replay",
        "replay: decisions/s to the engine's",
        Figure("plain/Berth", "replayed_per_s"),
        "at least",
        0.8,
        against=_ENGINE,
    ),
    Goal("restart", "core's restart: seconds", Figure("restart", "seconds"), "at most", 10),
    Goal("restart", "core's restart: peak MB", Figure("restart", "peak_mb"), "under", 1000),
    *(goal for case in GROWTH_CASES for goal in _growth(case)),
    *(goal for case in UNTIDY_CASES for goal in _untidy(case)),
    Goal(
        "growth",
        "a local-volume decision after a node's relabel: CPU µs to an ordinary one's",
        Figure("untidy/relabel", "relabelled_us"),
        "at most",
        2,
        against=Figure("untidy/relabel", "ordinary_us"),
    ),
    Goal(
        "growth",
        "a mix of workloads on all nodes: CPU µs to a plain pod's",
        Figure("untidy/mix", "decision_us"),
        "at most",
        4,
        against=Figure("untidy/plain/all nodes", "decision_us"),
    ),
    *_asking("why/small", "a tenth of the nodes", 2, 200),
    *_asking("why/large", "all nodes, 30 pods on each", 30, 1000),
    Goal(
        "pending",
        "kubectl berth pending: seconds to one why's",
        Figure("pending", "seconds"),
        "under",
        2,
        against=Figure("pending", "why_seconds"),
    ),
    Goal(
        "observing",
        "observing waiting pods under churn: cores",
        Figure("observing", "cores"),
        "under",
        0.1,
    ),
    *map(_in_one_namespace, ("page", "why", "pending")),
    *_planning(),
    Goal("help", "berth --help: seconds", Figure("help", "seconds"), "under", 0.3),
)
CASES = list(dict.fromkeys(goal.case for goal in GOALS))
