import json

import pytest

from berth.capacity.answer import Stranded
from tests.builders import ZONE, node, pod
from tests.capacity.clusters import GPU, POOL, agents, for_pool, groups, on, pooled
from tests.claims import builders as devices
from tests.history.rig import config_text
from tests.load.reports import report
from tests.sources.rig import berth
from tests.whatif.asking import as_list, fit, manifest, run, workload

NODES = [
    pooled("web-a", "general", "a"),
    pooled("web-b", "general", "b"),
    pooled("web-c", "general", "b", unschedulable=True),
    pooled("gpu-a", "gpu", "a", "16", "64Gi", extra={GPU: "4"}),
    pooled("gpu-b", "gpu", "b", "16", "64Gi", extra={GPU: "4"}),
    node("stray"),
]
CLUSTER = [
    *NODES,
    *agents(NODES),
    on("api", "web-a", "1", memory="12Gi"),
    on("cart", "web-b", "2", memory="1Gi"),
    on("done", "web-b", "3") | {"status": {"phase": "Succeeded"}},
    on("train-0", "gpu-a", "6", "ml", memory="8Gi", extra={GPU: "1"}, **for_pool("gpu")),
    on("etl", "gpu-a", "8", "data", memory="8Gi", **for_pool("gpu")),
    pod("waits", "100"),
]


def test_each_pool_adds_up_its_nodes_and_their_unfinished_pods():
    found = groups(CLUSTER)
    assert [(name, each.label, each.nodes) for name, each in found.items()] == [
        ("", "", 1),
        ("general", POOL, 3),
        ("gpu", POOL, 2),
    ]
    cpu = found["general"].resources["cpu"]
    assert (cpu.allocatable, cpu.requested, cpu.used) == (12_000, 4500, None)
    assert (found["general"].closed_nodes, cpu.free) == (1, 4000)
    assert found["general"].resources["pods"].requested == 5
    assert groups(CLUSTER, "--by", ZONE)["b"].resources[GPU].allocatable == 4


@pytest.mark.parametrize("resource", ["cpu", "memory"])
def test_the_largest_pod_fits_and_a_larger_one_does_not(resource):
    room = groups(CLUSTER)["general"].resources[resource].largest_pod
    assert room.node == {"cpu": "web-a", "memory": "web-b"}[resource]
    for more, fits in ((0, True), (1, False)):
        size = room.free | {resource: room.free[resource] + more}
        asked = workload(1, f"{size['cpu']}m", memory=str(size["memory"]), **for_pool("general"))
        assert fit(CLUSTER, asked).fits == fits


def test_gpus_on_a_node_without_cpu_for_a_gpu_pod_are_stranded():
    gpus = groups(CLUSTER)["gpu"].resources[GPU]
    assert (gpus.free, gpus.stranded) == (7, (Stranded("cpu", 3, 1, 6000),))
    text = run(CLUSTER, "capacity").stdout
    assert f"3 {GPU}." in text.splitlines()[0]
    assert "by cpu on 1 node: less than the 6 that a typical pod needs is free" in text


def test_a_node_that_is_full_in_both_resources_or_empty_strands_nothing():
    nodes = [pooled("full", "general"), pooled("small", "general", cpu="1")]
    uses = groups([*nodes, on("big", "full", "3500m", memory="15Gi")])["general"].resources
    assert (uses["cpu"].stranded, uses["memory"].stranded) == ((), ())


def test_the_limit_on_pods_strands_the_rest():
    uses = groups([node("n", extra={"pods": "1"}), on("only", "n")])[""].resources
    assert (uses["cpu"].stranded, uses["cpu"].largest_pod) == (
        (Stranded("pods", 3000, 1, 1),),
        None,
    )


def test_use_counts_only_current_reports_for_as_long_as_the_configuration_says(tmp_path):
    cluster = [*CLUSTER, report("web-a", "3"), report("web-b", "1", age=600)]
    cpu = groups(cluster)["general"].resources["cpu"]
    assert (cpu.used, cpu.measured) == (3000, 4000)
    assert "USED covers 1 of its 3 nodes" in run(cluster, "capacity").stdout
    patient = {"name": "LoadAwareScheduling", "args": {"nodeMetricExpirationSeconds": 900}}
    config = tmp_path / "config.yaml"
    config.write_text(config_text(profiles=[{"pluginConfig": [patient]}]))
    assert groups(cluster, "--config", config)["general"].resources["cpu"].used == 4000


def test_devices_count_under_their_driver():
    held = devices.allocated(devices.claim("user"), "n", "gpu-0", to=["user"])
    user = on("user", "n", "3", "default", **devices.using("user"))
    published = [
        devices.resource_slice("n", devices.gpus(4)),
        devices.shared_slice("a", devices.gpus(1)),
    ]
    cluster = [node("n"), *published, held, user]
    gpus = groups(cluster)[""].resources[devices.DRIVER]
    assert (gpus.allocatable, gpus.requested, gpus.stranded) == (
        4,
        1,
        (Stranded("cpu", 3, 1, 3000),),
    )
    assert "several nodes can use (1)" in run(cluster, "capacity").stdout
    unsure = run([node("n"), *published, user], "capacity")
    assert (unsure.exit_code, unsure.stdout.startswith("Cannot tell")) == (1, True)


def test_a_tainted_device_is_not_free():
    def tainted(effect):
        return {"taints": [{"key": "broken", "effect": effect}]}

    marks = [tainted("NoSchedule"), tainted("NoExecute"), None, tainted("None"), None]
    published = [devices.device(f"gpu-{n}", fields=mark) for n, mark in enumerate(marks)]
    rule = {"deviceSelector": {"device": "gpu-2"}, "taint": {"key": "k", "effect": "NoSchedule"}}
    cluster = [
        node("n"),
        devices.resource_slice("n", published),
        manifest("resource.k8s.io/v1alpha3", "DeviceTaintRule", "repair", rule),
        devices.allocated(devices.claim("user"), "n", "gpu-0"),
    ]
    gpus = groups(cluster)[""].resources[devices.DRIVER]
    assert (gpus.allocatable, gpus.requested, gpus.free) == (5, 1, 2)
    assert gpus.largest_pod.free[devices.DRIVER] == 2
    assert "2 unclaimed devices with a taint" in run(cluster, "capacity").stdout


def test_the_order_of_the_objects_changes_nothing():
    assert groups(CLUSTER) == groups(CLUSTER[::-1])


def test_a_label_that_no_node_has_is_bad_input():
    result = run(CLUSTER, "capacity", "--by", "zone")
    assert result.exit_code == 2
    assert f"no node has the label 'zone'; the nearest: {ZONE}" in result.stderr


def test_a_dump_without_pods_is_not_an_empty_cluster():
    result = berth("capacity", "--from", "-", given=as_list(NODES))
    assert (result.exit_code, result.stderr) == (1, "Cannot tell: the dump has no Pod.\n")
    no_pods = json.dumps({"apiVersion": "v1", "kind": "PodList", "items": []})
    assert berth("capacity", "--from", "-", given=as_list(NODES) + no_pods).exit_code == 0
