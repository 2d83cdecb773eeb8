"""Starts new partitions and drops expired ones. Each step is one transaction, so a kill is safe."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from itertools import takewhile
from typing import Any, NamedTuple, Self

from sqlalchemy import delete, func, insert, select, text, tuple_, update
from sqlalchemy.ext.asyncio import AsyncConnection

from berth.history.compaction import Compacted
from berth.history.records import BatchId
from berth.store import blocks, schema
from berth.store.database import Database
from berth.store.recording import LIMIT_IDLING
from berth.store.schema import BASE, EXPIRING_BY_ROW, PARTITIONED, eras, gaps, horizon, progress
from berth.store.writing import copy, seal_blocks

# Every query is planned over every partition, so there are few.
_PARTITIONS_KEPT = 8
_LENGTH_WHEN_KEPT_FOREVER = timedelta(days=90)

_LOCK_PROGRESS = text(f"SELECT {LIMIT_IDLING} FROM progress FOR UPDATE")
# New readers queue behind a lock that is awaited, so it is soon given up. That is also sooner than
# Postgres looks for a deadlock, which it might settle against the reader.
_SHORT_TIMEOUT = text("SET LOCAL statement_timeout = '500ms'")
_DEFAULT_TIMEOUT = text("SET LOCAL statement_timeout = DEFAULT")
_FORGET_SHAPES = text("""
DELETE FROM shapes WHERE era <= :era
    AND NOT EXISTS (SELECT FROM pod_stints p WHERE p.era = 0 AND p.shape = hash)
""")
_KEEP_STANDING = text("""
WITH waiting AS (
    SELECT name, uid FROM pod_stints WHERE era = 0 AND node IS NULL
), left_since AS (
    DELETE FROM standing WHERE NOT EXISTS (SELECT FROM waiting WHERE uid = pod_uid)
)
INSERT INTO standing SELECT latest.* FROM waiting, LATERAL (
    SELECT pod_uid, id, time, outcome, node, message, document FROM attempts
    WHERE pod = name AND pod_uid = uid AND era <= :era ORDER BY ordinal + 0 DESC LIMIT 1
) latest
ON CONFLICT (pod_uid) DO UPDATE SET (id, time, outcome, node, message, document) = (
    excluded.id, excluded.time, excluded.outcome, excluded.node, excluded.message, excluded.document
)
""")
_MISSING_PARTITIONS = text("""
SELECT parent, number
FROM unnest(CAST(:parents AS text[])) AS parent,
    (SELECT number FROM eras UNION SELECT era FROM progress) AS numbers
