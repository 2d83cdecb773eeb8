"""Finds out which source a cluster has."""

from berth.kube.client import KubeClient
from berth.kube.watch import is_served
from berth_metrics_collector.sources.koordinator import KIND
from berth_metrics_collector.sources.metrics_api import API
from berth_metrics_collector.sources.replies import items_in

NONE = "none"
_NODE_METRICS = f"{API}/nodes"


async def discover(client: KubeClient) -> str:
    """Koordinator comes first, unless it has no objects or Berth may not read them."""
    if not await is_served(client, KIND.path):
        return "metrics-api" if await is_served(client, _NODE_METRICS) else NONE
    reply = await client.request("GET", KIND.path, params={"limit": "1"})
    if not reply.definite:
        raise client.refusal(f"GET {KIND.path}", reply)
    if reply.ok and items_in(reply.body, KIND.path):
        return "koordinator"
    return "metrics-api" if await is_served(client, _NODE_METRICS) else "koordinator"
