"""Sends one kind of write to the API server, with retries and a limit for each namespace."""

import asyncio
import math
import re
import time
from collections import deque
from collections.abc import Awaitable, Callable
from http.client import CONFLICT, FORBIDDEN, NOT_FOUND, SERVICE_UNAVAILABLE, TOO_MANY_REQUESTS
from typing import NamedTuple

import msgspec
import structlog

from berth.errors import UnavailableError
from berth.kube.client import JSON, KubeClient
from berth.kube.reply import Reply, Status
from berth.runtime.retry import Backoff
from berth_binder.fair_semaphore import FairSemaphore
from berth_binder.write_health import FailingWrites, OutageDetector, SlowWrites

RETRY_SECONDS = 10

_NOTE_BYTES_MAX = 1024
# etcd or its client refused to store the object. The status is 500, but a retry cannot help.
_TOO_LARGE = re.compile(r"request is too large|message larger than max")
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f]+")
_READ_CONCURRENCY = 16
_READ_PAUSE_SECONDS = (0.1, 10)
# Decisions arrive in batches, so a burst counts as over only after a gap this long.
_BURST_GAP_SECONDS = 0.25
# So many accepted within that gap, while others queue, is load and not one tenant's slow webhook.
_BUSY_WRITES = 32


_log = structlog.get_logger()


class WriteKind(NamedTuple):
    """Limits on one namespace's writes in flight.

    A write that is waiting for a webhook also occupies one of the roughly 100 seats that API
    Priority and Fairness gives Berth, so a namespace with a slow webhook must not take them all.
    """

    name: str
    """The value of the `write` label in metrics."""
    limit: int
    reduced_limit: int
    """While the namespace's writes of this kind, or its Bindings, fail or are slow."""


BINDING = WriteKind("binding", limit=64, reduced_limit=32)
EVICTION = WriteKind("eviction", limit=32, reduced_limit=8)
CONDITION = WriteKind("condition", limit=32, reduced_limit=8)
EVENT = WriteKind("event", limit=64, reduced_limit=8)


class ApiServer(NamedTuple):
    """The client, and what all senders know of the API server's health."""

    client: KubeClient
    outage: OutageDetector
    failures: FailingWrites
    slow_writes: SlowWrites
    confirm_leader: Callable[[], Awaitable[None]]
    """Raises StartOver if this binder was replaced or its log is lost. Called before a write."""