WHERE NOT EXISTS (
    SELECT FROM pg_inherits JOIN pg_class ON oid = inhrelid
    WHERE inhparent = to_regclass(parent) AND relname = parent || '_' || number
)
""")
_KEEP_OPEN_WAITS = text("""
UPDATE wait_changes SET era = (SELECT era FROM progress)
WHERE era <= :era AND ordinal IN (
    SELECT (SELECT max(w.ordinal + 0) FROM wait_changes w WHERE pod = name AND pod_uid = uid)
    FROM pod_stints WHERE era = 0 AND node IS NULL
)
""")


class Partition(NamedTuple):
    """One that is no longer written to: a row of the table `eras`."""

    number: int
    ended: datetime
    last: BatchId
    last_ordinal: int


class CompactedRows(NamedTuple):
    """The compacted log, as rows of `blocks`."""

    rows: list[tuple[Any, ...]]
    whole_after: int
    gaps_through: BatchId

    @classmethod
    def pack(cls, log: int, compacted: Compacted) -> Self:
        rows = list(blocks.pack(log, compacted.batches, BASE))
        return cls(rows, compacted.whole_after, compacted.gaps_through)


def partition_length(retention: timedelta | None) -> timedelta:
    return retention / _PARTITIONS_KEPT if retention else _LENGTH_WHEN_KEPT_FOREVER


async def rotate_partitions(database: Database, if_older_than: timedelta) -> bool:
    """Sends later commits to new partitions, if the current ones are old. No reader waits."""
    if_due = select(progress).where(progress.c.era_began <= func.now() - if_older_than)
    if not await database.rows(if_due):
        return False
    async with database.transaction() as connection:
        await connection.execute(_LOCK_PROGRESS)
        last = (await connection.execute(if_due)).first()
        if last is None:
            return False  # Another recorder was first.
        await seal_blocks(connection, last.era, last.log)
        await _lock(connection, (table.name for table in PARTITIONED), "SHARE UPDATE EXCLUSIVE")
        for table in PARTITIONED:
            await _add_partition(connection, table.name, last.era + 1)
        closed = (last.era, func.now(), last.time, last.ordinal, last.log, last.sequence)
        await connection.execute(insert(eras).values(closed))
        await connection.execute(
            update(progress).values(era=last.era + 1, era_began=None, loose_bytes=0)
        )
    return True


async def add_missing_partitions(connection: AsyncConnection) -> None:
    """An older recorder that still led after a migration rotated only the tables that it knew."""
    parents = {"parents": [table.name for table in PARTITIONED]}
    for table, era in (await connection.execute(_MISSING_PARTITIONS, parents)).all():
        await _add_partition(connection, table, era)


async def newest_expired(
    database: Database, retention: timedelta, now: datetime
) -> Partition | None:
    """It must be old by Postgres's clock and by those of NATS and `now`, as one may have jumped."""
    age = (func.now() - eras.c.closed).label("age")
    rows = await database.rows(select(eras, age).order_by(eras.c.number))
    # A partition that was closed in the future must not hold up the rest for ever.
    old = takewhile(lambda row: not timedelta() <= row.age < retention, rows)
    expired = [row for row in old if min(row.age, now - row.ended) >= retention]
    if not expired:
        return None
    row = expired[-1]
    return Partition(row.number, row.ended, BatchId(row.log, row.sequence), row.ordinal)


async def drop_through(database: Database, partition: Partition, base: CompactedRows) -> None:
    """Replaces that partition and older ones with `base`. Fails while a long query runs."""
    async with database.transaction() as connection:
        await connection.execute(_LOCK_PROGRESS)
        expired = delete(eras).where(eras.c.number <= partition.number).returning(eras.c.number)
        numbers = (await connection.execute(expired)).scalars().all()
        if not numbers:
            return  # Another recorder was first.
        await connection.execute(delete(schema.blocks).where(schema.blocks.c.era == BASE))
        await copy(connection, schema.blocks, base.rows)
        await connection.execute(
            delete(gaps).where(tuple_(gaps.c.log, gaps.c.sequence) <= tuple(base.gaps_through))
        )
        moved = (partition.ended, partition.last_ordinal, partition.last.log, base.whole_after)
        await connection.execute(update(horizon).values(moved))
        for table in EXPIRING_BY_ROW:
            await connection.execute(delete(table).where(table.c.era <= partition.number))
        await connection.execute(_FORGET_SHAPES, {"era": partition.number})
        await connection.execute(_KEEP_STANDING, {"era": partition.number})
        await connection.execute(_KEEP_OPEN_WAITS, {"era": partition.number})
        # Last, so that readers wait only for the drop itself. A vacuum locks only a partition.
        parents = [table.name for table in PARTITIONED]
        partitions = [f"{parent}_{number}" for parent in parents for number in numbers]
        await _lock(connection, parents + partitions, "ACCESS EXCLUSIVE")
        await connection.execute(text(f"DROP TABLE {', '.join(partitions)}"))


async def _lock(connection: AsyncConnection, tables: Iterable[str], mode: str) -> None:
    listed = ", ".join(f"ONLY {table}" for table in tables)
    await connection.execute(_SHORT_TIMEOUT)
    await connection.execute(text(f"LOCK TABLE {listed} IN {mode} MODE"))
    await connection.execute(_DEFAULT_TIMEOUT)


async def _add_partition(connection: AsyncConnection, table: str, era: int) -> None:
    """In two steps, because CREATE TABLE ... PARTITION OF would lock readers out."""
    for statement in (
        f"CREATE TABLE {table}_{era} (LIKE {table} INCLUDING COMPRESSION INCLUDING CONSTRAINTS)",
        f"ALTER TABLE {table} ATTACH PARTITION {table}_{era} FOR VALUES IN ({era})",
    ):
        await connection.execute(text(statement))
