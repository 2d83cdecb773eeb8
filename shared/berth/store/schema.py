"""The tables. The migrations create them, and the views `decisions` and `events` over them.

Decisions, bind results and evictions are only ever appended. Each takes the next *ordinal*, which
the one writer counts in `progress`: ordinals follow commit order, so a reader can tail them. There
are no foreign keys and no unique keys but the primary ones, so old rows can go a range at a time.
"""

from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    PrimaryKeyConstraint,
    Table,
    Text,
    Uuid,
    text,
)
from sqlalchemy.dialects.postgresql import JSONB

metadata = MetaData()

TIME = DateTime(timezone=True)
_ID = Uuid(as_uuid=False)


def _column(name: str, kind: Any) -> Column[Any]:
    return Column(name, kind, nullable=False, autoincrement=False)


def _position() -> tuple[Column[Any], ...]:
    """A log's number, and a message of that log."""
    return _column("log", Integer), _column("sequence", BigInteger)


def _versions(name: str, key: str, *columns: Column[Any]) -> Table:
    return Table(
        name,
        metadata,
        *columns,
        _column("valid_from", TIME),
        Column("valid_to", TIME),
        *_position(),
        _column("object", JSONB),
        Index(f"{name}_name", "name"),
        Index(f"{name}_open", key, postgresql_where=text("valid_to IS NULL")),
        info={"key": key},
    )


logs = Table(
    "logs",
    metadata,
    _column("number", Integer),
    _column("id", Text),
    PrimaryKeyConstraint("number"),
)

progress = Table(
    "progress",
    metadata,
    *_position(),
    _column("resume", BigInteger),
    Column("time", TIME),
    _column("ordinal", BigInteger),
)
"""One row: the recorder's cursor, and the last ordinal given out."""

feed_progress = Table("feed_progress", metadata, _column("published", BigInteger))
"""One row: every event through this ordinal is on the feed."""

batches = Table(
    "batches",
    metadata,
    *_position(),
    _column("time", TIME),
    _column("subject", Text),
    _column("checkpoint", Boolean),
    _column("body", LargeBinary),
    PrimaryKeyConstraint("log", "sequence"),
    Index("batches_time", "time"),
    Index("batches_checkpoints", "log", "sequence", postgresql_where=text("checkpoint")),
)

gaps = Table(
    "gaps",
    metadata,
    Column("began", TIME),
    _column("ended", TIME),
    _column("reason", Text),
    *_position(),
    _column("settled", Boolean),
    PrimaryKeyConstraint("log", "sequence"),
)
"""The position is that of the first batch after the gap."""

attempts = Table(
    "attempts",
    metadata,
    _column("ordinal", BigInteger),
    _column("id", _ID),
    _column("time", TIME),
    _column("namespace", Text),
    _column("pod", Text),
    _column("pod_uid", Text),
    _column("outcome", Text),
    Column("node", Text),
    *_position(),
    _column("as_of_sequence", BigInteger),
    _column("as_of_index", Integer),
    _column("config_hash", Text),
    _column("engine_version", Text),
    _column("document", JSON),
    PrimaryKeyConstraint("ordinal"),
    Index("attempts_id", "id"),
    Index("attempts_time", "time", "ordinal"),
    *(Index(f"attempts_{name}", name, "time") for name in ("namespace", "pod", "node", "outcome")),
    Index("attempts_namespace_outcome", "namespace", "outcome", "time"),
)
"""A row a decision. `document` is its whole JSON form, so a new field needs no migration."""

binds = Table(
    "binds",
    metadata,
    _column("ordinal", BigInteger),
    _column("decision", _ID),
    _column("time", TIME),
    _column("result", Text),
    _column("message", Text),
    PrimaryKeyConstraint("ordinal"),
    Index("binds_decision", "decision"),
)

evictions = Table(
    "evictions",
    metadata,
    _column("ordinal", BigInteger),
    _column("decision", _ID),
    _column("time", TIME),
    _column("namespace", Text),
    _column("pod", Text),
    _column("pod_uid", Text),
    PrimaryKeyConstraint("ordinal"),
    Index("evictions_decision", "decision"),
)
"""A victim that was deleted. A binder that takes over may report one again."""

node_versions = _versions(
    "node_versions", "name", _column("name", Text), _column("unschedulable", Boolean)
)

pod_versions = _versions(
    "pod_versions",
    "uid",
    _column("namespace", Text),
    _column("name", Text),
    _column("uid", Text),
    Column("node", Text),
    _column("phase", Text),
    Column("workload", Text),
)
Index("pod_versions_workload", pod_versions.c.workload, pod_versions.c.valid_from)
