"""Volumes over time: reservations, preemption, wake-ups and checkpoints."""

import random

import pytest

from berth.engine.engine import Engine
from berth.events.types import LOG_START, BindFinished, Changed, Removed
from tests.builders import HOSTNAME, NOW, ZONE, decide, engine_with, node, place, read
from tests.volumes.storage_builders import (
    DRIVER,
    attachment,
    bound,
    bound_claim,
    capacity,
    claim,
    csi_driver,
    csi_node,
    storage_class,
    user,
    volume,
)

CLASSES = [storage_class("local"), storage_class("dynamic", DRIVER)]


def chosen(decision):
    return [choice.volume for choice in decision.volumes]


def failure_of(decision):
    return BindFinished(decision.id, decision.pod.uid, NOW, "failed")


@pytest.mark.parametrize("ending", [failure_of, lambda _: Removed("Pod", "first")])
def test_a_volume_is_reserved_until_the_decision_ends(ending):
    engine = engine_with(node("a"), *CLASSES, claim("c"), claim("d"), volume("v"))
    first = place(engine, user("first", "c"))
    assert chosen(first) == ["v"]
    second = engine.decide(read(user("second", "d")), "second", NOW)
    assert second.decision.node is None
    assert engine.apply(ending(first)) & second.wakes_on
    assert chosen(decide(engine, user("second", "d"))) == ["v"]


@pytest.mark.parametrize(("of", "volumes"), [("local", ["on-b"]), ("dynamic", [None])])
def test_pods_that_share_a_claim_share_its_reservation(of, volumes):
    offered = [volume("on-a", "a"), volume("on-b", "b")]
    engine = engine_with(node("a"), node("b"), *CLASSES, claim("c", of=of), *offered)
    first = place(engine, user("first", "c", nodeSelector={HOSTNAME: "b"}))
    second = place(engine, user("second", "c"))
    assert (second.node, second.feasible) == ("b", 1)
    assert chosen(first) == chosen(second) == volumes
    engine.apply(failure_of(first))
    assert decide(engine, user("third", "c")).feasible == 1
    engine.apply(failure_of(second))
    assert decide(engine, user("third", "c")).feasible == 2


def test_a_detaching_volume_counts_until_its_attachment_is_gone():
    storage = [*bound("one"), *bound("two"), csi_node("a", 1), attachment("pv-one", "a")]
    engine = engine_with(node("a"), *storage, user("old", "one", nodeName="a"))
    engine.apply(Removed("Pod", "old"))
    waiting = engine.decide(read(user("new", "two")), "waiting", NOW)
    assert waiting.decision.reasons == {"node(s) exceed max volume count": 1}
    assert engine.apply(Removed("VolumeAttachment", "pv-one-a")) & waiting.wakes_on
    assert decide(engine, user("new", "two")).node == "a"


DISK = {"gcePersistentDisk": {"pdName": "d"}}
# Storage, the volume of the pod in the way, and that of the urgent pod.
PREEMPTIONS = {
    "an exclusive claim": (
        [bound_claim("c", "v", accessModes=["ReadWriteOncePod"]), volume("v")],
        "c",
        "c",
    ),
    "a disk": ([], DISK, DISK),
    "the last attachment": (
        [*bound("c"), *bound("d"), csi_node("a", 0), csi_node("b", 1)],
        "c",
        "d",
    ),
}


@pytest.mark.parametrize("name", PREEMPTIONS)
def test_preemption_evicts_only_the_pod_that_holds(name):
    storage, held, wanted = PREEMPTIONS[name]
    bystanders = [user(f"idle-{on}", nodeName=on) for on in "ab"]
    nodes = [node("a", unschedulable=held is DISK), node("b")]
    engine = engine_with(*nodes, *storage, *bystanders, user("holder", held, nodeName="b"))
    decision = decide(engine, user("urgent", wanted, priority=10))
    assert (decision.nominated, [victim.name for victim in decision.victims]) == ("b", ["holder"])
    assert decide(engine, user("ordinary", wanted)).node is None


