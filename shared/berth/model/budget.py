"""A PodDisruptionBudget, as preemption reads it."""

from berth.model.groups import PodSet
from berth.model.pod import Pod
from berth.model.selectors import selects


class PodDisruptionBudget(PodSet, frozen=True):
    disruptions_allowed: int = 0
    disrupted_pods: tuple[str, ...] = ()
    """Names of pods whose eviction is already counted."""
    selects_none: bool = False
    """It has no selector at all. An empty one selects every pod of the namespace."""

    def covers(self, pod: Pod) -> bool:
        in_reach = not self.selects_none and pod.namespace == self.namespace
        return in_reach and selects(self.selector, pod.labels)
