from berth.events.batch import Batch
from berth.events.core_order import CoreOrder
from berth.events.types import Advanced, Position, Synced, encode_events
from tests.builders import NOW


def test_what_the_core_wrote_is_folded_at_its_as_of():
    a, b, c = map(Synced, "abc")
    early, late = Advanced(Position(1, 0)), Advanced(Position(1, 1))
    log = [("cluster", [a, b]), ("cluster", [c]), ("decisions", [early, late])]
    order = CoreOrder()
    released = [
        list(order.push(Batch(sequence, subject, NOW, encode_events(events))))
        for sequence, (subject, events) in enumerate(log, start=1)
    ]
    assert released == [[], [], [a, early, b, late]]
    assert (list(order.flush()), order.as_of) == ([c], Position(2, 0))
