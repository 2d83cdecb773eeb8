"""The hard constraints of Kubernetes 1.35 to 1.37. They hold whatever the configured version."""

import json
from pathlib import Path

import pytest

from berth.engine.state.changes import Change
from berth.events.types import Changed
from berth.kinds.registry import KINDS
from berth.model.node import Taint
from berth.model.pod import Toleration
from tests.builders import container, decide, engine_with, node, pod, read
from tests.explain.clusters import explain
from tests.simulate.test_commands import berth, decisions
from tests.volumes.storage_builders import (
    DRIVER,
    bound,
    claim,
    csi_node,
    storage_class,
    storage_object,
    user,
)

INPUTS = Path(__file__).with_name("inputs")
IN_A_GROUP = (None, {"Insufficient cpu": 1})
# For each pending pod, its node and the other nodes' reasons.
EXPECTED = {
    "declared-features": [("new", {"node(s) didn't match Pod's required features": 1})],
    "gt-toleration": [("n1", {})],
    "missing-csi-driver": [(None, {"d.example CSI driver is not installed on the node": 1})],
    "pod-resize": [(None, {"Insufficient cpu": 1})],
    "scheduling-group": [IN_A_GROUP] * 3,
}


@pytest.mark.parametrize("name", EXPECTED)
def test_simulate_honours(name):
    made, _ = decisions(str(INPUTS / f"{name}.yaml"))
    assert [(each.get("node"), each.get("reasons", {})) for each in made] == EXPECTED[name]
    assert "ignored fields" not in berth("simulate", str(INPUTS / f"{name}.yaml")).stderr


def test_a_newer_configuration_loads_and_says_what_does_nothing(tmp_path):
    assert berth("config", "check", str(INPUTS / "config.yaml")).exit_code == 0
    plugins = {
        "multiPoint": {"enabled": [{"name": "DeferredPodScheduling"}]},
        "placementScore": {"enabled": [{"name": "PodGroupPodsCount"}]},
    }
    file = tmp_path / "config.json"
    head = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    file.write_text(json.dumps(head | {"profiles": [{"plugins": plugins}]}))
    checked = berth("config", "check", str(file))
    assert checked.exit_code == 0
    assert (
        "of no effect in Berth: the plugin DeferredPodScheduling, plugins.place" in checked.stderr
    )


@pytest.mark.parametrize(
    ("operator", "bound", "tolerated", "not_tolerated"),
    [
        ("Gt", "900", ["950", str(2**63 - 1)], ["900", "0950", "+950", "", "9e3", str(2**63)]),
        ("Gt", "-1", ["0"], ["-0", "-1"]),
        ("Lt", "10", ["9"], ["10", "09"]),
        ("Lt", "010", [], ["9"]),
        ("Like", "a", [], ["a"]),
    ],
)
def test_toleration_operators(operator, bound, tolerated, not_tolerated):
    toleration = Toleration("sla", operator, bound)
    values = [*tolerated, *not_tolerated]
    assert [v for v in values if toleration.tolerates(Taint("sla", "NoSchedule", v))] == tolerated


UNFAMILIAR = {
    "Gt": {"tolerations": [{"key": "sla", "operator": "Gt", "value": "1"}]},
    "an operator": {"tolerations": [{"key": "sla", "operator": "Like"}]},
    "an effect": {"tolerations": [{"key": "sla", "effect": "NoEntry"}]},
    "a field": {"placementWishes": {"sunny": True}},
    "a group": {"schedulingGroup": {"podGroupName": "g"}},
    "a spread policy": {
        "topologySpreadConstraints": [
            {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "AskAgain"}
        ]
    },
    "a selector's operator": {
        "affinity": {
            "podAntiAffinity": {
                "requiredDuringSchedulingIgnoredDuringExecution": [
                    {
                        "topologyKey": "zone",
                        "labelSelector": {"matchExpressions": [{"key": "a", "operator": "Like"}]},
                    }
                ]
            }
        }
    },
}


