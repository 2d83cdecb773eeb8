"""Gathers a writer's events into batches, so that making an event never waits for NATS."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple, NoReturn

from berth.bus.appender import Appender
from berth.events.types import Checkpoint, Event

BATCH_EVENTS_MAX = 1000
_WAITING_EVENTS_MAX = 5 * BATCH_EVENTS_MAX
# Every reader pays for each message. So an urgent event is sent at once only at a moderate pace,
# and any other only after a quiet period.
_MODERATE_EVENTS_PER_SECOND, _PACE_SECONDS = 300, 0.1
_URGENT_INTERVAL_SECONDS = 0.02
_INTERVAL_SECONDS = 0.1


class _WaitingCheckpoint(NamedTuple):
    checkpoint: Checkpoint
    resume: int


class _Joined(NamedTuple):
    """An event that must be in the same batch as the one before it."""

    event: Event


class Outbox:
    def __init__(self, appender: Appender) -> None:
        self._appender = appender
        self._waiting: deque[Event | _Joined | _WaitingCheckpoint] = deque()
        self._put_count = self._appended_count = 0
        self._urgent_count, self._counted_at = 0.0, time.monotonic()
        """Of the recent urgent events. The count fades over `_PACE_SECONDS`."""
        self._has_work = asyncio.Event()
        self._is_urgent = asyncio.Event()
        self._appended = asyncio.Condition()

    def put(self, event: Event, *, urgent: bool = True) -> None:
        """An event that no pod waits for is not `urgent`, and may wait for a fuller batch."""
        self._enqueue(event, urgent=urgent)

    def put_together(self, events: Sequence[Event], *, urgent: bool = True) -> None:
        """They go into one batch, however many they are, so the log has all of them or none."""
        for index, event in enumerate(events):
            self._enqueue(_Joined(event) if index else event, urgent=urgent)

    def put_checkpoint(self, checkpoint: Checkpoint, resume: int) -> None:
        self._enqueue(_WaitingCheckpoint(checkpoint, resume), urgent=True)

    @property
    def full(self) -> bool:
        """If true, the writer should await `drained` before it makes more events."""
        return len(self._waiting) >= _WAITING_EVENTS_MAX

    async def drained(self) -> None:
        """Returns once everything put so far is in the log."""
        goal = self._put_count
        async with self._appended:
            await self._appended.wait_for(lambda: self._appended_count >= goal)

    async def run(self) -> NoReturn:
        while True:
            await self._has_work.wait()
            if len(self._waiting) <= BATCH_EVENTS_MAX:
                self._is_urgent.clear()
            count = await self._append_next()
            async with self._appended:
                self._appended_count += count
                self._appended.notify_all()
            if not self._waiting:
                self._has_work.clear()
            if len(self._waiting) < BATCH_EVENTS_MAX:
                await self._linger()

    async def _linger(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_INTERVAL_SECONDS):
                if self._count_urgent(0) > _MODERATE_EVENTS_PER_SECOND * _PACE_SECONDS:
                    await asyncio.sleep(_URGENT_INTERVAL_SECONDS)
                await self._is_urgent.wait()

    def _count_urgent(self, more: int) -> float:
        now = time.monotonic()
        faded = self._urgent_count * math.exp((self._counted_at - now) / _PACE_SECONDS)
        self._urgent_count, self._counted_at = faded + more, now
        return self._urgent_count

    def _enqueue(self, item: Event | _Joined | _WaitingCheckpoint, *, urgent: bool) -> None:
        self._waiting.append(item)
        self._put_count += 1
        self._has_work.set()
        if urgent:
            self._count_urgent(1)
        if urgent or len(self._waiting) >= BATCH_EVENTS_MAX:
            self._is_urgent.set()

    async def _append_next(self) -> int:
        batch: list[Event] = []
        while self._waiting:
            item = self._waiting[0]
            if isinstance(item, _Joined):
                item = item.event
            elif len(batch) >= BATCH_EVENTS_MAX:
                break
            if isinstance(item, _WaitingCheckpoint):
                self._is_urgent.set()  # The events queued behind it must not linger.
                if batch:
                    break
                self._waiting.popleft()
                await self._appender.append_checkpoint(*item)
                return 1
            self._waiting.popleft()
            batch.append(item)
        await self._appender.append(batch)
        return len(batch)
