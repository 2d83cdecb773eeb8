"""Puts the rows of one commit into their tables, within its transaction."""

import asyncio
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from sqlalchemy import Table, delete, text
from sqlalchemy.ext.asyncio import AsyncConnection

from berth.events.batch import Batch
from berth.store import blocks, schema, stints
from berth.store.rows import Rows
from berth.store.schema import OPEN

_TAKE_BLOCKS = (
    delete(schema.blocks)
    .where(schema.blocks.c.era == OPEN)
    .returning(schema.blocks.c.log, *blocks.CONTENTS)
)
_TAKE_STINTS = (
    delete(schema.pod_stints)
    .where(schema.pod_stints.c.era == OPEN)
    # As one string: the driver is slow to write a long list.
    .where(text("uid = ANY (ARRAY(SELECT json_array_elements_text(:uids)))"))
    .returning(*stints.STORED)
)
_END_NODE_VERSIONS = text("""
UPDATE node_versions SET valid_to = greatest(valid_from, ends.time), era = :era
FROM unnest(CAST(:names AS text[]), CAST(:times AS timestamptz[])) AS ends (key, time)
WHERE era = 0 AND name = ends.key AND name = ANY (CAST(:names AS text[]))
""")
_KEEP_SHAPES = text("""
WITH renewed AS (
    UPDATE shapes SET era = :era WHERE hash = ANY (CAST(:hashes AS uuid[])) AND era < :era
)
INSERT INTO shapes SELECT CAST(key AS uuid), :era, value FROM jsonb_each(CAST(:new AS jsonb))
ON CONFLICT DO NOTHING
""")
_REJECT = text("""
INSERT INTO binds (ordinal, decision, time, result, message, era)
SELECT seen.ordinal, seen.decision, seen.time, 'rejected', seen.message, :era
FROM unnest(
    CAST(:decisions AS uuid[]), CAST(:uids AS text[]),
    CAST(:ordinals AS bigint[]), CAST(:times AS timestamptz[]), CAST(:messages AS text[])
) AS seen (decision, uid, ordinal, time, message), LATERAL (
    SELECT FROM attempts a
    WHERE a.id = seen.decision AND a.pod_uid = seen.uid AND a.outcome = 'scheduled'
        AND NOT EXISTS (SELECT FROM binds WHERE decision = seen.decision AND result = 'rejected')
    LIMIT 1
) AS placed
""")


async def write_rows(connection: AsyncConnection, rows: Rows, era: int) -> None:
    """All but the batches."""
    for table, appended in (
        (schema.attempts, rows.attempts),
        (schema.binds, rows.binds),
        (schema.evictions, rows.evictions),
    ):
        await copy(connection, table, [(*row, era) for row in appended])
    if ends := rows.nodes.first_changes:
        values = {"era": era, "names": list(ends), "times": list(ends.values())}
        await connection.execute(_END_NODE_VERSIONS, values)
        await copy(connection, schema.node_versions, list(rows.nodes.rows(rows.log, era)))
    ended_shapes = await _write_pods(connection, rows, era)
    await _keep_shapes(connection, rows, ended_shapes, era)
    if rows.rejections:
        columns = zip(*((*key, *rest) for key, rest in rows.rejections.items()), strict=True)
        names = ("decisions", "uids", "ordinals", "times", "messages")
        await connection.execute(
            _REJECT, {"era": era, **dict(zip(names, map(list, columns), strict=True))}
        )


async def seal_blocks(
    connection: AsyncConnection, era: int, log: int, batches: Sequence[Batch] = ()
) -> None:
    """Joins the open blocks, and these batches that follow them, into blocks of the era."""
    by_log: dict[int, list[Batch]] = {}
    for row in sorted(await connection.execute(_TAKE_BLOCKS), key=lambda row: row[:2]):
        by_log.setdefault(row.log, []).extend(blocks.unpack(row))
    by_log.setdefault(log, []).extend(batches)
    sealed = (row for number, run in by_log.items() for row in blocks.pack(number, run, era))
    # A large checkpoint takes a second to compress, and the lease must be renewed meanwhile.
    await copy(connection, schema.blocks, await asyncio.to_thread(lambda: list(sealed)))


async def copy(connection: AsyncConnection, table: Table, rows: list[tuple[Any, ...]]) -> None:
    if not rows:
        return
    driver = (await connection.get_raw_connection()).driver_connection
    assert driver is not None
    statement = f"COPY {table.name} ({', '.join(table.c.keys())}) FROM STDIN"
    async with driver.cursor() as cursor:
        # As text, the bodies would go in hexadecimal.
        binary = table is schema.blocks
        async with cursor.copy(statement + (" (FORMAT binary)" if binary else "")) as stream:
            if binary:
                stream.set_types(blocks.COLUMN_TYPES)
            for row in rows:
                await stream.write_row(row)


async def _write_pods(connection: AsyncConnection, rows: Rows, era: int) -> set[str]:
    """Returns the shapes of the stints that ended."""
    if not rows.pods.by_uid:
        return set()
    uids = msgspec.json.encode(list(rows.pods.by_uid)).decode()
    taken = map(stints.Stint.read, await connection.execute(_TAKE_STINTS, {"uids": uids}))
    written = list(rows.pods.applied_to({stint.uid: stint for stint in taken}))
    await copy(connection, schema.pod_stints, [stint.row(era) for stint in written])
    return {stint.shape for stint in written if stint.valid_to}


async def _keep_shapes(
    connection: AsyncConnection, rows: Rows, others: Iterable[str], era: int
) -> None:
    new = {key: msgspec.Raw(value) for value, key in rows.shapes.hashes.items()}
    if hashes := list({*new, *others}):
        values = {"era": era, "hashes": hashes, "new": msgspec.json.encode(new).decode()}
        await connection.execute(_KEEP_SHAPES, values)
