"""The few batches that can stand in for a log up to some place, once that part has expired."""

from typing import NamedTuple

from msgspec.structs import replace

from berth.events.batch import Batch
from berth.events.core_order import CoreOrder
from berth.events.ledger import Ledger
from berth.events.types import encode_events
from berth.past.source import Place, Source
from berth.past.start import StateLost, start_for


class Condensed(NamedTuple):
    batches: list[Batch]
    whole_after: int
    """No fact after this message is missing."""
    gaps_through: Place
    """Gaps up to here no longer matter."""


def condense(source: Source, through: Place) -> Condensed:
    """A checkpoint in place of the core's last batch, and the facts that the core had yet to fold.

    It is the one that the core would have written there. The core's own may be months old in a
    quiet cluster, and keeping that would keep everything since.
    """
    try:
        start = start_for(source, through)
    except StateLost:
        return Condensed([], through.sequence, Place(through.log, 0))
    ledger, order = Ledger.restore(start.checkpoint), CoreOrder(start.as_of)
    last = start.batch
    for batch in start.batches(source, through):
        for event in order.push(batch):
            ledger.apply(event)
        if batch.subject == "decisions":
            last = batch
    folded = order.as_of.sequence
    kept = [each for each in source.batches(folded, through) if each.subject != "decisions"]
    if last:
        kept.append(replace(last, body=encode_events([ledger.checkpoint(order.as_of)])))
    # Only for its time: it tells since when the watcher has been silent.
    if heard := source.last_batch("cluster", Place(through.log, folded)):
        kept.append(replace(heard, body=encode_events([])))
    return Condensed(sorted(kept, key=lambda batch: batch.sequence), folded, through)
