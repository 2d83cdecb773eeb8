"""Committed decisions and bind results as CloudEvents, in the order in which they were stored."""

from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Row, Text, cast, func, null, select, union_all, update

from berth.past.source import DecisionFilter
from berth.store.database import Database
from berth.store.history import DOCUMENT, conditions
from berth.store.schema import attempts, binds, feed_progress, progress

_ORDINALS_PER_READ = 500
_BIND_TYPES = {"bound": "bound", "failed": "bind-failed"}


class CloudEvent(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    specversion: str = "1.0"
    id: str
    """The decision's id, a dot and the type: the same however often the event is sent."""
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
    """The next stretch of events up to `last`. A bind result is wanted if its decision is."""
    through = min(last, after + _ORDINALS_PER_READ)
    a, b = attempts.c, binds.c
    about = (cast(a.id, Text), a.namespace, a.pod, a.pod_uid, a.node)
    decided = select(a.ordinal, a.time, a.outcome, DOCUMENT, null(), *about).where(
        a.ordinal.between(after + 1, through), *conditions(wanted)
    )
    # The limit makes Postgres look each decision up, whatever it guesses about the filter.
    decision = select(*about).where(a.id == b.decision, *conditions(wanted)).limit(1).lateral()
    bound = select(b.ordinal, b.time, b.result, null(), b.message, decision).join_from(
        binds, decision, b.ordinal.between(after + 1, through)
    )
    rows = await database.rows(union_all(decided, bound).order_by("ordinal"))
    return Stretch([(row[0], _event(row)) for row in rows], through)


async def read_published(database: Database) -> int:
    [row] = await database.rows(select(feed_progress))
    return int(row.published)


async def mark_published(database: Database, ordinal: int) -> None:
    async with database.transaction() as connection:
        await connection.execute(update(feed_progress).values(published=ordinal))


def _event(row: Row[*tuple[Any, ...]]) -> CloudEvent:
    _, time, result, document, message, decision, namespace, pod, uid, node = row
    time = time.astimezone(UTC)
    data: object
    if document is not None:
        kind, data = result, msgspec.Raw(document)
    else:
        kind = _BIND_TYPES[result]
        data = {
            "decision": decision,
            "time": time,
            "bind": result,
            "pod": {"namespace": namespace, "name": pod, "uid": uid},
            "node": node,
            "message": message,
        }
    return CloudEvent(
        id=f"{decision}.{kind}", type=kind, subject=f"{namespace}/{pod}", time=time, data=data
    )
