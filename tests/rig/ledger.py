"""What a log holds."""

from berth.bus.reader import Reader, fold
from berth.events.ledger import Ledger


async def read_ledger(log):
    """The log folded in its own order up to its end, and a reader of what follows."""
    checkpoint, reader = await Reader.from_checkpoint(log)
    ledger = Ledger.restore(checkpoint)
    await fold(ledger, reader.catch_up())
    return ledger, reader
