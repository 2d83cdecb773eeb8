"""Ends eras, and drops those that have expired. Each is one transaction, so a kill is safe."""

from datetime import datetime, timedelta
from typing import NamedTuple

from sqlalchemy import delete, insert, select, text, tuple_, update
from sqlalchemy.ext.asyncio import AsyncConnection

from berth.past.condensing import Condensed
from berth.past.source import Place
from berth.store import blocks, schema
from berth.store.database import Database
from berth.store.recording import LIMIT_IDLING
from berth.store.schema import BASE, PARTITIONED, eras, gaps, horizon, progress
from berth.store.writing import copy, seal_blocks

# Every query is planned over every partition, so there are few.
_ERAS_KEPT = 8
_ERA_WHEN_KEPT_FOREVER = timedelta(days=90)

_LOCK_PROGRESS = text(f"SELECT *, {LIMIT_IDLING} FROM progress FOR UPDATE")
# New readers queue behind a lock that is awaited, so it is soon given up. That is also sooner than
# Postgres looks for a deadlock, which it might settle against the reader.
_BE_IMPATIENT = text("SET LOCAL statement_timeout = '500ms'")
_BE_PATIENT = text("SET LOCAL statement_timeout = DEFAULT")
_FORGET_SHAPES = text("""
DELETE FROM shapes WHERE era <= :era
    AND NOT EXISTS (SELECT FROM pod_stints p WHERE p.era = 0 AND p.shape = hash)
""")


class Era(NamedTuple):
    """One that has ended."""

    number: int
    ended: datetime
    last: Place


def era_length(retention: timedelta | None) -> timedelta:
    return retention / _ERAS_KEPT if retention else _ERA_WHEN_KEPT_FOREVER


async def end_era(database: Database, if_begun_by: datetime) -> bool:
    """Later commits go to new partitions. No reader waits for this."""
    if not await database.rows(select(progress).where(progress.c.era_began <= if_begun_by)):
        return False
    async with database.transaction() as connection:
        now = (await connection.execute(_LOCK_PROGRESS)).one()
        if now.era_began is None or now.era_began > if_begun_by:
            return False
        await seal_blocks(connection, now.era, now.log)
        await _lock(connection, "SHARE UPDATE EXCLUSIVE")
        for table in PARTITIONED:
            await _add_partition(connection, table.name, now.era + 1)
        await connection.execute(insert(eras).values((now.era, now.time, now.log, now.sequence)))
        await connection.execute(
            update(progress).values(era=now.era + 1, era_began=None, loose_bytes=0)
        )
    return True


async def newest_expired(database: Database, before: datetime) -> Era | None:
    query = select(eras).where(eras.c.ended <= before).order_by(eras.c.number.desc()).limit(1)
    rows = await database.rows(query)
    return (
        Era(rows[0].number, rows[0].ended, Place(rows[0].log, rows[0].sequence)) if rows else None
    )


async def drop_through(database: Database, era: Era, base: Condensed) -> None:
    """Replaces that era and all before it with `base`. Unavailable while a long query runs."""
    packed = list(blocks.pack(era.last.log, base.batches, BASE))
    async with database.transaction() as connection:
        await connection.execute(_LOCK_PROGRESS)
        expired = delete(eras).where(eras.c.number <= era.number).returning(eras.c.number)
        numbers = (await connection.execute(expired)).scalars().all()
        if era.number not in numbers:
            return  # Another recorder was first.
        await connection.execute(delete(schema.blocks).where(schema.blocks.c.era == BASE))
        await copy(connection, schema.blocks, packed)
        await connection.execute(
            delete(gaps).where(tuple_(gaps.c.log, gaps.c.sequence) <= tuple(base.gaps_through))
        )
        await connection.execute(
            update(horizon).values((era.ended, era.last.log, base.whole_after))
        )
        await connection.execute(_FORGET_SHAPES, {"era": era.number})
        # Last, so that readers wait only for the drop itself.
        await _lock(connection, "ACCESS EXCLUSIVE")
        partitions = (f"{table.name}_{number}" for table in PARTITIONED for number in numbers)
        await connection.execute(text(f"DROP TABLE {', '.join(partitions)}"))


async def _lock(connection: AsyncConnection, mode: str) -> None:
    tables = ", ".join(f"ONLY {table.name}" for table in PARTITIONED)
    await connection.execute(_BE_IMPATIENT)
    await connection.execute(text(f"LOCK TABLE {tables} IN {mode} MODE"))
    await connection.execute(_BE_PATIENT)


async def _add_partition(connection: AsyncConnection, table: str, era: int) -> None:
    """In two steps, because CREATE TABLE ... PARTITION OF would lock readers out."""
    for statement in (
        f"CREATE TABLE {table}_{era} (LIKE {table} INCLUDING COMPRESSION)",
        f"ALTER TABLE {table} ATTACH PARTITION {table}_{era} FOR VALUES IN ({era})",
    ):
        await connection.execute(text(statement))
