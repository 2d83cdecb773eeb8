"""Records what Berth would have logged for a list of jobs, as an export, with no servers.

The core's own scheduler decides. The clock, the binder and the kubelets are played here, by code
that `berth backtest` does not share, so that a test can hold the one against the other.
"""

import heapq
import uuid
from datetime import UTC, datetime, timedelta
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from berth.config import load_config
from berth.engine.engine import Engine
from berth.events.batch import Batch, in_blocks
from berth.events.types import (
    LOG_START,
    Announced,
    BindFinished,
    Changed,
    Configured,
    Listing,
    Position,
    Removed,
    Synced,
    encode_events,
)
from berth.history.export_format import Packer, SegmentEntry
from berth.history.records import BatchId, Span
from berth.model.pod import Pod
from berth.scheduling.scheduler import Scheduler

START = datetime(2026, 1, 1, tzinfo=UTC)
BIND_SECONDS, GRACE_SECONDS = 0.05, 5


class Run(NamedTuple):
    arrives: float
    pod: Pod
    seconds: float | None = None
    """How long it runs before it is removed. None is for ever."""


def record(objects, runs, seconds, config=None, facts=()):
    """The batches of that many seconds. `facts` are further events, each with its time."""
    log = _Log(config or load_config(None), {run.pod.uid: run.seconds for run in runs})
    log.at(0, Listing(("Pod",)), *map(Changed, objects), Synced("Pod"))
    for run in runs:
        log.at(run.arrives, Changed(replace(run.pod, created=_time(run.arrives))))
    for time, event in facts:
        log.at(time, event)
    log.run(seconds)
    return log.batches


def write_export(path, batches, seconds):
    packer, span = Packer(), Span(START, _time(seconds))
    with path.open("wb") as file:
        file.write(packer.begin())
        for block in in_blocks(batches, 2**20):
            file.write(packer.block(1, block))
        file.write(packer.end(span, None, [], [SegmentEntry(0, START, BatchId(1, len(batches)))]))
    return path


def _time(seconds):
    return START + timedelta(seconds=seconds)


class _Log:
    def __init__(self, config, lifetimes):
        self.batches, self._lifetimes = [], lifetimes
        self._now, self._as_of, self._due, self._serials = 0, LOG_START, [], count()
        self._engine = Engine()
        self._engine.apply(configured := Configured(LOG_START, config))
        self._append("decisions", [configured])
        self._scheduler = Scheduler(self._engine, self._next_id)

    def _next_id(self):
        return str(uuid.UUID(int=next(self._serials))), _time(self._now)

    def at(self, time, *events):
        for event in events:
            heapq.heappush(self._due, (time, next(self._serials), event))

    def run(self, seconds):
        while self._now <= seconds:
            facts = []
            while self._due and self._due[0][0] <= self._now:
                facts += self._happen(heapq.heappop(self._due)[2])
            self._append("cluster", facts)
            self._decide()
            times = [self._scheduler.queue.next_due(), *(each[0] for each in self._due[:1])]
            self._now = min((time for time in times if time is not None), default=seconds + 1)

    def _happen(self, event):
        pods = self._engine.ledger.pods
        if isinstance(event, tuple):
            uid, changes = event
            if uid not in pods:
                return []
            event = Changed(replace(pods[uid], **changes))
        elif isinstance(event, Removed) and event.kind == "Pod" and event.key not in pods:
            return []
        self._scheduler.fold(event, self._now)
        return [event]

    def _decide(self):
        scheduler, now, decided = self._scheduler, self._now, []
        scheduler.queue.wake_overdue(now)
        while uid := scheduler.next_pod(now):
            decided += scheduler.try_pod(uid, self._as_of, now)
            scheduler.account(uid, 0.0002, now)
        self._append("decisions", decided)
        results = [result for event in decided for result in self._bind(event.decision)]
        for result in results:
            scheduler.fold(result, now)
        self._append("binds", results)

    def _bind(self, decision):
        uid, then = decision.pod.uid, self._now + BIND_SECONDS
        for victim in decision.victims:
            self.at(then, (victim.uid, {"terminating": True}))
            self.at(then + GRACE_SECONDS, Removed("Pod", victim.uid))
        if decision.node:
            times = dict.fromkeys(("scheduled", "started"), _time(then))
            self.at(then, (uid, {"node": decision.node, "phase": "Running", **times}))
            if (seconds := self._lifetimes.get(uid)) is not None:
                self.at(then + seconds, Removed("Pod", uid))
            yield BindFinished(decision.id, uid, decision.time, "bound")
        yield Announced(decision.id)

    def _append(self, subject, events):
        if events:
            sequence = len(self.batches) + 1
            self.batches.append(Batch(sequence, subject, _time(self._now), encode_events(events)))
            if subject != "decisions":
                self._as_of = Position(sequence, len(events) - 1)
