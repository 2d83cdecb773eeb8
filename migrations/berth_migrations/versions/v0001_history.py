"""The log's batches, node and pod versions, decisions, bind results and evictions."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB, TIMESTAMP

revision = "0001"
down_revision = None

_TIME = TIMESTAMP(timezone=True)

_DECISIONS = """
CREATE VIEW decisions AS
SELECT id, time, namespace, pod, outcome, node,
    coalesce(
        (SELECT result FROM binds WHERE decision = a.id ORDER BY ordinal DESC LIMIT 1),
        CASE WHEN outcome = 'scheduled' THEN 'pending' END
    ) AS bind,
    (SELECT min(time) FROM binds WHERE decision = a.id AND result = 'bound') AS bound_at,
    document ->> 'profile' AS profile,
    (document ->> 'evaluated')::integer AS evaluated,
    (document ->> 'feasible')::integer AS feasible,
    document ->> 'message' AS message,
    (document -> 'reasons')::jsonb AS reasons,
    (document -> 'candidates')::jsonb AS candidates,
    document ->> 'nominated' AS nominated,
    coalesce((document -> 'victims')::jsonb, '[]') AS victims,
    pod_uid, config_hash, engine_version
FROM attempts a
"""
# jsonb holds neither NUL nor a lone surrogate. Berth writes no other surrogate as an escape.
_EVENTS = r"""
CREATE VIEW events AS
SELECT log, sequence, place - 1 AS index, time, subject, event ->> 'type' AS type, event
FROM batches, jsonb_array_elements(
    regexp_replace(
        convert_from(body, 'UTF8'), '(?<!\\)((\\\\)*)\\u(0000|d[89a-f]..)', '\1\\ufffd', 'gi'
    )::jsonb
) WITH ORDINALITY AS unfolded (event, place)
"""
# A checkpoint is megabytes long, and lz4 packs it several times faster than the default does.
_PREFER_LZ4 = """
DO $$ BEGIN
    IF EXISTS (
        SELECT FROM pg_settings WHERE name = 'default_toast_compression' AND 'lz4' = ANY (enumvals)
    ) THEN
        EXECUTE 'ALTER TABLE batches ALTER body SET COMPRESSION lz4';
    END IF;
END $$
"""


def upgrade() -> None:
    _create_log_tables()
    _create_decision_tables()
    _create_version_tables()
    op.execute("INSERT INTO progress VALUES (0, 0, 1, NULL, 0)")
    op.execute("INSERT INTO feed_progress VALUES (0)")
    op.execute(_PREFER_LZ4)
    op.execute(_DECISIONS)
    op.execute(_EVENTS)


def _required(**types: Any) -> list[sa.Column[Any]]:
    return [
        sa.Column(name, kind, nullable=False, autoincrement=False) for name, kind in types.items()
    ]


def _position() -> list[sa.Column[Any]]:
    return _required(log=sa.Integer, sequence=sa.BigInteger)


def _create_log_tables() -> None:
    op.create_table(
        "logs", *_required(number=sa.Integer, id=sa.Text), sa.PrimaryKeyConstraint("number")
    )
    op.create_table(
        "progress",
        *_position(),
        *_required(resume=sa.BigInteger),
        sa.Column("time", _TIME),
        *_required(ordinal=sa.BigInteger),
    )
    op.create_table("feed_progress", *_required(published=sa.BigInteger))
    op.create_table(
        "batches",
        *_position(),
        *_required(time=_TIME, subject=sa.Text, checkpoint=sa.Boolean, body=sa.LargeBinary),
        sa.PrimaryKeyConstraint("log", "sequence"),
    )
    op.create_index("batches_time", "batches", ["time"])
    op.create_index(
        "batches_checkpoints", "batches", ["log", "sequence"], postgresql_where="checkpoint"
    )
    op.create_table(
        "gaps",
        sa.Column("began", _TIME),
        *_required(ended=_TIME, reason=sa.Text),
        *_position(),
        *_required(settled=sa.Boolean),
        sa.PrimaryKeyConstraint("log", "sequence"),
    )


def _create_decision_tables() -> None:
    op.create_table(
        "attempts",
        *_required(ordinal=sa.BigInteger, id=sa.Uuid, time=_TIME),
        *_required(namespace=sa.Text, pod=sa.Text, pod_uid=sa.Text, outcome=sa.Text),
        sa.Column("node", sa.Text),
        *_position(),
        *_required(as_of_sequence=sa.BigInteger, as_of_index=sa.Integer),
        *_required(config_hash=sa.Text, engine_version=sa.Text, document=sa.JSON),
        sa.PrimaryKeyConstraint("ordinal"),
    )
    op.create_index("attempts_id", "attempts", ["id"])
    op.create_index("attempts_time", "attempts", ["time", "ordinal"])
    for column in ("namespace", "pod", "node", "outcome"):
        op.create_index(f"attempts_{column}", "attempts", [column, "time"])
    op.create_index("attempts_namespace_outcome", "attempts", ["namespace", "outcome", "time"])
    op.create_table(
        "binds",
        *_required(ordinal=sa.BigInteger, decision=sa.Uuid, time=_TIME),
        *_required(result=sa.Text, message=sa.Text),
        sa.PrimaryKeyConstraint("ordinal"),
    )
    op.create_index("binds_decision", "binds", ["decision"])
    op.create_table(
        "evictions",
        *_required(ordinal=sa.BigInteger, decision=sa.Uuid, time=_TIME),
        *_required(namespace=sa.Text, pod=sa.Text, pod_uid=sa.Text),
        sa.PrimaryKeyConstraint("ordinal"),
    )
    op.create_index("evictions_decision", "evictions", ["decision"])


def _create_version_tables() -> None:
    def version() -> list[sa.Column[Any]]:
        valid = [*_required(valid_from=_TIME), sa.Column("valid_to", _TIME)]
        return [*valid, *_position(), *_required(object=JSONB)]

    op.create_table("node_versions", *_required(name=sa.Text, unschedulable=sa.Boolean), *version())
    op.create_table(
        "pod_versions",
        *_required(namespace=sa.Text, name=sa.Text, uid=sa.Text),
        sa.Column("node", sa.Text),
        *_required(phase=sa.Text),
        sa.Column("workload", sa.Text),
        *version(),
    )
    op.create_index("pod_versions_workload", "pod_versions", ["workload", "valid_from"])
    for table, key in (("node_versions", "name"), ("pod_versions", "uid")):
        op.create_index(f"{table}_name", table, ["name"])
        op.create_index(f"{table}_open", table, [key], postgresql_where="valid_to IS NULL")
