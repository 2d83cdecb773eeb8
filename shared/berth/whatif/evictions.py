"""Which disruption budgets would refuse a drain's evictions, by the rules of the Eviction API."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from berth.engine.state.cluster import Cluster
from berth.engine.state.pod_matching import BySelector
from berth.model.decision import PodRef
from berth.model.kinds import PodDisruptionBudget
from berth.model.pod import Pod
from berth.tsc.launchers import CREATED_BY_LABEL
from berth.whatif.answer import BudgetObjection


class Evictions:
    """Make it before the pods are evicted, as it counts the healthy ones."""

    def __init__(self, cluster: Cluster) -> None:
        self._budgets: BySelector[PodDisruptionBudget] = BySelector()
        self._pods = list(cluster.ledger.pods.values())
        for budget in cluster.objects(PodDisruptionBudget).values():
            # KubeVirt's budget for a VM only holds off the eviction until the VM has migrated.
            if all(rule.key != CREATED_BY_LABEL for rule in budget.selector or ()):
                self._budgets.add(budget, budget.selector)

    def objections(self, evicted: Sequence[Pod], returning: set[str]) -> Iterator[BudgetObjection]:
        """`returning` holds the UIDs of the pods that get a successor which runs."""
        by_reason: defaultdict[tuple[PodDisruptionBudget, str], list[Pod]] = defaultdict(list)
        for pod in evicted:
            # The API server asks no budget about a pod that has not started.
            budgets = self.covering(pod) if pod.phase != "Pending" else []
            for budget in budgets:
                if len(budgets) > 1:
                    by_reason[budget, "overlap"].append(pod)
                elif pod.unready and not budget.always_allows_unready:
                    by_reason[budget, "unready"].append(pod)
                elif not pod.unready and pod.name not in budget.disrupted_pods:
                    by_reason[budget, "exhausted"].append(pod)
        healthy = self._healthy() if any(reason == "unready" for _, reason in by_reason) else {}
        for budget, reason in sorted(by_reason, key=lambda pair: (pair[0].key, pair[1])):
            asking, allowed = by_reason[budget, reason], budget.disruptions_allowed
            if reason == "exhausted":
                # Each pod that never comes back keeps one of the allowed disruptions for good.
                lost = sum(pod.uid not in returning for pod in asking)
                if len(asking) > allowed:
                    yield BudgetObjection(budget.key, allowed, len(asking), lost >= allowed)
            elif reason == "overlap" or not (
                allowed or 0 < budget.desired_healthy <= healthy.get(budget, 0)
            ):
                pods = tuple(PodRef(pod.namespace, pod.name, pod.uid) for pod in asking)
                yield BudgetObjection(budget.key, allowed, len(pods), True, reason, pods)

    def covering(self, pod: Pod) -> list[PodDisruptionBudget]:
        return [budget for budget in self._budgets.candidates(pod.labels) if budget.covers(pod)]

    def _healthy(self) -> dict[PodDisruptionBudget, int]:
        return Counter(
            budget
            for pod in self._pods
            if pod.phase == "Running" and not (pod.unready or pod.terminating)
            for budget in self.covering(pod)
            if pod.name not in budget.disrupted_pods
        )
