"""Chooses the range, runs both readings, and says what had to be assumed."""

import time
from collections.abc import Iterator
from datetime import datetime
from itertools import chain, pairwise

from berth.client.types import JobProgress
from berth.errors import InputError
from berth.events.batch import Batch
from berth.events.ledger import Ledger
from berth.events.types import LOG_START, Checkpoint
from berth.history.backtest.answer import Backtest, Sample
from berth.history.backtest.recorded import Recorded
from berth.history.backtest.simulation import GRACE_SECONDS, Simulation
from berth.history.backtest.tally import Tally, moment, ticks
from berth.history.findings import Unwatched
from berth.history.records import Span, stamp
from berth.history.segments import Segment, gaps_in, segments_over
from berth.history.state import History, overlap
from berth.history.unwatched import WatchTracker
from berth.model.config import Config
from berth.words import clock, counted

_PROGRESS_SECONDS = 0.5
# The second reading takes about this many times as long as the first.
_SECOND_READING = 4


def backtest(
    history: History, config: Config | None, since: datetime | None, until: datetime | None
) -> Iterator[Sample | Backtest | JobProgress]:
    """The last item is the summary. Without `config`, the candidate is the recorded one."""
    if config and not (config.profiles or config.kubernetes_version):
        raise InputError("config: it has no profiles")
    span, notes = overlap(history, since, until), []
    segments = list(segments_over(history, span, None))
    if gaps := [gap for gap in gaps_in(history, span) if gap.ended > span.first]:
        gap = f"the history has a gap before {stamp(gaps[-1].ended)}: {gaps[-1].reason}"
        if since:
            raise InputError(f"since: {gap}; choose a range on one side of it")
        notes.append(f"{gap}, so the backtest begins after it")
    if not segments:
        raise InputError("that range lies in a gap of the history")
    reading = _Reading(history, segments[-1], span)
    yield JobProgress(0, 100, "percent done")
    first, last = ticks(reading.since), ticks(span.last)
    recorded = Recorded(reading.start.objects, first, last)
    watch, unwatched = WatchTracker(history, segments[-1]), list[Unwatched]()
    for batch in reading.batches():
        if batch.subject != "binds" or b'"failed"' in batch.body or b'"refused"' in batch.body:
            recorded.advance(batch.time)
            unwatched += watch.follow(batch)
            for event in batch.events():
                recorded.follow(event)
        if reading.is_report_due():
            yield reading.progress(batch, 0, 1)
    recorded.finish()
    candidate = Simulation(reading.start, config, recorded.lives, Tally(first, last))
    for batch in filter(_matters_again, reading.batches()):
        for _ in candidate.advance(min(batch.time, span.last)):
            if reading.is_report_due():
                yield reading.progress(batch, 1, _SECOND_READING)
        for event in batch.events():
            candidate.follow(event)
    for _ in chain(candidate.advance(span.last), candidate.settle()):
        if reading.is_report_due():
            yield reading.progress(None, 1, _SECOND_READING)
    if unwatched:
        periods = counted(len(unwatched), "period")
        notes.append(f"Berth was not watching in {periods}, whose changes count at its end")
    yield from _results(recorded.tally, candidate, reading.start, notes)


def _matters_again(batch: Batch) -> bool:
    """Of the core's and the binder's events, only a new configuration does."""
    return batch.subject not in ("decisions", "binds") or b'"configured.' in batch.body


