"""The checker notices each kind of breach, and a seed decides the faults."""

import subprocess
import sys
from datetime import timedelta

import pytest

from tests.builders import NOW, node, pod
from tests.claims.builders import allocated, claim, gpus, resource_slice, user
from tests.faults import plan
from tests.faults.catalogue import KINDS
from tests.faults.checker import gangs, promises
from tests.faults.checker.cluster import Cluster
from tests.faults.checker.promises import History, Stored, TenantFigures, Visit
from tests.faults.checker.streams import Logged, Streams
from tests.faults.tenants import TENANTS

SECOND = timedelta(seconds=1)


def bind(cluster, name, decision="1", cpu="3", created=NOW, bound=NOW):
    cluster.see(name, pod(name, cpu), created)
    manifest = pod(name, cpu, nodeName="n")
    manifest["metadata"] |= {"uid": name, "annotations": {"berth.dev/decision": decision}}
    cluster.see(name, manifest, bound)


def terminating(manifest):
    manifest["metadata"]["deletionTimestamp"] = NOW.isoformat()
    return manifest


def cluster_with_waits(**seconds_by_pod):
    cluster = Cluster([node("n")])
    for name, seconds in seconds_by_pod.items():
        if seconds is None:
            cluster.see(name, pod(name, "1m"), NOW)
        else:
            bind(cluster, name, cpu="1m", bound=NOW + seconds * SECOND)
    return cluster


def test_it_imports_nothing_of_berth():
    modules = ", ".join(
        f"tests.faults.checker.{m}" for m in ("cluster", "gangs", "promises", "streams")
    )
    script = f"import sys, {modules}; print([m for m in sys.modules if m.startswith('berth')])"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


def test_a_node_that_was_overfilled_for_a_moment():
    cluster = Cluster([node("n")])
    bind(cluster, "a", "1")
    bind(cluster, "b", "2")
    cluster.see("a", None)
    assert list(promises.no_node_is_overfilled(cluster)) == ["1: b overfilled n (decision 2)"]


def cluster_with_a_device():
    return Cluster([node("n"), node("other")], [resource_slice("n", gpus(1))])


def test_a_device_that_two_claims_held_for_a_moment():
    cluster = cluster_with_a_device()
    for name in "ab":
        cluster.devices.see(name, allocated(claim(name), "n", "gpu-0"))
    cluster.devices.see("a", None)
    breaches = list(promises.no_device_is_given_twice(cluster))
    assert breaches == ["1: b was given gpu.example.com/n/gpu-0, which another claim holds"]


@pytest.mark.parametrize(
    ("node_name", "reserved_for", "is_sound"),
    [("n", ["p"], True), ("n", ["q"], False), ("other", ["p"], False)],
)
def test_a_pod_that_was_bound_without_its_device(node_name, reserved_for, is_sound):
    cluster = cluster_with_a_device()
    cluster.devices.see("p", allocated(claim("p"), "n", "gpu-0", to=reserved_for))
    cluster.see("p", user("p"))
    bound = user("p", nodeName=node_name)
    bound["metadata"]["uid"] = "p"
    cluster.see("p", bound)
    assert (not list(promises.no_device_is_given_twice(cluster))) == is_sound


def test_a_pod_fits_only_while_a_device_is_free():
    cluster = cluster_with_a_device()
    cluster.see("p", user("p"))
    cluster.devices.see("p", claim("p"))
    assert cluster.waiting_though_they_fit() == ["p"]
    cluster.devices.see("q", allocated(claim("q"), "n", "gpu-0"))
    assert cluster.waiting_though_they_fit() == []


def test_a_victim_holds_its_room_until_it_is_gone():
    cluster = Cluster([node("n")])
    cluster.see("victim", terminating(pod("victim", "3", nodeName="n")))
    bind(cluster, "early")
    assert [landing.pod for landing in cluster.overfills] == ["early"]


def test_a_pod_that_was_created_on_its_node_is_not_held_against_berth():
    cluster = Cluster([node("n")])
    cluster.see("own", pod("own", "1n", "0e2000", extra={"example.com/absent": "1"}, nodeName="n"))
    bind(cluster, "plain")
    assert ([landing.pod for landing in cluster.landings], cluster.overfills) == (["plain"], [])


@pytest.mark.parametrize("cpu", ["10e1001", "8Ei", "9223372036854775808", "4000000001n", "1E"])
def test_an_extreme_request_overfills(cpu):
    cluster = Cluster([node("n")])
    bind(cluster, "huge", cpu=cpu)
    assert len(cluster.overfills) == 1


def test_binds_without_a_decision_of_their_own():
    cluster = Cluster([node("n")])
    for name, decision in [("right", "1"), ("reborn", "1"), ("unlogged", "2")]:
        bind(cluster, name, decision)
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


def test_a_pod_fits_only_in_a_pool_that_it_may_use_and_not_once_it_is_deleted():
    taints = [{"key": "pool", "effect": "NoSchedule"}]
    cluster = Cluster([node("apps", labels={"pool": "apps"}, taints=taints), node("small", "1")])
    tolerant = {"tolerations": [{"key": "pool", "operator": "Exists"}]}
    for manifest in (
        pod("at-home", "2", nodeSelector={"pool": "apps"}, **tolerant),
        pod("intolerant", "2"),
        pod("elsewhere", "1", nodeSelector={"pool": "db"}, **tolerant),
        terminating(pod("deleted", "1")),
    ):
        cluster.see(manifest["metadata"]["name"], manifest)
    assert cluster.waiting_though_they_fit() == ["at-home"]


