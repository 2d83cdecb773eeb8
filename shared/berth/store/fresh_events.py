"""The feed's events for what was committed a moment ago, which spares reading it back. No I/O."""

from operator import itemgetter

from berth.model.decision import PodRef
from berth.store.feed_events import Stretch, bind_event, decision_event
from berth.store.rows import Rows

_COMMITS_MAX = 8
_PLACEMENTS_MAX = 20_000


class FreshEvents:
    """It knows only the common cases. For any other, Postgres has the same events."""

    def __init__(self) -> None:
        self._by_ordinal_before: dict[int, Stretch] = {}
        self._awaiting_result: dict[str, tuple[PodRef, str]] = {}

    def note(self, rows: Rows, ordinal_before: int) -> None:
        """Only once the rows are committed."""
        if len(self._awaiting_result) > _PLACEMENTS_MAX:
            self._awaiting_result.clear()
        events = []
        for ordinal, made in rows.decisions:
            event = decision_event(made.id, made.time, made.outcome, str(made.pod), made)
            events.append((ordinal, event))
            if made.outcome == "scheduled" and made.node:
                self._awaiting_result[made.id] = (made.pod, made.node)
        for ordinal, decision, time, result, message in rows.binds:
            if placement := self._awaiting_result.pop(decision, None):
                events.append((ordinal, bind_event(decision, time, result, message, *placement)))
        if events and len(events) == rows.last_ordinal - ordinal_before:
            events.sort(key=itemgetter(0))
            self._by_ordinal_before[ordinal_before] = Stretch(events, rows.last_ordinal)
        if len(self._by_ordinal_before) > _COMMITS_MAX:
            del self._by_ordinal_before[min(self._by_ordinal_before)]

    def take_after(self, ordinal: int) -> Stretch | None:
        return self._by_ordinal_before.pop(ordinal, None)
