"""What the history does about a stretch of the log that it never saw."""

from datetime import datetime

from sqlalchemy import insert, text, update
from sqlalchemy.ext.asyncio import AsyncConnection

from berth.store.rows import Gap, Rows
from berth.store.schema import gaps

# The witness is the pod's first version that is on a node or follows the gap: a later one could
# be the work of a later decision. A pod that vanished in the gap has none, and stays pending.
_SETTLE = text("""
INSERT INTO binds (ordinal, decision, time, result, message, era)
SELECT :last_ordinal + row_number() OVER (ORDER BY a.ordinal), a.id, witness.valid_from,
    CASE WHEN witness.node = a.node THEN 'bound' ELSE 'failed' END,
    'The result was lost in a gap of the history; the pod was next seen on '
        || coalesce(witness.node, 'no node'), :era
FROM attempts a, LATERAL (
    SELECT node, valid_from FROM pod_versions p
    WHERE p.name = a.pod AND p.uid = a.pod_uid
        AND (p.node IS NOT NULL OR (p.log, p.sequence) >= (:log, :sequence))
    ORDER BY p.log, p.sequence, p.step LIMIT 1
) witness
WHERE a.outcome = 'scheduled' AND (a.log, a.sequence) < (:log, :sequence)
    AND a.id <> ALL (CAST(:still_binding AS uuid[]))
    AND NOT EXISTS (SELECT FROM binds WHERE decision = a.id)
""")
_END_VERSIONS = text("""
WITH nodes AS (
    UPDATE node_versions SET valid_to = greatest(valid_from, :ended), era = :era WHERE era = 0
), renewed AS (
    UPDATE shapes SET era = :era WHERE hash IN (SELECT shape FROM pod_stints WHERE era = 0)
)
UPDATE pod_stints SET valid_to = greatest(times[cardinality(times)], :ended), era = :era,
    held = held * tstzrange(NULL, greatest(times[cardinality(times)], :ended))
WHERE era = 0
""")


async def mark_gap(
    connection: AsyncConnection, gap: Gap, log: int, began: datetime | None, era: int
) -> None:
    """Every version ends with the gap. What still exists is listed again, and begins a new one."""
    await connection.execute(
        insert(gaps).values(**gap._asdict(), began=began, log=log, settled=False)
    )
    await connection.execute(_END_VERSIONS, {"ended": gap.ended, "era": era})


async def settle_binds(connection: AsyncConnection, rows: Rows, era: int) -> int:
    """Infers the bind results that gaps swallowed, and returns how many ordinals that took."""
    claim = update(gaps).where(~gaps.c.settled).values(settled=True)
    unsettled = (await connection.execute(claim.returning(gaps.c.log, gaps.c.sequence))).all()
    if not unsettled:
        return 0
    values = {"last_ordinal": rows.last_ordinal, "still_binding": rows.still_binding, "era": era}
    return (await connection.execute(_SETTLE, max(unsettled)._asdict() | values)).rowcount
