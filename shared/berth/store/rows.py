"""Turns batches of the log into the rows of one commit. No I/O."""

import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

import msgspec

from berth.events.batch import Batch
from berth.events.types import (
    BindFinished,
    Changed,
    Checkpoint,
    Decided,
    Event,
    EvictionFinished,
    Removed,
    Synced,
    decode_events,
)
from berth.model.kinds import AnyObject
from berth.model.node import Node
from berth.model.pod import Pod
from berth.past.workloads import workload_of

_SUSPECT_ESCAPE = re.compile(rb"\\u(?:0000|[dD][89a-fA-F])")
# Matches escaped backslashes and whole surrogate pairs too, so as to step over them.
_ESCAPE = re.compile(rb"\\\\|\\ud[89ab]..\\ud[c-f]..|(\\u0000|\\ud[89a-f]..)", re.IGNORECASE)

_encode = msgspec.json.Encoder().encode


class Gap(NamedTuple):
    """Some of what happened before these rows was never stored."""

    reason: str
    ended: datetime
    sequence: int


class Versions:
    """The changes to the objects of one kind."""

    def __init__(self) -> None:
        self.first_changes: dict[str, datetime] = {}
        """By key: when the version that the database holds open came to an end."""
        self._ended: list[tuple[Any, ...]] = []
        self._open: dict[str, tuple[tuple[Any, ...], Batch, str]] = {}

    def begin(self, item: AnyObject, columns: tuple[Any, ...], batch: Batch) -> None:
        self.end(item.key, batch.time)
        self._open[item.key] = (columns, batch, _encode(item).decode())

    def end(self, key: str, time: datetime) -> None:
        self.first_changes.setdefault(key, time)
        if version := self._open.pop(key, None):
            self._ended.append((*version, max(time, version[1].time)))

    def rows(self, log: int) -> Iterator[tuple[Any, ...]]:
        still_open = [(*version, None) for version in self._open.values()]
        for columns, batch, document, valid_to in self._ended + still_open:
            yield (*columns, batch.time, valid_to, log, batch.sequence, document)


class Rows:
    """Each tuple is in the order of its table's columns."""

    def __init__(self, log: int, last_ordinal: int) -> None:
        self.log = log
        self.last_ordinal = last_ordinal
        self.gap: Gap | None = None
        self.batches: list[tuple[Any, ...]] = []
        self.attempts: list[tuple[Any, ...]] = []
        self.binds: list[tuple[Any, ...]] = []
        self.evictions: list[tuple[Any, ...]] = []
        self.versions = {"Node": Versions(), "Pod": Versions()}
        self.pods_listed = False
        """Every pod's state is known, so the binds that a gap left pending can be settled."""
        self.still_binding: list[str] = []
        """Decisions from before a gap whose bind result the log is yet to give."""

    def add(self, batch: Batch, *, objects: bool = True) -> None:
        is_checkpoint = batch.is_checkpoint
        self.batches.append(
            (self.log, batch.sequence, batch.time, batch.subject, is_checkpoint, batch.body)
        )
        for event in () if is_checkpoint else storable_events(batch):
            if isinstance(event, Decided):
                self._add_attempt(event, batch)
            elif isinstance(event, BindFinished):
                self._add_bind(event)
            elif isinstance(event, EvictionFinished) and event.result == "deleted":
                self._add_eviction(event)
            elif objects:
                self._add_fact(event, batch)

    def begin_at(self, checkpoint: Checkpoint, batch: Batch) -> None:
        """Take the checkpoint's objects as those that exist from `batch` on."""
        for item in checkpoint.objects:
            self._add_version(item, batch)
        self.pods_listed = checkpoint.unsynced is not None and "Pod" not in checkpoint.unsynced
        self.still_binding = [each.decision.id for each in checkpoint.open if each.result is None]

    def _add_fact(self, event: Event, batch: Batch) -> None:
        match event:
            case Changed(item):
                self._add_version(item, batch)
            case Removed(kind, key) if kind in self.versions:
                self.versions[kind].end(key, batch.time)
            case Synced("Pod"):
                self.pods_listed = True

    def _add_version(self, item: AnyObject, batch: Batch) -> None:
        if isinstance(item, Pod):
            workload = str(found) if (found := workload_of(item)) else None
            columns = (item.namespace, item.name, item.uid, item.node, item.phase, workload)
            self.versions["Pod"].begin(item, columns, batch)
        elif isinstance(item, Node):
            self.versions["Node"].begin(item, (item.name, item.unschedulable), batch)

    def _add_attempt(self, event: Decided, batch: Batch) -> None:
        decision, pod = event.decision, event.decision.pod
        self.last_ordinal += 1
        self.attempts.append(
            (
                *(self.last_ordinal, decision.id, decision.time),
                *(pod.namespace, pod.name, pod.uid, decision.outcome, decision.node),
                *(self.log, batch.sequence, *event.as_of),
                *(event.config_hash, event.engine_version, _encode(decision).decode()),
            )
        )

    def _add_bind(self, event: BindFinished) -> None:
        self.last_ordinal += 1
        self.binds.append(
            (self.last_ordinal, event.decision_id, event.time, event.result, event.message)
        )

    def _add_eviction(self, event: EvictionFinished) -> None:
        self.last_ordinal += 1
        victim = msgspec.structs.astuple(event.victim)
        self.evictions.append((self.last_ordinal, event.decision_id, event.time, *victim))


def storable_events(batch: Batch) -> list[Event]:
    """With U+FFFD for NUL and lone surrogates, which Postgres holds in neither text nor jsonb."""
    body = batch.body
    if _SUSPECT_ESCAPE.search(body):
        body = _ESCAPE.sub(lambda match: rb"\ufffd" if match[1] else match[0], body)
    return decode_events(body, f"message {batch.sequence} of the log")
