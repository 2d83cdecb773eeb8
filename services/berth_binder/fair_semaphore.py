"""A semaphore for requests in flight, of which no namespace can take every slot.

A slow webhook holds a slot for 30 s. So a namespace gets another slot only while it holds fewer
than are left free: the more namespaces are stuck, the less each may hold, and some always remain.
Waiting namespaces are served round-robin.
"""

import asyncio
from collections import Counter, deque
from collections.abc import Callable

# The pool is this many times one namespace's limit, so a stuck one leaves another its full limit.
_POOL_IN_LIMITS = 3
# Extra slots for namespaces that hold none, since several stuck ones can empty the pool.
_RESERVED_SLOTS = 64


class FairSemaphore:
    def __init__(self, limit: int, limit_of: Callable[[str], int] | None = None) -> None:
        """`limit` is for each namespace. `limit_of` may give one a lower limit for a while."""
        self._limit_of = limit_of or (lambda _: limit)
        self._free = _POOL_IN_LIMITS * limit
        self._held: Counter[str] = Counter()
        self._waiting: dict[str, deque[asyncio.Future[None]]] = {}

    def has_waiters(self, namespace: str) -> bool:
        return namespace in self._waiting

    @property
    def has_any_waiters(self) -> bool:
        return bool(self._waiting)

    async def acquire(self, namespace: str) -> None:
        if namespace not in self._waiting and self._has_room(namespace):
            self._take(namespace)
            return
        granted: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(namespace, deque()).append(granted)
        try:
            await granted
        except asyncio.CancelledError:
            if not granted.cancelled():
                self.release(namespace)
            raise

    def release(self, namespace: str) -> None:
        self._free += 1
        self._held[namespace] -= 1
        if not self._held[namespace]:
            del self._held[namespace]
        while (chosen := self._next_namespace()) is not None:
            waiters = self._waiting.pop(chosen)
            granted = waiters.popleft()
            if waiters:
                self._waiting[chosen] = waiters
            if not granted.cancelled():
                self._take(chosen)
                granted.set_result(None)

    def _next_namespace(self) -> str | None:
        if self._free <= -_RESERVED_SLOTS:
            return None
        return next(filter(self._has_room, self._waiting), None)

    def _has_room(self, namespace: str) -> bool:
        held = self._held[namespace]
        if held == 0:
            return self._free > -_RESERVED_SLOTS
        return held < self._free and held < self._limit_of(namespace)

    def _take(self, namespace: str) -> None:
        self._free -= 1
        self._held[namespace] += 1
