"""Services tell the api what they wait for, so that one /readyz speaks for the whole system."""

import asyncio
from collections.abc import Callable

import msgspec
import nats.errors
from nats.aio.msg import Msg

from berth.bus.connection import Bus

_SUBJECT_PREFIX = "berth.status."
_ANSWER_SECONDS = 2


async def answer_status(bus: Bus, in_doubt: Callable[[], bool] = lambda: False) -> None:
    """`in_doubt` says that NATS has come back, perhaps with an older log."""

    async def answer(request: Msg) -> None:
        if not bus.health.standing_by:
            waits = bus.health.waits or ["checking the log"] * in_doubt()
            await request.respond(msgspec.json.encode(waits))

    await bus.nats.subscribe(_SUBJECT_PREFIX + bus.health.service, cb=answer)


async def ask_status(bus: Bus, services: list[str]) -> list[str]:
    """What the services wait for, each reason led by its service. Empty if all are ready."""

    async def ask(service: str) -> list[str]:
        try:
            reply = await bus.nats.request(_SUBJECT_PREFIX + service, timeout=_ANSWER_SECONDS)
        except (nats.errors.Error, TimeoutError):
            return [f"{service}: does not answer"]
        return [f"{service}: {wait}" for wait in msgspec.json.decode(reply.data, type=list[str])]

    return [wait for waits in await asyncio.gather(*map(ask, services)) for wait in waits]
