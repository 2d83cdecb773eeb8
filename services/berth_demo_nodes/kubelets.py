"""The kubelets of every simulated node: they admit, run and remove pods, and report their zones."""

from collections.abc import Mapping
from datetime import UTC, datetime

from berth.kube.client import KubeClient
from berth_demo_nodes.admission import Machine, Rejected
from berth_demo_nodes.fleet import simulated_nodes
from berth_demo_nodes.objects import Object, apply, owner, read_all, write
from berth_demo_nodes.pod_status import has_ended, next_status

TOPOLOGIES = "/apis/topology.node.k8s.io/v1alpha2/noderesourcetopologies"


class Kubelets:
    """A simulated node without one of `machines` admits every pod, and reports no zones."""

    def __init__(self, kube: KubeClient, machines: Mapping[str, Machine]) -> None:
        self._kube = kube
        self._machines = machines
        self._admitted: dict[str, Object] = {}
        """By UID."""
        self._published: dict[str, Object] = {}

    async def run_and_report(self) -> None:
        await self.run_pods()
        await self.publish_topology()

    async def run_pods(self) -> None:
        simulated = {node["metadata"]["name"] for node in await simulated_nodes(self._kube)}
        placed = await read_all(self._kube, "/api/v1/pods", fieldSelector="spec.nodeName!=")
        pods = [pod for pod in placed if pod["spec"]["nodeName"] in simulated]
        self._release_all_but({pod["metadata"]["uid"] for pod in pods if not has_ended(pod)})
        for pod in sorted(pods, key=_arrival):
            await self._run_pod(pod)

    async def publish_topology(self) -> None:
        for node in await simulated_nodes(self._kube):
            name = node["metadata"]["name"]
            if name not in self._machines:
                continue
            report = self._machines[name].topology(name)
            report["metadata"]["ownerReferences"] = [owner("v1", "Node", node)]
            if report != self._published.get(name):
                await apply(self._kube, TOPOLOGIES, report)
                self._published[name] = report

    def _release_all_but(self, alive: set[str]) -> None:
        for uid in self._admitted.keys() - alive:
            pod = self._admitted.pop(uid)
            self._machines[pod["spec"]["nodeName"]].release(pod)

    async def _run_pod(self, pod: Object) -> None:
        metadata = pod["metadata"]
        path = f"/api/v1/namespaces/{metadata['namespace']}/pods/{metadata['name']}"
        if metadata.get("deletionGracePeriodSeconds"):
            removal = {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}
            await write(self._kube, "DELETE", path, removal)
        elif status := self._rejection(pod) or next_status(pod, datetime.now(UTC)):
            patch = {"metadata": {"resourceVersion": metadata["resourceVersion"]}, "status": status}
            await write(self._kube, "PATCH", f"{path}/status", patch)

    def _rejection(self, pod: Object) -> Object | None:
        """Admit the pod, or give the status of one that was turned away."""
        machine = self._machines.get(pod["spec"]["nodeName"])
        if machine is None or has_ended(pod):
            return None
        verdict = machine.admit(pod)
        if isinstance(verdict, Rejected):
            message = f"Pod was rejected: {verdict.message}"
            return {"phase": "Failed", "reason": verdict.reason, "message": message}
        self._admitted[pod["metadata"]["uid"]] = pod
        return None


def _arrival(pod: Object) -> tuple[bool, int]:
    """After a restart, pods that already run get their zones back first."""
    return pod["status"]["phase"] == "Pending", int(pod["metadata"]["resourceVersion"])
