"""Committed decisions, bind results and evictions as CloudEvents, in the order of storing."""

from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import (
    Row,
    Text,
    and_,
    cast,
    exists,
    func,
    literal,
    null,
    select,
    true,
    union_all,
    update,
)

from berth.client.types import BindResult, Preemption
from berth.model.decision import Decision, PodRef
from berth.past.source import DecisionFilter
from berth.store.database import Database
from berth.store.history import DOCUMENT, Query, conditions
from berth.store.schema import attempts, binds, evictions, feed_progress, progress

_ORDINALS_PER_READ = 500
_BIND_TYPES = {"bound": "bound", "failed": "bind-failed"}
_PREEMPTED = "preempted"
_ABOUT = (cast(attempts.c.id, Text), *attempts.c["namespace", "pod", "pod_uid", "node"])


class CloudEvent(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    specversion: str = "1.0"
    id: str
    """The decision's id, the type and any victim's UID: the same however often it is sent."""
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


class Stretch(NamedTuple):
    events: list[tuple[int, CloudEvent]]
    """Each with its ordinal."""
    through: int
    """The last ordinal looked at."""


async def last_ordinal(database: Database) -> int:
    [row] = await database.rows(select(progress.c.ordinal))
    return int(row.ordinal)


async def ordinal_before(database: Database, time: datetime) -> int:
    """Every decision made at or after `time` has a greater ordinal."""
    # Adding 0 keeps Postgres on the index of times, rather than walking the table from its start.
    first = select(func.min(attempts.c.ordinal + 0)).where(attempts.c.time >= time)
    query = select(func.coalesce(first.scalar_subquery() - 1, progress.c.ordinal))
    [(ordinal,)] = await database.rows(query)
    return int(ordinal)


async def read_events(database: Database, wanted: DecisionFilter, after: int, last: int) -> Stretch:
    """The next stretch of events up to `last`."""
    through = min(last, after + _ORDINALS_PER_READ)
    parts = (part(wanted, after + 1, through) for part in (_decided, _bound, _preempted))
    rows = await database.rows(union_all(*parts).order_by("ordinal"))
    return Stretch([(row[0], _event(row)) for row in rows], through)


def _decided(wanted: DecisionFilter, first: int, last: int) -> Query:
    a = attempts.c
    return select(a.ordinal, a.time, a.outcome, DOCUMENT, null(), *_ABOUT).where(
        a.ordinal.between(first, last), *conditions(wanted)
    )


def _bound(wanted: DecisionFilter, first: int, last: int) -> Query:
    """A bind result is wanted if its decision is."""
    a, b = attempts.c, binds.c
    # The limit makes Postgres look each decision up, whatever it guesses about the filter.
    decision = select(*_ABOUT).where(a.id == b.decision, *conditions(wanted)).limit(1).lateral()
    return select(b.ordinal, b.time, b.result, null(), b.message, decision).join_from(
        binds, decision, b.ordinal.between(first, last)
    )


def _preempted(wanted: DecisionFilter, first: int, last: int) -> Query:
    """An eviction is about both the victim and the preemptor, and about the victim's node."""
    a, e, earlier = attempts.c, evictions.c, evictions.alias().c
    names = DecisionFilter(wanted.namespace, wanted.pod)
    node = a.document["nominated"].as_string()
    of_decision = [
        and_(true(), *conditions(names)) | and_(true(), *conditions(names, evictions)),
        node == wanted.node if wanted.node else true(),
        *conditions(wanted._replace(namespace=None, pod=None, node=None)),
    ]
    decision = select(DOCUMENT).where(a.id == e.decision, *of_decision).limit(1).lateral()
    repeated = exists().where(
        earlier.decision == e.decision, earlier.pod_uid == e.pod_uid, earlier.ordinal < e.ordinal
    )
    about = (cast(e.decision, Text), e.namespace, e.pod, e.pod_uid, null())
    query = select(e.ordinal, e.time, literal(_PREEMPTED), decision, null(), *about)
    return query.join_from(evictions, decision, e.ordinal.between(first, last)).where(~repeated)


async def read_published(database: Database) -> int:
    [row] = await database.rows(select(feed_progress))
    return int(row.published)


async def mark_published(database: Database, ordinal: int) -> None:
    async with database.transaction() as connection:
        await connection.execute(update(feed_progress).values(published=ordinal))


def _event(row: Row[*tuple[Any, ...]]) -> CloudEvent:
    _, time, result, document, message, decision, namespace, pod, uid, node = row
    time = time.astimezone(UTC)
    kind = _BIND_TYPES.get(result, result)
    event_id, about = f"{decision}.{kind}", PodRef(namespace, pod, uid)
    data: object
    if result in _BIND_TYPES:
        data = BindResult(decision, time, result, about, node, message)
    elif result == _PREEMPTED:
        made = msgspec.json.decode(document, type=Decision)
        event_id += f".{uid}"
        data = Preemption(decision, time, about, made.nominated or "", made.pod)
    else:
        data = msgspec.Raw(document)
    return CloudEvent(id=event_id, type=kind, subject=str(about), time=time, data=data)
