"""The core alone, with a slot for each pod. `test_live.py` has those that concern binding."""

import pytest

from tests.builders import node, pod
from tests.gangs.builders import (
    BLOCK,
    FORMATS,
    PREFERRED,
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

FOUR_SLOTS = [node("a", "2"), node("b", "2")]
IN_A_RACK = {REQUIRED: RACK}


@pytest.mark.parametrize("form", FORMATS)
def test_a_gang_that_does_not_fit_holds_nothing(form):
    core = Core(*FOUR_SLOTS, *gang("g", 5, form=form), pod("lone", "1"))
    decisions = core.run()
    assert list(core.nodes()) == ["lone"]
    assert decisions["g-0"].message == (
        "Gang g cannot start: it needs 5 members, and 4 fit. Member g-4: 0/2 nodes are available: "
        "2 Insufficient cpu. preemption: evicting pods of lower priority would not make enough "
        "room."
    )
    assert {each.outcome for name, each in decisions.items() if name != "lone"} == {"unschedulable"}


@pytest.mark.parametrize("form", FORMATS)
def test_of_two_interleaved_gangs_the_first_runs_and_then_the_second(form):
    pairs = zip(gang("a", 3, form=form), gang("b", 3, form=form), strict=True)
    core = Core(*FOUR_SLOTS, *(each for pair in pairs for each in pair))
    core.run()
    assert sorted(core.nodes()) == ["a-0", "a-1", "a-2"]
    core.delete("a-0", "a-1", "a-2")
    core.run()
    assert sorted(core.nodes()) == ["b-0", "b-1", "b-2"]


def test_a_gated_member_does_not_count():
    gated = member("g-2", "g", schedulingGates=[{"name": "example.com/wait"}])
    core = Core(*FOUR_SLOTS, *gang("g", 2, 3), gated)
    assert sorted(core.run()) == ["g-0", "g-1"]
    assert core.message("g-0").startswith(
        "Gang g cannot start: 2 of 3 members exist, not counting 1"
    )
    assert not core.nodes()
    core.add(member("g-2", "g"))
    core.run(0)
    assert len(core.nodes()) == 3


def test_spare_members_are_kept_if_they_fit_and_otherwise_wait_alone():
    core = Core(*FOUR_SLOTS, *gang("g", 5, 2))
    decisions = core.run()
    assert [each.gang.spare for each in core.attempts[0]] == [False, False, True, True]
    assert len(core.nodes()) == 4
    assert (decisions["g-4"].outcome, decisions["g-4"].gang) == ("unschedulable", None)
    core.delete("g-0")
    core.run()
    assert "g-4" in core.nodes()


@pytest.mark.parametrize("is_full", [False, True])
def test_a_replacement_stays_in_its_gangs_rack(is_full):
    core = Core(*racks(r1=4, r2=8), *gang("g", 4, topology=IN_A_RACK))
    core.run()
    freed = core.nodes()["g-0"]
    core.delete("g-0")
    core.add(*[pod("other", "1", nodeName=freed)] * is_full, member("g-new", "g"))
    assert list(core.run()) == ["g-new"]
    assert core.count_by(RACK, "g") == {"r1": 3 if is_full else 4}
    if is_full:
        assert core.message("g-new").startswith(
            "Gang g cannot start: it needs 1 more member, and none fits in rack r1, where its "
            "placed members are."
        )


def test_two_lost_members_are_replaced_together():
    core = Core(*FOUR_SLOTS, *gang("g", 4))
    core.run()
    core.delete("g-0", "g-1")
    core.add(member("g-4", "g"))
    core.run()
    assert "3 of 4 members exist" in core.message("g-4")
    core.add(member("g-5", "g"))
    assert sorted(core.run(0)) == ["g-4", "g-5"]
    assert len(core.nodes()) == 4


@pytest.mark.parametrize(("phase", "starts"), [("Succeeded", True), ("Failed", False)])
def test_a_member_that_succeeded_counts_and_one_that_failed_does_not(phase, starts):
    ended = on("a", member("old", "g")) | {"status": {"phase": phase}}
    core = Core(*FOUR_SLOTS, ended, *gang("g", 2, 3))
    core.run()
    assert bool(core.nodes("g-")) == starts


def test_min_resources_must_be_free_before_the_first_member():
    wanted = {"minResources": {"cpu": 10, "requests.cpu": "10", "count/pods": "5"}}
    core = Core(node("a", "8"), *gang("spark", 1, spec=wanted))
    core.run()
    assert core.message("spark-0") == (
        "Gang spark cannot start: its minResources ask for 10 cpu, and all nodes together have 8 "
        "to give."
    )
    core.add(node("b", "2", taints=[{"key": "k", "effect": "NoSchedule"}]))
    core.run()
    core.add(member("executor", "spark"))
    core.run()
    assert core.nodes() == {"spark-0": "a", "executor": "a"}


@pytest.mark.parametrize("form", FORMATS)
def test_a_gang_takes_the_tightest_rack_that_holds_it(form):
    core = Core(*racks(r1=8, r2=5, r3=3), *gang("big", 9, form=form, topology=IN_A_RACK))
    core.add(*gang("small", 4, form=form, topology=IN_A_RACK))
    decisions = core.run()
    assert core.count_by(RACK) == {"r2": 4}
    assert decisions["small-0"].gang.domain == {RACK: "r2"}
    assert "it needs 9 members in one rack, and 8 fit in the best one (r1)" in core.message("big-0")


def test_kubernetes_own_topology_key_is_required():
    spec = {"schedulingConstraints": {"topology": [{"key": RACK}]}}
    core = Core(*racks(r1=2, r2=3), node("bare", "9"), *gang("g", 3, form="kubernetes", spec=spec))
    core.run()
    assert core.count_by(RACK) == {"r2": 3}


def test_with_spare_members_it_takes_the_rack_that_holds_most():
    core = Core(*racks(r1=2, r2=4, r3=3), *gang("g", 6, 2, topology=IN_A_RACK))
    decisions = core.run()
    assert core.count_by(RACK) == {"r2": 4}
    assert decisions["g-5"].reasons == {
        "Insufficient cpu": 4,
        f"node(s) were outside the gang's {RACK} domain": 5,
    }


def test_a_preferred_rack_gives_way_to_the_tightest_block():
    nodes = racks("X", x1=4, x2=3, x3=2) + racks("Y", y1=5, y2=5, y3=1)
    config = config_with(topologyLevels=[BLOCK, RACK])
    core = Core(*nodes, *gang("g", 6, topology={PREFERRED: RACK}), config=config)
    core.run()
    assert core.count_by(RACK) == {"x1": 4, "x3": 2}


@pytest.mark.parametrize(
    ("topology", "size", "expected"),
    [
        ({PREFERRED: RACK}, 3, {"x2": 3}),
        ({PREFERRED: RACK}, 6, {"y1": 5, "y2": 1}),
        ({PREFERRED: RACK, REQUIRED: BLOCK}, 6, {"y1": 5, "y2": 1}),
        ({PREFERRED: RACK, REQUIRED: BLOCK}, 7, {"x1": 4, "x2": 3}),
        ({PREFERRED: RACK, REQUIRED: BLOCK}, 8, {}),
        ({PREFERRED: BLOCK, REQUIRED: RACK}, 6, {}),
    ],
)
def test_topology_needs_no_configuration(topology, size, expected):
    nodes = racks("X", x1=4, x2=3) + racks("Y", y1=5, y2=1)
    core = Core(*nodes, *gang("g", size, topology=topology))
    core.run()
    assert core.count_by(RACK) == expected


def test_a_preferred_label_that_no_node_has_holds_nothing_back():
    core = Core(*FOUR_SLOTS, *gang("g", 3, topology={PREFERRED: RACK}))
    core.run()
    assert len(core.nodes()) == 3


def mixed_priorities():
    places = (("low-a", "a", 0), ("low-b", "b", 0), ("high-a", "a", 100), ("high-b", "b", 100))
    return [*FOUR_SLOTS, *(pod(name, "1", nodeName=n, priority=p) for name, n, p in places)]


@pytest.mark.parametrize(("size", "victims"), [(3, []), (2, ["low-a", "low-b"])])
def test_nobody_is_evicted_unless_the_gang_then_starts(size, victims):
    core = Core(*mixed_priorities(), *gang("g", size, priority=50))
    core.run()
    assert core.victims() == victims
    assert len(core.ledger.nominations) == len(victims)
    core.delete(*victims)
    core.run()
    assert len(core.nodes("g")) == len(victims)


@pytest.mark.parametrize(
    ("form", "spec", "minimum", "evicted"),
    [
        ("scheduler-plugins", {}, 4, 4),
        ("volcano", {}, 4, 4),
        ("koordinator", {}, 4, 4),
        ("scheduler-plugins", {}, 3, 1),
        ("kubernetes", {}, 4, 1),
        ("kubernetes", {"disruptionMode": {"single": {}}}, 4, 1),
        ("kubernetes", {"disruptionMode": {"all": {}}}, 3, 4),
        ("kubernetes", {"disruptionMode": "PodGroup"}, 4, 4),
    ],
)
@pytest.mark.parametrize("preemptor", [[pod("p", "1", priority=9)], gang("p", 1, priority=9)])
def test_a_victims_gang_goes_whole_unless_it_can_spare_it(form, spec, minimum, evicted, preemptor):
    core = Core(*FOUR_SLOTS, *gang("g", 4, minimum, form, spec=spec))
    core.run()
    nodes = core.nodes()
    core.add(*preemptor)
    [decision] = core.run().values()
    assert len(core.victims()) == evicted
    elsewhere = {name: nodes[name] for name in core.victims() if nodes[name] != decision.nominated}
    assert decision.victim_nodes == elsewhere


def test_after_a_refused_binding_the_others_stay_and_it_alone_is_decided_again():
    core = Core(*FOUR_SLOTS, *gang("g", 4), binds=False)
    decided = core.run(0)
    core.finish(decided["g-0"])
    core.finish(decided["g-1"])
    core.restart()
    core.add(pod("rival", "1"))
    assert [each.node for each in core.run().values()] == [None]
    core.finish(decided["g-2"])
    core.finish(decided["g-3"], "failed")
    again = core.run(0)
    assert {name: each.node for name, each in again.items()} == {"g-3": decided["g-3"].node}
    assert (again["g-3"].gang.counted, again["g-3"].gang.fit) == (3, 1)
    core.finish(again["g-3"], "failed")
    assert "g-3" not in core.run(0), "a Binding that is always refused must not spin"


@pytest.mark.parametrize("restarts", [False, True])
def test_a_latecomer_waits_while_the_binder_may_still_withdraw_the_gang(restarts):
    core = Core(*FOUR_SLOTS, *gang("g", 2), binds=False)
    decided = core.run(0)
    if restarts:
        core.restart()
    core.add(member("late", "g"))
    assert core.run() == {}
    for decision in decided.values():
        core.finish(decision, "failed")
    assert sorted(core.run()) == ["g-0", "g-1", "late"]
    assert len(core.attempts) == 2


def test_members_that_arrive_one_by_one_make_one_attempt():
    core = Core(*FOUR_SLOTS)
    for manifest in reversed(gang("g", 4)):
        assert core.run(0.5) == {}
        core.add(manifest)
    assert len(core.run(0)) == 4
    assert len(core.attempts) == 1


def test_a_retry_with_the_same_result_is_no_new_decision():
    core = Core(*FOUR_SLOTS, *gang("g", 5))
    core.run()
    for _ in range(3):
        core.add(pod("job", "1", nodeName="a"))
        core.delete("job")
        assert core.run() == {}


def test_lowering_the_minimum_wakes_the_gang():
    core = Core(*FOUR_SLOTS, *gang("g", 5))
    core.run()
    core.add(group("g", 4))
    core.run(0)
    assert len(core.nodes()) == 4


def test_each_task_must_have_its_minimum():
    def task(name, cpu):
        annotations = {"volcano.sh/task-spec": name.partition("-")[0]}
        return member(name, "g", "volcano", cpu, annotations=annotations)

    workers = [task(f"worker-{index}", "1") for index in range(4)]
    core = Core(*FOUR_SLOTS, group("g", 3, "volcano", minTaskMember={"ps": 1}), *workers)
    core.run()
    assert "0 of 1 member of its task ps exist" in core.message("worker-0")
    core.add(task("ps-0", "500m"))
    core.run()
    assert sorted(core.nodes()) == ["ps-0", "worker-0", "worker-1", "worker-2"]
