"""The kubelets of every simulated node. Each round starts from a fresh list and keeps no state."""

from datetime import UTC, datetime, timedelta

from berth.kube.client import KubeClient
from berth_demo_nodes.fleet import SIMULATED
from berth_demo_nodes.objects import Object, read_all, timestamp, write
from berth_demo_nodes.pod_status import is_ready, next_status

LEASE_SECONDS = 40
_RENEW_AFTER = timedelta(seconds=10)
_LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
_CONDITIONS = {"Ready": True, "MemoryPressure": False, "DiskPressure": False, "PIDPressure": False}


async def keep_nodes_ready(kube: KubeClient) -> None:
    now = datetime.now(UTC)
    leases = {lease["metadata"]["name"]: lease for lease in await read_all(kube, _LEASES)}
    for node in await _simulated_nodes(kube):
        name = node["metadata"]["name"]
        if name not in leases:
            await write(kube, "POST", _LEASES, _lease(node, now))
        elif now - datetime.fromisoformat(leases[name]["spec"]["renewTime"]) > _RENEW_AFTER:
            await write(kube, "PATCH", f"{_LEASES}/{name}", _lease(node, now))
        if not is_ready(node):
            await write(kube, "PATCH", f"/api/v1/nodes/{name}/status", _healthy(now))


async def run_pods(kube: KubeClient) -> None:
    simulated = {node["metadata"]["name"] for node in await _simulated_nodes(kube)}
    for pod in await read_all(kube, "/api/v1/pods", fieldSelector="spec.nodeName!="):
        if pod["spec"]["nodeName"] in simulated:
            await _run_pod(kube, pod)


async def _run_pod(kube: KubeClient, pod: Object) -> None:
    metadata = pod["metadata"]
    path = f"/api/v1/namespaces/{metadata['namespace']}/pods/{metadata['name']}"
    if metadata.get("deletionGracePeriodSeconds"):
        removal = {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}
        await write(kube, "DELETE", path, removal)
    elif status := next_status(pod, datetime.now(UTC)):
        unchanged = {"resourceVersion": metadata["resourceVersion"]}
        await write(kube, "PATCH", f"{path}/status", {"metadata": unchanged, "status": status})


async def _simulated_nodes(kube: KubeClient) -> list[Object]:
    return await read_all(kube, "/api/v1/nodes", labelSelector=f"{SIMULATED}=true")


def _lease(node: Object, now: datetime) -> Object:
    name = node["metadata"]["name"]
    owner = {"apiVersion": "v1", "kind": "Node", "name": name, "uid": node["metadata"]["uid"]}
    return {
        "metadata": {"name": name, "ownerReferences": [owner]},
        "spec": {
            "holderIdentity": name,
            "leaseDurationSeconds": LEASE_SECONDS,
            "renewTime": timestamp(now),
        },
    }


def _healthy(now: datetime) -> Object:
    common = {
        "reason": "Simulated",
        "message": "this node's kubelet is simulated",
        "lastHeartbeatTime": timestamp(now),
        "lastTransitionTime": timestamp(now),
    }
    conditions = [
        {"type": name, "status": str(is_so), **common} for name, is_so in _CONDITIONS.items()
    ]
    return {"status": {"conditions": conditions}}
