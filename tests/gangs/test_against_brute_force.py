"""Small random gangs against an exhaustive search that shares no code with Berth.

For the miss rate over more gangs: `python -m tests.gangs.test_against_brute_force 20000`.
"""

import random
import sys
from collections import Counter
from functools import cache
from itertools import count
from typing import NamedTuple

from berth.events.types import LOG_START
from tests.builders import HOSTNAME, NOW, engine_with, node, pod, pod_term, required
from tests.gangs.builders import RACK, REQUIRED, group, member

GPU = "example.com/gpu"


class Node(NamedTuple):
    name: str
    cpu: int
    gpu: int
    rack: str
    pool: str


class Role(NamedTuple):
    name: str
    count: int
    cpu: int
    gpu: int
    pool: str | None
    near: tuple[str, str] | None
    """Another role, or its own, and "name" or "rack"."""
    away: tuple[str, str] | None


class Case(NamedTuple):
    nodes: tuple[Node, ...]
    roles: tuple[Role, ...]
    minimum: int
    in_one_rack: bool


def random_case(rng):
    nodes = tuple(
        Node(f"n{i}", rng.randint(2, 8), rng.choice((0, 0, 1, 2, 4)), *rng.choices("ab", k=2))
        for i in range(rng.randint(2, 6))
    )
    names = ("leader", "worker", "server")[: rng.randint(2, 3)]

    def sometimes(chance, *choices):
        picked = tuple(map(rng.choice, choices))
        return picked if rng.random() < chance else None

    roles = tuple(
        Role(
            name,
            rng.randint(1, 4 if name == "worker" else 2),
            rng.randint(1, 4),
            rng.choice((0, 0, 0, 1)),
            rng.choice((None, None, None, "a", "b")),
            sometimes(0.25, names, ("name", "rack")),
            sometimes(0.25, names, ("name", "name", "rack")),
        )
        for name in names
    )
    size = sum(role.count for role in roles)
    return Case(nodes, roles, size - (rng.random() < 0.25), rng.random() < 0.3)


def is_allowed(case, placed, role, at):
    """Kubernetes' rules for one more pod, beside the (role, node) pairs in `placed`."""

    def beside(key):
        return [other for other, where in placed if getattr(where, key) == getattr(at, key)]

    here = [*beside("name"), role]
    if sum(each.cpu for each in here) > at.cpu or sum(each.gpu for each in here) > at.gpu:
        return False
    if role.pool not in (None, at.pool) or (case.in_one_rack and len(beside("rack")) < len(placed)):
        return False
    if role.away and any(other.name == role.away[0] for other in beside(role.away[1])):
        return False
    for key in ("name", "rack"):
        if any(other.away == (role.name, key) for other in beside(key)):
            return False
    if role.near and not any(other.name == role.near[0] for other in beside(role.near[1])):
        # The first pod that is to be near its own kind may go anywhere.
        return role.near[0] == role.name and all(other.name != role.name for other, _ in placed)
    return True


def can_start(case):
    @cache
    def extends(placed):
        counts = Counter(role for role, _ in placed)
        return len(placed) >= case.minimum or any(
            extends(tuple(sorted((*placed, (role, at)))))
            for role in case.roles
            for at in case.nodes
            if counts[role] < role.count and is_allowed(case, placed, role, at)
        )

    return extends(())


def manifests(case, **fields):
    for each in case.nodes:
        labels = {RACK: each.rack, "pool": each.pool}
        yield node(each.name, str(each.cpu), labels=labels, extra={GPU: str(each.gpu)})
    yield group("g", case.minimum, annotations={REQUIRED: RACK} if case.in_one_rack else None)
    for role in case.roles:
        affinity = {}
        for kind, rule in (("podAffinity", role.near), ("podAntiAffinity", role.away)):
            if rule:
                affinity |= required(
                    kind, pod_term(rule[0], RACK if rule[1] == "rack" else HOSTNAME)
                )
        for index in range(role.count):
            yield member(
                f"{role.name}-{index}",
                "g",
                cpu=str(role.cpu),
                labels={"app": role.name, "index": str(index)},
                extra={GPU: str(role.gpu)} if role.gpu else None,
                nodeSelector={"pool": role.pool} if role.pool else {},
                affinity=affinity,
                **fields,
            )


