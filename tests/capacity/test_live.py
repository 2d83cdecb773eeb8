"""Plans carried out on a real API server, with Kubernetes' controllers and Berth scheduling.

The test plays the kubelets and the cloud. It asks through the kubectl plugin's own program.
"""

import json
import subprocess
import sys
from collections import Counter

import pytest

from berth_cli.local.control_plane import ControllerManager
from tests.builders import NODES, pod_term, required, spread
from tests.capacity.clusters import ANYWHERE, GPU, HELM, POOL, for_pool, pooled
from tests.e2e.cluster_views import unscheduled_condition
from tests.rig import ApiError, ApiServer, Nats, wait_until
from tests.rig.services import Scheduling
from tests.whatif.asking import manifest, workload

pytestmark = pytest.mark.server

CONTROLLERS = "--controllers=deployment,replicaset,daemonset,disruption,serviceaccount"
PLUGIN = [sys.executable, "-c", "from berth_cli.kubectl import main; main()"]
CORDON = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}
APART = {"affinity": required("podAntiAffinity", pod_term("db"))}
SPREAD = {"topologySpreadConstraints": [spread("api") | {"nodeTaintsPolicy": "Honor"}]}


class Cluster:
    def __init__(self, server):
        self.kube, self._kubeconfig, self._wanted = server.client, server.kubeconfig, Counter()

    def ask(self, *arguments):
        command = [*PLUGIN, "--kubeconfig", self._kubeconfig, *arguments, "-o", "json"]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout)

    def deploy(self, namespace, name, replicas, cpu, kind="Deployment", **spec):
        made = workload(
            replicas, cpu, name=name, kind=kind, terminationGracePeriodSeconds=0, **spec
        )
        made["spec"]["template"]["metadata"]["labels"] |= HELM
        self.kube.create(f"/apis/apps/v1/namespaces/{namespace}/{kind.lower()}s", made)
        self._wanted[namespace] += replicas or 0

    def settled(self, namespace):
        """Its pods, once all exist, and each runs or has been refused."""

        def look():
            pods = self.kube.list(f"/api/v1/namespaces/{namespace}/pods")
            for pod in pods:
                if "nodeName" in pod["spec"] and pod["status"]["phase"] == "Pending":
                    ready = {
                        "phase": "Running",
                        "conditions": [{"type": "Ready", "status": "True"}],
                    }
                    self.kube.patch(f"{_path(pod)}/status", {"status": ready})
            done = all("nodeName" in pod["spec"] or unscheduled_condition(pod) for pod in pods)
            return pods if done and len(pods) == self._wanted[namespace] else None

        return wait_until(look, what=f"the pods of {namespace}")

    def all_bound(self, namespace):
        def look():
            pods = self.settled(namespace)
            return pods if all("nodeName" in pod["spec"] for pod in pods) else None

        return wait_until(look, what=f"every pod of {namespace} to be bound")

    def add_node(self, manifest):
        """A node is not ready until its DaemonSets' pods are on it, which outrank the others."""
        name, taints = manifest["metadata"]["name"], manifest["spec"]["taints"]
        starting = {"key": "node.cilium.io/agent-not-ready", "effect": "NoSchedule"}
        self.kube.create(NODES, manifest | {"spec": {"taints": [*taints, starting]}})
        self._wanted["kube-system"] += 1
        return name, taints

    def add_nodes(self, manifests):
        starting = [self.add_node(each) for each in manifests]
        self.all_bound("kube-system")
        for name, taints in starting:
            self.kube.patch(f"{NODES}/{name}", {"spec": {"taints": taints}})

    def evict(self, pod):
        """False while a disruption budget refuses."""
        self.settled(pod["metadata"]["namespace"])
        names = {key: pod["metadata"][key] for key in ("namespace", "name")}
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": names}
        try:
            return self.kube.request("POST", f"{_path(pod)}/eviction", eviction, tries=1)
        except ApiError as error:
            assert error.status == 429
            return False


