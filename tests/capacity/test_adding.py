import pytest

from tests.builders import ZONE, container, pod, pod_term, required, spread
from tests.capacity import exhaustive
from tests.capacity.clusters import (
    GPU,
    agents,
    for_pool,
    machine,
    on,
    plan_add,
    pooled,
    run_add,
)
from tests.claims import builders as devices
from tests.gangs import builders as gangs
from tests.volumes import storage_builders as storage
from tests.whatif.asking import manifest, template, workload

NODES = [
    *(pooled(f"web-{zone}", "general", zone) for zone in "abc"),
    pooled("gpu-a", "gpu", "a", "8", "32Gi", extra={GPU: "2"}),
]
FULL = [
    *NODES,
    *agents(NODES),
    *(on(f"old-{zone}", f"web-{zone}", "3500m") for zone in "abc"),
    on("train", "gpu-a", "7500m", "ml", extra={GPU: "2"}, **for_pool("gpu")),
]


def waiting(count, cpu, app="web", **fields):
    return [pod(f"{app}-{n}", cpu, labels={"app": app}, **fields) for n in range(count)]


def added(plan):
    return {each.type: each.count for each in plan.add}


def codes(plan):
    return {each.pod.name: each.diagnosis.code for each in plan.unplaceable}


def test_each_pod_gets_a_node_of_its_own_pool_after_the_daemon_sets():
    """Without the DaemonSet, two nodes of four cores would do."""
    training = waiting(3, "1", "job", extra={GPU: "1"}, namespace="ml", **for_pool("gpu"))
    cluster = [*FULL, *waiting(8, "1"), *training]
    plan = plan_add(cluster)
    assert (added(plan), plan.placed) == ({"general": 3, "gpu": 2}, 11)
    assert (plan.best, plan.at_least, plan.add[0].zones) == (True, 5, {"a": 1, "b": 1, "c": 1})
    assert plan_add(cluster[::-1]).nodes == plan.nodes


def test_a_daemon_set_in_the_files_takes_room_on_new_nodes_too():
    spec = {"selector": {"matchLabels": {"app": "mesh"}}, "template": template("2", "mesh")}
    files = [manifest("apps/v1", "DaemonSet", "mesh", spec), workload(2, "1")]
    plan = plan_add([pooled("old", "batch")], types=[machine("small")], files=files)
    assert added(plan) == {"small": 1}
    files[1] = workload(3, "1")
    assert added(plan_add([pooled("old", "batch")], types=[machine("small")], files=files)) == {
        "small": 2
    }


def test_prices_choose_the_cheapest_and_their_absence_the_fewest():
    cluster = [*FULL, *waiting(6, "1")]
    assert added(plan_add(cluster, types=[machine("small"), machine("large", "16")])) == {
        "large": 1
    }
    plan = plan_add(
        cluster, types=[machine("small", price=0.1), machine("large", "16", price=0.45)]
    )
    assert (added(plan), plan.price, plan.best) == ({"small": 2}, 0.2, True)
    types = [machine("spare", price=0, limit=1), machine("small", price=0.1)]
    assert added(plan_add(cluster, types=types)) == {"spare": 1, "small": 1}


def test_pods_that_no_type_can_hold_have_their_diagnosis():
    odd = [
        pod("huge", "64"),
        pod("typo", "1", nodeSelector={ZONE: "x"}),
        pod("lost", schedulerName="breth"),
    ]
    plan = plan_add([*FULL, *waiting(4, "3"), *odd], types=[machine("small", limit=3)])
    assert (added(plan), plan.best) == ({"small": 3}, False)
    assert codes(plan) == {
        "huge": "too-large",
        "typo": "no-matching-node",
        "lost": "no-such-scheduler",
        "web-3": "type-limit",
    }


def test_what_cannot_be_judged_is_said_first_and_gated_pods_get_no_node():
    held = pod("held", "1", workloadRef={"name": "job", "podGroup": "all"})
    plan = plan_add([*FULL, held, pod("gated", "1", schedulingGates=[{"name": "a.io/b"}])])
    assert plan.answer.startswith("Cannot tell: default/held uses spec.workloadRef")
    assert plan.add == () and "scheduling gates: default/gated" in plan.notes[0]


