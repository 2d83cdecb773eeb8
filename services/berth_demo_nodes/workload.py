"""The demo's Deployments, Jobs, gangs and VirtualMachineInstances.

The real controller manager makes the pods of Deployments and Jobs. `launch_vms` does that part of
KubeVirt's controller for the VMs.
"""

from berth.kinds.pod.membership import COSCHEDULING_LABEL
from berth.kube.client import KubeClient
from berth.model.gang import TOPOLOGY_REQUIRED
from berth_demo_nodes import devices
from berth_demo_nodes.fleet import GPU, KUBEVIRT_SCHEDULABLE, NIC, RACK, ZONE
from berth_demo_nodes.kubelets import RUN_SECONDS
from berth_demo_nodes.objects import MERGE_PATCH, Manifest, owner, read_all, write

NAMESPACES = ("shop", "data", "ml")
# Job names are reused, which bounds the Jobs that pile up while nothing schedules them.
_JOB_NAMES_MAX = 12
_GANG_SECONDS = 365 * 24 * 3600
_CHECKOUT_REPLICAS = (2, 4, 6, 3)

_VM_NAMESPACE = "vms"
_INSTANCES = f"/apis/kubevirt.io/v1/namespaces/{_VM_NAMESPACE}/virtualmachineinstances"
_LAUNCHER_PODS = f"/api/v1/namespaces/{_VM_NAMESPACE}/pods"
_CREATED_BY = "kubevirt.io/created-by"
_LOWEST_HERTZ = 2_000_000_000


async def create_deployments(kube: KubeClient) -> None:
    for namespace in NAMESPACES:
        await write(kube, "POST", "/api/v1/namespaces", {"metadata": {"name": namespace}})
    for namespace, deployment in _deployments():
        await write(kube, "POST", _deployments_path(namespace), deployment)
    # No GPU has the memory that the second asks for.
    for name, replicas, memory in (("embedder", 2, "32Gi"), ("summarizer", 1, "80Gi")):
        claims = await devices.create_template(kube, "ml", memory)
        pod = _pod({"cpu": "500m", "memory": "2Gi"}, resourceClaims=claims)
        await write(kube, "POST", _deployments_path("ml"), _deployment(name, replicas, pod))


async def create_gangs(kube: KubeClient) -> None:
    """Each needs one rack of general nodes. No rack has the cpu for the second."""
    for name, size, cpu in (("finetune", 4, "250m"), ("pretrain", 6, "4")):
        group = {
            "apiVersion": "scheduling.x-k8s.io/v1alpha1",
            "kind": "PodGroup",
            "metadata": {"name": name, "annotations": {TOPOLOGY_REQUIRED: RACK}},
            "spec": {"minMember": size},
        }
        await write(kube, "POST", f"/apis/{group['apiVersion']}/namespaces/ml/podgroups", group)
        pod = _pod({"cpu": cpu, "memory": "512Mi"}, nodeSelector={"pool": "general"})
        template = {
            "metadata": {
                "labels": {"app": name, COSCHEDULING_LABEL: name},
                "annotations": {RUN_SECONDS: str(_GANG_SECONDS)},
            },
            "spec": {**pod, "restartPolicy": "Never"},
        }
        job = {"metadata": {"name": name}, "spec": {"parallelism": size, "template": template}}
        await write(kube, "POST", "/apis/batch/v1/namespaces/ml/jobs", job)


async def change(kube: KubeClient, step: int) -> None:
    """In turn: a batch job, a rescaling with a pinned job, another batch job, a training run."""
    name = step % _JOB_NAMES_MAX
    cycle, turn = divmod(step, 4)
    if turn == 1:
        scale = {"spec": {"replicas": _CHECKOUT_REPLICAS[(cycle + 1) % len(_CHECKOUT_REPLICAS)]}}
        await write(kube, "PATCH", f"{_deployments_path('shop')}/checkout/scale", scale)
        # Too large for a zone that has a router, even where the node's total would do.
        await _start_job(kube, "data", f"transcode-{name}", _batch_pod(10, pinned=True), seconds=8)
    elif turn == 3:
        # Training jobs overlap, so now and then one waits for the GPUs.
        training = _pod({"cpu": "8", "memory": "32Gi", GPU: "3"})
        await _start_job(kube, "ml", f"train-{name}", training, seconds=34)
    else:
        await _start_job(kube, "data", f"etl-{name}", _batch_pod(2 + step % 5), seconds=20)


def _deployments() -> list[tuple[str, Manifest]]:
    general = {"pool": "general"}
    in_two_zones = {"key": ZONE, "operator": "In", "values": ["zone-a", "zone-b"]}
    required = {"nodeSelectorTerms": [{"matchExpressions": [in_two_zones]}]}
    zoned = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}
    small = {"cpu": "500m", "memory": "512Mi"}
    ingress = _pod(small, nodeSelector=general)
    ingress["containers"][0]["ports"] = [{"containerPort": 8443, "hostPort": 443}]
    return [
        ("shop", _deployment("web", 4, _pod({"cpu": "1", "memory": "2Gi"}, nodeSelector=general))),
        ("shop", _deployment("checkout", _CHECKOUT_REPLICAS[0], _pod(small, affinity=zoned))),
        ("shop", _deployment("ingress", 2, ingress)),
        ("data", _deployment("cache", 1, _pod({"cpu": "4", "memory": "160Gi"}))),
        ("data", _deployment("router", 3, _batch_pod(6, {NIC: "1"}, pinned=True))),
        # A batch node has this much memory, but neither of its zones has.
        ("data", _deployment("search", 1, _batch_pod(1, {"memory": "36Gi"}, pinned=True))),
        ("ml", _deployment("inference", 1, _pod({"cpu": "4", "memory": "16Gi", GPU: "1"}))),
        # No node has eight GPUs.
        ("ml", _deployment("giant-model", 1, _pod({"cpu": "12", "memory": "64Gi", GPU: "8"}))),
    ]


