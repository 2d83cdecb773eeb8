"""The checker notices each kind of breach, and a seed decides the faults."""

import subprocess
import sys
from datetime import timedelta

from tests.builders import NOW, node, pod
from tests.faults import plan
from tests.faults.catalogue import KINDS
from tests.faults.checker import promises
from tests.faults.checker.cluster import Cluster
from tests.faults.checker.promises import History, Stored
from tests.faults.checker.streams import Logged, Streams

SECOND = timedelta(seconds=1)


def placed(name, decision):
    manifest = pod(name, "3", nodeName="n")
    manifest["metadata"] |= {"uid": name, "annotations": {"berth.dev/decision": decision}}
    return manifest


def test_it_imports_nothing_of_berth():
    modules = ", ".join(f"tests.faults.checker.{m}" for m in ("cluster", "promises", "streams"))
    script = f"import sys, {modules}; print([m for m in sys.modules if m.startswith('berth')])"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


def test_a_node_that_was_overfilled_for_a_moment():
    cluster = Cluster([node("n")])
    cluster.see("a", placed("a", "1"))
    cluster.see("b", placed("b", "2"))
    cluster.see("a", None)
    assert list(promises.no_node_is_overfilled(cluster)) == ["1: b overfilled n (decision 2)"]


def test_binds_without_a_decision_of_their_own():
    cluster = Cluster([node("n")])
    for name, decision in [("right", "1"), ("reborn", "1"), ("unlogged", "2")]:
        cluster.see(name, placed(name, decision))
    history = History([Stored("1", "right", "n")], [])
    breaches = promises.every_bind_was_logged(cluster.landings, Streams(), history)
    assert [breach.split()[1] for breach in breaches] == ["reborn", "unlogged"]


def test_a_pod_left_waiting_beside_room():
    cluster = Cluster([node("n")])
    cluster.see("small", pod("small", "4"))
    cluster.see("large", pod("large", "5"))
    assert list(promises.every_pod_that_fits_is_bound(cluster)) == [
        "3: small fits, but is not bound"
    ]


def test_only_a_gap_for_a_destroyed_store_excuses_a_lost_decision():
    streams = Streams()
    streams.on_feed = {"twice"}
    streams.logged = {"lost": Logged("", "", NOW + 2 * SECOND), "excused": Logged("", "", NOW)}
    stored = [Stored(name, "", "") for name in ("twice", "twice", "unpublished")]
    history = History(stored, [(NOW - SECOND, NOW + SECOND)])

    def culprits(destroyed):
        return [b.split()[1] for b in promises.every_decision_is_kept(streams, history, destroyed)]

    assert culprits(1) == ["twice", "unpublished", "lost"]
    assert len(culprits(0)) == 4


def test_a_seed_decides_the_faults_and_every_kind_has_a_turn():
    rounds = plan.rounds(1, 300, list(KINDS))
    assert rounds == plan.rounds(1, 300, list(KINDS)) != plan.rounds(2, 300, list(KINDS))
    kinds = [fault.kind for faults in rounds for fault in faults]
    assert (len(kinds), set(kinds[: len(KINDS)])) == (300, set(KINDS))