PORT = {"containers": [container(requests={"cpu": "1"}, ports=[{"hostPort": 80}])]}
RULES = {
    "spread": ({"topologySpreadConstraints": [spread("web")]}, {"a": 1, "b": 1, "c": 1}),
    "apart": ({"affinity": required("podAntiAffinity", pod_term("web"))}, {"a": 1, "b": 1, "c": 1}),
    "port": (PORT, {"a": 1, "b": 1, "c": 1}),
    "near": (
        {"affinity": required("podAffinity", pod_term("old-c", ZONE, namespaces=["shop"]))},
        {"c": 1},
    ),
    "selector": ({"nodeSelector": {ZONE: "b"}}, {"b": 1}),
}


@pytest.mark.parametrize("types", [(), [machine("small")]], ids=["pools", "a type in no zone"])
@pytest.mark.parametrize("rule", RULES)
def test_rules_decide_the_count_and_the_zones(rule, types):
    fields, zones = RULES[rule]
    plan = plan_add([*FULL, *waiting(3, "1", **fields)], types=types)
    assert ([each.zones for each in plan.add], plan.unplaceable, plan.best) == ([zones], (), True)


def test_a_hand_written_type_gets_the_labels_that_a_real_node_would():
    written = machine("m5.large")
    written["metadata"]["labels"] = {"size": "m5.large"}
    disks = "topology.ebs.csi.aws.com/zone"
    selector = {"nodeSelector": {"size": "m5.large", disks: "b"}}
    apart = {"affinity": required("podAntiAffinity", pod_term("web"))}
    nodes = [pooled(f"old-{zone}", "batch", zone, labels={disks: zone}) for zone in "ab"]
    plan = plan_add([*nodes, *waiting(2, "1", **selector, **apart)], types=[written])
    assert [each.zones for each in plan.add] == [{"b": 2}]


def test_a_volume_decides_the_zone():
    user = pod(
        "db", "1", volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    )
    plan = plan_add([*FULL, user, *storage.bound("data", (ZONE, "c"))])
    assert [each.zones for each in plan.add] == [{"c": 1}]


def test_new_nodes_have_the_devices_of_their_pool_or_of_their_type():
    cluster = [*FULL, devices.device_class(), devices.template("gpu")]
    cluster.append(devices.resource_slice("web-b", devices.gpus(2)))
    files = [workload(5, "100m", **devices.using(template="gpu"))]
    assert [(node.like) for node in plan_add(cluster, files=files).nodes] == ["web-b"] * 3
    types = [machine("plain"), machine("cards"), devices.resource_slice("cards", devices.gpus(4))]
    assert added(plan_add(cluster, types=types, files=files)) == {"cards": 2}


def test_a_gang_gets_all_its_nodes_in_the_rack_that_has_most_room():
    nodes = [pooled(f"n{n}", "general", labels={gangs.RACK: f"r{n}"}) for n in (1, 2, 3)]
    cluster = [*nodes, on("one", "n1", "4"), on("three", "n3", "4")]
    gang = gangs.gang("train", 4, cpu="3", topology={gangs.REQUIRED: gangs.RACK})
    of_a_type = plan_add(cluster, files=gang, types=[machine("small")])
    for plan in (plan_add([*cluster, *gang]), plan_add(cluster, files=gang), of_a_type):
        assert [node.labels for node in plan.nodes] == [{gangs.RACK: "r2"}] * 3
        assert (plan.placed, plan.best) == (4, True)


def test_a_gang_may_need_two_pools_and_one_that_lacks_members_gets_nothing():
    workers = gangs.gang("train", 3, 4, extra={GPU: "2"}, **for_pool("gpu"))
    plan = plan_add([*FULL, *workers])
    assert (plan.add, set(codes(plan).values())) == ((), {"gang-incomplete"})
    plan = plan_add([*FULL, *workers, gangs.member("leader", "train")])
    assert (added(plan), plan.unplaceable) == ({"general": 1, "gpu": 3}, ())


def test_a_plan_that_spreading_would_defeat_says_how_to_follow_it():
    """With two empty nodes at once, each gets a small pod, and the large one fits on neither."""
    plan = plan_add([*FULL, *waiting(3, "1", "a"), *waiting(1, "3", "b")])
    assert (added(plan), plan.in_order) == ({"general": 2}, True)
    assert "only if you add the nodes one at a time" in plan.answer
    assert (plan.tight, len(plan.spares)) == (True, 2) and "2 spare nodes" in plan.answer


def test_the_files_pods_use_the_clusters_room_first():
    roomy = [*NODES, *agents(NODES)]
    assert plan_add(roomy, files=[workload(9, "1")]).add == ()
    assert added(plan_add(roomy, files=[workload(10, "1")])) == {"general": 1}


