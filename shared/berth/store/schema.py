"""The tables. The migrations create them, and the documented views over them.

Decisions, bind results, evictions and changes in waits are only ever appended. Each takes a later
*ordinal*, which the one writer counts in `progress`: ordinals follow commit order, so a reader can
tail them.

The large tables are partitioned by ranges of the log, and history expires a partition at a time.
The column `era` is the partition's number. A row goes into the partition that is current when the
row becomes final. Until then it is in the partition `OPEN`, which never expires: that is where the
nodes and pods that exist are, however old.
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
from sqlalchemy.dialects.postgresql import ARRAY, JSONB, TSTZRANGE

metadata = MetaData()

REVISION = "0004"
"""The number of the newest migration."""

OPEN = 0
BASE = -1
"""The partition of `blocks` that stands in for the expired ones: a checkpoint at their end."""

TIME = DateTime(timezone=True)
_ID = Uuid(as_uuid=False)
_UNUSUAL = text("outcome <> 'scheduled'")


def _required(**kinds: Any) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False, autoincrement=False) for name, kind in kinds.items()]


def _optional(**kinds: Any) -> list[Column[Any]]:
    return [Column(name, kind) for name, kind in kinds.items()]


def _position() -> list[Column[Any]]:
    """A log's number, and a message of that log."""
    return _required(log=Integer, sequence=BigInteger)


def _partitioned(name: str, *items: Any, key: tuple[str, ...] = ()) -> Table:
    era = [*_required(era=Integer), *([PrimaryKeyConstraint(*key, "era")] if key else [])]
    return Table(name, metadata, *items, *era, postgresql_partition_by="LIST (era)")


logs = Table("logs", metadata, *_required(number=Integer, id=Text), PrimaryKeyConstraint("number"))

progress = Table(
    "progress",
    metadata,
    *_position(),
    *_required(resume=BigInteger),
    *_optional(time=TIME),
    *_required(ordinal=BigInteger, era=Integer),
    *_optional(era_began=TIME),
    *_required(loose_bytes=BigInteger),
)
"""One row, which every writer locks first: the recorder's cursor, the last ordinal given out, the
current partition (begun by its first commit), and the size of the blocks that are still `OPEN`."""

feed_progress = Table("feed_progress", metadata, *_required(published=BigInteger))
"""One row: every event through this ordinal is on the feed."""

eras = Table(
    "eras",
    metadata,
    *_required(number=Integer, closed=TIME, ended=TIME, ordinal=BigInteger),
    *_position(),
    PrimaryKeyConstraint("number"),
)
"""The closed partitions that have not expired, each with its last message and ordinal. `ended` is
that message's time. `closed`, like `era_began`, is by Postgres's clock.
"""

horizon = Table(
    "horizon", metadata, *_optional(time=TIME), *_required(ordinal=BigInteger), *_position()
)
"""One row: what came through `time` and `ordinal` has expired. The log is whole only after this
position, and the core's part of it only after the checkpoint in `BASE`."""

shapes = Table(
    "shapes", metadata, *_required(hash=_ID, era=Integer, value=JSONB), PrimaryKeyConstraint("hash")
)
"""What many pods or many decisions have in common, with the last partition that used it."""

blocks = _partitioned(
    "blocks",
    *_required(log=Integer, first=BigInteger, last=BigInteger, began=TIME),
    *_required(checkpoint=Boolean),
    *_optional(sequences=ARRAY(BigInteger)),
    *_required(times=ARRAY(TIME)),
    *_required(subjects=ARRAY(Text), ends=ARRAY(Integer), body=LargeBinary),
    Index("blocks_began", "began"),
    Index("blocks_checkpoints", "log", "last", postgresql_where=text("checkpoint")),
    key=("log", "last"),
)
"""The log itself: see `blocks.py`."""

gaps = Table(
    "gaps",
    metadata,
    *_optional(began=TIME),
    *_required(ended=TIME, reason=Text),
    *_position(),
    *_required(settled=Boolean),
    PrimaryKeyConstraint("log", "sequence"),
)
"""The position is that of the first batch after the gap."""

