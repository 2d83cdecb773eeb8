"""A view of gangs' attempts, and the right node for a victim that went with its gang."""

from alembic import op

from berth_migrations.versions.v0003_waits import PREEMPTIONS

revision = "0004"
down_revision = "0003"

_GANG_ATTEMPTS = """
CREATE VIEW gang_attempts AS
SELECT (g ->> 'id')::uuid AS id, time, namespace, g ->> 'name' AS gang,
    nullif(g ->> 'code', '') AS diagnosis,
    (g ->> 'minimum')::integer AS minimum, (g ->> 'members')::integer AS members,
    (g ->> 'counted')::integer AS counted, (g ->> 'fit')::integer AS fit,
    coalesce(g -> 'domain', '{}') AS domain,
    jsonb_object_agg(pod, node) AS nodes,
    min(message) FILTER (WHERE g ? 'code') AS message
FROM attempts, LATERAL (SELECT (document -> 'gang')::jsonb - 'within' - 'spare' AS g) AS part
WHERE g IS NOT NULL
GROUP BY g, time, namespace
"""
_NOMINATED = "a.document ->> 'nominated'"
_VICTIMS_NODE = f"coalesce(a.document -> 'victim_nodes' ->> e.pod_uid, {_NOMINATED})"


def upgrade() -> None:
    op.execute(_GANG_ATTEMPTS)
    changed = PREEMPTIONS.replace(_NOMINATED, _VICTIMS_NODE)
    op.execute(changed.replace("CREATE VIEW", "CREATE OR REPLACE VIEW"))
