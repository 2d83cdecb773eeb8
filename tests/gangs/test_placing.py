"""Gangs beside volumes, devices, NUMA zones, extenders and other gangs, in the core alone."""

import pytest
from msgspec.structs import replace

from berth.engine.gangs.deciding import WEIGHT_MAX
from berth.engine.gangs.gang import Gang
from berth.events.types import EvictionFinished, Removed
from berth.history.recompute import recompute
from berth.model.extender import Extender, ExtenderReply
from tests.builders import NOW, engine_with, node, pod, pod_term, required
from tests.claims import builders as claims
from tests.gangs.builders import (
    KOORDINATOR,
    RACK,
    REQUIRED,
    Core,
    config_with,
    gang,
    group,
    member,
    on,
    racks,
)
from tests.numa import rig as numa

IN_A_RACK = {REQUIRED: RACK}
FOUR_SLOTS = [node("a", "2"), node("b", "2")]


def priority_class(name, value):
    kind = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
    return kind | {"metadata": {"name": name}, "value": value}


def test_devices_decide_which_rack_is_tightest_and_none_is_given_twice():
    sizes = {"r1": 8, "r2": 3, "r3": 4}
    nodes = [node(rack, "64", labels={RACK: rack}) for rack in sizes]
    slices = [claims.resource_slice(rack, claims.gpus(size)) for rack, size in sizes.items()]
    core = Core(*nodes, *slices, claims.device_class(), group("g", 4, annotations=IN_A_RACK))
    for index in range(4):
        own = claims.claim(f"c{index}")
        owner = {"kind": "Pod", "name": f"g-{index}", "uid": f"g-{index}", "controller": True}
        own["metadata"]["ownerReferences"] = [owner]
        made = member(f"g-{index}", "g", **claims.using(template="gpu"))
        statuses = [
            {"name": made["spec"]["resourceClaims"][0]["name"], "resourceClaimName": f"c{index}"}
        ]
        core.add(own, made | {"status": {"resourceClaimStatuses": statuses}})
    decisions = core.run(0).values()
    assert {each.node for each in decisions} == {"r3"}
    assert len({each.devices[0].allocation.devices[0].device for each in decisions}) == 4


def test_a_members_bound_volume_pulls_the_gang_into_its_rack():
    terms = [{"matchExpressions": [{"key": RACK, "operator": "In", "values": ["r2"]}]}]
    pinned = {"nodeAffinity": {"required": {"nodeSelectorTerms": terms}}}
    volume = {"kind": "PersistentVolume", "metadata": {"name": "pv"}, "spec": pinned}
    bound = {"namespace": "default", "annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    claim = {
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": "data", **bound},
        "spec": {"volumeName": "pv"},
    }
    uses = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    core = Core(*racks(r1=3, r2=5), volume, claim, *gang("g", 2, 3, topology=IN_A_RACK))
    core.add(member("g-2", "g", volumes=uses))
    core.run()
    assert core.count_by(RACK) == {"r2": 3}


def test_members_take_numa_zones_from_one_another():
    def pinned(name):
        made = member(name, "g")
        made["spec"]["containers"][0]["resources"] = {"limits": {"cpu": "3", "memory": "1Gi"}}
        made["spec"]["containers"][0]["resources"]["requests"] = {"cpu": "3", "memory": "1Gi"}
        return made

    report = numa.report(5, 5, name="n", size=5)
    core = Core(node("n", "10"), report, group("g", 3), *map(pinned, "xyz"))
    core.run()
    assert "it needs 3 members, and 2 fit" in core.message("x")
    assert "NUMA" in core.message("x")


