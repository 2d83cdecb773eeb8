"""Gathers a writer's events into batches, so that making an event never waits for NATS."""

import asyncio
from collections import deque
from typing import NamedTuple, NoReturn

from berth.bus.appender import Appender
from berth.events.types import Checkpoint, Event

BATCH_EVENTS_MAX = 1000
_WAITING_EVENTS_MAX = 5 * BATCH_EVENTS_MAX
# Every reader pays for each message. The first event after a quiet spell still leaves at once.
_BATCH_INTERVAL_SECONDS = 0.01


class _WaitingCheckpoint(NamedTuple):
    checkpoint: Checkpoint
    resume: int


class Outbox:
    def __init__(self, appender: Appender) -> None:
        self._appender = appender
        self._waiting: deque[Event | _WaitingCheckpoint] = deque()
        self._has_work = asyncio.Event()
        self._drained = asyncio.Event()
        self._drained.set()

    def put(self, event: Event) -> None:
        self._enqueue(event)

    def put_checkpoint(self, checkpoint: Checkpoint, resume: int) -> None:
        self._enqueue(_WaitingCheckpoint(checkpoint, resume))

    @property
    def full(self) -> bool:
        """Then the writer should make no more events until `drained`."""
        return len(self._waiting) >= _WAITING_EVENTS_MAX

    async def drained(self) -> None:
        """Returns once everything put so far is in the log."""
        await self._drained.wait()

    async def run(self) -> NoReturn:
        while True:
            await self._has_work.wait()
            await self._append_next()
            if not self._waiting:
                self._has_work.clear()
                self._drained.set()
            if len(self._waiting) < BATCH_EVENTS_MAX:
                await asyncio.sleep(_BATCH_INTERVAL_SECONDS)

    def _enqueue(self, item: Event | _WaitingCheckpoint) -> None:
        self._waiting.append(item)
        self._drained.clear()
        self._has_work.set()

    async def _append_next(self) -> None:
        batch: list[Event] = []
        while self._waiting and len(batch) < BATCH_EVENTS_MAX:
            item = self._waiting[0]
            if isinstance(item, _WaitingCheckpoint):
                if batch:
                    break
                self._waiting.popleft()
                return await self._appender.append_checkpoint(*item)
            self._waiting.popleft()
            batch.append(item)
        return await self._appender.append(batch)
