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

    def events(self) -> list[Event]:
        return decode_events(self.body, f"message {self.sequence} of the log")