WAITS = {
    "bound in time": ({"a": 0.1, "b": 10}, None),
    "bound late": ({"a": 0.1, "b": 10.1, "c": 12}, "c waited 12.0 s (2 of 3 were late)"),
    "never bound": ({"a": 11, "b": None}, "b was never bound (2 of 2 were late)"),
    "the first after other faults may wait for the recovery": ({"a": 1, "after": 40}, None),
    "but no longer": ({"after": 41}, "after waited 41.0 s (1 of 1 were late)"),
    "and it excuses no other": ({"after": 39, "b": 11}, "b waited 11.0 s (1 of 2 were late)"),
}


@pytest.mark.parametrize("name", WAITS)
def test_a_plain_pod_beside_a_tenant(name):
    waits, breach = WAITS[name]
    visit = Visit("flood", list(waits), first_after_faults="after")
    breaches = promises.no_tenant_holds_up_another([visit], cluster_with_waits(**waits))
    assert list(breaches) == ([f"6: beside flood, {breach}"] if breach else [])


def test_a_plain_pod_whose_decision_did_not_reach_the_history():
    visit = Visit("extreme-pods", ["a", "b"], unrecorded=["b"])
    assert list(promises.no_tenant_holds_up_another([visit], cluster_with_waits(a=1, b=1))) == [
        "6: beside extreme-pods, the decision for b did not reach the history (1 did not)"
    ]


def test_a_takeover_is_the_tenants_doing_only_with_no_other_fault():
    streams = Streams()
    streams.cores_began = {NOW + seconds * SECOND for seconds in (-1, 15, 25)}
    alone = [(NOW, NOW + 10 * SECOND), (NOW + 20 * SECOND, NOW + 30 * SECOND)]
    visits = [Visit("flood", [], alone=alone[:1]), Visit("finalizers", [], alone=alone)]
    assert list(promises.no_tenant_deposes_the_core(visits, streams)) == [
        "6: beside finalizers, and no other fault, the core had 1 takeover(s)"
    ]


def test_the_figures_give_each_kind_of_tenant_its_slowest_plain_pod():
    cluster, streams = cluster_with_waits(a=1, b=3, after=20, c=2), Streams()
    streams.cores_began = {NOW + SECOND}
    visits = [
        Visit("flood", ["a", "after"], first_after_faults="after"),
        Visit("finalizers", ["c"], alone=[(NOW, NOW + 2 * SECOND)]),
        Visit("flood", ["b"]),
    ]
    assert promises.figures_by_tenant(visits, cluster, streams) == {
        "flood": TenantFigures(2, 3, slowest_seconds=3, after_faults_seconds=20, takeovers=0),
        "finalizers": TenantFigures(
            1, 1, slowest_seconds=2, after_faults_seconds=None, takeovers=1
        ),
    }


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
    assert (len(kinds), set(kinds)) == (300, set(KINDS))
    assert all(sum(fault.kind in TENANTS for fault in faults) <= 1 for faults in rounds)


@pytest.mark.parametrize("kinds", [list(KINDS), list(TENANTS), ["cut"], ["flood", "deposed-core"]])
def test_as_many_faults_as_kinds_is_each_kind_once(kinds):
    rounds = plan.rounds(1, len(kinds), kinds)
    assert sorted(fault.kind for faults in rounds for fault in faults) == sorted(kinds)


def cluster_with_a_gang(*nodes):
    racked = [node(name, labels={gangs.RACK: name[0]}) for name in ("a1", "a2", "b1")]
    cluster = Cluster(racked)
    for index, at in enumerate(nodes):
        member = pod(f"gang-0-of-2-{index}", "3", nodeSelector={"pool": "gangs"})
        cluster.see(index, member, NOW)
        metadata = member["metadata"] | {
            "uid": str(index),
            "annotations": {"berth.dev/decision": "d"},
        }
        cluster.see(index, {"metadata": metadata, "spec": member["spec"] | {"nodeName": at}}, NOW)
    return cluster


@pytest.mark.parametrize(
    ("nodes", "refused", "breaches"),
    [
        (("a1", "a2"), (), []),
        (("a1", "b1"), (), ["7: gang-0-of-2 is in more than one rack"]),
        (("a1", None), (), ["7: gang-0-of-2 is left with 1 members bound"]),
        (("a1", None), ("1",), []),
        ((None, None), (), ["3: gang-0-of-2 fits in a rack, but is not bound"]),
    ],
)
def test_a_gang_that_is_short_split_or_stranded(nodes, refused, breaches):
    cluster = cluster_with_a_gang(*nodes)
    found = gangs.no_gang_is_left_short(cluster, refused)
    assert [*found, *promises.every_pod_that_fits_is_bound(cluster)] == breaches


def test_a_gang_whose_decisions_are_in_two_messages_or_one_by_one():
    streams, attempt = Streams(), {"name": "gang-0-of-2", "counted": 0}
    placed = [{"gang": attempt, "pod": {"name": f"gang-0-of-2-{n}"}} for n in (0, 1)]
    cluster = cluster_with_a_gang("a1", "a2")
    streams.gang_placements = {"both": placed}
    assert list(gangs.no_gang_is_decided_in_part(cluster, streams)) == []
    streams.gang_placements = {"first": placed[:1], "second": placed[1:]}
    assert len(list(gangs.no_gang_is_decided_in_part(cluster, streams))) == 2
    streams.gang_placements, streams.logged = {}, {"d": Logged("0", "a1", NOW)}
    assert "decided alone" in next(gangs.no_gang_is_decided_in_part(cluster, streams))