def test_an_extender_is_asked_about_each_member_and_its_replies_replay():
    extender = Extender("http://e", filter_verb="filter")
    engine = engine_with(
        *FOUR_SLOTS, *gang("g", 3, 2), config=replace(config_with(), extenders=(extender,))
    )
    allowed = {"g-0": ("a",), "g-1": (), "g-2": ("b",)}
    made, _ = engine.decide_gang(
        engine.unmet_gang(engine.ledger.pods["g-0"]),
        iter("123").__next__,
        NOW,
        "berth",
        ask=lambda call: ExtenderReply("http://e", "filter", passed=allowed[call.pod_uid]),
    )
    assert {each.pod.name: each.node for each in made} == {"g-0": "a", "g-1": None, "g-2": "b"}
    assert recompute(engine, made) == made


def test_a_leader_is_fitted_around_many_workers():
    nodes = [node(f"n{index}", "4", labels={"head": str(index == 0)}) for index in range(100)]
    leader = member("leader", "g", cpu="1", nodeSelector={"head": "True"})
    core = Core(*nodes, *gang("g", 199, 200, cpu="2"), leader)
    core.run(0)
    assert len(core.nodes()) == 200


def test_a_gang_past_the_limit_is_refused_by_name():
    terms = [pod_term(f"app-{index}") for index in range(64)]
    heavy = gang("g", WEIGHT_MAX // 16 + 1, affinity=required("podAntiAffinity", *terms))
    core = Core(*FOUR_SLOTS, *heavy)
    core.run(0)
    assert "too many waiting members to try at once" in core.message("g-0")


def low(name, at, priority=0, cpu="1", **fields):
    return pod(name, cpu, nodeName=at, priority=priority, **fields)


def test_free_room_is_used_before_anybody_is_evicted():
    nodes = [node(name, "1") for name in "abcd"]
    core = Core(*nodes, low("x", "a"), low("y", "b"), *gang("g", 3, priority=5))
    core.run()
    assert len(core.victims()) == 1


def test_one_gang_is_evicted_where_one_is_enough():
    nodes = [node(f"n{index}", "1") for index in range(8)]
    core = Core(*nodes, *gang("a", 4), *gang("b", 4))
    core.run()
    core.add(*gang("p", 3, priority=5))
    core.run()
    assert len({name[0] for name in core.victims()}) == 1
    assert len(core.victims()) == 4


def test_a_lone_pod_or_a_spare_member_goes_before_a_whole_gang():
    for other in ([pod("lone", "1")], gang("spare", 1, 1, "kubernetes")):
        for preemptor in ([pod("p", "1", priority=5)], gang("p", 1, priority=5)):
            core = Core(*FOUR_SLOTS, *gang("g", 3), *other)
            core.run()
            core.add(*preemptor)
            core.run()
            assert core.victims() == [other[-1]["metadata"]["name"]]


def test_a_gang_with_one_member_of_higher_priority_is_no_victim():
    core = Core(*FOUR_SLOTS, *gang("g", 3, 4), member("leader", "g", priority=9))
    core.run()
    core.add(pod("p", "1", priority=5), *gang("q", 1, priority=5))
    core.run()
    assert core.victims() == []


def test_a_disruption_budget_is_spared_even_at_a_higher_priority():
    budget = {"kind": "PodDisruptionBudget", "metadata": {"name": "db", "namespace": "default"}}
    budget["spec"] = {"selector": {"matchLabels": {"app": "db"}}}
    pods = [low("db", "a", 0, "2", labels={"app": "db"}), low("web", "b", 1, "2")]
    core = Core(*FOUR_SLOTS, budget, *pods, *gang("g", 2, priority=5))
    core.run()
    assert core.victims() == ["web"]


def test_a_pod_that_only_repels_a_member_is_evicted():
    away = required("podAntiAffinity", pod_term("old"))
    pods = [low("old", "a", cpu="100m", labels={"app": "old"}), low("bystander", "a", cpu="100m")]
    core = Core(node("a"), *pods, *gang("g", 2, priority=5, affinity=away))
    core.run()
    assert core.victims() == ["old"]


def test_no_new_victims_are_chosen_while_the_old_ones_stop_and_their_room_is_kept():
    nodes = [node(name, "1") for name in "abcd"]
    core = Core(*nodes, *(low(f"on-{name}", name) for name in "abcd"), *gang("g", 2, priority=5))
    core.run()
    first, second = core.victims()
    core.delete(first)
    core.add(pod("rival", "1", priority=5, preemptionPolicy="Never"))
    assert list(core.run()) == ["rival"]
    assert (core.victims(), core.nodes("g"), core.nodes("rival")) == ([second], {}, {})
    core.delete(second)
    core.run()
    assert len(core.nodes("g")) == 2


def test_after_a_refused_eviction_the_gang_spares_that_victim():
    nodes = [node(name, "1") for name in "abc"]
    core = Core(*nodes, *(low(f"on-{name}", name) for name in "abc"), *gang("g", 2, priority=5))
    stubborn, other = core.run().values()
    core.scheduler.fold(
        EvictionFinished(stubborn.id, stubborn.victims[0], NOW, "refused"), core.now
    )
    core.run()
    assert stubborn.nominated not in core.ledger.nominations.values()
    assert other.victims[0].name in core.victims()
    assert len(core.victims()) == 2


def test_nominations_are_cleared_together():
    core = Core(
        *FOUR_SLOTS, low("x", "a", cpu="2"), low("y", "b", cpu="2"), *gang("g", 4, priority=5)
    )
    core.run()
    core.add(node("b", "2", unschedulable=True))
    core.run()
    assert core.ledger.nominations == {}


def created(manifests, second=0):
    stamp = {"creationTimestamp": NOW.replace(second=second).isoformat()}
    return [each | {"metadata": each["metadata"] | stamp} for each in manifests]


def starve(core):
    """Small pods keep coming, and one ends every ten seconds."""
    for number in range(4, 14):
        core.add(pod(f"small-{number}", "1"))
        core.delete(*list(core.nodes("small"))[:1])
        core.run(10)


def test_by_default_small_pods_pass_a_gang_for_ever():
    core = Core(
        *FOUR_SLOTS, *(low(f"small-{n}", "ab"[n % 2]) for n in range(4)), *created(gang("g", 4))
    )
    starve(core)
    assert core.nodes("g") == {}


def test_with_the_option_the_gang_that_has_waited_longest_keeps_the_room():
    small = [low(f"small-{n}", "ab"[n % 2]) for n in range(4)]
    gangs = [*created(gang("never", 5)), *created(gang("g", 4), 1), *created(gang("later", 4), 2)]
    core = Core(*FOUR_SLOTS, *small, *gangs, config=config_with(holdRoomAfter="30s"))
    core.run(29)
    assert core.ledger.nominations == {}
    core.run(5)
    assert sorted(core.ledger.nominations) == [f"g-{index}" for index in range(4)]
    assert core.victims() == []
    starve(core)
    assert len(core.nodes("g")) == 4
    assert sorted(core.ledger.nominations) == [f"later-{index}" for index in range(4)]


def test_with_the_plugin_disabled_members_are_placed_singly_but_kubernetes_own_wait():
    config = config_with()
    [profile] = config.profiles
    filters = tuple(name for name in profile.filters if name != "GangScheduling")
    config = replace(config, profiles=(replace(profile, filters=filters),))
    core = Core(*FOUR_SLOTS, *gang("g", 5), *gang("k", 1, form="kubernetes"), config=config)
    core.run()
    assert sorted(core.nodes()) == [f"g-{index}" for index in range(4)]
    assert "cannot evaluate spec.schedulingGroup" in core.message("k-0")


def test_a_gang_that_an_earlier_version_left_half_placed_is_completed():
    the_group, first, *rest = gang("g", 3, topology=IN_A_RACK)
    core = Core(*racks(r1=3, r2=2), the_group, on("r1-0", first), *rest)
    core.run()
    assert core.count_by(RACK) == {"r1": 3}


def test_a_gang_holds_room_at_its_groups_priority_even_if_the_class_comes_last():
    running = [on(name, pod(f"w-{name}", "2", priority=10)) for name in "ab"]
    members = gang("g", 2, form="volcano", cpu="2", spec={"priorityClassName": "high"})
    core = Core(*FOUR_SLOTS, *running, *members)
    core.run()
    assert core.victims() == []
    core.add(priority_class("high", 100))
    core.run()
    assert core.victims() == ["w-a", "w-b"]
    for name in "ab":
        core.delete(f"w-{name}")
        core.add(pod(f"replacement-{name}", "2", priority=10))
        core.run()
    assert sorted(core.nodes()) == ["g-0", "g-1"]


@pytest.mark.parametrize("name", ["g0", "g1", "g2"])
def test_ties_among_victims_under_a_budget_replay_although_rows_differ(name):
    budget = {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "all", "namespace": "default"},
        "spec": {"selector": {"matchLabels": {"app": "w"}}},
        "status": {"disruptionsAllowed": 0},
    }
    core = Core(budget, *(node(f"old{index}", "1") for index in range(300)))
    for index in range(300):
        core.scheduler.fold(Removed("Node", f"old{index}"), 0)
    for index in range(300):
        core.add(
            node(f"n{index}", "1"), on(f"n{index}", pod(f"w{index}", "1", labels={"app": "w"}))
        )
    core.add(*gang(name, 100, priority=5))
    core.run(1)
    assert len(core.victims()) == 100


