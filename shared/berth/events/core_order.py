"""Turns the log's order into the order in which the core folded it.

Facts keep landing while the core decides, so a decision sits in the log behind facts that it
never saw. Folding it at its `as_of` gives a reader the state that it rested on.
"""

from collections import deque
from collections.abc import Iterator
from itertools import count

from berth.events.batch import Batch
from berth.events.types import LOG_START, CoreEvent, Event, Position


class CoreOrder:
    def __init__(self, as_of: Position = LOG_START) -> None:
        self.as_of = as_of
        """The last fact released."""
        self._held: deque[tuple[Position, Event]] = deque()

    def push(self, batch: Batch) -> Iterator[Event]:
        """The events whose turn has come, now that `batch` has been read."""
        for offset, event in enumerate(batch.events()):
            if isinstance(event, CoreEvent):
                while self._held and self._held[0][0] <= event.as_of:
                    yield self._release()
                yield event
            else:
                self._held.append((Position(batch.sequence, offset), event))

    def hold(self, batch: Batch) -> None:
        """Facts, to be released by `flush` or by a later event of the core."""
        positions = (Position(batch.sequence, offset) for offset in count())
        self._held.extend(zip(positions, batch.events(), strict=False))

    @property
    def is_within_batch(self) -> bool:
        """Only some of a batch's facts are released, as for a decision that judges one of them."""
        return bool(self._held) and self._held[0][0].sequence == self.as_of.sequence

    def held(self) -> Iterator[Event]:
        """A look at the facts whose turn has not come."""
        return (event for _, event in self._held)

    def flush(self) -> Iterator[Event]:
        """Every held fact. Only for the core itself, once no other can append."""
        while self._held:
            yield self._release()

    def _release(self) -> Event:
        self.as_of, event = self._held.popleft()
        return event
