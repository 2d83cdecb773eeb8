"""PodDisruptionBudget objects."""

from msgspec import field

from berth.model.budget import PodDisruptionBudget
from berth.objects.groups import SelectsBySelector
from berth.objects.meta import Wire
from berth.objects.selectors import read_selector


class _Status(Wire):
    disruptions_allowed: int = 0
    disrupted_pods: dict[str, object] = {}


class WireBudget(SelectsBySelector):
    status: _Status = field(default_factory=_Status)


def read_budget(wire: WireBudget) -> PodDisruptionBudget:
    return PodDisruptionBudget(
        wire.metadata.name,
        wire.metadata.namespace,
        read_selector(wire.spec.selector, "spec.selector") or (),
        wire.status.disruptions_allowed,
        tuple(sorted(wire.status.disrupted_pods)),
        selects_none=wire.spec.selector is None,
    )
