"""The status that the disruption controller would give a hand-written PodDisruptionBudget."""

from collections.abc import Iterable

from msgspec.structs import replace

from berth.manifests import shapes
from berth.manifests.manifest import Manifest
from berth.model.budget import PodDisruptionBudget
from berth.model.pod import Pod


def with_allowance(
    budget: PodDisruptionBudget, manifest: Manifest, pods: Iterable[Pod]
) -> PodDisruptionBudget:
    """Every pod on a node counts as healthy."""
    if manifest.content.get("status"):
        return budget
    spec = manifest.read(shapes.Budget).spec
    covered = [pod for pod in pods if budget.covers(pod) and not (pod.finished or pod.terminating)]
    if spec.max_unavailable is None:
        needed = _share(spec.min_available, len(covered))
    else:
        needed = max(len(covered) - _share(spec.max_unavailable, len(covered)), 0)
    healthy = sum(pod.node is not None for pod in covered)
    return replace(budget, disruptions_allowed=max(healthy - needed, 0))


def _share(amount: str, total: int) -> int:
    """A percentage rounds up."""
    return -(-int(amount[:-1]) * total // 100) if amount.endswith("%") else int(amount)
