"""The changes in pods' waits, and views of waits, disruptions and preemptions."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import TIMESTAMP

revision = "0003"
down_revision = "0002"

_TIME = TIMESTAMP(timezone=True)

_PARTITIONS = """
DO $$ DECLARE n integer; BEGIN
    FOR n IN SELECT number FROM eras UNION SELECT era FROM progress LOOP
        EXECUTE 'CREATE TABLE wait_changes_' || n
            || ' PARTITION OF wait_changes FOR VALUES IN (' || n || ')';
    END LOOP;
END $$
"""
# Few pods ever have either in their status, so an index of them is small.
_MARKED = {
    "disrupted": """strpos(changes::text, '"disruption":') > 0""",
    "nominated": """strpos(changes::text, '"nominated":') > 0""",
}
# A wait whose end was lost in a gap must not seem to go on for ever.
_WAITS = """
CREATE VIEW waits AS
SELECT namespace, pod, pod_uid, workload, scheduler, since, until,
    CASE WHEN ended IS NULL AND NOT waits_now THEN 'unknown' ELSE ended END AS ended,
    coalesce(until, CASE WHEN waits_now THEN now() ELSE time END) - since AS waited,
    node, diagnosis, about, explanation, message
FROM (
    SELECT DISTINCT ON (namespace, pod, pod_uid) namespace, pod, pod_uid, workload, scheduler,
        since, until, ended, time, node, message,
        first_value(diagnosis) OVER causes AS diagnosis, first_value(about) OVER causes AS about,
        first_value(explanation) OVER causes AS explanation,
        pod_uid IN (SELECT uid FROM pod_stints WHERE era = 0 AND node IS NULL) AS waits_now
    FROM wait_changes
    WINDOW causes AS (
        PARTITION BY namespace, pod, pod_uid ORDER BY diagnosis = 'fits', ordinal DESC
    )
    ORDER BY namespace, pod, pod_uid, ordinal DESC
) AS latest
"""
# A mark counts only if the pod left soon after it: one may stay on a pod whose delete was refused.
_DISRUPTIONS = f"""
CREATE VIEW disruptions AS
SELECT time, namespace, pod, pod_uid, workload, node,
    coalesce((SELECT (value ->> 'priority')::integer FROM shapes WHERE hash = shape), 0)
        AS priority,
    mark ->> 'reason' AS reason, coalesce(mark ->> 'message', '') AS message
FROM (
    SELECT DISTINCT ON (namespace, name, uid) namespace, name AS pod, uid AS pod_uid, workload,
        node, shape, mark, min(time) OVER (PARTITION BY namespace, name, uid, mark) AS time
    FROM pod_stints, unnest(times) WITH ORDINALITY AS t (time, n),
        LATERAL (SELECT changes::jsonb -> n::integer - 1 #> '{{status,disruption}}' AS mark) AS m
    WHERE {_MARKED["disrupted"]} AND mark IS NOT NULL
    ORDER BY namespace, name, uid, t.time DESC
) AS marked
WHERE (
    SELECT coalesce(
        min(v.valid_from) FILTER (WHERE v.object ? 'terminating' OR v.phase <> ALL (
            ARRAY['Pending', 'Running', 'Unknown'])),
        max(coalesce(v.valid_to, 'infinity')))
    FROM pod_versions v WHERE v.name = pod AND v.uid = pod_uid
) <= time + interval '30 seconds'
"""
_PRIORITY = """coalesce((
    SELECT (value ->> 'priority')::integer FROM pod_stints p JOIN shapes ON hash = p.shape
    WHERE p.name = {name} AND p.uid = {uid} LIMIT 1), 0)"""
# The second half infers as berth/history/disruptions.py does, but goes by time alone.
PREEMPTIONS = f"""
CREATE VIEW preemptions AS
WITH nominations AS (
    SELECT namespace, name, uid, nominated, min(time) AS time,
        coalesce((SELECT (value ->> 'priority')::integer FROM shapes WHERE hash = shape), 0)
            AS priority
    FROM pod_stints, unnest(times) WITH ORDINALITY AS t (time, n),
        LATERAL (
            SELECT changes::jsonb -> n::integer - 1 #>> '{{status,nominated}}' AS nominated
        ) AS m
    WHERE {_MARKED["nominated"]} AND nominated IS NOT NULL
    GROUP BY namespace, name, uid, nominated, shape
)
(SELECT DISTINCT ON (e.pod_uid) e.time, e.namespace, e.pod, e.pod_uid,
    {_PRIORITY.format(name="e.pod", uid="e.pod_uid")} AS priority,
    a.document ->> 'nominated' AS node, a.namespace AS preemptor_namespace, a.pod AS preemptor,
    a.pod_uid AS preemptor_uid,
    {_PRIORITY.format(name="a.pod", uid="a.pod_uid")} AS preemptor_priority,
    false AS inferred, e.decision
FROM evictions e JOIN attempts a ON a.id = e.decision ORDER BY e.pod_uid, e.ordinal)
UNION ALL
(SELECT DISTINCT ON (d.pod_uid) d.time, d.namespace, d.pod, d.pod_uid, d.priority, d.node,
    n.namespace, n.name, n.uid, n.priority, true, NULL::uuid
FROM disruptions d LEFT JOIN nominations n ON n.nominated = d.node AND n.priority > d.priority
    AND n.time BETWEEN d.time - interval '30 seconds' AND d.time + interval '30 seconds'
WHERE d.reason IN ('PreemptionByScheduler', 'PreemptionByKubeScheduler')
    AND NOT EXISTS (SELECT FROM evictions e WHERE e.pod_uid = d.pod_uid)
    AND NOT EXISTS (SELECT FROM refused_evictions r WHERE r.pod_uid = d.pod_uid
        AND r.time BETWEEN d.time - interval '30 seconds' AND d.time + interval '30 seconds')
ORDER BY d.pod_uid, greatest(n.time - d.time, d.time - n.time), n.time)
"""


def upgrade() -> None:
    op.create_table(
        "wait_changes",
        *_columns(False, ordinal=sa.BigInteger, id=sa.Uuid, time=_TIME),
        *_columns(False, namespace=sa.Text, pod=sa.Text, pod_uid=sa.Text),
        *_columns(True, workload=sa.Text),
        *_columns(False, scheduler=sa.Text, since=_TIME, message=sa.Text),
        *_columns(True, diagnosis=sa.Text, about=sa.Text, explanation=sa.Text),
        *_columns(True, ended=sa.Text, until=_TIME, node=sa.Text),
        *_columns(False, era=sa.Integer),
        sa.PrimaryKeyConstraint("ordinal", "era"),
        postgresql_partition_by="LIST (era)",
    )
    op.create_index("wait_changes_time", "wait_changes", ["time", "ordinal"])
    for column in ("namespace", "pod"):
        op.create_index(f"wait_changes_{column}", "wait_changes", [column, "time"])
    op.execute(_PARTITIONS)
    for name, where in _MARKED.items():
        op.create_index(f"pod_stints_{name}", "pod_stints", ["log"], postgresql_where=where)
    for view in (_WAITS, _DISRUPTIONS, PREEMPTIONS):
        op.execute(view)


def _columns(nullable: bool, **types: Any) -> list[sa.Column[Any]]:
    return [
        sa.Column(name, kind, nullable=nullable, autoincrement=False)
        for name, kind in types.items()
    ]
