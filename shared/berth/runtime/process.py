"""Runs one service as the whole process."""

import asyncio
import gc
import signal
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress

import uvloop

from berth.runtime.health import Health
from berth.runtime.probes import serve_probes
from berth.runtime.settings import Settings
from berth.runtime.telemetry import gauge, start_telemetry

Serve = Callable[[Settings, Health], Awaitable[None]]

# Services hold a whole cluster, which the default of 700 would have the collector rescan often.
_ALLOCATIONS_BETWEEN_COLLECTIONS = 20_000
_STOP_AGAIN_SECONDS = 5


def run_service(name: str, serve: Serve, settings: Settings, *, own_probes: bool = False) -> None:
    """Until SIGTERM or SIGINT, which cancel `serve`. With `own_probes` it takes the port itself."""
    start_telemetry(name)
    gc.freeze()
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)

    async def serving() -> None:
        health = Health(name)
        gauge("berth_ready", "1 unless it waits for something.", lambda: int(not health.waits))
        gauge("berth_standby", "1 while it does not lead.", lambda: int(health.standing_by))
        async with nullcontext() if own_probes else serve_probes(settings, health):
            await serve(settings, health)

    async def main() -> None:
        task = asyncio.create_task(serving())
        loop = asyncio.get_running_loop()

        def stop() -> None:
            task.cancel()
            loop.call_later(_STOP_AGAIN_SECONDS, stop)  # A library may swallow the first.

        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, stop)
        with suppress(asyncio.CancelledError):
            await task

    uvloop.run(main())