def _deployments_path(namespace: str) -> str:
    return f"/apis/apps/v1/namespaces/{namespace}/deployments"


def _batch_pod(cpus: int, more: dict[str, str] | None = None, pinned: bool = False) -> Manifest:
    requests = {"cpu": str(cpus), "memory": "4Gi", **(more or {})}
    toleration = {"key": "dedicated", "value": "batch", "effect": "NoSchedule"}
    return _pod(requests, pinned, nodeSelector={"pool": "batch"}, tolerations=[toleration])


def _pod(requests: dict[str, str], pinned: bool = False, **constraints: object) -> Manifest:
    limits = {name: amount for name, amount in requests.items() if pinned or name == GPU}
    resources = {"requests": requests, "limits": limits}
    container = {"name": "main", "image": "simulated", "resources": resources}
    return {"schedulerName": "berth", "containers": [container], **constraints}


def _deployment(name: str, replicas: int, pod: Manifest) -> Manifest:
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": pod}
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    return {"metadata": {"name": name}, "spec": spec}


async def _start_job(
    kube: KubeClient, namespace: str, name: str, pod: Manifest, seconds: int
) -> None:
    template = {
        "metadata": {"annotations": {RUN_SECONDS: str(seconds)}},
        "spec": {**pod, "restartPolicy": "Never"},
    }
    job = {"metadata": {"name": name}, "spec": {"ttlSecondsAfterFinished": 5, "template": template}}
    await write(kube, "POST", f"/apis/batch/v1/namespaces/{namespace}/jobs", job)


async def create_vms(kube: KubeClient) -> None:
    await write(kube, "POST", "/api/v1/namespaces", {"metadata": {"name": _VM_NAMESPACE}})
    windows = {"features": {"hyperv": {"reenlightenment": {"enabled": True}}}}
    invariant_tsc = {"cpu": {"features": [{"name": "invtsc", "policy": "require"}]}}
    for instance in (
        _instance("build-agent", {}),
        _instance("windows", windows),
        _instance("ledger", invariant_tsc),
        # This one stays Pending: no node of its zone can run at the cluster's lowest frequency.
        _instance("stranded", invariant_tsc, nodeSelector={ZONE: "zone-c"}),
    ):
        await write(kube, "POST", _INSTANCES, instance)
    await launch_vms(kube)


async def launch_vms(kube: KubeClient) -> None:
    """Give each instance a launcher pod, and tell it where that pod runs."""
    pods = await read_all(kube, _LAUNCHER_PODS, labelSelector=_CREATED_BY)
    launchers = {pod["metadata"]["labels"][_CREATED_BY]: pod for pod in pods}
    for instance in await read_all(kube, _INSTANCES):
        pod = launchers.get(instance["metadata"]["uid"])
        if pod is None:
            await write(kube, "POST", _LAUNCHER_PODS, _launcher(instance))
        node = pod["spec"]["nodeName"] if pod and pod["status"]["phase"] == "Running" else None
        status = {"phase": "Running" if node else "Scheduling", "nodeName": node}
        if any(instance.get("status", {}).get(key) != value for key, value in status.items()):
            path = f"{_INSTANCES}/{instance['metadata']['name']}"
            await write(kube, "PATCH", path, {"status": status}, MERGE_PATCH)


def _instance(name: str, tsc_features: Manifest, **constraints: object) -> Manifest:
    domain = {"resources": {"requests": {"cpu": "250m", "memory": "2Gi"}}, **tsc_features}
    return {
        "apiVersion": "kubevirt.io/v1",
        "kind": "VirtualMachineInstance",
        "metadata": {"name": name},
        "spec": {
            "architecture": "amd64",
            "schedulerName": "berth",
            "domain": domain,
            **constraints,
        },
        "status": {"topologyHints": {"tscFrequency": _LOWEST_HERTZ}} if tsc_features else {},
    }


def _launcher(instance: Manifest) -> Manifest:
    spec = instance.get("spec", {})
    selector = {KUBEVIRT_SCHEDULABLE: "true", **spec.get("nodeSelector", {})}
    if hertz := instance.get("status", {}).get("topologyHints", {}).get("tscFrequency"):
        selector[f"scheduling.node.kubevirt.io/tsc-frequency-{hertz}"] = "true"
    requests = spec.get("domain", {}).get("resources", {}).get("requests", {})
    owned = owner("kubevirt.io/v1", "VirtualMachineInstance", instance) | {"controller": True}
    return {
        "metadata": {
            "name": f"virt-launcher-{owned['name']}",
            "labels": {"kubevirt.io": "virt-launcher", _CREATED_BY: owned["uid"]},
            "ownerReferences": [owned],
        },
        "spec": {
            "schedulerName": "berth",
            "nodeSelector": selector,
            "containers": [
                {"name": "compute", "image": "simulated", "resources": {"requests": requests}}
            ],
        },
    }
