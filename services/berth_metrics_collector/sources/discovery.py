"""Finds out which source a cluster has."""

from berth.kube.client import KubeClient
from berth_metrics_collector.sources.koordinator import KIND
from berth_metrics_collector.sources.metrics_api import API
from berth_metrics_collector.sources.replies import items_in

NONE = "none"
_NOT_FOUND = 404


async def discover(client: KubeClient) -> str:
    """Koordinator comes first, unless it has no objects or Berth may not read them."""
    if not await _serves(client, KIND.path.rpartition("/")[0], KIND.resource):
        return "metrics-api" if await _serves(client, API, "nodes") else NONE
    reply = await client.request("GET", KIND.path, params={"limit": "1"})
    if not reply.definite:
        raise client.refusal(f"GET {KIND.path}", reply)
    if reply.ok and items_in(reply.body, KIND.path):
        return "koordinator"
    return "metrics-api" if await _serves(client, API, "nodes") else "koordinator"


async def _serves(client: KubeClient, group_version: str, resource: str) -> bool:
    reply = await client.request("GET", group_version)
    if not reply.ok and reply.status != _NOT_FOUND:
        raise client.refusal(f"GET {group_version}", reply)
    return reply.ok and f'"{resource}"'.encode() in reply.body