def random_manifest(rng):
    on, of = rng.choice("abcd"), rng.choice(["local", "dynamic"])
    size, pv, pvc = f"{rng.randint(1, 3)}Gi", f"v{rng.randrange(12)}", f"c{rng.randrange(8)}"
    place_of_volume = rng.choice([on, (ZONE, rng.choice("xy")), None])
    modes = [rng.choice(["ReadWriteOnce", "ReadWriteOnce", "ReadWriteOncePod"])]
    return rng.choice(
        [
            node(on, labels={ZONE: rng.choice("xy")}),
            node(f"extra-{rng.randrange(40)}", unschedulable=True),
            *[volume(pv, place_of_volume, size, of)] * 3,
            volume(pv, place_of_volume, size, of, claimRef={"namespace": "default", "name": pvc}),
            *[claim(pvc, rng.choice(["1Gi", size]), of)] * 3,
            bound_claim(pvc, pv, accessModes=modes),
            storage_class("dynamic", rng.choice([DRIVER, "other"])),
            storage_class("local"),
            csi_node(on, rng.randint(1, 4)),
            csi_driver(rng.random() < 0.5),
            capacity(on, size, nodeTopology={"matchLabels": {ZONE: rng.choice("xy")}}),
            attachment(pv, on),
            user(f"running-{rng.randrange(4)}", pvc, nodeName=on),
        ]
    )


@pytest.mark.parametrize("seed", range(10))
def test_state_built_by_events_decides_as_state_from_a_checkpoint(seed):
    rng = random.Random(seed)
    engine = engine_with(*map(node, "abcd"), *CLASSES, *(claim(f"c{n}") for n in range(8)))
    reservations = 0
    for step in range(400):
        item = read(random_manifest(rng))
        engine.apply(Removed(item.kind, item.key) if rng.random() < 0.1 else Changed(item))
        standing = list(engine.ledger.standing.values())
        if len(standing) > 2:
            ended = rng.choice(standing)
            engine.apply(rng.choice([failure_of(ended), Removed("Pod", ended.pod.uid)]))
        claims = [f"c{number}" for number in rng.sample(range(8), rng.randint(1, 3))]
        pod = read(user(f"p{step}", *claims, priority=rng.randrange(2)))
        decision = engine.decide(pod, pod.uid, NOW, top=None).decision
        restored = Engine(engine.ledger.checkpoint(LOG_START))
        assert decision == restored.decide(pod, pod.uid, NOW, top=None).decision, step
        assert decision.outcome != "error", decision.message
        if decision.volumes:
            reservations += 1
            engine.apply(Changed(pod))
            engine.apply(engine.event(decision, LOG_START))
    assert reservations > 20


@pytest.mark.parametrize("seed", range(30))
def test_matching_on_all_nodes_at_once_equals_matching_on_each(seed):
    rng = random.Random(seed)
    zones = {name: rng.choice("xy") for name in "abcde"}
    places = [*zones, (ZONE, "x"), (ZONE, "y"), None]
    offered = sorted((rng.randint(1, 4), f"v{n}", rng.choice(places)) for n in range(10))
    wanted = sorted((rng.randint(1, 4), f"c{n}") for n in range(3))
    engine = engine_with(
        *(node(name, labels={ZONE: zone}) for name, zone in zones.items()),
        *CLASSES,
        *(volume(name, on, str(size)) for size, name, on in offered),
        *(claim(name, str(size)) for size, name in wanted),
    )
    for host, zone in zones.items():
        expected = []
        near = [(size, name) for size, name, on in offered if on in (host, (ZONE, zone), None)]
        for need, _ in wanted:
            fitting = (name for size, name in near if size >= need and name not in expected)
            expected.append(next(fitting, None))
        pod = user("p", *(name for _, name in wanted), nodeSelector={HOSTNAME: host})
        assert chosen(decide(engine, pod)) == (expected if all(expected) else [])
