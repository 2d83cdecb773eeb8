"""A PodDisruptionBudget, as preemption reads it."""

from berth.model.groups import PodSet


class PodDisruptionBudget(PodSet, frozen=True):
    disruptions_allowed: int = 0
    disrupted_pods: tuple[str, ...] = ()
    """Names of pods whose eviction is already counted."""
