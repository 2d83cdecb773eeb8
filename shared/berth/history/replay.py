"""Folds the stored log once, making each decision again just before it is folded."""

import time
from collections import Counter
from collections.abc import Iterator
from typing import cast

from berth.client.types import JobProgress
from berth.config import installed_plugins
from berth.engine import VERSION
from berth.engine.engine import Engine
from berth.errors import InputError
from berth.events.core_order import CoreOrder
from berth.events.types import LOG_START, Configured, Decided, Event
from berth.history.config_comparison import ConfigComparison
from berth.history.findings import ConfigEffect, Difference, Effect, Finding, Summary, Unwatched
from berth.history.recompute import CannotRecompute, attempts_in, differences
from berth.history.records import DecisionFilter
from berth.history.segments import Segment, batches_after, gaps_in, segments_between, segments_over
from berth.history.state import History, overlap, unknown_pod
from berth.history.unwatched import WatchTracker
from berth.model.config import Config

_PROGRESS_SECONDS = 0.5


def replay(
    history: History, wanted: DecisionFilter, config: Config | None = None
) -> Iterator[Finding | JobProgress]:
    """The last item is the `Summary`."""
    return _Replay(history, wanted, config).findings()


class _Replay:
    def __init__(self, history: History, wanted: DecisionFilter, config: Config | None) -> None:
        self._history, self._wanted = history, wanted
        self._comparison = ConfigComparison(config) if config else None
        self._span = overlap(history, wanted.since, wanted.until)
        self._extent = history.extent(wanted)
        if self._extent is None and (fault := unknown_pod(history, wanted)):
            raise InputError(fault)
        self._total = self._extent.total if self._extent else 0
        self._versions: Counter[str] = Counter()
        self._effects: Counter[Effect] = Counter()
        self._different = 0

    def findings(self) -> Iterator[Finding | JobProgress]:
        yield self._progress()
        for gap in gaps_in(self._history, self._span):
            yield Unwatched(gap.began, gap.ended, gap.reason)
        for segment in self._segments():
            yield from self._follow(segment)
        replayed = self._versions.total()
        yield Summary(
            *self._span,
            replayed=replayed,
            different=self._different,
            effects=dict(self._effects),
            not_replayed=max(self._total - replayed, 0),
            engine_version=VERSION,
            other_engine_versions={v: n for v, n in self._versions.items() if v != VERSION},
            notes=list(self._comparison.notes) if self._comparison else [],
        )

    def _segments(self) -> Iterator[Segment]:
        """For one pod, only the range between its first and last decision is folded."""
        if self._wanted.pod is None:
            yield from segments_over(self._history, self._span, self._extent)
        elif self._extent:
            yield from segments_between(self._history, self._extent.first, self._extent.last)

    def _follow(self, segment: Segment) -> Iterator[Finding | JobProgress]:
        engine = Engine(segment.start.checkpoint, installed_plugins())
        if self._comparison:
            config = engine.ledger.config or self._comparison.config
            self._fold(engine, Configured(LOG_START, config))
        order, watch = CoreOrder(segment.start.as_of), WatchTracker(self._history, segment)
        progress_due = 0.0
        for batch in segment.start.batches(self._history, segment.last):
            yield from filter(self._in_range, watch.follow(batch))
            for events in attempts_in(order.push(batch)):
                if isinstance(events[0], Decided):
                    yield from self._judge(engine, cast(list[Decided], events))
                for event in events:
                    self._fold(engine, event)
            if time.monotonic() >= progress_due:
                yield self._progress()
                progress_due = time.monotonic() + _PROGRESS_SECONDS
        later = batches_after(self._history, segment, "cluster")
        yield from filter(self._in_range, watch.finish(later))

    def _fold(self, engine: Engine, event: Event) -> None:
        if self._comparison and isinstance(event, Configured):
            self._comparison.set_recorded(event.config)
            event = Configured(event.as_of, self._comparison.config)
        engine.apply(event)

    def _judge(self, engine: Engine, attempt: list[Decided]) -> list[Difference | ConfigEffect]:
        wanted = {each.decision.id for each in attempt if self._wanted.accepts(each.decision)}
        if not wanted:
            return []
        self._versions[attempt[0].engine_version] += len(wanted)
        judge = self._comparison.effects_on if self._comparison else differences
        try:
            every: list[Difference | ConfigEffect] = [*judge(engine, attempt)]
        except CannotRecompute:
            every = [*differences(engine, attempt)]
        found = [each for each in every if each.decision in wanted]
        self._effects.update(each.effect for each in found if isinstance(each, ConfigEffect))
        self._different += len(found)
        return found

    def _in_range(self, period: Unwatched) -> bool:
        first, last = self._span
        return (period.ended or last) >= first and (period.began or first) <= last

    def _progress(self) -> JobProgress:
        done = self._versions.total()
        return JobProgress(done, max(done, self._total), "decisions replayed")
