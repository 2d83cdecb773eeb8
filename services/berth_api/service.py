"""Runs the application on uvicorn, beside its connection to NATS."""

import asyncio
from contextlib import AbstractContextManager, nullcontext

import uvicorn

from berth.runtime.health import Health
from berth.runtime.probes import listen
from berth.runtime.retry import together
from berth.runtime.settings import Settings
from berth.store.database import Database
from berth_api.app import create_app
from berth_api.backend import Backend
from berth_api.workers import Workers

_SHUTDOWN_SECONDS = 1


class _Server(uvicorn.Server):
    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        """The process handles them, and cancels `serve`."""
        return nullcontext()


async def serve(settings: Settings, health: Health) -> None:
    url = settings.database_url
    async with Database(url) as database, Workers(url) as workers:
        backend = Backend(settings, health, database, workers)
        await together(_serve_http(backend, settings), backend.stay_connected())


async def _serve_http(backend: Backend, settings: Settings) -> None:
    config = uvicorn.Config(
        create_app(backend),
        lifespan="off",
        log_config=None,
        access_log=False,
    )
    server = _Server(config)
    serving = asyncio.create_task(server.serve([listen(settings.host, settings.port)]))
    try:
        await asyncio.shield(serving)
    finally:
        backend.stopping = server.should_exit = True
        await asyncio.wait([serving], timeout=_SHUTDOWN_SECONDS)
        # What is left is stuck, such as a stream whose subscriber has stopped reading.
        for connection in list(server.server_state.connections):
            connection.transport.abort()
        await asyncio.wait([serving], timeout=_SHUTDOWN_SECONDS)
