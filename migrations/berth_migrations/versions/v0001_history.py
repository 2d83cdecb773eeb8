"""The log's blocks, node and pod versions, decisions, bind results and evictions."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import ARRAY, JSONB, TIMESTAMP, TSTZRANGE

revision = "0001"
down_revision = None

_TIME = TIMESTAMP(timezone=True)

_DECISIONS = """
CREATE VIEW decisions AS
SELECT id, time, namespace, pod, outcome, node,
    coalesce(
        (SELECT result FROM binds WHERE decision = a.id
            ORDER BY result = 'rejected' DESC, ordinal DESC LIMIT 1),
        CASE WHEN outcome = 'scheduled' THEN 'pending' END
    ) AS bind,
    (SELECT min(time) FROM binds WHERE decision = a.id AND result = 'bound') AS bound_at,
    s.value ->> 'profile' AS profile, evaluated, feasible, message,
    (document -> 'reasons')::jsonb AS reasons,
    (SELECT coalesce(jsonb_agg(jsonb_build_object(
        'node', entry -> 0, 'total', entry -> 1, 'scores', (
            SELECT coalesce(jsonb_strip_nulls(jsonb_object_agg(plugin, entry -> n::int + 1)), '{}')
            FROM jsonb_array_elements_text(s.value -> 'plugins') WITH ORDINALITY AS p (plugin, n)
        )) ORDER BY rank), '[]')
        FROM jsonb_array_elements(ranking::jsonb) WITH ORDINALITY AS r (entry, rank)
    ) AS candidates,
    document ->> 'nominated' AS nominated,
    coalesce((document -> 'victims')::jsonb, '[]') AS victims,
    pod_uid, s.value ->> 'config_hash' AS config_hash,
    s.value ->> 'engine_version' AS engine_version
FROM attempts a LEFT JOIN shapes s ON s.hash = a.shape
"""
# `whole` is decompressed once a block. `body` itself would be, for each of its batches.
_BATCHES = """
CREATE VIEW batches AS
SELECT log, coalesce(sequence, first + n - 1) AS sequence, time, subject, checkpoint,
    substring(whole FROM start + 1 FOR stop - start) AS body
FROM blocks,
    LATERAL (SELECT CASE WHEN NOT checkpoint THEN body || '' END AS whole OFFSET 0) AS unpacked,
    unnest(sequences, times, subjects, 0 || ends[1 : cardinality(ends) - 1], ends)
        WITH ORDINALITY AS b (sequence, time, subject, start, stop, n)
"""
# jsonb holds neither NUL nor a lone surrogate. Berth writes no other surrogate as an escape.
_EVENTS = r"""
CREATE VIEW events AS
SELECT log, sequence, place - 1 AS index, time, subject, event ->> 'type' AS type, event
FROM batches, jsonb_array_elements(coalesce(
    regexp_replace(
        convert_from(body, 'UTF8'), '(?<!\\)((\\\\)*)\\u(0000|d[89a-f]..)', '\1\\ufffd', 'gi'
    ), '[{"type": "checkpoint.v1"}]'
)::jsonb) WITH ORDINALITY AS unfolded (event, place)
"""
# A pod as it was after the first `step` changes of a stint. Each is worked out only if it is used.
_LATEST = """jsonb_path_query_array(
    changes::jsonb, '$[0 to $n - 1].{}', jsonb_build_object('n', step)) ->> -1"""
_PHASE = f"coalesce({_LATEST.format('phase')}, 'Pending')"
_OBJECT = """(SELECT value FROM shapes WHERE hash = shape)
    || jsonb_strip_nulls(
        jsonb_build_object('namespace', namespace, 'name', name, 'uid', uid, 'requests', requests))
    || (SELECT coalesce(jsonb_object_agg(key, value ORDER BY n), '{}')
        FROM json_array_elements(changes) WITH ORDINALITY AS c (change, n), json_each(change)
        WHERE n <= step)"""
_POD_VERSIONS = f"""
CREATE VIEW pod_versions AS
SELECT namespace, name, uid, {_LATEST.format("node")} AS node, {_PHASE} AS phase, workload,
    times[step] AS valid_from, coalesce(times[step + 1], valid_to) AS valid_to,
    log, sequence, step, {_OBJECT} AS object
