"""The `resources` argument of the plugins that score by resource."""

from typing import Annotated

from msgspec import Meta

from berth.engine.plugin import Args
from berth.model.quantity import CPU, EPHEMERAL_STORAGE, MEMORY, PODS, Resources

_ALWAYS_SCORED = (CPU, MEMORY, EPHEMERAL_STORAGE)


class ResourceWeight(Args, frozen=True):
    name: str
    weight: Annotated[int, Meta(ge=0, le=100)] = 1
    """0 means 1."""


CPU_AND_MEMORY = (ResourceWeight(name=CPU), ResourceWeight(name=MEMORY))


def scored_resources(
    configured: tuple[ResourceWeight, ...], requests: Resources
) -> tuple[tuple[str, int], ...]:
    """Names and weights. Hugepages and extended resources count only if the pod requests them."""
    return tuple(
        [
            (item.name, item.weight or 1)
            for item in configured or CPU_AND_MEMORY
            if item.name in _ALWAYS_SCORED or (item.name != PODS and requests.get(item.name))
        ]
    )
