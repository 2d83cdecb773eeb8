"""`fit` as a gate: what admission, autoscalers and DaemonSets do to its answer."""

import json

import pytest

from tests.builders import container, node, pod
from tests.whatif.asking import fit, manifest, quota, run, running, template, upgrade, workload

TWO = [node("n1", "8"), node("n2", "8")]


def autoscaler(least):
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    spec = {"scaleTargetRef": target, "minReplicas": least, "maxReplicas": 400}
    return manifest("autoscaling/v2", "HorizontalPodAutoscaler", "web", spec)


def counts(found):
    return [(each.placed, each.wanted) for each in found.workloads]


def test_an_argo_rollout_beside_a_small_deployment_is_judged():
    found = fit(TWO, workload(name="small"), workload(500, "4", kind="Rollout"))
    assert (found.fits, counts(found)) == (False, [(1, 1), (3, 500)])


KEDA = {"scaleTargetRef": {"name": "web"}, "minReplicaCount": 300}


@pytest.mark.parametrize(
    ("in_cluster", "in_files"),
    [
        ([], [autoscaler(300)]),
        ([autoscaler(300)], []),
        ([autoscaler(2)], [autoscaler(300)]),
        ([], [manifest("keda.sh/v1alpha1", "ScaledObject", "web", KEDA)]),
    ],
)
def test_an_autoscalers_minimum_counts(in_cluster, in_files):
    found = fit([*TWO, *in_cluster], workload(), *in_files)
    assert (found.fits, counts(found)) == (False, [(16, 300)])


def test_an_autoscaler_alone_adds_pods_like_those_that_run():
    assert counts(fit([*TWO, running("a", "n1", "5")], autoscaler(4))) == [(1, 3)]


def test_an_upgrade_keeps_the_size_that_an_autoscaler_gave():
    cluster = [*TWO, autoscaler(2), *(running(f"p{n}", "n1") for n in range(6))]
    assert counts(upgrade(cluster, workload(None))) == [(6, 6)]


def test_a_quota_refuses_what_the_nodes_could_hold():
    found = fit([*TWO, quota({"requests.cpu": "1"})], workload(1, "3"))
    assert found.answer == (
        "No: no pod of default/deploy/web would be created: ResourceQuota default/team limits "
        "requests.cpu to 1, of which 0 is used, and it needs 3."
    )


def test_a_quota_limits_the_further_replicas_and_counts_what_runs():
    cluster = [*TWO, quota({"cpu": "6"}), running("a", "n1", "2", of="other")]
    [found] = fit(cluster, workload()).workloads
    assert (found.more, str(found.limits[0])) == (3, "cpu of ResourceQuota default/team")


def test_a_quota_of_another_namespace_or_scope_does_not():
    assert fit([*TWO, quota({"pods": "0"})], workload(), flags=["-n", "shop"]).fits
    assert fit([*TWO, quota({"pods": "0"}, scopes=["BestEffort"])], workload()).fits


def test_a_quota_on_limits_refuses_a_pod_that_sets_none():
    found = fit([*TWO, quota({"limits.memory": "1Ti"})], workload())
    assert "needs every container to set limits.memory" in found.answer


def test_a_replicas_volumes_count_together_against_a_quota():
    claims = [
        {"metadata": {"name": name}, "spec": {"resources": {"requests": {"storage": size}}}}
        for name, size in (("data", "9Gi"), ("log", "1Gi"))
    ]
    cluster = [*TWO, quota({"requests.storage": "55Gi"})]
    database = {"kind": "StatefulSet", "fields": {"volumeClaimTemplates": claims}}
    assert fit(cluster, workload(2, **database)).workloads[0].more == 3
    assert counts(fit(cluster, workload(6, **database))) == [(5, 6)]


def limit_range(**item):
    return manifest("v1", "LimitRange", "sizes", {"limits": [{"type": "Container", **item}]})


def test_the_clusters_limit_range_fills_in_requests_and_refuses():
    defaults = limit_range(defaultRequest={"cpu": "3"})
    assert counts(fit([*TWO, defaults], workload(5, None))) == [(4, 5)]
    found = fit([*TWO, limit_range(max={"cpu": "2"}, default={"cpu": "2"})], workload(1, "3"))
    assert "over its limit of 2, the default of LimitRange default/sizes" in found.answer


