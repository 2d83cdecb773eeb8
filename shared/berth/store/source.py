"""The history in Postgres as a source of the past. It blocks, so the api uses it in workers."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

import msgspec
from sqlalchemy import ColumnElement, Row, Text, cast, exists, func, select, true, tuple_

from berth.events.batch import Batch
from berth.model.decision import BindState, Decision
from berth.model.pod import Pod
from berth.past.source import (
    NAMES_MAX,
    PODS_MAX,
    DecisionFilter,
    Extent,
    Gap,
    Place,
    PodVersion,
    Recorded,
    Source,
    Span,
)
from berth.past.workloads import Workload
from berth.store.database import BlockingDatabase
from berth.store.history import DOCUMENT, Query, conditions
from berth.store.schema import attempts, batches, binds, gaps, pod_versions

_BATCHES_PER_READ = 100


class PostgresSource(Source):
    def __init__(self, database: BlockingDatabase) -> None:
        self._rows = database.rows

    def span(self) -> Span | None:
        """It lasts until now: a quiet cluster logs nothing."""
        [(first, last)] = self._rows(select(func.min(batches.c.time), func.max(batches.c.time)))
        if first is None:
            return None
        return Span(first, max(last, datetime.now(UTC)))

    def gaps(self) -> list[Gap]:
        rows = self._rows(select(gaps).order_by(gaps.c.log, gaps.c.sequence))
        return [Gap(row.began, row.ended, row.reason, Place(row.log, row.sequence)) for row in rows]

    def place_at(self, time: datetime | None) -> Place | None:
        b = batches.c
        query = select(b.log, b.sequence)
        if time is not None:
            query = query.where(b.time <= time).order_by(b.time.desc())
        rows = self._rows(query.order_by(b.log.desc(), b.sequence.desc()).limit(1))
        return Place(*rows[0]) if rows else None

    def last_checkpoint(self, through: Place) -> Batch | None:
        return self._last(batches.c.checkpoint, through)

    def last_batch(self, subject: str, through: Place) -> Batch | None:
        return self._last(batches.c.subject == subject, through)

    def batches(self, after: int, through: Place, *, checkpoints: bool = False) -> Iterator[Batch]:
        query = _batches(through).where(true() if checkpoints else ~batches.c.checkpoint)
        query = query.order_by(batches.c.sequence).limit(_BATCHES_PER_READ)
        while rows := self._rows(query.where(batches.c.sequence > after)):
            yield from (Batch(*row) for row in rows)
            after = rows[-1].sequence

    def decision(self, decision_id: str) -> Recorded | None:
        try:
            canonical = str(UUID(decision_id))
        except ValueError:
            return None
        rows = self._rows(_recorded().where(attempts.c.id == canonical))
        return _decode_recorded(rows[0]) if rows else None

    def decisions(self, wanted: DecisionFilter, limit: int) -> list[Recorded]:
        query = _recorded().where(*conditions(wanted))
        newest_first = query.order_by(attempts.c.time.desc(), attempts.c.ordinal.desc())
        return [_decode_recorded(row) for row in self._rows(newest_first.limit(limit))]

    def extent(self, wanted: DecisionFilter) -> Extent | None:
        a = attempts.c
        query = select(func.count(), func.min(a.ordinal), func.max(a.ordinal))
        [(total, *ends)] = self._rows(query.where(*conditions(wanted)))
        if not total:
            return None
        rows = self._rows(select(a.log, a.sequence).where(a.ordinal.in_(ends)).order_by(a.ordinal))
        return Extent(total, Place(*rows[0]), Place(*rows[-1]))

    def pods(self, namespace: str | None, name: str) -> list[PodVersion]:
        return self._last_versions(namespace, pod_versions.c.name == name)

    def versions(self, pod: Pod) -> list[PodVersion]:
        p = pod_versions.c
        query = _versions().where(p.name == pod.name, p.uid == pod.uid)
        return _decode_versions(self._rows(query.order_by(p.log, p.sequence, p.valid_to)))

    def pod_names(self) -> list[str]:
        p, a = pod_versions.c, attempts.c
        existing = select(p.namespace, p.name).where(p.valid_to.is_(None))
        recent = select(a.namespace, a.pod).order_by(a.ordinal.desc())
        rows = self._rows(existing.limit(NAMES_MAX).union(recent.limit(NAMES_MAX // 5)))
        return sorted(f"{namespace}/{name}" for namespace, name in rows)

    def workloads(self) -> list[tuple[str, Workload]]:
        p = pod_versions.c
        query = select(p.namespace, p.workload).where(p.valid_to.is_(None), p.workload.is_not(None))
        rows = self._rows(query.distinct().limit(NAMES_MAX))
        return sorted((namespace, Workload(*text.split("/", 1))) for namespace, text in rows)

    def _pods_under(self, namespace: str | None, workloads: set[Workload]) -> list[PodVersion]:
        return self._last_versions(namespace, pod_versions.c.workload.in_(map(str, workloads)))

    def _last(self, condition: ColumnElement[bool], through: Place) -> Batch | None:
        query = _batches(through).where(condition).order_by(batches.c.sequence.desc())
        rows = self._rows(query.limit(1))
        return Batch(*rows[0]) if rows else None

    def _last_versions(
        self, namespace: str | None, condition: ColumnElement[bool]
    ) -> list[PodVersion]:
        p, later = pod_versions.c, pod_versions.alias().c
        query = _versions().where(condition, p.namespace == namespace if namespace else true())
        newest_first = query.order_by(p.valid_from.desc())
        rows = [*self._rows(newest_first.where(p.valid_to.is_(None)).limit(PODS_MAX))]
        superseded = exists().where(
            later.name == p.name,
            later.uid == p.uid,
            later.valid_to.is_(None)
            | (tuple_(later.valid_from, later.valid_to) > tuple_(p.valid_from, p.valid_to)),
        )
        gone = newest_first.where(p.valid_to.is_not(None), ~superseded)
        rows += self._rows(gone.limit(PODS_MAX - len(rows)))
        # Versions that began and ended in one batch tie.
        return list({version.pod.uid: version for version in _decode_versions(rows)}.values())


def _batches(through: Place) -> Query:
    b = batches.c
    query = select(b.sequence, b.subject, b.time, b.body)
    return query.where(b.log == through.log, b.sequence <= through.sequence)


def _recorded() -> Query:
    a, b = attempts.c, binds.c
    results = select(b.result, b.time, b.message).where(b.decision == a.id)
    latest = results.order_by(b.ordinal.desc()).limit(1).lateral()
    return select(DOCUMENT, a.log, a.sequence, latest).outerjoin_from(attempts, latest, true())


def _decode_recorded(row: Row[*tuple[Any, ...]]) -> Recorded:
    decision = msgspec.json.decode(row.document, type=Decision)
    bind: BindState | None = row.result or ("pending" if decision.outcome == "scheduled" else None)
    return Recorded(decision, Place(row.log, row.sequence), bind, row.time, row.message or "")


def _versions() -> Query:
    p = pod_versions.c
    return select(cast(p.object, Text), p.valid_from, p.valid_to)


def _decode_versions(rows: Sequence[Row[*tuple[Any, ...]]]) -> list[PodVersion]:
    return [PodVersion(msgspec.json.decode(text, type=Pod), *times) for text, *times in rows]
