"""The engine as the core had it: a checkpoint, then the events that follow in the core's order."""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from berth.config import installed_plugins
from berth.engine.engine import Engine
from berth.errors import InputError
from berth.events.batch import Batch
from berth.events.core_order import CoreOrder
from berth.events.ledger import Ledger
from berth.events.types import LOG_START, Checkpoint, Decided, Position
from berth.past.source import LOG_LOST, Place, Source
from berth.past.times import place_of, stamp


class StateLost(InputError):
    """The place lies between a gap and the first checkpoint after it."""


class Start(NamedTuple):
    """Where folding begins: at a checkpoint, or else with nothing at the start of a log."""

    batch: Batch | None = None
    checkpoint: Checkpoint | None = None

    @classmethod
    def at(cls, batch: Batch) -> "Start":
        [checkpoint] = batch.events()
        assert isinstance(checkpoint, Checkpoint)
        return cls(batch, checkpoint)

    @property
    def as_of(self) -> Position:
        return self.checkpoint.as_of if self.checkpoint else LOG_START

    def batches(self, source: Source, through: Place) -> Iterator[Batch]:
        """What the checkpoint does not include. Facts that it lacks may lie before it."""
        decided_through = self.batch.sequence if self.batch else 0
        for batch in source.batches(self.as_of.sequence, through):
            if batch.subject != "decisions" or batch.sequence > decided_through:
                yield batch


def start_for(source: Source, place: Place) -> Start:
    """The newest start from which the state at `place` can be reached."""
    batch = source.last_checkpoint(place)
    since = Place(place.log, batch.sequence if batch else 0)
    for gap in source.gaps():
        if since < gap.place <= place and gap.reason != LOG_LOST:
            raise StateLost(
                f"the cluster's state just after {stamp(gap.ended)} is not known: {gap.reason}"
            )
    return Start.at(batch) if batch else Start()


def state_before(source: Source, decision_id: str) -> tuple[Engine, Decided]:
    """What the decision rested on, and the decision as it was logged."""
    recorded = source.decision(decision_id)
    if recorded is None:
        raise InputError(f"there is no decision with the id {decision_id}")
    start = start_for(source, recorded.place)
    ledger, order = Ledger.restore(start.checkpoint), CoreOrder(start.as_of)
    for batch in start.batches(source, recorded.place):
        for event in order.push(batch):
            if isinstance(event, Decided) and event.decision.id == recorded.decision.id:
                return engine_of(ledger), event
            ledger.apply(event)
    raise InputError(f"the decision {decision_id} is missing from the stored log")


def ledger_at(source: Source, time: datetime | None) -> Ledger:
    """Everything that had been logged by `time`. None is the end of the history."""
    place = place_of(source, time)
    start = start_for(source, place)
    ledger, order = Ledger.restore(start.checkpoint), CoreOrder(start.as_of)
    for batch in start.batches(source, place):
        for event in order.push(batch):
            ledger.apply(event)
    for event in order.flush():
        ledger.apply(event)
    return ledger


def state_at(source: Source, time: datetime | None) -> Engine:
    return engine_of(ledger_at(source, time))


def engine_of(ledger: Ledger) -> Engine:
    """Building the node table once is much quicker than keeping it in step with every event."""
    return Engine(ledger.checkpoint(LOG_START), installed_plugins())
