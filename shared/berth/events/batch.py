"""One append to the log, as a reader gets it."""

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
