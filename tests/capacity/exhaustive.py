"""Small random clusters, and their best plans by trying every packing. It does not use the engine.

`python -m tests.capacity.exhaustive 500` compares the plans with them on that many seeds.
"""

import random
import sys
from collections import Counter
from itertools import combinations, combinations_with_replacement, count
from typing import NamedTuple

from berth.config import load_config
from berth.questions.capacity_requests import AddQuestion, AddRequest, RemoveQuestion, RemoveRequest
from berth.questions.requests import FileObject
from berth.questions.source import ObjectList
from tests.builders import NOW, pod, pod_term, read, required
from tests.capacity.clusters import agents, for_pool, on, pooled

_CONFIG = load_config(None)
_AGENT_CPU = 0.5
_SIZES = [(4, 16), (8, 16), (8, 32), (16, 32)]


class Machine(NamedTuple):
    cpu: float
    memory: int
    pool: str

    def manifest(self, name):
        return pooled(name, self.pool, "a", str(self.cpu), f"{self.memory}Gi")


class Load(NamedTuple):
    cpu: float
    memory: int
    pool: str
    app: str
    apart: bool

    def fields(self):
        affinity = (
            {"affinity": required("podAntiAffinity", pod_term(self.app))} if self.apart else {}
        )
        return {"memory": f"{self.memory}Gi", **for_pool(self.pool), **affinity}


def _loads(dice, apps):
    for number in range(apps):
        pool = dice.choice(["general", "general", "batch"])
        size = dice.choice([0.5, 1, 1.5, 2, 3]), dice.choice([1, 2, 4, 6, 8])
        yield from [Load(*size, pool, f"app-{number}", dice.random() < 0.2)] * dice.randint(1, 3)


def _admits(machine, loads):
    return (
        all(each.pool == machine.pool for each in loads)
        and sum(each.cpu for each in loads) + _AGENT_CPU <= machine.cpu
        and sum(each.memory for each in loads) <= machine.memory
        and all(loads.count(each) == 1 for each in loads if each.apart)
    )


def _packs(loads, bins):
    """`bins` pairs each machine with what is on it."""
    if not loads:
        return True
    for machine, held in set(bins):
        if _admits(machine, filled := (*held, loads[0])):
            rest = list(bins)
            rest.remove((machine, held))
            if _packs(loads[1:], [*rest, (machine, filled)]):
                return True
    return False


def _source(nodes, pods):
    manifests = [*nodes, *agents(nodes, str(_AGENT_CPU)), *pods]
    return ObjectList(map(read, manifests), _CONFIG, NOW)


def adding(seed):
    """The plan, and the fewest nodes that any packing needs."""
    dice = random.Random(seed)
    types = [Machine(*size, "general") for size in dice.sample(_SIZES[:3], 2)]
    types.append(Machine(*dice.choice(_SIZES[:3]), "batch"))
    loads = list(_loads(dice, dice.randint(3, 6)))
    dice.shuffle(loads)
    pods = [
        pod(f"pod-{n:02}", str(each.cpu), labels={"app": each.app}, **each.fields())
        for n, each in enumerate(loads)
    ]
    given = [FileObject(each.manifest(f"type-{n}")) for n, each in enumerate(types)]
    question = AddQuestion(AddRequest(node_types=given), None)
    *_, plan = question.answer(_source([pooled("old", "system")], pods))
    loads.sort(reverse=True)
    for size in count():
        for machines in combinations_with_replacement(types, size):
            if _packs(loads, [(machine, ()) for machine in machines]):
                return plan, size
    raise AssertionError


def removing(seed):
    """The plan, and the most nodes that any packing frees. Only their pods may move."""
    dice = random.Random(seed)
    pools = ["general"] * dice.randint(3, 5) + ["batch"] * 2
    held = {f"n{n}": (Machine(*dice.choice(_SIZES[:3]), pool), ()) for n, pool in enumerate(pools)}
    pods = []
    for load in _loads(dice, dice.randint(4, 9)):
        if able := [name for name, (m, loads) in held.items() if _admits(m, (*loads, load))]:
            name = dice.choice(able)
            held[name] = held[name][0], (*held[name][1], load)
            pods.append(
                on(f"pod-{len(pods):02}", name, str(load.cpu), of=load.app, **load.fields())
            )
    nodes = [machine.manifest(name) for name, (machine, _) in held.items()]
    *_, plan = RemoveQuestion(RemoveRequest(), None).answer(_source(nodes, pods))
    for size in range(len(held), -1, -1):
        for names in combinations(held, size):
            loads = sorted((load for name in names for load in held[name][1]), reverse=True)
            if _packs(loads, [each for name, each in held.items() if name not in names]):
                return plan, size
    raise AssertionError


def excess_added(seeds):
    """How many plans have each number of nodes more than the best."""
    plans = list(map(adding, seeds))
    assert not any(plan.unplaceable for plan, _ in plans)
    return Counter(len(plan.nodes) - fewest for plan, fewest in plans)


def excess_kept(seeds):
    return Counter(most - len(plan.remove) for plan, most in map(removing, seeds))


if __name__ == "__main__":
    for name, compare in (("plan add", excess_added), ("plan remove", excess_kept)):
        print(name, dict(sorted(compare(range(int(sys.argv[1]))).items())))
