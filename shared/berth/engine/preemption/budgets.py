"""The disruption budgets that evictions would break."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from berth.engine.state.cluster import Cluster
from berth.engine.state.pod_matching import BySelector
from berth.model.kinds import PodDisruptionBudget
from berth.model.pod import Pod
from berth.model.selectors import selects


class _Budgets(NamedTuple):
    by_namespace: dict[str, BySelector[PodDisruptionBudget]]
    spent: frozenset[object]


def beyond_budgets(pods: list[Pod], cluster: Cluster) -> Iterator[str]:
    """The UIDs of those that a budget cannot cover, if all are evicted in this order."""
    disruptions: Counter[str] = Counter()
    known = _budgets(cluster)
    for pod in pods if known.by_namespace else ():
        is_beyond = False
        for budget in _budgets_of(pod, known):
            disruptions[budget.key] += 1
            is_beyond |= disruptions[budget.key] > budget.disruptions_allowed
        if is_beyond:
            yield pod.uid


def spent_budgets(cluster: Cluster) -> frozenset[object]:
    """Stays equal for as long as `outside_spent_budgets` gives the same answers."""
    return _budgets(cluster).spent


def outside_spent_budgets(pods: list[Pod], cluster: Cluster) -> list[Pod]:
    """Those that could each be evicted alone without breaking a budget."""
    known = _budgets(cluster)
    return [p for p in pods if all(each.disruptions_allowed > 0 for each in _budgets_of(p, known))]


def _budgets(cluster: Cluster) -> _Budgets:
    def index() -> _Budgets:
        by_namespace: dict[str, BySelector[PodDisruptionBudget]] = {}
        budgets = [each for each in cluster.objects(PodDisruptionBudget).values() if each.selector]
        for budget in budgets:
            by_namespace.setdefault(budget.namespace, BySelector()).add(budget, budget.selector)
        spent = (each for each in budgets if each.disruptions_allowed <= 0)
        return _Budgets(
            by_namespace, frozenset((b.namespace, b.selector, b.disrupted_pods) for b in spent)
        )

    return cluster.cached(PodDisruptionBudget, "by namespace", index)


def _budgets_of(pod: Pod, known: _Budgets) -> list[PodDisruptionBudget]:
    budgets = known.by_namespace.get(pod.namespace)
    if budgets is None or not pod.labels:
        return []
    return [
        budget
        for budget in budgets.candidates(pod.labels)
        if selects(budget.selector, pod.labels) and pod.name not in budget.disrupted_pods
    ]