def cluster_object(api_version, kind, name, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


def test_the_clusters_runtime_class_adds_its_overhead():
    overhead = {"handler": "kata", "overhead": {"podFixed": {"cpu": "3"}}}
    cluster = [*TWO, cluster_object("node.k8s.io/v1", "RuntimeClass", "kata", **overhead)]
    assert counts(fit(cluster, workload(5, runtimeClassName="kata"))) == [(4, 5)]
    assert "no RuntimeClass 'kat'" in fit(cluster, workload(runtimeClassName="kat")).answer
    assert fit(TWO, workload(runtimeClassName="kata")).unknown


def test_the_clusters_priority_class_counts():
    high = cluster_object("scheduling.k8s.io/v1", "PriorityClass", "high", value=9)
    urgent = workload(2, "8", name="urgent", priorityClassName="high")
    assert counts(fit([*TWO, high], workload(), urgent)) == [(0, 1), (2, 2)]
    assert "no PriorityClass 'hgih'" in fit([*TWO, high], workload(priorityClassName="hgih")).answer


@pytest.mark.parametrize(("pool", "fits"), [("new", False), ("other", True)])
def test_an_added_node_runs_the_clusters_daemon_sets(pool, fits):
    agent = workload(None, "1500m", name="agent", kind="DaemonSet", nodeSelector={"pool": pool})
    new = node("n3", "16", labels={"pool": "new"})
    assert fit([*TWO, agent], new, pod("large", "15")).fits == fits


def test_a_node_in_both_the_files_and_the_cluster_gets_one_daemon():
    assert counts(fit(TWO, TWO[0], workload(None, kind="DaemonSet"))) == [(2, 2)]


def test_a_daemon_set_with_a_host_port_fits_only_in_place_of_itself():
    port = {"kind": "DaemonSet", "containers": [container(ports=[{"hostPort": 9100}])]}
    cluster = [*TWO, running("a", "n1", **port), running("b", "n2", **port)]
    found = fit(cluster, workload(None, **port))
    assert not found.fits and any("--upgrade" in note for note in found.notes)
    assert upgrade(cluster, workload(None, **port)).fits


UNKNOWN = {
    "a pod template": manifest("serving.knative.dev/v1", "Service", "x", {"template": template()}),
    "only requests": manifest("a.io/v1", "Db", "x", {"resources": {"requests": {"cpu": "1"}}}),
    "only a count": manifest("postgresql.cnpg.io/v1", "Cluster", "x", {"instances": 3}),
    "a count deep down": manifest("elastic.co/v1", "Elasticsearch", "x", {"sets": [{"count": 9}]}),
    "a chart": manifest("helm.toolkit.fluxcd.io/v2", "HelmRelease", "x", {}),
    "a gang of 1.35": workload(name="x", workloadRef={"name": "w", "podGroup": "g"}),
    "a template elsewhere": manifest(
        "argoproj.io/v1alpha1", "Rollout", "x", {"workloadRef": {"name": "absent"}}
    ),
}


@pytest.mark.parametrize("name", UNKNOWN)
def test_what_was_not_judged_is_no_yes(name):
    found = fit(TWO, workload(), UNKNOWN[name])
    assert len(found.unknown) == 1
    assert found.answer.startswith(f"Cannot tell: {found.unknown[0]}.")
    assert fit(TWO, UNKNOWN[name]).unknown
    assert fit(TWO, workload(99), UNKNOWN[name]).answer.startswith("No")
    assert "Not judged" in run(TWO, "fit", "-", given=[UNKNOWN[name]]).stdout


def test_a_file_in_a_folder_that_lost_its_kind_is_no_yes(tmp_path):
    (tmp_path / "web.json").write_text(json.dumps(workload()))
    (tmp_path / "api.json").write_text(json.dumps({**workload(name="api"), "kind": None}))
    result = run(TWO, "fit", tmp_path)
    assert result.exit_code == 1 and "api.json" in result.stdout


def test_objects_that_make_no_pods_do_not_hold_a_release_back():
    rule = {"rules": [{"validate": {"pattern": template()}}]}
    others = [
        manifest("kyverno.io/v1", "ClusterPolicy", "x", rule),
        manifest("networking.k8s.io/v1", "Ingress", "x", {"rules": []}),
    ]
    assert fit(TWO, workload(), *others).fits
