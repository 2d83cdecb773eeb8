"""One append to the log, as a reader gets it."""

from collections.abc import Iterable, Iterator
from datetime import datetime

from msgspec import Struct

from berth.events.types import Event, decode_events


class Batch(Struct, frozen=True):
    sequence: int
    """Of its last chunk, if it came in several."""
    subject: str
    time: datetime
    """When NATS stored it."""
    body: bytes
    """A JSON array of events."""

    @property
    def is_checkpoint(self) -> bool:
        """A checkpoint is a batch of its own, and too large to decode for nothing."""
        return self.body.startswith(b'[{"type":"checkpoint.')

    def events(self) -> list[Event]:
        return decode_events(self.body, f"message {self.sequence} of the log")


def in_blocks(batches: Iterable[Batch], full_bytes: int) -> Iterator[list[Batch]]:
    """Runs that end once they hold `full_bytes`. A checkpoint is a block of its own."""
    block: list[Batch] = []
    size_bytes = 0
    for batch in batches:
        if block and (batch.is_checkpoint or block[0].is_checkpoint or size_bytes >= full_bytes):
            yield block
            block, size_bytes = [], 0
        block.append(batch)
        size_bytes += len(batch.body)
    if block:
        yield block
