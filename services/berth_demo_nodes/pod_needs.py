"""What a kubelet's resource managers would set aside for a pod, read from its manifest.

This repeats a little of Berth's pod model on purpose: the scheduler is tested against it.
"""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from berth.model.quantity import CPU, HUGEPAGES_PREFIX, MEMORY, NANO, parse_all_nanos

Manifest = dict[str, Any]
Amounts = dict[str, int]
"""Whole CPUs, bytes and devices, by resource name."""


@dataclass(frozen=True)
class Need:
    amounts: Amounts
    passing: bool
    """A plain init container: it has ended before the next container starts."""


def is_memory(resource: str) -> bool:
    return resource == MEMORY or resource.startswith(HUGEPAGES_PREFIX)


def container_needs(pod: Manifest, offered: frozenset[str]) -> list[Need]:
    """In the order of allocation. Only resources that some zone offers can be aligned."""
    spec = pod["spec"]
    initial, main = spec.get("initContainers") or [], spec["containers"]
    # The managers leave alone a pod that sizes itself as a whole.
    pinned = not spec.get("resources") and all(map(_is_guaranteed, [*initial, *main]))
    return [
        *(Need(_aligned(c, pinned, offered), c.get("restartPolicy") != "Always") for c in initial),
        *(Need(_aligned(c, pinned, offered), passing=False) for c in main),
    ]


def peak(needs: list[Need]) -> Amounts:
    """The most that the pod's containers need at one time."""
    staying: Counter[str] = Counter()
    most: Counter[str] = Counter()
    for need in needs:
        now = staying + Counter(need.amounts)
        most |= now
        if not need.passing:
            staying = now
    return dict(most)


def requests_in_nanos(container: Manifest) -> dict[str, int]:
    return _nanos(container, "limits") | _nanos(container, "requests")


def _nanos(container: Manifest, side: str) -> dict[str, int]:
    quantities = (container.get("resources") or {}).get(side) or {}
    return parse_all_nanos({name: str(value) for name, value in quantities.items()}, side)


def _is_guaranteed(container: Manifest) -> bool:
    requests, limits = requests_in_nanos(container), _nanos(container, "limits")
    return all(limits.get(name) and limits[name] == requests[name] for name in (CPU, MEMORY))


def _aligned(container: Manifest, pinned: bool, offered: frozenset[str]) -> Amounts:
    amounts = {}
    for name, nanos in requests_in_nanos(container).items():
        may_pin = pinned and (name != CPU or nanos % NANO == 0)
        is_device = name != CPU and not is_memory(name)
        if (may_pin or is_device) and nanos and name in offered:
            amounts[name] = -(-nanos // NANO)
    return amounts