@pytest.mark.parametrize(
    "preemptor",
    [
        [pod("lone", "2", priority=5)],
        gang("g", 1, cpu="2", priority=5),
        [member("v-2", "v", "volcano", "2", priority=5)],
    ],
    ids=["a pod", "a gang", "its own latecomer"],
)
def test_a_group_of_low_priority_does_not_expose_its_members_of_high_priority(preemptor):
    core = Core(*FOUR_SLOTS, priority_class("low", 0))
    core.add(group("v", 2, "volcano", priorityClassName="low"))
    core.add(on("a", member("v-0", "v", "volcano", "2", priority=0)))
    core.add(on("b", member("v-1", "v", "volcano", "2", priority=1000)), *preemptor)
    core.run()
    assert core.attempts
    assert core.victims() == []


def test_room_that_an_evicted_gang_frees_spares_other_pods():
    core = Core(node("a", "3"), node("b", "2"), group("u", 2), on("b", pod("lone", "1")))
    core.add(on("a", member("u0", "u", cpu="2")), on("a", member("u1", "u")))
    core.add(on("b", member("u2", "u")), group("g", 3))
    core.add(*(member(f"g-{i}", "g", cpu=cpu, priority=5) for i, cpu in enumerate("112")))
    core.run()
    assert core.victims() == ["u0", "u1", "u2"]


def test_min_resources_count_what_could_be_preempted_whether_or_not_the_caller_preempts():
    wanted = gang("g", 1, spec={"minResources": {"cpu": "10"}}, priority=5)
    engine = engine_with(node("a", "10"), on("a", pod("low", "2")), *wanted)
    for preempt in (True, False):
        own = Gang(engine.cluster, engine.ledger.pods["g-0"])
        [decision] = engine.decide_gang(own, lambda: "d", NOW, "berth", preempt=preempt).decisions
        assert decision.node == "a"


def test_members_may_each_have_a_task_but_not_each_a_minimum():
    tasks = [{"volcano.sh/task-spec": f"t{index}"} for index in range(20)]
    core = Core(node("a", "64"), group("v", 20, "volcano"))
    core.add(*(member(f"v-{i}", "v", "volcano", annotations=each) for i, each in enumerate(tasks)))
    for index in range(20):
        minimum = {f"{KOORDINATOR}min-available": str(index + 1)}
        core.add(member(f"k-{index}", "k", "koordinator", annotations=minimum))
    core.run()
    assert len(core.nodes("v-")) == 20
    assert core.message("k-0") == (
        "Gang k cannot start: its members differ in their minimum, their topology or their "
        "schedulerName."
    )
