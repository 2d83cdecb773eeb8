"""Every version of every pod, in Kubernetes' own order.

It reads etcd, since a watch through an API server that is being killed would miss moments.
"""

import json
from base64 import b64decode, b64encode
from typing import NamedTuple

import aiohttp

from tests.audit import overfilled_nodes, waiting_pods_that_fit

API_SERVER_FLAGS = ["--storage-media-type=application/json"]

# "0" follows "/", so the two enclose every pod's key.
_PODS = {"key": b"/registry/pods/", "range_end": b"/registry/pods0"}


class Landing(NamedTuple):
    pod: str
    uid: str
    node: str
    decision: str | None


class Cluster:
    def __init__(self, nodes):
        self.nodes = {node["metadata"]["name"]: node for node in nodes}
        self.pods = {}
        """By etcd's key."""
        self.names_seen = set()
        self.landings = []
        self.overfills = []

    async def follow(self, etcd_url):
        keys = {name: b64encode(key).decode() for name, key in _PODS.items()}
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
                    value = event["kv"].get("value")
                    self.see(event["kv"]["key"], value and json.loads(b64decode(value)))
        raise AssertionError("etcd ended the watch")

    def see(self, key, pod):
        before = self.pods.pop(key, None)
        if not pod:
            return
        self.pods[key] = pod
        self.names_seen.add(pod["metadata"]["name"])
        if (node := node_of(pod)) and not (before and node_of(before)):
            metadata = pod["metadata"]
            decision = metadata.get("annotations", {}).get("berth.dev/decision")
            self.landings.append(Landing(metadata["name"], metadata["uid"], node, decision))
            neighbours = [other for other in self.pods.values() if node_of(other) == node]
            if overfilled_nodes([self.nodes[node]], neighbours):
                self.overfills.append(self.landings[-1])

    def waiting_though_they_fit(self):
        return waiting_pods_that_fit(self.nodes.values(), self.pods.values())


def node_of(pod):
    return pod["spec"].get("nodeName")
