"""What a log holds."""

import asyncio

from berth.bus.connection import connect
from berth.bus.log import Log
from berth.bus.reader import Reader, fold
from berth.events.ledger import Ledger
from berth.runtime.health import Health
from berth.runtime.settings import Settings


async def read_ledger(log):
    """The log folded in its own order up to its end, and a reader of what follows."""
    checkpoint, reader = await Reader.from_checkpoint(log)
    ledger = Ledger.restore(checkpoint)
    await fold(ledger, reader.catch_up())
    return ledger, reader


def logged(nats_server, kind):
    """The objects of that kind, by key. Whatever is created after this is logged after them."""

    async def read():
        async with connect(nats_server.url, Health("test")) as bus:
            ledger, reader = await read_ledger(await Log.open(bus, Settings.log_max_bytes))
            await reader.close()
            return ledger.objects[kind]

    return asyncio.run(read())