def _path(pod):
    return "/api/v1/namespaces/{namespace}/pods/{name}".format(**pod["metadata"])


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plans")
    with ApiServer(folder / "kubernetes") as server, Nats(tmp_path_factory.mktemp("nats")) as nats:
        controllers = ControllerManager(
            folder, server.kubeconfig, CONTROLLERS, "--kube-api-qps=500"
        )
        with controllers, Scheduling(folder, nats, server):
            made = Cluster(server)
            made.deploy("kube-system", "agent", None, "500m", "DaemonSet", tolerations=ANYWHERE)
            for name in ("shop", "ml", "data"):
                server.client.create("/api/v1/namespaces", {"metadata": {"name": name}})
            yield made


def test_once_the_planned_nodes_are_added_every_pod_is_bound(cluster):
    models = {f"web-{zone}": ("general", zone) for zone in "abc"}
    models["gpu-a"] = ("gpu", "a", "8", "32Gi")

    def like(model, name):
        return pooled(name, *models[model], extra={GPU: "2"} if model == "gpu-a" else None)

    cluster.add_nodes([like(name, name) for name in models])
    cluster.deploy("shop", "api", 12, "1", **SPREAD, **for_pool("general"))
    cluster.deploy("shop", "db", 5, "1", **APART, **for_pool("general"))
    cluster.deploy("shop", "cart", 8, "500m", memory="3Gi", **for_pool("general"))
    cluster.deploy("ml", "train", 5, "2", extra={GPU: "1"}, **for_pool("gpu"))
    pods = cluster.settled("shop") + cluster.settled("ml")
    waiting = sum("nodeName" not in pod["spec"] for pod in pods)
    plan = cluster.ask("plan", "add")
    assert plan["placed"] == waiting > 12 and not plan["in_order"]
    assert [each["type"] for each in plan["add"]] == ["general", "gpu"] and len(plan["nodes"]) < 10
    # Three controllers created these pods within a second, so their order is anyone's guess.
    planned = plan["nodes"] + plan["spares"]
    assert len(plan["spares"]) <= 2
    cluster.add_nodes([like(each["like"], f"added-{n}") for n, each in enumerate(planned)])
    assert len(cluster.all_bound("shop") + cluster.all_bound("ml")) == 30
    assert cluster.ask("plan", "add")["add"] == []


def test_once_the_planned_nodes_are_drained_in_order_nothing_is_pending(cluster):
    kube, own = cluster.kube, for_pool("batch")
    cluster.add_nodes([pooled(f"batch-{n}", "batch", "abc"[n % 3]) for n in range(9)])
    cluster.deploy("data", "api", 6, "1", **SPREAD, **own)
    cluster.deploy("data", "db", 3, "1", **APART, **own)
    cluster.deploy("data", "etl", 8, "500m", **own)
    cluster.deploy("data", "cache", 1, "500m", volumes=[{"name": "a", "emptyDir": {}}], **own)
    budgets = "/apis/policy/v1/namespaces/data/poddisruptionbudgets"
    spec = {"maxUnavailable": 1, "selector": {"matchLabels": {"app": "etl"}}}
    kube.create(budgets, manifest("policy/v1", "PodDisruptionBudget", "etl", spec))
    cluster.all_bound("data")
    wait_until(lambda: kube.get(f"{budgets}/etl")["status"]["disruptionsAllowed"])
    plan = cluster.ask("plan", "remove", "-l", f"{POOL}=batch")
    assert len(plan["remove"]) >= 4 and "local-storage" in {each["reason"] for each in plan["keep"]}
    for name in plan["remove"]:
        # In a whole cluster the node lifecycle controller adds this taint.
        taints = [*kube.get(f"{NODES}/{name}")["spec"]["taints"], CORDON]
        kube.patch(f"{NODES}/{name}", {"spec": {"unschedulable": True, "taints": taints}})
    for name in plan["remove"]:
        for pod in cluster.all_bound("data"):
            if pod["spec"]["nodeName"] == name:
                wait_until(lambda pod=pod: cluster.evict(pod), what="the budget to allow it")
    pods = cluster.all_bound("data")
    assert len(pods) == 18 and not {pod["spec"]["nodeName"] for pod in pods} & set(plan["remove"])
