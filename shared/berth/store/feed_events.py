"""Committed decisions, bind results, evictions and waits as CloudEvents, in the stored order."""

from datetime import UTC, datetime
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Row, Text, and_, cast, exists, func, select, true, update

from berth.client.types import BindResult, Preemption
from berth.errors import UnavailableError
from berth.history.records import DecisionFilter
from berth.model.decision import BindState, PodRef
from berth.store import waits
from berth.store.attempts import PACKED, unpack
from berth.store.database import Database
from berth.store.decisions import Query, conditions
from berth.store.rows import Rows
from berth.store.schema import (
    attempts,
    binds,
    evictions,
    feed_progress,
    horizon,
    progress,
    wait_changes,
)

_ORDINALS_PER_READ = 500
_BIND_TYPES = {"bound": "bound", "failed": "bind-failed", "rejected": "rejected"}
_PREEMPTED = "preempted"
_POD = attempts.c["namespace", "pod", "pod_uid"]
_COMMITS_MAX = 8
_PLACEMENTS_MAX = 20_000


class CloudEvent(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    specversion: str = "1.0"
    id: str
    """The decision's or the wait change's id, the type and any victim's UID. It never changes."""
    source: str = "berth"
    type: str
    subject: str
    """The pod, as NAMESPACE/NAME."""
    time: datetime
    datacontenttype: str = "application/json"
    data: object

    def encode(self) -> bytes:
        return msgspec.json.encode(self)

    def encode_without_data(self) -> bytes:
        """For a decision too large to send: `dataref` says where the API has it."""
        fields = msgspec.structs.asdict(self)
        del fields["data"]
        return msgspec.json.encode(fields | {"dataref": f"/v1/decisions/{self.id.split('.')[0]}"})


class EventPage(NamedTuple):
    events: list[tuple[int, CloudEvent]]
    """Each with its ordinal."""
    through: int
    """The last ordinal looked at."""


async def last_ordinal(database: Database) -> int:
    [row] = await database.rows(select(progress.c.ordinal))
    return int(row.ordinal)


async def last_expired_ordinal(database: Database) -> int:
    [row] = await database.rows(select(horizon.c.ordinal))
    return int(row.ordinal)


async def ordinal_before(database: Database, time: datetime) -> int:
    """Every decision, and every change in a wait, at or after `time` has a greater ordinal."""
    # Adding 0 keeps Postgres on the index of times, rather than walking the table from its start.
    first = select(func.min(attempts.c.ordinal + 0)).where(attempts.c.time >= time)
    w, expired = wait_changes.c, select(horizon.c.ordinal).scalar_subquery()
    first_wait = select(func.min(w.ordinal + 0)).where(w.time >= time, w.ordinal > expired)
    least = func.least(first.scalar_subquery(), first_wait.scalar_subquery())
    query = select(func.coalesce(least - 1, progress.c.ordinal))
    [(ordinal,)] = await database.rows(query)
    return int(ordinal)


async def read_events(
    database: Database, wanted: DecisionFilter, after: int, last: int
) -> EventPage:
    """The next page of events, up to `last`. Raises UnavailableError if some have expired."""
    through = min(last, after + _ORDINALS_PER_READ)
    parts = [(_decided, _read_decision), (_bound, _read_bind), (_preempted, _read_preemption)]
    if wanted.outcome is None:
        parts.append((_waited, _read_wait))
    async with database.transaction() as connection:
        events = [
            (row.ordinal, event_of(row))
            for query, event_of in parts
            for row in await connection.execute(query(wanted, after + 1, through))
        ]
        # Checked last, since a partition may be dropped at any moment.
        if after < (await connection.execute(select(horizon.c.ordinal))).scalar_one():
            raise UnavailableError(f"events after {after} have just expired")
    return EventPage(sorted(events, key=itemgetter(0)), through)


def _decided(wanted: DecisionFilter, first: int, last: int) -> Query:
    ordinal = attempts.c.ordinal
    return select(*PACKED, ordinal).where(ordinal.between(first, last), *conditions(wanted))


def _bound(wanted: DecisionFilter, first: int, last: int) -> Query:
    """A bind result is wanted if its decision is."""
    a, b = attempts.c, binds.c
    # The limit makes Postgres look each decision up, whatever it guesses about the filter.
    decision = (
        select(*_POD, a.node).where(a.id == b.decision, *conditions(wanted)).limit(1).lateral()
    )
    query = select(b.ordinal, cast(b.decision, Text), b.time, b.result, b.message, decision)
    return query.join_from(binds, decision, b.ordinal.between(first, last))


def _preempted(wanted: DecisionFilter, first: int, last: int) -> Query:
    """An eviction is about both the victim and the preemptor, and about the victim's node."""
    a, e, earlier = attempts.c, evictions.c, evictions.alias().c
    names = DecisionFilter(wanted.namespace, wanted.pod)
    elsewhere = a.document["victim_nodes"].op("->>")(e.pod_uid)
    node = func.coalesce(elsewhere, a.document["nominated"].as_string(), type_=Text)
    of_decision = [
        and_(true(), *conditions(names)) | and_(true(), *conditions(names, evictions)),
        node == wanted.node if wanted.node else true(),
        *conditions(wanted._replace(namespace=None, pod=None, node=None)),
    ]
    decision = select(node, *_POD).where(a.id == e.decision, *of_decision).limit(1).lateral()
    repeated = exists().where(
        earlier.decision == e.decision, earlier.pod_uid == e.pod_uid, earlier.ordinal < e.ordinal
    )
    about = (cast(e.decision, Text), e.time, e.namespace, e.pod, e.pod_uid)
    query = select(e.ordinal, *about, decision)
    return query.join_from(evictions, decision, e.ordinal.between(first, last)).where(~repeated)


def _waited(wanted: DecisionFilter, first: int, last: int) -> Query:
    return waits.matching(wanted).where(wait_changes.c.ordinal.between(first, last))


async def read_published(database: Database) -> int:
    [row] = await database.rows(select(feed_progress))
    return int(row.published)


async def mark_published(database: Database, ordinal: int) -> None:
    """Never moves back: a replaced recorder may call late, with an ordinal that has expired."""
    behind = feed_progress.c.published < ordinal
    async with database.transaction() as connection:
        await connection.execute(update(feed_progress).where(behind).values(published=ordinal))


def decision_event(
    decision: str, time: datetime, outcome: str, pod: str, data: object
) -> CloudEvent:
    time = time.astimezone(UTC)
    return CloudEvent(id=f"{decision}.{outcome}", type=outcome, subject=pod, time=time, data=data)


def bind_event(
    decision: str, time: datetime, result: BindState, message: str, pod: PodRef, node: str
) -> CloudEvent:
    kind, time = _BIND_TYPES[result], time.astimezone(UTC)
    data = BindResult(decision, time, result, pod, node, message)
    return CloudEvent(id=f"{decision}.{kind}", type=kind, subject=str(pod), time=time, data=data)


def _read_decision(row: Row[*tuple[Any, ...]]) -> CloudEvent:
    pod = f"{row.namespace}/{row.pod}"
    return decision_event(row.id, row.time, row.outcome, pod, msgspec.Raw(unpack(row)))


def _read_bind(row: Row[*tuple[Any, ...]]) -> CloudEvent:
    _, decision, time, result, message, namespace, name, uid, node = row
    return bind_event(decision, time, result, message, PodRef(namespace, name, uid), node)


def _read_preemption(row: Row[*tuple[Any, ...]]) -> CloudEvent:
    _, decision, time, namespace, name, uid, node, *preemptor = row
    victim, time = PodRef(namespace, name, uid), time.astimezone(UTC)
    return CloudEvent(
        id=f"{decision}.{_PREEMPTED}.{uid}",
        type=_PREEMPTED,
        subject=str(victim),
        time=time,
        data=Preemption(decision, time, victim, node or "", PodRef(*preemptor)),
    )


def _read_wait(row: Row[*tuple[Any, ...]]) -> CloudEvent:
    change = waits.unpack(row)
    return decision_event(change.id, change.time, change.event_type, str(change.pod), change)


class RecentEvents:
    """The events of the last few commits, in memory, so that publishing need not read them back.

    It covers only decisions and their bind results. The events of any other commit are read from
    Postgres.
    """

    def __init__(self) -> None:
        self._by_ordinal_before: dict[int, EventPage] = {}
        self._awaiting_result: dict[str, tuple[PodRef, str]] = {}

    def note(self, rows: Rows, ordinal_before: int) -> None:
        """Call this only after the rows are committed."""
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
            self._by_ordinal_before[ordinal_before] = EventPage(events, rows.last_ordinal)
        if len(self._by_ordinal_before) > _COMMITS_MAX:
            del self._by_ordinal_before[min(self._by_ordinal_before)]

    def take_after(self, ordinal: int) -> EventPage | None:
        return self._by_ordinal_before.pop(ordinal, None)
