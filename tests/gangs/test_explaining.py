"""`why`, `pending`, `fit`, `drain` and `simulate` on gangs, as a user runs them on files."""

import json

import pytest

from tests.builders import node, pod
from tests.gangs.builders import (
    KOORDINATOR,
    RACK,
    REQUIRED,
    gang,
    group,
    member,
    on,
    racks,
)
from tests.simulate.test_commands import decisions
from tests.whatif.asking import drain, fit, manifest, run, running, template

IN_A_RACK = {REQUIRED: RACK}
FOUR_SLOTS = [node("a", "2"), node("b", "2")]


def why(cluster, name, *flags):
    result = run(cluster, "why", name, "-o", "json", *flags)
    assert result.exit_code < 2, result.stderr
    return json.loads(result.stdout)


def codes(found):
    return found["diagnosis"]["code"], found["advice"] and found["advice"]["kind"]


def test_moving_two_pods_lets_a_rack_hold_the_gang():
    web = [running("web-1", "r7-0"), running("web-2", "r7-1")]
    cluster = [*racks(r7=4, r8=1, r9=1), *web, *gang("train", 4, topology=IN_A_RACK)]
    found = why(cluster, "podgroup/train")
    assert codes(found) == ("gang-does-not-fit", "move-pods")
    assert "and rack r7 holds all 4." in found["advice"]["text"]
    assert found["advice"]["commands"][0].startswith("kubectl cordon r7-0 r7-1")
    assert {move["target"] for move in found["advice"]["moves"]} == {"r8-0", "r9-0"}
    assert found["gang"]["summary"] == (
        "Gang train needs 4 members: 4 exist, 0 placed or done and 2 would fit. "
        "At best, rack r7 holds 2, rack r8 holds 1 and rack r9 holds 1."
    )
    assert why(cluster, "train-3")["diagnosis"] == found["diagnosis"]


def test_a_node_that_is_asked_about_is_judged_in_its_own_rack():
    cluster = [*racks(r1=3, r2=2), *gang("g", 4, topology=IN_A_RACK)]
    found = why(cluster, "g-0", "--node", "r2-0")
    assert [failure["detail"] for failure in found["node"]["failures"]] == [
        "needs 1 cpu, 0 free of 1"
    ]
    assert found["notes"] == ["r2-0 is judged after the 2 members that fit in its rack r2."]


def test_the_nodes_to_add_are_counted_for_the_whole_gang():
    found = why([*racks(r1=3, r2=2), *gang("g", 9, topology=IN_A_RACK)], "g-0")
    assert codes(found) == ("gang-does-not-fit", "add-node")
    assert [each["labels"][RACK] for each in found["advice"]["new_nodes"]] == ["r1"] * 6
    assert found["advice"]["text"].endswith(f", labelled {RACK}=r1, and rack r1 holds all 9.")
    assert "3 nodes that it may use in rack r1" in found["diagnosis"]["text"]


def test_an_incomplete_gang_is_told_both_ways_out():
    found = why([*FOUR_SLOTS, *gang("g", 3, 4)], "g-0")
    assert codes(found) == ("gang-incomplete", "add-members")
    assert found["advice"]["text"].endswith("run 4 at once, or lower the gang's minimum to 3.")


def test_members_too_large_for_any_node_get_enough_larger_ones():
    found = why([*FOUR_SLOTS, *gang("g", 3, cpu="3")], "g-0")
    assert codes(found) == ("too-large", "add-node")
    assert [each["allocatable"]["cpu"] for each in found["advice"]["new_nodes"]] == ["3"] * 3


@pytest.mark.parametrize(("size", "then"), [(4, "and all 4 would fit."), (5, "is not enough")])
def test_a_correction_is_proved_for_the_whole_gang(size, then):
    nodes = [node(name, "2", labels={"pool": "training"}) for name in "ab"]
    found = why([*nodes, *gang("g", size, nodeSelector={"pool": "trainng"})], "g-0")
    assert codes(found) == ("misspelled-selector", "correct-selector")
    assert then in found["advice"]["text"]
    assert bool(found["advice"]["node"]) == (size == 4)


