"""Writes a node's NodeResourceTopology, when it differs from the stored one."""

from http import HTTPStatus

import msgspec

from berth.errors import UnavailableError
from berth.kube.client import KubeClient
from berth.model.topology import POD_ZONES_ANNOTATION
from berth_topology_updater.node.report import API_VERSION, Manifest

_TOPOLOGIES = f"/apis/{API_VERSION}/noderesourcetopologies"


async def publish(kube: KubeClient, report: Manifest) -> bool:
    """Whether anything was written. It reads first, so it also repairs a deleted object."""
    name = report["metadata"]["name"]
    path = f"{_TOPOLOGIES}/{name}"
    node = msgspec.json.decode(await kube.get(f"/api/v1/nodes/{name}"))
    stored = await _read(kube, path)
    wanted = _merged(stored or {"metadata": {"name": name}}, report, node["metadata"]["uid"])
    if wanted == stored:
        return False
    method, path = ("PUT", path) if stored else ("POST", _TOPOLOGIES)
    reply = await kube.request(method, path, wanted)
    if reply.status == HTTPStatus.NOT_FOUND and not stored:
        raise UnavailableError(
            f"the cluster lacks NodeResourceTopology {API_VERSION}; "
            "install it with `berth topology crd | kubectl apply -f -`"
        )
    if not reply.ok:
        raise kube.refusal(f"{method} {path}", reply)
    return True


async def _read(kube: KubeClient, path: str) -> Manifest | None:
    reply = await kube.request("GET", path)
    if reply.status == HTTPStatus.NOT_FOUND:
        return None
    if not reply.ok:
        raise kube.refusal(f"GET {path}", reply)
    stored: Manifest = msgspec.json.decode(reply.body)
    return stored


def _merged(stored: Manifest, report: Manifest, node_uid: str) -> Manifest:
    """The report, with the labels and annotations that others gave the object."""
    metadata = dict(stored["metadata"])
    others = {
        key: text
        for key, text in metadata.pop("annotations", {}).items()
        if key != POD_ZONES_ANNOTATION
    }
    if annotations := others | report["metadata"]["annotations"]:
        metadata["annotations"] = annotations
    owner = {"apiVersion": "v1", "kind": "Node", "name": metadata["name"], "uid": node_uid}
    return report | {"metadata": metadata | {"ownerReferences": [owner]}}
