"""Commits rows together with the position in the log that they reach."""

from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import ARRAY, Table, Text, any_, bindparam, func, insert, select, text, update
from sqlalchemy.ext.asyncio import AsyncConnection

from berth.errors import UnavailableError
from berth.store import schema
from berth.store.database import Database
from berth.store.gaps import mark_gap, settle_binds
from berth.store.rows import Rows

_VERSION_TABLES = {"Node": schema.node_versions, "Pod": schema.pod_versions}
# Otherwise a recorder frozen in mid-commit would hold the lock against its successor.
_LIMIT_IDLING = text("SET LOCAL idle_in_transaction_session_timeout = '30s'")


class Progress(NamedTuple):
    """The row of the table `progress`."""

    log: int
    """0 while the history is empty."""
    sequence: int
    resume: int
    time: datetime | None
    ordinal: int


class Overtaken(UnavailableError):
    def __init__(self, database: Database) -> None:
        super().__init__(f"{database.where} was changed by another recorder, or restored")


async def read_progress(database: Database) -> Progress:
    [row] = await database.rows(select(schema.progress))
    return Progress(*row)


async def log_number(database: Database, log_id: str) -> int | None:
    """Logs are numbered from 1, as their first rows are stored."""
    rows = await database.rows(select(schema.logs.c.number).where(schema.logs.c.id == log_id))
    return rows[0].number if rows else None


async def commit(
    database: Database, log_id: str, rows: Rows, before: Progress, after: Progress
) -> Progress:
    """All or nothing, and only if the history still stands at `before`: nothing lands twice."""
    progress = schema.progress.c
    advance = update(schema.progress).where(
        progress.log == before.log, progress.sequence == before.sequence
    )
    async with database.transaction() as connection:
        await connection.execute(_LIMIT_IDLING)
        if (await connection.execute(advance, after._asdict())).rowcount != 1:
            raise Overtaken(database)
        if after.log != before.log:
            await connection.execute(insert(schema.logs).values(number=after.log, id=log_id))
        if rows.gap:
            await mark_gap(connection, rows.gap, rows.log, before.time)
        await _write(connection, rows)
        if rows.pods_listed and (settled := await settle_binds(connection, rows)):
            after = after._replace(ordinal=after.ordinal + settled)
            await connection.execute(update(schema.progress).values(ordinal=after.ordinal))
    return after


async def _write(connection: AsyncConnection, rows: Rows) -> None:
    await _copy(connection, schema.batches, rows.batches)
    await _copy(connection, schema.attempts, rows.attempts)
    await _copy(connection, schema.binds, rows.binds)
    await _copy(connection, schema.evictions, rows.evictions)
    for kind, versions in rows.versions.items():
        if versions.first_changes:
            await _end_versions(connection, _VERSION_TABLES[kind], versions.first_changes)
            await _copy(connection, _VERSION_TABLES[kind], list(versions.rows(rows.log)))


async def _end_versions(
    connection: AsyncConnection, table: Table, times: dict[str, datetime]
) -> None:
    keys = bindparam("keys", list(times), ARRAY(Text))
    ends = (
        func.unnest(keys, bindparam("times", list(times.values()), ARRAY(schema.TIME)))
        .table_valued("key", "time")
        .render_derived("ends")
    )
    key = table.c[table.info["key"]]
    await connection.execute(
        update(table)
        # The last condition adds nothing, but keeps Postgres from scanning every open version.
        .where(table.c.valid_to.is_(None), key == ends.c.key, key == any_(keys))
        .values(valid_to=func.greatest(table.c.valid_from, ends.c.time))
    )


async def _copy(connection: AsyncConnection, table: Table, rows: list[tuple[Any, ...]]) -> None:
    if not rows:
        return
    driver = (await connection.get_raw_connection()).driver_connection
    assert driver is not None
    statement = f"COPY {table.name} ({', '.join(table.c.keys())}) FROM STDIN"
    async with driver.cursor() as cursor, cursor.copy(statement) as copy:
        for row in rows:
            await copy.write_row(row)
