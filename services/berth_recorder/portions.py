"""Gathers what a reader gives into portions, each worth one commit."""

import asyncio
import time
from collections.abc import AsyncGenerator

from berth.bus.framing import Cursor
from berth.bus.reader import Reader
from berth.events.batch import Batch

# A commit costs much the same for one row as for a hundred.
_INTERVAL_SECONDS = 0.1
_BYTES_MAX = 2 * 2**20

Portion = tuple[list[Batch], Cursor]


async def gather(reader: Reader, end: int) -> AsyncGenerator[Portion, None]:
    """Up to the message `end`. After a lull the first batch goes at once, and so does a backlog."""

    async def read() -> Portion:
        return await reader.read(), reader.cursor

    cursor, due = reader.cursor, 0.0
    # A read that outlasts its portion goes into the next: cancelling it could lose messages.
    reading = asyncio.create_task(read())
    try:
        while cursor.sequence < end:
            batches: list[Batch] = []
            size_bytes = 0
            while size_bytes < _BYTES_MAX and cursor.sequence < end:
                patience = due - time.monotonic() if batches else None
                if patience is not None and patience <= 0:
                    break
                await asyncio.wait([reading], timeout=patience)
                if reading.done():
                    more, cursor = reading.result()
                    batches += more
                    size_bytes += sum(len(batch.body) for batch in more)
                    reading = asyncio.create_task(read())
            if batches:
                yield batches, cursor
            due = time.monotonic() + _INTERVAL_SECONDS
    finally:
        reading.cancel()
        await asyncio.gather(reading, return_exceptions=True)
