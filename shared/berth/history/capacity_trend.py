"""The figures of `berth capacity` at evenly spaced times, for a chart."""

from datetime import datetime

from berth.capacity.answer import CapacityTrend, TrendPoint
from berth.capacity.groups import capacity, totals
from berth.errors import InputError
from berth.events.ledger import Ledger
from berth.history.records import BatchId
from berth.history.segments import gaps_in
from berth.history.state import History, overlap, start_for

_POINTS_MAX, _POINTS_MIN = 61, 7
# Each point may decode a checkpoint, so a larger cluster gets fewer.
_OBJECTS_IN_ALL_POINTS = 600_000


def capacity_trend(
    history: History,
    by: str | None,
    group: str | None,
    since: datetime | None,
    until: datetime | None,
) -> CapacityTrend:
    """Of the groups with that name, or with None, of the whole cluster."""
    span = overlap(history, since, until)
    gaps, states = gaps_in(history, span), _States(history)

    def point(time: datetime, ledger: Ledger | None) -> TrendPoint:
        in_gap = any(gap.began and gap.began < time < gap.ended for gap in gaps)
        if in_gap or ledger is None or not ledger.synced:
            return TrendPoint(time, None)
        groups = capacity(ledger, time, by).groups
        return TrendPoint(time, totals([each for each in groups if group in (None, each.group)]))

    newest = _States(history).at(span.last)
    count = _OBJECTS_IN_ALL_POINTS // max(newest.object_count if newest else 0, 1)
    steps = min(max(count, _POINTS_MIN), _POINTS_MAX) - 1
    last = point(span.last, newest)
    del newest
    times = (span.first + (span.last - span.first) * step / steps for step in range(steps))
    return CapacityTrend((*(point(time, states.at(time)) for time in times), last))


class _States:
    """Ask for times in order. It folds on from the last one, unless a checkpoint lies between."""

    def __init__(self, history: History) -> None:
        self._history, self._ledger = history, Ledger()
        self._breaks = [gap.batch_id for gap in history.gaps()]
        self._folded: BatchId | None = None

    def at(self, time: datetime) -> Ledger | None:
        history, folded, through = self._history, self._folded, self._history.batch_id_at(time)
        if through is None or through == folded:
            return through and self._ledger
        self._folded = None
        try:
            if folded and self._can_go_on(folded, through):
                batches = history.batches(folded.sequence, through)
            else:
                start = start_for(history, through)
                self._ledger = Ledger.restore(start.checkpoint)
                batches = start.batches(history, through)
            for batch in batches:
                for event in batch.events():
                    self._ledger.apply(event)
        except InputError:  # It is just after a gap, or has expired meanwhile.
            return None
        self._folded = through
        return self._ledger

    def _can_go_on(self, folded: BatchId, through: BatchId) -> bool:
        if folded.log != through.log or any(folded < each <= through for each in self._breaks):
            return False
        checkpoint = self._history.last_checkpoint(through)
        return checkpoint is None or checkpoint.sequence <= folded.sequence
