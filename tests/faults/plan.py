"""Which faults a seed chooses, and which of them overlap."""

import random
from typing import NamedTuple

from tests.faults.catalogue import KINDS

_ROUND_SIZES = (2, 5)
_START_SECONDS_MAX = 1.5


class Fault(NamedTuple):
    kind: str
    starts_after_seconds: float
    seed: int


def rounds(seed, count, kinds):
    """Every kind once, then kinds by weight. No round has a kind twice."""
    dice = random.Random(f"{seed} faults")
    weights = [KINDS[kind].weight for kind in kinds]
    first = dice.sample(kinds, len(kinds))[:count]
    groups = [[kind] for kind in first if KINDS[kind].first_alone]
    rest = [kind for kind in first if not KINDS[kind].first_alone]
    room = 0
    for kind in rest + dice.choices(kinds, weights, k=count - len(first)):
        if not room or kind in groups[-1]:
            groups.append([])
            room = dice.randint(*_ROUND_SIZES)
        groups[-1].append(kind)
        room -= 1
    return [
        [Fault(kind, dice.uniform(0, _START_SECONDS_MAX), dice.getrandbits(32)) for kind in group]
        for group in groups
    ]
