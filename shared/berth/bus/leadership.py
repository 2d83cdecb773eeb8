"""The life of a service that follows the log: connect, take the lease, work, and start over."""

from collections.abc import Callable, Coroutine
from typing import Any, NoReturn

import structlog

from berth.bus.connection import Bus, StartOver, connect
from berth.bus.lease import Lease
from berth.bus.log import Log
from berth.bus.status import answer_status
from berth.runtime.health import Health
from berth.runtime.retry import Backoff, together
from berth.runtime.settings import Settings

Term = Callable[[Log], Coroutine[Any, Any, NoReturn]]

_log = structlog.get_logger()


async def lead(settings: Settings, health: Health, term: Term) -> NoReturn:
    """Run `term` whenever this process holds the lease.

    A term builds all its state from the log and calls `health.started()`. It is cancelled when
    the lease, the log or the connection is lost, and may raise StartOver itself.
    """

    async def one_term(bus: Bus) -> NoReturn:
        await answer_status(bus)
        lease = Lease(bus, health.service)
        await lease.acquire()
        try:
            log = await Log.open(bus, settings.log_max_bytes)
            await together(lease.keep(), log.keep_verifying(), term(log))
        finally:
            await lease.release()

    while True:
        health.starting()
        try:
            async with connect(settings.nats_url, health) as bus:
                await together(bus.until_closed(), one_term(bus))
        except StartOver as reason:
            _log.warning("starting over", reason=str(reason))
            health.starting()
            await Backoff().pause()