class Sender:
    def __init__(self, api: ApiServer, kind: WriteKind) -> None:
        self._api = api
        self._kind = kind
        self._slots = FairSemaphore(kind.limit, self._limit_of)
        # Reads pass through no webhook, so they should not wait behind writes that do.
        self._read_slots = FairSemaphore(_READ_CONCURRENCY)
        self._gap_timers: dict[str, asyncio.TimerHandle] = {}
        self._accepted_at = deque([-math.inf], _BUSY_WRITES)
        """When the latest writes were accepted while others were waiting."""

    def all_fail(self, namespace: str) -> bool:
        return self._api.failures.all_fail(namespace, self._kind.name)

    def is_in_burst(self, namespace: str) -> bool:
        """Whether the namespace's writes are queuing because of load, and not because they fail."""
        is_busy = namespace in self._gap_timers or self._slots.has_waiters(namespace)
        return is_busy and not self.all_fail(namespace)

    @property
    def is_busy(self) -> bool:
        """Whether there is a burst, even if it is spread over many namespaces."""
        return time.monotonic() - self._accepted_at[0] < _BURST_GAP_SECONDS

    async def send(
        self,
        namespace: str,
        method: str,
        path: str,
        body: object = None,
        *,
        content_type: str = JSON,
        wanted: Callable[[], bool] = lambda: True,
        on_unanswered: Callable[[], None] = lambda: None,
        retry_seconds: float = RETRY_SECONDS,
    ) -> Reply | None:
        """Returns the reply, or None if `wanted`, which is called before each try, is false.

        During an outage it retries without limit. Otherwise it retries for `retry_seconds`, and
        then returns the last reply, for which `is_final` is false. `on_unanswered` is called after
        each try that may still take effect.
        """
        backoff, failing_since = Backoff(), math.inf
        while True:
            await self._slots.acquire(namespace)
            try:
                if self._kind is not EVENT:  # A second copy of an Event does no harm.
                    await self._api.confirm_leader()
                if not wanted():
                    return None
                with self._api.slow_writes.timing(namespace, self._kind.name):
                    reply = await self._try(method, path, body, content_type)
            finally:
                self._release(namespace)
            if is_final(reply):
                self._count(namespace, reply)
                return reply
            is_throttled = reply.status == TOO_MANY_REQUESTS
            if not is_throttled:
                on_unanswered()
            if await self._api.outage.explains(reply) or is_throttled:
                failing_since = math.inf
            else:
                self._count(namespace, reply)
                failing_since = min(failing_since, time.monotonic())
                if time.monotonic() - failing_since >= retry_seconds:
                    return reply
            await backoff.pause(reply.retry_after_seconds)

    async def read(self, namespace: str, path: str, content_type: str = JSON) -> bytes | None:
        """The object, or None if it does not exist. Any other failure is retried without limit."""
        backoff, is_logged = Backoff(*_READ_PAUSE_SECONDS), False
        while True:
            await self._read_slots.acquire(namespace)
            try:
                reply = await self._try("GET", path, None, content_type)
            finally:
                self._read_slots.release(namespace)
            if reply.ok or reply.status == NOT_FOUND:
                return reply.body if reply.ok else None
            if not await self._api.outage.explains(reply):
                self._api.failures.failed(namespace, self._kind.name)
                if not is_logged:
                    is_logged = True
                    _log.warning("read failed", path=path, reason=one_line(reply.message))
            await backoff.pause(reply.retry_after_seconds)

    async def _try(self, method: str, path: str, body: object, content_type: str) -> Reply:
        try:
            return await self._api.client.request(method, path, body, content_type=content_type)
        except UnavailableError as error:
            return Reply(SERVICE_UNAVAILABLE, msgspec.json.encode(Status(message=str(error))))

    def _release(self, namespace: str) -> None:
        had_waiters = self._slots.has_waiters(namespace)
        self._slots.release(namespace)
        if had_waiters and not self._slots.has_waiters(namespace):
            if earlier := self._gap_timers.get(namespace):
                earlier.cancel()
            loop = asyncio.get_running_loop()
            self._gap_timers[namespace] = loop.call_later(
                _BURST_GAP_SECONDS, self._gap_timers.pop, namespace
            )

    def _count(self, namespace: str, reply: Reply) -> None:
        """A refusal because the object is gone or has changed is neither success nor failure."""
        if reply.ok:
            self._api.failures.succeeded(namespace, self._kind.name)
            if self._slots.has_any_waiters:
                self._accepted_at.append(time.monotonic())
        elif not reply.definite or reply.is_from_admission or self._is_fault(reply):
            self._api.failures.failed(namespace, self._kind.name)

    def _is_fault(self, refusal: Reply) -> bool:
        if self._kind is not EVENT:
            return refusal.status == FORBIDDEN
        # Events are routinely forbidden in a namespace that is being deleted.
        if refusal.status == FORBIDDEN:
            return "is being terminated" not in refusal.message
        return refusal.status not in (NOT_FOUND, CONFLICT)

    def _limit_of(self, namespace: str) -> int:
        if self._is_degraded(namespace, self._kind) or self._is_degraded(namespace, BINDING):
            return self._kind.reduced_limit
        return self._kind.limit

    def _is_degraded(self, namespace: str, kind: WriteKind) -> bool:
        api, write = self._api, kind.name
        return api.failures.all_fail(namespace, write) or api.slow_writes.is_slow(namespace, write)


def is_final(reply: Reply) -> bool:
    """Whether the request has definitely ended, so that retrying at once would be pointless."""
    return reply.definite or reply.is_from_admission or bool(_TOO_LARGE.search(reply.message))


def one_line(text: str, bytes_max: int = _NOTE_BYTES_MAX) -> str:
    """Removes control characters and truncates: a webhook's message can hold anything."""
    encoded, ending = _CONTROL_CHARACTERS.sub(" ", text).encode(errors="replace"), b" ..."
    if len(encoded) > bytes_max:
        encoded = encoded[: bytes_max - len(ending)] + ending
    return encoded.decode(errors="ignore")