def test_plans_are_within_a_node_of_the_best_packing_and_equal_to_it_in_nine_of_ten():
    excess = exhaustive.excess_added(range(30))
    assert set(excess) <= {0, 1} and excess[0] >= 27, excess


def _without_resources():
    return machine("bare") | {"status": {}}


BAD_TYPES = {
    "Node bare: status.allocatable has no cpu, memory and pods": [_without_resources()],
    "berth.dev/price: '$0.19' is not a number": [machine("a", price="$0.19")],
    "berth.dev/price: '-1' is not a number": [machine("a", price=-1)],
    "berth.dev/price: 'NaN' is not a number": [machine("a", price="NaN")],
    "berth.dev/limit: '1.5' is not a number of nodes": [machine("a", limit=1.5)],
    "Node b: it has no annotation berth.dev/price": [machine("a", price=1), machine("b")],
    "berth.dev/price belongs in metadata.annotations": [
        machine("a", labels={"berth.dev/price": "1"})
    ],
    "status.allocatable.cpu: 'four' is not a quantity": [machine("a", "four")],
    "there is no Node": [pod("p")],
}


@pytest.mark.parametrize("message", BAD_TYPES)
def test_a_bad_type_is_named_with_its_file(message):
    result = run_add(FULL, types=BAD_TYPES[message])
    assert result.exit_code == 2
    assert "types.json" in result.stderr and message in result.stderr


ELSEWHERE = [pooled("old", "batch")]


def types_of(plan):
    assert not plan.unplaceable
    return {each.type: each.count for each in plan.add}


def test_a_daemon_set_in_the_files_does_not_hide_those_known_by_their_pods():
    nodes = [pooled("n", "general")]
    cluster = [*nodes, *agents(nodes, "2")[1:], on("old", "n", "2")]
    spec = {"selector": {"matchLabels": {"app": "t"}}, "template": template("0", "t")}
    files = [workload(8, "1"), manifest("apps/v1", "DaemonSet", "tiny", spec)]
    assert types_of(plan_add(cluster, files=files)) == {"general": 4}


def test_a_users_own_taint_stays_on_a_new_node_whatever_its_prefix():
    taint = {"key": "node.kubernetes.io/lifecycle", "value": "spot", "effect": "NoSchedule"}
    types = [machine("spot", price=1, taints=[taint]), machine("steady", price=3)]
    assert types_of(plan_add([*ELSEWHERE, pod("p", "1")], types=types)) == {"steady": 1}


def test_a_scarce_type_is_left_to_the_pod_that_needs_it():
    types = [machine("ssd", price=1, limit=1, labels={"disk": "ssd"}), machine("plain", price=2)]
    pods = [pod("any", "4"), pod("db", "2", nodeSelector={"disk": "ssd"})]
    assert types_of(plan_add([*ELSEWHERE, *pods], types=types)) == {"plain": 1, "ssd": 1}


def test_pods_that_must_share_a_node_get_a_type_that_holds_them_all():
    rules = {"labels": {"app": "web"}, "affinity": required("podAffinity", pod_term("web"))}
    pods = [pod(f"web-{number}", "2", **rules) for number in range(3)]
    types = [machine("small", "4", price=1), machine("large", "8", price=3)]
    assert types_of(plan_add([*ELSEWHERE, *pods], types=types)) == {"large": 1}


def test_a_plan_that_a_limit_leaves_short_is_not_called_the_best():
    types = [machine("s", "3", price=3), machine("l", "4", price=3.5)]
    types.append(machine("g", "4", price=10, limit=1, pool="gpu"))
    files = [workload(6, "1", name="w"), workload(2, "4", name="g", **for_pool("gpu"))]
    files.append(workload(1, "1", name="b", **for_pool("batch")))
    plan = plan_add(ELSEWHERE, types=types, files=files)
    assert (plan.price, plan.best, len(plan.unplaceable)) == (16, False, 1)


def test_a_type_has_the_operating_system_of_most_nodes():
    systems = {"a": "linux", "b": "linux", "w": "windows"}
    nodes = [pooled(n, "batch", labels={"kubernetes.io/os": os}) for n, os in systems.items()]
    waiting = pod("p", "1", nodeSelector={"kubernetes.io/os": "linux"})
    assert types_of(plan_add([*nodes, waiting], types=[machine("s")])) == {"s": 1}
