"""Keeps every simulated node Ready. Each round starts from a fresh list and keeps no state."""

from datetime import UTC, datetime, timedelta

from berth.kube.client import KubeClient
from berth_demo_nodes.fleet import simulated_nodes
from berth_demo_nodes.objects import Object, owner, read_all, timestamp, write
from berth_demo_nodes.pod_status import is_ready

LEASE_SECONDS = 40
_RENEW_AFTER = timedelta(seconds=10)
_LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
_CONDITIONS = {"Ready": True, "MemoryPressure": False, "DiskPressure": False, "PIDPressure": False}


async def keep_nodes_ready(kube: KubeClient) -> None:
    now = datetime.now(UTC)
    leases = {lease["metadata"]["name"]: lease for lease in await read_all(kube, _LEASES)}
    for node in await simulated_nodes(kube):
        name = node["metadata"]["name"]
        if name not in leases:
            await write(kube, "POST", _LEASES, _lease(node, now))
        elif now - datetime.fromisoformat(leases[name]["spec"]["renewTime"]) > _RENEW_AFTER:
            await write(kube, "PATCH", f"{_LEASES}/{name}", _lease(node, now))
        if not is_ready(node):
            await write(kube, "PATCH", f"/api/v1/nodes/{name}/status", _healthy(now))


def _lease(node: Object, now: datetime) -> Object:
    name = node["metadata"]["name"]
    return {
        "metadata": {"name": name, "ownerReferences": [owner("v1", "Node", node)]},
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