FROM pod_stints, generate_subscripts(times, 1) AS step
"""
_PODS = f"""
CREATE VIEW pods AS
SELECT namespace, name, uid, node, {_PHASE} AS phase, workload, times[step] AS valid_from,
    {_OBJECT} AS object
FROM (SELECT *, cardinality(times) AS step FROM pod_stints WHERE era = 0) AS latest
"""
# lz4 packs a block several times faster than the default does.
_PREFER_LZ4 = """
DO $$ BEGIN
    IF EXISTS (
        SELECT FROM pg_settings WHERE name = 'default_toast_compression' AND 'lz4' = ANY (enumvals)
    ) THEN
        EXECUTE 'ALTER TABLE blocks ALTER body SET COMPRESSION lz4,
            ALTER sequences SET COMPRESSION lz4, ALTER times SET COMPRESSION lz4,
            ALTER subjects SET COMPRESSION lz4';
    END IF;
END $$
"""


def upgrade() -> None:
    _create_bookkeeping()
    _create_log_tables()
    _create_decision_tables()
    _create_version_tables()
    op.execute(_PREFER_LZ4)
    _create_partitions()
    for view in (_DECISIONS, _BATCHES, _EVENTS, _POD_VERSIONS, _PODS):
        op.execute(view)


def _required(**types: Any) -> list[sa.Column[Any]]:
    return [
        sa.Column(name, kind, nullable=False, autoincrement=False) for name, kind in types.items()
    ]


def _optional(**types: Any) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name, kind in types.items()]


def _position() -> list[sa.Column[Any]]:
    return _required(log=sa.Integer, sequence=sa.BigInteger)


def _create_partitioned(name: str, *items: Any, key: tuple[str, ...] = ()) -> None:
    era = [*_required(era=sa.Integer), *([sa.PrimaryKeyConstraint(*key, "era")] if key else [])]
    op.create_table(name, *items, *era, postgresql_partition_by="LIST (era)")


def _create_partitions() -> None:
    for table in ("blocks", "attempts", "binds", "evictions", "node_versions", "pod_stints"):
        op.execute(f"CREATE TABLE {table}_1 PARTITION OF {table} FOR VALUES IN (1)")
    for table in ("blocks", "node_versions", "pod_stints"):
        op.execute(f"CREATE TABLE {table}_open PARTITION OF {table} FOR VALUES IN (0)")
    op.execute("CREATE TABLE blocks_base PARTITION OF blocks FOR VALUES IN (-1)")
    op.create_index("pod_stints_open_uid", "pod_stints_open", ["uid"], unique=True)


def _create_bookkeeping() -> None:
    op.create_table(
        "logs", *_required(number=sa.Integer, id=sa.Text), sa.PrimaryKeyConstraint("number")
    )
    op.create_table(
        "progress",
        *_position(),
        *_required(resume=sa.BigInteger),
        *_optional(time=_TIME),
        *_required(ordinal=sa.BigInteger, era=sa.Integer),
        *_optional(era_began=_TIME),
        *_required(loose_bytes=sa.BigInteger),
    )
    op.create_table("feed_progress", *_required(published=sa.BigInteger))
    op.create_table(
        "eras",
        *_required(number=sa.Integer, closed=_TIME, ended=_TIME, ordinal=sa.BigInteger),
        *_position(),
        sa.PrimaryKeyConstraint("number"),
    )
    op.create_table(
        "horizon", *_optional(time=_TIME), *_required(ordinal=sa.BigInteger), *_position()
    )
    op.create_table(
        "shapes",
        *_required(hash=sa.Uuid, era=sa.Integer, value=JSONB),
        sa.PrimaryKeyConstraint("hash"),
    )
    op.execute("INSERT INTO progress VALUES (0, 0, 1, NULL, 0, 1, NULL, 0)")
    op.execute("INSERT INTO feed_progress VALUES (0)")
    op.execute("INSERT INTO horizon VALUES (NULL, 0, 0, 0)")


def _create_log_tables() -> None:
    _create_partitioned(
        "blocks",
        *_required(log=sa.Integer, first=sa.BigInteger, last=sa.BigInteger, began=_TIME),
        *_required(checkpoint=sa.Boolean),
        *_optional(sequences=ARRAY(sa.BigInteger)),
        *_required(times=ARRAY(_TIME)),
        *_required(subjects=ARRAY(sa.Text), ends=ARRAY(sa.Integer), body=sa.LargeBinary),
        key=("log", "last"),
    )
    op.create_index("blocks_began", "blocks", ["began"])
    op.create_index("blocks_checkpoints", "blocks", ["log", "last"], postgresql_where="checkpoint")
    op.create_table(
        "gaps",
        *_optional(began=_TIME),
        *_required(ended=_TIME, reason=sa.Text),
        *_position(),
        *_required(settled=sa.Boolean),
        sa.PrimaryKeyConstraint("log", "sequence"),
    )


def _create_decision_tables() -> None:
    _create_partitioned(
        "attempts",
        *_required(ordinal=sa.BigInteger, id=sa.Uuid, time=_TIME, sequence=sa.BigInteger),
        *_required(log=sa.Integer, evaluated=sa.Integer, feasible=sa.Integer, shape=sa.Uuid),
        *_required(namespace=sa.Text, pod=sa.Text, pod_uid=sa.Text, outcome=sa.Text),
        *_optional(node=sa.Text),
        *_required(message=sa.Text, ranking=sa.JSON, document=sa.JSON),
        key=("ordinal",),
    )
    op.create_index("attempts_id", "attempts", ["id"])
    op.create_index("attempts_time", "attempts", ["time", "ordinal"])
    for column in ("namespace", "pod", "node"):
        op.create_index(f"attempts_{column}", "attempts", [column, "time"])
    for name, columns, where in (
        ("outcome", ["outcome", "time"], "outcome <> 'scheduled'"),
        ("namespace_outcome", ["namespace", "outcome", "time"], "outcome <> 'scheduled'"),
        ("scheduled", ["outcome"], "outcome = 'scheduled'"),
    ):
        op.create_index(f"attempts_{name}", "attempts", columns, postgresql_where=where)
    _create_partitioned(
        "binds",
        *_required(ordinal=sa.BigInteger, decision=sa.Uuid, time=_TIME),
        *_required(result=sa.Text, message=sa.Text),
        key=("ordinal",),
    )
    op.create_index("binds_decision", "binds", ["decision"])
    _create_partitioned(
        "evictions",
        *_required(ordinal=sa.BigInteger, decision=sa.Uuid, time=_TIME),
        *_required(namespace=sa.Text, pod=sa.Text, pod_uid=sa.Text),
        key=("ordinal",),
    )
    op.create_index("evictions_decision", "evictions", ["decision"])
    op.create_table(
        "standing",
        *_required(pod_uid=sa.Text, id=sa.Uuid, time=_TIME, outcome=sa.Text),
        *_optional(node=sa.Text),
        *_required(message=sa.Text, document=sa.JSON),
        sa.PrimaryKeyConstraint("pod_uid"),
    )


def _create_version_tables() -> None:
    _create_partitioned(
        "node_versions",
        *_required(name=sa.Text, unschedulable=sa.Boolean, valid_from=_TIME),
        *_optional(valid_to=_TIME),
        *_position(),
        *_required(object=JSONB),
    )
    op.create_index("node_versions_name", "node_versions", ["name"])
    _create_partitioned(
        "pod_stints",
        *_optional(valid_to=_TIME),
        *_required(sequence=sa.BigInteger, log=sa.Integer, shape=sa.Uuid),
        *_required(namespace=sa.Text, name=sa.Text, uid=sa.Text),
        *_optional(workload=sa.Text, node=sa.Text, held=TSTZRANGE),
        *_required(times=ARRAY(_TIME)),
        *_optional(requests=JSONB),
        *_required(changes=sa.JSON),
    )
    op.create_index("pod_stints_name", "pod_stints", ["name"])
    op.create_index("pod_stints_workload", "pod_stints", ["workload", "valid_to"])
    op.create_index(
        "pod_stints_held",
        "pod_stints",
        ["held"],
        postgresql_using="gist",
        postgresql_where="valid_to IS NOT NULL AND held IS NOT NULL",
    )
