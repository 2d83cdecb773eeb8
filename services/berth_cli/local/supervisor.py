"""Keeps children running, and stops them in the reverse of the order that they started in."""

import asyncio
import time
from collections.abc import Callable
from typing import Self

from berth.errors import UnavailableError
from berth_cli.local.child import START_TIMEOUT_S, Child

BACKOFF_MIN_S = 0.5
BACKOFF_MAX_S = 30.0
# A child that lasted this long starts its backoff afresh.
STEADY_S = 10.0
# A first start can collide with what a killed `berth up` left still shutting down.
FIRST_STARTS_MAX = 3
_POLL_S = 0.1


class Supervisor:
    def __init__(self, report: Callable[[str], None]) -> None:
        self._report = report
        self._stages: list[tuple[Child, ...]] = []
        self._keepers: list[asyncio.Task[None]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # Nothing here awaits, so a second Ctrl-C cannot cut it short.
        for keeper in self._keepers:
            keeper.cancel()
        for stage in reversed(self._stages):
            for child in stage:
                child.ask_to_stop()
            for child in stage:
                child.wait_or_kill()

    async def start(self, *stage: Child) -> None:
        """Start these children together, wait until each is ready, and keep them running."""
        self._stages.append(stage)
        for child in stage:
            child.spawn()
        for child in stage:
            await _wait_until_ready(child)
            self._keepers.append(asyncio.create_task(self._keep(child)))

    async def _keep(self, child: Child) -> None:
        backoff_s = BACKOFF_MIN_S
        while True:
            started = time.monotonic()
            while child.running:
                child.rotate_log()
                await asyncio.sleep(_POLL_S)
            if time.monotonic() - started > STEADY_S:
                backoff_s = BACKOFF_MIN_S
            self._report(
                f"{child.name} {child.ending()}; restarting it in {backoff_s:g} s (see {child.log})"
            )
            await asyncio.sleep(backoff_s)
            backoff_s = min(2 * backoff_s, BACKOFF_MAX_S)
            try:
                child.spawn()
            except UnavailableError as error:
                self._report(str(error))


async def _wait_until_ready(child: Child) -> None:
    deadline = time.monotonic() + START_TIMEOUT_S
    starts = 1
    while not await asyncio.to_thread(child.is_ready):
        if time.monotonic() > deadline or (not child.running and starts == FIRST_STARTS_MAX):
            raise child.start_failure()
        if not child.running:
            await asyncio.sleep(BACKOFF_MIN_S * starts)
            starts += 1
            child.spawn()
        await asyncio.sleep(_POLL_S)
