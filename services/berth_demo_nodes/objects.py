"""Reading and writing Kubernetes objects as plain dictionaries."""

from datetime import UTC, datetime
from http import HTTPStatus
from typing import Any

import msgspec

from berth.kube.client import STRATEGIC_MERGE_PATCH, KubeClient

Object = dict[str, Any]

# Another writer got there first, and the next round will see what it did.
_OVERTAKEN = (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT)


async def read_all(kube: KubeClient, path: str, **selectors: str) -> list[Object]:
    items: list[Object] = msgspec.json.decode(await kube.get(path, selectors))["items"]
    return items


async def write(kube: KubeClient, method: str, path: str, body: Object) -> None:
    content_type = STRATEGIC_MERGE_PATCH if method == "PATCH" else "application/json"
    reply = await kube.request(method, path, body, content_type=content_type)
    if not reply.ok and reply.status not in _OVERTAKEN:
        raise kube.refusal(f"{method} {path}", reply)


def timestamp(moment: datetime) -> str:
    """With the six decimals that a Lease insists on."""
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
