"""The demo's VirtualMachineInstances, and as much of KubeVirt's controller as they need."""

from berth.kube.client import KubeClient
from berth_demo_nodes.fleet import TAKES_VMS, ZONE
from berth_demo_nodes.objects import MERGE_PATCH, Object, owner, read_all, write

_NAMESPACE = "vms"
_INSTANCES = f"/apis/kubevirt.io/v1/namespaces/{_NAMESPACE}/virtualmachineinstances"
_PODS = f"/api/v1/namespaces/{_NAMESPACE}/pods"
_CREATED_BY = "kubevirt.io/created-by"
_LOWEST_HERTZ = 2_000_000_000


async def create(kube: KubeClient) -> None:
    await write(kube, "POST", "/api/v1/namespaces", {"metadata": {"name": _NAMESPACE}})
    windows = {"features": {"hyperv": {"reenlightenment": {"enabled": True}}}}
    steady = {"cpu": {"features": [{"name": "invtsc", "policy": "require"}]}}
    for instance in (
        _instance("build-agent", {}),
        _instance("windows", windows),
        _instance("ledger", steady),
        # It waits for good: no node of its zone can run at the cluster's lowest frequency.
        _instance("stranded", steady, nodeSelector={ZONE: "zone-c"}),
    ):
        await write(kube, "POST", _INSTANCES, instance)
    await launch(kube)


async def launch(kube: KubeClient) -> None:
    """Give each instance a launcher pod, and tell it where that pod runs."""
    pods = await read_all(kube, _PODS, labelSelector=_CREATED_BY)
    launchers = {pod["metadata"]["labels"][_CREATED_BY]: pod for pod in pods}
    for instance in await read_all(kube, _INSTANCES):
        pod = launchers.get(instance["metadata"]["uid"])
        if pod is None:
            await write(kube, "POST", _PODS, _launcher(instance))
        node = pod["spec"]["nodeName"] if pod and pod["status"]["phase"] == "Running" else None
        status = {"phase": "Running" if node else "Scheduling", "nodeName": node}
        if any(instance.get("status", {}).get(key) != value for key, value in status.items()):
            path = f"{_INSTANCES}/{instance['metadata']['name']}"
            await write(kube, "PATCH", path, {"status": status}, MERGE_PATCH)


def _instance(name: str, clock_needs: Object, **constraints: object) -> Object:
    domain = {"resources": {"requests": {"cpu": "250m", "memory": "2Gi"}}, **clock_needs}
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
        "status": {"topologyHints": {"tscFrequency": _LOWEST_HERTZ}} if clock_needs else {},
    }


def _launcher(instance: Object) -> Object:
    spec = instance.get("spec", {})
    selector = {TAKES_VMS: "true", **spec.get("nodeSelector", {})}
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
