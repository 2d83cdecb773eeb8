"""Finds, on each of some nodes, the fewest and least important pods whose removal makes room."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from berth.engine.arrays import only_rows
from berth.engine.cluster import Cluster
from berth.engine.filtering import looks_beyond_node, run_filters
from berth.engine.harm import Harm, LeastHarm, harm, importance
from berth.engine.nominees import Nominees, minded_rows
from berth.engine.pipeline import Pipeline
from berth.engine.plugin import Rejection
from berth.engine.pod_matching import BySelector
from berth.engine.shortage import Shortage
from berth.engine.table import PodsByRow
from berth.engine.verdicts import Verdicts
from berth.model.budget import PodDisruptionBudget
from berth.model.pod import Pod
from berth.model.selectors import selects

_ROWS_AT_ONCE = 100
_UNBOUNDED: Harm = (2**63, 0, 0, 0)


class Eviction(NamedTuple):
    row: int
    victims: list[Pod]
    budget_violations: int


class VictimSearch:
    """Evicts every pod of lower priority, then brings them back one by one: each that breaks the
    fit is a victim. Where they only take room that is a sum, and elsewhere the filters judge.
    """

    def __init__(
        self, pod: Pod, pipeline: Pipeline, cluster: Cluster, nominees: Nominees, now: datetime
    ) -> None:
        self._pod, self._pipeline, self._cluster = pod, pipeline, cluster
        self._nominees, self._now = nominees, now
        self._violating: set[str] = set()
        """UIDs of the pods whose eviction would break a budget."""
        self.failures: list[Rejection] = []
        """Why nodes would not do even with all such pods gone."""

    def evictions(self, rows: list[int], enough: int, *, only_best: bool) -> list[Eviction]:
        """In the order of the rows, until enough have one, and one of those is within all budgets.

        With `only_best`, some that can be no better than an earlier one count but are left out.
        """
        bounds, now_seconds = self._cluster.table.index(LeastHarm), self._now.timestamp()
        found: list[Eviction] = []
        least = _UNBOUNDED
        for count, (row, victims) in enumerate(self._hopeful(rows), 1):
            if victims is None and not (only_best and bounds.on(row, now_seconds) >= least):
                victims = self._shortage.victims(row, self._in_order_of_reprieve([row])[row])
            if victims:
                found.append(Eviction(row, victims, sum(v.uid in self._violating for v in victims)))
                if not found[-1].budget_violations:
                    least = min(least, harm(victims, self._now))
            if count >= enough and least is not _UNBOUNDED:
                break
        return found

    def _hopeful(self, rows: list[int]) -> Iterator[tuple[int, list[Pod] | None]]:
        """Each row where evictions make room, with its victims, or None if sums will tell them."""
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            batch = rows[start : start + _ROWS_AT_ONCE]
            tried = self._try_where_needed(batch)
            for row in batch:
                if (victims := tried.get(row)) != []:
                    yield row, victims

    def _try_where_needed(self, rows: list[int]) -> PodsByRow:
        about = (self._pod, self._pipeline, self._cluster)
        minded = {*minded_rows(*about, self._evictable(rows)), *self._nominees.minded}
        needed = [row for row in rows if row in minded or not self._shortage.curable.item(row)]
        alone = minded if needed and looks_beyond_node(*about) else set()
        victims: PodsByRow = {row: [] for row in needed}
        for row in sorted(alone.intersection(needed)):
            victims |= self._by_trial([row])
        if together := [row for row in needed if row not in alone]:
            victims |= self._by_trial(together)
        return victims

    def _by_trial(self, rows: list[int]) -> PodsByRow:
        """The rows take each step together, so they must not affect one another."""
        evictable = self._in_order_of_reprieve(rows)
        with self._cluster.table.supposing() as trial:
            for row, pods in evictable.items():
                for pod in pods:
                    trial.toggle(pod, row)
            emptied = self._judge(rows)
            self.failures += emptied.rejections
            victims: PodsByRow = {row: [] for row in evictable if emptied.feasible[row]}
            for step in range(max((len(evictable[row]) for row in victims), default=0)):
                returning = {r: evictable[r][step] for r in victims if step < len(evictable[r])}
                for row, pod in returning.items():
                    trial.toggle(pod, row)
                fits = self._judge(list(returning)).feasible
                for row, pod in returning.items():
                    if not fits[row]:
                        trial.toggle(pod, row)
                        victims[row].append(pod)
        return victims

    def _judge(self, rows: list[int]) -> Verdicts:
        among = only_rows(self._cluster.table.size, rows)
        return run_filters(self._pod, self._pipeline, self._cluster, among)

    @cached_property
    def _shortage(self) -> Shortage:
        return Shortage(self._pod, self._pipeline, self._cluster)

    def _evictable(self, rows: list[int]) -> PodsByRow:
        pods_on, priority = self._cluster.table.pods_on, self._pod.priority
        return {row: [p for p in pods_on[row].values() if p.priority < priority] for row in rows}

    def _in_order_of_reprieve(self, rows: list[int]) -> PodsByRow:
        """The most important first, but before them any whose eviction would break a budget."""
        evictable = self._evictable(rows)
        for pods in evictable.values():
            pods.sort(key=lambda pod: importance(pod, self._now))
            if self._cluster.objects(PodDisruptionBudget):
                self._violating.update(_beyond_budgets(pods, self._cluster))
                pods.sort(key=lambda pod: pod.uid not in self._violating)
        return evictable


def _beyond_budgets(pods: list[Pod], cluster: Cluster) -> Iterator[str]:
    """The UIDs of those that a budget cannot cover, if all are evicted in this order."""
    disruptions: Counter[str] = Counter()
    for pod in pods:
        if budgets := _budgets_of(pod, cluster):
            disruptions.update(budget.key for budget in budgets)
            if any(disruptions[budget.key] > budget.disruptions_allowed for budget in budgets):
                yield pod.uid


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