def decide(engine):
    ids, gang = count(), engine.unmet_gang(engine.ledger.pods["leader-0"])
    return engine.decide_gang(gang, lambda: f"d{next(ids)}", NOW, "berth")


def assert_is_valid(case, decisions):
    roles, nodes, placed = {r.name: r for r in case.roles}, {n.name: n for n in case.nodes}, []
    for each in decisions:
        pair = roles[each.pod.name.partition("-")[0]], nodes[each.node]
        assert is_allowed(case, placed, *pair), case
        placed.append(pair)
    assert len({each.pod.name for each in decisions}) == len(placed) >= case.minimum


def compare(seeds):
    found = Counter()
    for seed in seeds:
        case = random_case(random.Random(seed))
        engine = engine_with(*manifests(case))
        before = engine.ledger.checkpoint(LOG_START)
        decisions, result = decide(engine)
        assert engine.ledger.checkpoint(LOG_START) == before
        assert not engine.cluster.table.placed
        if not result.code:
            assert_is_valid(case, decisions)
            found["started"] += 1
        elif can_start(case):
            assert result.is_limited, (
                f"seed {seed}: a miss must say that the bound ended the search"
            )
            assert "a placement may exist" in decisions[0].message
            found["missed"] += 1
        else:
            assert not any(each.node for each in decisions)
            found["refused, unproved" if result.is_limited else "refused"] += 1
    return found


def test_it_never_starts_a_gang_wrongly_and_misses_under_one_in_a_hundred():
    found = compare(range(400))
    assert min(found["started"], found["refused"]) > 100
    assert found["missed"] < (found["started"] + found["missed"]) / 100


def test_a_gang_evicts_only_if_it_then_starts_and_needs_every_victim():
    preempted = 0
    for seed in range(150):
        rng = random.Random(seed)
        case = random_case(rng)
        others = {
            f"other-{at.name}-{i}": (at.name, rng.choice((0, 1, 1, 9)))
            for at in case.nodes
            for i in range(rng.randint(at.cpu - 3, at.cpu))
        }

        def without(gone, case=case, others=others):
            used = Counter(at for name, (at, _) in others.items() if name not in gone)
            return case._replace(
                nodes=tuple(n._replace(cpu=n.cpu - used[n.name]) for n in case.nodes)
            )

        running = [pod(name, "1", nodeName=at, priority=p) for name, (at, p) in others.items()]
        engine = engine_with(*manifests(case, priority=5), *running)
        decisions, result = decide(engine)
        victims = {victim.name for each in decisions for victim in each.victims}
        evictable = {name for name, (_, priority) in others.items() if priority < 5}
        assert victims <= evictable
        if not victims:
            is_possible = result.code and can_start(without(evictable))
            assert not is_possible or "limit" in decisions[0].message, seed
            continue
        preempted += 1
        assert result.is_limited or not can_start(without(())), seed
        left = {each.name: each.cpu for each in without(victims).nodes}
        for each in decisions:
            if each.nominated:
                left[each.nominated] -= engine.ledger.pods[each.pod.uid].requests["cpu"] // 1000
        assert all(left[others[name][0]] == 0 for name in victims), f"seed {seed}: one could stay"
        for each in decisions:
            engine.apply(engine.event(each, LOG_START))
        with engine.cluster.transaction() as transaction:
            for name in victims:
                transaction.unplace(name)
            started, result = decide(engine)
        assert not result.code, seed
        assert_is_valid(without(victims), started)
    assert preempted > 20


if __name__ == "__main__":
    print(dict(compare(range(int(sys.argv[1])))))
