"""Every version of every pod and ResourceClaim, in Kubernetes' own order.

It reads etcd, since a watch through an API server that is being killed would miss moments.
"""

import json
from base64 import b64decode, b64encode
from collections import defaultdict
from datetime import UTC, datetime
from typing import NamedTuple

import aiohttp

from tests.audit import waiting_pods_that_fit
from tests.faults.checker.devices import Devices
from tests.faults.checker.gangs import is_member

API_SERVER_FLAGS = ["--storage-media-type=application/json"]

_PODS, _CLAIMS = b"/registry/pods/", b"/registry/resourceclaims/"
# One watch keeps the order between the two kinds. "0" follows "/", so this range has both.
_KEYS = {"key": _PODS, "range_end": b"/registry/resourceclaims0"}


class Landing(NamedTuple):
    pod: str
    uid: str
    node: str
    decision: str | None


class Cluster:
    def __init__(self, nodes, slices=()):
        self.devices = Devices(slices)
        self.nodes = {node["metadata"]["name"]: node for node in nodes}
        self.pods = {}
        """By etcd's key."""
        self.created_at = {}
        self.bound_at = {}
        """Both by the pod's name, and when this saw it happen."""
        self.landings = []
        self.member_landings = []
        self.overfills = []

    async def follow(self, etcd_url):
        keys = {name: b64encode(key).decode() for name, key in _KEYS.items()}
        request = {"create_request": {**keys, "start_revision": 1}}
        endless = aiohttp.ClientTimeout()
        async with (
            aiohttp.ClientSession(timeout=endless, read_bufsize=2**24) as session,
            session.post(f"{etcd_url}/v3/watch", json=request) as response,
        ):
            async for line in response.content:
                result = json.loads(line)["result"]
                assert not result.get("canceled"), result
                for event in result.get("events", ()):
                    key, value = b64decode(event["kv"]["key"]), event["kv"].get("value")
                    if key.startswith((_PODS, _CLAIMS)):
                        see = self.see if key.startswith(_PODS) else self.devices.see
                        see(key, value and json.loads(b64decode(value)))
        raise AssertionError("etcd ended the watch")

    def see(self, key, pod, now=None):
        before = self.pods.pop(key, None)
        if not pod:
            return
        now, metadata = now or datetime.now(UTC), pod["metadata"]
        self.created_at.setdefault(metadata["name"], now)
        # A pod that was created on its node is not Berth's doing.
        if (node := node_of(pod)) and before and not node_of(before):
            decision = metadata.get("annotations", {}).get("berth.dev/decision")
            self.landings.append(Landing(metadata["name"], metadata["uid"], node, decision))
            self.member_landings += self.landings[-1:] * is_member(pod)
            self.bound_at[metadata["name"]] = now
            self.devices.see_landing(pod, node)
            if not self._that_fit([before], [node]):
                self.overfills.append(self.landings[-1])
        self.pods[key] = pod

    def waiting_though_they_fit(self):
        by_nodes = defaultdict(list)
        for pod in self.pods.values():
            if not (node_of(pod) or "deletionTimestamp" in pod["metadata"] or is_member(pod)):
                usable = (name for name, node in self.nodes.items() if _may_use(pod, node))
                by_nodes[frozenset(self.devices.nodes_for(pod, usable))].append(pod)
        return [name for nodes, pods in by_nodes.items() for name in self._that_fit(pods, nodes)]

    def _that_fit(self, waiting, node_names):
        placed = [pod for pod in self.pods.values() if node_of(pod) in node_names]
        return waiting_pods_that_fit([self.nodes[name] for name in node_names], placed + waiting)


def _may_use(pod, node):
    tolerated = {toleration.get("key") for toleration in pod["spec"].get("tolerations", ())}
    is_selected = pod["spec"].get("nodeSelector", {}).items() <= node["metadata"]["labels"].items()
    return is_selected and all(t["key"] in tolerated for t in node["spec"].get("taints", ()))


def node_of(pod):
    return pod["spec"].get("nodeName")