@pytest.mark.parametrize("name", UNFAMILIAR)
def test_a_placed_pod_with_something_unfamiliar_takes_its_room_and_no_more(name):
    engine = engine_with(node("n", "4"))
    placed = json.dumps(pod("placed", "3", nodeName="n", **UNFAMILIAR[name]))
    engine.apply(Changed(KINDS["Pod"].read_json(placed)))
    assert decide(engine, pod("small", "1")).node == "n"
    assert decide(engine, pod("large", "2")).reasons == {"Insufficient cpu": 1}


def test_simulate_points_out_an_unknown_operator():
    typo = pod("p", tolerations=[{"operator": "exists"}])
    tainted = node("n", taints=[{"key": "k", "effect": "NoSchedule"}])
    result = berth("simulate", "-", documents=map(json.dumps, [tainted, typo]))
    assert result.exit_code == 1
    assert "an unknown operator tolerate nothing: exists" in result.stderr


def test_a_pod_in_a_workload_of_1_35_waits_and_keeps_its_groups_name():
    member = pod("p", workloadRef={"name": "job", "podGroup": "workers"})
    assert read(member).group == "job/workers"
    reasons = decide(engine_with(node("n")), member).reasons
    assert reasons == {"Berth cannot evaluate spec.workloadRef": 1}


def causes(engine, manifest):
    return {cause: each.nodes for each in explain(engine, manifest).groups for cause in each.causes}


@pytest.mark.parametrize("where", ["containers", "initContainers", "ephemeralContainers"])
def test_bind_mount_options_wait_for_a_node_to_declare_them(where):
    mounting = pod("p", **{where: [container(volumeMounts=[{"bindMountOptions": ["noexec"]}])]})
    engine, upgraded = engine_with(node("n")), node("n")
    assert causes(engine, mounting) == {"kubelet lacks the feature VolumeBindMountOptions": ("n",)}
    assert decide(engine, pod("q", **{where: [container(volumeMounts=[{}])]})).node == "n"
    upgraded["status"]["declaredFeatures"] = ["Other", "VolumeBindMountOptions"]
    assert engine.apply(Changed(read(upgraded))) == Change.NODE_FEATURES
    assert decide(engine, mounting).node == "n"


@pytest.mark.parametrize("storage", [bound("c"), [storage_class("local", DRIVER), claim("c")]])
def test_a_driver_that_must_be_installed_needs_no_limit(storage):
    driver = storage_object("CSIDriver", DRIVER, spec={"preventPodSchedulingIfMissing": True})
    nodes = [node("bare"), node("other"), csi_node("other", 9, "other.example.com")]
    engine = engine_with(*nodes, driver, *storage)
    assert causes(engine, user("p", "c")) == {
        f"CSI driver {DRIVER} not installed": ("bare", "other")
    }
    engine.apply(Changed(read(csi_node("bare", None))))
    assert decide(engine, user("p", "c")).node == "bare"


CLAIM_STATUSES = {
    "1.36": ({"resources": {"cpu": "2"}}, {}, 3000),
    "1.37": (
        {
            "containers": ["a", "b"],
            "mapping": [{"name": "cpu", "quantity": "2"}],
            "overhead": [{"name": "cpu", "perPod": "100m", "perContainer": "10m"}],
        },
        {},
        3120,
    ),
    "within a pod-level request": (
        {"resources": {"cpu": "2"}},
        {"resources": {"requests": {"cpu": "4"}}},
        4000,
    ),
}


@pytest.mark.parametrize("name", CLAIM_STATUSES)
def test_cpu_that_a_claim_takes_counts_as_requested(name):
    taken, spec, millicores = CLAIM_STATUSES[name]
    status = {"nodeAllocatableResourceClaimStatuses": [taken]}
    placed = read(pod("p", "1", nodeName="n", **spec) | {"status": status})
    assert placed.requests == {"cpu": millicores}
