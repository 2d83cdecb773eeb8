"""How much an eviction costs: which pods matter most, and which victims are to be preferred."""

from datetime import datetime

from berth.model.pod import Pod

# Added to each victim's priority, so that one victim more always costs more.
PRIORITY_OFFSET = 2**31

VictimCost = tuple[int, int, int, float]


def importance(pod: Pod, now: datetime) -> tuple[int, datetime, str, str]:
    """Sorts the pod that is least willingly evicted first."""
    return -pod.priority, pod.started or now, pod.namespace, pod.name


def victim_cost(victims: list[Pod], now: datetime) -> VictimCost:
    """Less is better."""
    first = min(victims, key=lambda victim: importance(victim, now))
    return (
        first.priority,
        sum(victim.priority + PRIORITY_OFFSET for victim in victims),
        len(victims),
        -(first.started or now).timestamp(),
    )
