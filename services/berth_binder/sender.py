"""Writes to the API server, a bounded number at a time, repeated until the answer is definite."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable

from berth.errors import UnavailableError
from berth.kube.client import JSON, KubeClient, Reply
from berth.runtime.health import Health
from berth.runtime.retry import Backoff

_TOPIC = "kubernetes"
_NOT_FOUND = 404
# Work comes in batches, so a burst has short lulls.
_LULL_SECONDS = 0.25


Gate = Callable[[], Awaitable[None]]


class Sender:
    def __init__(
        self, client: KubeClient, health: Health, concurrency: int, gate: Gate | None = None
    ) -> None:
        """`gate` is awaited just before each try."""
        self._gate = gate
        self._client = client
        self._health = health
        self._slots = asyncio.Semaphore(concurrency)
        self._was_full_at = -math.inf

    @property
    def saturated(self) -> bool:
        return self._slots.locked() or time.monotonic() - self._was_full_at < _LULL_SECONDS

    async def send(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        content_type: str = JSON,
        wanted: Callable[[bool], bool] = lambda _: True,
    ) -> Reply | None:
        """None if `wanted` says no just before a try. It is told whether one was made before."""
        backoff = Backoff()
        tried = False
        while True:
            async with self._slots:
                if self._gate:
                    await self._gate()
                if not wanted(tried):
                    return None
                reply = await self._try(method, path, body, content_type)
                if self._slots.locked():
                    self._was_full_at = time.monotonic()
            if reply and reply.definite:
                return reply
            tried = True
            await backoff.pause(reply.retry_after_seconds if reply else 0)

    async def read(self, path: str) -> bytes | None:
        """The object, or None if there is none. Any other answer is asked about again."""
        backoff = Backoff()
        while (reply := await self.send("GET", path)) and reply.status != _NOT_FOUND:
            if reply.ok:
                return reply.body
            self._health.wait_for(_TOPIC, str(self._client.refusal(f"GET {path}", reply)))
            await backoff.pause()
        return None

    async def _try(self, method: str, path: str, body: object, content_type: str) -> Reply | None:
        try:
            reply = await self._client.request(method, path, body, content_type=content_type)
        except UnavailableError as error:
            self._health.wait_for(_TOPIC, str(error))
            return None
        if reply.definite:
            self._health.clear(_TOPIC)
        else:
            self._health.wait_for(_TOPIC, str(self._client.refusal("a write", reply)))
        return reply