def test_it_waits_for_pods_that_are_leaving():
    leaving = running("old", "a")
    leaving["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    found = why([*FOUR_SLOTS, leaving, *gang("g", 4)], "g-0")
    assert found["advice"]["text"] == "Wait for default/old to terminate, and all 4 would fit."


def koordinator(**annotations):
    own = {KOORDINATOR + key.replace("_", "-"): value for key, value in annotations.items()}
    return [member("g-0", "g", "koordinator", annotations=own)]


BAD_INPUT = {
    "a missing group": (
        [group("gg", 1), member("g-0", "g")],
        "gang-group-missing",
        "its PodGroup (scheduling.x-k8s.io) does not exist",
    ),
    "a minimum in words": (
        gang("g", 1, "three"),
        "gang-invalid",
        "spec.minMember: expected `int`, got `str`",
    ),
    "a negative minimum": (gang("g", 1, -1), "gang-invalid", "-1 is not a number of pods"),
    "a bad quantity": (
        gang("g", 1, spec={"minResources": {"cpu": "lots"}}),
        "gang-invalid",
        "spec.minResources.cpu: 'lots' is not a quantity",
    ),
    "an annotation in words": (
        koordinator(min_available="three"),
        "gang-invalid",
        "min-available is 'three', which is not a number",
    ),
    "no annotation": (koordinator(), "gang-invalid", "min-available is missing"),
    "two schedulers": (
        [*gang("g", 1, 2), member("g-1", "g", schedulerName="volcano")],
        "gang-invalid",
        "its members differ in schedulerName: berth and volcano",
    ),
    "an unknown label": (
        gang("g", 1, topology={REQUIRED: "example.com/rak"}),
        "gang-topology-label",
        "no node has its required topology label example.com/rak",
    ),
    "too few members": (gang("g", 2, 3), "gang-incomplete", "2 of 3 members exist"),
    "sub-groups": (
        gang("g", 1, form="volcano", spec={"subGroupPolicy": [{"name": "a"}]}),
        "unsupported",
        "cannot evaluate spec.subGroupPolicy",
    ),
    "a hard network topology": (
        gang("g", 1, form="volcano", spec={"networkTopology": {"mode": "hard"}}),
        "unsupported",
        "cannot evaluate spec.networkTopology",
    ),
    "a group's claims": (
        gang("g", 1, form="kubernetes", spec={"resourceClaims": [{"name": "a"}]}),
        "unsupported",
        "cannot evaluate spec.resourceClaims",
    ),
    "gangs that start together": (
        koordinator(min_available="1", groups='["default/other"]'),
        "unsupported",
        f"cannot evaluate metadata.annotations[{KOORDINATOR}groups]",
    ),
    "a topology with no gang": (
        [pod("g-0") | {"metadata": {"name": "g-0", "annotations": IN_A_RACK}}],
        "unsupported",
        "on a pod that is in no gang",
    ),
}


@pytest.mark.parametrize("name", BAD_INPUT)
def test_bad_input_holds_only_its_gang_and_is_named(name, tmp_path):
    manifests, code, words = BAD_INPUT[name]
    cluster = [*racks(r1=4), *manifests, pod("other", "1")]
    diagnosis = why(cluster, "g-0")["diagnosis"]
    assert diagnosis["code"] == code
    assert words in diagnosis["text"]
    (tmp_path / "all.json").write_text("\n".join(map(json.dumps, cluster)))
    made, _ = decisions(str(tmp_path / "all.json"))
    assert [each["pod"]["name"] for each in made if each["node"]] == ["other"]
    assert words in made[0]["message"]


@pytest.mark.parametrize("written", ["example.com/rak", "rack", "other.io/rack"])
def test_a_mistaken_topology_label_is_corrected(written):
    found = why([*racks(r1=2), *gang("g", 2, topology={REQUIRED: written})], "g-0")
    assert found["advice"]["text"] == (
        f"Change its required topology from {written} to {RACK}, and rack r1 holds both."
    )


def test_a_group_whose_kind_is_unread_is_neither_missing_nor_there():
    assert why([*FOUR_SLOTS, member("g-0", "g")], "g-0")["diagnosis"]["code"] == "cannot-tell"


def test_a_gang_that_another_scheduler_left_half_placed():
    the_group, *members = gang("g", 4, cpu="2", schedulerName="default-scheduler")
    cluster = [*FOUR_SLOTS, the_group, on("a", members[0]), on("b", members[1]), *members[2:]]
    found = why(cluster, "g-3")
    assert codes(found) == ("gang-half-placed", "add-node")
    assert found["diagnosis"]["text"].startswith(
        "its gang g is half placed, and the 2 members that default-scheduler placed hold room"
    )


def test_under_another_scheduler_a_pods_own_cause_comes_before_its_groups_absence():
    huge = member("g-0", "g", cpu="9", schedulerName="default-scheduler")
    assert why([*FOUR_SLOTS, group("other", 1), huge], "g-0")["diagnosis"]["code"] == "too-large"


def test_a_job_whose_operator_waits_for_volcanos_status():
    owner = {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "name": "t", "controller": True}
    waiting = group("t", 3, "volcano")
    waiting["metadata"]["ownerReferences"] = [owner]
    for name in ("pytorchjob/t", "pg/t"):
        found = why([*FOUR_SLOTS, waiting], name)
        assert codes(found) == ("gang-incomplete", "write-status")


def test_pending_shows_a_leader_and_its_workers_as_one():
    cluster = [*FOUR_SLOTS, *gang("g", 4, 5), member("leader", "g", cpu="500m")]
    text = run(cluster, "pending", "-A").stdout
    assert "default/podgroup/g  5 pods" in text
    assert text.count("gang-does-not-fit") == 1


def job_set(replicas, **spec):
    job = {"spec": {"parallelism": 2, "template": template("1", **spec)}}
    jobs = [{"name": "rj", "replicas": replicas, "template": job}]
    return manifest("jobset.x-k8s.io/v1alpha2", "JobSet", "js", {"replicatedJobs": jobs})


def test_a_job_set_fits_only_if_one_rack_holds_its_group():
    spec = {"schedulingConstraints": {"topology": [{"key": RACK}]}}
    files = [job_set(2, schedulingGroup={"podGroupName": "g"}), group("g", 4, "kubernetes", **spec)]
    files[1]["apiVersion"] = "scheduling.k8s.io/v1alpha2"
    assert fit(racks(r1=3, r2=3), *files).answer.startswith(
        "No: the gang g cannot start: it needs 4 members in one rack, and 3 fit in the best one"
    )
    [found] = fit(racks(r1=3, r2=4), *files).workloads
    assert sorted(found.nodes) == [f"r2-{index}" for index in range(4)]


def test_a_volcano_job_is_a_gang_and_its_leader_is_fitted_around_its_workers():
    tasks = [
        {"name": "master", "replicas": 1, "template": template("3")},
        {"name": "worker", "replicas": 2, "template": template("2")},
    ]
    job = manifest("batch.volcano.sh/v1alpha1", "Job", "j", {"minAvailable": 3, "tasks": tasks})
    assert fit([node("a", "4"), node("b", "3")], job).fits
    refused = fit([node("a", "4"), node("b", "2")], job)
    assert [each.placed for each in refused.workloads] == [0, 0]
    assert "the gang j cannot start: it needs 3 members, and 2 fit" in refused.answer


def test_each_replica_of_a_leader_worker_set_under_volcano_is_a_gang():
    own = {"size": 3, "workerTemplate": template("1", schedulerName="volcano")}
    spec = {"replicas": 2, "leaderWorkerTemplate": own}
    found = fit(FOUR_SLOTS, manifest("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "s", spec))
    assert [each.placed for each in found.workloads] == [1, 2]
    assert "the gang s-1 cannot start: it needs 3 members, and 1 fits" in found.answer


def test_a_group_that_berth_cannot_evaluate_is_no_yes():
    files = gang("g", 1, form="volcano", spec={"subGroupPolicy": [{"name": "a"}]})
    assert fit(FOUR_SLOTS, *files).answer.startswith("Cannot tell")


@pytest.mark.parametrize(("rack_size", "drains"), [(2, False), (3, True)])
def test_a_drained_member_must_stay_in_its_rack(rack_size, drains):
    members = [running(f"g-{n}", f"r1-{n}", of="g", kind="Job") for n in range(2)]
    for each in members:
        each["metadata"]["labels"]["scheduling.x-k8s.io/pod-group"] = "g"
    cluster = [*racks(r1=rack_size, r2=4), group("g", 2, annotations=IN_A_RACK), *members]
    found = drain(cluster, "r1-0")
    assert (found.drains, found.moves[0].node) == (drains, "r1-2" if drains else None)
    assert "in the gangs default/g" in found.notes[0]
