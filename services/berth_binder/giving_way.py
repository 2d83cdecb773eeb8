"""Writes that only say what happened. They wait out a burst of binds, but none is dropped."""

import asyncio
import time
from collections.abc import Callable
from typing import NoReturn

from berth.runtime.retry import together
from berth_binder.lanes import Job

# Past either of these, a write no longer gives way.
_WAIT_SECONDS_MAX = 30
_WAITING_JOBS_MAX = 20_000
_POLL_SECONDS = 0.1


class GivingWay:
    def __init__(self, concurrency: int, binds_are_waiting: Callable[[], bool]) -> None:
        self._concurrency = concurrency
        self._binds_are_waiting = binds_are_waiting
        self._jobs: asyncio.Queue[tuple[float, Job]] = asyncio.Queue()
        self._next_in_line = asyncio.Lock()

    def add(self, job: Job) -> None:
        self._jobs.put_nowait((time.monotonic(), job))

    async def run(self) -> NoReturn:
        await together(*(self._work() for _ in range(self._concurrency)))

    async def _work(self) -> NoReturn:
        while True:
            async with self._next_in_line:
                was_idle = self._jobs.empty()
                added_at, job = await self._jobs.get()
                if was_idle:  # Writes that reach the API server together cost it half as much.
                    await asyncio.sleep(_POLL_SECONDS)
                while (
                    self._binds_are_waiting()
                    and time.monotonic() - added_at < _WAIT_SECONDS_MAX
                    and self._jobs.qsize() < _WAITING_JOBS_MAX
                ):
                    await asyncio.sleep(_POLL_SECONDS)
            await job()
