"""Finds, on each of some nodes, the fewest and least important pods whose removal makes room."""

from collections import Counter
from datetime import datetime
from typing import NamedTuple

from berth.engine.arrays import only_rows
from berth.engine.cluster import Cluster
from berth.engine.filtering import run_filters
from berth.engine.pipeline import Pipeline
from berth.engine.pod_matching import BySelector
from berth.engine.verdicts import Verdicts
from berth.model.budget import PodDisruptionBudget
from berth.model.extender import Victims
from berth.model.pod import Pod
from berth.model.selectors import selects


class _Evictable(NamedTuple):
    pod: Pod
    violates_budget: bool


def find_victims(
    pod: Pod, pipeline: Pipeline, cluster: Cluster, rows: list[int], now: datetime
) -> tuple[dict[int, Victims], Verdicts]:
    """Victims by row, and the verdicts with every lower-priority pod gone.

    It evicts all such pods, then brings them back one by one; each that breaks the fit is a
    victim. The rows take each step together, so they must not affect one another.
    """
    table = cluster.table
    evictable = {row: _in_order_of_reprieve(pod, cluster, row, now) for row in rows}
    with table.supposing() as trial:
        for row, entries in evictable.items():
            for entry in entries:
                trial.toggle(entry.pod, row)
        emptied = run_filters(pod, pipeline, cluster, only_rows(table.size, rows))
        victims: dict[int, list[_Evictable]] = {row: [] for row in rows if emptied.feasible[row]}
        for step in range(max((len(evictable[row]) for row in victims), default=0)):
            returning = {row: evictable[row][step] for row in victims if step < len(evictable[row])}
            for row, entry in returning.items():
                trial.toggle(entry.pod, row)
            fits = run_filters(
                pod, pipeline, cluster, only_rows(table.size, list(returning))
            ).feasible
            for row, entry in returning.items():
                if not fits[row]:
                    trial.toggle(entry.pod, row)
                    victims[row].append(entry)
    found = {
        row: Victims(
            tuple(entry.pod.uid for entry in entries),
            sum(entry.violates_budget for entry in entries),
        )
        for row, entries in victims.items()
        if entries
    }
    return found, emptied


def importance(pod: Pod, now: datetime) -> tuple[int, datetime, str, str]:
    """Sorts the pod that is least willingly evicted first."""
    return -pod.priority, pod.started or now, pod.namespace, pod.name


def _in_order_of_reprieve(pod: Pod, cluster: Cluster, row: int, now: datetime) -> list[_Evictable]:
    lower = [
        other for other in cluster.table.pods_on[row].values() if other.priority < pod.priority
    ]
    disruptions: Counter[str] = Counter()
    entries = []
    for other in sorted(lower, key=lambda other: importance(other, now)):
        budgets = _budgets_of(other, cluster)
        disruptions.update(budget.key for budget in budgets)
        violates = any(disruptions[budget.key] > budget.disruptions_allowed for budget in budgets)
        entries.append(_Evictable(other, violates))
    return sorted(entries, key=lambda entry: not entry.violates_budget)


def _budgets_of(pod: Pod, cluster: Cluster) -> list[PodDisruptionBudget]:
    def index() -> dict[str, BySelector[PodDisruptionBudget]]:
        by_namespace: dict[str, BySelector[PodDisruptionBudget]] = {}
        for budget in cluster.objects(PodDisruptionBudget).values():
            if budget.selector:
                by_namespace.setdefault(budget.namespace, BySelector()).add(budget, budget.selector)
        return by_namespace

    budgets = cluster.cached(PodDisruptionBudget, "by namespace", index).get(pod.namespace)
    if budgets is None or not pod.labels:
        return []
    return [
        budget
        for budget in budgets.candidates(pod.labels)
        if selects(budget.selector, pod.labels) and pod.name not in budget.disrupted_pods
    ]