class _Reading:
    """The state at the start of the range, and the batches that follow it."""

    def __init__(self, history: History, segment: Segment, span: Span) -> None:
        self._history, self._segment = history, segment
        self.since = max(
            span.first, segment.start.batch.time if segment.start.batch else span.first
        )
        self._after = segment.start.as_of.sequence
        self._progress_due = time.monotonic() + _PROGRESS_SECONDS
        ledger = Ledger.restore(segment.start.checkpoint)
        # A new log begins with a listing, before which there is nothing to measure.
        for batch in segment.start.batches(history, segment.last):
            if batch.time > self.since and ledger.synced and ledger.config:
                break
            self.since, self._after = max(self.since, batch.time), batch.sequence
            for event in batch.events():
                ledger.apply(event)
        if self.since >= span.last or not (ledger.synced and ledger.config):
            raise InputError(f"Berth recorded no time with the whole cluster listed from {span}")
        self.start = ledger.checkpoint(LOG_START)

    def batches(self) -> Iterator[Batch]:
        batches = self._segment.start.batches(self._history, self._segment.last)
        return (batch for batch in batches if batch.sequence > self._after)

    def is_report_due(self) -> bool:
        return time.monotonic() >= self._progress_due

    def progress(self, batch: Batch | None, earlier: int, weight: int) -> JobProgress:
        """`earlier` and `weight` are the shares of the whole that are behind, and in hand."""
        self._progress_due, last = time.monotonic() + _PROGRESS_SECONDS, self._segment.last.sequence
        share = (batch.sequence - self._after) / (last - self._after) if batch else 1
        done = (earlier + weight * share) / (1 + _SECOND_READING)
        return JobProgress(int(100 * done), 100, "percent done")


def _results(
    recorded: Tally, simulation: Simulation, start: Checkpoint, notes: list[str]
) -> Iterator[Sample | Backtest]:
    sides = recorded, simulation.tally
    devices = recorded.requested_devices() | simulation.tally.requested_devices()
    periods = pairwise(map(moment, recorded.edges))
    for times, *levels in zip(periods, *(side.periods(devices) for side in sides), strict=False):
        yield Sample(*times, *levels)
    notes += (f"{reason}, which may change the results" for reason in start.unread.values())
    yield Backtest(
        moment(recorded.edges[0]),
        moment(recorded.edges[-1]),
        recorded.figures(devices),
        simulation.tally.figures(devices),
        simulation.counts["elsewhere"],
        tuple(_assumptions(simulation)),
        tuple(notes),
        simulation.count_unpreempted(),
    )


def _assumptions(simulation: Simulation) -> Iterator[str]:
    counts, differs = simulation.counts, simulation.first_difference
    since = f"they first did at {clock(differs)}" if differs else "here they never did"
    yield f"Recorded usage is used as it is, and stops being true once placements differ: {since}."
    yield (
        f"A pod that never ran has no known lifetime ({counts['never ran']:,} here). If placed, "
        "it runs until it was deleted, or to the end."
    )
    yield (
        "A Job's pod or a bare pod runs as long as it did. A pod of a Deployment, StatefulSet or "
        "DaemonSet, or one that was evicted, ends when it did."
    )
    yield (
        "Pods arrive, nodes come and go, and volumes are bound as recorded, although an "
        "autoscaler or a controller might have acted otherwise."
    )
    yield "Each pod's decision and Binding take as long as they did, and every Binding succeeds."
    if counts["replaced"] or counts["displaced"]:
        displaced = counted(counts["displaced"], "pod")
        yield (
            f"{counted(counts['replaced'], 'pod')} that only the candidate evicted got a "
            f"replacement, which starts its work again. Victims take {GRACE_SECONDS} s to stop, "
            f"and {displaced} lost a node that was removed."
        )
    if spared := simulation.count_unpreempted():
        yield (
            f"{counted(spared, 'recorded victim')} of preemption left as recorded, "
            "although the candidate did not preempt them. It gets their room for nothing."
        )
    if counts["kept"]:
        yield (
            f"{counted(counts['kept'], 'pod')} kept the recorded node and times, even where that "
            "overfills it: they named a node or another scheduler, or could not be bound."
        )
    if simulation.numa.predicted:
        nodes = counted(len(simulation.numa.predicted), "node")
        yield f"NUMA zones are predicted on {nodes}, whose recorded reports stopped being true."
    if counts["extenders"]:
        yield "Extenders are not called, and pass every node."
    if counts["observing"]:
        yield "Berth was observing, so the recorded side is another scheduler's work."