attempts = _partitioned(
    "attempts",
    *_required(ordinal=BigInteger, id=_ID, time=TIME, sequence=BigInteger),
    *_required(log=Integer, evaluated=Integer, feasible=Integer, shape=_ID),
    *_required(namespace=Text, pod=Text, pod_uid=Text, outcome=Text),
    *_optional(node=Text),
    *_required(message=Text, ranking=JSON, document=JSON),
    Index("attempts_id", "id"),
    Index("attempts_time", "time", "ordinal"),
    *(Index(f"attempts_{name}", name, "time") for name in ("namespace", "pod", "node")),
    Index("attempts_outcome", "outcome", "time", postgresql_where=_UNUSUAL),
    Index("attempts_namespace_outcome", "namespace", "outcome", "time", postgresql_where=_UNUSUAL),
    # Equal keys take almost no room. It is for a history with few such rows, as when observing.
    Index("attempts_scheduled", "outcome", postgresql_where=text("outcome = 'scheduled'")),
    key=("ordinal",),
)
"""A row a decision: see `attempts.py`."""

binds = _partitioned(
    "binds",
    *_required(ordinal=BigInteger, decision=_ID, time=TIME, result=Text, message=Text),
    Index("binds_decision", "decision"),
    key=("ordinal",),
)

evictions = _partitioned(
    "evictions",
    *_required(ordinal=BigInteger, decision=_ID, time=TIME),
    *_required(namespace=Text, pod=Text, pod_uid=Text),
    Index("evictions_decision", "decision"),
    key=("ordinal",),
)
"""A victim that was deleted. A binder that takes over may report one again."""

refused_evictions = Table(
    "refused_evictions",
    metadata,
    *_required(decision=_ID, time=TIME, namespace=Text, pod=Text, pod_uid=Text),
    *_required(message=Text, era=Integer),
    Index("refused_evictions_time", "time"),
)
"""A victim that could not be deleted. It is no event of the feed, so it takes no ordinal."""

wait_changes = _partitioned(
    "wait_changes",
    *_required(ordinal=BigInteger, id=_ID, time=TIME, namespace=Text, pod=Text, pod_uid=Text),
    *_optional(workload=Text),
    *_required(scheduler=Text, since=TIME, message=Text),
    *_optional(diagnosis=Text, about=Text, explanation=Text, ended=Text, until=TIME, node=Text),
    Index("wait_changes_time", "time", "ordinal"),
    *(Index(f"wait_changes_{name}", name, "time") for name in ("namespace", "pod")),
    key=("ordinal",),
)
"""The last row of a pod that still waits moves to a later partition instead of expiring."""

standing = Table(
    "standing",
    metadata,
    *_required(pod_uid=Text, id=_ID, time=TIME, outcome=Text),
    *_optional(node=Text),
    *_required(message=Text, document=JSON),
    PrimaryKeyConstraint("pod_uid"),
)
"""The last expired attempt of each pod that still waited then. A retry with the same result is no
new decision, so it may be the only one."""

node_versions = _partitioned(
    "node_versions",
    *_required(name=Text, unschedulable=Boolean, valid_from=TIME),
    *_optional(valid_to=TIME),
    *_position(),
    *_required(object=JSONB),
    Index("node_versions_name", "name"),
)

pod_stints = _partitioned(
    "pod_stints",
    *_optional(valid_to=TIME),
    *_required(sequence=BigInteger, log=Integer, shape=_ID),
    *_required(namespace=Text, name=Text, uid=Text),
    *_optional(workload=Text, node=Text, held=TSTZRANGE),
    *_required(times=ARRAY(TIME)),
    *_optional(requests=JSONB),
    *_required(changes=JSON),
    Index("pod_stints_name", "name"),
    Index("pod_stints_workload", "workload", "valid_to"),
    Index(
        "pod_stints_held",
        "held",
        postgresql_using="gist",
        postgresql_where=text("valid_to IS NOT NULL AND held IS NOT NULL"),
    ),
    # For the views `disruptions` and `preemptions`.
    *(
        Index(
            f"pod_stints_{name}",
            "log",
            postgresql_where=text(f"""strpos(changes::text, '"{key}":') > 0"""),
        )
        for name, key in (("disrupted", "disruption"), ("nominated", "nominated"))
    ),
)
"""The versions of pods: see `pod_versions.py`."""

set_aside = Table(
    "set_aside",
    metadata,
    *_required(time=TIME, table_name=Text, about=Text, reason=Text),
    *_required(log=Integer, first=BigInteger, last=BigInteger, era=Integer),
)
"""A row that Postgres refused. Its event is in one of the messages from `first` to `last`."""

PARTITIONED = (blocks, attempts, binds, evictions, node_versions, pod_stints, wait_changes)
EXPIRING_BY_ROW = (refused_evictions, set_aside)
"""These are small, so their rows are deleted when their partition expires."""
